// Several tiles that are scanned, reduced or sorted together, as one tile of tuples.
#pragma once
#include "kt/ptx/memory.cuh"
#include "kt/tile.cuh"

namespace kt {

template <class... Ts>
struct Tuple {};
template <class T, class... Rest>
struct Tuple<T, Rest...> {
  T first;
  Tuple<Rest...> rest;
};

KT_DEVICE Tuple<> tuple() { return {}; }
template <class T, class... Rest>
KT_DEVICE Tuple<T, Rest...> tuple(T first, Rest... rest) { return {first, tuple(rest...)}; }

template <int K, class... Ts>
KT_DEVICE auto get(Tuple<Ts...> items) {
  if constexpr (K == 0) return items.first;
  else return get<K - 1>(items.rest);
}

template <class L, class... Parts>
KT_DEVICE auto zip(const Parts&... parts) {
  Tile<decltype(tuple(*elements(parts)...)), L> tuples;
  #pragma unroll
  for (int i = 0; i < L::kRegisters; ++i) elements(tuples)[i] = tuple(elements(parts)[i]...);
  return tuples;
}

// The tile of the tuples' K-th items.
template <class L, int K, class Part>
KT_DEVICE auto unzip(const Part& tuples) {
  Tile<decltype(get<K>(*elements(tuples))), L> part;
  #pragma unroll
  for (int i = 0; i < L::kRegisters; ++i) elements(part)[i] = get<K>(elements(tuples)[i]);
  return part;
}

// Calls a function of two elements. Tuples are spread: the items of `a` come first, then those of `b`.
template <class Function, class T>
KT_DEVICE auto call(Function function, T a, T b) { return function(a, b); }

template <int... K, class Function, class... Ts>
KT_DEVICE auto call(Function function, Tuple<Ts...> a, Tuple<Ts...> b) {
  if constexpr (sizeof...(K) < sizeof...(Ts)) return call<K..., sizeof...(K)>(function, a, b);
  else return function(get<K>(a)..., get<K>(b)...);
}

// An element or a tuple of them goes through shared memory in whole words, `stride` apart.
template <class T>
struct Carrier {
  static constexpr int kWords = (sizeof(T) + 3) / 4;

  static KT_DEVICE T shuffle(T value, int mask) { return shuffle_xor(value, mask); }

  static KT_DEVICE void store(unsigned* to, int stride, T value) {
    const auto packet = pack<1>(&value);
    #pragma unroll
    for (int k = 0; k < kWords; ++k) store_shared(to + k * stride, Packet<4>{{packet.words[k]}});
  }

  static KT_DEVICE T load(const unsigned* from, int stride) {
    Packet<sizeof(T)> packet;
    #pragma unroll
    for (int k = 0; k < kWords; ++k) packet.words[k] = load_shared<4>(from + k * stride).words[0];
    T value;
    unpack<1>(packet, &value);
    return value;
  }
};

template <>
struct Carrier<Tuple<>> {
  static constexpr int kWords = 0;
  static KT_DEVICE Tuple<> shuffle(Tuple<>, int) { return {}; }
  static KT_DEVICE void store(unsigned*, int, Tuple<>) {}
  static KT_DEVICE Tuple<> load(const unsigned*, int) { return {}; }
};

template <class T, class... Ts>
struct Carrier<Tuple<T, Ts...>> {
  using First = Carrier<T>;
  using Rest = Carrier<Tuple<Ts...>>;
  static constexpr int kWords = First::kWords + Rest::kWords;

  static KT_DEVICE Tuple<T, Ts...> shuffle(Tuple<T, Ts...> items, int mask) {
    return {First::shuffle(items.first, mask), Rest::shuffle(items.rest, mask)};
  }

  static KT_DEVICE void store(unsigned* to, int stride, Tuple<T, Ts...> items) {
    First::store(to, stride, items.first);
    Rest::store(to + First::kWords * stride, stride, items.rest);
  }

  static KT_DEVICE Tuple<T, Ts...> load(const unsigned* from, int stride) {
    return {First::load(from, stride), Rest::load(from + First::kWords * stride, stride)};
  }
};

}  // namespace kt
