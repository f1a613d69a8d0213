"""kt: typed Python kernels, compiled through readable CUDA C++."""

import importlib as _importlib
import typing as _typing

from kt import tune as tune
from kt._annotations import Array as Array
from kt._annotations import ArrayAnnotation as ArrayAnnotation
from kt._annotations import Constant as Constant
from kt._annotations import ConstantAnnotation as ConstantAnnotation
from kt._annotations import Disjoint as Disjoint
from kt._annotations import In as In
from kt._annotations import IndexedWithInt64 as IndexedWithInt64
from kt._annotations import ListAnnotation as ListAnnotation
from kt._annotations import Out as Out
from kt._annotations import Partition as Partition
from kt._annotations import Scalar as Scalar
from kt._annotations import ScalarInt64 as ScalarInt64
from kt._autotune import TunedKernel as TunedKernel
from kt._autotune import autotune as autotune
from kt._dtypes import DType as DType
from kt._hints import ByTarget as ByTarget
from kt._kernel import CompiledKernel as CompiledKernel
from kt._kernel import Kernel as Kernel
from kt._kernel import function as function
from kt._kernel import launch as launch
from kt._kernel import transpile as transpile
from kt._partitions import partition as partition
from kt.runtime.arrays import ArrayLike as ArrayLike
from kt.runtime.deadline import compiler_timeout as compiler_timeout
from kt.transpiler.language import *  # noqa: F403

kernel = transpile  # cuTile's name

if _typing.TYPE_CHECKING:
    from kt import compilation as compilation
    from kt import cutile as cutile
    from kt._errors import *  # noqa: F403

    # To a type checker a dtype is the Python number that it holds, so that `scale: kt.float32 = 0.5` passes.
    bool_: _typing.TypeAlias = bool
    int8: _typing.TypeAlias = int
    int16: _typing.TypeAlias = int
    int32: _typing.TypeAlias = int
    int64: _typing.TypeAlias = int
    uint8: _typing.TypeAlias = int
    uint16: _typing.TypeAlias = int
    uint32: _typing.TypeAlias = int
    uint64: _typing.TypeAlias = int
    float16: _typing.TypeAlias = float
    bfloat16: _typing.TypeAlias = float
    float32: _typing.TypeAlias = float
    float64: _typing.TypeAlias = float
    tfloat32: _typing.TypeAlias = float
    float8_e4m3fn: _typing.TypeAlias = float
    float8_e5m2: _typing.TypeAlias = float
    float8_e8m0fnu: _typing.TypeAlias = float
    float8_e5m3fnu: _typing.TypeAlias = float
    float4_e2m1fn: _typing.TypeAlias = float
else:
    from kt import _dtypes, _errors

    globals().update(_dtypes.BY_NAME)
    globals().update(
        {
            name: kind
            for name, kind in vars(_errors).items()
            if isinstance(kind, type) and issubclass(kind, _errors.Error)
        }
    )

    def __getattr__(name):
        if name in ("compilation", "cutile"):  # few programs use these, so they are loaded when asked for
            return _importlib.import_module(f"kt.{name}")
        raise AttributeError(f"module 'kt' has no attribute {name!r}")
