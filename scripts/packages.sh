# shellcheck shell=bash
# Debian and Ubuntu packages, and Python environments. Loaded by common.sh.

# A line is a package and a command that succeeds if it is there. Asking for the thing itself also
# finds what was installed another way, such as a cluster's own Open MPI.
declare -A package_groups=(
    [build]='gcc has_command cc
        g++ has_command c++
        make has_command make
        cmake has_command cmake
        pkg-config has_command pkg-config
        openmpi-bin has_command mpirun
        ca-certificates has_authorities
        libcurl4-openssl-dev pkg-config --exists libcurl
        nettle-dev pkg-config --exists nettle
        libopenmpi-dev pkg-config --exists ompi-c
        libpcre2-dev pkg-config --exists libpcre2-8
        libsentencepiece-dev pkg-config --exists sentencepiece
        libsimdjson-dev has_header simdjson.h
        libtomlplusplus-dev pkg-config --exists tomlplusplus
        libutf8proc-dev pkg-config --exists libutf8proc
        libxxhash-dev pkg-config --exists libxxhash'
    [test]='clang has_command clang
        dpkg-dev has_command dpkg-shlibdeps
        file has_command file
        iproute2 has_command ip
        locales test -f /usr/share/i18n/locales/de_DE
        openssl has_command openssl
        libcmocka-dev pkg-config --exists cmocka'
    [arm64]='gcc-aarch64-linux-gnu has_command aarch64-linux-gnu-gcc
        libc6-dev-arm64-cross aarch64-linux-gnu-gcc -fsyntax-only -include stdio.h -x c /dev/null
        qemu-user has_command qemu-aarch64'
    [fuzz]='libclang-rt-dev has_libfuzzer'
    [simulator]='libboost-context-dev has_boost_context'
    [python]='python3-venv python3 -m ensurepip --version'
    [lint]='clang-format has_command clang-format
        clang-tidy has_command clang-tidy
        git has_command git
        shellcheck has_command shellcheck'
)

has_header() {
    printf '#if !__has_include(<%s>)\n#error\n#endif\n' "$1" | c++ -E -x c++ -
}

has_authorities() {
    compgen -G '/etc/ssl/certs/*.crt' || compgen -G '/etc/ssl/certs/*.pem'
}

# Boost's headers come in another package than this library.
has_boost_context() {
    has_header boost/context/fiber.hpp &&
        echo 'int main() {}' | c++ -x c++ -o /dev/null - -lboost_context
}

has_libfuzzer() {
    echo 'int LLVMFuzzerTestOneInput(void) { return 0; }' |
        clang -fsanitize=fuzzer,address -x c -o /dev/null -
}

missing_packages() {
    local group line
    for group in "$@"; do
        while read -ra line; do
            "${line[@]:1}" </dev/null &>/dev/null || echo "${line[0]}"
        done <<<"${package_groups[$group]}"
    done
}

# require_packages GROUP...
require_packages() {
    local missing apt=(env DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=120)
    mapfile -t missing < <(missing_packages "$@")
    ((${#missing[@]} > 0)) || return 0
    if ! ${may_install:?} || ! has_command apt-get; then
        fail 2 "these Debian or Ubuntu packages, or their equivalents, are missing: ${missing[*]}"
    fi
    if [[ $(id -u) != 0 ]]; then
        has_command sudo || fail 2 "there is no sudo; as root, run: apt-get install ${missing[*]}"
        apt=(sudo "${apt[@]}")
    fi
    say "installing ${missing[*]} (--no-install only lists them)"
    # One dead source fails the update, although the others may have all that is needed.
    "${apt[@]}" update </dev/null >&2 || say "apt-get update failed; trying the present lists"
    "${apt[@]}" install -y --no-install-recommends "${missing[@]}" </dev/null >&2 ||
        fail 3 "could not install ${missing[*]}"
    mapfile -t missing < <(missing_packages "$@")
    ((${#missing[@]} == 0)) || fail 3 "installed, but still not usable: ${missing[*]}"
}

# require_python NAME REQUIREMENTS sets `python` to an interpreter with those packages. The
# environment is in the user's cache, since PyTorch is too large to fetch for every clone.
require_python() {
    local venv=${XDG_CACHE_HOME:-$HOME/.cache}/lockstep/venv-$1
    python=${LOCKSTEP_PYTHON:-$venv/bin/python}
    if [[ -n ${LOCKSTEP_PYTHON:-} ]]; then
        has_command "$python" || fail 2 "LOCKSTEP_PYTHON names no program: $python"
        [[ $python != */* ]] || python=$(realpath --no-symlinks "$python")
        return
    fi
    if cmp -s "$2" "$venv/requirements.txt" && "$python" -m pip --version &>/dev/null; then
        return
    fi
    $may_install || fail 2 "the Python packages of $2 are missing; set LOCKSTEP_PYTHON if you have them"
    require_packages python
    say "installing the Python packages of $2 into $venv"
    "$python" -m pip --version &>/dev/null || python3 -m venv --clear "$venv" >&2
    "$python" -m pip install --quiet --no-compile --requirement "$2" </dev/null >&2 ||
        fail 3 "could not install the Python packages of $2"
    cp "$2" "$venv/requirements.txt"
}
