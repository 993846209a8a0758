// `linear` for many rows. `matmuls.py` defines the names in capitals that this file does not.
//
// One thread feeds a ring of stages through the copy engine, and two groups of four warps multiply.
// They either halve each tile, or TAKE_TURNS, so that one finishes a tile under the other's work.
// Two programs can pair up, and read the tile that they have in common once.

constexpr int PROGRAMS = SHARES_X || SHARES_W ? 2 : 1;
constexpr int SLABS = BLOCK_M / (TAKE_TURNS ? 64 : 128);  // of 64 rows, for each group
constexpr int WIDTH = GATED ? BLOCK_N / 2 : BLOCK_N;      // of a tile of the result
constexpr int BLOCK_K = FP8 ? 128 : 64;

struct Stage {
  uint4 x[BLOCK_M][8], w[BLOCK_N][8];
};

struct Shared {
  Stage stages[STAGES];
  u8 results[8][BUFFERS][8][ROUNDS ? WIDTH : 2 * WIDTH];  // each warp sends eight rows at a time
  Barrier full[STAGES], empty[STAGES];
};

// A program's tiles lie side by side, so that their rows seldom change.
struct Schedule {
  int across, first, count;

  INLINE Schedule(int M, int N) {
    across = (N - 1) / (BLOCK_N << SHARES_X) + 1;
    const int tiles = across * ((M - 1) / (BLOCK_M << SHARES_W) + 1);
    const int cluster = blockIdx.x / PROGRAMS, clusters = gridDim.x / PROGRAMS;
    first = cluster * tiles / clusters;
    count = (cluster + 1) * tiles / clusters - first;
  }
  INLINE int row(int tile) const {
    return (((first + tile) / across << SHARES_W) + (blockIdx.x & SHARES_W)) * BLOCK_M;
  }
  INLINE int column(int tile) const {
    return (((first + tile) % across << SHARES_X) + (blockIdx.x & SHARES_X)) * BLOCK_N;
  }
};

struct Inputs {
  Operands parts[1 + ADAPTS];
};

INLINE void feed(Shared& shared, const Schedule& schedule, const Inputs& in, int K, int depth) {
  auto load = [&](bool is_shared, int step, void* target, const Tiles& tiles, int row, int k,
                  Barrier& full) {
    if (!is_shared)
      load_tile(target, tiles, row, k, full);
    else if ((step ^ blockIdx.x) & 1)
      load_tile_for_pair(target, tiles, row, k, full);
  };
  const int ready = min(K / BLOCK_K, STAGES);  // stages whose weights don't wait for the inputs
#pragma unroll 1
  for (int step = 0; step < ready; ++step) {
    shared.full[step].arrive_expecting(sizeof(Stage));
    load(SHARES_W, step, shared.stages[step].w, in.parts[0].w, schedule.column(0), step * BLOCK_K,
         shared.full[step]);
  }
  await_inputs();
  Cursor at;
  for (int tile = 0; tile < schedule.count; ++tile) {
    const int row = schedule.row(tile), column = schedule.column(tile);
#pragma unroll 1
    for (int step = 0; step < depth; ++step, at.advance(STAGES)) {
      Stage& stage = shared.stages[at.stage];
      Barrier& full = shared.full[at.stage];
      const bool is_adapter = ADAPTS && step * BLOCK_K >= K;
      const auto& [x, w] = in.parts[is_adapter];
      const int k = step * BLOCK_K - is_adapter * K;
      if (tile > 0 || step >= ready) {
        shared.empty[at.stage].wait(at.lap - 1);
        full.arrive_expecting(sizeof(Stage));
        load(SHARES_W, step, stage.w, w, column, k, full);
      }
      load(SHARES_X, step, stage.x, x, row, k, full);
    }
  }
  // The other program must find these barriers still there.
  if (PROGRAMS > 1)
    for (int i = 0; i < STAGES; ++i, at.advance(STAGES)) shared.empty[at.stage].wait(at.lap - 1);
}

// A tile's FP8 scales, spread over a warp's threads, so that they can be read ahead of the sums.
struct Scales {
  float2 columns[(BLOCK_N + 63) / 64];
  float x, out;

  INLINE void load(const Problem& problem, int warp_row, int column) {
    const int lane = threadIdx.x % 32;
    const int row = min(warp_row + lane / 16 * 64 + lane % 16, problem.M - 1);
    x = problem.x_scale[row];
    if (ROUNDS) out = problem.out_scale[row];
#pragma unroll
    for (int i = 0; i < (BLOCK_N + 63) / 64; ++i)
      columns[i] =
          *(const float2*)(problem.w_scale + min(column + 64 * i + 2 * lane, problem.N - 2));
  }
  INLINE void scale_columns(float (&sums)[SLABS][BLOCK_N / 2]) const {
#pragma unroll
    for (int i = 0; i < BLOCK_N / 4; ++i) {
      const float2 held = columns[i / 16];
      const float scale =
          __shfl_sync(~0u, i % 2 ? held.y : held.x, i / 2 % 8 * 4 + threadIdx.x % 4);
#pragma unroll
      for (auto& slab : sums)
        slab[i / 2 * 4 + i % 2] *= scale, slab[i / 2 * 4 + i % 2 + 2] *= scale;
    }
  }
};

