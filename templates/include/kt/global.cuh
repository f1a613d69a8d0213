// An array in global memory, as a kernel's parameter.
#pragma once
#include "kt/index.cuh"
#include "kt/ptx/constant_load.cuh"
#include "kt/ptx/memory.cuh"

namespace kt {

// What the caller promises about an array's strides.
struct Strided {  // nothing
  static constexpr int kUnitAxis = -1;
  static constexpr bool kAligned16 = false, kTestsAlignment = false;
};
template <int Axis>
struct Contiguous : Strided {  // the stride of `Axis` is 1
  static constexpr int kUnitAxis = Axis;
};
template <int Axis>
struct OftenAligned : Contiguous<Axis> {  // no more, but loads and stores move vectors if they find it `Aligned`
  static constexpr bool kTestsAlignment = true;
};
template <int Axis>
struct Aligned : Contiguous<Axis> {};  // and the pointer and the other strides are multiples of 16 bytes
template <int Axis>
struct Aligned16 : Aligned<Axis> {  // and so is the extent of `Axis`
  static constexpr bool kAligned16 = true;
};

template <class T> struct Pointee { using Element = T; using Pointer = T*; static constexpr bool kReadOnly = false; };
template <class T> struct Pointee<const T> {
  using Element = T;
  using Pointer = const T* __restrict__;
  static constexpr bool kReadOnly = true;
};

template <class Int> struct UnsignedOf { using Type = unsigned; };
template <> struct UnsignedOf<long long> { using Type = unsigned long long; };

template <class Array> struct Views;  // in kt/view.cuh

// A const T promises that nothing writes the array while the kernel runs. Every element's offset must fit `Offset`.
template <class T, int Rank, class Promise, class Offset = int, class Size = int>
struct Global {
  using Element = typename Pointee<T>::Element;
  using Extent = Size;
  static constexpr int kRank = Rank, kUnitAxis = Promise::kUnitAxis;
  static constexpr bool kAligned16 = Promise::kAligned16, kTestsAlignment = Promise::kTestsAlignment;

  typename Pointee<T>::Pointer data;
  Index<Rank, Extent> shape;
  Index<Rank, Offset> strides;  // in elements

  KT_DEVICE Offset stride(int axis) const { return axis == kUnitAxis ? 1 : strides[axis]; }

  template <class Int>
  KT_DEVICE bool contains(Index<Rank, Int> at) const { return at.inside(shape); }

  // Computed unsigned, since a position outside the array may overflow. Nothing is accessed there.
  template <class Int>
  KT_DEVICE Offset offset(Index<Rank, Int> at) const {
    using Unsigned = typename UnsignedOf<Offset>::Type;
    Unsigned sum = 0;
    #pragma unroll
    for (int axis = 0; axis != Rank; ++axis) sum += Unsigned(at[axis]) * (axis == kUnitAxis ? 1 : strides[axis]);
    return Offset(sum);
  }

  KT_DEVICE bool is_aligned() const {
    unsigned long long bits = reinterpret_cast<unsigned long long>(data);
    #pragma unroll
    for (int axis = 0; axis != Rank; ++axis) bits |= axis == kUnitAxis ? 0 : strides[axis] * sizeof(T);
    return bits % 16 == 0;
  }

  // One thread's subscripts, `x[i]` and `u(row, col)`. They must lie inside the array.
  template <class... Ints>
  KT_DEVICE Offset offset_of(Ints... index) const {
    [[maybe_unused]] int axis = 0;
    Offset sum = 0;
    ((sum += Offset(index) * (axis == kUnitAxis ? 1 : strides[axis]), ++axis), ...);
    return sum;
  }

  template <class... Ints>
  KT_DEVICE T* address(Ints... index) const { return data + offset_of(index...); }

  static KT_DEVICE decltype(auto) element_at(T* at) {
    if constexpr (Pointee<T>::kReadOnly && kSame<Element, bool>) return load_constant(at);  // any byte but 0 is true
    else return *at;
  }

  template <class... Ints>
  KT_DEVICE decltype(auto) operator()(Ints... index) const { return element_at(address(index...)); }

  // An element of a const array, which the compiler may read before the writes that precede it.
  template <class... Ints>
  KT_DEVICE Element unchanged(Ints... index) const { return load_constant(address(index...)); }

  template <class Int>
  KT_DEVICE decltype(auto) operator[](Int index) const { return (*this)(index); }

  // Python's `m[i]`, `m[:, j]`, `m.T` and `x[start:stop:step]`. The indices of a row or a column must lie inside.
  template <class... Ints>
  KT_DEVICE auto row(Ints... index) const { return Views<Global>::row(*this, index...); }

  KT_DEVICE auto transposed() const { return Views<Global>::transposed(*this); }

  template <class Int>
  KT_DEVICE auto column(Int index) const { return transposed().row(index); }

  template <int... Axes>
  KT_DEVICE auto permuted() const { return Views<Global>::template permuted<Axes...>(*this); }

  template <int Axis = 0, class... Bounds>
  KT_DEVICE auto slice(Bounds... bounds) const { return Views<Global>::template slice<Axis>(*this, bounds...); }

  template <int N>
  static KT_DEVICE Packet<N * sizeof(T)> read(const T* from) {
    if constexpr (Pointee<T>::kReadOnly) return load_readonly<N * sizeof(T)>(from);
    else return load_global<N * sizeof(T)>(from);
  }

  static KT_DEVICE Element read_one(const T* from) {
    Element value;
    unpack<1>(read<1>(from), &value);
    return value;
  }

  template <int Bytes>
  static KT_DEVICE void write(T* to, Packet<Bytes> packet) { store_global(to, packet); }

  static KT_DEVICE void write_one(T* to, Element value) { write(to, pack<1>(&value)); }

  // The same array, under fewer promises.
  template <class Other>
  KT_DEVICE Other as() const {
    Other other{const_cast<Element*>(data), {}, {}};
    #pragma unroll
    for (int axis = 0; axis != Rank; ++axis) {
      other.shape[axis] = shape[axis];
      other.strides[axis] = axis == kUnitAxis ? 1 : strides[axis];
    }
    return other;
  }
};

}  // namespace kt
