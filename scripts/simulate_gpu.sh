#!/usr/bin/env bash
# Runs the GPU's tests with a simulator in the card's place. Without --all, only the quicker ones.
# Usage: scripts/simulate_gpu.sh [--no-install] [--all]

# shellcheck source=scripts/common.sh
source "$(dirname "$(readlink -f "$0")")/common.sh"

read_arguments "$@"
case ${arguments[*]} in
'') size=--small marked=simulated ;;
--all) size='' marked='' ;;
*) fail 2 "usage: ${0##*/} [--no-install] [--all]" ;;
esac
if [[ ${LOCKSTEP_CUDA:-} == OFF ]]; then
    say "skipped: the simulator needs CUDA's headers, and LOCKSTEP_CUDA is OFF"
    exit
fi
require_packages build test simulator
require_python tests "$root/tests/requirements.txt"
build "$root/build" all -DLOCKSTEP_TESTS=ON
[[ -d $root/build/tests/simulator ]] || fail 2 "the simulator needs the CUDA toolkit"
build "$root/build" simulated -DLOCKSTEP_TESTS=ON
programs=$root/build/simulated

# A report's usual exit code, 1, would pass for a disagreement that a test expects.
export ASAN_OPTIONS=exitcode=99:detect_leaks=0:allocator_may_return_null=1
export UBSAN_OPTIONS=exitcode=99:print_stacktrace=1
export LD_LIBRARY_PATH=$programs${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} # before the real cuBLAS
unset CUDA_VISIBLE_DEVICES

status=0
"$programs/test_cuda_device" || status=1
"$programs/test_library_on_gpu" || status=1
# The other two back ends run only the tests that show them other kernels or cases.
printf "%s${size:+ $size}\n" cuda 'cuda-sm90 attention*' 'cuda-sm90 float8*' 'cublas pack*' \
    {cuda-sm90,cublas}' '{matmul,weight_gradient}'*' |
    xargs -L 1 -P "$(nproc)" "$programs/conformance" || status=1
LOCKSTEP_PROGRAM=$programs/lockstep "$python" -m pytest -m "$marked" -k 'gpu and not nccl' \
    "$root"/tests/e2e/test_{gpu,train_gpu,tensor_core}.py || status=1
exit "$status"
