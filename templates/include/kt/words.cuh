// Any value as unsigned integers that are as wide as its alignment allows.
#pragma once
#include "kt/ptx/base.cuh"

namespace kt {

template <int Bytes> struct WordOf { using Type = unsigned long long; };
template <> struct WordOf<4> { using Type = unsigned; };
template <> struct WordOf<2> { using Type = unsigned short; };
template <> struct WordOf<1> { using Type = unsigned char; };

template <class T>
struct Words {
  using Word = typename WordOf<alignof(T)>::Type;
  Word values[sizeof(T) / sizeof(Word)];
};

}  // namespace kt
