"""What the transpiler and the runtime agree on: a `Signature` goes in, and a `Program` comes out."""

from __future__ import annotations

import dataclasses
import enum
import functools
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any, Protocol

from kt._core.dtypes import DType
from kt._core.errors import Location

VECTOR_BYTES = 16  # the widest access that one thread can make
MAX_TICKETS = 2**30  # the most blocks that a persistent kernel can number
MAX_PITCH_BYTES = 2**40  # no stride of a tensor map is as great
WINDOW_STEPS = 2**30  # the extent of each of the two dimensions that place a tensor map's windows
REPORT_VALUES = 8  # the length of `index` and of `extent` in a `ReportParameter`'s record


class Width(enum.IntEnum):
    """The most that a kernel would move of an array at once, and so which facts of its alignment make a difference."""

    ELEMENTS = 0  # none
    VECTORS = 1  # `aligned`
    TILES = 2  # all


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
    # Some stride, or some element's offset from another, does not fit int32. A view may start at any of them.
    wide: bool = False
    # `aligned` with a unit axis, not empty, of rank 5 at most, and each other stride is from 1 to 2**40 - 1 bytes.
    # No extent is above 2**31 - 2**16.
    tensor_map: bool = False
    # From the annotation: declared `In`; and for each axis a literal extent, the name of its variable, or None.
    read_only: bool = False
    extents: tuple[int | str | None, ...] = ()  # an axis of `static_shape_dims` has its extent here too
    # Empty, or for each axis its stride in elements if `static_stride_dims` lists it, and None if not.
    strides: tuple[int | None, ...] = ()
    # `index_dtype=int64`: `shape` and `strides` are int64, in the kernel and in its parameter. Implies `wide`.
    index64: bool = False
    # A `Partition`: the shape of one block's piece, with an extent for each axis. The grid has exactly one block for
    # each piece, ragged ones included. Piece (i, j, k) belongs to the block with x = i, y = j and z = k. Above rank 3,
    # z counts the pieces of axis 2 and all later axes in C order.
    partition: tuple[int, ...] | None = None
    # Declared `Disjoint`: each thread may touch only its own index. `Program.ownership` says which that is.
    per_thread: bool = False
    # Not `aligned`, but likely to be, as most of a list's arrays are. Loads and stores test it at run time.
    often_aligned: bool = False
    # The kernel gets only the address of the first element, as a `PointerParameter`, and any offset from it is allowed.
    # It is then of rank 1 with a unit axis, and `aligned` and `whole_vectors` both say that the address is aligned.
    is_pointer: bool = False

    @property
    def alignment(self) -> tuple[bool, ...]:
        return self.aligned, self.often_aligned, self.whole_vectors, self.tensor_map

    def for_width(self, width: int) -> ArraySpec:
        """Return only the facts that accesses of this `Width` can use."""
        if width == Width.TILES:
            return self
        aligned = self.aligned and width == Width.VECTORS
        return dataclasses.replace(self, aligned=aligned, often_aligned=False, whole_vectors=False, tensor_map=False)


@dataclass(frozen=True)
class ScalarSpec:
    """A run-time scalar argument."""

    dtype: DType
    # One of Python's own numbers. A float is passed as float64 to a kernel whose unsized floats are.
    is_unsized: bool = False
    factor: int = 1  # a power of two that divides the integer
    is_size: bool = False  # the integer is from 0 to 2**31 - 1, so a tensor map can have it as a stride


@dataclass(frozen=True)
class ConstantSpec:
    """An argument that is compiled in: a `Constant`, or None for an optional argument."""

    value: Any


@dataclass(frozen=True)
class ListSpec:
    """A list of arrays, never empty, whose length is known only at run time. `element` is true of every one.

    For `Signature.disjoint`, each of its arrays counts as an argument. An empty one suits any `element`.
    """

    element: ArraySpec


ArgumentSpec = ArraySpec | ScalarSpec | ConstantSpec | ListSpec


