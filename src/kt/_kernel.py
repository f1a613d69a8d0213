"""The `transpile` decorator, and the kernel object that it returns."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any, TypeVar, overload

from kt import _programs, templates
from kt._abi import Options, Product, Signature
from kt._dispatch import Dispatcher
from kt._errors import CallError, HintError, LaunchError
from kt._hints import Hints
from kt._parameters import Parameters, enclosing_names
from kt._signatures import example_arguments, signature_of, view_of
from kt.runtime import backends, binaries, settings, streams
from kt.transpiler import source

_Function = TypeVar("_Function", bound=Callable[..., Any])

# An integer, up to three of them, or a function from an object with the parameters as attributes to either.
GridLike = int | Sequence[int] | Callable[[Any], Any]

_STAGES = ("ir", "cu", "ptx")


@dataclass(frozen=True)
class CompiledKernel:
    """One variant of a kernel, compiled for a GPU."""

    name: str
    target: str  # "sm_80", "sm_90a"
    source: str = field(repr=False)  # one self-contained translation unit
    cubin: bytes = field(repr=False)
    threads: int
    shared_bytes: int
    registers: int  # of each thread
    spill_bytes: int
    products: tuple[Product, ...]  # the tier of each matrix product, and why it got no higher one
    log: str = field(repr=False)  # of NVRTC and ptxas


class Kernel:
    """A function that runs on the GPU. Launch it as `kernel[grid](*arguments)`."""

    __name__: str
    __iter__ = None  # or `__getitem__` would make a kernel an endless sequence

    def __init__(
        self, function: FunctionType, hints: Hints, grid: GridLike | None, local_names: Mapping[str, object]
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._pyfunc = function  # cuTile's name, which programs use
        self._hints = hints
        self._grid = grid
        self._local_names = local_names

    # Annotations are read at first use, so that they can name what is defined later and importing never fails.
    @functools.cached_property
    def _parameters(self) -> Parameters:
        return Parameters.of(self._pyfunc, self._local_names)

    @functools.cached_property
    def _dispatcher(self) -> Dispatcher:
        # Threads can get here together. All must leave with the same dispatcher, or each would compile.
        made = Dispatcher(self._pyfunc, self._parameters, self._hints)
        kept: Dispatcher = self.__dict__.setdefault("_dispatcher", made)
        return kept

    @functools.cached_property
    def _launch(self) -> Callable[..., None]:
        return self._dispatcher.launch

    def __getitem__(self, grid: GridLike) -> Callable[..., None]:
        """Return a function that launches this grid of blocks on the arrays' current stream."""
        return functools.partial(self._launch, grid, None)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> None:
        """Launch on the grid that the decorator declared."""
        self._launch(self._declared_grid(), None, *arguments, **keywords)

    def _declared_grid(self) -> GridLike:
        if self._grid is None:
            raise CallError(
                f"`{self.__name__}` is a kernel, and was called without a grid",
                help=f"write {self.__name__}[grid](...), or declare the grid with @kt.transpile(grid=...)",
            )
        return self._grid

    def bind(self, grid: GridLike | None, /, *arguments: Any, **keywords: Any) -> Callable[[], None]:
        """Check and compile a launch now, and return a function that makes it. A grid of None is the declared one.

        The function keeps the arrays alive, freezes the scalars and globals, and reads the current stream at each call.
        """
        grid = self._declared_grid() if grid is None else grid
        return self._dispatcher.bind(grid, self._parameters.bind(arguments, keywords))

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
            return _programs.dump_ir(self._pyfunc, signature, options)
        program, _ = _programs.transpile(self._pyfunc, signature, options)
        if stage == "ptx":
            return binaries.cubin(program, program.target, options.opt_level).ptx
        return templates.standalone(program.source) if standalone else program.source

    def compile(self, /, *arguments: Any, arch: str | float | None = None, **keywords: Any) -> CompiledKernel:
        """Compile for example arguments, filling the cache that launches use. Needs no GPU."""
        signature, options = self._variant(arguments, keywords, arch)
        program, _ = _programs.obtain(self._pyfunc, signature, options)
        binaries.check_resources(program, options.arch)
        output = binaries.cubin(program, program.target, options.opt_level)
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
        return Kernel(self._pyfunc, self._hints.replace(hints), self._grid, self._local_names)

    def _variant(
        self, positional: Sequence[Any], keywords: Mapping[str, Any], arch: object
    ) -> tuple[Signature, Options]:
        arguments = self._parameters.bind(positional, keywords)
        views = [view_of(self._parameters, index, argument) for index, argument in enumerate(arguments)]
        geometries = [view.geometry if view else None for view in views]
        ordinal = next((array.device for array in geometries if array and array.device >= 0), None)
        number = backends.default_arch(ordinal) if arch is None else settings.parse_arch(arch)
        return signature_of(self._parameters, arguments, geometries), self._hints.options(number)

    def _example_arguments(self, given: dict[str, object]) -> dict[str, object]:
        """Return an argument for every parameter, in order: the given one, or else what the source settles."""
        return example_arguments(self._parameters, given)

    def __reduce__(self) -> str:
        return self._pyfunc.__qualname__  # pickled by name and never copied, as a function is

    def __repr__(self) -> str:
        return f"<kt kernel {self._pyfunc.__qualname__}>"


