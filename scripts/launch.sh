# shellcheck shell=bash
# What run_generate.sh and run_train.sh share.

# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

# default_flag VALUE FLAG [RIVAL...] adds --FLAG=VALUE, unless the value is empty or the arguments
# have that flag or a rival.
default_flag() {
    local value=$1 word name
    shift
    [[ -n $value ]] || return 0
    for word in "${arguments[@]}"; do
        word=${word%%=*}
        for name in "$@"; do
            [[ ${word//_/-} != "--${name//_/-}" ]] || return 0
        done
    done
    arguments=("--$1=$value" "${arguments[@]}")
}

# launch PROGRAM [COMMAND] builds, and becomes mpirun so that signals and the exit code pass through.
launch() {
    local ranks=${NGPU:-8} word line
    [[ $ranks =~ ^[1-9][0-9]{0,5}$ ]] || fail 2 "NGPU must be a number of ranks, not '$ranks'"
    require_packages build
    build "$root/build" lockstep
    local command=(mpirun -n "$ranks" --oversubscribe --bind-to none)
    [[ $(id -u) != 0 ]] || command+=(--allow-run-as-root)
    command+=("$root/build/bin/$1" "${@:2}")
    for word in "${arguments[@]}"; do
        if [[ $word == : && ${command[-1]} == --* ]]; then
            command[-1]+="=:" # to mpirun, a lone colon starts another program
        else
            command+=("$word")
        fi
    done
    printf -v line '%q ' "${command[@]}"
    echo "+ ${line% }" >&2
    exec "${command[@]}"
}
