"""The generated functions that a launch goes through, quickest first.

| Function | Made | Does |
|---|---|---|
| fused entry | for the last call that took the slow path | tests every guard, and launches |
| general entry | once for a kernel | reads the guards as one key, and looks up its quick launches |
| quick launch | for each key and each way in which its arrays meet | tests what no key holds, and launches |

An entry comes in two forms, with a stream and without, since `kernel[grid]` can then be a plain bound method.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

from kt._arguments.parameters import MISSING, Parameters
from kt._core.contents import is_plain_tensor
from kt._core.errors import NoRoomError
from kt._launch import fast_path_body
from kt._launch.call import Call
from kt._launch.grids import Over
from kt._launch.guards import Guards, Shortcut
from kt._launch.variants import AliasVariant
from kt.runtime.array_view import Geometry
from kt.runtime.arrays import tensors
from kt.runtime.launch.codegen import GuardBuilder

# (grid, stream or None, the pointers and scalars, *arguments) -> whether it could handle the launch
QuickLaunch = Callable[..., bool]

_MAX_KEYS = 1024  # for each kernel, so that ever new shapes take no more memory
_MAX_FORMS = 64  # which the general entry tries in turn
_MAX_PLACEMENTS = 8  # of one key

_HEAD = """\
def launch(grid, {stream} {arguments} /, *extra, **keywords):
    if extra or keywords or {last} is MISSING:
        {take_keywords}
        if extra or keywords or {any_missing}:
            parameters.refuse(({arguments}), extra, keywords)
"""

_CALL_GRID = """\
    if type(grid) is not int and callable(grid):
        grid = grid(Namespace(**{{{named}}}))
"""

_LOOK_UP = """\
    for read in readers:
        try:
            runs = known.get(seen[0], ()) if (seen := read({arguments})) else ()
        except Exception:
            continue
        for _, run, countdown, result in runs:
            if next(countdown) and run(grid, {stream}, seen[1], {arguments}):
                return result
    return slowly(grid, {stream}, ({arguments}))
"""

_FORWARD = """\
def run(grid, stream, values, {arguments}):
    try:
        {launch}
    except NoRoomError:
        return False
    return True
