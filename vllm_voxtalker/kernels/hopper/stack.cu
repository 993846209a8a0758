// All LAYERS of a local transformer of the release's shapes, for up to 24 tokens.
//
// With so few tokens, a layer's time goes into handing results from one matmul to the next. So one
// program stays on each of 128 SMs, and its warps have three jobs:
//
// - One streams the program's share of the weights into a ring of stages. It waits for no input.
// - Two groups of four move those into their registers, wait for the inputs, and multiply.
// - Three keep eight channels of the residual stream, and add up the parts of the matmuls for it.
//
// Programs hand results over in `Mail`, with no counter and no fence. Each 16 bytes are written and
// read whole, and their lowest bit is a mark that flips with every layer. A reader repeats its read
// until it sees this layer's. LAYERS is even, so a call leaves every mark 0, as it found them.
// Nothing is overwritten too early, since each result depends on all that read the one before it.

constexpr int ROWS = 24, HIDDEN = 1024, FFN = 4096, HEADS = 16, KV_HEADS = 2, HEAD = 128;
constexpr int QKV_PROGRAMS = 2 * (HEADS + 2 * KV_HEADS);  // for 64 outputs each
constexpr int PARTS = 16;  // programs that share the inputs of 128 outputs of `out` or `down`
constexpr int STAGES = 10;
constexpr int WINDOW = 3;  // stages on their way at once; mail has to queue behind them
constexpr int PIECES = 2;  // of the stream, each multiplied while the next arrives
constexpr int MOST_READS = 1 << 21;  // of the same mail, which is about a second

// Eight channels of every token. The tensor cores read a row of these as it is.
using Strip = uint4[ROWS];
// A warp has 16 outputs for every token. Each four of a thread's are two tokens, and then the same
// two for the output eight further on.
using Sums = float[1][12];

// What there is two of is for attention, and then for the feed-forward.
struct Mail {
  Strip streams[2][HIDDEN / 8], qkv[HEADS + 2 * KV_HEADS][HEAD / 8], units[FFN / 8];
  Strip parts[2][HIDDEN / 8][PARTS];
};

// From `stack.py`. Each layer has `out` and `down` in the first, and `qkv` and `gate_up`
// in the second.
struct Call {
  Tiles closing[2 * LAYERS];
  const u16* opening[2 * LAYERS];
  const u16* tokens;
  u16* out;
  const float* table;
  Mail* mail;
  float eps;
  int rows, length, first_wanted, wanted;
};

struct Shared {
  uint4 stages[STAGES][1024 + 32];
  Strip x[HIDDEN / 8], leaving[8][2];
  float4 sums[3][128], squares[ROWS][2];
  Barrier full[STAGES], empty[STAGES];

  // Whole rows are padded by one, so that they start in different banks.
  INLINE uint4* row(int stage, int i) { return stages[stage] + 129 * i; }
  // 32 swizzled rows of 64 inputs, which have to start at a multiple of 1,024 bytes.
  INLINE uint4* tile(int stage, int i) { return stages[stage] + stage % 2 * 32 + 256 * i; }
};

INLINE u32 lane() { return threadIdx.x % 32; }
INLINE u32 warp() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }
INLINE int token_of(int sum) { return sum / 4 * 8 + lane() % 4 * 2 + sum % 2; }
INLINE int sum_of(int token) { return token / 2 * 4 + token % 2; }  // of a thread's six

// Named barriers. The last two are between the groups and the stream's keepers.
struct Meeting {
  int name, threads;

  INLINE void wait() const {
    asm volatile("bar.sync %0, %1;" ::"r"(name), "r"(threads) : "memory");
  }
  INLINE void pass() const {
    asm volatile("bar.arrive %0, %1;" ::"r"(name), "r"(threads) : "memory");
  }
};
INLINE Meeting one_group(int group) { return {1 + group, 128}; }
INLINE Meeting both_groups() { return {3, 256}; }
INLINE Meeting parts_sent() { return {4, 352}; }
INLINE Meeting stream_sent() { return {5, 352}; }

