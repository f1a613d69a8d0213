// Where the elements of a gathered or scattered tile lie.
#pragma once
#include "kt/element.cuh"
#include "kt/tile.cuh"

namespace kt {

template <class PlaceOf>
struct WholeRuns : PlaceOf {
  bool are_whole;
};

// Where `are_whole`, each run of these places is consecutive, starts at a multiple of its length, and has one mask.
template <class PlaceOf>
KT_DEVICE WholeRuns<PlaceOf> whole_runs_if(bool are_whole, const PlaceOf& place_of) { return {place_of, are_whole}; }
template <class PlaceOf>
KT_DEVICE WholeRuns<PlaceOf> whole_runs(const PlaceOf& place_of) { return {place_of, true}; }

template <class PlaceOf> KT_DEVICE bool has_whole_runs(const PlaceOf&) { return false; }
template <class PlaceOf> KT_DEVICE bool has_whole_runs(const WholeRuns<PlaceOf>& runs) { return runs.are_whole; }

// `place_of(i)` says where register i's element lies. Each run of registers is expected to be consecutive in memory:
// for certain if `Proven`.
template <class L, int Run, bool Proven, class Array, class PlaceOf>
struct Places {
  const Array& array;
  const PlaceOf& place_of;
  int thread;

  KT_DEVICE bool has(int i) const { return is_element<L>(thread, i) & place_of(i).is_in(array); }
  KT_DEVICE auto address(int i) const { return array.data + array.offset(place_of(i).index); }

  // Whether each run is one aligned vector, which is wanted whole or not at all. For `base + arange` with a base that
  // is known to be aligned, the compiler works that out.
  KT_DEVICE bool are_vectors() const {
    bool all = true;
    if constexpr (Run > 1) {
      if (has_whole_runs(place_of) && !is_cut_short()) return true;
      #pragma unroll
      for (int i = 0; i < L::kRegisters; i += Run) {
        const auto first = place_of(i);
        all &= first.index[Array::kUnitAxis] % Run == 0;
        if constexpr (!Array::kAligned16) all &= has(i) == has(i + Run - 1);
        #pragma unroll
        for (int k = 1; k < Run; ++k) {
          const auto next = place_of(i + k);
          all &= next.wanted == first.wanted;
          #pragma unroll
          for (int axis = 0; axis < Array::kRank; ++axis) {
            all &= Proven || next.index[axis] == (first.index[axis] | (axis == Array::kUnitAxis ? k : 0));
          }
        }
      }
    }
    return all;
  }

  // Whether a row of the array ends inside one of the runs, which are whole.
  KT_DEVICE bool is_cut_short() const {
    if constexpr (Array::kAligned16) {
      return false;
    } else {
      const auto extent = array.shape[Array::kUnitAxis];
      bool any = false;
      #pragma unroll
      for (int i = 0; i < L::kRegisters; i += Run) any |= place_of(i).index[Array::kUnitAxis] == extent / Run * Run;
      return any && extent % Run != 0;
    }
  }
};

}  // namespace kt
