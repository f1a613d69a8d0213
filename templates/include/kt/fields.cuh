// From fields of a few bits to 16-bit floats, two at a time and without an instruction that converts.
//
// The first functions bring two fields to the bottom of the two halves of a word, with anything above them.
// The others make a pair of floats of such a word.
#pragma once
#include "kt/pair.cuh"
#include "kt/ptx/bits.cuh"

namespace kt {

// The fields at the bottom of two integers.
KT_DEVICE unsigned halves(unsigned first, unsigned second) { return byte_perm(first, second, 0x5410); }

// The same for two bytes that were loaded side by side, which the compiler then need not take apart.
KT_DEVICE unsigned neighbours(unsigned char first, unsigned char second) {
  return byte_perm(first | unsigned(second) << 8, 0, 0x4140);
}

// The fields at `shift` in two words. Neither crosses the middle of its word.
KT_DEVICE unsigned halves_at(unsigned first, unsigned second, int shift) {
  return byte_perm(first, second, shift < 16 ? 0x5410 : 0x7632) >> shift % 16;
}

// Two fields of `word`, at `shift` and `Apart` bits higher. Both start a byte.
template <int Apart>
KT_DEVICE unsigned spread_bytes(unsigned word, int shift) {
  return byte_perm(word, 0, shift / 8 * 0x101 + Apart / 8 * 0x100);
}

// The same for two fields of the byte that starts at `shift`. The product adds a copy, moved so far that the second
// field starts at bit 16. It also runs on other units than shifts and masks do. If `Apart` is negative, the
// second field is the lower one.
template <int Apart, class Int>
KT_DEVICE unsigned spread_byte(Int word, int shift) {
  const unsigned byte = sizeof(Int) == 1 ? word & 0xFF : byte_perm(word, 0, 0x4440 + shift / 8);
  return byte * (1 + (1 << (16 - Apart))) >> (Apart < 0 ? -Apart : 0);
}

// The same for two fields of `Bits` bits anywhere.
template <int Apart, int Bits>
KT_DEVICE unsigned spread_bits(unsigned word, int shift) {
  static_assert(Apart + Bits <= 16 - Apart, "the copy must not overlap the fields");
  return (word >> shift & ((1 << (Apart + Bits)) - 1)) * (1 + (1 << (16 - Apart)));
}

template <class T> constexpr int kFractionBits = 10;
template <> inline constexpr int kFractionBits<bfloat16> = 7;

// Each field, with the bits of `Flip` inverted, plus 1024 as a float16 or plus 128 as a bfloat16. The last place of those
// numbers is worth 1, so the field is the fraction as it stands. A whole byte is one bit too many for a bfloat16: there
// its top bit takes a subtraction, and the result is the byte minus 128.
template <class T, int Bits, unsigned Flip = 0>
KT_DEVICE Pair<T> biased(unsigned fields) {
  constexpr unsigned kBoth = 0x10001, kBias = kFractionBits<T> == 10 ? 0x6400 : 0x4300;
  if constexpr (Bits <= kFractionBits<T>) {
    return {and_xor(fields, ((1 << Bits) - 1) * kBoth, (kBias ^ Flip) * kBoth)};
  } else {
    const Pair<T> subtrahend = {and_xor(fields, 0x80 * kBoth, (kBias ^ (~Flip & 0x80)) * kBoth)};  // 256 or 128
    return biased<T, 7, Flip & 0x7F>(fields) - subtrahend;
  }
}

// Each field as a 4-bit float. Its bits go to the same places in a T, whose exponent has a greater bias.
template <class T>
KT_DEVICE Pair<T> from_float4(unsigned fields) {
  constexpr int kShift = kFractionBits<T> - 1;
  const Pair<T> tiny = {and_xor(fields << kShift, 0x70007 << kShift, fields << 12 & 0x80008000)};
  return tiny * Pair<T>{kFractionBits<T> == 10 ? 0x74007400u : 0x7E807E80u};  // 2^14 or 2^126
}

}  // namespace kt
