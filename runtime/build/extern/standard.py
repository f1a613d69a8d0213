"""What stands in for the standard headers, of which NVRTC has none. The CPU back end gets the same."""

from __future__ import annotations

from kt import templates

_SUPPLIED = {
    "integers": "cstdint stdint.h cstddef stddef.h climits limits.h cinttypes inttypes.h stdbool.h",
    "math": "cmath math.h cfloat float.h cstdlib stdlib.h",
    "library": "cassert assert.h cstdio stdio.h cstring string.h",
    "templates": "type_traits limits utility algorithm array",
}
# Only host code can use these, and that is left out. Files rely on them for the integer types and the constants.
_HOST_ONLY = """
    bits/stdc++.h malloc.h memory.h
    any atomic bitset cctype cerrno chrono complex condition_variable cstdarg ctime ctype.h deque errno.h exception
    fcntl.h filesystem fstream functional future getopt.h initializer_list iomanip ios iosfwd iostream istream iterator
    list map memory mutex new numeric omp.h optional ostream pthread.h queue random regex set sstream stack stdarg.h
    stdexcept string string_view sys/stat.h sys/time.h sys/types.h thread time.h tuple unistd.h unordered_map
    unordered_set variant vector
    cuda.h cuda_profiler_api.h cuda_runtime.h cuda_runtime_api.h device_launch_parameters.h cublas_v2.h cufft.h
    cublasLt.h cudnn.h cusolverDn.h cusparse.h mpi.h nccl.h nvToolsExt.h nvtx3/nvToolsExt.h
    thrust/copy.h thrust/device_ptr.h thrust/device_vector.h thrust/execution_policy.h thrust/fill.h
    thrust/host_vector.h thrust/reduce.h thrust/scan.h thrust/sequence.h thrust/sort.h thrust/transform.h
    ATen/ATen.h ATen/cuda/CUDAContext.h c10/cuda/CUDAException.h c10/cuda/CUDAGuard.h c10/cuda/CUDAStream.h
    pybind11/pybind11.h torch/all.h torch/extension.h torch/library.h torch/torch.h torch/types.h
"""
# What <cub/cub.cuh> includes, less the algorithms that the host launches, which NVRTC rejects. In CUDA 12.8
# block_load must come first: after any header of Thrust's, it brings in Thrust's iterators, which are host code.
_CUB = {
    "block": "load adjacent_difference discontinuity exchange histogram merge_sort radix_sort reduce scan store",
    "thread": "load operators reduce scan store",
    "warp": "exchange load merge_sort reduce scan store",
}


def headers(*, host: bool) -> dict[str, str]:
    """Return the text of each header by name, with those of kt's that they include."""
    found = dict.fromkeys(_HOST_ONLY.split(), '#include "kt/std/math.h"\n')
    for family, names in _SUPPLIED.items():
        found |= dict.fromkeys(names.split(), f'#include "kt/std/{family}.h"\n')
    parts = (f"cub/{level}/{level}_{name}.cuh" for level, names in _CUB.items() for name in names.split())
    found["cub/cub.cuh"] = "#include <cub/config.cuh>\n" + "".join(
        f"#if __has_include(<{part}>)\n#include <{part}>\n#endif\n" for part in parts
    )
    return found | templates.headers("".join(found.values()), host=host)
