"""kt: typed Python kernels, compiled through readable CUDA C++."""

import typing as _typing

from kt import tune as tune
from kt._annotations import Array as Array
from kt._annotations import Constant as Constant
from kt._annotations import ConstantAnnotation as ConstantAnnotation
from kt._annotations import In as In
from kt._annotations import Out as Out
from kt._autotune import TunedKernel as TunedKernel
from kt._autotune import autotune as autotune
from kt._dtypes import DType as DType
from kt._errors import CompileError as CompileError
from kt._errors import Error as Error
from kt._errors import LaunchError as LaunchError
from kt._errors import SetupError as SetupError
from kt._errors import TileCompilerExecutionError as TileCompilerExecutionError
from kt._errors import TileError as TileError
from kt._errors import TileInternalError as TileInternalError
from kt._errors import TileRecursionError as TileRecursionError
from kt._errors import TileSyntaxError as TileSyntaxError
from kt._errors import TileTypeError as TileTypeError
from kt._errors import TileUnsupportedFeatureError as TileUnsupportedFeatureError
from kt._errors import TileValueError as TileValueError
from kt._kernel import CompiledKernel as CompiledKernel
from kt._kernel import Kernel as Kernel
from kt._kernel import function as function
from kt._kernel import launch as launch
from kt._kernel import transpile as transpile
from kt.runtime.arrays import ArrayLike as ArrayLike
from kt.transpiler.language import *  # noqa: F403

kernel = transpile  # cuTile's name

if _typing.TYPE_CHECKING:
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
else:
    from kt._dtypes import BY_NAME as _DTYPES

    globals().update(_DTYPES)
