#!/usr/bin/env bash
# Builds with AddressSanitizer and UBSan, and runs CTest and the end-to-end tests of small models.
# Usage: scripts/sanitize.sh [--no-install] [pytest flags]

# shellcheck source=scripts/common.sh
source "$(dirname "$(readlink -f "$0")")/common.sh"

read_arguments "$@"
require_packages build test
require_python tests "$root/tests/requirements.txt"
folder=$root/build/sanitize
build "$folder" all -DLOCKSTEP_SANITIZE=ON -DLOCKSTEP_TESTS=ON -DLOCKSTEP_CUDA=OFF

# A report's usual exit code, 1, would pass for a disagreement that a test expects.
export ASAN_OPTIONS=exitcode=99:allocator_may_return_null=1
export UBSAN_OPTIONS=exitcode=99:print_stacktrace=1

# Open MPI leaks in plug-ins that it unloads before the report, where no suppression can name them.
# So leaks are looked for in every run except those under mpirun.
mkdir -p "$folder/launcher"
printf '#!/usr/bin/env bash\nASAN_OPTIONS+=:detect_leaks=0 exec %q "$@"\n' "$(command -v mpirun)" \
    >"$folder/launcher/mpirun"
chmod +x "$folder/launcher/mpirun"

status=0
ctest --test-dir "$folder" --output-on-failure --no-tests=error --parallel "$(nproc)" || status=1
PATH=$folder/launcher:$PATH LOCKSTEP_PROGRAM=$folder/bin/lockstep \
    "$python" -m pytest "$root/tests/e2e" -m 'not unsanitized' -k 'not smollm' "${arguments[@]}" ||
    status=1
exit "$status"
