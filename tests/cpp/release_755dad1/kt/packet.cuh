// The bits that one thread moves in one access, and their conversion to and from elements.
#ifndef KT_PACKET_CUH_
#define KT_PACKET_CUH_
#include "ptx/base.cuh"

namespace kt {

// The first element is in the low bits of the first word.
template <int Bytes>
struct Packet {
  unsigned words[(Bytes + 3) / 4];
};

template <int N, class T>
KT_DEVICE Packet<N * sizeof(T)> pack(const T* values) {
  Packet<N * sizeof(T)> packet = {};
  #pragma unroll
  for (int i = 0; i < N; ++i) {
    if constexpr (sizeof(T) == 1) {
      packet.words[i / 4] |= unsigned(bit_cast<unsigned char>(values[i])) << i % 4 * 8;
    } else if constexpr (sizeof(T) == 2) {
      packet.words[i / 2] |= unsigned(bit_cast<unsigned short>(values[i])) << i % 2 * 16;
    } else if constexpr (sizeof(T) == 4) {
      packet.words[i] = bit_cast<unsigned>(values[i]);
    } else {
      const auto bits = bit_cast<unsigned long long>(values[i]);
      packet.words[2 * i] = unsigned(bits);
      packet.words[2 * i + 1] = unsigned(bits >> 32);
    }
  }
  return packet;
}

template <class T>
KT_DEVICE void set_from_byte(T& value, unsigned char byte) { value = bit_cast<T>(byte); }
KT_DEVICE void set_from_byte(bool& value, unsigned char byte) { value = byte != 0; }

template <int N, class T>
KT_DEVICE void unpack(Packet<N * sizeof(T)> packet, T* values) {
  #pragma unroll
  for (int i = 0; i < N; ++i) {
    if constexpr (sizeof(T) == 1) {
      set_from_byte(values[i], static_cast<unsigned char>(packet.words[i / 4] >> i % 4 * 8));
    } else if constexpr (sizeof(T) == 2) {
      values[i] = bit_cast<T>(static_cast<unsigned short>(packet.words[i / 2] >> i % 2 * 16));
    } else if constexpr (sizeof(T) == 4) {
      values[i] = bit_cast<T>(packet.words[i]);
    } else {
      values[i] = bit_cast<T>(packet.words[2 * i] | static_cast<unsigned long long>(packet.words[2 * i + 1]) << 32);
    }
  }
}

}  // namespace kt

#endif  // KT_PACKET_CUH_
