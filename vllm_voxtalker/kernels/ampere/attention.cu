// `attend` by itself. A warp takes `share` heads of a sequence, which have the same keys.
// If it ROUNDS, the result is in FP8, and this is `attend_rounded`.

// The largest magnitude in either half, pair by pair.
INLINE u32 larger(u32 first, u32 second) {
  asm("max.xorsign.abs.bf16x2 %0, %0, %1;" : "+r"(first) : "r"(second));
  return first;
}

INLINE u32 largest_in(const Head& head, u32 most) {
#pragma unroll
  for (int i = 0; i < 16; ++i) most = larger(most, larger(head.pairs[0][i], head.pairs[1][i]));
  return most;
}

// By the largest of a sequence's values, of which `own` are those that `head` takes.
INLINE float scale_of(const Sequences& in, int sequence, int head, const Head& own) {
  u32 most = 0;
  for (int i = 1; i < in.kv_heads; ++i) {
    Head other;
    const int kv_head = (head / (in.heads / in.kv_heads) + i) % in.kv_heads;
    other.load(in, sequence, in.heads + in.kv_heads + kv_head);
    most = largest_in(other, most);
  }
  most = largest_in(own, most);
  most = __reduce_max_sync(~0u, larger(most, most << 16) & 0x7FFF0000);
  return fmaxf(high_of(most) / FP8_MAX, SMALLEST_SCALE);
}

extern "C" __global__ void __launch_bounds__(THREADS)
    kernel(const Sequences in, void* out, float* scales, int share) {
  let_next_kernel_start();
  const Angles angles(in.table);
  await_inputs();
  const int warp = (blockIdx.x * THREADS + threadIdx.x) / 32, lane = threadIdx.x % 32;
#pragma unroll 1
  for (int job = warp * share; job < in.count * in.heads; job += gridDim.x * THREADS / 32 * share) {
    const int sequence = job / in.heads, first = job % in.heads;
    Memory memory;
    Head next;
    memory.load(in, sequence, first), next.load(in, sequence, first);
    float gain = 1;
    if (ROUNDS) {
      const float scale = scale_of(in, sequence, first, memory.v);
      if (first == 0 && lane < in.queries) scales[sequence * in.queries + lane] = scale;
      gain = __fdividef(1, scale);
    }
    memory.prepare(angles);
#pragma unroll 1
    for (int head = first; head < first + share; ++head) {
      Head q = next;
      angles.rotate(q);
      if (head + 1 < first + share) next.load(in, sequence, head + 1);
      attend(in, memory, q, sequence, gain, [&](int row, int run, const Run& values) {
        const int place = (row * in.heads + head) * 16 + run;
        if (ROUNDS)
          ((uint2*)out)[place] = values.in_fp8();
        else
          ((uint4*)out)[place] = values.in_bf16();
      });
    }
  }
}
