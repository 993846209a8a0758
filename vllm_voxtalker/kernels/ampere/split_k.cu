// `linear` for few rows. `split_k.py` defines the names in capitals that this file does not.
//
// The time goes into reading the weights, so each thread reads DEPTH steps ahead. A program makes
// 16 * TILES outputs of 8 * GROUPS rows, and its warps share out the K inputs. They have no operand
// in common, and so meet only to add up their sums, always in the same order.
//
// The weights are the tensor cores' tall operand, which lets the rows be as few as eight. A thread
// holds runs of 16 bytes. That is not the order that the tensor cores assume, but a sum doesn't
// mind while both sides have the same.
//
// If it is STAGED, weights wait in shared memory, which leaves the kernel before space to run.
// If it ATTENDS, its rows are one sequence's result of `attend`, and each warp makes its own heads.
// If it MASKS, it is the first half of the adapters, and keeps only each row's own.

constexpr int RUNS = INT8 ? 2 : 1;                // of `x`, for each run of weights
constexpr int LINE = K / (INT8 || FP8 ? 16 : 8);  // runs in a row of weights
constexpr int STEPS = LINE / (4 * WARPS), QUADS = TILES * GROUPS;
constexpr int X_DEPTH = ATTENDS ? 4 : DEPTH;
constexpr int TURNS = (QUADS + WARPS - 1) / WARPS;  // at finishing a quad, for each warp
static_assert(LINE % (4 * WARPS) == 0 && DEPTH <= STEPS);
static_assert(!STAGED || (STEPS % 2 == 0 && DEPTH % 2 == 0));

struct Call {
  const uint4 *x, *w, *gain;
  const uint4 *low, *up;  // the adapters' halves follow `x` and `w` along K
  const float *x_scale, *w_scale, *out_scale;
  const bool* others;  // as in `LowRank`
  const u16* bias;
  u16* out;
  float eps;
  int M, N, height, adapter_K, run_rows, adapters;
};

// A warp's own, so that its sums can take the place of its weights with no meeting.
union Scratch {
  uint4 stages[STAGED ? DEPTH : 1][STAGED ? TILES : 1][STAGED ? 2 : 1][32];
  float4 sums[QUADS][32];
};

struct Shared {
  Scratch scratch[WARPS];
  float squares[GROUPS * 8][WARPS];
};

// A thread has two outputs side by side, such as a gate and its value. These are two rows of the
// first, and then of the second.
using Quad = float[4];

// Where a thread works. Its warp is eight lines of four parts.
struct Place {
  int warp, line, part, first_row, end_row, first_column, last_column;

  INLINE int row(int group) const { return first_row + 8 * group + line; }
  INLINE int column(int own) const {
    return MASKS ? min(first_column + own, last_column) : first_column + own;
  }
  INLINE int run(int step) const { return 4 * (warp * STEPS + step); }
};

INLINE uint4 read_once(const uint4* place) {
  uint4 v;
  asm volatile("ld.global.nc.L1::no_allocate.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "l"(place));
  return v;
}

// It should be the first to leave the L2 cache.
INLINE void copy_once(uint4* target, const uint4* source) {
  asm volatile(
      "{ .reg .b64 once; createpolicy.fractional.L2::evict_first.b64 once;"
      "  cp.async.cg.shared.global.L2::cache_hint.L2::256B [%0], [%1], 16, once; }" ::"r"(
          in_shared(target)),
      "l"(source)
      : "memory");
}

INLINE uint4 read(const uint4* place, bool is_wanted) {
  uint4 v{};
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %5, 0; @p ld.global.v4.u32 {%0, %1, %2, %3}, [%4]; }"
      : "+r"(v.x), "+r"(v.y), "+r"(v.z), "+r"(v.w)
      : "l"(place), "r"(int(is_wanted)));
  return v;
}

