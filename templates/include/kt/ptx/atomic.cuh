// Relaxed atomic instructions on generic addresses, and the fence that orders them.
#pragma once
#include "kt/memory_order.cuh"
#include "kt/packet.cuh"

#if __CUDA_ARCH__ >= 900
#define KT_CLUSTER ".cluster"
#else
#define KT_CLUSTER ".cta"  // a cluster is one block
#endif

// One instruction, with the scope S between the two parts of its text.
#define KT_SCOPED(head, tail, ...)                                                    \
  {                                                                                   \
    if constexpr (S == Scope::Block) asm volatile(head ".cta" tail __VA_ARGS__);      \
    if constexpr (S == Scope::Cluster) asm volatile(head KT_CLUSTER tail __VA_ARGS__); \
    if constexpr (S == Scope::Device) asm volatile(head ".gpu" tail __VA_ARGS__);     \
    if constexpr (S == Scope::System) asm volatile(head ".sys" tail __VA_ARGS__);     \
  }
#define KT_ATOM(op, kind) KT_SCOPED("atom.relaxed", op " %0, [%1], %0;", : "+" kind(bits) : "l"(at) : "memory")
// The `mov` is explained in cvt_f16.cuh.
#define KT_HALF(op) \
  KT_SCOPED("{ .reg .b16 t; atom.relaxed", op " t, [%1], %0; mov.b16 %0, t; }", : "+h"(bits) : "l"(at) : "memory")
#define KT_WIDE(op) if constexpr (sizeof(T) == 4) KT_ATOM(op "32", "r") else KT_ATOM(op "64", "l")
#define KT_SIZED(instruction)                           \
  if constexpr (sizeof(T) == 1) instruction(".b8", "h") \
  if constexpr (sizeof(T) == 2) instruction(".b16", "h") \
  if constexpr (sizeof(T) == 4) instruction(".b32", "r") \
  if constexpr (sizeof(T) == 8) instruction(".b64", "l")
#define KT_LOAD(type, kind) KT_SCOPED("ld.relaxed", type " %0, [%1];", : "=" kind(bits) : "l"(at) : "memory")
#define KT_STORE(type, kind) KT_SCOPED("st.relaxed", type " [%0], %1;", ::"l"(at), kind(bits) : "memory")
#define KT_CAS(type, kind)                                      \
  KT_SCOPED("atom.relaxed", ".cas" type " %0, [%1], %0, %2;", \
            : "+" kind(bits) : "l"(at), kind(to_bits(desired)) : "memory")
#define KT_RED_WORDS(op, operands, ...) \
  KT_SCOPED("red.relaxed", ".global" op " [%0], " operands ";", ::"l"(global), __VA_ARGS__ : "memory")
