// The first of `residual_unit`'s two passes. A thread slides along up to STEPS frames that lie one
// dilation apart, in two channels. `vae.py` defines the names in capitals that this file does not.

constexpr int PAIRS = CHANNELS / 2;

struct Unit : Chunks {
  u32* out;
  const float *snakes, *depthwise;
  int dilation, stretches;  // of a strand in one chunk
};

extern "C" __global__ void __launch_bounds__(THREADS, 6) kernel(const __grid_constant__ Unit unit) {
  const u32 pair = blockIdx.x % (PAIRS / THREADS) * THREADS + threadIdx.x;
  const u32 job = blockIdx.x / (PAIRS / THREADS), dilation = unit.dilation;
  const int stream = job / dilation / unit.stretches;
  const int first = job % dilation + job / dilation % unit.stretches * STEPS * dilation;
  const int steps = (unit.frames - first + dilation - 1) / dilation, stride = dilation * PAIRS;
  const int start = (stream * unit.frames + first) * PAIRS + pair;
  Branch branches[2];
#pragma unroll
  for (int c = 0; c < 2; ++c) branches[c].load(unit.snakes, unit.depthwise, 2 * pair + c);
  await_inputs();
  let_next_kernel_start();

  const u32* x = (const u32*)unit.x + start;
  u32 past[Branch::REACH], inputs[STEPS];
#pragma unroll
  for (int i = 0; i < STEPS; ++i) {
    if (i % 4 == 0 && i >= steps) break;
    inputs[i] = x[min(i, steps - 1) * stride];
  }
  if (first >= unit.reach) {
#pragma unroll
    for (int i = 0; i < Branch::REACH; ++i) past[i] = x[(i - Branch::REACH) * stride];
  } else {
    const int clock = int(unit.ages[stream]) * (unit.length - unit.reach);
    const int now = u32(clock) % unit.length;
    const int slot = unit.slots[stream];
    const u32* ring = (const u32*)unit.ring + (slot * unit.length * PAIRS + pair);
#pragma unroll
    for (int i = 0; i < Branch::REACH; ++i) {
      const int at = first + (i - Branch::REACH) * int(dilation);
      past[i] = clock + at < 0 ? 0 : ring[(now + at + (now + at < 0) * unit.length) * PAIRS];
    }
  }
#pragma unroll
  for (u32 both : past) branches[0].step(half_of(both, 0)), branches[1].step(half_of(both, 1));
#pragma unroll
  for (int i = 0; i < STEPS; ++i) {
    if (i % 4 == 0 && i >= steps) break;
    const u32 both = pack_halves(branches[0].step(half_of(inputs[i], 0)),
                                 branches[1].step(half_of(inputs[i], 1)));
    if (i < steps) unit.out[start + i * stride] = both;
  }
  unit.remember<THREADS>(CHANNELS / 8);
}
