// Any value as unsigned integers that are as wide as its alignment allows.
#ifndef KT_WORDS_CUH_
#define KT_WORDS_CUH_
#include "ptx/base.cuh"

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

#endif  // KT_WORDS_CUH_