@dataclass(frozen=True)
class Group:
    """A tuple or a frozen dataclass that is passed at run time. One that is a `Constant` is a single leaf instead."""

    kind: type  # `tuple`, a named tuple's class or the dataclass; `Reads` accepts it as an owner
    items: tuple[Node, ...]
    fields: tuple[str, ...] = ()  # the name of each item; empty for a plain tuple
    extras: tuple[str, ...] = ()  # see `extra_attributes`; these are not passed


def extra_attributes(record: Any) -> dict[str, Any]:
    """What an instance of a dataclass holds besides its fields and the values of cached properties."""
    kind, names = type(record), {field.name for field in dataclasses.fields(record)}
    own = ((name, value) for name, value in getattr(record, "__dict__", {}).items() if name not in names)
    return {name: value for name, value in own if not isinstance(getattr(kind, name, None), functools.cached_property)}


def exports_dlpack(value: object) -> bool:
    """Whether a value is an array with DLPack. NumPy's scalars have the methods too from 2.6 on, but are numbers."""
    numpy_scalar = getattr(sys.modules.get("numpy"), "generic", ())
    return hasattr(value, "__dlpack__") and not isinstance(value, (type, numpy_scalar))


Node = int | Group  # an integer is a leaf: an index into Signature.arguments


@dataclass(frozen=True)
class Signature:
    """One variant of a kernel. Its `arguments` are the leaves of the Python arguments, depth first.

    Wherever this module speaks of an argument by number, it means a leaf. For `f(x, pair)` with `pair=(y, (1, 2.0))`:

    | | |
    |---|---|
    | `arguments` | `ArraySpec, ArraySpec, ScalarSpec, ScalarSpec` |
    | `names` | `"x", "pair[0]", "pair[1][0]", "pair[1][1]"`; a field reads `"config.scale"` |
    | `tree` | `0, Group(tuple, (1, Group(tuple, (2, 3))))` |
    """

    arguments: tuple[ArgumentSpec, ...]
    # No array that the kernel writes overlaps another argument or itself.
    disjoint: bool = True
    tree: tuple[Node, ...] = ()  # a node for each Python parameter; empty if each is one leaf
    names: tuple[str, ...] = ()  # of each leaf, as a Python expression; empty when `tree` is

    @property
    def nodes(self) -> tuple[Node, ...]:
        """A node for each Python parameter, whether or not any is a group."""
        return self.tree or tuple(range(len(self.arguments)))

    @property
    def arrays(self) -> list[ArraySpec]:
        """Those of the arguments that are arrays, and the elements of those that are lists."""
        specs = (spec.element if isinstance(spec, ListSpec) else spec for spec in self.arguments)
        return [spec for spec in specs if isinstance(spec, ArraySpec)]

    @property
    def has_pointers(self) -> bool:
        return any(spec.is_pointer for spec in self.arrays)

    @property
    def alignment(self) -> tuple[tuple[bool, ...], ...]:
        """All that `for_widths` can change."""
        return tuple(spec.alignment for spec in self.arrays)

    def for_widths(self, widths: Sequence[int]) -> Signature:
        """Return the signature that a program with these `Program.widths` is compiled for."""
        specs = list(self.arguments)
        for index, (spec, width) in enumerate(zip(self.arguments, widths, strict=False)):
            if isinstance(spec, ListSpec):
                specs[index] = ListSpec(spec.element.for_width(width))
            elif isinstance(spec, ArraySpec):
                specs[index] = spec.for_width(width)
        return dataclasses.replace(self, arguments=tuple(specs))

    def with_any_integers(self) -> Signature:
        """Return the signature without what it says of the values of scalars."""
        specs = (ScalarSpec(s.dtype, s.is_unsized) if isinstance(s, ScalarSpec) else s for s in self.arguments)
        return dataclasses.replace(self, arguments=tuple(specs))

    def without_alignment(self) -> Signature:
        return self.for_widths([Width.ELEMENTS] * len(self.arguments))


