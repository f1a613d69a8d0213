// A read of memory that nothing writes while the kernel runs. The compiler may move it, and merge it with others.
#ifndef KT_PTX_CONSTANT_LOAD_CUH_
#define KT_PTX_CONSTANT_LOAD_CUH_
#include "../memory_order.cuh"
#include "../words.cuh"

namespace kt {

template <class T>
KT_DEVICE T load_constant(const T* from) {
  if constexpr (kSame<T, float> || kSame<T, double> || kSame<T, int> || kSame<T, long long>) {
    return __ldg(from);
  } else if constexpr (kSame<T, unsigned char>) {
    unsigned word;  // __ldg would hide that the instruction clears the upper bits
    asm volatile("ld.global.nc.u8 %0, [%1];" : "=r"(word) : "l"(from));
    __builtin_assume(word < 256);
    return T(word);
  } else {
    Words<T> words;
    auto* next = reinterpret_cast<const typename Words<T>::Word*>(from);
    for (auto& word : words.values) word = __ldg(next++);
    if constexpr (kSame<T, bool>) return words.values[0] != 0;
    else return bit_cast<T>(words);
  }
}

}  // namespace kt

#endif  // KT_PTX_CONSTANT_LOAD_CUH_
