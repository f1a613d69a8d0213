// Host twin: the rarer functions of CUDA's math library, and its intrinsics. The fast forms are accurate here.
#pragma once
#include "kt/ptx/cvt_integer.cuh"
#include "kt/ptx/math.cuh"
#include "kt/rounding_mode.cuh"

#pragma GCC visibility push(default)
extern "C" {
double round(double) noexcept;
double logb(double) noexcept;
double fdim(double, double) noexcept;
double jn(int, double) noexcept;
double yn(int, double) noexcept;
}
#pragma GCC visibility pop

namespace kt::twins {

constexpr double kPi = 3.141592653589793, kSqrt2 = 1.4142135623730951, kInf = __builtin_huge_val();

// The point at which a test that holds from there on starts to hold.
template <class Test>
KT_DEVICE double bisect(double low, double high, Test is_past) {
  for (double middle; middle = (low + high) / 2, middle != low && middle != high;) {
    (is_past(middle) ? high : low) = middle;
  }
  return high;
}

// The power series of the modified Bessel function of order 0 or 1. All its terms have one sign.
KT_DEVICE double bessel_i(int order, double x) {
  double sum = 0, term = order ? x / 2 : 1;
  for (int k = 1; sum + term != sum && sum == sum; ++k) sum += term, term *= x * x / (4.0 * k * (k + order));
  return sum;
}

// Rounds to nearest, and then steps to a neighbour if that lies on the wrong side.
template <class To, Rounding R, class From>
KT_DEVICE To to_float(From x) {
  const To nearest = To(x);
  const long double exact = x;
  const bool down = R == Rounding::RM || (R == Rounding::RZ && exact > 0);
  if (R == Rounding::RN || !(down ? nearest > exact : nearest < exact)) return nearest;
  if constexpr (sizeof(To) == 4) return nextafterf(nearest, down ? -kInf : kInf);
  else return nextafter(nearest, down ? -kInf : kInf);
}

// NaN gives the top bit alone, except from a float to 32 bits.
template <class To, Rounding R, class From>
KT_DEVICE To to_integer(From x) {
  if (x != x && sizeof(To) + sizeof(From) > 8) return To(1ull << (8 * sizeof(To) - 1));
  return cvt_integer<To>(R == Rounding::RN ? rint(x) : R == Rounding::RM ? floor(x) : R == Rounding::RP ? ceil(x) : x);
}

// The length of a vector, with no overflow on the way.
template <class... Floats>
KT_DEVICE double length(Floats... sides) {
  double result = 0;
  return ((result = hypot(result, sides)), ...);
}

}  // namespace kt::twins

// A function of doubles, and its form for floats, which rounds that once.
#define KT_FLOAT_FORM(name) template <class... Operands> inline float name##f(Operands... x) { return name(x...); }
#define KT_BOTH(name, parameters, ...)                                                       \
  static inline double name parameters { using namespace kt::twins; return __VA_ARGS__; }  \
  KT_FLOAT_FORM(name)

KT_FLOAT_FORM(round) KT_FLOAT_FORM(logb) KT_FLOAT_FORM(fdim) KT_FLOAT_FORM(jn) KT_FLOAT_FORM(yn)
KT_BOTH(exp10, (double x), pow(10, x))
KT_BOTH(rcbrt, (double x), 1 / cbrt(x))
KT_BOTH(sinpi, (double x), x == rint(x) && x - x == 0 ? 0 * x : sin(kPi * remainder(x, 1)) * (fmod(rint(x), 2) ? -1 : 1))
KT_BOTH(cospi, (double x), sinpi(0.5 - fabs(remainder(x, 2))))
KT_BOTH(rhypot, (double x, double y), 1 / hypot(x, y))
KT_BOTH(norm3d, (double x, double y, double z), length(x, y, z))
KT_BOTH(rnorm3d, (double x, double y, double z), 1 / length(x, y, z))
KT_BOTH(norm4d, (double x, double y, double z, double w), length(x, y, z, w))
KT_BOTH(rnorm4d, (double x, double y, double z, double w), 1 / length(x, y, z, w))
KT_BOTH(j0, (double x), jn(0, x))
KT_BOTH(j1, (double x), jn(1, x))
KT_BOTH(y0, (double x), yn(0, x))
KT_BOTH(y1, (double x), yn(1, x))
KT_BOTH(cyl_bessel_i0, (double x), bessel_i(0, x))
KT_BOTH(cyl_bessel_i1, (double x), bessel_i(1, x))
KT_BOTH(normcdf, (double x), erfc(-x / kSqrt2) / 2)
KT_BOTH(erfcinv, (double y),
        y > 1 && y <= 2 ? -erfcinv(2 - y) : y == 0 ? kInf : y == 1 ? 0 : !(y > 0 && y < 1) ? __builtin_nan("")
        : bisect(0, 28, [y](double x) { return y < 0.5 ? erfc(x) <= y : erf(x) >= 1 - y; }))
KT_BOTH(erfinv, (double y),
        y == 0 ? y : copysign(fabs(y) < 0.5 ? bisect(0, 1, [y](double x) { return erf(x) >= fabs(y); })
                                            : erfcinv(1 - fabs(y)), y))
KT_BOTH(normcdfinv, (double y), -kSqrt2 * erfcinv(2 * y))

