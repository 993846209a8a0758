// What the VAE's kernels share. Their activations are fp16.

using Run = uint4;  // eight channels

// Writes zeros unless `is_real`.
INLINE void fetch(u32 target, const Run* source, bool is_real = true) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(source),
               "r"(is_real ? 16 : 0)
               : "memory");
}
INLINE void end_fetches() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int LEFT>
INLINE void await_fetches() {
  asm volatile("cp.async.wait_group %0;" ::"n"(LEFT) : "memory");
}

INLINE u32 pack_halves(float low, float high) {
  u32 pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

INLINE float half_of(u32 pair, int which) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(u16(pair >> 16 * which)));
  return value;
}

INLINE float snake(float x, float alpha, float inverse) {
  const float sine = __sinf(alpha * x);
  return fmaf(inverse * sine, sine, x);
}

// One channel's column of an activation's table, whose rows are `stride` apart.
struct Activation {
  float alpha, inverse, scale, shift;

  INLINE Activation(const float* column, int stride)
      : alpha(__ldg(column)),
        inverse(__ldg(column + stride)),
        scale(__ldg(column + 2 * stride)),
        shift(__ldg(column + 3 * stride)) {}
  INLINE float operator()(float x) const { return snake(fmaf(x, scale, shift), alpha, inverse); }
};

// A layer's input, and its `History`.
struct Chunks {
  const Run* x;
  Run* ring;
  const long long *slots, *ages;
  int batch, frames, reach, length;

  // Keeps the end of each chunk in its ring. The first CALLERS of every program call this.
  template <int CALLERS>
  INLINE void remember(u32 runs) const {
    const u32 kept = length - reach, count = batch * kept * runs, stride = gridDim.x * CALLERS;
#pragma unroll 1
    for (u32 first = blockIdx.x * CALLERS + threadIdx.x; first < count; first += 4 * stride) {
      Run values[4];
      u32 ages_of[4], slots_of[4];
#pragma unroll
      for (u32 i = 0, at = first; i < 4; ++i, at += stride) {
        if (at >= count) break;
        const u32 stream = at / (kept * runs);
        values[i] = x[at + (stream + 1) * (frames - kept) * runs];
        ages_of[i] = ages[stream], slots_of[i] = slots[stream];
      }
#pragma unroll
      for (u32 i = 0, at = first; i < 4; ++i, at += stride) {
        if (at >= count) break;
        const u32 place = ages_of[i] * kept % length * runs + at % (kept * runs);
        ring[slots_of[i] * length * runs + place % (length * runs)] = values[i];
      }
    }
  }
};
