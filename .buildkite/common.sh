# Sourced by each step. With no .venv, the python3 on PATH must have the package installed.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
if [ -d .venv ]; then
  PATH="$PWD/.venv/bin:$PATH"
fi
export VLLM_NO_USAGE_STATS=1
# Without cached bytecode, each engine takes minutes to start.
unset PYTHONDONTWRITEBYTECODE

# With no GPU, pytest would skip the tests that need one, and pass.
require_gpu() {
  python3 -c 'import sys, torch; torch.cuda.is_available() or sys.exit("This step needs a CUDA GPU.")'
}