INLINE uint4 peek(const uint4* place) {
  uint4 v;
  asm volatile(
      "{ .reg .b128 all; .reg .b64 a, b; ld.relaxed.gpu.global.b128 all, [%4];"
      "  mov.b128 {a, b}, all; mov.b64 {%0, %1}, a; mov.b64 {%2, %3}, b; }"
      : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
      : "l"(place)
      : "memory");
  return v;
}

INLINE void post(uint4* place, uint4 v) {
  asm volatile(
      "{ .reg .b128 all; .reg .b64 a, b; mov.b64 a, {%0, %1}; mov.b64 b, {%2, %3};"
      "  mov.b128 all, {a, b}; st.relaxed.gpu.global.b128 [%4], all; }" ::"r"(v.x),
      "r"(v.y), "r"(v.z), "r"(v.w), "l"(place)
      : "memory");
}

INLINE u32 mark_of(int layer) { return ~layer & 1; }

// The mail that a thread reads, each piece from `place(i)`.
template <int COUNT, class Place>
struct Letters {
  u32 mark;
  Place place;
  uint4 values[COUNT];

  INLINE void await(int from = 0, int to = COUNT) {
#pragma unroll 1
    for (int reads = 0;; ++reads) {
      u32 old = 0;
#pragma unroll
      for (int i = from; i < to; ++i) old |= values[i].x ^ mark;
      if (!__any_sync(~0u, old & 1)) return;
      if (reads > MOST_READS) __trap();
      bool is_old[COUNT];
#pragma unroll
      for (int i = from; i < COUNT; ++i) is_old[i] = (values[i].x ^ mark) & 1;
#pragma unroll
      for (int i = from; i < COUNT; ++i)
        if (is_old[i]) values[i] = peek(place(i));
    }
  }

  // For the tensor cores.
  template <int STRIDE>
  INLINE void keep(uint4* target, int from = 0, int to = COUNT) {
    await(from, to);
#pragma unroll
    for (int i = from; i < to; ++i) target[i * STRIDE] = values[i];
    show_to_copy_engine();
  }
};

template <int COUNT, class Place>
INLINE Letters<COUNT, Place> expect(u32 mark, Place place) {
  Letters<COUNT, Place> letters{mark, place};
#pragma unroll
  for (int i = 0; i < COUNT; ++i) letters.values[i] = peek(place(i));
  return letters;
}

// Eight channels of eight tokens, of which a thread has two tokens, become a row for each token.
// The first channel is rounded to the nearest value that ends in the mark.
INLINE void store_marked(uint4* rows, const float* pair, u32 mark) {
  u32 below;
  asm("cvt.rz.bf16x2.f32 %0, %1, %2;" : "=r"(below) : "f"(pair[1]), "f"(pair[0]));
  const u32 both = lane() < 4 ? below + ((below ^ -mark) & 0x10001) : pack(pair[0], pair[1]);
  asm volatile("stmatrix.sync.aligned.m8n8.x1.trans.shared.b16 [%0], {%1};" ::"r"(
                   in_shared(rows + lane() % 8)),
               "r"(both)
               : "memory");
}

// A warp's first eight outputs go to `target`, and its others `stride` strips further on.
template <int STRIPS>
INLINE void send_strips(Shared& shared, Strip* target, int stride, const Sums& sums, u32 mark) {
  Strip* leaving = shared.leaving[threadIdx.x / 32];
#pragma unroll
  for (int i = 0; i < 3 * STRIPS; ++i)
    store_marked(leaving[i / 3] + i % 3 * 8, sums[0] + i % 3 * 4 + i / 3 * 2, mark);
  __syncwarp();
  uint4 values[STRIPS];
#pragma unroll
  for (int i = 0; i < STRIPS; ++i) values[i] = leaving[i][min(lane(), ROWS - 1u)];
#pragma unroll
  for (int i = 0; i < STRIPS; ++i)
    if (lane() < ROWS) post(target[i * stride] + lane(), values[i]);
}

