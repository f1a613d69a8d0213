"""`kt.set_constant`: sets a `__constant__` or `__device__` variable of the user's C++ from Python."""

from __future__ import annotations

from typing import Any

from kt._core.abi import Foreign
from kt._core.dtypes import DType
from kt._core.errors import CallError, LaunchError
from kt._extern import probes, sources
from kt._extern.kernels import CudaFile
from kt._extern.probes import CppType, Passing
from kt.runtime import constant_memory


def set_constant(owner: Any, name: str, value: Any) -> None:
    """Set a `__constant__` or `__device__` variable for later launches. On a GPU this waits for those so far.

    Args:
        owner: What `kt.load_cuda` returned, or a `kt.extern` function whose C++ has the variable.
        name: Its C++ name, with namespaces.
        value: Numbers, or a NumPy array of the variable's dtype and size. For a struct, a record array or bytes.
    """
    if isinstance(owner, CudaFile):
        source = owner._source
    elif hasattr(owner, "__kt_extern__"):
        source = owner.__kt_extern__()[0].source
    else:
        raise CallError(f"kt.set_constant takes a kt.load_cuda file or a kt.extern function, but got {owner!r}")
    symbol, type = _variable(source, sources.cpp_name(name))
    constant_memory.assign(source, symbol, _content(name, type, value))


def _variable(source: Foreign, name: str) -> tuple[str, CppType]:
    described = probes.describe(source, "variable", name)
    if described is None:
        raise LaunchError(f"the C++ has no variable `{name}`", help="give its name with its namespaces")
    symbol, (type,) = described
    if not symbol.is_variable:
        raise LaunchError(f"`{name}` is not a __constant__ or __device__ variable")
    if type.passing is Passing.CONST_POINTER:
        raise LaunchError(f"`{name}` is const, so kernels are compiled with its value", help="drop that word")
    if symbol.is_local:
        problem = f"`{name}` is static within a namespace, or lies in an unnamed one, so kt cannot find it"
        raise LaunchError(problem, help="drop `static`, or name the namespace")
    return symbol.mangled, type


def _content(name: str, type: CppType, value: Any) -> bytes:
    import numpy

    try:
        array = numpy.frombuffer(value, numpy.uint8) if isinstance(value, bytes) else numpy.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:  # a ragged list, or a tensor that is not on the host
        raise LaunchError(f"the value for `{name}` cannot be a NumPy array: {error}") from None
    is_typed = isinstance(value, bytes) or hasattr(value, "dtype")
    if type.dtype is None:
        if not is_typed:
            raise LaunchError(f"`{name}` is a struct, so its value must be a NumPy array or bytes")
    elif is_typed:
        if array.dtype != type.dtype.to_numpy():
            raise LaunchError(f"`{name}` holds {type.dtype}, but the value has dtype {array.dtype}", help="cast it")
    else:
        array = _converted(array, type.dtype)
        if array is None:
            raise LaunchError(f"`{name}` holds {type.dtype}, which cannot hold {value!r}")
    if array.nbytes != type.size_bytes:
        raise LaunchError(f"`{name}` has {type.size_bytes} bytes, but the value has {array.nbytes}")
    return bytes(array.tobytes())


def _converted(array: Any, dtype: DType) -> Any:
    """Return numbers in another dtype, or None if more than rounding would change them."""
    import numpy

    if array.dtype.kind not in ("biuf" if dtype.is_float else "biu"):
        return None
    with numpy.errstate(over="ignore"):
        converted = array.astype(dtype.to_numpy())
    kept = numpy.isfinite(converted) == numpy.isfinite(array) if dtype.is_float else converted == array
    return converted if kept.all() else None