// Scales one of a thread's two rows of a slab, and writes it to its warp's buffer.
INLINE void write_row(u8* row, const float* sums, float factor, float odd_factor) {
  const int pair = threadIdx.x % 4;
#pragma unroll
  for (int i = 0; i < BLOCK_N / 8; ++i) {
    const float even = sums[4 * i] * factor, odd = sums[4 * i + 1] * odd_factor;
    if (ROUNDS)
      row[4 * i + pair] = pack_fp8(silu(even) * odd, 0);
    else if (GATED)
      ((u16*)row)[4 * i + pair] = pack(silu(even) * odd, 0);
    else
      ((u32*)row)[4 * i + pair] = pack(even, odd);
  }
}

extern "C" __global__ void __launch_bounds__(384, 1) __cluster_dims__(PROGRAMS)
    kernel(const __grid_constant__ Inputs in, const Problem problem,
           const __grid_constant__ Tiles out) {
  const auto [x_scale, w_scale, out_scale, eps, M, N, K, adapter_K] = problem;
  const int depth = (K + adapter_K + BLOCK_K - 1) / BLOCK_K;
  extern __shared__ __align__(1024) u8 memory[];
  Shared& shared = *(Shared*)memory;
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0), lane = threadIdx.x % 32, group = warp / 4;
  if (threadIdx.x < STAGES) {
    shared.full[threadIdx.x].init(1);
    shared.empty[threadIdx.x].init(PROGRAMS * (TAKE_TURNS ? 4 : 8));
  }
  if (threadIdx.x == 256)
    prefetch_description(in.parts[0].x), prefetch_description(in.parts[0].w),
        prefetch_description(out);
  const Schedule schedule(M, N);
  let_next_kernel_start();
  publish_barriers<PROGRAMS>();

  if (group == 2) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (warp == 8 && is_elected()) feed(shared, schedule, in, K, depth);
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    await_inputs();
    const int group_row = TAKE_TURNS ? 0 : group * SLABS * 64, warp_row = group_row + warp % 4 * 16;
    float sums[SLABS][BLOCK_N / 2], squares[2 * SLABS];
    int squared_row = -1, buffer = 0;

    for (int tile = TAKE_TURNS ? group : 0; tile < schedule.count; tile += 1 + TAKE_TURNS) {
      const int row = schedule.row(tile), column = schedule.column(tile);
      const bool squares_rows = NORM && row != squared_row;
      squared_row = row;
      if (squares_rows)
        for (float& sum : squares) sum = 0;
      Scales scales;
      if (FP8) scales.load(problem, row + warp_row, column);

      if (TAKE_TURNS && tile > 0) asm volatile("bar.sync %0, 256;" ::"r"(1 + group));
      Cursor at{tile * depth % STAGES, tile * depth / STAGES};
      int last_stage = 0;
#pragma unroll 1
      for (int k = 0; k < depth; ++k, last_stage = at.stage, at.advance(STAGES)) {
        const Stage& stage = shared.stages[at.stage];
        const u64 rows = operand(stage.x[group_row]), weights = operand(stage.w);
        shared.full[at.stage].wait(at.lap);
        begin_mmas();
#pragma unroll
        for (int part = 0; part < 8; part += 2)
#pragma unroll
          for (int slab = 0; slab < SLABS; ++slab)
            MULTIPLY(sums[slab], rows + 512 * slab + part, weights + part, k + part);
        end_mmas();
        await_mmas<1>();
        if (k > 0 && lane < PROGRAMS) shared.empty[last_stage].arrive_in(lane);
        if (squares_rows && k * BLOCK_K < K) {  // in any order, so rows take different banks
#pragma unroll
          for (int i = 0; i < 2 * SLABS; ++i) {
            const uint4* line = stage.x[warp_row + i / 2 * 64 + i % 2 * 8 + lane / 4];
            squares[i] += add_squares(0, line[lane % 8]) + add_squares(0, line[lane % 8 ^ 4]);
          }
          __syncwarp();
        }
      }
      if (TAKE_TURNS && tile + 1 < schedule.count)
        asm volatile("bar.arrive %0, 256;" ::"r"(2 - group));
      await_mmas<0>();
      if (lane < PROGRAMS) shared.empty[last_stage].arrive_in(lane);
      pin(sums);
      if (FP8) scales.scale_columns(sums);

#pragma unroll
      for (int i = 0; i < 2 * SLABS; ++i, buffer = (buffer + 1) % BUFFERS) {
        const int first_row = row + warp_row + i / 2 * 64 + i % 2 * 8;
        float factor = 1;
        if (NORM) factor = rsqrtf(sum_over_neighbours<4>(squares[i]) / K + eps);
        if (FP8) factor = __shfl_sync(~0u, scales.x, 8 * i + lane / 4);
        const float odd_factor =
            ROUNDS ? __fdividef(factor, __shfl_sync(~0u, scales.out, 8 * i + lane / 4)) : factor;
        auto& results = shared.results[warp][buffer];
        if (is_elected()) await_stores<BUFFERS - 1>();
        __syncwarp();
        write_row(results[lane / 4], sums[i / 2] + i % 2 * 2, factor, odd_factor);
        show_to_copy_engine();
        __syncwarp();
        if (is_elected()) store_tile<ADD>(out, first_row, column >> GATED, results);
      }
    }
    if (is_elected()) await_stores<0>();
  }
}