INLINE void stream_row(void* target, const void* source, int bytes, Barrier& barrier) {
  asm volatile(
      "{ .reg .b64 once; createpolicy.fractional.L2::evict_first.b64 once;"
      "  cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1], %2, [%3], once; }" ::"r"(in_shared(target)),
      "l"(source), "r"(bytes), "r"(in_shared(&barrier))
      : "memory");
}

// A stage of `qkv` or `gate_up` is eight whole rows. They are chosen so that a thread gets both
// channels that RoPE turns, or a gate and its value. One of `out` or `down` is a part of 32 rows.
INLINE void feed(Shared& shared, const Call& call) {
  const int program = blockIdx.x;
  int count = 0;
  auto begin_stage = [&](int bytes) {
    const int stage = count % STAGES, earlier = count - WINDOW;
    if (count >= STAGES) shared.empty[stage].wait(count / STAGES - 1);
    if (earlier >= 0) shared.full[earlier % STAGES].wait(earlier / STAGES);
    ++count;
    shared.full[stage].arrive_expecting(bytes);
    return stage;
  };
#pragma unroll 1
  for (int step = 0; step < 2 * LAYERS; ++step) {
    const int half = step % 2, tiles = (half ? FFN : HEADS * HEAD) / PARTS / 64;
    prefetch_description(call.closing[step]);
    if (half || program < QKV_PROGRAMS)
#pragma unroll 1
      for (int i = 0; i < 8; ++i) {
        const int stage = begin_stage(8 * 2 * HIDDEN);
        const int first = half ? program * 64 + i / 2 * 16 + i % 2
                               : program / 2 * HEAD + program % 2 * 32 + i / 2 * 8 + i % 2 * 64;
#pragma unroll
        for (int row = 0; row < 8; ++row)
          stream_row(shared.row(stage, row), call.opening[step] + (first + (row << half)) * HIDDEN,
                     2 * HIDDEN, shared.full[stage]);
      }
#pragma unroll 1
    for (int i = 0; i < 4; ++i) {
      const int stage = begin_stage(tiles * 32 * 128);
#pragma unroll 1
      for (int tile = 0; tile < tiles; ++tile)
        stream_tile(shared.tile(stage, tile), call.closing[step], program / PARTS * 128 + 32 * i,
                    (program % PARTS * tiles + tile) * 64, shared.full[stage]);
    }
  }
}

// Each thread points to eight of the 16 x 16 weights.
INLINE uint4 load_fragment(const uint4* eight) {
  uint4 v;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "r"(in_shared(eight))
               : "memory");
  return v;
}

// Two warps read each stage. A warp may skip a stage's earlier filling, since that was for an
// earlier matmul, and the groups have met since.
struct Ring {
  Shared& shared;
  u32 count = 0;

  INLINE int await(u32 i) const {
    shared.full[(count + i) % STAGES].wait((count + i) / STAGES);
    return (count + i) % STAGES;
  }
  INLINE void release(u32 i) const {
    __syncwarp();
    if (lane() == 0) shared.empty[(count + i) % STAGES].arrive();
  }
  // Each group takes half of the inputs.
  INLINE void take_opening(uint4 (&weights)[32]) {
    const int first = warp() % 4 * 2, upper = await(first), lower = await(first + 1);
    const uint4* row = shared.row(lane() & 8 ? lower : upper, lane() % 8) + warp() / 4 * 64;
#pragma unroll
    for (int i = 0; i < 32; ++i) weights[i] = load_fragment(row + lane() / 16 + 2 * i);
    release(first), release(first + 1);
    count += 8;
  }
  // Each group takes half of the outputs.
  template <int STEPS>
  INLINE void take_closing(uint4 (&weights)[STEPS]) {
    const int stage = await(warp() / 2), row = warp() % 2 * 16 + lane() % 16;
#pragma unroll
    for (int i = 0; i < STEPS; ++i)
      weights[i] = load_fragment(shared.tile(stage, i / 4) + 8 * row +
                                 ((2 * i + lane() / 16) ^ row) % 8);
    release(warp() / 2);
    count += 4;
  }
};

