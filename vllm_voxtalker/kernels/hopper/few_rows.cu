// `linear` for few rows, or few outputs. `matmuls.py` defines the names in capitals that this file
// does not.
//
// The time goes into reading the weights, and into waiting for the kernel before. So a program
// fills its stages with weights while that kernel still runs. The weights are the tensor cores'
// tall operand, which lets the rows be as few as eight. A cluster of SPLIT programs shares out the
// inputs, so that each reads little of `x`, and they send each other their sums.
//
// If it ATTENDS, its `x` is the result of `attend`, and each program makes the heads that it needs.
// If it MASKS, it is the first half of the adapters, and keeps only each row's own.

constexpr int SLABS = BLOCK_N / 64;
constexpr int LINE = FP8 ? 128 : 64, BLOCK_K = LINES * LINE;
constexpr int QUADS = SLABS * BLOCK_M / 8;  // of sums, in each thread
constexpr int OWNED = 128 / SPLIT;          // threads whose sums one program finishes
constexpr int THREADS = ATTENDS ? 128 : 128 + 128 * NORM + 32, MOST_STAGES = 16;

struct Stage {
  uint4 w[LINES][BLOCK_N][8], x[LINES][BLOCK_M][8];
};

// After the stages.
struct Shared {
  Barrier full[MOST_STAGES], empty[MOST_STAGES], received;
  float squares[SPLIT][BLOCK_M];
  float4 sums[SPLIT > 1 ? SPLIT : 1][SPLIT > 1 ? QUADS : 1][SPLIT > 1 ? OWNED : 1];
};

struct Inputs {
  Operands parts[1 + ADAPTS];
};

struct Options {
  const bool* others;  // as in `LowRank`
  int run_rows, adapters, stages, prefetch, early;
};

struct Work {
  Stage* stages;
  Shared& shared;
  int stage_count, own_steps, steps;  // the last ones may be an adapter's
  int rank, row, column;

  INLINE bool is_adapter(int step) const { return ADAPTS && step >= own_steps; }
  INLINE int first_input(int step) const {
    return BLOCK_K *
           (is_adapter(step) ? (step - own_steps) * SPLIT + rank : rank * own_steps + step);
  }
};

INLINE void feed(const Work& work, const Inputs& in, int prefetch) {
  const int ready = min(work.steps, work.stage_count);
  auto load_weights = [&](int step, int stage) {
    work.shared.full[stage].arrive_expecting(ATTENDS ? sizeof(Stage::w) : sizeof(Stage));
#pragma unroll
    for (int i = 0; i < LINES; ++i)
      stream_tile(work.stages[stage].w[i], in.parts[work.is_adapter(step)].w, work.column,
                  work.first_input(step) + i * LINE, work.shared.full[stage]);
  };
#pragma unroll 1
  for (int step = 0; step < ready; ++step) load_weights(step, step);
  if (ATTENDS) return;
  if (prefetch)
#pragma unroll 1
    for (int line = ready * LINES; line < work.own_steps * LINES; ++line)
      prefetch_tile(in.parts[0].w, work.column, work.first_input(0) + line * LINE);
  await_inputs();
  Cursor at;
#pragma unroll 1
  for (int step = 0; step < work.steps; ++step, at.advance(work.stage_count)) {
    if (at.lap) {
      work.shared.empty[at.stage].wait(at.lap - 1);
      load_weights(step, at.stage);
    }
#pragma unroll
    for (int i = 0; i < LINES; ++i)
      load_tile(work.stages[at.stage].x[i], in.parts[work.is_adapter(step)].x, work.row,
                work.first_input(step) + i * LINE, work.shared.full[at.stage]);
  }
}

// A stage holds one head, in the order that the copy engine would have given it.
INLINE void attend_into_stages(const Work& work, const Sequences& in) {
  const Angles angles(in.table);
  await_inputs();
  for (int job = threadIdx.x / 32; job < in.count * work.steps; job += 4) {
    auto& x = work.stages[job % work.steps].x;
    const int sequence = job / work.steps, head = work.rank * work.steps + job % work.steps;
    Head q;
    Memory memory;
    q.load(in, sequence, head), memory.load(in, sequence, head);
    angles.rotate(q), memory.prepare(angles);
    attend(in, memory, q, sequence, 1, [&](int row, int run, const Run& values) {
      x[run / 8 % LINES][row][(run ^ row) % 8] = values.in_bf16();
    });
  }
  show_to_copy_engine();
  asm volatile("bar.sync 1, 128;" ::: "memory");
}

