// What an atomic operation does, how it is ordered, and among which threads.
#ifndef KT_MEMORY_ORDER_CUH_
#define KT_MEMORY_ORDER_CUH_

namespace kt {

enum class Atomic { Add, Min, Max, And, Or, Xor, Exchange, CompareExchange, Load, Store };
enum class Order { Relaxed, Acquire, Release, AcqRel };
enum class Scope { Block, Cluster, Device, System };

struct float16;
struct bfloat16;

template <class A, class B> constexpr bool kSame = false;
template <class A> constexpr bool kSame<A, A> = true;

}  // namespace kt

#endif  // KT_MEMORY_ORDER_CUH_
