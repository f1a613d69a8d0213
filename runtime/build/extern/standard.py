"""What stands in for the standard headers, of which NVRTC has none. The CPU back end gets the same."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from kt import templates
from kt.runtime.sources import files
from kt.runtime.sources.files import Files

_SUPPLIED = {
    "integers": "cstdint stdint.h cstddef stddef.h climits limits.h stdbool.h",
    "math": "cmath math.h cfloat float.h cstdlib stdlib.h",
    "library": "cassert assert.h cstdio stdio.h cstring string.h",
    "templates": "type_traits limits utility",
    "algorithm": "algorithm array",
    # nvcc includes this in every file. NVRTC has the part for device code built in.
    "implied": "cuda_runtime.h cuda_runtime_api.h device_launch_parameters.h",
}
# The other headers of ISO C and C++ have nothing but the integers. They exist, since NVIDIA's headers include some.
EMPTY = frozenset(
    """
    any atomic barrier bit bitset ccomplex cctype cerrno cfenv charconv chrono cinttypes ciso646 clocale codecvt compare
    complex complex.h concepts condition_variable coroutine csetjmp csignal cstdarg ctime ctype.h cuchar cwchar cwctype
    deque errno.h exception execution fenv.h filesystem format forward_list fstream functional future initializer_list
    inttypes.h iomanip ios iosfwd iostream iso646.h istream iterator latch list locale locale.h map memory
    memory_resource mutex new numbers numeric optional ostream queue random ranges ratio regex scoped_allocator
    semaphore set setjmp.h shared_mutex signal.h source_location span sstream stack stdarg.h stdexcept stop_token
    streambuf string string_view syncstream system_error thread time.h tuple typeindex typeinfo unordered_map
    unordered_set valarray variant vector version wchar.h wctype.h bits/stdc++.h malloc.h memory.h
    """.split()
)
# The CPU back end cannot read these, and where it has no NVRTC to ask, it takes them to be for host code.
_HOST_LIBRARIES = """
    fcntl.h getopt.h omp.h pthread.h sys/stat.h sys/time.h sys/types.h unistd.h
    cuda.h cuda_profiler_api.h cublas_v2.h cufft.h cublasLt.h cudnn.h cusolverDn.h cusparse.h mpi.h nccl.h nvToolsExt.h
    nvtx3/nvToolsExt.h thrust/copy.h thrust/device_ptr.h thrust/device_vector.h thrust/execution_policy.h thrust/fill.h
    thrust/host_vector.h thrust/reduce.h thrust/scan.h thrust/sequence.h thrust/sort.h thrust/transform.h
    ATen/ATen.h ATen/cuda/CUDAContext.h c10/cuda/CUDAException.h c10/cuda/CUDAGuard.h c10/cuda/CUDAStream.h
    pybind11/pybind11.h torch/all.h torch/extension.h torch/library.h torch/torch.h torch/types.h
""".split()
# What <cub/cub.cuh> includes, less the algorithms that the host launches, which NVRTC rejects. In CUDA 12.8
# block_load must come first: after any header of Thrust's, it brings in Thrust's iterators, which are host code.
_CUB = {
    "block": "load adjacent_difference discontinuity exchange histogram merge_sort radix_sort reduce scan store",
    "thread": "load operators reduce scan store",
    "warp": "exchange load merge_sort reduce scan store",
}
# Files often get half and bfloat16 through these, whose wheel is too large to install for that.
CUBLAS = ("cublas_v2.h", "cublasLt.h")
IMPLIED = '#include "kt/std/implied.h"\n'


@functools.cache
def _all(host: bool) -> dict[str, str]:
    found = dict.fromkeys([*EMPTY, *_HOST_LIBRARIES * host], IMPLIED)
    for family, names in _SUPPLIED.items():
        found |= dict.fromkeys(names.split(), f'#include "kt/std/{family}.h"\n')
    parts = (f"cub/{level}/{level}_{name}.cuh" for level, names in _CUB.items() for name in names.split())
    found["cub/cub.cuh"] = "#include <cub/config.cuh>\n" + "".join(
        f"#if __has_include(<{part}>)\n#include <{part}>\n#endif\n" for part in parts
    )
    return found | templates.headers("".join(found.values()), host=host)


def headers(texts: Files, *, host: bool) -> dict[str, str]:
    """Return the text of each header by name, with those of kt's that they include.

    The user's files are `texts`. If one of them is included as `"memory.h"`, that is not the system's.
    """
    quoted = {name for text in texts.values() for quote, name in files.header_names(text) if quote == '"'}
    paths = [files.cited(path) for path in texts]
    found = _all(host)
    own = {name for name in quoted & found.keys() if any(path.endswith(f"/{name}") for path in paths)}
    own -= {name for name in own if name.startswith(("kt/", "cub/", "cuda_"))}
    return {name: text for name, text in found.items() if name not in own}


def for_cublas(folders: Sequence[str]) -> str:
    """Return what stands in for a header of cuBLAS."""
    parts = (name for name in ("cuComplex.h", "cuda_fp16.h", "cuda_bf16.h") if files.find(name, folders))
    return IMPLIED + "".join(f"#include <{name}>\n" for name in parts)


def has_no_device_code(name: str) -> bool:
    return name in EMPTY or name in _HOST_LIBRARIES
