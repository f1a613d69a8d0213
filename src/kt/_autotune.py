"""`kt.autotune`: a kernel that picks its own constants and hints, by timing them on first use."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from kt import _entries, _grids, _hints, _programs, _trials
from kt._abi import ConstantSpec, Options, Program, Signature
from kt._calls import Call
from kt._errors import CallError, CompileError, TuningError
from kt._hints import Hints
from kt._kernel import GridLike, Kernel
from kt._leaves import flatten, is_compound
from kt._manifest import Manifest
from kt._parameters import MISSING, Parameters
from kt._signatures import constant_key, inspect_call
from kt.runtime import arrays, backends, cache, settings
from kt.runtime.backends import Gpu

Candidate = dict[str, Any]

_OPEN: Any = type("Open", (), {})()  # stands for an argument that tuning is to fill in
_ANY_CARD = ""
_MOST_CHOICES = 1024


class TunedKernel(Kernel):
    """A kernel whose tuned constants are left out of each call. Passing one fixes it for that call."""

    def __init__(
        self,
        kernel: Kernel,
        candidates: Sequence[Candidate],
        key: Callable[[Any], object] | None,
        prune: Callable[[Any], object] | None,
    ) -> None:
        super().__init__(kernel._pyfunc, kernel._hints, kernel._grid, kernel._local_names)
        self._untuned, self._candidates, self._key, self._prune = kernel, candidates, key, prune
        self._by_hints = {kernel._hints: kernel}
        self._last_chosen = kernel
        self._choices: dict[object, tuple[Kernel, Candidate]] = {}  # for exact shapes, in front of the disk
        self._forwards: dict[object, tuple[_entries.QuickLaunch]] = {}  # and in front of that, for flat arguments

    def tune(self, grid: GridLike | None, /, *arguments: Any, **keywords: Any) -> Candidate:
        """Return the candidate that this launch would use, tuning if need be. Changes no array."""
        grid = self._grid if grid is None else grid
        return dict(self._choose(grid, None, self._parameters.bind(arguments, keywords, self._open))[1])

    def bind(self, grid: GridLike | None, /, *arguments: Any, **keywords: Any) -> Callable[[], None]:
        """Tune if need be, and then do `Kernel.bind` for the winner."""
        grid = self._grid if grid is None else grid
        kernel, filled = self._resolve(grid, self._given(arguments, keywords))
        return kernel.bind(grid, *filled)

    def over(self, shape: int | Sequence[int]) -> Callable[..., None]:
        """Do `Kernel.over`, with the block size of whichever candidate runs."""
        return functools.partial(self._launch, _grids.Over(shape), None)

    def replace_hints(self, **hints: Any) -> TunedKernel:
        """Return a separate tuned kernel with the same candidates and some hints changed."""
        return self._with(self._hints.replace(hints))

    def _with(self, hints: Hints) -> TunedKernel:
        return TunedKernel(self._untuned._with(hints), self._candidates, self._key, self._prune)

    def _enter_on_stream(self, /, *arguments: Any, **keywords: Any) -> None:
        parameters = Parameters(
            dataclasses.replace(p, default=self._open.get(p.name, p.default)) for p in self._parameters
        )
        parameters.kernel_name = self._parameters.kernel_name
        generator = _entries.Generator(parameters, None, calls_grid=False)  # the grid may depend on the choice
        by_scalars = bool(self._key or self._prune)
        general = generator.general(self._forwards, itertools.repeat(1), self._launch_slowly, by_scalars=by_scalars)
        self._install(general)
        general.on_stream(*arguments, **keywords)

    def _launch_slowly(self, grid: Any, stream: int | None, given: Sequence[Any], flat_key: object) -> None:
        if self._trace(grid, [MISSING if value is _OPEN else value for value in given]):
            return
        try:
            key = self._describe(given)
            choice = self._choices.get(key)
        except Exception:  # the slow way names what is wrong, if anything is
            key = choice = None
        kernel, candidate = choice or self._choose(grid, stream, given, remember_as=key)
        filled = self._fill(given, candidate)

        def cover(over: _grids.Over) -> Any:
            return kernel._covering(over.shape)

        passed = (value for parameter, value in zip(self._parameters, given, strict=True) if not parameter.is_constant)
        flat = all(isinstance(value, int | float | None) or arrays.is_direct(value) for value in passed)
        if flat and flat_key is not None and key in self._choices:
            if len(self._forwards) >= _MOST_CHOICES:
                self._forwards.clear()
            chosen = {index: filled[index] for index, value in enumerate(given) if value is _OPEN}
            self._forwards[flat_key] = (_entries.forwarding(kernel, len(given), chosen, cover),)
        kernel._launch(cover(grid) if type(grid) is _grids.Over else grid, stream, *filled)

    def _describe(self, given: Sequence[Any]) -> object:
        """Return a key that is equal for calls that get the same candidate, or None if there is no quick one."""
        parameters, structure = self._parameters, None
        values, key = _entries.peek(parameters, given)
        kinds = [kind for kind in key if isinstance(kind, type)]
        if kinds and any(map(is_compound, values)):
            parameters, given = flatten(parameters, given)
            structure = parameters.key
            values, key = _entries.peek(parameters, given)
            kinds = [kind for kind in key if isinstance(kind, type) and kind is not list]
        if not all(issubclass(kind, int | float | None) for kind in kinds):
            return None  # its type does not say enough
        if not (self._key or self._prune):
            return structure, key
        scalars = (value for value, kind in zip(values, key) if isinstance(kind, type) and kind is not list)
        return structure, key, *map(constant_key, scalars)

    def _variant(
        self, positional: Sequence[Any], keywords: Mapping[str, Any], arch: object
    ) -> tuple[Signature, Options]:
        given = self._parameters.bind(positional, keywords, self._open)
        candidates = self._applicable(given)
        _, options = self._kernel_for(candidates[0])._variant(self._fill(given, candidates[0]), {}, arch)
        candidate = self._untimed(given, options.arch)
        return self._kernel_for(candidate)._variant(self._fill(given, candidate), {}, options.arch)

    def _untimed(self, given: Sequence[Any], arch: int) -> Candidate:
        """Return the winner on any card of an architecture, or else the first candidate."""
        candidates = self._applicable(given)
        return self._stored(self._problem(given, arch), _ANY_CARD, candidates) or candidates[0]

    def _example_arguments(self, given: dict[str, object]) -> dict[str, object]:
        examples = super()._example_arguments({**self._open, **given})
        return {name: value for name, value in examples.items() if value is not _OPEN}

    def _given(self, positional: Sequence[Any], keywords: Mapping[str, Any]) -> Sequence[Any]:
        return self._parameters.bind(positional, keywords, self._open)

    def _resolve(self, grid: GridLike, given: Sequence[Any]) -> tuple[Kernel, Sequence[Any]]:
        kernel, candidate = self._choose(grid, None, given)
        return kernel, self._fill(given, candidate)

    def _settings(self) -> list[dict[str, Any]]:
        constants = [{name: each[name] for name in self._open if name in each} for each in self._candidates]
        return [self._kernel_for(each)._settings()[0] | fixed for each, fixed in zip(self._candidates, constants)]

    def _written(self, positional: Sequence[Any], keywords: Mapping[str, Any]) -> set[int]:
        given, found, errors = self._given(positional, keywords), set[int](), []
        candidates = self._applicable(given)
        for candidate in [self._untimed(given, backends.default_arch())] if settings.cache_only() else candidates:
            try:
                found |= self._kernel_for(candidate)._written(self._fill(given, candidate), {})
            except CompileError as error:  # tuning will skip it
                errors.append(error)
        if len(errors) == len(candidates):
            raise errors[0]
        return found

    def _newest_program(self) -> Program | None:
        return self._last_chosen._newest_program()

    @functools.cached_property
    def _open(self) -> dict[str, object]:
        """The tuned parameters, each with the placeholder. Checks the search space against the kernel."""
        constants = {parameter.name: parameter for parameter in self._parameters if parameter.is_constant}
        tuned = dict.fromkeys(name for candidate in self._candidates for name in candidate)
        for name in tuned:
            if name not in constants and (name not in _hints.NAMES or name in self._parameters.names):
                raise TuningError(
                    f"`{name}` cannot be tuned: it is neither a Constant parameter of `{self.__name__}` nor a hint",
                    help=f"choose from {', '.join([*constants, *_hints.NAMES])}",
                )
        return {name: _OPEN for name in tuned if name in constants}

    def _fill(self, given: Sequence[Any], candidate: Candidate) -> list[Any]:
        pairs = zip(self._parameters, given, strict=True)
        return [candidate.get(p.name, p.default) if value is _OPEN else value for p, value in pairs]

    def _kernel_for(self, candidate: Candidate) -> Kernel:
        changes = {name: value for name, value in candidate.items() if name not in self._open}
        hints = self._hints.replace(changes)
        return self._by_hints.get(hints) or self._by_hints.setdefault(hints, self._untuned.replace_hints(**changes))

    def _applicable(self, given: Sequence[Any]) -> list[Candidate]:
        """Return the candidates, with the constants that the caller fixed, and less those that `prune` drops."""
        named = dict(zip(self._parameters.names, given, strict=True))
        fixed = {name: named[name] for name in self._open if named[name] is not _OPEN}
        found: dict[str, Candidate] = {}
        for listed in self._candidates:
            candidate = {**listed, **fixed}
            arguments = self._parameters.bind(self._fill(given, candidate), {})
            hints = self._kernel_for(candidate)._hints.for_arch(backends.default_arch())
            everything = SimpleNamespace(**{**hints, **dict(zip(named, arguments, strict=True))})
            if not (self._prune and self._prune(everything)):
                found.setdefault(self._name(candidate), candidate)
        if not found:
            raise TuningError(f"`prune` has dropped all {len(self._candidates)} candidates for `{self.__name__}`")
        return list(found.values())

    def _name(self, candidate: Candidate) -> str:
        """Return a name for a candidate that is the same in every process."""
        return self._fingerprint(Signature((ConstantSpec(tuple(sorted(candidate.items()))),)))

    def _fingerprint(self, signature: Signature) -> str:
        return Manifest(self._pyfunc, signature).root

    def _problem(self, given: Sequence[Any], arch: int) -> str:
        """Return the key that a winner is stored under, but for the card."""
        signature, geometries = inspect_call(self._parameters, [None if value is _OPEN else value for value in given])
        if self._key:
            named = zip(self._parameters.names, given, strict=True)
            sizes = self._key(SimpleNamespace(**{name: value for name, value in named if value is not _OPEN}))
        else:
            sizes = [[1 << max(extent - 1, 0).bit_length() for extent in array.shape] for array in geometries]
        return cache.digest(
            self._fingerprint(signature),
            repr(sizes),
            repr((arch, self._hints.for_arch(arch), settings.checked())),
            _programs.compiler_digest(),
            *map(self._name, self._candidates),
        )

    def _stored(self, problem: str, card: str, candidates: Sequence[Candidate]) -> Candidate | None:
        winner = cache.get("winner", cache.digest(problem, card))
        return next((candidate for candidate in candidates if winner == self._name(candidate).encode()), None)

    def _choose(
        self, grid: GridLike, stream: int | None, given: Sequence[Any], remember_as: object = None
    ) -> tuple[Kernel, Candidate]:
        candidates = self._applicable(given)

        def trial(candidate: Candidate) -> _trials.Trial:
            call = Call(self._parameters, self._fill(given, candidate), stream)
            return _trials.Trial(candidate, self._kernel_for(candidate), grid, call)

        call = trial(candidates[0]).call
        problem = self._problem(given, call.backend.arch())
        card = call.backend.name if isinstance(call.backend, Gpu) else _ANY_CARD

        def stored() -> _trials.Trial | None:
            candidate = self._stored(problem, card, candidates)
            return found if candidate is not None and (found := trial(candidate)).compile() else None

        if (winner := stored()) is None:
            if settings.cache_only():
                winner = self._first_that_compiles([trial(self._untimed(given, call.backend.arch()))])
            elif len(candidates) > 1 and _trials.can_time(call):
                with cache.lock("winner", cache.digest(problem, card)):
                    winner = stored() or self._race([trial(candidate) for candidate in candidates], problem, card)
            else:
                winner = self._first_that_compiles(map(trial, candidates))
                if len(candidates) > 1 and isinstance(call.backend, Gpu):
                    remember_as = None  # tune once the capture is over
        if remember_as is not None:
            if len(self._choices) >= _MOST_CHOICES:
                self._choices.clear()
            self._choices[remember_as] = winner.kernel, winner.config
        self._last_chosen = winner.kernel
        return winner.kernel, winner.config

    def _first_that_compiles(self, trials: Iterable[_trials.Trial]) -> _trials.Trial:
        failed: list[_trials.Trial] = []
        for trial in trials:
            if trial.compile():
                self._report_skipped(failed)
                return trial
            failed.append(trial)
        raise _trials.all_failed(failed, f"`{self.__name__}`")

    def _race(self, trials: Sequence[_trials.Trial], problem: str, card: str) -> _trials.Trial:
        title = f"`{self.__name__}`"
        cache.announce(f"tuning {title} on the {card}")
        _trials.compile_all(trials, title, quiet=False)
        _trials.time_all(trials, title, quiet=False)
        finishers = [trial for trial in trials if trial.error is None]
        if not finishers:
            raise _trials.all_failed(trials, title)
        self._report_skipped(trial for trial in trials if trial.error)
        winner = min(finishers, key=lambda trial: sorted(trial.samples_us)[len(trial.samples_us) // 2])
        # An empty grid takes no time under any candidate, and so decides nothing.
        if any(winner.samples_us):
            for name in (card, _ANY_CARD):
                cache.put("winner", cache.digest(problem, name), self._name(winner.config).encode())
        return winner

    def _report_skipped(self, trials: Iterable[_trials.Trial]) -> None:
        for trial in trials:
            _say_once(f"kt: tuning `{self.__name__}` skipped {trial.config}: {_trials.reason(trial)}")


@functools.lru_cache(maxsize=1024)
def _say_once(message: str) -> None:
    print(message, file=sys.stderr)


def autotune(
    space: Mapping[str, Iterable[Any]] | Iterable[Mapping[str, Any]],
    /,
    *,
    key: Callable[[Any], object] | None = None,
    prune: Callable[[Any], object] | None = None,
) -> Callable[[Kernel], TunedKernel]:
    """Make a kernel time its candidates on first use, and keep the winner on disk. Put it above `@kt.transpile`.

    Args:
        space: For each constant or hint its values, of which every combination is tried; or a list of exact candidates.
        key: Given the other parameters as attributes, returns what tells one problem from another. By default that is
            the arrays' extents, rounded up to powers of two.
        prune: Given the parameters and hints of a candidate as attributes, returns True to drop it.
    """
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
    for name, option in (("key", key), ("prune", prune)):
        if option is not None and not callable(option):
            raise TuningError(f"`{name}` must be a function of one object, but is {option!r}")

    def decorate(kernel: Kernel) -> TunedKernel:
        if type(kernel) is not Kernel:
            raise CallError(f"kt.autotune takes a kernel, but got {kernel!r}", help="put it right above @kt.transpile")
        return TunedKernel(kernel, candidates, key, prune)

    return decorate
