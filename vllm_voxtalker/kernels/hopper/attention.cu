// `attend` by itself. Warps take the heads of all sequences in turn.

extern "C" __global__ void __launch_bounds__(THREADS) kernel(const Sequences in, uint4* out) {
  let_next_kernel_start();
  const Angles angles(in.table);
  await_inputs();
  constexpr int WARPS = THREADS / 32;
  for (int job = blockIdx.x * WARPS + threadIdx.x / 32; job < in.count * in.heads;
       job += gridDim.x * WARPS) {
    const int head = job % in.heads;
    attend(in, angles, job / in.heads, head, [&](int row, int run, uint4 values) {
      out[(row * in.heads + head) * 16 + run] = values;
    });
  }
}