@dataclass(frozen=True)
class Options:
    """The target and the hints of one compilation."""

    arch: int  # compute capability times ten: 90 for sm_90
    num_ctas: int | None = None
    occupancy: int | None = None
    num_stages: int | None = None
    opt_level: int = 3
    num_worker_warps: int | None = None
    fast_math: bool = False
    check_bounds: bool = True  # test the subscripts that may be out of range; checked mode does so in any case
    max_tier: str | None = None  # the highest tier that MMAs may use: "fma", "mma.sync" or "wgmma"
    # A thread kernel: the body is one thread's code, and `Program.block` must be this (x, y, z).
    block: tuple[int, int, int] | None = None
    # A thread kernel's blocks in a cluster, along x; `Program.cluster` must be this. Only from sm_90 is it above 1.
    # A launch whose grid it does not divide is refused, so the kernel never runs alone.
    cluster: int | None = None
    shared_bytes: int | None = None  # of a thread kernel's `simt.dynamic_shared`
    recursion_limit: int = 128  # the most calls of recursive helpers that a thread may be inside at once
    checked: bool = False  # KT_CHECK=1: test what can go wrong, and report through a `ReportParameter`
    keeps_grid: bool = False  # someone else launches it, with one CTA for each block
    dialect: str = "kt"  # the language of the kernel and its helpers: "kt" or "triton"
    cooperative: bool = False  # its blocks may wait for each other, so `Program.syncs_grid` is set
    debug: bool = False  # test `tl.device_assert`, as checked mode does in any case
    triton_release: tuple[int, ...] = (3, 6)  # whose rules a Triton kernel follows
    dot_precision: str | None = None  # of a `tl.dot` of float32 that names none
    fuses: bool = True  # a product and a sum may be rounded as one

    @property
    def hints_are_advice(self) -> bool:
        """Whether the warps and the stages were chosen for another compiler, so that kt may know better."""
        return self.dialect != "kt"


@dataclass(frozen=True)
class ArrayParameter:
    """`struct { T* data; int shape[R]; Offset strides[R]; }`, where R is the rank, or 1 for rank 0.

    Strides are in elements. Offset is `long long` if the argument is `wide`, else `int`. If it is `index64`,
    `shape` is `long long` too.
    """

    argument: int  # index into Signature.arguments


@dataclass(frozen=True)
class PointerParameter:
    """`T*`. If it `has_bounds`, as in checked mode, it is `struct { T* data; long long position, size; }`.

    `position` is then zero, and `size` counts the elements from the array's first up to and with its last.
    """

    argument: int
    has_bounds: bool = False


@dataclass(frozen=True)
class ScalarParameter:
    argument: int
    dtype: DType


@dataclass(frozen=True)
class TensorMapParameter:
    """A 128-byte `CUtensorMap` of an argument, with no interleave, that reads zeros outside the array.

    Of a list it is `struct alignas(64) { const CUtensorMap* maps; int size; }`. The maps lie in global memory, with one
    more after them for an index that is out of range. That one, and the map of an empty array, cover only spare memory.
    """

    argument: int
    axes: tuple[int, ...]  # the array axis of each of the map's dimensions, innermost (the unit axis) first
    box: tuple[int, ...]  # in elements, in the same order
    swizzle_bytes: int  # 0, 32, 64 or 128
    rounds: bool = False  # loads round the array's float32 to tfloat32
    adds_as: str = ""  # if TMA adds to the array, CUDA's name for the type of its elements, such as FLOAT32
    # Empty, or for each of the one or two `axes`, the length of a window that is its extent in the map, or 0. Two more
    # dimensions then move the windows, in steps of 16 and of 2**34 bytes. The stride of a single row counts as 0.
    windows: tuple[int, ...] = ()
    is_stored: bool = False  # TMA stores or adds through it, and does not load


@dataclass(frozen=True)
class MemoryMapParameter:
    """A `CUtensorMap` through which a tile can lie at any distance from a pointer argument.

    It has a window along a tile's columns, and along its rows if it has any. Those lie `pitch` elements apart, modulo
    `MAX_PITCH_BYTES`. The other fields are as in a `TensorMapParameter`.
    """

    argument: int
    itemsize: int
    pitch: Size  # of sums and products alone
    windows: tuple[int, ...]
    box: tuple[int, ...]
    swizzle_bytes: int
    rounds: bool = False
    adds_as: str = ""


