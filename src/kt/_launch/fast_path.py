"""The generated functions that a launch goes through, quickest first.

| Function | Made | Does |
|---|---|---|
| fused entry | for the last call that took the slow path | tests that the arguments are alike, and launches |
| general entry | once for a kernel | peeks at the arguments, and looks up their quick launches by one key |
| quick launch | for each key and each way in which its arrays meet | tests overlap and the manifest, and launches |

An entry comes in two forms, with a stream and without, since `kernel[grid]` can then be a plain bound method.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

from kt._arguments.parameters import MISSING, Parameters
from kt._arguments.specialize import constant_key
from kt._launch import fast_path_body, tensor_guards
from kt._launch.call import Call
from kt._launch.grids import Over
from kt._launch.variants import AliasVariant
from kt.runtime import settings
from kt.runtime.arrays import recognize
from kt.runtime.launch.codegen import GuardBuilder

# (grid, stream or None, *values, *leaves) -> whether it could handle the launch
QuickLaunch = Callable[..., bool]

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
    try:
        {peeks}
        key = ({keys})
        runs = known.get(key, ())
    except Exception:
        key, runs = None, ()
    for run in runs:
        if next(patience) and run(grid, {stream}, {values} {arguments}):
            return
    launch_slowly(grid, {stream}, ({arguments}), key)
"""


class Entries(NamedTuple):
    plain: Callable[..., None]  # (grid, *arguments, **keywords)
    on_stream: Callable[..., None]  # (grid, stream handle or None, *arguments, **keywords)


class Generator:
    """Writes the functions of one kernel."""

    def __init__(self, parameters: Parameters, block: object, *, calls_grid: bool = True) -> None:
        self._parameters = parameters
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
                take_keywords=_block(takes),
                any_missing=" or ".join(f"{name} is MISSING" for name in self._names) or "False",
                named=("'block': threads, " if block else "") + ", ".join(f"{name!r}: {a}" for a, name in pairs),
            )
            for stream in ("", "stream,")
        ]

    def general(
        self, known: object, patience: object, launch_slowly: Callable[..., None], *, by_scalars: bool = False
    ) -> Entries:
        """Return entries that try each of `known[key]`, unless the iterator `patience` yields a zero.

        With `by_scalars` the key holds the value of each scalar, and not only its type.
        """
        snippet = GuardBuilder()
        environment, variables = settings.raw_environment()
        snippet.namespace.update(known=known, patience=patience, launch_slowly=launch_slowly)
        snippet.namespace.update(PEEK=recognize.PEEK, constant_key=constant_key, setting=environment.get)
        peeks, values = [], []
        for index, (name, parameter) in enumerate(zip(self._names, self._parameters, strict=True)):
            if parameter.is_constant:
                other = f"() if {name} is default{index} else constant_key({name})"
                peeks.append(f"key{index} = {name} if type({name}) is int else {other}")
            else:
                peeks.append(f"value{index}, key{index} = PEEK[type({name})]({name})")
                if by_scalars:
                    peeks.append(f"if type(key{index}) is not tuple: key{index} = type({name}), constant_key({name})")
            values.append("None, " if parameter.is_constant else f"value{index}, ")
        keys = [f"key{index}" for index in range(len(peeks))] + [f"setting({name!r})" for name in variables]
        fields = {"peeks": _block(peeks), "keys": ", ".join(keys), "values": "".join(values)}
        bodies = [_LOOK_UP.format(stream=stream, arguments=self._arguments, **fields) for stream in ("None", "stream")]
        return self._define(snippet, bodies)

    def fused(self, call: Call, placed: AliasVariant, general: Entries) -> Entries:
        """Return entries for calls like this one, which leave all others to the general ones."""
        snippet, leaves = GuardBuilder(), call.parameters
        snippet.namespace.update(general._asdict())
        for template, operands in leaves.structure:
            snippet.require(template, *operands)
        for index, (leaf, value, path) in enumerate(zip(leaves, call.arguments, leaves.paths, strict=True)):
            if leaf.is_constant and type(value) is int:
                snippet.require(f"type({path}) is int and {path} == {{}}", value)
            elif leaf.is_constant:
                snippet.require(f"({path} is {{}} or {{}}({path}) == {{}})", value, constant_key, constant_key(value))
            elif index not in call.views:
                snippet.require(f"type(value{index} := {path}) is {{}}", type(value))
        paths = dict(enumerate(leaves.paths))
        guard = tensor_guards.require_same_geometry(snippet, {i: call.arguments[i] for i in call.views}, paths)
        tensor_guards.require_covered(snippet, placed.launcher, paths, guard.examples)
        environment, variables = settings.raw_environment()
        for variable, setting in zip(variables, call.settings, strict=True):
            if setting is None:
                snippet.require(f"{variable!r} not in {{}}", environment)
            else:
                snippet.require(f"{{}}[{variable!r}] == {{}}", environment, setting)
        placed.require(snippet)
        misses = f"plain(grid, {self._arguments})", f"on_stream(grid, stream, {self._arguments})"
        bodies = [
            fast_path_body.body(snippet, placed.launcher, paths, guard, has_stream=bool(i), miss=misses[i])
            for i in range(2)
        ]
        return self._define(snippet, bodies)

    def _define(self, snippet: GuardBuilder, bodies: Sequence[str]) -> Entries:
        snippet.namespace.update(self._globals)
        functions = [snippet.define(head + body) for head, body in zip(self._heads, bodies, strict=True)]
        for function in functions:
            function.__defaults__ = (MISSING,) * len(self._names)
        return Entries(*functions)


def quick_launch(placed: AliasVariant, count: int) -> QuickLaunch:
    """Return a launch for `count` leaves whose geometry the caller has checked."""
    snippet = GuardBuilder()
    placed.require(snippet)
    paths = {index: f"leaf{index}" for index in range(count)}
    inputs = ", ".join([*(f"value{index}" for index in paths), *paths.values()])
    tensor_guards.require_covered(snippet, placed.launcher, paths, ())
    body = fast_path_body.body(snippet, placed.launcher, paths, tensor_guards.Guard({}), has_stream=True, miss="False")
    return snippet.define(f"def run(grid, stream, {inputs}):\n{body}    return True\n")


def forwarding(kernel: object, count: int, constants: Mapping[int, object], cover: Callable[[Any], Any]) -> QuickLaunch:
    """Return a launch that passes `count` arguments on to a kernel, with some replaced and an `Over` made a grid."""
    snippet = GuardBuilder()
    snippet.namespace.update(kernel=kernel, cover=cover, Over=Over)
    inputs = ", ".join(f"{kind}{index}" for kind in ("value", "leaf") for index in range(count))
    passed = ", ".join(snippet.name(constants[i]) if i in constants else f"leaf{i}" for i in range(count))
    launch = f"kernel._launch(cover(grid) if type(grid) is Over else grid, stream, {passed})"
    return snippet.define(f"def run(grid, stream, {inputs}):\n    {launch}\n    return True\n")


def peek(parameters: Parameters, arguments: Sequence[Any]) -> tuple[list[Any], tuple[object, ...]]:
    """Return each pointer or scalar, and a key for the rest, as a general entry does."""
    seen = [
        (None, constant_key(argument)) if parameter.is_constant else recognize.PEEK[type(argument)](argument)
        for parameter, argument in zip(parameters, arguments, strict=True)
    ]
    return [value for value, _ in seen], (*(key for _, key in seen), *settings.snapshot())


def _block(lines: list[str]) -> str:
    return "\n        ".join(lines) or "pass"
