#!/usr/bin/env bash
# Trains the built-in model again and checks that it has the committed bytes.
# Usage: [NGPU=1] assets/rebuild_model.sh [--update] [flags of train, such as --device cuda]
set -euo pipefail

assets=$(dirname "$(readlink -f "$0")")
update=false
if [[ ${1:-} == --update ]]; then
    update=true
    shift
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

NGPU=${NGPU:-1} CONFIG_FILE=$assets/builtin.toml "$assets/../run_train.sh" --job.dump_folder "$work" "$@"
trained=("$work"/checkpoint/step-*/model.safetensors)
if $update; then
    cp "${trained[0]}" "$assets/builtin.safetensors"
fi
cmp "${trained[0]}" "$assets/builtin.safetensors"
sha256sum "$assets/builtin.safetensors"