// As `operand`, with no swizzle.
INLINE u64 strips_operand(const Strip* strips) {
  return (in_shared(strips) & 0x3FFFF) >> 4 | u64(ROWS) << 16 | 8ull << 32;
}

#define MMA                                          \
  "wgmma.mma_async.sync.aligned.m64n24k16.f32.bf16.bf16" \
  " {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11}, "
#define FOUR(sums, i) \
  "+f"(sums[0][i]), "+f"(sums[0][i + 1]), "+f"(sums[0][i + 2]), "+f"(sums[0][i + 3])

template <int STEPS>
INLINE void multiply(Sums& sums, const uint4 (&tall)[STEPS], const Strip* x, int from = 0,
                     int to = STEPS) {
  const u64 wide = strips_operand(x);
  begin_mmas();
#pragma unroll
  for (int i = 0; i < STEPS; ++i)
    if (from <= i && i < to)
      asm volatile("{ .reg .pred adds; setp.ne.b32 adds, %17, 0;" MMA
                   "{%12, %13, %14, %15}, %16, adds, 1, 1, 0; }"
                   : FOUR(sums, 0), FOUR(sums, 4), FOUR(sums, 8)
                   : "r"(tall[i].x), "r"(tall[i].y), "r"(tall[i].z), "r"(tall[i].w),
                     "l"(wide + 2 * ROWS * i), "r"(i));
  end_mmas();
}

// The queries take the outputs' place, so only the first 24 of those mean anything.
INLINE void score(Sums& sums, const Strip* queries, const Strip* keys) {
  const u64 tall = strips_operand(queries), wide = strips_operand(keys);
  begin_mmas();
#pragma unroll
  for (int i = 0; i < HEAD / 16; ++i)
    asm volatile("{ .reg .pred adds; setp.ne.b32 adds, %14, 0;" MMA
                 "%12, %13, adds, 1, 1, 0, 0; }"
                 : FOUR(sums, 0), FOUR(sums, 4), FOUR(sums, 8)
                 : "l"(tall + 2 * ROWS * i), "l"(wide + 2 * ROWS * i), "r"(i));
  end_mmas();
}

INLINE void finish(Sums& sums) {
  await_mmas<0>();
  pin(sums);
}

// In bfloat16, whose errors average out over a token's 256 such sums.
INLINE float sum_of_squares(uint4 eight) {
  const u32 pairs[] = {eight.x, eight.y, eight.z, eight.w};
  u32 sums = 0;
  for (u32 both : pairs) asm("fma.rn.bf16x2 %0, %1, %1, %0;" : "+r"(sums) : "r"(both));
  return low_of(sums) + high_of(sums);
}

