// Python's range, for loops whose direction is not known or whose counter could overflow. A step of 0 is empty.
#pragma once
#include "kt/ptx/base.cuh"

namespace kt {

template <class Int, class Unsigned>
struct Range {
  Int value, step;
  Unsigned left;  // the distance to the end

  KT_DEVICE Range(Int start, Int stop, Int step) : value(start), step(step), left(0) {
    if (step > 0 && start < stop) left = Unsigned(stop) - start;
    if (step < 0 && start > stop) left = Unsigned(start) - stop;
  }

  KT_DEVICE Range begin() const { return *this; }
  KT_DEVICE Range end() const { return *this; }
  KT_DEVICE bool operator!=(const Range&) const { return left != 0; }
  KT_DEVICE Int operator*() const { return value; }
  KT_DEVICE void operator++() {
    const Unsigned stride = step < 0 ? -Unsigned(step) : Unsigned(step);
    left = left > stride ? left - stride : 0;
    value = Int(Unsigned(value) + step);
  }
};

KT_DEVICE Range<int, unsigned> range(int start, int stop, int step) { return {start, stop, step}; }
KT_DEVICE Range<long long, unsigned long long> range(long long start, long long stop, long long step) {
  return {start, stop, step};
}

}  // namespace kt
