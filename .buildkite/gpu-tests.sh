#!/usr/bin/env bash
# Arguments go to pytest.
source "$(dirname "$0")/common.sh"

require_gpu
exec python3 -m pytest tests/kernels tests/model/test_time_grid.py tests/gpu "$@"
