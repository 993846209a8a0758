// `residual_unit` in one pass. `vae.py` defines the names in capitals that this file does not.
//
// Frames that lie one dilation apart make a *strand*, along which the convolution is undilated. A
// strand runs through all streams in turn, each with LEAD steps of its past in front, whose results
// are dropped. A program follows a stretch of four strands, a tile of 16 steps at a time.
//
// The matmul is transposed, so a thread's sums are 16 steps of one strand in two channels. It
// slides the convolution along those in registers, and its inputs are where its sums start.
// A tile's stage holds its inputs, then its branch, and then its results.

constexpr int WIDTH = CHANNELS < 64 ? 64 : CHANNELS;  // the tensor cores make 64 channels at least,
constexpr int PARTS = WIDTH / CHANNELS;               // so parts of a chunk may lie side by side
constexpr int THREADS = 2 * WIDTH, RUNS = CHANNELS / 8;
constexpr int STEPS = 16, LEAD = 8;

// Step s of strand q is row s / 2 * 8 + 2 * q + s % 2.
using Stage = Run[WIDTH / 64][4 * STEPS][8];

struct Shared {
  Run weights[WIDTH / 64][WIDTH][8];
  Stage stages[STAGES];
};

struct Unit : Chunks {
  Run* out;
  const float *snakes, *depthwise;
  const Run* weight;
  const float *bias, *activation;
  int dilation;
  int span;   // a stream's steps in a strand, with its lead: a multiple of 4
  int tiles;  // of each program
};

INLINE Run read_run(u32 place) {
  Run run;
  asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(run.x), "=r"(run.y), "=r"(run.z), "=r"(run.w)
               : "r"(place)
               : "memory");
  return run;
}

// Four steps of both of a thread's channels, in the order of its sums.
INLINE void read_steps(u32 place, u32* pairs) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
               : "r"(place)
               : "memory");
}

INLINE void write_steps(u32 place, const float* values) {
  u32 pairs[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) pairs[i] = pack_halves(values[2 * i], values[2 * i + 1]);
  asm volatile(
      "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(place),
      "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
      : "memory");
}

// What a thread carries in or out of each tile: one run of channels, for four steps of a strand.
struct Porter {
  const Unit& unit;
  int stream, frame, run;
  int end, limit;  // the frames at which this thread's part ends, and its span
  u32 place;       // in a stage

  INLINE explicit Porter(const Unit& unit) : unit(unit) {
    const int across = threadIdx.x % (WIDTH / 8), down = threadIdx.x / (WIDTH / 8);
    // Neighbours take the same stretch of different strands, so they read the same pages together.
    const u32 strand = 4 * blockIdx.x + down % 4, stretch = strand / unit.dilation;
    const int part_frames = (unit.frames + PARTS - 1) / PARTS, start = across / RUNS * part_frames;
    const u32 step = stretch * (unit.tiles * STEPS - LEAD) + down / 4 * 4;
    stream = step / unit.span;
    frame = start + strand % unit.dilation + (int(step % unit.span) - LEAD) * unit.dilation;
    end = min(start + part_frames, unit.frames), run = across % RUNS;
    limit = start + (unit.span - LEAD) * unit.dilation;
    const int row = down / 4 * 16 + down % 4 * 2;
    place = (across / 8 * 4 * STEPS + row) * 128 + (across % 8 ^ row % 8) * 16;
  }

  INLINE u32 place_of(int step) const { return (place ^ step % 2 * 0x90) + step / 2 * 1024; }
  INLINE int frames_left() const { return stream < unit.batch ? end - frame : 0; }
  INLINE int offset() const { return (stream * unit.frames + frame) * RUNS + run; }

  INLINE void advance() {
    frame += STEPS * unit.dilation;
#pragma unroll 1
    while (frame >= limit) frame -= unit.span * unit.dilation, ++stream;
  }

  INLINE void bring(u32 stage) {
    const int left = frames_left(), first = offset();
    if (frame >= 0 || stream >= unit.batch) {
#pragma unroll
      for (int i = 0; i < 4; ++i)
        fetch(stage + place_of(i), unit.x + (first + i * unit.dilation * RUNS),
              i * unit.dilation < left);
    } else {
      const int reach = unit.reach, length = unit.length;
      const int clock = int(unit.ages[stream]) * (length - reach), now = u32(clock) % length;
      const Run* ring = unit.ring + int(unit.slots[stream]) * length * RUNS + run;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int at = frame + i * unit.dilation;
        const Run* source = at < 0 ? ring + (now + at + (now + at < 0) * length) * RUNS
                                   : unit.x + (first + i * unit.dilation * RUNS);
        fetch(stage + place_of(i), source, -min(clock, reach) <= at && at < end);
      }
    }
    advance();
  }

  INLINE void take_away(u32 stage, bool is_first) {
    const bool is_lead = frame < limit - (unit.span - LEAD) * unit.dilation ||
                         (is_first && threadIdx.x < THREADS * LEAD / STEPS);
    const int left = is_lead ? 0 : frames_left(), first = offset();
    Run runs[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) runs[i] = read_run(stage + place_of(i));
#pragma unroll
    for (int i = 0; i < 4; ++i)
      if (i * unit.dilation < left) unit.out[first + i * unit.dilation * RUNS] = runs[i];
    advance();
  }
};

