// A tile as the bits that memory accesses move.
#ifndef KT_PACKED_TILE_CUH_
#define KT_PACKED_TILE_CUH_
#include "packet.cuh"
#include "tile.cuh"

namespace kt {

// Branches hand tiles on in this form. Were a branch to unpack a load, it would wait for it before the next load has
// started; were it to pack a store, pairs of floats would not be narrowed by one instruction.
template <class T, class L, int Run>
struct PackedTile {
  Packet<Run * sizeof(T)> packets[L::kRegisters / Run];

  PackedTile() = default;
  KT_DEVICE explicit PackedTile(const Tile<T, L>& tile) {
    #pragma unroll
    for (int i = 0; i < L::kRegisters; i += Run) (*this)[i] = pack<Run>(elements(tile) + i);
  }

  // The run that starts at register i.
  KT_DEVICE auto& operator[](int i) { return packets[i / Run]; }
  KT_DEVICE auto operator[](int i) const { return packets[i / Run]; }

  KT_DEVICE T element(int i) const {
    T values[Run];
    unpack<Run>((*this)[i], values);
    return values[i % Run];
  }

  // Sets the run that starts at register i to `element_of(0)`, `element_of(1)`, ...
  template <class ElementOf>
  KT_DEVICE void set(int i, ElementOf element_of) {
    T values[Run];
    #pragma unroll
    for (int k = 0; k < Run; ++k) values[k] = element_of(k);
    (*this)[i] = pack<Run>(values);
  }

  KT_DEVICE Tile<T, L> unpacked() const {
    Tile<T, L> tile;
    #pragma unroll
    for (int i = 0; i < L::kRegisters; i += Run) unpack<Run>((*this)[i], elements(tile) + i);
    return tile;
  }
};

}  // namespace kt

#endif  // KT_PACKED_TILE_CUH_
