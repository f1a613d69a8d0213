// Giving the elements of a tile to other threads, through shared memory.
#ifndef KT_EXCHANGE_CUH_
#define KT_EXCHANGE_CUH_
#include "ptx/memory.cuh"
#include "tile.cuh"

namespace kt {

// Moves `Size` places through a buffer of `Room`, in as many rounds as that takes. `from(i)` and `to(i)` are the
// places of register i before and after; one that is not below `Size` is skipped. Only padding is, unless `Skips`.
template <class From, class To, int WriteRun, int ReadRun, unsigned Size, bool Skips = false,
          class Threads, class T, unsigned Room, class F, class G>
KT_DEVICE Tile<T, To> move_through(Threads group, const T* values, T (&buffer)[Room], F from, G to) {
  constexpr bool kSkipsNone = !Skips && Size <= Room && !From::kPadded && !To::kPadded;
  Tile<T, To> result = {};
  #pragma unroll
  for (unsigned start = 0; start < Size; start += Room) {
    if (start > 0) group.sync();
    if ((group.thread & From::kCopies) == 0) {
      #pragma unroll
      for (int i = 0; i < From::kRegisters; i += WriteRun) {
        if (kSkipsNone || from(i) - start < Room) store_shared(buffer + (from(i) - start), pack<WriteRun>(values + i));
      }
    }
    group.sync();
    #pragma unroll
    for (int i = 0; i < To::kRegisters; i += ReadRun) {
      if (kSkipsNone || to(i) - start < Room) {
        unpack<ReadRun>(load_shared<ReadRun * sizeof(T)>(buffer + (to(i) - start)), elements(result) + i);
      }
    }
  }
  return result;
}

template <class Staged, int Rank, class... Ints>
KT_DEVICE unsigned offset_in(Index<Rank> at, Ints... first) {
  if constexpr (sizeof...(Ints) == Rank) return Staged::offset(first...);
  else return offset_in<Staged>(at, first..., at[sizeof...(Ints)]);
}

// Returns the tile in the layout `To`. `Staged` says where each element lies on the way.
template <class From, class To, class Staged, class Threads, class Part, class T, unsigned Room>
KT_DEVICE Tile<T, To> exchange(Threads group, const Part& tile, T (&buffer)[Room]) {
  // Offsets are linear in the bits of thread and register, so the two parts combine by XOR.
  const unsigned writer = offset_in<Staged>(coordinates<From>(group.thread, 0));
  const unsigned reader = offset_in<Staged>(coordinates<To>(group.thread, 0));
  return move_through<From, To, Staged::kWriteRun, Staged::kReadRun, Staged::kSize>(
      group, elements(tile), buffer, [=](int i) { return writer ^ offset_in<Staged>(coordinates<From>(0, i)); },
      [=](int i) { return reader ^ offset_in<Staged>(coordinates<To>(0, i)); });
}

template <class L>
KT_DEVICE unsigned row_major_position(int thread, int i) {
  unsigned position = 0;
  #pragma unroll
  for (int axis = 0; axis < L::kRank; ++axis) {
    position = position * L::extents()[axis] + coordinates<L>(thread, i)[axis];
  }
  return is_element<L>(thread, i) ? position : ~0u;
}

// Returns the same elements, in row-major order, in the shape of `To`.
template <class From, class To, class Threads, class Part, class T, unsigned Room>
KT_DEVICE Tile<T, To> reshape(Threads group, const Part& tile, T (&buffer)[Room]) {
  return move_through<From, To, 1, 1, From::kSize>(
      group, elements(tile), buffer, [=](int i) { return row_major_position<From>(group.thread, i); },
      [=](int i) { return row_major_position<To>(group.thread, i); });
}

}  // namespace kt

#endif  // KT_EXCHANGE_CUH_
