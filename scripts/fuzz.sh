#!/usr/bin/env bash
# Fuzzes each parser with libFuzzer, under AddressSanitizer and UBSan, for SECONDS (default 3).
# Usage: scripts/fuzz.sh [--no-install] [SECONDS [TARGET...]]

# shellcheck source=scripts/common.sh
source "$(dirname "$(readlink -f "$0")")/common.sh"

read_arguments "$@"
seconds=${arguments[0]:-3}
[[ $seconds =~ ^[1-9][0-9]*$ ]] || fail 2 "SECONDS must be a whole number from 1, not '$seconds'"
require_packages build test fuzz
require_python tests "$root/tests/requirements.txt"
folder=$root/build/fuzz
CC=clang CXX=clang++ LOCKSTEP_CUDA=OFF build "$folder" fuzz -DLOCKSTEP_FUZZ=ON -DLOCKSTEP_TESTS=ON

mapfile -t known < <(env -u FUZZ_TARGET "$folder/bin/fuzz")
targets=("${arguments[@]:1}")
((${#targets[@]} > 0)) || targets=("${known[@]}")
for target in "${targets[@]}"; do
    [[ " ${known[*]} " == *" $target "* ]] || fail 2 "no target '$target'; there are: ${known[*]}"
done

# Most targets write files for each input, which is far quicker in memory.
scratch=$(mktemp -d -p /dev/shm 2>/dev/null || mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
PYTHONPATH=$root/tests/e2e LOCKSTEP_PROGRAM=$folder/bin/lockstep \
    "$python" "$root/tests/fuzz/seeds.py" seeds || fail 3 "could not write the seeds"

failed=()
for target in "${targets[@]}"; do
    log=$folder/$target.log
    mkdir -p "$folder/corpus/$target" "$folder/findings" "$scratch/work/$target"
    cd "$scratch/work/$target"
    if FUZZ_TARGET=$target UBSAN_OPTIONS=print_stacktrace=1 "$folder/bin/fuzz" \
        -seed="${FUZZ_SEED:-1}" -max_total_time="$seconds" -timeout=30 \
        -artifact_prefix="$folder/findings/$target-" \
        "$folder/corpus/$target" "$scratch/seeds/$target" &>"$log"; then
        say "$target: $(tail -n 1 "$log")"
    else
        grep -v '^#[0-9]' "$log" | tail -n 100 >&2
        failed+=("$target")
    fi
done
((${#failed[@]} == 0)) || fail 1 "findings from: ${failed[*]}; the inputs are in $folder/findings"