"""


class Entries(NamedTuple):
    plain: Callable[..., None]  # (grid, *arguments, **keywords)
    on_stream: Callable[..., None]  # (grid, stream handle or None, *arguments, **keywords)


class LaunchTable:
    """The quick launches of one kernel, by key, and the entries that lead to them."""

    def __init__(
        self,
        parameters: Parameters,
        block: object,
        launch_slowly: Callable[[Any, int | None, Sequence[Any]], object],
        countdown: Iterator[int],
        *,
        calls_grid: bool = True,
    ) -> None:
        """A launch that no quick one takes, or for which `countdown` yields a zero, goes to `launch_slowly`."""
        self._known: dict[object, tuple[tuple[object, QuickLaunch, Iterator[int], object], ...]] = {}
        self._countdown = countdown
        self._readers: list[Callable[..., object]] = []
        self._names = [f"argument{index}" for index in range(len(parameters))]
        self._arguments = "".join(f"{name}, " for name in self._names)
        self._globals = {"MISSING": MISSING, "Namespace": SimpleNamespace, "parameters": parameters, "threads": block}
        self._globals.update({f"default{index}": parameter.default for index, parameter in enumerate(parameters)})
        pairs = list(zip(self._names, parameters.names, strict=True))
        takes = [f"if {a} is MISSING: {a} = keywords.pop({name!r}, default{i})" for i, (a, name) in enumerate(pairs)]
        self._heads = [
            (_HEAD + _CALL_GRID * calls_grid).format(
                stream=stream,
                arguments=self._arguments,
                last=self._names[-1] if self._names else "None",
                take_keywords="\n        ".join(takes) or "pass",
                any_missing=" or ".join(f"{name} is MISSING" for name in self._names) or "False",
                named=("'block': threads, " if block else "") + ", ".join(f"{name!r}: {a}" for a, name in pairs),
            )
            for stream in ("", "stream,")
        ]
        builder = GuardBuilder(readers=self._readers, known=self._known, slowly=launch_slowly)
        bodies = [_LOOK_UP.format(stream=stream, arguments=self._arguments) for stream in ("None", "stream")]
        self.general = self._define(builder, bodies)

    def add(self, guards: Guards, run: QuickLaunch, placement: object = None, result: object = None) -> None:
        """Have the general entries try a launch on calls with this key. It replaces any of the same placement."""
        if len(self._known) >= _MAX_KEYS or len(self._readers) >= _MAX_FORMS:
            self.clear()
        others = [entry for entry in self._known.get(guards.key, ()) if entry[0] != placement]
        countdown = itertools.repeat(1) if guards.form.lists else self._countdown  # lists get no fused entry
        self._known[guards.key] = ((placement, run, countdown, result), *others)[:_MAX_PLACEMENTS]
        if guards.form.read not in self._readers:
            self._readers.append(guards.form.read)

    def clear(self) -> None:
        self._known.clear()
        self._readers.clear()

    def fused(self, call: Call, alias_variant: AliasVariant, result: object) -> Entries:
        """Return entries for calls like this one, which leave all others to the general ones."""
        builder, guards, launcher = GuardBuilder(**self.general._asdict()), call.guards, alias_variant.launcher
        tested = require_arguments(builder, call, launcher.arrays, launcher.tensors)
        alias_variant.require(builder, guards.form)
        misses = f"plain(grid, {self._arguments})", f"on_stream(grid, stream, {self._arguments})"
        bodies = [
            fast_path_body.body(builder, guards, launcher, tested, has_stream=bool(i), miss=misses[i]) for i in range(2)
        ]
        return self._define(builder, [f"{body}    return {builder.name(result)}\n" for body in bodies])

    def _define(self, builder: GuardBuilder, bodies: Sequence[str]) -> Entries:
        builder.namespace.update(self._globals)
        functions = [builder.define(head + body) for head, body in zip(self._heads, bodies, strict=True)]
        for function in functions:
            function.__defaults__ = (MISSING,) * len(self._names)
        return Entries(*functions)


def require_arguments(
    builder: GuardBuilder, call: Call, arrays: Mapping[int, Geometry], of_torch: Sequence[int]
) -> dict[int, Any]:
    """Add the test of every guard of a call, and return the tensors that PyTorch's own test takes."""
    make = tensors.guard_maker() if of_torch and not call.guards.form.omits_shapes else None
    tested = {i: call.arguments[i] for i in of_torch if make and is_plain_tensor(call.arguments[i])}
    call.guards.require(
        builder, arrays, lambda i, guard: guard.shortcut is not Shortcut.TENSOR_GUARDS or i not in tested
    )
    if make and tested:
        _require_tensor_test(builder, make, tested, call.guards.form.paths)
    return tested


def _require_tensor_test(builder: GuardBuilder, make: Any, tested: Mapping[int, Any], paths: Sequence[str]) -> None:
    """Add `Shortcut.TENSOR_GUARDS`, which fails on a repeated tensor and aborts the process on one with no strides.

    The guard that reads the pointer comes first, and raises for all of those but a nested one.
    """
    firsts: dict[int, int] = {}
    for index, tensor in tested.items():
        path, first = paths[index], firsts.setdefault(id(tensor), index)
        builder.array_tests.append(f"not {path}.is_nested" if index == first else f"{path} is {paths[first]}")
    check = builder.name(make(*(tested[index] for index in firsts.values())))
    builder.array_tests.append(f"{check}({', '.join(paths[index] for index in firsts.values())})")


def quick_launch(guards: Guards, alias_variant: AliasVariant) -> QuickLaunch:
    """Return a launch for the calls that have this key."""
    builder, launcher, form = GuardBuilder(), alias_variant.launcher, guards.form
    guards.require(builder, launcher.arrays, lambda leaf, guard: guard.is_limit)
    alias_variant.require(builder, form)
    body = fast_path_body.body(builder, guards, launcher, {}, has_stream=True, miss="False")
    head = f"def run(grid, stream, values, {form.arguments}):\n    ({form.values}) = values\n"
    return builder.define(f"{head}{body}    return True\n")


def forwarding(kernel: object, count: int, constants: Mapping[int, object]) -> QuickLaunch:
    """Return a launch that passes `count` arguments on to a kernel, with some replaced and an `Over` made a grid.

    It misses if the GPU has no room, which may depend on scalars and on the grid, since another candidate may fit.
    """
    builder = GuardBuilder(kernel=kernel, Over=Over, NoRoomError=NoRoomError)
    names = [f"argument{index}" for index in range(count)]
    passed = ", ".join(builder.name(constants[i]) if i in constants else name for i, name in enumerate(names))
    launch = f"kernel._launch(kernel._covering(grid.shape) if type(grid) is Over else grid, stream, {passed})"
    return builder.define(_FORWARD.format(arguments=", ".join(names), launch=launch))
