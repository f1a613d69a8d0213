// A warp stores 1, 2 or 4 matrices of 8 rows of 16 bytes to shared memory, on sm_90 and later.
#ifndef KT_PTX_STMATRIX_CUH_
#define KT_PTX_STMATRIX_CUH_
#include "thread.cuh"

#define KT_STMATRIX(trans)                                                                   \
  if constexpr (Count == 1)                                                                  \
    asm volatile("stmatrix.sync.aligned.m8n8.x1" trans ".shared.b16 [%0], {%1};"             \
                 ::"r"(address), "r"(from[0]) : "memory");                                   \
  if constexpr (Count == 2)                                                                  \
    asm volatile("stmatrix.sync.aligned.m8n8.x2" trans ".shared.b16 [%0], {%1, %2};"         \
                 ::"r"(address), "r"(from[0]), "r"(from[1]) : "memory");                     \
  if constexpr (Count == 4)                                                                  \
    asm volatile("stmatrix.sync.aligned.m8n8.x4" trans ".shared.b16 [%0], {%1, %2, %3, %4};" \
                 ::"r"(address), "r"(from[0]), "r"(from[1]), "r"(from[2]), "r"(from[3]) : "memory");

namespace kt {

// Lane 8 * m + r points at row r of matrix m. Each lane gives, in from[m], word lane % 4 of row lane / 4.
// `Transposed` then transposes each matrix as 8 x 8 elements of 16 bits.
template <int Count, bool Transposed = false>
KT_DEVICE void stmatrix(void* row, const unsigned* from) {
  static_assert(Count == 1 || Count == 2 || Count == 4, "stmatrix stores 1, 2 or 4 matrices");
  const unsigned address = shared_address(row);
  if constexpr (Transposed) { KT_STMATRIX(".trans") } else { KT_STMATRIX("") }
}

}  // namespace kt

#undef KT_STMATRIX

#endif  // KT_PTX_STMATRIX_CUH_
