// Calls of hand-written C++ in which nothing is converted: a type that differs from the declared one does not compile.
#pragma once
#include "kt/ptx/base.cuh"

#ifdef __CUDACC_RTC__
#define KT_OFFSET_OF(Struct, field) __INTADDR__(&((Struct*)0)->field)
#else
#define KT_OFFSET_OF __builtin_offsetof
#endif

struct __half;
struct __nv_bfloat16;
struct __nv_fp8_e4m3;
struct __nv_fp8_e5m2;

namespace kt {

struct float16;
struct bfloat16;
struct float8_e4m3;
struct float8_e5m2;

// kt's name for a type of the same bits and meaning.
template <class T> struct Own { using Type = T; };
template <class T> struct Own<const T> { using Type = typename Own<T>::Type; };
template <class T> struct Own<T*> { using Type = typename Own<T>::Type*; };
template <class T> struct Own<const T*> { using Type = const typename Own<T>::Type*; };
template <> struct Own<long> { using Type = long long; };
template <> struct Own<unsigned long> { using Type = unsigned long long; };
template <> struct Own<char> { using Type = signed char; };
template <> struct Own<::__half> { using Type = float16; };
template <> struct Own<::__nv_bfloat16> { using Type = bfloat16; };
template <> struct Own<::__nv_fp8_e4m3> { using Type = float8_e4m3; };
template <> struct Own<::__nv_fp8_e5m2> { using Type = float8_e5m2; };

template <class Declared, class Actual> struct Same { static constexpr bool kAgree = false; };
template <class T> struct Same<T, T> { static constexpr bool kAgree = true; using Yes = int; };
template <class T> struct Same<T*, const T*> : Same<T, T> {};
template <class Declared, class Actual> using Match = Same<Declared, typename Own<Actual>::Type>;

template <class T> struct Mutable { using Type = T; };
template <class T> struct Mutable<const T> { using Type = T; };

// An argument that becomes a T, and nothing else.
template <class T>
struct Exactly {
  T value;
  template <class U, typename Match<T, U>::Yes = 0>
  KT_DEVICE operator U() const { return bit_cast<typename Mutable<U>::Type>(value); }
};
template <class T>
KT_DEVICE Exactly<T> exactly(T value) { return {value}; }

// An argument through which a function hands back a T, by reference or by pointer.
template <class T>
struct Into {
  T& place;
  template <class U, typename Match<T, U>::Yes = 0, typename Same<U, typename Mutable<U>::Type>::Yes = 0>
  KT_DEVICE operator U&() const { return reinterpret_cast<U&>(place); }
  template <class U, typename Match<T, U>::Yes = 0, typename Same<U, typename Mutable<U>::Type>::Yes = 0>
  KT_DEVICE operator U*() const { return reinterpret_cast<U*>(&place); }
};
template <class T>
KT_DEVICE Into<T> into(T& place) { return {place}; }

template <class> constexpr bool kCompiles = true;

// A template would deduce one of those wrappers as its type, and so win over the overload that was meant.
struct Anything {};
template <class T> KT_DEVICE Into<T> into();  // only for `decltype`, where a lambda may see a variable as const
template <class Call> KT_DEVICE auto takes_anything(const Call& call, int) -> decltype(call(Anything{}), 0L);
template <class Call> KT_DEVICE char takes_anything(const Call&, ...);
#define KT_NOT_DEDUCED(...) \
  { \
    [[maybe_unused]] const auto kt_call = [&](auto kt_any) -> decltype(void(__VA_ARGS__)) {}; \
    static_assert(sizeof(kt::takes_anything(kt_call, 0)) == 1, "a template would deduce the type of kt_any"); \
  } \
  static_assert(true)

// Whether a plain struct has more than `Count` fields, as it can in what its dataclass takes for padding.
struct AnyField { template <class T> KT_DEVICE operator T() const; };
template <class Struct, int Count, class = void, class... Fields>
struct MoreFields : MoreFields<Struct, Count - 1, void, AnyField, Fields...> {};
template <class Struct, class Void, class... Fields>
struct MoreFields<Struct, -1, Void, Fields...> { static constexpr bool kValue = false; };
template <class Struct, class... Fields>
struct MoreFields<Struct, -1, decltype(void(Struct{Fields{}...})), Fields...> {
  static constexpr bool kValue = __is_aggregate(Struct);
};

template <class Declared, class Actual>
KT_DEVICE Declared as_declared(Actual value) {
  static_assert(Match<Declared, Actual>::kAgree, "the C++ type is not the one that Python declares");
  return bit_cast<Declared>(value);
}

template <class Actual, class Declared>
KT_DEVICE void set_field(Actual& field, Declared value) {
  static_assert(Match<Declared, Actual>::kAgree, "the field's C++ type is not the one that Python declares");
  field = bit_cast<Actual>(value);
}

}  // namespace kt
