"""The search space of a tuned kernel: which candidates a call can take, and the kernel and arguments of each."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from kt._arguments import options
from kt._arguments.specialize import inspect_call
from kt._cache import programs
from kt._cache.fingerprints import Fingerprints
from kt._core.errors import LaunchError, TuningError
from kt._kernel import Kernel
from kt.runtime import settings
from kt.runtime.cache import store
from kt.runtime.launch import backends

Candidate = dict[str, Any]
Rule = Callable[[Any], object]  # `key` or `prune`

OPEN: Any = type("Open", (), {})()  # stands for an argument that tuning is to fill in


def listed(space: Mapping[str, Iterable[Any]] | Iterable[Mapping[str, Any]]) -> list[Candidate]:
    """Return the candidates of what the user gave `kt.autotune`."""
    try:
        if isinstance(space, Mapping):
            if any(isinstance(values, str) for values in space.values()):
                raise TypeError
            candidates = [dict(zip(space, values, strict=True)) for values in itertools.product(*space.values())]
        else:
            candidates = [dict(candidate) for candidate in space]
    except (TypeError, ValueError):
        raise TuningError(
            f"{space!r} is not a search space", help='write {"TILE": [64, 128]} or [{"TILE": 64}, {"TILE": 128}]'
        ) from None
    if not candidates:
        raise TuningError("the search space is empty")
    return candidates


class Space:
    """Its methods take a call as `given`: one argument for each parameter, which is `OPEN` where the call has none."""

    def __init__(self, kernel: Kernel, candidates: Sequence[Candidate], key: Rule | None, prune: Rule | None) -> None:
        self.kernel, self._candidates, self._key, self._prune = kernel, candidates, key, prune
        self._parameters = parameters = kernel._parameters
        self._by_hints = {kernel._hints: kernel}
        constants = [parameter.name for parameter in parameters if parameter.is_constant]
        tuned = dict.fromkeys(name for candidate in candidates for name in candidate)
        for name in tuned:
            if name not in constants and (name not in options.NAMES or name in parameters.names):
                raise TuningError(
                    f"`{name}` cannot be tuned: it is neither a Constant parameter of `{kernel.__name__}` nor a hint",
                    help=f"choose from {', '.join([*constants, *options.NAMES])}",
                )
        self.open = {name: OPEN for name in tuned if name in constants}

    def fill(self, given: Sequence[Any], candidate: Candidate) -> list[Any]:
        pairs = zip(self._parameters, given, strict=True)
        return [candidate.get(p.name, p.default) if value is OPEN else value for p, value in pairs]

    def kernel_for(self, candidate: Candidate) -> Kernel:
        changes = {name: value for name, value in candidate.items() if name not in self.open}
        hints = self.kernel._hints.replace(changes)
        return self._by_hints.get(hints) or self._by_hints.setdefault(hints, self.kernel._with(hints))

    def applicable(self, given: Sequence[Any]) -> dict[int, Candidate]:
        """Return the candidates by position, with the constants that the call fixes, less those that `prune` drops."""
        named = dict(zip(self._parameters.names, given, strict=True))
        fixed = {name: named[name] for name in self.open if named[name] is not OPEN}
        candidates = [{**candidate, **fixed} for candidate in self._candidates]
        fingerprints = Fingerprints()
        fingerprints.of(tuple(map(_items, candidates)))  # from here on objects go by number, however alike they are
        found: dict[str, tuple[int, Candidate]] = {}
        for position, candidate in enumerate(candidates):
            arguments = self._parameters.bind(self.fill(given, candidate), {})
            hints = self.kernel_for(candidate)._hints.for_arch(backends.default_arch())
            everything = SimpleNamespace(**{**hints, **dict(zip(named, arguments, strict=True))})
            if not (self._prune and self._prune(everything)):
                found.setdefault(fingerprints.of(_items(candidate)), (position, candidate))
        if not found:
            raise TuningError(f"`prune` has dropped all {len(candidates)} candidates for `{self.kernel.__name__}`")
        return dict(found.values())

    def problem(self, given: Sequence[Any], arch: int) -> str:
        """Return a key that is equal, in every process, for the calls that share a winner on one GPU."""
        signature, geometries = inspect_call(self._parameters, [None if value is OPEN else value for value in given])
        if self._key:
            named = zip(self._parameters.names, given, strict=True)
            sizes = self._key(SimpleNamespace(**{name: value for name, value in named if value is not OPEN}))
        else:
            sizes = [[1 << max(extent - 1, 0).bit_length() for extent in array.shape] for array in geometries]
        return store.digest(
            Fingerprints().of_variant(self.kernel._pyfunc, signature),
            repr([value is OPEN for value in given]),  # a call may fix a constant to None
            repr(sizes),
            repr((arch, self.kernel._hints.for_arch(arch), settings.checked())),
            programs.compiler_digest(),
            *(Fingerprints().of(_items(candidate)) for candidate in self._candidates),
        )


def _items(candidate: Candidate) -> tuple[tuple[str, Any], ...]:
    return tuple(sorted(candidate.items()))


def fitting(candidates: Sequence[Candidate], given: Mapping[str, Any]) -> list[Candidate]:
    return [each for each in candidates if all(given.get(name, value) == value for name, value in each.items())]


def only_fitting(kernel_name: str, candidates: Sequence[Candidate], given: Mapping[str, Any]) -> Candidate:
    """Return the one candidate that the command line's arguments name, or nothing if they settle all that any has."""
    if all(name in given for candidate in candidates for name in candidate):
        return {}
    if len(matches := fitting(candidates, given)) == 1:
        return matches[0]
    example = " ".join(f'--arg "{name}={value!r}"' for name, value in (matches or candidates)[0].items())
    raise LaunchError(
        f"`{kernel_name}` is tuned, and {len(matches)} of its {len(candidates)} candidates fit the arguments",
        help=f"name one, as in {example}; `{kernel_name}.tune(...)` returns the fastest",
    )
