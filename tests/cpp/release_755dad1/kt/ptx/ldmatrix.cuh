// A warp loads 1, 2 or 4 matrices of 8 rows of 16 bytes from shared memory.
#ifndef KT_PTX_LDMATRIX_CUH_
#define KT_PTX_LDMATRIX_CUH_
#include "thread.cuh"

#define KT_LDMATRIX(trans)                                                                   \
  if constexpr (Count == 1)                                                                  \
    asm volatile("ldmatrix.sync.aligned.m8n8.x1" trans ".shared.b16 {%0}, [%1];"             \
                 : "=r"(to[0]) : "r"(address) : "memory");                                   \
  if constexpr (Count == 2)                                                                  \
    asm volatile("ldmatrix.sync.aligned.m8n8.x2" trans ".shared.b16 {%0, %1}, [%2];"         \
                 : "=r"(to[0]), "=r"(to[1]) : "r"(address) : "memory");                      \
  if constexpr (Count == 4)                                                                  \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" trans ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(address) : "memory");

namespace kt {

// Lane 8 * m + r points at row r of matrix m; on sm_75 the other lanes too need a valid address. Each lane gets, in
// to[m], word lane % 4 of row lane / 4. `Transposed` first transposes each matrix as 8 x 8 elements of 16 bits.
template <int Count, bool Transposed = false>
KT_DEVICE void ldmatrix(unsigned* to, const void* row) {
  static_assert(Count == 1 || Count == 2 || Count == 4, "ldmatrix loads 1, 2 or 4 matrices");
  const unsigned address = shared_address(row);
  if constexpr (Transposed) { KT_LDMATRIX(".trans") } else { KT_LDMATRIX("") }
}

}  // namespace kt

#undef KT_LDMATRIX

#endif  // KT_PTX_LDMATRIX_CUH_
