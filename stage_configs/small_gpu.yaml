# 32 streams within 12 GiB of a shared card: voxtalker serve openbmb/VoxCPM2 --config small_gpu.yaml
max-num-seqs: 32
max-num-batched-tokens: 1024
# 58,000 positions: each stream can hold a 60 s clip and minutes of speech.
kv-cache-memory-bytes: 2G