// The weights on their way, in registers or in shared memory.
struct Weights {
  const uint4* w;
  const Place& at;
  Scratch& scratch;
  uint4 held[STAGED ? 1 : DEPTH][TILES][2];

  INLINE void ask(int step) {
    if (STAGED && step % 2) copy(step - 1);
#pragma unroll
    for (int i = 0; !STAGED && step < STEPS && i < 2 * TILES; ++i)
      held[step % DEPTH][i / 2][i % 2] = read_once(
          w + at.column(i / 2 * 16 + 2 * at.line + i % 2) * LINE + at.run(step) + at.part);
  }

  // Two steps, so that eight threads read a whole line of the cache. The second step's places are
  // swapped in fours, for other banks.
  INLINE void copy(int step) {
    const int first = at.line / 2, half = at.line % 2;
    __syncwarp();
#pragma unroll
    for (int i = 0; step < STEPS && i < 4 * TILES; ++i) {
      const int own = first + i % 4 * 4;
      const uint4* source = w + at.column(first + 4 * i) * LINE + at.run(step + half) + at.part;
      uint4* target = scratch.stages[step % DEPTH + half][i / 4][own % 2];
      copy_once(target + (own / 2 ^ half) * 4 + at.part, source);
    }
    asm volatile("cp.async.commit_group;");
  }

  INLINE void await(int step) const {
    if (!STAGED || step % 2) return;
    asm volatile("cp.async.wait_group %0;" ::"n"(DEPTH / 2 - STAGED) : "memory");
    __syncwarp();
  }

  INLINE uint4 take(int step, int tile, int output) const {
    if (!STAGED) return held[step % DEPTH][tile][output];
    return scratch.stages[step % DEPTH][tile][output][(at.line ^ step % 2) * 4 + at.part];
  }
};

INLINE u32 multiply_add(u32 a, u32 b, u32 c) {
  asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}

// Eight bytes as (byte - 128) / 64, exactly. Read as bfloat16, a byte is itself times 2^-133.
INLINE uint4 widened(uint4 bytes, int run) {
  auto pair = [](u32 four, u32 choice) {
    return multiply_add(__byte_perm(four, 0, choice), 0x7F007F00, 0xC000C000);
  };
  const u32 first = run ? bytes.z : bytes.x, second = run ? bytes.w : bytes.y;
  return {pair(first, 0x4140), pair(first, 0x4342), pair(second, 0x4140), pair(second, 0x4342)};
}

INLINE uint4 times(uint4 a, uint4 b) {
  return {multiply_add(a.x, b.x, 0), multiply_add(a.y, b.y, 0), multiply_add(a.z, b.z, 0),
          multiply_add(a.w, b.w, 0)};
}

