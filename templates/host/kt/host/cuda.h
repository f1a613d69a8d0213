// What hand-written CUDA C++ expects to find without including anything, as far as the CPU back end models it.
#pragma once
#include "kt/ptx/debug.cuh"
#include "kt/ptx/math.cuh"
#include "kt/ptx/thread.cuh"

#define __constant__
#define __noinline__
#define __inline__ inline
#define offsetof __builtin_offsetof
#define assert(condition) ((condition) ? void() : kt::fail(#condition, __FILE__, __LINE__))

typedef decltype(sizeof(0)) size_t;
constexpr int warpSize = 32;

#pragma GCC visibility push(default)
extern "C" {
void* memcpy(void*, const void*, size_t) noexcept;
void* memset(void*, int, size_t) noexcept;
void sincosf(float, float*, float*) noexcept;
float roundf(float) noexcept;
double round(double) noexcept;
long lrint(double) noexcept;
long lround(double) noexcept;
long long llround(double) noexcept;
}
#pragma GCC visibility pop

template <class... Arguments>
int printf(const char* format, Arguments... arguments) { return dprintf(1, format, arguments..., 0); }

// ---- Shared memory. The program's own comes first, and each `__shared__` variable gets its place at load time.

namespace kt::host {

inline unsigned take_static_shared(unsigned bytes, unsigned alignment) {
  static unsigned end = KT_STATIC_START;
  end = (end + alignment - 1) / alignment * alignment + bytes;
  return end - bytes;
}
template <class T> inline const unsigned kStaticOffset = take_static_shared(sizeof(T), alignof(T));

template <class T>
T& static_shared() {
  return *reinterpret_cast<T*>(static_cast<char*>(shared_memory(kStaticOffset<T> + sizeof(T), 16)) + kStaticOffset<T>);
}
template <class T>
T& dynamic_shared() { return *static_cast<T*>(shared_memory(0, alignof(T))); }

template <class T>
T exchange_with(unsigned mask, T value, int lane) {
  unsigned long long bits = 0;
  memcpy(&bits, &value, sizeof(T));
  bits = shuffle_among(mask, bits, lane);
  memcpy(&value, &bits, sizeof(T));
  return value;
}

template <class T, class Update>
T update(T* address, Update function) {
  unsigned long long bits = begin_atomic(address, sizeof(T));
  T old;
  memcpy(&old, &bits, sizeof(T));
  const T next = function(old);
  memcpy(&bits, &next, sizeof(T));
  end_atomic(address, sizeof(T), Atomic::update, bits, bits, Order::relaxed, Scope::device);
  return old;
}

}  // namespace kt::host

// ---- Threads

inline void __syncthreads() { kt::host::sync_block(); }
inline void __syncwarp(unsigned mask = ~0u) { kt::host::sync_lanes(mask); }
inline void __threadfence() { kt::host::fence(kt::host::Scope::device); }
inline void __threadfence_block() { kt::host::fence(kt::host::Scope::block); }
inline unsigned __ballot_sync(unsigned mask, int vote) { return kt::host::ballot(mask, vote); }
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }

#define KT_SHUFFLE(name, source) \
  template <class T> \
  T name(unsigned mask, T value, int n, int width = 32) { \
    const int lane = kt::host::lane(), place = lane % width; \
    return kt::host::exchange_with(mask, value, source); \
  }
KT_SHUFFLE(__shfl_sync, lane - place + (n & (width - 1)))
KT_SHUFFLE(__shfl_up_sync, place >= n ? lane - n : lane)
KT_SHUFFLE(__shfl_down_sync, place + n < width ? lane + n : lane)
KT_SHUFFLE(__shfl_xor_sync, (lane ^ n) < lane - place + width ? lane ^ n : lane)
#undef KT_SHUFFLE

#define KT_ATOMIC(name, result) \
  template <class T, class U> \
  T name(T* address, U operand) { return kt::host::update(address, [x = T(operand)](T old) { return T(result); }); }
KT_ATOMIC(atomicAdd, old + x) KT_ATOMIC(atomicSub, old - x) KT_ATOMIC(atomicExch, x)
KT_ATOMIC(atomicMin, x < old ? x : old) KT_ATOMIC(atomicMax, x > old ? x : old)
KT_ATOMIC(atomicAnd, old & x) KT_ATOMIC(atomicOr, old | x) KT_ATOMIC(atomicXor, old ^ x)
KT_ATOMIC(atomicInc, old >= x ? 0 : old + 1)
#undef KT_ATOMIC
template <class T, class U, class V>
T atomicCAS(T* address, U expected, V x) {
  return kt::host::update(address, [=](T old) { return old == T(expected) ? T(x) : old; });
}

