// The other block of a cluster of two, with which this one shares the tiles that both load.
//
// The blocks are paired for as long as they take the same path through the kernel. Every thread of both makes the same
// tests, so all of them agree on where that ends, and from there on each block loads alone.
#pragma once
#include "kt/ptx/cluster.cuh"
#include "kt/ptx/thread.cuh"

namespace kt {

struct Peer {
  const bool exists;  // a grid whose x extent is odd is launched without clusters
  bool is_paired;

  KT_DEVICE Peer() : exists(cluster_size() == 2), is_paired(exists) {}
  KT_DEVICE void stay_paired_if(bool same_path) { is_paired = is_paired && same_path; }
  static KT_DEVICE int block_index(int own = blockIdx.x) { return own ^ 1; }
  KT_DEVICE unsigned blocks() const { return exists ? 2 : 1; }
};

struct NoPeer {
  static constexpr bool exists = false, is_paired = false;

  static KT_DEVICE unsigned blocks() { return 1; }
};

template <class Int>
struct Span {
  Int start, stop;
};

// Whether two loops with the same step have as many iterations. It is false for an empty or a backward one.
template <class Int>
KT_DEVICE bool same_trip_count(Span<Int> mine, Span<Int> theirs, Int step) {
  if (step <= 0 || mine.start < 0 || theirs.start < 0 || mine.start >= mine.stop || theirs.start >= theirs.stop) return false;
  const Int my_last = (mine.stop - 1 - mine.start) / step * step, their_limit = theirs.stop - 1 - theirs.start;
  return my_last <= their_limit && their_limit - my_last < step;
}

}  // namespace kt
