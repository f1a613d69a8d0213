"""C++ that kt did not write: functions that kernels call, and kernels that Python launches."""

from kt._extern.constants import set_constant
from kt._extern.functions import extern, ptx
from kt._extern.kernels import CudaFile, load_cuda

__all__ = ["CudaFile", "extern", "load_cuda", "ptx", "set_constant"]
