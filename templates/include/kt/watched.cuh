// A thread's accesses that the CPU back end sees: its vectors, and in checked mode all the others.
#pragma once
#include "kt/memory_order.cuh"
#include "kt/ptx/cluster_memory.cuh"
#include "kt/ptx/shared_vector.cuh"
#include "kt/subscript.cuh"
#include "kt/tile.cuh"
#include "kt/words.cuh"

namespace kt {

enum class Space { Global, ReadOnly, Shared, Cluster, Local };

template <Space S, int Bytes>
KT_DEVICE Packet<Bytes> load_from(const void* from) {
  if constexpr (S == Space::Global) return load_global<Bytes>(from);
  else if constexpr (S == Space::ReadOnly) return load_readonly<Bytes>(from);
  else if constexpr (S == Space::Shared) return load_shared<Bytes>(from);
  else return load_cluster<Bytes>(from);
}

template <Space S, int Bytes>
KT_DEVICE void store_to(void* to, Packet<Bytes> packet) {
  if constexpr (S == Space::Global) store_global(to, packet);
  else if constexpr (S == Space::Shared) store_shared(to, packet);
  else store_cluster(to, packet);
}

template <Space S, int N, class T>
KT_DEVICE Registers<T, N> read_vector(const T* from) {
  Registers<T, N> vector;
  if constexpr (S == Space::Shared && N > 1) load_shared_vector<N>(from, vector.values);
  else unpack<N>(load_from<S, N * sizeof(T)>(from), vector.values);
  return vector;
}

template <Space S, int N, class T>
KT_DEVICE void write_vector(T* to, Registers<T, N> vector) {
  if constexpr (S == Space::Shared && N > 1) store_shared_vector<N>(to, vector.values);
  else store_to<S>(to, pack<N>(vector.values));
}

template <Space S, class T>
KT_DEVICE T read_element(const T* from) {
  if constexpr (S == Space::Local) {
    return *from;
  } else {
    Words<T> words;
    auto* next = reinterpret_cast<const typename Words<T>::Word*>(from);
    for (auto& word : words.values) word = read_vector<S, 1>(next++)[0];
    if constexpr (kSame<T, bool>) return words.values[0] != 0;
    else return bit_cast<T>(words);
  }
}

template <Space S, class T>
KT_DEVICE void write_element(T* to, T value) {
  if constexpr (S == Space::Local) {
    *to = value;
  } else {
    const auto words = bit_cast<Words<T>>(value);
    auto* next = reinterpret_cast<typename Words<T>::Word*>(to);
    for (const auto word : words.values) write_vector<S, 1>(next++, {word});
  }
}

// What a read gives where a check has failed.
template <class T>
KT_DEVICE T zero() { return T{}; }

}  // namespace kt
