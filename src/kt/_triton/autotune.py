"""`triton.autotune`. Its configs, its hooks and its table of winners stay on Triton's own object."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from kt._core.errors import TuningError
from kt._core.triton_values import is_descriptor
from kt._launch.call import Call
from kt._triton.kernel import Choice, Decorated
from kt._tuning import measure, results
from kt._tuning.measure import Trial
from kt.runtime.cache import store
from kt.runtime.launch import observers, timing
from kt.runtime.launch.backends import Gpu
from kt.transpiler import source

_CONFIG_US = 20_000  # the time that the runs of one config should take
_SAMPLES = range(5, 31)


def keywords_of(config: Any) -> dict[str, Any]:
    return {
        **config.kwargs,
        "num_warps": config.num_warps,
        "num_stages": config.num_stages,
        "num_ctas": config.num_ctas,
    }


class Autotuned(Decorated):
    def tune(self, grid: Any, /, *arguments: Any, **keywords: Any) -> dict[str, Any]:
        """Return the constants and options of the config that this launch would use, tuning if need be."""
        return keywords_of(self._winner(arguments, keywords) or self._tune(grid, None, arguments, keywords))

    def warmup(self, /, *arguments: Any, grid: Any = None, **keywords: Any) -> Any:
        """Compile every config that pruning leaves, and return a list of the results."""
        configs = self._pruned(arguments, keywords)
        return [self._inner.warmup(*arguments, **self._shaped(config, arguments, keywords)) for config in configs]

    def _has_hooks(self) -> bool:
        return any(config.pre_hook for config in self._wrapped.configs) or super()._has_hooks()

    def _key(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> object:
        named = dict(zip(self._names, arguments), **keywords)
        return *map(named.get, self._wrapped.keys), *[getattr(value, "dtype", None) for value in named.values()]

    def _winner(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        tuner = self._wrapped
        try:
            return tuner.configs[0] if len(tuner.configs) == 1 else tuner.cache.get(self._key(arguments, keywords))
        except TypeError:  # a tracer's symbols cannot be hashed
            return None

    def _applied(self, config: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
        """Run a config's hook, and return the keywords of its launch. Those of the call itself win."""
        applied = {**keywords_of(config), **keywords}
        if config.pre_hook:
            config.pre_hook(dict(zip(self._names, arguments), **applied))
        return applied

    def _shaped(self, config: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
        """Do `_applied` for a call that is not launched. A hook may clear a tensor, but descriptors need theirs."""
        if any(map(is_descriptor, (*arguments, *keywords.values()))):
            return self._applied(config, arguments, keywords)
        return {**keywords_of(config), **keywords}

    def _pruned(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Sequence[Any]:
        tuner = self._wrapped
        tuner.nargs = dict(zip(self._names, arguments))  # where the user's pruning functions get them from
        try:
            configs = list(tuner.prune_configs(keywords))
        finally:
            tuner.nargs = None
        return configs

    def _choices(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Iterator[Choice]:
        winner = self._winner(arguments, keywords)
        for config in [winner] if winner else self._pruned(arguments, keywords):
            yield from self._inner._choices(arguments, self._shaped(config, arguments, keywords))

    def _added(self, grid: Any, stream: int | None, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        if (config := self._winner(arguments, keywords)) is None:
            if "torch" in sys.modules and observers.is_traced((*arguments, *keywords.values())):
                return self._add_to_graph("grid", grid, arguments, keywords)
            config = self._tune(grid, stream, arguments, keywords)
        self._wrapped.best_config = config
        return self._applied(config, arguments, keywords)

    def _tune(self, grid: Any, stream: int | None, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        """Time the configs, or take the first that compiles where nothing can be timed."""
        tuner, title, configs = self._wrapped, f"`{self.__name__}`", self._pruned(arguments, keywords)
        if not configs:
            raise TuningError(f"pruning has left no config for {title}")

        def trial(config: Any) -> Trial:
            choice = self._inner._choose(grid, stream, arguments, self._applied(config, arguments, keywords))
            call = Call(self._parameters, choice.given, stream)
            return Trial(config, choice.kernel, choice.evaluate(grid), call)

        call, key = trial(configs[0]).call, self._key(arguments, keywords)
        can_time, is_kept = measure.can_time(call), getattr(tuner, "cache_results", False)
        problem = store.digest(source.text_of(self._pyfunc) or "", repr(key), call.backend.name, *map(str, configs))
        ranked: Iterable[Trial] = map(trial, configs)
        if is_kept and (stored := store.get("winner", problem, lambda content: configs[int(content)])):
            ranked = map(trial, [stored, *configs])
        elif len(configs) > 1 and can_time:
            ranked = self._race(list(ranked), title, arguments, keywords)
        config = results.first_that_compiles(ranked, title).config
        if is_kept and can_time:
            store.put("winner", problem, str(configs.index(config)).encode())
        if can_time or not isinstance(call.backend, Gpu):  # under graph capture the choice is not final
            tuner.cache[key] = config
            tuner.pre_hook(dict(zip(self._names, arguments), **{**config.kwargs, **keywords}), reset_only=True)
        if os.environ.get("TRITON_PRINT_AUTOTUNING") == "1":
            print(f"kt: tuning {title} chose {config}")
        return config

    def _race(
        self, trials: Sequence[Trial], title: str, arguments: Sequence[Any], keywords: Mapping[str, Any]
    ) -> list[Trial]:
        """Return the trials that have failed, and then the others from the fastest on."""
        measure.compile_all(trials, title, quiet=False)
        gpu = trials[0].call.backend
        assert isinstance(gpu, Gpu)
        with gpu.driver.using(gpu.device), timing.l2_flusher(gpu) as flush:
            for trial in trials:
                if not trial.error:
                    self._time(trial, gpu, flush, arguments, keywords)
        return sorted(trials, key=lambda trial: min(trial.samples_us, default=0.0))  # other work can only add time

    def _time(
        self, trial: Trial, gpu: Gpu, flush: tuple[int, int], arguments: Sequence[Any], keywords: Mapping[str, Any]
    ) -> None:
        """The runs are on the caller's own tensors, as in Triton: a pointer may lead beyond what a copy would hold."""
        tuner, cuda, call = self._wrapped, gpu.driver, trial.call

        def sample_us(count: int) -> list[float]:
            with ExitStack() as stack:
                events = [[stack.enter_context(cuda.event(timed=True)) for _ in range(2)] for _ in range(count)]
                for start, end in events:
                    named = dict(zip(self._names, arguments), **self._applied(trial.config, arguments, keywords))
                    tuner.pre_hook(named)
                    cuda.zero(*flush, call.stream)
                    cuda.record(start, call.stream)
                    trial.kernel._launch(trial.grid, call.stream, *call.given)
                    cuda.record(end, call.stream)
                    tuner.post_hook(named, exception=None)
                cuda.synchronize(call.stream)
                return [cuda.elapsed_us(start, end) for start, end in events]

        wanted = int(_CONFIG_US / max(min(sample_us(2)), 1.0))  # the first run takes the slow path
        trial.samples_us = sample_us(min(max(wanted, _SAMPLES[0]), _SAMPLES[-1]))