// Eight threads share a row.
INLINE void square_rows(const Work& work) {
  constexpr int PASSES = (BLOCK_M + 15) / 16;
  const int first_row = threadIdx.x % 128 / 8, part = threadIdx.x % 8;
  float squares[PASSES] = {};
  Cursor at;
#pragma unroll 1
  for (int step = 0; step < work.steps; ++step, at.advance(work.stage_count)) {
    work.shared.full[at.stage].wait(at.lap);
#pragma unroll
    for (int i = 0; i < PASSES * LINES; ++i) {
      const int row = min(first_row + i / LINES * 16, BLOCK_M - 1);
      if (!work.is_adapter(step))
        squares[i / LINES] += add_squares(0, work.stages[at.stage].x[i % LINES][row][part]);
    }
    __syncwarp();
    if (threadIdx.x % 32 == 0) work.shared.empty[at.stage].arrive();
  }
#pragma unroll
  for (int i = 0; i < PASSES; ++i) {
    const int row = first_row + 16 * i;
    const float sum = sum_over_neighbours<8>(squares[i]);
    if (row >= BLOCK_M || part >= SPLIT) continue;
    if (SPLIT == 1)
      work.shared.squares[0][row] = sum;
    else
      send(part, work.shared.squares[work.rank][row], sum, work.shared.received);
  }
  if (SPLIT == 1) work.shared.received.arrive();
}

INLINE void multiply(const Work& work, float (&sums)[SLABS][BLOCK_M / 2]) {
  Cursor at;
  int last_stage = 0;
#pragma unroll 1
  for (int step = 0; step < work.steps;
       ++step, last_stage = at.stage, at.advance(work.stage_count)) {
    const u64 weights = operand(work.stages[at.stage].w), rows = operand(work.stages[at.stage].x);
    work.shared.full[at.stage].wait(at.lap);
    begin_mmas();
#pragma unroll
    for (int i = 0; i < 4 * LINES; ++i)
#pragma unroll
      for (int slab = 0; slab < SLABS; ++slab)
        MULTIPLY(sums[slab], weights + 8 * (i / 4 * BLOCK_N + 64 * slab) + i % 4 * 2,
                 rows + 8 * (i / 4 * BLOCK_M) + i % 4 * 2, step + i);
    end_mmas();
    await_mmas<1>();
    if (step > 0 && threadIdx.x % 32 == 0) work.shared.empty[last_stage].arrive();
  }
  await_mmas<0>();
  pin(sums);
}

INLINE float4 add_parts(const Shared& shared, int quad, int thread) {
  float4 total{};
#pragma unroll
  for (int i = 0; i < SPLIT; ++i) {
    const float4 part = shared.sums[i][min(quad, QUADS - 1)][thread];
    total = {total.x + part.x, total.y + part.y, total.z + part.z, total.w + part.w};
  }
  return total;
}

struct Result {
  u16* out;
  const Problem& problem;
  const Options& options;

