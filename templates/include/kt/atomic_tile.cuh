// A block's atomic operations on an array. Each element is done once, however many threads hold a copy of it.
#pragma once
#include "kt/atomic.cuh"
#include "kt/places.cuh"

namespace kt {

// The group's first thread acts for all, and only it gets the old value. Outside the array, that is `value`.
template <Atomic Op, Order O, Scope S, class Threads, class Array, class Where, class T = typename Array::Element>
KT_DEVICE T atomic_element(Threads group, const Array& array, Where place, typename Array::Element value,
                           typename Array::Element desired = {}) {
  if (group.thread != 0 || !place.is_in(array)) return value;
  return atomic<Op, O, S>(const_cast<T*>(array.data) + array.offset(place.index), value, desired);
}

// Gives every thread the first one's value.
template <class Threads, class T>
KT_DEVICE T from_first_thread(Threads group, T value, T (&buffer)[1]) {
  if (group.thread == 0) store_shared(buffer, pack<1>(&value));
  group.sync();
  unpack<1>(load_shared<sizeof(T)>(buffer), &value);
  return value;
}

// Likewise for a tile: among the threads that hold copies, only the first gets the old values.
template <class L, Atomic Op, Order O, Scope S, class Threads, class Array, class PlaceOf, class Part>
KT_DEVICE Part atomic_tile(Threads group, const Array& array, PlaceOf place_of, Part values, const Part& desired = {}) {
  if (group.thread & L::kCopies) return values;
  const Places<L, 1, true, Array, PlaceOf> places{array, place_of, group.thread};
  begin_ordered<O, S>();
  #pragma unroll
  for (int i = 0; i < L::kRegisters; ++i) {
    auto& value = elements(values)[i];
    const auto at = const_cast<typename Array::Element*>(places.address(i));
    if (places.has(i)) value = atomic<Op, Order::Relaxed, S>(at, value, elements(desired)[i]);
  }
  end_ordered<O, S>();
  return values;
}

// Adds floats, `Run` registers to an instruction, where nothing needs the old values.
template <class L, int Run, bool Proven, Order O, Scope S, class Threads, class Array, class PlaceOf, class Part>
KT_DEVICE void atomic_add_runs(Threads group, const Array& array, PlaceOf place_of, const Part& values) {
  if (group.thread & L::kCopies) return;
  const Places<L, Run, Proven, Array, PlaceOf> places{array, place_of, group.thread};
  begin_ordered<O, S>();
  if (places.are_vectors()) {
    #pragma unroll
    for (int i = 0; i < L::kRegisters; i += Run) {
      if (places.has(i)) atomic_add_packet<S>(places.address(i), pack<Run>(elements(values) + i));
    }
  } else {
    atomic_tile<L, Atomic::Add, Order::Relaxed, S>(group, array, place_of, values);
  }
  end_ordered<O, S>();
}

}  // namespace kt