// The norm, and 64 outputs of `qkv` or `gate_up`. The first group gets the sums.
INLINE void open(Shared& shared, Ring& ring, const Call& call, int half, u32 mark, Sums& sums) {
  const int group = warp() / 4, thread = threadIdx.x % 128;
  uint4 weights[32];
  ring.take_opening(weights);
  stream_sent().wait();
  Strip* x = shared.x + 64 * group;
  const uint4* first = call.mail->streams[half][64 * group] + thread;
  auto letters = expect<12>(mark, [&](int i) { return first + 128 * i; });
  float squares[3] = {};  // a thread's letters are of three tokens in turn
#pragma unroll
  for (int piece = 0; piece < PIECES; ++piece) {
    letters.keep<128>(*x + thread, piece * 12 / PIECES, (piece + 1) * 12 / PIECES);
    one_group(group).wait();
    multiply(sums, weights, x, piece * 32 / PIECES, (piece + 1) * 32 / PIECES);
#pragma unroll
    for (int i = piece * 12 / PIECES; i < (piece + 1) * 12 / PIECES; ++i)
      squares[i % 3] += sum_of_squares(letters.values[i]);
  }
  const int turn = thread / 8 % 3;  // threads eight apart have the same tokens, in another order
#pragma unroll
  for (int i = 0; i < 3; ++i) {
    float sum = turn == 0 ? squares[i] : turn == 1 ? squares[(i + 2) % 3] : squares[(i + 1) % 3];
    sum += __shfl_xor_sync(~0u, sum, 8);
    sum += __shfl_xor_sync(~0u, sum, 16);
    if (lane() < 8) ((float*)shared.squares[8 * i + lane()])[threadIdx.x / 32] = sum;
  }
  finish(sums);
  float* own = sums[0];
  if (group == 1)
#pragma unroll
    for (int i = 0; i < 3; ++i)
      shared.sums[i][thread] = {own[4 * i], own[4 * i + 1], own[4 * i + 2], own[4 * i + 3]};
  both_groups().wait();
  if (group == 1) return;
  const float4 a = shared.squares[lane() % ROWS][0], b = shared.squares[lane() % ROWS][1];
  const float factor =
      rsqrtf((((a.x + a.y) + (a.z + a.w)) + ((b.x + b.y) + (b.z + b.w))) / HIDDEN + call.eps);
#pragma unroll
  for (int i = 0; i < 12; i += 4) {
    const float4 other = shared.sums[i / 4][thread];
    const float even = __shfl_sync(~0u, factor, token_of(i));
    const float odd = __shfl_sync(~0u, factor, token_of(i + 1));
    own[i] = (own[i] + other.x) * even, own[i + 1] = (own[i + 1] + other.y) * odd;
    own[i + 2] = (own[i + 2] + other.z) * even, own[i + 3] = (own[i + 3] + other.w) * odd;
  }
}

INLINE void send_parts(Shared& shared, const Call& call, int half, u32 mark, const Sums& sums) {
  const int strip = blockIdx.x / PARTS * 16 + threadIdx.x / 32 * 2;
  send_strips<2>(shared, &call.mail->parts[half][strip][blockIdx.x % PARTS], PARTS, sums, mark);
  parts_sent().wait();
}

// The softmax, over the scores that have their bit in `own_keys`. Zeros pad it to 32 keys.
INLINE void share_out(Strip* shares, const Sums& scores, u32 own_keys) {
  constexpr float SCALE = 1.44269504f * 0.08838835f;  // log2(e) / sqrt(128)
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int query = threadIdx.x / 32 * 16 + 8 * half + lane() / 4;
    float weights[8] = {}, most = -3e38f, total = 0;
#pragma unroll
    for (int i = 0; i < 6; ++i) {
      const int sum = sum_of(i) + 2 * half;
      weights[i] = own_keys >> sum & 1 ? scores[0][sum] * SCALE : -3e38f;
      most = fmaxf(most, weights[i]);
    }
    most = fmaxf(most, __shfl_xor_sync(~0u, most, 1));
    most = fmaxf(most, __shfl_xor_sync(~0u, most, 2));
#pragma unroll
    for (int i = 0; i < 6; ++i) {
      asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(weights[i]) : "f"(weights[i] - most));
      total += weights[i];
    }
    const float share = __fdividef(1, sum_over_neighbours<4>(total));
#pragma unroll
    for (int i = 0; i < 4; ++i)
      if (query < ROWS)
        ((u32*)&shares[i][query])[lane() % 4] =
            i < 3 ? pack(weights[2 * i] * share, weights[2 * i + 1] * share) : 0;
  }
  show_to_copy_engine();
}

