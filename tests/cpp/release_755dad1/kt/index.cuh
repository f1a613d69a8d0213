// A position in a tile or an array.
#ifndef KT_INDEX_CUH_
#define KT_INDEX_CUH_
#include "ptx/base.cuh"

namespace kt {

template <int Rank, class Int = int>
struct Index {
  Int axes[Rank ? Rank : 1];

  KT_DEVICE Int& operator[](int axis) { return axes[axis]; }
  KT_DEVICE Int operator[](int axis) const { return axes[axis]; }

  // Whether 0 <= this < limits along every axis.
  template <class Limit>
  KT_DEVICE bool inside(Index<Rank, Limit> limits) const {
    bool all = true;
    #pragma unroll
    for (int axis = 0; axis != Rank; ++axis) {
      // As unsigned, a negative number is above every limit.
      if constexpr (sizeof(Limit) == 8) all &= 1ull * axes[axis] < 1ull * limits[axis];
      else if constexpr (sizeof(Int) == 4) all &= unsigned(axes[axis]) < unsigned(limits[axis]);
      else all &= static_cast<unsigned long long>(axes[axis]) < unsigned(limits[axis]);
    }
    return all;
  }
};

}  // namespace kt

#endif  // KT_INDEX_CUH_
