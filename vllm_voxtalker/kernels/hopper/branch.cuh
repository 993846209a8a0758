// One channel's snakes and the convolution between them, a frame at a time.
//
// With u = alpha * x, a snake is (u + sin(u)^2) / alpha. The taps take in the first snake's divisor
// and the second's factor, which saves two multiplications a value.
struct Branch {
  static constexpr int TAPS = 7, REACH = TAPS - 1;
  float snakes[4], taps[TAPS + 1], window[TAPS] = {};

  INLINE void load(const float* snake_table, const float* depthwise, int channel) {
#pragma unroll
    for (int i = 0; i < 4; ++i) snakes[i] = __ldg(snake_table + i * CHANNELS + channel);
#pragma unroll
    for (int i = 0; i <= TAPS; ++i) taps[i] = __ldg(depthwise + i * CHANNELS + channel);
    for (int i = 0; i < 4; i += 2) {
      if (fabsf(snakes[i]) < 1e-9f) snakes[i] = 1e-9f;
      snakes[i + 1] = __fdividef(1, snakes[i]);
    }
#pragma unroll
    for (int i = 0; i <= TAPS; ++i) taps[i] *= snakes[2] * (i < TAPS ? snakes[1] : 1);
  }

  INLINE float step(float x) {
#pragma unroll
    for (int i = 1; i < TAPS; ++i) window[i - 1] = window[i];
    window[TAPS - 1] = snake(x * snakes[0], 1, 1);
    float mixed = taps[TAPS];
#pragma unroll
    for (int i = 0; i < TAPS; ++i) mixed = fmaf(window[i], taps[i], mixed);
    return snake(mixed, 1, 1) * snakes[3];
  }
};
