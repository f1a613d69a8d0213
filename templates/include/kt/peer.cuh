// The other block of a cluster of two, or the other three of four, with which this one shares the tiles that they load.
//
// The blocks are paired for as long as they take the same path through the kernel. Every thread of each makes the same
// tests, so all of them agree on where that ends, and from there on each block loads alone.
#pragma once
#include "kt/ptx/cluster.cuh"
#include "kt/ptx/thread.cuh"

namespace kt {

// The blocks that want a tile. They take turns to load its boxes, each for all.
struct Sharers {
  unsigned ranks, own_turns;  // a bit for each

  KT_DEVICE bool is_own(unsigned turn) const { return own_turns >> turn % 32 & 1; }
};

template <int Blocks>
struct Peers {
  static constexpr int kBlocks = Blocks;

  const bool exists;  // a grid whose x extent is no multiple of `Blocks` is launched without clusters
  bool is_paired;

  KT_DEVICE Peers() : exists(cluster_size() == Blocks), is_paired(exists) {}
  KT_DEVICE void stay_paired_if(bool same_path) { is_paired = is_paired && same_path; }
  KT_DEVICE unsigned blocks() const { return exists ? Blocks : 1; }

  // A peer's number is the bits in which its index differs from this block's.
  template <int Number = 1>
  static KT_DEVICE int block_index(int own = blockIdx.x) { return own ^ Number; }

  // `others` has a bit for each peer that wants the tile, from the lowest for number 1.
  static KT_DEVICE Sharers sharers(unsigned others) {
    const unsigned rank = cluster_rank();
    if constexpr (Blocks == 2) return {0b11, 0x55555555u << rank};
    unsigned ranks = 1 << rank, count = 1, place = 0;
    #pragma unroll
    for (unsigned number = 1; number < Blocks; ++number) {
      const unsigned wants = others >> (number - 1) & 1;
      ranks |= wants << (rank ^ number), count += wants, place += wants & ((rank ^ number) < rank);
    }
    return {ranks, (count == 2 ? 0x55555555u : count == 3 ? 0x49249249u : 0x11111111u) << place};
  }
};

using Peer = Peers<2>;

struct NoPeer {
  static constexpr int kBlocks = 1;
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
