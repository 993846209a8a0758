// `conv` with two taps, or the second pass of `residual_unit`, for many rows. `vae.py` defines
// the names in capitals that this file does not.
//
// Two warps fetch inputs, two fetch weights, and two groups of four multiply half a tile each. A
// tile's rows are cut into strands of STEPS frames, which a stage interleaves. The frame before is
// then always STRANDS rows up, so both taps read the same copy.

constexpr int STRANDS = BLOCK_M / STEPS, SLABS = BLOCK_M / 128, REACH = TAPS - 1;
constexpr int RUNS = CHANNELS / 8;
constexpr bool IS_UNIT = TAPS == 1;

struct Stage {
  Run x[REACH + STEPS][STRANDS][8], w[TAPS][BLOCK_N][8];
};

struct Shared {
  Stage stages[STAGES];
  Barrier full[STAGES], empty[STAGES];
};

struct Layer {
  Chunks chunks;
  const Run *factor, *weight;  // `factor` is a convolution's input, or a unit's branch
  const float *bias, *activation;
  Run* out;
  int outputs;
};

// Calls `visit(first row, first output)` for each of this program's tiles.
template <class Visit>
INLINE void for_tiles(const Layer& layer, Visit visit) {
  const u32 across = layer.outputs / BLOCK_N, rows = layer.chunks.batch * layer.chunks.frames;
#pragma unroll 1
  for (u32 tile = blockIdx.x; tile / across * BLOCK_M < rows; tile += gridDim.x)
    visit(tile / across * BLOCK_M, tile % across * BLOCK_N);
}

// Calls `fill(stage, first run)` for each of a tile's stages, once that is free.
template <class Fill>
INLINE void fill_stages(Shared& shared, Cursor& at, Fill fill) {
#pragma unroll 1
  for (int run = 0; run < RUNS; run += 8, at.advance(STAGES)) {
    shared.empty[at.stage].wait(at.lap - 1);
    fill(shared.stages[at.stage], run);
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(
                     in_shared(&shared.full[at.stage]))
                 : "memory");
  }
}

INLINE void feed_inputs(Shared& shared, const Layer& layer, int down, int across) {
  const Chunks& chunks = layer.chunks;
  const int rows = chunks.batch * chunks.frames;
  Cursor at;
  await_inputs();
  for_tiles(layer, [&](int first_row, int) {
    constexpr int NOWHERE = -1, IN_CHUNK = -2;
    int before[STRANDS / 8];  // where the frame before each strand is: else a row of the ring
#pragma unroll
    for (int i = 0; i < REACH * STRANDS / 8; ++i) {
      const u32 row = min(first_row + (8 * i + down) * STEPS, rows - STEPS);
      const u32 stream = row / chunks.frames;
      const int age = chunks.ages[stream], slot = chunks.slots[stream];
      before[i] = row > stream * chunks.frames ? IN_CHUNK : age ? 2 * slot + (~age & 1) : NOWHERE;
    }
    fill_stages(shared, at, [&](Stage& stage, int run) {
#pragma unroll
      for (int i = 0; i < STRANDS / 8; ++i) {
        const int strand = 8 * i + down, row = min(first_row + strand * STEPS, rows - STEPS);
        const Run* source = layer.factor + (row * RUNS + run + across);
        if (REACH) {
          const Run* kept = chunks.ring + (max(before[i], 0) * RUNS + run + across);
          fetch(in_shared(&stage.x[0][strand][across ^ down]),
                before[i] == IN_CHUNK ? source - RUNS : kept, before[i] != NOWHERE);
        }
#pragma unroll
        for (int step = 0; step < STEPS; ++step, source += RUNS)
          fetch(in_shared(&stage.x[REACH + step][strand][across ^ down]), source);
      }
    });
  });
}

// In an order that leaves each thread the sums of whole runs.
INLINE void feed_weights(Shared& shared, const Layer& layer, int down, int across) {
  Cursor at;
  for_tiles(layer, [&](int, int first_output) {
    fill_stages(shared, at, [&](Stage& stage, int run) {
#pragma unroll
      for (int tap = 0; tap < TAPS; ++tap) {
        const int output = tap * layer.outputs + first_output + down / 2 * 8 + down % 2;
        const Run* source = layer.weight + (output * RUNS + run + across);
#pragma unroll
        for (int i = 0; i < BLOCK_N / 8; source += (++i % 4 ? 2 : 26) * RUNS)
          fetch(in_shared(&stage.w[tap][8 * i + down][across ^ down]), source);
      }
    });
  });
}

struct Eight {
  float values[8];

