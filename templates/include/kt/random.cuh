// Random numbers from a seed and a counter, by Philox-4x32-10 (Salmon and others, 2011).
//
// The results never change. So they use no math library, only operations that IEEE 754 rounds exactly, and each product
// that feeds a sum is an explicit fmaf, which leaves the compiler nothing to fuse.
#pragma once
#include "kt/ptx/bits.cuh"
#include "kt/ptx/math.cuh"

namespace kt {

template <class Word>
struct RandomWords {
  Word first, second, third, fourth;
};

// Philox-4x32, or Philox-4x64 if the words have 64 bits.
template <int Rounds, class Word>
KT_DEVICE RandomWords<Word> philox(Word a, Word b, Word c, Word d, Word low_key, Word high_key) {
  constexpr bool kIsWide = sizeof(Word) == 8;
  constexpr Word kLeft = Word(kIsWide ? 0xD2E7470EE14C6C93 : 0xD2511F53);
  constexpr Word kRight = Word(kIsWide ? 0xCA5A826395121157 : 0xCD9E8D57);
  #pragma unroll
  for (int round = 0; round < Rounds; ++round) {
    const unsigned long long left = 1ull * kLeft * a, right = 1ull * kRight * c;
    const Word left_high = kIsWide ? mul_hi(kLeft, a) : Word(left >> 32);
    a = (kIsWide ? mul_hi(kRight, c) : Word(right >> 32)) ^ b ^ low_key;
    b = Word(right);
    c = left_high ^ d ^ high_key;
    d = Word(left);
    low_key += Word(0x9E3779B97F4A7C15 >> (kIsWide ? 0 : 32));
    high_key += Word(0xBB67AE8584CAA73B >> (kIsWide ? 0 : 32));
  }
  return {a, b, c, d};
}

KT_DEVICE RandomWords<unsigned> philox(unsigned long long seed, unsigned long long counter) {
  return philox<10, unsigned>(counter, counter >> 32, 0, 0, seed, seed >> 32);
}

KT_DEVICE unsigned random_bits(unsigned long long seed, unsigned long long counter) {
  return philox(seed, counter).first;
}

// The products here are exact, so it makes no difference whether the caller's sum is fused with them.
KT_DEVICE float random_uniform(unsigned long long seed, unsigned long long counter) {
  return float(philox(seed, counter).first >> 8) * 0x1p-24f;
}

KT_DEVICE double random_uniform64(unsigned long long seed, unsigned long long counter) {
  const auto words = philox(seed, counter);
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
  const auto words = philox(seed, counter);
  const float radius = sqrtf(-2 * portable_log(fmaf(float(words.first), 0x1p-32f, 0x1p-33f)));
  return fmaf(radius, portable_sin(float(int(words.second)) * (3.14159265f * 0x1p-32f)), 0);
}

}  // namespace kt