@overload
def transpile(function: Callable[..., Any], /) -> Kernel: ...
@overload
def transpile(
    function: Callable[..., Any],
    /,
    *,
    grid: GridLike | None = None,
    num_ctas: int | None = None,
    occupancy: int | None = None,
    opt_level: int = 3,
    num_worker_warps: int | None = None,
    fast_math: bool = False,
    max_tier: str | None = None,
) -> Kernel: ...
@overload
def transpile(
    *,
    grid: GridLike | None = None,
    num_ctas: int | None = None,
    occupancy: int | None = None,
    opt_level: int = 3,
    num_worker_warps: int | None = None,
    fast_math: bool = False,
    max_tier: str | None = None,
) -> Callable[[Callable[..., Any]], Kernel]: ...
def transpile(function: Any = None, /, *, grid: GridLike | None = None, **hints: Any) -> Any:
    """Make a kernel of a function. Nothing is compiled, and CUDA is not touched, until its first use.

    Args:
        grid: The grid for calls that give none; usually a function of an object with the parameters as attributes.
        num_ctas: Blocks in a cluster: a power of two up to 16.
        occupancy: Blocks that should fit on a multiprocessor together: 1 to 32.
        opt_level: How hard ptxas optimises: 0 to 3.
        num_worker_warps: Warps that compute: a power of two up to 32.
        fast_math: Whether float math may be approximate.
        max_tier: The highest tier that matrix products may use: "fma", "mma.sync" or "wgmma".
    """
    checked = Hints().replace(hints)

    def decorate(function: object) -> Kernel:
        if not isinstance(function, FunctionType):
            raise CallError(
                f"kt.transpile takes a Python function, but got {function!r}",
                help="put it directly above the `def`, and give its options by keyword",
            )
        source.remember(function)
        return Kernel(function, checked, grid, enclosing_names(function))

    return decorate if function is None else decorate(function)


@overload
def function(func: _Function, /, *, host: bool = False, tile: bool = True) -> _Function: ...
@overload
def function(*, host: bool = False, tile: bool = True) -> Callable[[_Function], _Function]: ...
def function(func: Any = None, /, *, host: bool = False, tile: bool = True) -> Any:
    """Mark a helper that kernels call, and return it unchanged.

    Any plain function can be a helper. Marking one takes its source now, so a later edit of the file cannot affect it.
    `host` and `tile` are accepted for cuTile's sake: a helper can always be called from both sides.
    """

    def decorate(helper: _Function) -> _Function:
        if isinstance(helper, FunctionType):
            source.remember(helper)
        return helper

    return decorate if func is None else decorate(func)


def launch(stream: Any, grid: GridLike, kernel: Any, kernel_args: Sequence[Any], /) -> None:
    """Launch a kernel on a stream, in cuTile's form. A stream of None is the arrays' current one."""
    try:
        entry = kernel._launch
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