INLINE void add_fp8_mma(Quad& sums, uint4 tall, u32 first, u32 second) {
  asm("mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7},"
      " {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(tall.x), "r"(tall.y), "r"(tall.z), "r"(tall.w), "r"(first), "r"(second));
}

INLINE void add_run(Quad& sums, uint4 first, uint4 second, uint4 x) {
  constexpr auto add = FP8 ? add_fp8_mma : add_mma;
  add(sums, {first.x, second.x, first.y, second.y}, x.x, x.y);
  add(sums, {first.z, second.z, first.w, second.w}, x.z, x.w);
}

INLINE void add_adapters(Quad (&sums)[TILES][GROUPS], const Call& call, const Place& at) {
  const int runs = call.adapter_K / 8;
  for (int first = 4 * at.warp; first < runs; first += 4 * WARPS) {
    auto run_of = [&](const uint4* matrix, int row) {
      return first + at.part < runs ? matrix[row * runs + first + at.part] : uint4{};
    };
#pragma unroll
    for (int i = 0; i < QUADS; ++i) {
      const int column = at.column(i / GROUPS * 16 + 2 * at.line);
      add_run(sums[i / GROUPS][i % GROUPS], run_of(call.up, column), run_of(call.up, column + 1),
              run_of(call.low, min(at.row(i % GROUPS), call.M - 1)));
    }
  }
}

// One row of a quad that this thread finishes. What it needs from memory is read early.
struct Result {
  int row, column;
  bool is_real;
  u32 before;
  float x_scale, out_scale;

  INLINE void locate(const Call& call, const Place& at, int quad, int own_row) {
    row = at.first_row + own_row, column = at.first_column + quad / GROUPS * 16 + 2 * at.line;
    is_real = quad < QUADS && own_row >= 0 && row < at.end_row && column < call.N;
    if (!is_real) return;
    if (ADD) before = *(u32*)(call.out + row * call.N + column);
    if (BIAS) before = *(const u32*)(call.bias + column);
    if (FP8) x_scale = call.x_scale[row];
    if (ROUNDS) out_scale = call.out_scale[row];
  }

  INLINE void write(const Call& call, float even, float odd, float squares) const {
    if (!is_real) return;
    const int place = row * call.N + column;
    const float factor = NORM ? rsqrtf(squares * (1.0f / K) + call.eps) : FP8 ? x_scale : 1;
    even *= factor, odd *= factor;
    if (ADD || BIAS) even += low_of(before), odd += high_of(before);
    if (MASKS && call.others[row / call.run_rows * call.adapters + column * call.adapters / call.N])
      even = odd = 0;
    if (ROUNDS)
      ((u8*)call.out)[place / 2] = pack_fp8(__fdividef(silu(even) * odd, out_scale), 0);
    else if (GATED)
      call.out[place / 2] = pack(silu(even) * odd, 0);
    else
      *(u32*)(call.out + place) = pack(even, odd);
  }
};

extern "C" __global__ void __launch_bounds__(32 * WARPS, 1)
    kernel(const __grid_constant__ Call call, const __grid_constant__ Sequences sequences) {
  extern __shared__ __align__(16) u8 memory[];
  Shared& shared = *(Shared*)memory;
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const int first_row = blockIdx.x * call.height, end_row = min(first_row + call.height, call.M);
  const int first_column = blockIdx.y * 16 * TILES;
  const Place at{warp, lane / 4, lane % 4, first_row, end_row, first_column, call.N - 1};
  Weights weights{call.w, at, shared.scratch[warp]};
  uint4 x[X_DEPTH][GROUPS][RUNS], gains[X_DEPTH][RUNS];
  auto ask_for_rows = [&](int step) {
#pragma unroll
    for (int i = 0; !ATTENDS && step < STEPS && i < GROUPS * RUNS; ++i) {
      const int row = at.row(i / RUNS), run = (at.run(step) + at.part) * RUNS + i % RUNS;
      x[step % X_DEPTH][i / RUNS][i % RUNS] = read(call.x + row * LINE * RUNS + run, row < end_row);
    }
  };
  auto ask_for_gains = [&](int step) {
#pragma unroll
    for (int i = 0; GAINS && step < STEPS && i < RUNS; ++i)
      gains[step % X_DEPTH][i] =
          read(call.gain + (at.run(step) + at.part) * RUNS + i, at.row(0) < end_row);
  };

  if (EARLY) let_next_kernel_start();
#pragma unroll
  for (int step = 0; step < DEPTH; ++step) {
    weights.ask(step), ask_for_gains(step);
    if (!OVERLAP) ask_for_rows(step);
  }
  float2 scales[TILES];
#pragma unroll
  for (int tile = 0; (INT8 || FP8) && tile < TILES; ++tile)
    scales[tile] = __ldg((const float2*)(call.w_scale + at.column(16 * tile + 2 * at.line)));
#if ATTENDS
  const Angles angles(sequences.table);
#endif
  await_inputs();
  if (!EARLY) let_next_kernel_start();
#pragma unroll
  for (int step = 0; OVERLAP && step < DEPTH; ++step) ask_for_rows(step);
  Result results[TURNS][2];
#pragma unroll
  for (int i = 0; i < 2 * TURNS; ++i) {
    const int quad = i / 2 * WARPS + warp, own_row = quad % GROUPS * 8 + 2 * at.part + i % 2;
    results[i / 2][i % 2].locate(call, at, quad, own_row - ATTENDS * sequences.first_query);
  }
#if ATTENDS
  Memory remembered;
  Head queries[STEPS / 4];
  remembered.load(sequences, blockIdx.x, warp * STEPS / 4);
#pragma unroll
  for (int i = 0; i < STEPS / 4; ++i) queries[i].load(sequences, blockIdx.x, warp * STEPS / 4 + i);
  remembered.prepare(angles);
#pragma unroll
  for (Head& head : queries) angles.rotate(head);
#endif

  Quad sums[TILES][GROUPS] = {}, grams[GROUPS] = {};
#pragma unroll
  for (int step = 0; step < STEPS; ++step) {
#if ATTENDS
    auto keep = [&](int token, int run, const Run& values) {
      if (token < GROUPS) x[run][token][0] = values.in_bf16();
    };
    if (step % 4 == 0) attend_tokens(remembered, queries[step / 4], sequences.length, 1, keep);
#endif
    auto& rows = x[step % X_DEPTH];
#pragma unroll
    for (int i = 0; i < GROUPS * RUNS; ++i) {
      uint4& run = rows[i / RUNS][i % RUNS];
      if (NORM) add_run(grams[i / RUNS], run, run, run);  // the diagonal has the sums of squares
      if (GAINS) run = times(run, gains[step % X_DEPTH][i % RUNS]);
    }
    weights.await(step);
#pragma unroll
    for (int i = 0; i < TILES * RUNS; ++i) {
      uint4 first = weights.take(step, i / RUNS, 0), second = weights.take(step, i / RUNS, 1);
      if (INT8) first = widened(first, i % RUNS), second = widened(second, i % RUNS);
#pragma unroll
      for (int group = 0; group < GROUPS; ++group)
        add_run(sums[i / RUNS][group], first, second, rows[group][i % RUNS]);
    }
    weights.ask(step + DEPTH), ask_for_gains(step + DEPTH), ask_for_rows(step + DEPTH);
  }
#pragma unroll
  for (int i = 0; (INT8 || FP8) && i < 4 * QUADS; ++i) {
    const float2 scale = scales[i / 4 / GROUPS];
    const float factor = (i % 4 < 2 ? scale.x : scale.y) * (INT8 ? 64 : 1);  // see `widened`
    sums[i / 4 / GROUPS][i / 4 % GROUPS][i % 4] *= factor;
  }
  if (ADAPTS) add_adapters(sums, call, at);

#pragma unroll
  for (int i = 0; i < QUADS; ++i) {
    const Quad& own = sums[i / GROUPS][i % GROUPS];
    shared.scratch[warp].sums[i][lane] = {own[0], own[1], own[2], own[3]};
  }
#pragma unroll
  for (int group = 0; NORM && group < GROUPS; ++group)
    if (at.part == at.line / 2)
      shared.squares[8 * group + at.line][warp] = at.line % 2 ? grams[group][1] : grams[group][0];
  __syncthreads();
#pragma unroll
  for (int turn = 0; turn < TURNS; ++turn) {
    const int quad = turn * WARPS + warp, row = quad % GROUPS * 8 + 2 * at.part;
    if (quad >= QUADS) return;
    float4 total{};
    float2 squares{};
#pragma unroll
    for (int i = 0; i < WARPS; ++i) {
      const float4 four = shared.scratch[i].sums[quad][lane];
      total = {total.x + four.x, total.y + four.y, total.z + four.z, total.w + four.w};
      if (NORM) squares.x += shared.squares[row][i], squares.y += shared.squares[row + 1][i];
    }
    results[turn][0].write(call, total.x, total.z, squares.x);
    results[turn][1].write(call, total.y, total.w, squares.y);
  }
}
