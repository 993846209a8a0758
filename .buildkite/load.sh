#!/usr/bin/env bash
# The load run, on the test checkpoint. Arguments go to the command below and override these.
source "$(dirname "$0")/common.sh"

# The engine, the front end, the client and its judges all run at once.
export OMP_NUM_THREADS=1

# A request holds one to four blocks, so about 35 fit and the rest wait or are preempted,
# for however long that takes.
# The cache's size is fixed, so that other processes may share the GPU.
exec python3 -m benchmarks.watched_load tests/data/tiny-voxcpm2 \
  --serve='--block-size 16 --max-model-len 256 --num-gpu-blocks-override 56 --max-num-seqs 128' \
  --serve='--kv-cache-memory-bytes 268435456 --gpu-memory-utilization 0.05' \
  --serve=--additional-config.voxtalker.max_wait_seconds=600 \
  --serve=--disable-uvicorn-access-log \
  --templates tests/data/tiny-words.npz --side-by-side --require-preemptions --timeout 600 "$@"
