"""The CPU back end: the C++ that the GPU gets, built by the host's compiler and run on a model of the machine."""

from kt.runtime.cpu._kernel import CpuKernel, build, load
from kt.runtime.cpu._tensor_map import encode_tensor_map
from kt.runtime.cpu._toolchain import toolchain_id

__all__ = ["CpuKernel", "build", "encode_tensor_map", "load", "toolchain_id"]