// So that a share of 0 hides a broken sequence from the others. Its own tokens meet its keys.
INLINE u32 pack_finite(const float* pair) {
  u32 both;
  asm("cvt.rn.satfinite.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(pair[1]), "f"(pair[0]));
  asm("max.bf16x2 %0, %0, %1;" : "+r"(both) : "r"(0xFF7FFF7F));
  return both;
}

// One head's part of 128 outputs. The values go through `out` first, while the softmax is made.
INLINE void close_attention(Shared& shared, Ring& ring, const Call& call, u32 mark, u32 own_keys) {
  const int group = warp() / 4, thread = threadIdx.x % 128, head = blockIdx.x % PARTS;
  uint4 weights[HEAD / 16];
  ring.take_closing(weights);
  if (blockIdx.x >= QKV_PROGRAMS) stream_sent().wait();
  Strip *q = shared.x, *k = q + 16, *v = k + 16, *shares = v + 16;
  const uint4* queries = *call.mail->qkv[head] + threadIdx.x;
  const uint4* keys_or_values =
      *call.mail->qkv[HEADS + group * KV_HEADS + head / (HEADS / KV_HEADS)] + thread;
  // Most programs wait long here, so they watch only a little of the mail.
  expect<1>(mark, [&](int) { return keys_or_values; }).await();
  auto letters = expect<5>(mark, [&](int i) {
    return i < 3 ? keys_or_values + 128 * i : queries + (i == 4 && group == 0) * 256;
  });
  letters.await();
#pragma unroll
  for (int i = 0; i < 3; ++i) (group ? *v : *k)[thread + 128 * i] = letters.values[i];
  (*q)[threadIdx.x] = letters.values[3];
  if (group == 0) (*q)[256 + thread] = letters.values[4];
  show_to_copy_engine();
  both_groups().wait();

  Sums scores = {}, values = {}, sums = {};
  if (group == 0) score(scores, q, k), finish(scores);
  multiply(values, weights, v);
  if (warp() < 2) share_out(shares, scores, own_keys);
  finish(values);
  const float* own = values[0];
  const uint4 tall[] = {
      {pack_finite(own), pack_finite(own + 2), pack_finite(own + 4), pack_finite(own + 6)},
      {pack_finite(own + 8), pack_finite(own + 10), 0, 0}};
  both_groups().wait();
  multiply(sums, tall, shares);
  finish(sums);
  send_parts(shared, call, 0, mark, sums);
}

INLINE void close_feed_forward(Shared& shared, Ring& ring, const Call& call, u32 mark) {
  uint4 weights[FFN / PARTS / 16];
  ring.take_closing(weights);
  const uint4* first = call.mail->units[blockIdx.x % PARTS * (FFN / PARTS / 8)] + threadIdx.x;
  expect<3>(mark, [&](int i) { return first + 256 * i; }).keep<256>(*shared.x + threadIdx.x);
  both_groups().wait();
  Sums sums = {};
  multiply(sums, weights, shared.x);
  finish(sums);
  send_parts(shared, call, 1, mark, sums);
}

INLINE void run_layers(Shared& shared, const Call& call) {
  const int program = blockIdx.x, head = program / 2, strip = program % 2 * 4 + warp() % 4;
  const bool turns = head < HEADS + KV_HEADS;
  float cos[6], sin[6];
#pragma unroll
  for (int i = 0; i < 6; ++i) {
    const float* angle = call.table + token_of(sum_of(i)) % call.length * HEAD + 8 * strip;
    cos[i] = turns ? angle[lane() / 4] : 1, sin[i] = turns ? angle[64 + lane() / 4] : 0;
  }
  u32 own_keys = 0;
#pragma unroll
  for (int i = 0; i < 12; ++i) {
    const int query = warp() * 16 + i / 2 % 2 * 8 + lane() / 4;
    own_keys |= (token_of(i) / call.length == query / call.length) << i;
  }
  Ring ring{shared};
#pragma unroll 1
  for (int step = 0; step < 2 * LAYERS; ++step) {
    const u32 half = step % 2, mark = mark_of(step / 2);
    Sums sums = {};
    if (half || program < QKV_PROGRAMS) {
      open(shared, ring, call, half, mark, sums);
      float* own = sums[0];
      if (warp() < 4 && half) {
#pragma unroll
        for (int i = 0; i < 6; ++i) own[sum_of(i)] = silu(own[sum_of(i)]) * own[sum_of(i) + 2];
        send_strips<1>(shared, &call.mail->units[4 * program + threadIdx.x / 32], 0, sums, mark);
      } else if (warp() < 4) {
#pragma unroll
        for (int i = 0; i < 6; ++i) {
          const float low = own[sum_of(i)], high = own[sum_of(i) + 2];
          own[sum_of(i)] = low * cos[i] - high * sin[i];
          own[sum_of(i) + 2] = high * cos[i] + low * sin[i];
        }
        send_strips<2>(shared, &call.mail->qkv[head][strip], 8, sums, mark);
      }
    }
    if (half)
      close_feed_forward(shared, ring, call, mark);
    else
      close_attention(shared, ring, call, mark, own_keys);
  }
}

// A warp has eight tokens of the program's strip, in fp32. Tokens past the last start as zeros.
INLINE void keep_stream(Shared& shared, const Call& call) {
  const int first = threadIdx.x / 32 % 4 * 8, strip = blockIdx.x, channel = 8 * strip + lane() / 4;
  const int token = first + lane() % 4 * 2;
  uint4* leaving = shared.leaving[4][0] + first;  // which warp 4 needs only in `send_parts`
  await_inputs();
  let_next_kernel_start();
  float stream[2];
#pragma unroll
  for (int i = 0; i < 2; ++i)
    stream[i] = token + i < call.rows ? low_of(call.tokens[(token + i) * HIDDEN + channel]) : 0;
#pragma unroll 1
  for (int step = 0; step < 2 * LAYERS; ++step) {
    const u32 half = step % 2, mark = mark_of(step / 2);
    store_marked(leaving, stream, mark);
    __syncwarp();
    if (lane() < 8) post(call.mail->streams[half][strip] + first + lane(), leaving[lane()]);
    stream_sent().pass();
    parts_sent().wait();
    const uint4* place = call.mail->parts[half][strip][lane() % 4] + first + lane() / 4;
    auto parts = expect<4>(mark, [&](int i) { return place + 4 * ROWS * i; });
    parts.await();
    // Four threads have a token's parts. A matmul with ones adds them, two channels at a time.
    float sums[2][4] = {};
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const u32 one = lane() / 8 == i / 2 ? 0x3F80 << lane() / 4 % 2 * 16 : 0;
      auto pair_of = [&](uint4 v) { return i < 2 ? v.x : i < 4 ? v.y : i < 6 ? v.z : v.w; };
      add_mma(sums[i % 2], {one, 0, one, 0}, pair_of(parts.values[i % 2 * 2]),
                  pair_of(parts.values[i % 2 * 2 + 1]));
    }
    stream[0] += sums[0][0] + sums[1][0], stream[1] += sums[0][1] + sums[1][1];
  }
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const int sequence = (token + i) / call.length;
    const int place = (token + i) % call.length - call.first_wanted;
    if (token + i < call.rows && 0 <= place && place < call.wanted)
      call.out[(sequence * call.wanted + place) * HIDDEN + channel] = pack(stream[i], 0);
  }
}

extern "C" __global__ void __launch_bounds__(384, 1) kernel(const __grid_constant__ Call call) {
  extern __shared__ __align__(1024) u8 memory[];
  static_assert(sizeof(Shared) <= 227 * 1024);
  Shared& shared = *(Shared*)memory;
  if (threadIdx.x < STAGES) shared.full[threadIdx.x].init(1), shared.empty[threadIdx.x].init(2);
  publish_barriers<1>();
  if (warp() < 8) {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 224;");
    run_layers(shared, call);
  } else {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 56;");
    if (warp() < 11)
      keep_stream(shared, call);
    else if (is_elected())
      feed(shared, call);
  }
}
