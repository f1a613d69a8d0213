"""kt: typed Python kernels, compiled through readable CUDA C++."""

import importlib as _importlib
import typing as _typing

from kt import _dynamo  # noqa: F401 (it tells torch.compile how to trace a launch)
from kt._arguments.annotations import Array as Array
from kt._arguments.annotations import ArrayAnnotation as ArrayAnnotation
from kt._arguments.annotations import Constant as Constant
from kt._arguments.annotations import ConstantAnnotation as ConstantAnnotation
from kt._arguments.annotations import Disjoint as Disjoint
from kt._arguments.annotations import In as In
from kt._arguments.annotations import IndexedWithInt64 as IndexedWithInt64
from kt._arguments.annotations import ListAnnotation as ListAnnotation
from kt._arguments.annotations import Out as Out
from kt._arguments.annotations import Partition as Partition
from kt._arguments.annotations import ScalarInt64 as ScalarInt64
from kt._arguments.options import ByTarget as ByTarget
from kt._arguments.partitions import partition as partition
from kt._core.dtypes import DType as DType
from kt._kernel import CompiledKernel as CompiledKernel
from kt._kernel import Kernel as Kernel
from kt._kernel import function as function
from kt._kernel import launch as launch
from kt._kernel import transpile as transpile
from kt._tuning.autotune import TunedKernel as TunedKernel
from kt._tuning.autotune import autotune as autotune
from kt.runtime.arrays.recognize import ArrayLike as ArrayLike
from kt.runtime.launch.device_array import DeviceArray as DeviceArray
from kt.runtime.launch.device_array import empty as empty
from kt.runtime.launch.device_array import empty_like as empty_like
from kt.runtime.launch.device_array import synchronize as synchronize
from kt.runtime.launch.device_array import to_device as to_device
from kt.runtime.timeout import compiler_timeout as compiler_timeout
from kt.transpiler.ops.enums import MemoryOrder as MemoryOrder
from kt.transpiler.ops.enums import MemoryScope as MemoryScope
from kt.transpiler.ops.enums import PaddingMode as PaddingMode
from kt.transpiler.ops.enums import RoundingMode as RoundingMode

kernel = transpile  # cuTile's name

if _typing.TYPE_CHECKING:
    from kt import compilation as compilation
    from kt import cutile as cutile
    from kt import jax as jax
    from kt import ops as ops
    from kt import random as random
    from kt import simt as simt
    from kt import torch as torch
    from kt import tune as tune
    from kt._arguments.annotations import Scalar as Scalar
    from kt._core.errors import *  # noqa: F403
    from kt._extern import CudaFile as CudaFile
    from kt._extern import extern as extern
    from kt._extern import load_cuda as load_cuda
    from kt._extern import ptx as ptx
    from kt._extern import set_constant as set_constant
    from kt._reducer import reducer as reducer
    from kt._triton import from_triton as from_triton
    from kt._tuning.bench import Timing as Timing
    from kt._tuning.bench import bench as bench
    from kt.transpiler.language import *  # noqa: F403

    # To a type checker a dtype is the Python number that it holds, so that `scale: kt.float32 = 0.5` passes.
    bool_: _typing.TypeAlias = bool
    int4: _typing.TypeAlias = int
    int8: _typing.TypeAlias = int
    int16: _typing.TypeAlias = int
    int32: _typing.TypeAlias = int
    int64: _typing.TypeAlias = int
    uint4: _typing.TypeAlias = int
    uint8: _typing.TypeAlias = int
    uint16: _typing.TypeAlias = int
    uint32: _typing.TypeAlias = int
    uint64: _typing.TypeAlias = int
    float16: _typing.TypeAlias = float
    bfloat16: _typing.TypeAlias = float
    float32: _typing.TypeAlias = float
    float64: _typing.TypeAlias = float
    complex64: _typing.TypeAlias = complex
    complex128: _typing.TypeAlias = complex
    tfloat32: _typing.TypeAlias = float
    float8_e4m3fn: _typing.TypeAlias = float
    float8_e5m2: _typing.TypeAlias = float
    float8_e8m0fnu: _typing.TypeAlias = float
    float8_e5m3fnu: _typing.TypeAlias = float
    float4_e2m1fn: _typing.TypeAlias = float
else:
    from kt._core import dtypes as _dtypes
    from kt._core import errors as _errors
    from kt.transpiler.cdiv import cdiv as cdiv

    globals().update(_dtypes.BY_NAME)
    globals().update(
        {
            name: kind
            for name, kind in vars(_errors).items()
            if isinstance(kind, type) and issubclass(kind, _errors.Error)
        }
    )

    # The rest is loaded when it is asked for. A launch from a warm cache needs none of it, not even the language.
    _FRAMEWORKS = ("jax", "torch")
    _SUBMODULES = (
        "cli",
        "compilation",
        "cutile",
        "ops",
        "random",
        "runtime",
        "simt",
        "templates",
        "transpiler",
        "tune",
    )
    _HOMES = {
        **dict.fromkeys(("CudaFile", "extern", "load_cuda", "ptx", "set_constant"), "kt._extern"),
        **dict.fromkeys(("Timing", "bench"), "kt._tuning.bench"),
        "reducer": "kt._reducer",
        "from_triton": "kt._triton",
    }
    _LANGUAGE = "kt.transpiler.language"  # the home of every other name

    def _load(module_name):
        module = _importlib.import_module(module_name)
        for name in module.__all__:
            globals().setdefault(name, getattr(module, name))

    def __getattr__(name):
        if name in _SUBMODULES or name in _FRAMEWORKS:
            return _importlib.import_module(f"kt.{name}")
        if name == "__all__":
            return [name for name in __dir__() if name[0] != "_" and name not in _FRAMEWORKS]
        if not name.startswith("_"):
            _load(_HOMES.get(name, _LANGUAGE))
        if name not in globals():
            _importlib.import_module("kt._core.spellings").missing("kt", name)
        return globals()[name]

    def __dir__():
        for home in (_LANGUAGE, *_HOMES.values()):
            _load(home)
        return sorted({*globals(), "compilation", "cutile", "ops", "random", "simt", "tune"})
