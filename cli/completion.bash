# shellcheck shell=bash
# Bash completion. The program answers from its own option tables; where it offers nothing, bash
# offers file names.
_lockstep_complete() {
    local line=${COMP_LINE:0:COMP_POINT} words
    read -ra words <<<"$line"
    [[ $line != *[[:space:]] ]] || words+=("")
    mapfile -t COMPREPLY < <("${1/#\~/$HOME}" --complete "${words[@]:1}" 2>/dev/null)
}
complete -o default -F _lockstep_complete lockstep generate
