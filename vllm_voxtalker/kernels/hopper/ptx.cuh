// Hopper's instructions that C++ has no words for.

// From `nvrtc.tiles_of`.
struct alignas(64) Tiles {
  u8 opaque[128];
};

// From `matmuls.multiply`. With an adapter, its halves follow `x` and `w` along K.
struct Operands {
  Tiles x, w;
};

struct Problem {
  const float *x_scale, *w_scale, *out_scale;
  float eps;
  int M, N, K, adapter_K;
};

// The same place in the shared memory of one of the cluster's programs.
INLINE u32 in_program(int program, const void* pointer) {
  u32 there;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(there) : "r"(in_shared(pointer)), "r"(program));
  return there;
}

// True for one thread of the warp. The compiler knows that of this test alone, and otherwise wraps
// each of the copy engine's instructions in a loop over threads.
INLINE bool is_elected() {
  u32 elected;
  asm volatile("{ .reg .pred one; elect.sync _|one, -1; selp.b32 %0, 1, 0, one; }" : "=r"(elected));
  return elected;
}

// Opens once all its threads have arrived and all its bytes have come, and then starts anew.
struct Barrier {
  u64 state;

  INLINE void init(int threads) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(in_shared(this)), "r"(threads));
  }
  INLINE void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(in_shared(this)),
                 "r"(bytes)
                 : "memory");
  }
  INLINE void arrive() {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(in_shared(this)) : "memory");
  }
  INLINE void arrive_in(int program) {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(in_program(program, this))
                 : "memory");
  }
  // Its openings count from 0, and it tells them apart only by whether they are odd.
  INLINE void wait(int opening) {
    asm volatile(
        "{ .reg .pred open; again: mbarrier.try_wait.parity.shared.b64 open, [%0], %1;"
        "  @!open bra again; }" ::"r"(in_shared(this)),
        "r"(opening & 1)
        : "memory");
  }
};

// Every thread calls this, after one has set up the barriers.
template <int PROGRAMS>
INLINE void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  __syncthreads();
  if (PROGRAMS > 1)
    asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

// A place in a ring of stages.
struct Cursor {
  int stage = 0, lap = 0;

  INLINE void advance(int stages) {
    if (++stage == stages) stage = 0, ++lap;
  }
};

// Write to another program's shared memory, and count the bytes at its barrier.
INLINE void send(int program, float& target, float value, Barrier& barrier) {
  asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.f32 [%0], %1, [%2];" ::"r"(
                   in_program(program, &target)),
               "f"(value), "r"(in_program(program, &barrier))
               : "memory");
}
INLINE void send(int program, float4& target, float4 value, Barrier& barrier) {
  asm volatile(
      "st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%1, %2, %3, %4},"
      " [%5];" ::"r"(in_program(program, &target)),
      "f"(value.x), "f"(value.y), "f"(value.z), "f"(value.w), "r"(in_program(program, &barrier))
      : "memory");
}

INLINE void prefetch_description(const Tiles& tiles) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&tiles));
}

INLINE void prefetch_tile(const Tiles& tiles, int row, int column) {
  asm volatile("cp.async.bulk.prefetch.tensor.2d.L2.global [%0, {%1, %2}];" ::"l"(&tiles),
               "r"(column), "r"(row));
}

INLINE void load_tile(void* target, const Tiles& tiles, int row, int column, Barrier& barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3}], [%4];" ::"r"(in_shared(target)),
      "l"(&tiles), "r"(column), "r"(row), "r"(in_shared(&barrier))
      : "memory");
}

// For what is read once, and should be the first to leave the L2 cache.
INLINE void stream_tile(void* target, const Tiles& tiles, int row, int column, Barrier& barrier) {
  asm volatile(
      "{ .reg .b64 once; createpolicy.fractional.L2::evict_first.b64 once;"
      "  cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".L2::cache_hint [%0], [%1, {%2, %3}], [%4], once; }" ::"r"(in_shared(target)),
      "l"(&tiles), "r"(column), "r"(row), "r"(in_shared(&barrier))
      : "memory");
}

// Into both programs of a cluster, for one read.
INLINE void load_tile_for_pair(void* target, const Tiles& tiles, int row, int column,
                               Barrier& barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(in_shared(target)),
      "l"(&tiles), "r"(column), "r"(row), "r"(in_shared(&barrier)), "h"(u16(3))
      : "memory");
}

// Between a thread's writes to shared memory and the copy engine's reading them.
INLINE void show_to_copy_engine() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

template <bool ADDS>
INLINE void store_tile(const Tiles& tiles, int row, int column, const void* source) {
  if (ADDS)
    asm volatile(
        "cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.bulk_group [%0, {%1, %2}],"
        " [%3];" ::"l"(&tiles),
        "r"(column), "r"(row), "r"(in_shared(source))
        : "memory");
  else
    asm volatile(
        "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];" ::"l"(&tiles),
        "r"(column), "r"(row), "r"(in_shared(source))
        : "memory");
  asm volatile("cp.async.bulk.commit_group;");
}

// Until no more than LEFT of this thread's stores still read their source.
template <int LEFT>
INLINE void await_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(LEFT) : "memory");
}

// Describes rows of 128 swizzled bytes to the tensor cores. Adding 1 moves it by 16 bytes.
INLINE u64 operand(const void* rows) {
  return (in_shared(rows) & 0x3FFFF) >> 4 | 1ull << 16 | 64ull << 32 | 1ull << 62;
}

INLINE void begin_mmas() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void end_mmas() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int LEFT>
INLINE void await_mmas() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(LEFT) : "memory");
}

// Keeps the compiler from moving a use of the sums above the last of those waits.
template <int SLABS, int COUNT>
INLINE void pin(float (&sums)[SLABS][COUNT]) {
#pragma unroll
  for (int i = 0; i < SLABS * COUNT; ++i)
    asm volatile("" : "+f"(sums[i / COUNT][i % COUNT])::"memory");
}
