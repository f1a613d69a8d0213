// How C++ describes an array to an exported launcher. Plain C++17: any compiler can include this.
#ifndef KT_ARRAY_H_
#define KT_ARRAY_H_

#include <cstdint>
#include <type_traits>

namespace kt {

// One number for each axis, given as integers of any type.
template <int Rank>
struct Axes {
  std::int64_t values[Rank ? Rank : 1] = {};

  template <class... Ints, std::enable_if_t<sizeof...(Ints) == Rank && (std::is_integral_v<Ints> && ...), int> = 0>
  constexpr Axes(Ints... each) : values{static_cast<std::int64_t>(each)...} {}

  static constexpr Axes from(const std::int64_t* each) { return Axes(each, Copy{}); }

  constexpr std::int64_t& operator[](int axis) { return values[axis]; }
  constexpr std::int64_t operator[](int axis) const { return values[axis]; }

 private:
  struct Copy {};
  constexpr Axes(const std::int64_t* each, Copy) {
    for (int axis = 0; axis != Rank; ++axis) values[axis] = each[axis];
  }
};

// A view of device memory: `{pointer, {rows, cols}}`, or `{pointer, {rows, cols}, {pitch, 1}}`.
template <class T, int Rank>
struct Array {
  T* data;
  Axes<Rank> shape;
  Axes<Rank> strides;  // in elements

  constexpr Array(T* first, Axes<Rank> extents, Axes<Rank> steps) : data(first), shape(extents), strides(steps) {}

  // Dense, with the last axis contiguous.
  constexpr Array(T* first, Axes<Rank> extents) : data(first), shape(extents), strides(extents) {
    std::uint64_t step = 1;
    for (int axis = Rank - 1; axis >= 0; --axis) {
      strides[axis] = static_cast<std::int64_t>(step);
      if (shape[axis] > 1) step *= static_cast<std::uint64_t>(shape[axis]);
    }
  }

  template <int R = Rank, std::enable_if_t<R == 0, int> = 0>
  constexpr Array(T* only) : data(only) {}

  template <class U, std::enable_if_t<std::is_same_v<const U, T> && !std::is_const_v<U>, int> = 0>
  constexpr Array(const Array<U, Rank>& other) : data(other.data), shape(other.shape), strides(other.strides) {}

  // From what C passes. `steps` may be null.
  static Array from(std::conditional_t<std::is_const_v<T>, const void*, void*> first, const std::int64_t* extents,
                    const std::int64_t* steps) {
    const Array dense(static_cast<T*>(first), Axes<Rank>::from(extents));
    return steps ? Array(dense.data, dense.shape, Axes<Rank>::from(steps)) : dense;
  }
};

namespace detail {
inline thread_local const char* refusal = "";
}

// Why the last launch that a launcher refused on this thread was refused.
inline const char* last_refusal() { return detail::refusal; }

}  // namespace kt

#endif  // KT_ARRAY_H_
