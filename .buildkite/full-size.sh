#!/usr/bin/env bash
# The load check on the full-size checkpoint that speaks, which runs the kernels that users get.
# Usage: full-size.sh default|large-activations|fp8|int8|ab2|other-cards [OPTION...]
source "$(dirname "$0")/common.sh"

require_gpu
# A tenth of the soak hangs up, which leaves 20,000 or 1,500 requests to judge.
scale=4096 flags= requests=1750
case $1 in
  default) scale=1 requests=22500 ;;
  large-activations) ;;
  fp8) flags='--quantization fp8' ;;
  int8) flags='--quantization int8_per_channel_weight_only' ;;
  ab2) flags='--additional-config.voxtalker.solver=ab2 --additional-config.voxtalker.inference_timesteps=8' ;;
  other-cards) flags=$(python3 -c 'from benchmarks.other_cards import FLAGS; print(*FLAGS)') ;;
  *) echo "There is no variant $1." >&2; exit 2 ;;
esac
checkpoint=$(mktemp -d)
trap 'rm -rf "$checkpoint"' EXIT
python3 -m benchmarks.speaking_checkpoint "$checkpoint" --stream-scale $scale
OMP_NUM_THREADS=1 python3 -m benchmarks.watched_load "$checkpoint" --serve="$flags" \
  --templates tests/data/tiny-words.npz --side-by-side --requests $requests "${@:2}"
