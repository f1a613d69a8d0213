"""The `transpile` decorator, and the kernel object that it returns."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, ClassVar, TypedDict, TypeVar, overload

from kt import templates
from kt._arguments.flatten import flatten
from kt._arguments.options import ByTarget, Hints
from kt._arguments.parameters import MISSING, Parameters, enclosing_names
from kt._arguments.specialize import example_arguments, inspect_call
from kt._cache import programs
from kt._core import highlight
from kt._core.abi import MmaReport, Options, Program, Signature
from kt._core.errors import CallError, Error, HintError, LaunchError
from kt._core.instead import Instead
from kt._core.lazy import lazy
from kt._launch import grids
from kt._launch.dispatch import Dispatcher
from kt._launch.fast_path import Entries
from kt._launch.variants import Variant
from kt._pickle.by_name import Refusal, Traveller
from kt._pickle.by_value import Luggage
from kt.runtime import line_map, settings
from kt.runtime.build import binaries
from kt.runtime.launch import backends, observers, streams
from kt.runtime.launch.codegen import hide_from_dynamo
from kt.runtime.launch.launcher import with_members
from kt.runtime.launch.param_buffer import DERIVED
from kt.transpiler import source

if TYPE_CHECKING:
    from typing_extensions import Unpack

_Function = TypeVar("_Function", bound=Callable[..., Any])

# An integer, up to three of them, or a function from an object with the parameters as attributes to either.
GridLike = int | Sequence[int] | Callable[[Any], Any]

_STAGES = ("ir", "cu", "ptx")
_MAX_CACHED_GRIDS = 1024

# By `_token`: a tracer can hold a string in its graph, and guard on it, where it cannot hold a kernel.
KERNELS: weakref.WeakValueDictionary[str, Kernel] = weakref.WeakValueDictionary()
_serials = itertools.count()
# Each is called with the kernel, the grid and the arguments of every launch that takes the slow path.
WATCHERS: list[Callable[[Kernel, Any, Sequence[Any]], None]] = []


class _Options(TypedDict, total=False):
    grid: GridLike | None
    block: int | tuple[int, ...] | None
    cluster: int | None
    shared_bytes: int | ByTarget | None
    recursion_limit: int | ByTarget
    num_ctas: int | ByTarget | None
    occupancy: int | ByTarget | None
    num_stages: int | ByTarget | None
    opt_level: int | ByTarget
    num_worker_warps: int | ByTarget | None
    fast_math: bool | ByTarget
    check_bounds: bool | ByTarget
    max_tier: str | ByTarget | None


@dataclass(frozen=True)
class CompiledKernel:
    """One variant of a kernel, compiled for a GPU."""

    name: str
    target: str  # "sm_80", "sm_90a"
    source: str = field(repr=False)  # one self-contained translation unit
    cubin: bytes = field(repr=False)
    threads: int
    shared_bytes: int  # without the arrays that a launch sizes
    registers: int  # of each thread
    spill_bytes: int
    products: tuple[MmaReport, ...]  # the instruction of each MMA, and why it got no faster one
    log: str = field(repr=False)  # of NVRTC and ptxas

    def _repr_html_(self) -> str:
        resources = f"{self.threads} threads, {self.registers} registers, {self.shared_bytes} bytes of shared memory"
        body = self.source.rpartition("// ---- End of kt's headers\n\n")[2]
        return highlight.cell_output(f"{self.name} for {self.target}: {resources}", body)


class Kernel(Traveller):
    """A function that runs on the GPU. Launch it as `kernel[grid](*arguments)`."""

    __name__: str
    __iter__ = None  # or `__getitem__` would make a kernel an endless sequence
    forall = Instead("`kernel.over(n)(...)`")
    inspect_asm = Instead('`kernel.emit(..., stage="ptx")`')

    def __init__(
        self, function: FunctionType, hints: Hints, grid: GridLike | None, local_names: Mapping[str, object]
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._pyfunc = function  # cuTile's name, which programs use
        location = source.location_of(function)
        self._hints = dataclasses.replace(hints, location=location if location.text else None)
        self._grid: Any = DERIVED if grid is None else grid
        self._local_names = local_names
        self._grid_cache: dict[object, GridLike] = {}
        self._token = f"{function.__name__}#{next(_serials)}"
        KERNELS[self._token] = self
        self._hide_entries()
        # The two `Entries`. Plain attributes are the quickest to read; the dispatcher replaces them.
        self._entry: Callable[..., Any] = self._enter
        self._launch: Callable[..., Any] = self._enter_on_stream

    # Annotations are read at first use, so that they can name what is defined later and importing never fails.
    @lazy
    def _parameters(self) -> Parameters:
        return Parameters.of(self._pyfunc, self._local_names)

    @lazy
    def _dispatcher(self) -> Dispatcher:
        return Dispatcher(self._pyfunc, self._parameters, self._hints, self._install, self._trace, self._result_of)

    @lazy
    def _dependent(self) -> Kernel:
        """This kernel, for launches that may start before the stream's last kernel has ended."""
        return self._with(dataclasses.replace(self._hints, dependent=True))

    def _with(self, hints: Hints) -> Kernel:
        made = Kernel(self._pyfunc, hints, self._grid, self._local_names)
        made._has_new_hints = True
        return made

    def _hide_entries(self) -> None:
        kind = type(self)
        hide_from_dynamo(
            kind.__call__, kind.__getitem__, kind.over, kind.bind, kind._enter, kind._enter_on_stream, launch
        )
        hide_from_dynamo(kind.max_resident_blocks)

    def _install(self, entries: Entries) -> None:
        for entry in entries:
            vars(entry)["__kt_refusal__"] = Refusal(
                f"`{self.__name__}[grid]` and `{self.__name__}.over(shape)` cannot be pickled",
                help="send the kernel itself, and give it its grid where it is launched",
            )
        self._entry, self._launch = entries

    def _enter(self, grid: GridLike, /, *arguments: Any, **keywords: Any) -> Any:
        return self._launch(grid, None, *arguments, **keywords)

    def _enter_on_stream(self, /, *arguments: Any, **keywords: Any) -> Any:
        self._hide_entries()  # again, as PyTorch may have been imported since
        general = self._dispatcher.general
        self._install(general)
        return general.on_stream(*arguments, **keywords)

    def _result_of(self, variant: Variant) -> object:
        """Return what a launch returns."""
        return None

    _add_to_graph: ClassVar[Callable[..., None]]  # for PyTorch's tracers; `kt._dynamo` sets it

    def _trace(self, grid: Any, given: Sequence[Any]) -> bool:
        """If PyTorch is tracing these arguments, add the launch to its graph. Return whether it is."""
        if "torch" not in sys.modules or not observers.is_traced(flatten(self._parameters, given)[1]):
            for watch in WATCHERS:
                watch(self, grid, given)
            return False
        named = {name: value for name, value in zip(self._parameters.names, given) if value is not MISSING}
        if type(grid) is grids.Over:
            self._add_to_graph("over", grid.shape, (), named)
        elif grid is self._grid:
            self._add_to_graph("declared", None, (), named)
        else:
            self._add_to_graph("grid", grid, (), named)
        return True

    def __getitem__(self, grid: GridLike) -> Callable[..., None]:
        """Return a function that launches this grid of blocks on the arrays' current stream."""
        try:
            return MethodType(self._entry, grid)
        except TypeError:  # None cannot be bound, and the launch will say that it is no grid
            return functools.partial(self._entry, grid)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> None:
        """Launch on the grid that the decorator declared, or else that the partitions among the arguments make."""
        self._entry(self._grid, *arguments, **keywords)

    def over(self, shape: int | Sequence[int]) -> Callable[..., None]:
        """Return a function that launches a thread kernel with at least one thread for each element of a shape.

        The shape is in array order: its last axis goes on x.
        """
        return MethodType(self._entry, self._covering(shape))

    def _covering(self, shape: Any) -> GridLike:
        try:
            return self._grid_cache[shape]
        except (KeyError, TypeError):
            x, y, z = grids.covering(shape, self._hints, self.__name__)
        grid = x if y == z == 1 else (x, y, z)
        if all(type(extent) is int for extent in (shape if isinstance(shape, tuple) else (shape,))):
            if len(self._grid_cache) >= _MAX_CACHED_GRIDS:
                self._grid_cache.clear()
            self._grid_cache[shape] = grid
        return grid

    def bind(self, grid: GridLike | None, /, *arguments: Any, **keywords: Any) -> Callable[[], None]:
        """Check and compile a launch now, and return a function that makes it. A grid of None is the declared one.

        The function keeps the arrays alive, freezes the scalars and globals, and reads the current stream at each call.
        It cannot be pickled, and a deep copy of it refuses to launch.
        """
        return self._dispatcher.bind(self._grid if grid is None else grid, self._parameters.bind(arguments, keywords))

    def max_resident_blocks(self, /, *arguments: Any, **keywords: Any) -> int:
        """Return how many blocks of a launch on these arguments the GPU can run at once. This compiles the kernel.

        It is the largest grid that a kernel with a barrier for the whole grid can have.
        """
        return self._dispatcher.resident_blocks(self._parameters.bind(arguments, keywords))

    def emit(
        self,
        /,
        *arguments: Any,
        arch: str | float | None = None,
        stage: str = "cu",
        standalone: bool = True,
        **keywords: Any,
    ) -> str:
        """Return the CUDA C++ for example arguments, or with `stage` the "ir" or the "ptx". Needs no GPU.

        The C++ is one self-contained translation unit; with `standalone=False` it keeps its `#include` lines instead.
        """
        if stage not in _STAGES:
            raise HintError(f"stage must be one of {', '.join(_STAGES)}, but is {stage!r}")
        signature, options = self._variant(arguments, keywords, arch)
        if stage == "ir":
            return programs.dump_ir(self._pyfunc, signature, options)
        program, _ = programs.transpile(self._pyfunc, signature, options)
        if stage == "ptx":
            with line_map.citing(self._hints.location):
                return binaries.cubin(program, program.target, options.opt_level).ptx
        return templates.standalone(program.source) if standalone else program.source

    def compile(self, /, *arguments: Any, arch: str | float | None = None, **keywords: Any) -> CompiledKernel:
        """Compile for example arguments, filling the cache that launches use. Needs no GPU."""
        signature, options = self._variant(arguments, keywords, arch)
        program, _ = programs.obtain(self._pyfunc, signature, options)
        flags = backends.LINE_FLAGS if program.line_info else ()
        with line_map.citing(self._hints.location):
            binaries.check_resources(program, options.arch)
            output = binaries.cubin(program, program.target, options.opt_level, flags)
        return CompiledKernel(
            program.name,
            program.target,
            templates.standalone(program.source),
            output.cubin,
            program.block[0] * program.block[1] * program.block[2],
            program.shared_bytes,
            output.registers,
            output.spill_bytes,
            program.products,
            output.log,
        )

    def replace_hints(self, **hints: Any) -> Kernel:
        """Return a separate kernel with the same body and some hints changed."""
        return self._with(self._hints.replace(hints))

    def _variant(
        self, positional: Sequence[Any], keywords: Mapping[str, Any], arch: object
    ) -> tuple[Signature, Options]:
        signature, geometries = inspect_call(self._parameters, self._parameters.bind(positional, keywords))
        ordinal = next((array.device for array in geometries if array.device >= 0), None)
        number = backends.default_arch(ordinal) if arch is None else settings.parse_arch(arch)
        return signature, self._hints.options(number, checked=settings.checked())

    def _example_arguments(self, given: dict[str, object]) -> dict[str, object]:
        """Return an argument for every parameter, in order: the given one, or else what the source settles."""
        return example_arguments(self._parameters, given)

    def _accessed(self, positional: Sequence[Any], keywords: Mapping[str, Any]) -> tuple[set[int], set[int]]:
        """Return the id of each array among example arguments whose elements a launch may read, and may write."""
        read, written = set[int](), set[int]()
        for program, given in self._possible_programs(self._given(positional, keywords)):
            leaves, values = flatten(self._parameters, given)
            unread = with_members(program.unread, leaves.members)
            read |= {id(value) for index, value in enumerate(values) if index not in unread}
            written |= {id(values[index]) for index in with_members(program.written, leaves.members)}
        return read, written

    # A tuned kernel answers these for its candidates.

    def _given(self, positional: Sequence[Any], keywords: Mapping[str, Any]) -> Sequence[Any]:
        """Return one argument for each parameter."""
        return self._parameters.bind(positional, keywords)

    def _resolve(self, grid: GridLike, given: Sequence[Any]) -> tuple[Kernel, Sequence[Any]]:
        """Return the plain kernel that a launch would run, and its arguments."""
        return self, given

    def _settings(self) -> list[dict[str, Any]]:
        """Return, for each candidate, what a grid function sees of the parameters that a call leaves out."""
        defaults = {p.name: p.default for p in self._parameters if p.default is not MISSING}
        return [{"block": self._hints.block, **defaults} if self._hints.block else defaults]

    def _possible_programs(self, given: Sequence[Any]) -> Iterator[tuple[Program, Sequence[Any]]]:
        """Yield each program that a launch on example arguments may run, and the arguments that it would get."""
        yield programs.obtain(self._pyfunc, *self._variant(given, {}, None))[0], given

    def _newest_program(self) -> Program | None:
        return self._dispatcher.newest_program

    def _repr_html_(self) -> str | None:
        """Show a notebook the C++ that was last compiled for a launch, or else what the annotations settle."""
        try:
            program = self._newest_program()
            text = program.source if program else self.emit(standalone=False, **self._example_arguments({}))  # type: ignore[arg-type]
        except LaunchError:
            text = "// The C++ depends on the arguments. Launch the kernel first, or print its .emit(...).\n"
        except Error as error:
            text = "".join(f"// {line}\n" for line in str(error).splitlines())
        return highlight.cell_output(f"kt kernel {self.__name__}", text)

    def _parts(self) -> dict[str, Any]:
        grid = None if self._grid is DERIVED else self._grid
        return {"function": self._pyfunc, "hints": self._hints, "grid": grid, "local_names": self._local_names}

    def _assemble(self, parts: Mapping[str, Any]) -> None:
        Kernel.__init__(self, parts["function"], parts["hints"], parts["grid"], parts["local_names"])

    def _luggage(self, parts: Mapping[str, Any]) -> object:
        return Luggage(*parts.values())

    def __repr__(self) -> str:
        return f"<kt kernel {self._pyfunc.__qualname__}>"