#define KT_RED(op, type)                                                                                         \
  {                                                                                                              \
    if constexpr (Bytes == 4) KT_RED_WORDS(op type, "%1", "r"(w[0]))                                             \
    if constexpr (Bytes == 8) KT_RED_WORDS(op ".v2" type, "{%1, %2}", "r"(w[0]), "r"(w[1]))                      \
    if constexpr (Bytes == 16)                                                                                   \
      KT_RED_WORDS(op ".v4" type, "{%1, %2, %3, %4}", "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3]))                \
  }

namespace kt {

// The register that holds a value: PTX has none of 8 bits.
template <class T>
KT_DEVICE auto to_bits(T value) {
  if constexpr (sizeof(T) <= 2) return static_cast<unsigned short>(pack<1>(&value).words[0]);
  else if constexpr (sizeof(T) == 4) return bit_cast<unsigned>(value);
  else return bit_cast<unsigned long long>(value);
}

// Acquires for this thread's earlier atomic reads, and releases for its later atomic writes.
template <Scope S>
KT_DEVICE void atomic_fence() { KT_SCOPED("fence.acq_rel", ";", ::: "memory") }

// CUDA's own atomics, for 4- and 8-byte numbers. The compiler can tell their address space, and drops an unused result.
template <Atomic Op, class T>
KT_DEVICE T atomic_builtin(T* at, T value, T desired) {
  if constexpr (Op == Atomic::Min) return atomicMin(at, value);
  else if constexpr (Op == Atomic::Max) return atomicMax(at, value);
  else if constexpr (Op == Atomic::Inc) return atomicInc(at, value);
  else if constexpr (Op == Atomic::Dec) return atomicDec(at, value);
  else if constexpr (Op == Atomic::Add && (kSame<T, float> || kSame<T, double>)) return atomicAdd(at, value);
  else {
    auto bits = to_bits(value);
    auto* word = reinterpret_cast<decltype(bits)*>(at);
    if constexpr (Op == Atomic::Add) bits = atomicAdd(word, bits);
    if constexpr (Op == Atomic::And) bits = atomicAnd(word, bits);
    if constexpr (Op == Atomic::Or) bits = atomicOr(word, bits);
    if constexpr (Op == Atomic::Xor) bits = atomicXor(word, bits);
    if constexpr (Op == Atomic::Exchange) bits = atomicExch(word, bits);
    if constexpr (Op == Atomic::CompareExchange) bits = atomicCAS(word, bits, to_bits(desired));
    return bit_cast<T>(bits);
  }
}

// Returns the old value; a store returns `value`. Only Add takes floats for numbers, bfloat16 from sm_90 on.
// CompareExchange takes 2, 4 or 8 bytes and compares bits; Load and Store take any size; Inc and Dec take 4; the others
// take 4 or 8.
template <Atomic Op, Scope S, class T>
KT_DEVICE T atomic_relaxed(T* at, T value, T desired = {}) {
  auto bits = to_bits(value);
  if constexpr (S == Scope::Device && sizeof(T) >= 4 && Op != Atomic::Load && Op != Atomic::Store) {
    bits = to_bits(atomic_builtin<Op>(at, value, desired));
  } else if constexpr (Op == Atomic::Add) {
    if constexpr (kSame<T, float16>) KT_HALF(".add.noftz.f16")
    else if constexpr (kSame<T, bfloat16>) KT_HALF(".add.noftz.bf16")
    else if constexpr (kSame<T, float> || kSame<T, double>) { KT_WIDE(".add.f") }
    else { KT_WIDE(".add.u") }
  } else if constexpr (Op == Atomic::Min) {
    if constexpr (T(-1) < T(0)) { KT_WIDE(".min.s") } else { KT_WIDE(".min.u") }
  } else if constexpr (Op == Atomic::Max) {
    if constexpr (T(-1) < T(0)) { KT_WIDE(".max.s") } else { KT_WIDE(".max.u") }
  } else if constexpr (Op == Atomic::And) {
    KT_WIDE(".and.b")
  } else if constexpr (Op == Atomic::Or) {
    KT_WIDE(".or.b")
  } else if constexpr (Op == Atomic::Xor) {
    KT_WIDE(".xor.b")
  } else if constexpr (Op == Atomic::Inc) {
    KT_ATOM(".inc.u32", "r")
  } else if constexpr (Op == Atomic::Dec) {
    KT_ATOM(".dec.u32", "r")
  } else if constexpr (Op == Atomic::Exchange) {
    KT_WIDE(".exch.b")
  } else if constexpr (Op == Atomic::CompareExchange) {
    KT_SIZED(KT_CAS)
  } else if constexpr (Op == Atomic::Load) {
    KT_SIZED(KT_LOAD)
  } else {
    KT_SIZED(KT_STORE)
  }
  if constexpr (sizeof(T) == 1) set_from_byte(value, static_cast<unsigned char>(bits));
  else value = bit_cast<T>(bits);
  return value;
}

// Adds several floats to global memory, each atomically. Before sm_90 it takes only a pair of float16.
template <Scope S, class T, int Bytes>
KT_DEVICE void atomic_add_packet(T* at, Packet<Bytes> packet) {
  const unsigned* w = packet.words;
  const auto global = __cvta_generic_to_global(at);  // at a generic address, the GPU would send back the old values
  if constexpr (kSame<T, float16>) KT_RED(".add.noftz", ".f16x2")
  else if constexpr (kSame<T, bfloat16>) KT_RED(".add.noftz", ".bf16x2")
  else KT_RED(".add", ".f32")
}

}  // namespace kt

#undef KT_CLUSTER
#undef KT_SCOPED
#undef KT_ATOM
#undef KT_HALF
#undef KT_WIDE
#undef KT_SIZED
#undef KT_LOAD
#undef KT_STORE
#undef KT_CAS
#undef KT_RED_WORDS
#undef KT_RED
