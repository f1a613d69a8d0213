// Host twin: the protocol of a warpgroup's background MMAs.
#pragma once
#include "kt/descriptor.cuh"
#include "kt/ptx/proxy_fence.cuh"

namespace kt {

using host::wgmma_commit;

KT_DEVICE void wgmma_fence() {
  if (__CUDA_ARCH__ != 900) host::fault("wgmma exists only on sm_90a");
  host::wgmma_fence();
}

template <int Pending>
KT_DEVICE void wgmma_wait_group() { host::wgmma_wait_group(Pending); }

template <int Count, class Register>
KT_DEVICE void pin(Register* registers) {
  static_assert(sizeof(Register) == 4);
  host::pin(registers, Count);
}

template <class Register, int Count>
KT_DEVICE void pin(Register (&registers)[Count]) { pin<Count>(&registers[0]); }

KT_DEVICE host::Operand wgmma_operand(Descriptor at, Major major) { return {nullptr, at.bits(), major == Major::MN}; }
KT_DEVICE host::Operand wgmma_operand(const unsigned* registers, Major) { return {registers, 0, false}; }

}  // namespace kt