@overload
def transpile(function: Callable[..., Any], /, **options: Unpack[_Options]) -> Kernel: ...
@overload
def transpile(**options: Unpack[_Options]) -> Callable[[Callable[..., Any]], Kernel]: ...
def transpile(function: Any = None, /, *, grid: GridLike | None = None, **hints: Any) -> Any:
    """Make a kernel of a function. Nothing is compiled, and CUDA is not touched, until its first use.

    Args:
        grid: The grid for calls that give none; usually a function of an object with the parameters as attributes.
        block: Makes a thread kernel, whose body is one thread's code: its threads in a block, as x or (x, y, z).
        cluster: A thread kernel's blocks in a cluster, along x. The grid must be a multiple of it.
        shared_bytes: The size of the memory that a thread kernel's `simt.dynamic_shared` arrays share.
        recursion_limit: The most levels of a recursion that ends at run time; 128 by default. It sizes a GPU's stacks.
        num_ctas: A tile kernel's CTAs in a cluster, which share loads or a large tile: a power of two up to 16.
        occupancy: Blocks that should fit on an SM together: 1 to 32.
        num_stages: The depth of the pipelines that bring a loop's tiles: 1 to 16.
        opt_level: How hard ptxas optimises: 0 to 3.
        num_worker_warps: Warps that compute: a power of two up to 32.
        fast_math: Whether float math may be approximate.
        check_bounds: Whether a subscript that is out of range stops the kernel. With False, its effect is undefined.
        max_tier: The fastest kind of instruction that MMAs may use: "fma", "mma.sync" or "wgmma".
    """
    checked = Hints().replace(hints)

    def decorate(function: object) -> Kernel:
        if not isinstance(function, FunctionType):
            raise CallError(
                f"kt.transpile takes a Python function, but got {function!r}",
                help="put it directly above the `def`, and give its options by keyword. It needs no signature, and "
                "takes a thread kernel's threads as `block=`",
            )
        source.remember(function)
        return Kernel(function, checked, grid, enclosing_names(function))

    return decorate if function is None else decorate(function)