// Past the range of erfc, by its asymptotic series.
static inline double erfcx(double x) {
  if (!(x > 25)) return x < -27 ? kt::twins::kInf : exp(x * x) * erfc(x) * (1 + fma(x, x, -(x * x)));
  double sum = 0, term = 1;
  for (int k = 1; k < 20; k += 2) sum += term, term *= -k / (2 * x * x);
  return sum / x / sqrt(kt::twins::kPi);
}
KT_FLOAT_FORM(erfcx)

static inline int ilogb(double x) { return x != x ? -2147483647 - 1 : kt::cvt_integer<int>(logb(x)); }
static inline int ilogbf(float x) { return ilogb(x); }

// The C library has functions of these names, which the host compiler may know.
#define __sinf sinf
#define __cosf cosf
#define __tanf tanf
#define __expf expf
#define __exp10f exp10f
#define __logf logf
#define __log2f log2f
#define __log10f log10f
#define __powf powf
#define __frsqrt_rn rsqrtf
inline float __fdividef(float x, float y) { return x / y; }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }

#define KT_CONVERSION(name, convert, From, To, mode, R) \
  inline To __##name##_##mode(From x) { return kt::twins::convert<To, kt::Rounding::R>(x); }
#define KT_ARITHMETIC(name, operation, Float, parameters, mode, R, ...) \
  inline Float __##name##_##mode parameters {                           \
    return kt::host::calculate(kt::host::Operation::operation, int(kt::Rounding::R), false, __VA_ARGS__); \
  }
#define KT_OF_FLOAT(Float, name, f, fma_name, mode, R)                                      \
  KT_CONVERSION(name##2int, to_integer, Float, int, mode, R)                                \
  KT_CONVERSION(name##2uint, to_integer, Float, unsigned, mode, R)                          \
  KT_CONVERSION(name##2ll, to_integer, Float, long long, mode, R)                           \
  KT_CONVERSION(name##2ull, to_integer, Float, unsigned long long, mode, R)                 \
  KT_CONVERSION(int2##name, to_float, int, Float, mode, R)                                  \
  KT_CONVERSION(uint2##name, to_float, unsigned, Float, mode, R)                            \
  KT_CONVERSION(ll2##name, to_float, long long, Float, mode, R)                             \
  KT_CONVERSION(ull2##name, to_float, unsigned long long, Float, mode, R)                   \
  KT_ARITHMETIC(f##add, add, Float, (Float a, Float b), mode, R, a, b)                      \
  KT_ARITHMETIC(f##sub, sub, Float, (Float a, Float b), mode, R, a, b)                      \
  KT_ARITHMETIC(f##mul, mul, Float, (Float a, Float b), mode, R, a, b)                      \
  KT_ARITHMETIC(f##div, div, Float, (Float a, Float b), mode, R, a, b)                      \
  KT_ARITHMETIC(f##rcp, div, Float, (Float a), mode, R, Float(1), a)                        \
  KT_ARITHMETIC(f##sqrt, sqrt, Float, (Float a), mode, R, a, a)                             \
  KT_ARITHMETIC(fma_name, fma, Float, (Float a, Float b, Float c), mode, R, a, b, c)
#define KT_MODE(mode, R)                        \
  KT_OF_FLOAT(float, float, f, fmaf, mode, R)   \
  KT_OF_FLOAT(double, double, d, fma, mode, R)  \
  KT_CONVERSION(double2float, to_float, double, float, mode, R)

KT_MODE(rn, RN) KT_MODE(rz, RZ) KT_MODE(rd, RM) KT_MODE(ru, RP)

#undef KT_FLOAT_FORM
#undef KT_BOTH
#undef KT_CONVERSION
#undef KT_ARITHMETIC
#undef KT_OF_FLOAT
#undef KT_MODE

inline long long llrint(double x) { return __double2ll_rn(x); }
inline long long llround(double x) { return __double2ll_rz(round(x)); }
inline long long llrintf(float x) { return llrint(x); }
inline long long llroundf(float x) { return llround(x); }

inline int __double2loint(double x) { return int(kt::bit_cast<long long>(x)); }
inline int __double2hiint(double x) { return int(kt::bit_cast<long long>(x) >> 32); }
inline double __hiloint2double(int high, int low) { return kt::bit_cast<double>(1ull * high << 32 | unsigned(low)); }

inline unsigned __umul24(unsigned a, unsigned b) { return (a & 0xFFFFFF) * (b & 0xFFFFFF); }
inline int __mul24(int a, int b) { return int(1ll * (int(unsigned(a) << 8) >> 8) * (int(unsigned(b) << 8) >> 8)); }
inline unsigned __usad(unsigned a, unsigned b, unsigned c) { return (a < b ? b - a : a - b) + c; }
inline unsigned __sad(int a, int b, unsigned c) { return (a < b ? unsigned(b) - a : unsigned(a) - b) + c; }
inline int __hadd(int a, int b) { return (1ll * a + b) >> 1; }
inline int __rhadd(int a, int b) { return (1ll * a + b + 1) >> 1; }
inline unsigned __uhadd(unsigned a, unsigned b) { return (1ll * a + b) >> 1; }
inline unsigned __urhadd(unsigned a, unsigned b) { return (1ll * a + b + 1) >> 1; }

namespace kt {

KT_DEVICE double rcp64h(double x) {
  return __hiloint2double(__double2hiint(1 / __hiloint2double(__double2hiint(x), 0)), 0);
}

// The model has no SMs, and no time passes in it.
KT_DEVICE int smid() { return 0; }
KT_DEVICE long long globaltimer() { return 0; }

}  // namespace kt
