// `attend` for heads of 128 channels, by one warp for each head of a sequence, all in registers.
//
// A thread holds 32 channels of two tokens, eight apart, in runs of eight. That is not the order
// that the tensor cores assume, but a sum doesn't mind while both sides have the same.

struct Sequences {
  const uint4* qkv;
  const float4* table;
  int count, length, first_query, queries, heads, kv_heads;
};

struct Head {
  u32 pairs[2][16];  // by token

  INLINE void load(const Sequences& in, int sequence, int head) {
    const int width = 16 * (in.heads + 2 * in.kv_heads);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int token = min(int(threadIdx.x % 32 / 4 + i / 4 * 8), in.length - 1);
      (uint4&)pairs[i / 4][i % 4 * 4] =
          in.qkv[(sequence * in.length + token) * width + head * 16 + i % 4 * 4 + threadIdx.x % 4];
    }
  }
};

struct Run {
  float of[8];

  INLINE uint4 in_bf16() const {
    return {pack(of[0], of[1]), pack(of[2], of[3]), pack(of[4], of[5]), pack(of[6], of[7])};
  }
  INLINE uint2 in_fp8() const {
    return {pack_fp8(of[0], of[1]) | u32(pack_fp8(of[2], of[3])) << 16,
            pack_fp8(of[4], of[5]) | u32(pack_fp8(of[6], of[7])) << 16};
  }
};

struct Angles {
  float cos[2][16], sin[2][16];

  INLINE explicit Angles(const float4* table) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float4* four = table + (threadIdx.x % 32 / 4 + i / 4 * 8) * 32 + i % 4 / 2 * 8 +
                           threadIdx.x % 4 * 2 + i % 2;
      (float4&)cos[i / 4][i % 4 * 4] = __ldg(four);
      (float4&)sin[i / 4][i % 4 * 4] = __ldg(four + 16);
    }
  }

  INLINE void rotate(Head& head) const {
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      u32 &low = head.pairs[i / 8][i % 8], &high = head.pairs[i / 8][i % 8 + 8];
      const float *c = cos[i / 8] + i % 8 * 2, *s = sin[i / 8] + i % 8 * 2;
      const float2 a{low_of(low), high_of(low)}, b{low_of(high), high_of(high)};
      low = pack(a.x * c[0] - b.x * s[0], a.y * c[1] - b.y * s[1]);
      high = pack(b.x * c[0] + a.x * s[0], b.y * c[1] + a.y * s[1]);
    }
  }
};

// [16, 16] times [16, 8].
INLINE void add_mma(float (&sums)[4], uint4 tall, u32 first, u32 second) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7},"
      " {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(tall.x), "r"(tall.y), "r"(tall.z), "r"(tall.w), "r"(first), "r"(second));
}

INLINE u32 transposed(u32 pair) {
  asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

// The softmax of a thread's first or second token, over the keys that its row's four threads hold.
INLINE uint2 weigh(const float (&scores)[2][4], int token, int length, float gain) {
  constexpr float SCALE = 1.44269504f * 0.08838835f;  // log2(e) / sqrt(128)
  float weights[4], most = -3e38f, total = 0;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const bool is_key = i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2 < length;
    weights[i] = is_key ? scores[i / 2][2 * token + i % 2] * SCALE : -3e38f;
    most = fmaxf(most, weights[i]);
  }
  most = fmaxf(most, __shfl_xor_sync(~0u, most, 1));
  most = fmaxf(most, __shfl_xor_sync(~0u, most, 2));
#pragma unroll
  for (float& weight : weights) total += weight = exp2f(weight - most);
  const float share = __fdividef(gain, sum_over_neighbours<4>(total));
  return {pack(weights[0] * share, weights[1] * share),
          pack(weights[2] * share, weights[3] * share)};
}

// The keys and values that some heads have in common, as the tensor cores take them.
struct Memory {
  Head k, v;

  INLINE void load(const Sequences& in, int sequence, int head) {
    const int key_head = in.heads + head / (in.heads / in.kv_heads);
    k.load(in, sequence, key_head), v.load(in, sequence, key_head + in.kv_heads);
  }
  INLINE void prepare(const Angles& angles) {
    angles.rotate(k);
#pragma unroll
    for (int i = 0; i < 32; ++i) v.pairs[i / 16][i % 16] = transposed(v.pairs[i / 16][i % 16]);
  }
};

// Calls `take(0 or 1 for the thread's token, which of its four runs, their values times gain)`.
// `q` is rotated.
template <class Take>
INLINE void attend_tokens(const Memory& memory, const Head& q, int length, float gain, Take take) {
  const auto& [k, v] = memory;
  float scores[2][4] = {};
#pragma unroll
  for (int i = 0; i < 16; ++i) {
    const int c = i / 2 * 2;
    add_mma(scores[i % 2], {q.pairs[0][c], q.pairs[1][c], q.pairs[0][c + 1], q.pairs[1][c + 1]},
                k.pairs[i % 2][c], k.pairs[i % 2][c + 1]);
  }
  const uint2 first = weigh(scores, 0, length, gain), second = weigh(scores, 1, length, gain);
#pragma unroll
  for (int run = 0; run < 4; ++run) {
    float sums[4][4] = {};
#pragma unroll
    for (int i = 0; i < 4; ++i)
      add_mma(sums[i], {first.x, second.x, first.y, second.y}, v.pairs[0][4 * run + i],
                  v.pairs[1][4 * run + i]);
#pragma unroll
    for (int t = 0; t < 4; t += 2)
      take(t / 2, run,
           Run{sums[0][t], sums[0][t + 1], sums[1][t], sums[1][t + 1], sums[2][t], sums[2][t + 1],
               sums[3][t], sums[3][t + 1]});
  }
}

// Calls `write(row of the result, run of eight channels, their values)` for the wanted queries.
template <class Write>
INLINE void attend(const Sequences& in, const Memory& memory, const Head& q, int sequence,
                   float gain, Write write) {
  attend_tokens(memory, q, in.length, gain, [&](int token, int run, const Run& values) {
    const int query = threadIdx.x % 32 / 4 + 8 * token - in.first_query;
    if (0 <= query && query < in.queries)
      write(sequence * in.queries + query, 4 * run + threadIdx.x % 4, values);
  });
}
