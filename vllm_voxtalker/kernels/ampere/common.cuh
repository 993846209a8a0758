// What every source starts with.

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

#define INLINE __device__ __forceinline__

INLINE u32 in_shared(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// The two halves of `launch.await_inputs`. Before Hopper, kernels don't overlap.
INLINE void await_inputs() {
  if (OVERLAP) asm volatile("griddepcontrol.wait;" ::: "memory");
}
INLINE void let_next_kernel_start() {
  if (OVERLAP) asm volatile("griddepcontrol.launch_dependents;");
}

// Two bfloat16 values in one word.
INLINE u32 pack(float low, float high) {
  u32 both;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
  return both;
}
// Two FP8 values. Those that are too large become the largest.
INLINE u16 pack_fp8(float low, float high) {
  u16 both;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(both) : "f"(high), "f"(low));
  return both;
}
INLINE float low_of(u32 both) { return __uint_as_float(both << 16); }
INLINE float high_of(u32 both) { return __uint_as_float(both & 0xFFFF0000); }

INLINE float add_squares(float sum, uint4 eight) {
  const u32 pairs[] = {eight.x, eight.y, eight.z, eight.w};
  for (u32 both : pairs)
    sum = fmaf(high_of(both), high_of(both), fmaf(low_of(both), low_of(both), sum));
  return sum;
}

template <int LANES>
INLINE float sum_over_neighbours(float value) {
#pragma unroll
  for (int step = 1; step < LANES; step *= 2) value += __shfl_xor_sync(~0u, value, step);
  return value;
}

INLINE float silu(float x) {
  float tanh;
  asm("tanh.approx.f32 %0, %1;" : "=f"(tanh) : "f"(0.5f * x));
  return fmaf(0.5f * x, tanh, 0.5f * x);
}
