# shellcheck shell=bash
# Configuring and building. Loaded by common.sh.

# configure FOLDER [CMAKE_FLAG...]. Options that a folder already has stay unless they are given.
# `source_folder` names another CMake project than the main one.
configure() {
    local folder=$1 flags=() option
    shift
    if [[ ! -f $folder/CMakeCache.txt ]] && has_command ninja; then
        flags+=(-G Ninja)
    fi
    for option in LOCKSTEP_CUDA LOCKSTEP_WERROR; do
        [[ -z ${!option:-} ]] || flags+=("-D$option=${!option}")
    done
    cmake -S "${source_folder:-${root:?}}" -B "$folder" --log-level=NOTICE "${flags[@]}" "$@"
}

# Shows what the tools said only if they fail or warn.
try_build() {
    local folder=$1 target=$2 log=$1/build.log
    shift 2
    if configure "$folder" "$@" &>"$log" &&
        cmake --build "$folder" --target "$target" \
            --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" &>>"$log"; then
        grep -E '^Building without CUDA|warning:' "$log" >&2 || true
    else
        return 1
    fi
}

# build FOLDER TARGET [CMAKE_FLAG...]
build() {
    local folder=$1 reused=false
    mkdir -p "$folder" || true
    [[ -w $folder ]] || fail 3 "cannot write to $folder"
    (
        flock 9 || true # jobs that start together take turns, where the file system has locks
        [[ ! -e $folder/CMakeCache.txt ]] || reused=true
        $reused || say "building in $folder"
        try_build "$@" && exit
        if $reused; then
            say "the build failed in the old $folder; configuring it afresh"
            rm -rf "$folder"/{CMakeCache.txt,CMakeFiles,Makefile,build.ninja}
            try_build "$@" && exit
        fi
        cat "$folder/build.log" >&2
        fail 3 "the build failed"
    ) </dev/null 9>"$folder/build.lock"
}