class _Decorator:
    """`transpile` as an object. cuTile's `kernel` is a class, so programs write `isinstance(x, ct.kernel)`."""

    def __init__(self, decorator: Callable[..., Any]) -> None:
        self._decorator = decorator
        functools.update_wrapper(self, decorator)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self._decorator(*arguments, **keywords)

    def __instancecheck__(self, instance: object) -> bool:
        return isinstance(instance, Kernel)

    def __reduce__(self) -> str:
        return self._decorator.__name__


if not TYPE_CHECKING:
    transpile = _Decorator(transpile)


@overload
def function(func: _Function, /, *, host: bool = False, tile: bool = True) -> _Function: ...
@overload
def function(*, host: bool = False, tile: bool = True) -> Callable[[_Function], _Function]: ...
def function(func: Any = None, /, *, host: bool = False, tile: bool = True) -> Any:
    """Mark a helper that kernels call, and return it unchanged.

    Any plain function can be a helper. Marking one takes its source now, so a later edit of the file cannot affect it,
    and cloudpickle sends the source wherever it sends the helper.
    `host` and `tile` are accepted for cuTile's sake: a helper can always be called from both sides.
    """

    def decorate(helper: _Function) -> _Function:
        if isinstance(helper, FunctionType):
            source.remember(helper)
            vars(helper)["__kt_luggage__"] = Luggage(helper)
        return helper

    return decorate if func is None else decorate(func)


def launch(
    stream: Any,
    grid: GridLike,
    kernel: Any,
    kernel_args: Sequence[Any],
    /,
    *,
    programmatic_dependent_launch: bool = False,
) -> None:
    """Launch a kernel on a stream, in cuTile's form. A stream of None is the arrays' current one.

    With `programmatic_dependent_launch`, from sm_90, the kernel may start before the one ahead of it has ended. It must
    then call `kt.grid_dependency_control_wait()` before it touches what that one writes.
    """
    try:
        entry = (kernel._dependent if programmatic_dependent_launch else kernel)._launch
    except AttributeError:
        raise CallError(
            f"kt.launch takes a kernel as its third argument, but got {kernel!r}",
            help="decorate the function with @kt.transpile",
        ) from None
    if type(kernel_args) is not tuple and not isinstance(kernel_args, tuple | list):
        raise LaunchError(
            f"kt.launch takes the kernel's arguments as one tuple, but got a {type(kernel_args).__name__}",
            help="write a single argument as (x,)",
        )
    entry(grid, None if stream is None else streams.handle_of(stream), *kernel_args)
