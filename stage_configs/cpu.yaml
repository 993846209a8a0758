# For trying things out with no GPU: voxtalker serve MODEL --config cpu.yaml
# Most CPUs only emulate bfloat16, and in float32 a seed gives the same speech under any load.
dtype: float32
# A step takes longer with each request in it, so the rest do better to queue.
max-num-seqs: 4
