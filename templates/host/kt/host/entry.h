// Calls a kernel with the array of pointers to parameters that cuLaunchKernel takes.
#pragma once
#include "kt/ptx/base.cuh"

namespace kt::host {

template <class Parameter>
Parameter read_parameter(const void* address) {
  alignas(Parameter) unsigned char bytes[sizeof(Parameter)];
  __builtin_memcpy(bytes, address, sizeof(Parameter));
  return *reinterpret_cast<Parameter*>(bytes);
}

// Recurses until `Indices` counts the parameters.
template <int... Indices, class... Parameters>
void call_kernel(void (*kernel)(Parameters...), void** addresses) {
  if constexpr (sizeof...(Indices) < sizeof...(Parameters)) {
    call_kernel<Indices..., sizeof...(Indices)>(kernel, addresses);
  } else {
    kernel(read_parameter<Parameters>(addresses[Indices])...);
  }
}

}  // namespace kt::host
