#!/usr/bin/env bash
# Usage: real-weights.sh CHECKPOINT [OPTION...]
source "$(dirname "$0")/common.sh"

exec python3 -m vllm_voxtalker real-weights "$@"
