#!/usr/bin/env bash
# Cross-compiles the kernels for arm64, and holds the reference and NEON to the digests from x86
# under qemu. Usage: scripts/test_arm64.sh [--no-install] [PATTERN OF TEST NAMES]

# shellcheck source=scripts/common.sh
source "$(dirname "$(readlink -f "$0")")/common.sh"

read_arguments "$@"
require_packages build arm64
folder=$root/build/arm64
source_folder=$root/tests/conformance/cross build "$folder" conformance -DCMAKE_SYSTEM_NAME=Linux \
    -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc

printf '%s\n' neon scalar | xargs -P 2 -I BACKEND \
    qemu-aarch64 "$folder/bin/conformance" BACKEND --alone --small "${arguments[@]}" ||
    fail 1 "arm64 does not give the stored digests"
