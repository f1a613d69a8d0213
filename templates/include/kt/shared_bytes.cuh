// Reading a shared tile as the bytes of its rows.
#pragma once
#include "kt/shared_tile.cuh"

namespace kt {

template <class L, class Threads, class Shared>
KT_DEVICE Tile<unsigned char, L> load_bytes_from_smem(Threads group, const Shared& from) {
  return load_from_smem<L, /*Run=*/1>(group, reinterpret_cast<const typename Shared::Bytes&>(from));
}

}  // namespace kt
