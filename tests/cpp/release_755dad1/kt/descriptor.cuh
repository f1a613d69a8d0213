// How wgmma is told where an operand lies in shared memory.
//
// An operand is made of atoms: 8 rows of S bytes, swizzled as TMA does it, and aligned to their size. A row runs along
// the operand's major axis. Before the swizzle, with `mn` the index along M or N and `e` the bytes in an element:
//   Major::K    start + mn / 8 * stride_bytes + mn % 8 * S + k * e
//   Major::MN   start + k / 8 * stride_bytes + k % 8 * S + mn * e / S * leading_bytes + mn * e % S
// So `stride_bytes` leads to the next 8 rows, and `leading_bytes` to the next S bytes along M or N, which is the next
// TMA box. Major::K ignores `leading_bytes`, since one instruction reads only 32 bytes along K.
//
// The next step along K is 32 bytes on for Major::K, until the row ends, and 16 rows on for Major::MN.
#ifndef KT_DESCRIPTOR_CUH_
#define KT_DESCRIPTOR_CUH_
#include "ptx/thread.cuh"

namespace kt {

// The axis along which an operand is contiguous. Only 16-bit types can be Major::MN.
enum class Major { K, MN };

struct Descriptor {
  unsigned low, high;

  // The same layout, starting `bytes` further on.
  KT_DEVICE Descriptor operator+(int bytes) const { return {low + (bytes >> 4), high}; }
  KT_DEVICE unsigned long long bits() const { return static_cast<unsigned long long>(high) << 32 | low; }
};

template <int S>
KT_DEVICE Descriptor descriptor(const void* start, unsigned leading_bytes = 16, unsigned stride_bytes = 8 * S) {
  static_assert(S == 32 || S == 64 || S == 128, "the swizzle has 32, 64 or 128 bytes");
  constexpr unsigned kSwizzleCode = S == 128 ? 1 : S == 64 ? 2 : 3;
  return {leading_bytes >> 4 << 16 | (shared_address(start) & 0x3FFFF) >> 4, kSwizzleCode << 30 | stride_bytes >> 4};
}

}  // namespace kt

#endif  // KT_DESCRIPTOR_CUH_
