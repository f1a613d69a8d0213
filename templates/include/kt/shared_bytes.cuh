// Reading a shared tile as the bytes of its rows.
#pragma once
#include "kt/shared_tile.cuh"

namespace kt {

// The swizzle counts in bytes, so it is the same for both tiles.
template <class L, class Threads, class T, int Rows, int Columns, int Swizzle, int Planes>
KT_DEVICE Tile<unsigned char, L> load_bytes_from_smem(Threads group, const SharedTile<T, Rows, Columns, Swizzle, Planes>& from) {
  using Bytes = SharedTile<unsigned char, Rows, Columns * sizeof(T), Swizzle, Planes>;
  return load_from_smem<L, /*Run=*/1>(group, reinterpret_cast<const Bytes&>(from));
}

}  // namespace kt
