#!/usr/bin/env bash
# Installs what is missing, builds, and runs `lockstep train` on NGPU ranks (default 8).
# Usage: [NGPU=8] [CONFIG_FILE=job.toml] [LOG_RANK=0] ./run_train.sh [--no-install] [overrides]

# shellcheck source=scripts/launch.sh
source "$(dirname "$(readlink -f "$0")")/scripts/launch.sh"

read_arguments "$@"
default_flag "${CONFIG_FILE:-}" job.config_file
launch lockstep train
