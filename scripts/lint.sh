#!/usr/bin/env bash
# Runs clang-format, clang-tidy, shellcheck, ruff and mypy on these files, or on all.
# Usage: scripts/lint.sh [--no-install] [FILE...]

# shellcheck source=scripts/common.sh
source "$(dirname "$(readlink -f "$0")")/common.sh"

read_arguments "$@"
require_packages build test simulator lint
require_python lint "$root/scripts/lint-requirements.txt"

files=()
for file in "${arguments[@]}"; do
    [[ -f $file ]] || fail 2 "$file is not a file"
    files+=("$(realpath --relative-to="$root" "$file")")
done
cd "$root"
if ((${#files[@]} == 0)); then
    mapfile -d '' files < <(git ls-files -z --cached --others --exclude-standard)
    ((${#files[@]} > 0)) || fail 2 "this is no git checkout; name the files"
fi

# A header is checked through the sources that include it. Sources that this machine does not
# compile, such as CUDA's without nvcc, have no flags to be checked with.
tidy() {
    local folder=$root/build/lint file
    mkdir -p "$folder"
    configure "$folder" -DLOCKSTEP_TESTS=ON >/dev/null || return
    for file in "$@"; do
        if grep -qF "\"$root/$file\"" "$folder/compile_commands.json"; then
            printf '%s\0' "$file"
        else
            say "not compiled here, so not checked: $file"
        fi
    done | xargs -0 -r -n 1 -P "$(nproc)" clang-tidy --quiet -p "$folder" 2>&1 |
        sed -E '/^[0-9]+ warnings? generated\.$/d'
}

failed=()

# check NAME PATTERN COMMAND... runs the command on the files that match.
check() {
    local name=$1 pattern=$2 file chosen=()
    shift 2
    for file in "${files[@]}"; do
        [[ ! -f $file || ! $file =~ $pattern ]] || chosen+=("$file")
    done
    ((${#chosen[@]} > 0)) || return 0
    say "$name: ${#chosen[@]} files"
    "$@" "${chosen[@]}" || failed+=("$name")
}

check clang-format '\.(c|h|cc|hh|cu|cuh)$' clang-format --dry-run --Werror
check shellcheck '\.(ba)?sh$|^\.ci/run$' shellcheck --external-sources
check ruff '\.py$' "$python" -m ruff check --quiet
check 'ruff format' '\.py$' "$python" -m ruff format --diff --quiet
check clang-tidy '\.(c|cc)$' tidy
mapfile -t files < <(printf '%s\n' "${files[@]}" | grep -v '^tests/') # tests have no annotations
check mypy '\.py$' "$python" -m mypy --strict
((${#failed[@]} == 0)) || fail 1 "findings from: ${failed[*]}"
