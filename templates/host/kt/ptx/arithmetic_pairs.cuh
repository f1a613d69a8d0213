// Host twin: instructions on the two 16-bit halves of a word.
#pragma once
#include "kt/ptx/to_odd.cuh"

namespace kt {

// a * b + c in each half.
KT_DEVICE unsigned fma_halves(host::Type type, unsigned a, unsigned b, unsigned c) {
  unsigned result = 0;
  for (int shift = 0; shift < 32; shift += 16) {
    const double product = double(host::decode(type, a >> shift & 0xFFFF)) * host::decode(type, b >> shift & 0xFFFF);
    result |= unsigned(host::encode(type, to_odd(product + host::decode(type, c >> shift & 0xFFFF)))) << shift;
  }
  return result;
}

KT_DEVICE unsigned add_f16x2(unsigned a, unsigned b) { return fma_halves(host::Type::f16, b, 0x3C003C00, a); }
KT_DEVICE unsigned sub_f16x2(unsigned a, unsigned b) { return fma_halves(host::Type::f16, b, 0xBC00BC00, a); }
KT_DEVICE unsigned mul_f16x2(unsigned a, unsigned b) { return fma_halves(host::Type::f16, a, b, 0x80008000); }

KT_DEVICE unsigned fma_bf16x2(unsigned a, unsigned b, unsigned c) { return fma_halves(host::Type::bf16, a, b, c); }
KT_DEVICE unsigned add_bf16x2(unsigned a, unsigned b) { return fma_bf16x2(b, 0x3F803F80, a); }
KT_DEVICE unsigned sub_bf16x2(unsigned a, unsigned b) { return fma_bf16x2(b, 0xBF80BF80, a); }
KT_DEVICE unsigned mul_bf16x2(unsigned a, unsigned b) { return fma_bf16x2(a, b, 0x80008000); }

KT_DEVICE unsigned and_xor(unsigned x, unsigned mask, unsigned flips) { return (x & mask) ^ flips; }

}  // namespace kt
