// Two 16-bit floats in one register. Each half of a result is what the same operation gives on one element.
#pragma once
#include "kt/bfloat16.cuh"
#include "kt/float16.cuh"
#include "kt/ptx/arithmetic_pairs.cuh"

namespace kt {

template <class T>
struct Pair {
  unsigned bits;

  KT_DEVICE T first() const { return bit_cast<T>(static_cast<unsigned short>(bits)); }
  KT_DEVICE T second() const { return bit_cast<T>(static_cast<unsigned short>(bits >> 16)); }
};

template <class T> KT_DEVICE Pair<T> pair(T first, T second) { return {first.bits | unsigned(second.bits) << 16}; }
template <class T> KT_DEVICE Pair<T> twice(T x) { return pair(x, x); }

// Sets the registers i and i + 1.
template <class Registers, class T>
KT_DEVICE void set_pair(Registers& tile, int i, Pair<T> values) {
  tile[i] = values.first();
  tile[i + 1] = values.second();
}

KT_DEVICE Pair<float16> operator+(Pair<float16> a, Pair<float16> b) { return {add_f16x2(a.bits, b.bits)}; }
KT_DEVICE Pair<float16> operator-(Pair<float16> a, Pair<float16> b) { return {sub_f16x2(a.bits, b.bits)}; }
KT_DEVICE Pair<float16> operator*(Pair<float16> a, Pair<float16> b) { return {mul_f16x2(a.bits, b.bits)}; }

#if __CUDA_ARCH__ >= 900
KT_DEVICE Pair<bfloat16> operator+(Pair<bfloat16> a, Pair<bfloat16> b) { return {add_bf16x2(a.bits, b.bits)}; }
KT_DEVICE Pair<bfloat16> operator-(Pair<bfloat16> a, Pair<bfloat16> b) { return {sub_bf16x2(a.bits, b.bits)}; }
KT_DEVICE Pair<bfloat16> operator*(Pair<bfloat16> a, Pair<bfloat16> b) { return {mul_bf16x2(a.bits, b.bits)}; }
#elif __CUDA_ARCH__ >= 800
// b * 1 + a, b * -1 + a, and a * b + -0.
KT_DEVICE Pair<bfloat16> operator+(Pair<bfloat16> a, Pair<bfloat16> b) { return {fma_bf16x2(b.bits, 0x3F803F80, a.bits)}; }
KT_DEVICE Pair<bfloat16> operator-(Pair<bfloat16> a, Pair<bfloat16> b) { return {fma_bf16x2(b.bits, 0xBF80BF80, a.bits)}; }
KT_DEVICE Pair<bfloat16> operator*(Pair<bfloat16> a, Pair<bfloat16> b) { return {fma_bf16x2(a.bits, b.bits, 0x80008000)}; }
#else
KT_DEVICE Pair<bfloat16> operator+(Pair<bfloat16> a, Pair<bfloat16> b) { return pair(a.first() + b.first(), a.second() + b.second()); }
KT_DEVICE Pair<bfloat16> operator-(Pair<bfloat16> a, Pair<bfloat16> b) { return pair(a.first() - b.first(), a.second() - b.second()); }
KT_DEVICE Pair<bfloat16> operator*(Pair<bfloat16> a, Pair<bfloat16> b) { return pair(a.first() * b.first(), a.second() * b.second()); }
#endif

}  // namespace kt