@dataclass(frozen=True)
class ListParameter:
    """`struct { const Array* items; int size; }`, where Array is the `ArrayParameter` struct of the list's element.

    The items lie in global memory, aligned to 8 bytes, until the kernel ends.
    """

    argument: int


@dataclass(frozen=True)
class ReportParameter:
    """`Report*`: where a checked kernel records its first fault. The record is in global memory, and starts as zeros.

        struct Report {
          unsigned site;  // 1 + an index into Program.sites; the thread whose atomicCAS from 0 wins writes the rest
          unsigned block[3], thread[3], unused;
          long long index[REPORT_VALUES], extent[REPORT_VALUES];  // the first Site.rank of each are read
        };

    The pointer is null where nobody can read the record, as under graph capture. Either way the kernel must skip the
    faulty operation and end without a trap, so that the context stays usable.
    """

    argument: int = -1  # it belongs to none


@dataclass(frozen=True)
class GridParameter:
    """`struct { unsigned x, y, z; }`: the grid that the kernel sees, where other CTAs are launched than its blocks.

    Along x, either several blocks share a CTA, or each takes a cluster of them. If neither, the kernel is persistent,
    and its workers do the work of all its blocks. They are launched along x. There are at most as many as the grid has
    blocks, and they form clusters only if the grid itself could. A grid of more than `MAX_TICKETS` blocks must be
    launched as it is, and any other may be.
    """

    argument: int = -1  # it belongs to none
    blocks_per_cta: int = 1
    ctas_per_block: int = 1
    packs_y: bool = False  # a CTA is no wider than the next power of two from x, and has its other blocks along y

    @property
    def is_persistent(self) -> bool:
        return self.blocks_per_cta == self.ctas_per_block == 1


Parameter = (
    ArrayParameter
    | PointerParameter
    | ScalarParameter
    | TensorMapParameter
    | MemoryMapParameter
    | ListParameter
    | ReportParameter
    | GridParameter
)


@dataclass(frozen=True)
class Slot:
    """One C++ parameter of a hand-written kernel. It holds the next few of `Program.parameters`, and zeros between."""

    size_bytes: int
    offsets: tuple[int, ...]  # of each, rising. Of an array it holds only the pointer


@dataclass(frozen=True)
class Site:
    """One test that a kernel makes."""

    # "read", "write", "atomic" or "view" for a subscript out of bounds; "division"; "assert"; "padding"; or "statement"
    # for a site that never reports, and that only `kt::at_site` names.
    kind: str
    location: Location
    array: str = ""  # the accessed array's name in the Python source
    rank: int = 0  # how many indices, and extents, the fault records
    message: str = ""  # an assertion's own, or the arrays whose padding it is


@dataclass(frozen=True)
class SharedBuffer:
    """A named part of a block's shared memory. Buffers that take turns in one place are all listed."""

    name: str
    offset_bytes: int
    size_bytes: int


@dataclass(frozen=True)
class ArgumentSize:
    """An integer argument, or an extent of an array argument."""

    argument: int
    axis: int | None = None


@dataclass(frozen=True)
class SizeOperation:
    operator: str  # as Python writes it; `kt._core.launch_sizes` lists them
    left: Size
    right: Size


Size = int | ArgumentSize | SizeOperation


@dataclass(frozen=True)
class LaunchSizedArray:
    """A shared array whose shape depends on the arguments. Such arrays follow `Program.shared_bytes` in their order,
    each padded to a multiple of VECTOR_BYTES, and a launch must ask for that much more."""

    name: str
    location: Location
    itemsize: int
    shape: tuple[Size, ...]


@dataclass(frozen=True)
class NamedArray:
    """How to read an `ArrayParameter`, so that an address can be cited as an element."""

    parameter: int  # index into Program.parameters
    name: str
    rank: int
    itemsize: int
    wide: bool = False
    index64: bool = False


