// A pointer to global memory, from which tiles are gathered and to which they are scattered.
#pragma once
#include "kt/global.cuh"

namespace kt {

// A const T promises that nothing writes the memory while the kernel runs. Only a mask keeps an access in bounds.
template <class T>
struct Pointer {
  using Row = Global<T, 1, Aligned16<0>>;
  using Element = typename Row::Element;
  static constexpr int kRank = 1, kUnitAxis = 0;
  static constexpr bool kAligned16 = true;  // no row ends inside a vector

  T* data;

  KT_DEVICE Pointer operator+(long long distance) const { return {data + distance}; }
  KT_DEVICE void operator+=(long long distance) { data += distance; }
  KT_DEVICE void operator++() { ++data; }

  template <class Int> KT_DEVICE bool contains(Index<1, Int>) const { return true; }
  template <class Int> KT_DEVICE Int offset(Index<1, Int> at) const { return at[0]; }

  template <int N> static KT_DEVICE auto read(const T* from) { return Row::template read<N>(from); }
  static KT_DEVICE Element read_one(const T* from) { return Row::read_one(from); }
  template <int Bytes> static KT_DEVICE void write(T* to, Packet<Bytes> packet) { Row::write(to, packet); }
  static KT_DEVICE void write_one(T* to, Element value) { Row::write_one(to, value); }

  // The same address, as a pointer to another type.
  template <class Other>
  KT_DEVICE Other as() const { return Other::at(reinterpret_cast<unsigned long long>(data)); }

  static KT_DEVICE Pointer at(unsigned long long address) { return {reinterpret_cast<T*>(address)}; }
};

template <class T>
struct CheckedPointer : Pointer<T> {
  long long position;         // of `data` in its array
  Index<1, long long> shape;  // of that array

  KT_DEVICE CheckedPointer operator+(long long distance) const {
    return {{this->data + distance}, position + distance, shape};
  }
  KT_DEVICE void operator+=(long long distance) { *this = *this + distance; }
  KT_DEVICE void operator++() { *this += 1; }

  template <class Other>
  KT_DEVICE Other as() const {
    constexpr long long kFrom = sizeof(T), kTo = sizeof(typename Other::Element);
    return {{reinterpret_cast<decltype(Other::data)>(const_cast<typename Pointer<T>::Element*>(this->data))},
            position * kFrom / kTo, {shape[0] * kFrom / kTo}};
  }

  // Nothing is known of its array, so that is taken to be all memory.
  static KT_DEVICE CheckedPointer at(unsigned long long address) {
    return {Pointer<T>::at(address), static_cast<long long>(address / sizeof(T)), {(1ll << 62) / long(sizeof(T))}};
  }
};

}  // namespace kt
