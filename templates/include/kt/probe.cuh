// Describes C++ types as numbers, which Python reads from the PTX.
#pragma once
#include "kt/foreign.cuh"

struct __half2;
struct __nv_bfloat162;
struct __nv_fp8x2_e4m3;
struct __nv_fp8x4_e4m3;
struct __nv_fp8x2_e5m2;
struct __nv_fp8x4_e5m2;

namespace kt::probe {

enum Kind { kOther = 1, kVoid, kBool, kSigned, kUnsigned, kFloat, kBfloat, kE4m3, kE5m2 };
enum Passing { kValue, kPointer, kConstPointer, kReference };

// `element_bytes` is less than `bytes` for an array, or a vector such as float4.
struct Facts { int kind, element_bytes, bytes, passing, alignment; };  // the last is 0 where no array could lack it

template <class T, bool IsEnum = __is_enum(T), class = void>
struct Describe { static constexpr Facts kFacts{kOther, sizeof(T), sizeof(T), kValue, alignof(T)}; };
template <class T> constexpr Facts kFactsOf = Describe<typename Own<T>::Type>::kFacts;

template <class T> struct Describe<T, true> { static constexpr Facts kFacts = kFactsOf<__underlying_type(T)>; };
template <class T> struct Describe<volatile T, false> : Describe<typename Own<T>::Type> {};
// A pointer to a type that is only declared counts as `void*`.
template <class T, Passing How, class = void>
struct Through { static constexpr Facts kFacts{kVoid, 1, 1, How}; };
template <class T, Passing How>
struct Through<T, How, decltype(void(sizeof(T)))> {
  static constexpr Facts kTo = kFactsOf<T>;
  static constexpr Facts kFacts =
      kTo.passing == kValue ? Facts{kTo.kind, kTo.element_bytes, kTo.bytes, How, kTo.alignment} : Facts{kUnsigned, 8, 8, How};
};
template <class T> struct Describe<T*, false> : Through<T, kPointer> {};
template <class T> struct Describe<const T*, false> : Through<T, kConstPointer> {};
template <class T> struct Describe<T&, false> { static constexpr Facts kFacts{kOther, 8, 8, kReference}; };
template <class T> struct Describe<T&&, false> : Describe<T&> {};
template <class Result, class... Parameters> struct Describe<Result (*)(Parameters...), false> : Describe<int&> {};
template <class T, int Bytes, int Alignment>
struct Several { static constexpr Facts kFacts{kFactsOf<T>.kind, kFactsOf<T>.element_bytes, Bytes, kValue, Alignment}; };
template <class T, decltype(sizeof(0)) N> struct Describe<T[N], false> : Several<T, sizeof(T) * N, alignof(T)> {};

#define KT_SCALAR(T, kind, bytes) \
  template <> struct Describe<T> { static constexpr Facts kFacts{kind, bytes, bytes, kValue}; };
#define KT_VECTOR(T) template <> struct Describe<T> : Several<decltype(T::x), sizeof(T), alignof(T)> {};
#define KT_PACKED(T, Element, bytes) template <> struct Describe<T> : Several<Element, bytes, bytes> {};
#define KT_VECTORS(name) KT_VECTOR(name##1) KT_VECTOR(name##2) KT_VECTOR(name##3) KT_VECTOR(name##4)
#define KT_NUMBER(T, name, kind) KT_SCALAR(T, kind, sizeof(T)) KT_VECTORS(name)
KT_SCALAR(void, kVoid, 1) KT_SCALAR(bool, kBool, 1) KT_SCALAR(float16, kFloat, 2) KT_SCALAR(bfloat16, kBfloat, 2)
KT_SCALAR(float8_e4m3, kE4m3, 1) KT_SCALAR(float8_e5m2, kE5m2, 1)
KT_SCALAR(long long, kSigned, 8) KT_SCALAR(unsigned long long, kUnsigned, 8) KT_SCALAR(double, kFloat, 8)
KT_NUMBER(signed char, char, kSigned) KT_NUMBER(unsigned char, uchar, kUnsigned) KT_NUMBER(short, short, kSigned)
KT_NUMBER(unsigned short, ushort, kUnsigned) KT_NUMBER(int, int, kSigned) KT_NUMBER(unsigned, uint, kUnsigned)
KT_NUMBER(float, float, kFloat)
KT_PACKED(::__half2, float16, 4) KT_PACKED(::__nv_bfloat162, bfloat16, 4)
KT_PACKED(::__nv_fp8x2_e4m3, float8_e4m3, 2) KT_PACKED(::__nv_fp8x4_e4m3, float8_e4m3, 4)
KT_PACKED(::__nv_fp8x2_e5m2, float8_e5m2, 2) KT_PACKED(::__nv_fp8x4_e5m2, float8_e5m2, 4)
#pragma nv_diagnostic push
#pragma nv_diag_suppress 1215, 1444  // CUDA 13 deprecates the vectors of 32 bytes, for those that name their alignment
#if __CUDACC_VER_MAJOR__ >= 13
#define KT_WIDE(name) KT_VECTORS(name) KT_VECTOR(name##4_16a) KT_VECTOR(name##4_32a)
#else
#define KT_WIDE KT_VECTORS
#endif
KT_WIDE(long) KT_WIDE(ulong) KT_WIDE(longlong) KT_WIDE(ulonglong) KT_WIDE(double)
#pragma nv_diagnostic pop
#undef KT_WIDE
#undef KT_PACKED
#undef KT_VECTORS
#undef KT_SCALAR
#undef KT_VECTOR
#undef KT_NUMBER

template <int Count> struct List { Facts items[Count + 1]; };  // the last is all zeros

template <class... Parameters>
constexpr List<sizeof...(Parameters)> parameters(void (*)(Parameters...)) { return {{kFactsOf<Parameters>...}}; }

// What a variable is an array of, at any depth. A pointer is the number that it holds.
template <class T> struct Item { using Type = T; };
template <class T> struct Item<T*> { using Type = unsigned long long; };
template <class T, decltype(sizeof(0)) N> struct Item<T[N]> : Item<T> {};

// It describes a pointer to the variable, which tells whether that is const.
template <class T>
constexpr List<1> variable(volatile T*, Passing how = kPointer) {
  constexpr Facts kItem = kFactsOf<typename Item<T>::Type>;
  return {{{kItem.kind, kItem.element_bytes, sizeof(T), how}}};
}

template <class T>
constexpr List<1> variable(const volatile T* address) { return variable(const_cast<T*>(address), kConstPointer); }

template <int Place, class First, class... Rest> struct Nth : Nth<Place - 1, Rest...> {};
template <class First, class... Rest> struct Nth<0, First, Rest...> { using Type = First; };
template <int Place, class... Parameters> typename Nth<Place, Parameters...>::Type parameter(void (*)(Parameters...));

// Members inside a struct. An item of an array is an lvalue, whose reference is not part of its type.
template <class T> struct Unreferenced { using Type = T; };
template <class T> struct Unreferenced<T&> { using Type = T; };
template <class T> using Plain = typename Unreferenced<T>::Type;
struct Member { int offset; Facts facts; };
template <int Count> struct Members { Member items[Count + 1]; };
#define KT_MEMBER(Struct, path) \
  {int(KT_OFFSET_OF(Struct, path)), kt::probe::kFactsOf<kt::probe::Plain<decltype(((Struct*)0)->path)>>}

}  // namespace kt::probe
