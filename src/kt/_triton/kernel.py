"""A Triton kernel as a chain of kt kernels, with one link for each decorator.

    Autotuned -> WithHeuristics -> Jitted -> Plain
    adds a config's     adds computed    picks by     has the variants,
    keywords            keywords         the options  and the fast path

The first two are optional, and may come in any order and number.
"""

from __future__ import annotations

import contextlib
import functools
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from kt._arguments.options import Hints
from kt._cache import programs
from kt._core import triton_values
from kt._core.abi import Options, Program, Signature
from kt._core.contents import loaded
from kt._core.errors import CallError, CompileError
from kt._kernel import Kernel
from kt._launch.variants import Variant
from kt._pickle.by_name import find
from kt._triton import options
from kt._triton.compiled import Compiled
from kt._triton.entries import entries_of
from kt._triton.parameters import parameters_of
from kt.runtime.arrays.recognize import ArrayLike
from kt.runtime.build import binaries
from kt.transpiler import source


class Plain(Kernel):
    """A Triton function under one set of options. It is launched as any kernel of kt's is."""

    def __init__(self, jitted: Kernel, hints: Hints) -> None:
        super().__init__(jitted._pyfunc, hints, None, {})
        self._parameters = jitted._parameters

    def _with(self, hints: Hints) -> Plain:
        return Plain(self, hints)

    def _result_of(self, variant: Variant) -> Compiled:
        return Compiled(self, variant.executable.program)

    def _possible_programs(self, given: Sequence[Any]) -> Iterator[tuple[Program, Sequence[Any]]]:
        """A graph's integers may come to have other factors than these, and so lead to other stores."""
        signature, chosen = self._variant(given, {}, None)
        yield programs.obtain(self._pyfunc, signature.with_any_integers(), chosen)[0], given


class Choice(NamedTuple):
    """A launch of which the decorators have settled everything."""

    kernel: Plain
    given: Sequence[Any]  # an argument for each parameter

    def evaluate(self, grid: Any) -> Any:
        return grid(dict(zip(self.kernel._parameters.names, self.given, strict=True))) if callable(grid) else grid


