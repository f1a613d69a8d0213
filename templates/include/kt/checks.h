// What an exported launcher asks about its arrays before it picks a variant.
#pragma once
#include <algorithm>
#include <cstdint>
#include <cstdlib>

#include "kt/array.h"

namespace kt {

// Every version of these headers takes the same arrays. Calls with one are qualified, since an unqualified call would
// also find the functions that exports without a version have in ::kt.
using ::kt::Array;
using ::kt::Axes;

constexpr std::int64_t kInt32Max = 0x7FFFFFFF;

template <class T, int Rank>
std::uintptr_t address_of(const Array<T, Rank>& array) { return reinterpret_cast<std::uintptr_t>(array.data); }

inline bool is_multiple(const void* pointer, unsigned bytes) {
  return reinterpret_cast<std::uintptr_t>(pointer) % bytes == 0;
}

inline bool is_size(std::uint64_t number) { return number <= kInt32Max; }  // a negative one wraps round

template <class T, int Rank>
bool is_empty(const Array<T, Rank>& array) { return std::count(array.shape.values, array.shape.values + Rank, 0) > 0; }

// Extents are from 0 to `longest`, offsets fit 60 bits, and there is a pointer, aligned as its type is.
template <class T, int Rank>
bool is_valid(const Array<T, Rank>& array, std::int64_t longest = kInt32Max) {
  double reach_bytes = 0;
  for (int axis = 0; axis != Rank; ++axis) {
    if (array.shape[axis] < 0 || array.shape[axis] > longest) return false;
    reach_bytes += std::abs(double(array.strides[axis])) * std::max(double(array.shape[axis]) - 1, 1.0) * sizeof(T);
  }
  return reach_bytes < 0x1p60 && (kt::is_empty(array) || (array.data && kt::address_of(array) % alignof(T) == 0));
}

// Every stride, and every element's offset from any other, fits an int.
template <class T, int Rank>
bool has_int_offsets(const Array<T, Rank>& array) {
  std::int64_t span = 0;
  for (int axis = 0; axis != Rank; ++axis) {
    const std::int64_t step = std::abs(array.strides[axis]);
    if (step > kInt32Max) return false;
    span += step * std::max<std::int64_t>(array.shape[axis] - 1, 0);
  }
  return span <= kInt32Max;
}

template <class T, int Rank>
bool is_contiguous(const Array<T, Rank>& array, int unit_axis) { return array.strides[unit_axis] == 1; }

// Contiguous along `unit_axis`, unless that is -1, and the pointer and the other strides are multiples of 16 bytes.
template <class T, int Rank>
bool is_aligned(const Array<T, Rank>& array, int unit_axis) {
  for (int axis = 0; axis != Rank; ++axis) {
    const bool steps_by_vectors = array.shape[axis] <= 1 || array.strides[axis] * sizeof(T) % 16 == 0;
    if (!(axis == unit_axis ? kt::is_contiguous(array, axis) : steps_by_vectors)) return false;
  }
  return kt::address_of(array) % 16 == 0;
}

// Aligned, and the extent of `unit_axis` is a multiple of 16 bytes too.
template <class T, int Rank>
bool has_whole_vectors(const Array<T, Rank>& array, int unit_axis) {
  return kt::is_aligned(array, unit_axis) && array.shape[unit_axis] * sizeof(T) % 16 == 0;
}

// Whether a tensor map can describe an aligned array, and an int can count the elements of any tile that starts inside.
template <class T, int Rank>
bool fits_tensor_map(const Array<T, Rank>& array) {
  for (int axis = 0; axis != Rank; ++axis) {
    const std::int64_t pitch = array.strides[axis] * std::int64_t(sizeof(T));
    if (array.shape[axis] > 0x7FFF0000 || (array.shape[axis] > 1 && (pitch <= 0 || pitch >> 40))) return false;
  }
  return !kt::is_empty(array);
}

namespace detail {

// The sums of step * k, with one k from 0 to `most` for each term.
template <int Capacity>
struct Sums {
  struct Term { std::int64_t step, most; };
  Term terms[Capacity + 1] = {};  // by falling step
  int count = 0;
  std::int64_t least = 0, reach = 0;
  int effort = 100000;

  void add(std::int64_t step, std::int64_t most) {
    if (step == 0 || most == 0) return;
    least += std::min<std::int64_t>(step * most, 0);
    step = std::abs(step);
    reach += step * most;
    int place = 0;
    while (place < count && terms[place].step > step) ++place;
    if (terms[place].step == step) {
      terms[place].most += most;
      return;
    }
    for (int k = Capacity; k > place; --k) terms[k] = terms[k - 1];
    terms[place] = {step, most};
    ++count;
  }

  // Whether some sum is from `low` to `high`. Where that takes too long to settle the answer is yes, the safe one.
  bool has(std::int64_t low, std::int64_t high) { return search(0, reach, low - least, high - least); }

  bool search(int first, std::int64_t greatest, std::int64_t low, std::int64_t high) {
    if (high < 0 || low > greatest) return false;
    if (first >= std::min(count, Capacity) || --effort < 0) return true;
    const auto [step, most] = terms[first];
    const std::int64_t rest = greatest - step * most;
    for (std::int64_t k = std::min(most, high / step); k >= 0 && k * step + rest >= low; --k) {
      if (search(first + 1, rest, low - k * step, high - k * step)) return true;
    }
    return false;
  }
};

}  // namespace detail

// Whether two arrays share a byte. Views that only interleave, such as two blocks of columns, do not.
template <class T, int Rank, class U, int OtherRank>
bool overlap(const Array<T, Rank>& a, const Array<U, OtherRank>& b) {
  if (kt::is_empty(a) || kt::is_empty(b)) return false;
  constexpr std::int64_t kSizeA = sizeof(T), kSizeB = sizeof(U);
  detail::Sums<Rank + OtherRank> offsets;  // of an element of `a`, less that of an element of `b`
  for (int axis = 0; axis != Rank; ++axis) offsets.add(a.strides[axis] * kSizeA, a.shape[axis] - 1);
  for (int axis = 0; axis != OtherRank; ++axis) offsets.add(-b.strides[axis] * kSizeB, b.shape[axis] - 1);
  const auto gap = static_cast<std::int64_t>(kt::address_of(b) - kt::address_of(a));
  return offsets.has(gap - kSizeA + 1, gap + kSizeB - 1);
}

// Whether two elements of an array have one address.
template <class T, int Rank>
bool overlaps_itself(const Array<T, Rank>& array) {
  if (kt::is_empty(array)) return false;
  for (int first = 0; first != Rank; ++first) {  // the first axis along which the two differ
    if (array.shape[first] == 1) continue;
    detail::Sums<2 * Rank> offsets;
    offsets.add(array.strides[first], array.shape[first] - 2);
    for (int axis = first + 1; axis != Rank; ++axis) {
      offsets.add(array.strides[axis], array.shape[axis] - 1);
      offsets.add(-array.strides[axis], array.shape[axis] - 1);
    }
    if (offsets.has(-array.strides[first], -array.strides[first])) return true;
  }
  return false;
}

}  // namespace kt