@dataclass(frozen=True)
class Ownership:
    """The thread's own index by which a kernel subscripts a `Disjoint` argument.

    A launch is refused if it has several threads along an axis that is not listed, since they would share an index.
    """

    argument: int
    axes: tuple[int, ...]  # for each leading axis of the array, the axis of the global thread index: 0 is x


@dataclass(frozen=True)
class SameExtent:
    """An axis of an argument that `load_like` reads, and the axis of a `Partition` whose extent it must have."""

    argument: int
    axis: int
    partition: int
    partition_axis: int


@dataclass(frozen=True)
class MmaReport:
    """How one matrix multiplication of a kernel was compiled."""

    line: str  # "matmul.py:14"
    tier: str  # "fma", "mma.sync" or "wgmma"
    reason: str  # why no higher tier took it; empty for the highest


@dataclass(frozen=True)
class Pointee:
    """What a hand-written kernel's pointer to vectors or structs asks of an array, beyond its dtype."""

    argument: int
    size_bytes: int  # the array's size is a multiple of this
    alignment: int


@dataclass(frozen=True)
class Foreign:
    """C++ of the user's that a program brings in."""

    preamble: str  # its part of `Program.source`: the defines, then an `#include` line or the inline source
    location: Location  # the Python line that declares it
    include_dirs: tuple[str, ...] = ()
    defines: tuple[str, ...] = ()  # as `NAME VALUE`
    link: tuple[str, ...] = ()  # files that define what it only declares
    is_ptx: bool = False  # kt wrote `preamble`, as a function round the user's PTX
    host_headers: tuple[str, ...] = ()  # names of headers that the user says are nothing to device code


Origin = tuple[str, int]  # the base name of a Python file, and a line of it
Origins = tuple[Origin | None, ...]  # for each line of some C++; None outside functions and on blank lines


@dataclass(frozen=True)
class SourceParts:
    """The C++ that kt writes for a kernel. `Program.source` is one arrangement of these, and an export is another."""

    banner: tuple[str, ...]  # comment lines that say what it was made from
    contract: tuple[str, ...]  # comment lines that say what a launch must do
    includes: tuple[str, ...]  # kt's headers, such as "kt/tile.cuh"
    namespace: str  # a name that is free to enclose `wrappers` and `declarations`
    wrappers: str  # the functions that call the user's C++, which must see no name of the kernel's or of an export's
    wrapper_names: tuple[str, ...]
    wrapper_origins: Origins
    declarations: str  # the constants, types and functions that stand above the kernel
    declared_names: tuple[str, ...]  # of those
    declaration_origins: Origins
    doc: tuple[str, ...]  # comment lines
    launch_bounds: str
    parameters: tuple[str, ...]  # a declaration for each of `Program.parameters`
    body: str
    body_origins: Origins
    uses_group: bool  # the body needs all the threads of a block