class TritonKernel(Kernel):
    """A kernel that is written in Triton. It also has the public attributes of the object that it was made from."""

    def __init__(self, wrapped: Any, function: Any, hints: Hints) -> None:
        super().__init__(function, hints, None, {})
        # Under `kt run --triton`, Dynamo would see this kernel in `_wrapped`, and so recurse in `__getattr__`.
        self._wrapped, self._read_attribute, self.fn = wrapped, wrapped.__getattribute__, wrapped.fn

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return self._read_attribute(name)

    def run(self, /, *arguments: Any, grid: Any, warmup: bool = False, **keywords: Any) -> Any:
        """Launch, or with `warmup` only compile."""
        launch: Any = self._warm_up if warmup else self[grid]
        return launch(*arguments, **keywords)

    def warmup(self, /, *arguments: Any, grid: Any = None, **keywords: Any) -> Any:
        """Compile and load without a launch. A PyTorch dtype may stand for a tensor."""
        return self._warm_up(*arguments, **keywords)

    def _warm_up(self, /, *arguments: Any, **keywords: Any) -> object:
        kernel, given = next(self._choices(arguments, keywords))
        return kernel._result_of(kernel._dispatcher.variant_for(list(map(_example, kernel._parameters, given))))

    def bind(self, grid: Any, /, *arguments: Any, **keywords: Any) -> Callable[[], None]:
        """Do `Kernel.bind`. Configs, heuristics and a function for the grid are evaluated once, now.

        A kernel with hooks that must precede each launch gets an ordinary launch at each call.
        """
        if self._has_hooks():
            return functools.partial(self[grid], *arguments, **keywords)
        choice = self._choose(grid, None, arguments, keywords)
        return choice.kernel.bind(choice.evaluate(grid), *choice.given)

    def max_resident_blocks(self, /, *arguments: Any, **keywords: Any) -> int:
        return min(kernel.max_resident_blocks(*given) for kernel, given in self._choices(arguments, keywords))

    def _has_hooks(self) -> bool:
        return bool(getattr(self._wrapped, "pre_run_hooks", ()))

    def _choices(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Iterator[Choice]:
        """Yield each launch that the decorators may make of a call, the likeliest first. Nothing is timed."""
        raise NotImplementedError

    def _choose(self, grid: Any, stream: int | None, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Choice:
        """Return the launch that they do make."""
        raise NotImplementedError

    def _variant(
        self, positional: Sequence[Any], keywords: Mapping[str, Any], arch: object
    ) -> tuple[Signature, Options]:
        first, *others = (kernel._variant(given, {}, arch) for kernel, given in self._choices(positional, keywords))
        for signature, chosen in (first, *others) if others else ():
            with contextlib.suppress(CompileError):
                binaries.check_resources(programs.obtain(self._pyfunc, signature, chosen)[0], chosen.arch)
                return signature, chosen
        return first

    def __reduce_ex__(self, protocol: object) -> Any:
        if find(self._pyfunc.__module__, self._pyfunc.__qualname__) is self:
            return self._pyfunc.__qualname__
        raise CallError(
            f"`{self.__name__}` is a Triton kernel, which can be pickled only by its name",
            help="write @kt.from_triton above its other decorators, at the top level of a module",
        )


def _example(parameter: Any, value: Any) -> Any:
    stand_ins = loaded("torch", "dtype"), loaded("triton.runtime.jit", "MockTensor")
    if parameter.is_constant or not isinstance(value, stand_ins):
        return value
    return ArrayLike(triton_values.dtype_of(getattr(value, "dtype", value)), 1)


class Jitted(TritonKernel):
    def __init__(self, jitted: Any, hints: Hints) -> None:
        if hasattr(jitted, "raw_src") and not textwrap.dedent("".join(jitted.raw_src)).endswith(jitted.src):
            raise CallError(
                f"the text of `{jitted.fn.__name__}` has been replaced since it was defined",
                help="kt compiles the function as it stands in its file, so write the change there",
            )
        source.remember(jitted.fn)
        super().__init__(jitted, jitted.fn, hints)
        self._parameters = parameters_of(jitted)
        self._by_hints: dict[Hints, Plain] = {}
        self._last: Plain | None = None

    def _with(self, hints: Hints) -> Jitted:
        return Jitted(self._wrapped, hints)

    def _plain(self, given: Mapping[str, Any]) -> Plain:
        """Return the kernel for a launch's options."""
        if unknown := {name: value for name, value in given.items() if name not in options.NAMES}:
            self._parameters.refuse((), (), unknown)
        hints = options.with_options(self._hints, given)
        kernel = self._last = self._by_hints.get(hints) or self._by_hints.setdefault(hints, Plain(self, hints))
        return kernel

    def _enter_on_stream(self, /, *arguments: Any, **keywords: Any) -> Any:
        self._hide_entries()
        self._install(entries_of(self._parameters, getattr(self._wrapped, "pre_run_hooks", ()), self._plain))
        return self._launch(*arguments, **keywords)

    def _choices(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Iterator[Choice]:
        yield self._choose(None, None, arguments, keywords)

    def _choose(self, grid: Any, stream: int | None, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Choice:
        open_names = self._parameters.names[len(arguments) :]
        given = self._parameters.bind(arguments, {name: keywords[name] for name in open_names if name in keywords})
        left = {name: value for name, value in keywords.items() if name in options.NAMES or name not in open_names}
        return Choice(self._plain(left), given)

    def _newest_program(self) -> Program | None:
        return self._last._newest_program() if self._last else None


class Decorated(TritonKernel):
    """Adds keywords to each call of another kernel."""

    def __init__(self, wrapped: Any, inner: TritonKernel) -> None:
        super().__init__(wrapped, inner._pyfunc, inner._hints)
        self._inner, self._parameters, self._names = inner, inner._parameters, inner._parameters.names

    def _with(self, hints: Hints) -> Decorated:
        inner = self._inner._with(hints)
        assert isinstance(inner, TritonKernel)
        return type(self)(self._wrapped, inner)

    def _has_hooks(self) -> bool:
        return self._inner._has_hooks()

    def _added(self, grid: Any, stream: int | None, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        """Return all the keywords for the inner kernel's launch, or None if a tracer has taken the launch."""
        raise NotImplementedError

    def _enter(self, grid: Any, /, *arguments: Any, **keywords: Any) -> Any:
        added = self._added(grid, None, arguments, keywords)
        return None if added is None else self._inner._entry(grid, *arguments, **added)

    def _enter_on_stream(self, grid: Any, stream: int | None, /, *arguments: Any, **keywords: Any) -> Any:
        added = self._added(grid, stream, arguments, keywords)
        return None if added is None else self._inner._launch(grid, stream, *arguments, **added)

    def _choose(self, grid: Any, stream: int | None, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Choice:
        return self._inner._choose(grid, stream, arguments, self._added(grid, stream, arguments, keywords))

    def _newest_program(self) -> Program | None:
        return self._inner._newest_program()


class WithHeuristics(Decorated):
    def __init__(self, wrapped: Any, inner: TritonKernel) -> None:
        super().__init__(wrapped, inner)
        self._values = wrapped.values  # where Dynamo can read it

    def _added(self, grid: Any, stream: int | None, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        added = dict(keywords)
        named = dict(zip(self._names, arguments), **keywords)
        for name, compute in self._values.items():
            added[name] = named[name] = compute(named)
        return added

    def _choices(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Iterator[Choice]:
        return self._inner._choices(arguments, self._added(None, None, arguments, keywords))
