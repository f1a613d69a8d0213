"""C++ that kt did not write: functions that kernels call, and kernels that Python launches."""

from kt._foreign.constants import set_constant
from kt._foreign.functions import extern, ptx
from kt._foreign.kernels import CudaFile, load_cuda

__all__ = ["CudaFile", "extern", "load_cuda", "ptx", "set_constant"]
