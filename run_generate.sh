#!/usr/bin/env bash
# Installs what is missing, builds, and runs `generate` on NGPU ranks (default 8).
# Usage: [NGPU=8] [CHECKPOINT_DIR=model] [CONFIG_FILE=job.toml] [PROMPT=text] \
#        ./run_generate.sh [--no-install] [flags]

# shellcheck source=scripts/launch.sh
source "$(dirname "$(readlink -f "$0")")/scripts/launch.sh"

read_arguments "$@"
default_flag "${PROMPT:-}" prompt prompts prompt-file prompt-ids
default_flag "${CONFIG_FILE:-}" config
default_flag "${CHECKPOINT_DIR:-}" model checkpoint
launch generate
