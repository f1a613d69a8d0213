// Atomics on an int whose order and scope are chosen at run time, so that one build serves many tests of the checker.
// Orders count relaxed, acquire, release, acq_rel; scopes count block, cluster, device. A GPU uses its strongest.
enum { RELAXED, ACQUIRE, RELEASE, ACQ_REL };
enum { BLOCK, CLUSTER, DEVICE };

KT_DEVICE int get(const int* from) { return kt::load_global<4>(from).words[0]; }
KT_DEVICE void put(int* to, int value) { kt::store_global(to, kt::pack<1>(&value)); }
KT_DEVICE int get_shared(const int* from) { return kt::load_shared<4>(from).words[0]; }
KT_DEVICE void put_shared(int* to, int value) { kt::store_shared(to, kt::pack<1>(&value)); }

#ifdef __CUDACC__
KT_DEVICE int swap_if(int* at, int expected, int value, int, int = DEVICE) {
  asm volatile("atom.acq_rel.gpu.cas.b32 %0, [%1], %2, %0;" : "+r"(value) : "l"(at), "r"(expected) : "memory");
  return value;
}
KT_DEVICE int add(int* at, int value, int, int = DEVICE) {
  asm volatile("atom.acq_rel.gpu.add.s32 %0, [%1], %0;" : "+r"(value) : "l"(at) : "memory");
  return value;
}
KT_DEVICE int poll(int* at, int order, int = DEVICE) { return add(at, 0, order); }
KT_DEVICE void post(int* at, int value, int, int = DEVICE) {
  asm volatile("st.release.gpu.b32 [%0], %1;" ::"l"(at), "r"(value) : "memory");
}
#else
using kt::host::Atomic;
KT_DEVICE int finish(int* at, int found, Atomic kind, int stored, int order, int scope) {
  kt::host::end_atomic(at, 4, kind, unsigned(stored), unsigned(stored), kt::host::Order(order), kt::host::Scope(scope));
  return found;
}
KT_DEVICE int swap_if(int* at, int expected, int value, int order, int scope = DEVICE) {
  const int found = kt::host::begin_atomic(at, 4);
  return finish(at, found, found == expected ? Atomic::update : Atomic::load, value, order, scope);
}
KT_DEVICE int add(int* at, int value, int order, int scope = DEVICE) {
  const int found = kt::host::begin_atomic(at, 4);
  return finish(at, found, Atomic::update, found + value, order, scope);
}
KT_DEVICE int poll(int* at, int order, int scope = DEVICE) {
  return finish(at, kt::host::begin_atomic(at, 4), Atomic::load, 0, order, scope);
}
KT_DEVICE void post(int* at, int value, int order, int scope = DEVICE) {
  finish(at, kt::host::begin_atomic(at, 4), Atomic::store, value, order, scope);
}
#endif
