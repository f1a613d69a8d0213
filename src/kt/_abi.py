"""What the transpiler and the runtime agree on: a `Signature` goes in, and a `Program` comes out."""

from __future__ import annotations

from dataclasses import dataclass
from types import FunctionType
from typing import Any, Protocol

from kt._dtypes import DType

VECTOR_BYTES = 16  # the widest access that one thread can make


@dataclass(frozen=True)
class ArraySpec:
    """The facts about an array argument that a variant is compiled for. Never a size itself."""

    dtype: DType
    rank: int
    # The axis whose stride is one element. The last axis wins a tie, but an axis of extent 1 yields to a longer one.
    unit_axis: int | None
    # The pointer, and the stride of every other axis that is longer than 1, are multiples of VECTOR_BYTES.
    aligned: bool
    # `aligned`, and the extent of the unit axis is a multiple of VECTOR_BYTES too.
    whole_vectors: bool
    # Some stride, or some element's offset from the pointer, does not fit int32.
    wide: bool = False
    # `aligned` with a unit axis, not empty, of rank 5 at most, and every other stride is positive and below 2**40 bytes.
    tensor_map: bool = False
    # From the annotation: declared `In`; and for each axis a literal extent, the name of its variable, or None.
    read_only: bool = False
    extents: tuple[int | str | None, ...] = ()


@dataclass(frozen=True)
class ScalarSpec:
    """A run-time scalar argument."""

    dtype: DType
    # A Python float with no dtype of its own: float32, but passed as float64 where it meets a float64 value.
    widens: bool = False


@dataclass(frozen=True)
class ConstantSpec:
    """An argument that is compiled in: a `Constant`, or None for an optional argument."""

    value: Any


ArgumentSpec = ArraySpec | ScalarSpec | ConstantSpec


@dataclass(frozen=True)
class Signature:
    """One variant of a kernel: an entry for each Python parameter, in order."""

    arguments: tuple[ArgumentSpec, ...]
    # No array that the kernel writes overlaps another argument or itself.
    disjoint: bool = True


@dataclass(frozen=True)
class Options:
    """The target and the hints of one compilation."""

    arch: int  # compute capability times ten: 90 for sm_90
    num_ctas: int | None = None
    occupancy: int | None = None
    opt_level: int = 3
    num_worker_warps: int | None = None
    fast_math: bool = False
    max_tier: str | None = None  # the highest tier that products may use: "fma", "mma.sync" or "wgmma"


@dataclass(frozen=True)
class ArrayParameter:
    """`struct { T* data; int shape[R]; Offset strides[R]; }`, where R is the rank, or 1 for rank 0.

    Strides are in elements. Offset is `long long` if the argument is `wide`, else `int`.
    """

    argument: int  # index into Signature.arguments


@dataclass(frozen=True)
class ScalarParameter:
    argument: int
    dtype: DType


@dataclass(frozen=True)
class TensorMapParameter:
    """A 128-byte `CUtensorMap` of an argument, with no interleave, that reads zeros outside the array."""

    argument: int
    axes: tuple[int, ...]  # the array axis of each of the map's dimensions, innermost (the unit axis) first
    box: tuple[int, ...]  # in elements, in the same order
    swizzle_bytes: int  # 0, 32, 64 or 128


Parameter = ArrayParameter | ScalarParameter | TensorMapParameter


@dataclass(frozen=True)
class Product:
    """How one matrix product of a kernel was compiled."""

    line: str  # "matmul.py:14"
    tier: str  # "fma", "mma.sync" or "wgmma"
    reason: str  # why no higher tier took it; empty for the highest


@dataclass(frozen=True)
class Program:
    """Generated C++, and all that a launch must know about it."""

    name: str  # of the `extern "C"` kernel
    source: str  # includes kt's headers, and no others
    target: str  # NVRTC's name: "sm_80", "sm_90a"
    parameters: tuple[Parameter, ...]  # of the C++ kernel, in order; an argument may have none, or several
    written: tuple[int, ...]  # the arguments that the kernel may write
    block: tuple[int, int, int]
    shared_bytes: int = 0  # all of it dynamic
    # Blocks along x that the kernel can use as a cluster. It also runs alone, as it must if this does not divide the grid.
    cluster: int = 1
    cooperative: bool = True  # False if no thread ever waits for another, so threads can run one after the other
    products: tuple[Product, ...] = ()


class Reads(Protocol):
    """How the front end looks at the Python world, so that a cache can tell when its answers change.

    Every `owner` is the kernel's function, a constant argument, the result of an earlier read, or an item of a tuple
    among those. Each method raises LookupError or AttributeError where there is no such thing.
    """

    def variable(self, owner: FunctionType, name: str) -> Any:
        """Return a closure cell, a global or a builtin, in that order, as `owner` sees them."""

    def default(self, owner: FunctionType, name: str) -> Any:
        """Return the default of a parameter."""

    def attribute(self, owner: Any, name: str) -> Any: ...

    def item(self, owner: Any, key: int | str) -> Any:
        """Return an item of a list or a dict. For its length, the front end reads the attribute `__len__`."""