// Each part has a block of the diagonal. A NaN crosses the zeros, so parts must be of one stream.
INLINE void bring_weights(Shared& shared, const Run* weight) {
#pragma unroll 4
  for (int i = threadIdx.x; i < WIDTH * WIDTH / 8; i += THREADS) {
    const int row = i / (WIDTH / 8), run = i % (WIDTH / 8);
    fetch(in_shared(&shared.weights[run / 8][row][run % 8 ^ row % 8]),
          weight + row % CHANNELS * RUNS + run % RUNS, row / CHANNELS == run / RUNS);
  }
}

INLINE void activate(float (&sums)[2 * STEPS], const float* table) {
#pragma unroll
  for (int c = 0; c < 2; ++c) {
    const Activation activation(table + 8 * c, CHANNELS);
#pragma unroll
    for (int s = 0; s < STEPS; ++s) {
      float& sum = sums[s / 2 * 4 + 2 * c + s % 2];
      sum = activation(sum);
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
    kernel(const __grid_constant__ Unit unit) {
  extern __shared__ __align__(1024) u8 memory[];
  Shared& shared = *(Shared*)memory;
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0), lane = threadIdx.x % 32;
  const int channel = (16 * warp + lane / 4) % CHANNELS;
  const u32 mine = (warp / 4 * 4 * STEPS + lane / 16 * 8 + lane % 8) * 128 +
                   (warp % 4 * 2 + lane / 8 % 2 ^ lane % 8) * 16;
  const auto stage_of = [&](u32 tile) { return in_shared(shared.stages[tile % STAGES]); };
  bring_weights(shared, unit.weight);
  Branch branches[2];
  #pragma unroll
  for (int c = 0; c < 2; ++c) branches[c].load(unit.snakes, unit.depthwise, channel + 8 * c);
  const float biases[] = {__ldg(unit.bias + channel), __ldg(unit.bias + channel + 8)};
  Porter in(unit), out(unit);
  await_inputs();
  let_next_kernel_start();
#pragma unroll 1
  for (int tile = 0; tile < STAGES; ++tile) {
    if (tile < unit.tiles) in.bring(stage_of(tile));
    end_fetches();
  }
  unit.remember<THREADS>(RUNS);

  float sums[1][2 * STEPS];
  u32 inputs[STEPS];
  const auto make_branch = [&](int tile, int quarter) {
    const u32 place = stage_of(tile) + mine + 2048 * quarter;
    read_steps(place, inputs + 4 * quarter);
    float values[8];
#pragma unroll
    for (int i = 0; i < 8; ++i)
      values[i] = branches[i / 2 % 2].step(half_of(inputs[4 * quarter + i / 2], i % 2));
    write_steps(place, values);
  };
  const auto start_sums = [&] {
#pragma unroll
    for (int i = 0; i < 2 * STEPS; ++i)
      sums[0][i] = half_of(inputs[i / 2], i % 2) + biases[i / 2 % 2];
  };
  const auto multiply = [&](int tile, int quarter) {
    const u64 weights = operand(shared.weights[0][warp / 4 * 64]);
    const u64 branch = operand(shared.stages[u32(tile) % STAGES]);
#pragma unroll
    for (int k = quarter * WIDTH / 64; k < (quarter + 1) * WIDTH / 64; ++k)
      MULTIPLY(sums[0], weights + k / 4 * WIDTH * 8 + k % 4 * 2, branch + k / 4 * 512 + k % 4 * 2,
               1);
  };
  const auto finish = [&](int tile) {
    end_mmas();
    await_mmas<0>();
    pin(sums);
    if (unit.activation) activate(sums[0], unit.activation + channel);
    __syncthreads();  // until every group has read the branch
#pragma unroll
    for (int i = 0; i < 4; ++i) write_steps(stage_of(tile) + mine + 2048 * i, sums[0] + 8 * i);
  };
  // A thread overwrites only what it has just read, so this needs no barrier.
  const auto exchange = [&](int tile) {
    out.take_away(stage_of(tile), tile == 0);
    if (tile + STAGES < unit.tiles) in.bring(stage_of(tile));
    end_fetches();
  };
  await_fetches<STAGES - 1>();
  __syncthreads();
#if PIPELINED
#pragma unroll
  for (int i = 0; i < 4; ++i) make_branch(0, i);
#pragma unroll 1
  for (int tile = 0; tile < unit.tiles; ++tile) {
    start_sums();
    pin(sums);
    await_fetches<STAGES - 3>();
    show_to_copy_engine();
    __syncthreads();
    if (tile > 0) exchange(tile - 1);
    if (tile + 1 < unit.tiles) {
      begin_mmas();
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        multiply(tile, i);
        make_branch(tile + 1, i);
      }
      finish(tile);
    } else {
      begin_mmas();
#pragma unroll
      for (int i = 0; i < 4; ++i) multiply(tile, i);
      finish(tile);
      break;
    }
  }
  __syncthreads();
  out.take_away(stage_of(unit.tiles - 1), unit.tiles == 1);
#else
#pragma unroll 1
  for (int tile = 0; tile < unit.tiles; ++tile) {
#pragma unroll
    for (int i = 0; i < 4; ++i) make_branch(tile, i);
    start_sums();
    pin(sums);
    show_to_copy_engine();
    __syncthreads();
    begin_mmas();
#pragma unroll
    for (int i = 0; i < 4; ++i) multiply(tile, i);
    finish(tile);
    await_fetches<STAGES - 2>();
    __syncthreads();
    exchange(tile);
  }
#endif
}
