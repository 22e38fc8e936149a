#!/usr/bin/env bash
# Installs what is missing, builds with two compilers, and runs CTest, pytest and the built-in suite.
# Usage: ./run_tests.sh [--no-install] [pytest flags]

# shellcheck source=scripts/common.sh
source "$(dirname "$(readlink -f "$0")")/scripts/common.sh"

read_arguments "$@"
require_packages build test
require_python tests "$root/tests/requirements.txt"
build "$root/build" all -DLOCKSTEP_TESTS=ON
CC=clang CXX=clang++ build "$root/build/clang" lockstep -DLOCKSTEP_CUDA=OFF

status=0
ctest --test-dir "$root/build" --output-on-failure --no-tests=error || status=1
LOCKSTEP_PROGRAM=$root/build/bin/lockstep LOCKSTEP_OTHER_PROGRAM=$root/build/clang/bin/lockstep \
    "$python" -m pytest "$root/tests/e2e" "${arguments[@]}" || status=1
"$root/build/bin/lockstep" suite "$root/build/suite" || status=1
exit "$status"
