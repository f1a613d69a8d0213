// The parts of <type_traits>, <limits>, <utility>, <algorithm> and <array> that device code commonly uses.
// libcu++ has the rest, as <cuda/std/...>.
#pragma once
#include "kt/std/math.h"

namespace std {

template <class T, T Value>
struct integral_constant {
  static constexpr T value = Value;
  constexpr operator T() const { return Value; }
};
template <bool Value> using bool_constant = integral_constant<bool, Value>;
using true_type = bool_constant<true>;
using false_type = bool_constant<false>;

template <bool, class T = void> struct enable_if {};
template <class T> struct enable_if<true, T> { using type = T; };
template <bool B, class T = void> using enable_if_t = typename enable_if<B, T>::type;
template <bool, class T, class> struct conditional { using type = T; };
template <class T, class U> struct conditional<false, T, U> { using type = U; };
template <bool B, class T, class U> using conditional_t = typename conditional<B, T, U>::type;
template <class T> struct remove_cv { using type = T; };
template <class T> struct remove_cv<const T> : remove_cv<T> {};
template <class T> struct remove_cv<volatile T> { using type = T; };
template <class T> struct remove_cv<const volatile T> { using type = T; };
template <class T> using remove_cv_t = typename remove_cv<T>::type;

template <class, class> struct is_same : false_type {};
template <class T> struct is_same<T, T> : true_type {};
template <class T, class U> constexpr bool is_same_v = is_same<T, U>::value;
template <class T, class... Us> constexpr bool kt_is_one_of = (is_same_v<remove_cv_t<T>, Us> || ...);

#define KT_TRAIT(name, ...) \
  template <class T> struct name : bool_constant<__VA_ARGS__> {}; \
  template <class T> constexpr bool name##_v = name<T>::value;
KT_TRAIT(is_floating_point, kt_is_one_of<T, float, double>)
KT_TRAIT(is_unsigned, kt_is_one_of<T, bool, uint8_t, uint16_t, uint32_t, unsigned long, unsigned long long> ||
                          (kt_is_one_of<T, char> && char(-1) > 0))
KT_TRAIT(is_integral, is_unsigned_v<T> || kt_is_one_of<T, char, int8_t, int16_t, int32_t, long, long long>)
KT_TRAIT(is_arithmetic, is_integral_v<T> || is_floating_point_v<T>)
KT_TRAIT(is_signed, is_arithmetic_v<T> && !is_unsigned_v<T>)
KT_TRAIT(is_trivially_copyable, __is_trivially_copyable(T))
#undef KT_TRAIT

template <class T>
struct numeric_limits {
  static_assert(is_integral_v<T>, "numeric_limits knows only the built-in types");
  static constexpr T max() { return is_signed_v<T> ? T(ULLONG_MAX >> (65 - 8 * sizeof(T))) : T(ULLONG_MAX); }
  static constexpr T min() { return is_signed_v<T> ? T(-max() - 1) : T(0); }
  static constexpr T lowest() { return min(); }
};
#define KT_LIMITS(T, prefix) \
  template <> struct numeric_limits<T> { \
    static constexpr T max() { return prefix##_MAX; } \
    static constexpr T min() { return prefix##_MIN; } \
    static constexpr T lowest() { return -prefix##_MAX; } \
    static constexpr T epsilon() { return prefix##_EPSILON; } \
    static constexpr T infinity() { return INFINITY; } \
    static constexpr T quiet_NaN() { return NAN; } \
  };
KT_LIMITS(float, FLT)
KT_LIMITS(double, DBL)
#undef KT_LIMITS

template <class T> constexpr const T& min(const T& a, const T& b) { return b < a ? b : a; }
template <class T> constexpr const T& max(const T& a, const T& b) { return a < b ? b : a; }
template <class T> constexpr const T& clamp(const T& x, const T& low, const T& high) { return min(max(x, low), high); }
template <class T>
constexpr void swap(T& a, T& b) {
  const T first = a;
  a = b;
  b = first;
}

template <class T, class U>
struct pair {
  T first;
  U second;
};

template <class T, size_t N>
struct array {
  T items[N];
  constexpr T& operator[](size_t i) { return items[i]; }
  constexpr const T& operator[](size_t i) const { return items[i]; }
  constexpr size_t size() const { return N; }
  constexpr T* data() { return items; }
  constexpr const T* data() const { return items; }
  constexpr T* begin() { return items; }
  constexpr const T* begin() const { return items; }
  constexpr T* end() { return items + N; }
  constexpr const T* end() const { return items + N; }
};

}  // namespace std