@dataclass(frozen=True)
class Program:
    """Generated C++, and all that a launch must know about it."""

    name: str  # of the `extern "C"` kernel
    source: str  # includes kt's headers, and those of `foreign`
    target: str  # NVRTC's name: "sm_80", "sm_90a"
    parameters: tuple[Parameter, ...]  # of the C++ kernel, in order; an argument may have none, or several
    written: tuple[int, ...]  # the arguments that the kernel may write
    block: tuple[int, int, int]
    shared_bytes: int = 0  # all of it dynamic, and without `launch_sized`
    # Blocks along x that the kernel can use as a cluster. It also runs alone, as it must on other grids.
    cluster: int = 1
    has_waits: bool = True  # False if no thread ever waits for another, so threads can run one after the other
    # Of a thread kernel: those of y (1) and z (2) along which every block would only repeat the first one's work.
    unread_axes: tuple[int, ...] = ()
    products: tuple[MmaReport, ...] = ()
    sites: tuple[Site, ...] = ()  # a `ReportParameter`'s record names one by number, and a failed test by its line
    ownership: tuple[Ownership, ...] = ()  # for each `per_thread` argument that the kernel subscripts
    same_extents: tuple[SameExtent, ...] = ()
    shared_buffers: tuple[SharedBuffer, ...] = ()
    arrays: tuple[NamedArray, ...] = ()  # what a checked kernel's faults call the memory that they concern
    line_info: bool = False  # `source` has `#line` directives, and is to be built with a table of lines
    foreign: tuple[Foreign, ...] = ()
    # A hand-written kernel: `name` is its C++ name and this its mangled one. It reads only the pointer of each
    # `ArrayParameter`, so its arrays must be dense and in C order.
    symbol: str = ""
    address: str = ""  # a C++ expression for that kernel
    pointees: tuple[Pointee, ...] = ()
    unread: tuple[int, ...] = ()  # the arguments of which the kernel certainly reads no element
    slots: tuple[Slot, ...] = ()  # if it takes a struct by value: then these, not `parameters`, are the C++ kernel's
    parts: SourceParts | None = None  # what `source` was rendered from; None for a hand-written kernel
    origins: Origins = ()  # of the lines of `source`, not counting `#line` directives; empty if it is hand-written
    # It has a barrier for the whole grid. So the launch is cooperative, and is refused unless all blocks are resident.
    syncs_grid: bool = False
    launch_sized: tuple[LaunchSizedArray, ...] = ()
    recursive: tuple[str, ...] = ()  # the C++ names of the functions that call themselves
    recursion_limit: int = 0  # the levels of those that each thread's stack must hold
    widths: tuple[int, ...] = ()  # a `Width` for each argument; empty if every fact of the signature may count
    # The name and the device of each array whose address is in `source`, which then runs only there, in this process.
    captured: tuple[tuple[str, int], ...] = ()
    fuses: bool = True  # `Options.fuses`, which is for the C++ compiler to heed

    @property
    def arch(self) -> int:
        return int(self.target.removeprefix("sm_").rstrip("af"))

    @property
    def grid_parameter(self) -> GridParameter:
        """If it has none, the default gives the right ratio of CTAs to blocks."""
        return next((each for each in self.parameters if isinstance(each, GridParameter)), GridParameter())

    @property
    def ctas_per_block(self) -> int:
        return self.grid_parameter.ctas_per_block

    @property
    def cluster_blocks(self) -> int:
        """The blocks of the kernel's own grid that make up a cluster."""
        return self.cluster // self.ctas_per_block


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

    def contents(self, owner: Any) -> None:
        """Note that the C++ holds the elements of a NumPy array."""

    def watch(self) -> Watch:
        """Return a new, empty watch."""

    def include(self, watch: Watch) -> None:
        """Make the cache depend on a watch's answers. In this process, a guard must look after them."""

    def require(self, guard: Callable[[], bool]) -> None:
        """Have each launch ask `guard` whether the C++ still holds. It takes the place of any earlier guard."""

    def forbid_storing(self) -> None:
        """Note that the reads do not settle the C++, so that each process translates the kernel for itself."""


class Watch(Protocol):
    """Reads of all that some Python code could look at. Those that `Reads` has too mean the same."""

    @property
    def count(self) -> int: ...

    def compile(self) -> Callable[[], bool]:
        """Return a function that tells whether any answer so far may be different by then."""

    def variable(self, owner: FunctionType, name: str) -> Any: ...

    def default(self, owner: FunctionType, name: str) -> Any: ...

    def attribute(self, owner: Any, name: str) -> Any: ...

    def entry(self, owner: Any, name: str) -> Any:
        """Return what the owner's own `__dict__` has, so that no property runs."""

    def names(self, owner: Any) -> tuple[str, ...]:
        """Return the keys of the owner's own `__dict__`."""

    def members(self, owner: Any) -> tuple[Any, ...]:
        """Return what `kt._core.contents.members_of` does."""

    def contents(self, owner: Any) -> None:
        """Read the memory of what `kt._core.contents.as_buffer` accepts."""