  // A quad that `thread` multiplied: two rows, in two columns that are eight apart. Threads four
  // apart trade, so that each has one row, in two pairs of columns.
  INLINE void write(const Work& work, int thread, int quad, float4 sums) const {
    const auto [x_scale, w_scale, out_scale, eps, M, N, K, adapter_K] = problem;
    const bool is_odd = thread & 4;
    const float near = __shfl_xor_sync(~0u, is_odd ? sums.x : sums.y, 4);
    const float far = __shfl_xor_sync(~0u, is_odd ? sums.z : sums.w, 4);
    const float2 pairs[] = {is_odd ? float2{near, sums.y} : float2{sums.x, near},
                            is_odd ? float2{far, sums.w} : float2{sums.z, far}};
    const int own_row = quad % (BLOCK_M / 8) * 8 + thread % 4 * 2 + is_odd,
              row = work.row + own_row;
    if (quad >= QUADS || row >= M) return;
    float factor = FP8 ? x_scale[row] : 1;
    if (NORM) {
      float squares = 0;
#pragma unroll
      for (int i = 0; i < SPLIT; ++i) squares += work.shared.squares[i][own_row];
      factor = rsqrtf(__fdividef(squares, K) + eps);
    }
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int column =
          work.column + quad / (BLOCK_M / 8) * 64 + thread / 32 * 16 + 8 * i + thread % 32 / 8 * 2;
      const float2 scales = FP8 ? __ldg((const float2*)(w_scale + column)) : float2{1, 1};
      const float even = pairs[i].x * factor * scales.x, odd = pairs[i].y * factor * scales.y;
      const int place = row * N + column;
      if (MASKS) {
        if (column >= N) return;
        const bool is_other =
            options
                .others[row / options.run_rows * options.adapters + column * options.adapters / N];
        *(u32*)(out + place) = is_other ? 0 : pack(even, odd);
      } else if (ROUNDS)
        ((u8*)out)[place / 2] = pack_fp8(__fdividef(silu(even) * odd, out_scale[row]), 0);
      else if (GATED)
        out[place / 2] = pack(silu(even) * odd, 0);
      else if (ADD)
        asm volatile("red.global.add.noftz.bf16x2 [%0], %1;" ::"l"(out + place),
                     "r"(pack(even, odd)));
      else
        *(u32*)(out + place) = pack(even, odd);
    }
  }
};

extern "C" __global__ void __launch_bounds__(THREADS) __cluster_dims__(SPLIT)
    kernel(const __grid_constant__ Inputs in, const __grid_constant__ Problem problem, u16* out,
           const __grid_constant__ Options options, const Sequences sequences) {
  extern __shared__ __align__(1024) u8 memory[];
  const int stages = options.stages, rank = blockIdx.x % SPLIT, tile = blockIdx.x / SPLIT;
  const int own_steps = problem.K / (SPLIT * BLOCK_K), across = (problem.N - 1) / BLOCK_N + 1;
  const int adapter_steps = ADAPTS ? ((problem.adapter_K - 1) / BLOCK_K + SPLIT - rank) / SPLIT : 0;
  Shared& shared = *(Shared*)((Stage*)memory + stages);
  const Work work{(Stage*)memory,
                  shared,
                  stages,
                  own_steps,
                  own_steps + adapter_steps,
                  rank,
                  tile / across * BLOCK_M,
                  tile % across * BLOCK_N};
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
  if (options.early) let_next_kernel_start();
  if (threadIdx.x < stages) {
    shared.full[threadIdx.x].init(1);
    shared.empty[threadIdx.x].init(NORM ? 8 : 4);
  } else if (threadIdx.x == THREADS - 32) {
    prefetch_description(in.parts[0].w), prefetch_description(in.parts[0].x);
    shared.received.init(SPLIT > 1 ? 1 : 128);
    if (SPLIT > 1)
      shared.received.arrive_expecting(sizeof shared.sums + NORM * sizeof shared.squares);
  }
  publish_barriers<SPLIT>();

  if (warp == THREADS / 32 - 1 && is_elected()) feed(work, in, options.prefetch);
  __syncwarp();
  if (NORM && warp / 4 == 1) square_rows(work);
  if (warp < 4) {
    if (ATTENDS)
      attend_into_stages(work, sequences);
    else
      await_inputs();
    if (!options.early) let_next_kernel_start();
    const int first_quad = threadIdx.x / OWNED, thread = threadIdx.x % OWNED;  // to finish
    float sums[SLABS][BLOCK_M / 2];
    multiply(work, sums);
    const Result result{out, problem, options};
    if (SPLIT == 1 && NORM) shared.received.wait(0);
#pragma unroll
    for (int quad = 0; quad < QUADS; ++quad) {
      const float* own = sums[quad / (BLOCK_M / 8)] + quad % (BLOCK_M / 8) * 4;
      const float4 four{own[0], own[1], own[2], own[3]};
      if (SPLIT == 1)
        result.write(work, threadIdx.x, quad, four);
      else
        send(threadIdx.x / OWNED, shared.sums[work.rank][quad][threadIdx.x % OWNED], four,
             shared.received);
    }
    if (SPLIT == 1) return;
    shared.received.wait(0);
#pragma unroll
    for (int first = 0; first < QUADS; first += SPLIT) {
      const int quad = first + first_quad;
      result.write(work, work.rank * OWNED + thread, quad, add_parts(shared, quad, thread));
    }
  }
}