  INLINE explicit Eight(const float* table) {
    (float4&)values[0] = __ldg((const float4*)table);
    (float4&)values[4] = __ldg((const float4*)table + 1);
  }
  INLINE float operator[](int i) const { return values[i]; }
};

INLINE void multiply(Shared& shared, const Layer& layer, int warp, int lane) {
  const int rows = layer.chunks.batch * layer.chunks.frames, group_row = warp / 4 * SLABS * 64;
  Cursor at;
  for_tiles(layer, [&](int first_row, int first_output) {
    const int output = first_output + lane % 4 * 8;
    int places[2 * SLABS];  // of this thread's rows in the result, or -1 past its end
    Run inputs[2 * SLABS][BLOCK_N / 32];
#pragma unroll
    for (int r = 0; r < 2 * SLABS; ++r) {
      const int line = group_row + r / 2 * 64 + warp % 4 * 16 + r % 2 * 8 + lane / 4;
      const int row = first_row + line % STRANDS * STEPS + line / STRANDS;
      places[r] = row < rows ? row * (layer.outputs / 8) + output / 8 : -1;
#pragma unroll
      for (int i = 0; i < BLOCK_N / 32; ++i)
        if (IS_UNIT) inputs[r][i] = layer.chunks.x[max(places[r], 0) + 4 * i];
    }

    float sums[SLABS][BLOCK_N / 2];
    int last_stage = 0;
#pragma unroll 1
    for (int run = 0; run < RUNS; run += 8, last_stage = at.stage, at.advance(STAGES)) {
      const Stage& stage = shared.stages[at.stage];
      const u64 x = operand(stage.x) + 8 * group_row, w = operand(stage.w);
      shared.full[at.stage].wait(at.lap);
      show_to_copy_engine();
      begin_mmas();
#pragma unroll
      for (int i = 0; i < 4 * TAPS; ++i)
#pragma unroll
        for (int slab = 0; slab < SLABS; ++slab)
          MULTIPLY(sums[slab], x + 8 * (i / 4 * STRANDS + 64 * slab) + i % 4 * 2,
                   w + i / 4 * 8 * BLOCK_N + i % 4 * 2, run + i);
      end_mmas();
      await_mmas<1>();
      if (run > 0 && lane == 0) shared.empty[last_stage].arrive();
    }
    await_mmas<0>();
    if (lane == 0) shared.empty[last_stage].arrive();
    pin(sums);

#pragma unroll
    for (int i = 0; i < BLOCK_N / 32; ++i) {
      const Eight bias(layer.bias + output + 32 * i);
      float values[2 * SLABS][8];
#pragma unroll
      for (int j = 0; j < 16 * SLABS; ++j) {
        const int r = j / 8, c = j % 8;
        values[r][c] = sums[r / 2][16 * i + c / 2 * 4 + r % 2 * 2 + c % 2] + bias[c];
        if (IS_UNIT) values[r][c] += half_of(((const u32*)&inputs[r][i])[c / 2], c % 2);
      }
      if (layer.activation) {
#pragma unroll
        for (int c = 0; c < 8; ++c) {
          const Activation activation(layer.activation + output + 32 * i + c, layer.outputs);
#pragma unroll
          for (auto& row : values) row[c] = activation(row[c]);
        }
      }
#pragma unroll
      for (int r = 0; r < 2 * SLABS; ++r) {
        const float* v = values[r];
        if (places[r] >= 0)
          layer.out[places[r] + 4 * i] = {pack_halves(v[0], v[1]), pack_halves(v[2], v[3]),
                                          pack_halves(v[4], v[5]), pack_halves(v[6], v[7])};
      }
    }
  });
}

extern "C" __global__ void __launch_bounds__(384, 1) kernel(const __grid_constant__ Layer layer) {
  extern __shared__ __align__(1024) u8 memory[];
  Shared& shared = *(Shared*)memory;
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
  if (threadIdx.x < STAGES) shared.full[threadIdx.x].init(128), shared.empty[threadIdx.x].init(8);
  publish_barriers<1>();
  if (warp >= 8) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(IS_UNIT ? 40 : 72));
    if (warp < 10)
      feed_inputs(shared, layer, threadIdx.x / 8 % 8, threadIdx.x % 8);
    else
      feed_weights(shared, layer, threadIdx.x / 8 % 8, threadIdx.x % 8);
    end_fetches();
    await_fetches<0>();
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(IS_UNIT ? 232 : 216));
    await_inputs();
    let_next_kernel_start();
    if (!IS_UNIT) layer.chunks.remember<256>(RUNS);  // a unit's first pass has done so
    multiply(shared, layer, warp, threadIdx.x % 32);
  }
}