// ---- Numbers

#define KT_FLOAT(name) inline float name(float x) { return name##f(x); }
KT_FLOAT(exp) KT_FLOAT(exp2) KT_FLOAT(expm1) KT_FLOAT(log) KT_FLOAT(log2) KT_FLOAT(log10) KT_FLOAT(log1p) KT_FLOAT(sin)
KT_FLOAT(cos) KT_FLOAT(tan) KT_FLOAT(asin) KT_FLOAT(acos) KT_FLOAT(atan) KT_FLOAT(sinh) KT_FLOAT(cosh) KT_FLOAT(tanh)
KT_FLOAT(asinh) KT_FLOAT(acosh) KT_FLOAT(atanh) KT_FLOAT(sqrt) KT_FLOAT(rsqrt) KT_FLOAT(cbrt) KT_FLOAT(erf)
KT_FLOAT(erfc) KT_FLOAT(floor) KT_FLOAT(ceil) KT_FLOAT(trunc) KT_FLOAT(rint) KT_FLOAT(round) KT_FLOAT(fabs)
KT_FLOAT(lgamma) KT_FLOAT(tgamma)
#undef KT_FLOAT
#define KT_FLOAT(name) inline float name(float x, float y) { return name##f(x, y); }
KT_FLOAT(pow) KT_FLOAT(atan2) KT_FLOAT(hypot) KT_FLOAT(fmod) KT_FLOAT(copysign) KT_FLOAT(fmax) KT_FLOAT(fmin)
KT_FLOAT(nextafter) KT_FLOAT(remainder)
#undef KT_FLOAT
inline float frexp(float x, int* exponent) { return frexpf(x, exponent); }
inline float ldexp(float x, int exponent) { return ldexpf(x, exponent); }
inline float modf(float x, float* whole) { return modff(x, whole); }
inline float fma(float x, float y, float z) { return fmaf(x, y, z); }

// The C library has its own `__expf` and the like, so these are macros.
#define __expf expf
#define __logf logf
#define __sinf sinf
#define __cosf cosf
#define __powf powf
inline float __fdividef(float x, float y) { return x / y; }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }

template <class T> bool isnan(T x) { return __builtin_isnan(x); }
template <class T> bool isinf(T x) { return __builtin_isinf(x); }
template <class T> bool isfinite(T x) { return __builtin_isfinite(x); }
template <class T> bool signbit(T x) { return __builtin_signbit(x); }
template <class T> auto abs(T x) -> decltype(+x) { return x > 0 ? x : 0 - x; }
template <class T, class U> auto min(T a, U b) { return a < b || b != b ? +a : +b; }
template <class T, class U> auto max(T a, U b) { return a > b || b != b ? +a : +b; }
template <class T> T __ldg(const T* address) { return *address; }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return 1ull * a * b >> 32; }
inline int __float_as_int(float x) { return kt::bit_cast<int>(x); }
inline unsigned __float_as_uint(float x) { return kt::bit_cast<unsigned>(x); }
inline float __int_as_float(int x) { return kt::bit_cast<float>(x); }
inline float __uint_as_float(unsigned x) { return kt::bit_cast<float>(x); }

#define KT_VECTORS(name, T) \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; }; \
  struct name##3 { T x, y, z; }; \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; }; \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; } \
  inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; } \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
KT_VECTORS(char, signed char) KT_VECTORS(uchar, unsigned char) KT_VECTORS(short, short)
KT_VECTORS(ushort, unsigned short) KT_VECTORS(int, int) KT_VECTORS(uint, unsigned) KT_VECTORS(float, float)
KT_VECTORS(double, double)
#undef KT_VECTORS

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  constexpr dim3(kt::host::Dim3 index) : dim3(index.x, index.y, index.z) {}
};

namespace kt::host {
struct Absent {};
inline void* address_of(Absent*) { return nullptr; }
inline void* address_of(const volatile void* variable) { return const_cast<void*>(variable); }
}  // namespace kt::host

// Defines the function by which kt.set_constant finds `::name`. It gives null if the variable lies in a namespace.
#define KT_FINDER(name)                            \
  namespace kt_absent { ::kt::host::Absent name; } \
  using namespace kt_absent;                       \
  extern "C" void* kt_find_##name() { return ::kt::host::address_of(&::name); }
