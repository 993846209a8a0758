#!/usr/bin/env bash
# Fails if this checkout is slower than the figures in benchmarks/results.json.
source "$(dirname "$0")/common.sh"

require_gpu
checkpoint=$(mktemp -d)
trap 'rm -rf "$checkpoint"' EXIT
python3 -m benchmarks.random_checkpoint "$checkpoint"
python3 -m benchmarks.regression "$checkpoint"
