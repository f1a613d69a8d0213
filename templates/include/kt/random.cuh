// Random numbers from a seed and a counter, by Philox-4x32-10 (Salmon and others, 2011).
//
// The results never change. So they use no math library, only operations that IEEE 754 rounds exactly, and each product
// that feeds a sum is an explicit fmaf, which leaves the compiler nothing to fuse.
#pragma once
#include "kt/ptx/math.cuh"

namespace kt {

struct RandomWords {
  unsigned first, second;
};

KT_DEVICE RandomWords philox(unsigned long long seed, unsigned long long counter) {
  unsigned a = unsigned(counter), b = unsigned(counter >> 32), c = 0, d = 0;
  unsigned low_key = unsigned(seed), high_key = unsigned(seed >> 32);
  #pragma unroll
  for (int round = 0; round < 10; ++round) {
    const unsigned long long left = 0xD2511F53ull * a, right = 0xCD9E8D57ull * c;
    a = unsigned(right >> 32) ^ b ^ low_key;
    b = unsigned(right);
    c = unsigned(left >> 32) ^ d ^ high_key;
    d = unsigned(left);
    low_key += 0x9E3779B9u;
    high_key += 0xBB67AE85u;
  }
  return {a, b};
}

KT_DEVICE unsigned random_bits(unsigned long long seed, unsigned long long counter) {
  return philox(seed, counter).first;
}

// The products here are exact, so it makes no difference whether the caller's sum is fused with them.
KT_DEVICE float random_uniform(unsigned long long seed, unsigned long long counter) {
  return float(philox(seed, counter).first >> 8) * 0x1p-24f;
}

KT_DEVICE double random_uniform64(unsigned long long seed, unsigned long long counter) {
  const RandomWords words = philox(seed, counter);
  return double((1ull * words.first << 32 | words.second) >> 11) * 0x1p-53;
}

// For a normal, positive x: with x = m * 2^e and s = (m - 1) / (m + 1), log(m) is 2 (s + s^3 / 3 + s^5 / 5 + ...).
KT_DEVICE float portable_log(float x) {
  const int bits = bit_cast<int>(x), exponent = (bits - 0x3F3504F3) >> 23;  // m is from sqrt(1/2) to sqrt(2)
  const float m = bit_cast<float>(bits - exponent * (1 << 23)), s = (m - 1) / (m + 1), square = s * s;
  const float series = fmaf(fmaf(fmaf(fmaf(2.f / 9, square, 2.f / 7), square, 2.f / 5), square, 2.f / 3), square, 2);
  return fmaf(float(exponent), 0.693147181f, s * series);
}

// For x from -pi/2 to pi/2, by Taylor's series.
KT_DEVICE float portable_sin(float x) {
  const float square = x * x, high = fmaf(fmaf(-1.f / 39916800, square, 1.f / 362880), square, -1.f / 5040);
  return x * fmaf(fmaf(fmaf(high, square, 1.f / 120), square, -1.f / 6), square, 1);
}

// Box and Muller's transform. A sine over half a turn is distributed as one over a whole turn.
KT_DEVICE float random_normal(unsigned long long seed, unsigned long long counter) {
  const RandomWords words = philox(seed, counter);
  const float radius = sqrtf(-2 * portable_log(fmaf(float(words.first), 0x1p-32f, 0x1p-33f)));
  return fmaf(radius, portable_sin(float(int(words.second)) * (3.14159265f * 0x1p-32f)), 0);
}

}  // namespace kt
