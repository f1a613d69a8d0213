"""A kernel as it was when JAX traced a call of it.

XLA runs a launch later, from a thread of its own, on a grid that was settled while tracing. If the launch then looked
at the kernel's globals, as others do, its result would depend on what the program had assigned in the meantime.
"""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Sequence
from types import FunctionType
from typing import Any

from kt._arguments.specialize import signature_key
from kt._cache import programs
from kt._cache.dependencies import Manifest
from kt._core.abi import Options, Program, Signature
from kt._core.errors import LaunchError
from kt._kernel import Kernel
from kt._tuning.autotune import TunedKernel

_MAX_PROGRAMS = 64  # each call checks them all

_newest: weakref.WeakKeyDictionary[Kernel, Snapshot] = weakref.WeakKeyDictionary()


class Snapshot:
    def __init__(self, kernel: Kernel) -> None:
        function = self._function = kernel._pyfunc
        self._programs: dict[object, tuple[Program, Manifest]] = {}
        self._tracing = threading.local()
        twin = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, function.__closure__)
        functools.update_wrapper(twin, function)
        twin.__kwdefaults__ = function.__kwdefaults__
        del vars(twin)["__wrapped__"]
        vars(twin)["__kt_program__"] = self._program
        self.kernel = Kernel(twin, kernel._hints, None, kernel._local_names)  # which never compiles a variant again
        if isinstance(kernel, TunedKernel):
            self.kernel = TunedKernel(self.kernel, kernel._candidates, kernel._key, kernel._prune)

    @staticmethod
    def of(kernel: Kernel) -> Snapshot:
        """Return the same snapshot for as long as nothing changes, so that JAX can reuse what it has compiled."""
        known = _newest.get(kernel)
        if known is None or len(known._programs) > _MAX_PROGRAMS or not known._is_current():
            known = _newest[kernel] = Snapshot(kernel)
        return known

    def compile(self, arguments: Sequence[Any]) -> set[int]:
        """Settle the C++ for example arguments, and return the id of each array that a launch may write."""
        self._tracing.now = True
        try:
            return self.kernel._accessed(arguments, {})[1]
        finally:
            self._tracing.now = False

    def _is_current(self) -> bool:
        return all(manifest.still_holds() for _, manifest in list(self._programs.values()))

    def _program(self, signature: Signature, options: Options) -> Program:
        key = signature_key(signature), options
        if key not in self._programs:
            if not getattr(self._tracing, "now", False) and not self._is_current():
                raise LaunchError(
                    f"`{self._function.__name__}` must be compiled for another device or setting, but something that "
                    "it compiled in has changed since JAX traced the call",
                    help="call jax.clear_caches(), so that JAX traces it again",
                )
            self._programs[key] = programs.obtain(self._function, signature, options)
        return self._programs[key][0]
