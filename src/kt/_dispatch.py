"""From a kernel's arguments to a launch.

The entry point is generated for each kernel. It peeks at the arguments, looks up one key and calls the quick launch
that it finds. Whatever is new or unusual goes to `Dispatcher._launch_slowly`, which checks everything, raises every
error, and leaves a quick launch behind for the next call.
"""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Sequence
from types import FunctionType, SimpleNamespace
from typing import Any

from kt._calls import Call, resolve_grid
from kt._hints import Hints
from kt._parameters import MISSING, Parameters
from kt._signatures import constant_key
from kt._variants import Plan, Variants
from kt.runtime import arrays, settings
from kt.runtime.backends import Cpu
from kt.runtime.launcher import Launcher, QuickLaunch

_MOST_GEOMETRIES = 1024  # remembered for each kernel, so that ever new shapes take no more memory

_ENTRY = """\
def launch(grid, stream, {declarations} /, *extra, **keywords):
    if extra or keywords or {last} is MISSING:
        {take_keywords}
        if extra or keywords or {any_missing}:
            parameters.refuse(({arguments}), extra, keywords)
    if callable(grid):
        grid = grid(Namespace(**{{{named}}}))
    try:
        {peeks}
        key = ({keys} setting(BACKEND), setting(ARCH))
        run = quick.get(key)
    except Exception:
        key = run = None
    if run is None or not run(grid, stream, {values} {arguments}):
        launch_slowly(grid, stream, ({arguments}), key)
"""

_dispatchers: weakref.WeakSet[Dispatcher] = weakref.WeakSet()


class Dispatcher:
    def __init__(self, function: FunctionType, parameters: Parameters, hints: Hints) -> None:
        self._parameters = parameters
        self._variants = Variants(function, parameters, hints)
        self._plans: dict[object, Plan] = {}
        self._quick: dict[object, QuickLaunch] = {}
        # launch(grid, stream handle or None, *arguments, **keywords)
        self.launch = self._generate_entry()
        _dispatchers.add(self)

    def plan(self, call: Call) -> Plan:
        """Return the plan for a call, compiling the kernel if need be."""
        arch = call.backend.arch()
        facts = (
            geometry or (constant_key(argument) if parameter.is_constant else type(argument))
            for parameter, argument, geometry in zip(self._parameters, call.arguments, call.geometries, strict=True)
        )
        key = call.backend, arch, *facts
        try:
            plan = self._plans.get(key)
        except TypeError:  # an unhashable constant, which Plan refuses by name
            plan = None
        if plan is None or not plan.is_current():
            plan = Plan(self._variants, call, arch)
            if len(self._plans) >= _MOST_GEOMETRIES:
                self._plans.clear()
            self._plans[key] = plan
        return plan

    def launcher(self, call: Call) -> Launcher:
        return self.plan(call).launcher(call.values)

    def bind(self, grid: Any, arguments: Sequence[Any]) -> Callable[[], None]:
        extents = resolve_grid(grid, self._parameters, arguments)
        call = Call(self._parameters, arguments, None)
        launcher = self.launcher(call)
        if call.is_plain and 0 not in extents:
            return launcher.bind(extents, call.values, arguments, keep=call)

        def bound() -> None:
            again = Call(self._parameters, arguments, None)
            unmoved = again.backend is call.backend and again.geometries == call.geometries
            again.run(launcher if unmoved else self.launcher(again), extents)

        return bound

    def _launch_slowly(self, grid: Any, stream: int | None, arguments: Sequence[Any], key: object) -> None:
        extents = resolve_grid(grid, self._parameters, arguments)
        call = Call(self._parameters, arguments, stream)
        plan = self.plan(call)
        launcher = plan.launcher(call.values)
        # With no array on a card, the card is whichever is current, which the key does not hold.
        placed = isinstance(call.backend, Cpu) or any(view.geometry.device >= 0 for view in call.views.values())
        if key is not None and placed and call.is_plain and all(arrays.is_direct(arguments[i]) for i in call.views):
            if len(self._quick) >= _MOST_GEOMETRIES:
                self._quick.clear()
            self._quick[key] = plan.quick(call.values)
        call.run(launcher, extents)

    def _generate_entry(self) -> Callable[..., None]:
        setting, (backend, arch) = settings.quick_lookup("KT_BACKEND", "KT_ARCH")
        namespace: dict[str, Any] = {
            "MISSING": MISSING,
            "PEEK": arrays.PEEK,
            "BACKEND": backend,
            "ARCH": arch,
            "Namespace": SimpleNamespace,
            "setting": setting,
            "constant_key": constant_key,
            "parameters": self._parameters,
            "quick": self._quick,
            "launch_slowly": self._launch_slowly,
        }
        names = [f"argument{index}" for index in range(len(self._parameters))]
        take_keywords, peeks, values = [], [], []
        for index, (name, parameter) in enumerate(zip(names, self._parameters, strict=True)):
            take_keywords.append(f"if {name} is MISSING: {name} = keywords.pop({parameter.name!r}, default{index})")
            namespace[f"default{index}"] = parameter.default
            if parameter.is_constant:
                peeks.append(f"key{index} = {name} if type({name}) is int else constant_key({name})")
            else:
                peeks.append(f"value{index}, key{index} = PEEK[type({name})]({name})")
            values.append("None, " if parameter.is_constant else f"value{index}, ")

        def block(lines: list[str]) -> str:
            return "\n        ".join(lines) or "pass"

        source = _ENTRY.format(
            declarations="".join(f"{name}=MISSING, " for name in names),
            take_keywords=block(take_keywords),
            last=names[-1] if names else "None",
            any_missing=" or ".join(f"{name} is MISSING" for name in names) or "False",
            arguments="".join(f"{name}, " for name in names),
            named=", ".join(f"{p.name!r}: {name}" for name, p in zip(names, self._parameters, strict=True)),
            peeks=block(peeks),
            keys="".join(f"key{index}, " for index in range(len(names))),
            values="".join(values),
        )
        exec(compile(source, f"<kt launch of {self._parameters.kernel_name}>", "exec"), namespace)
        entry: Callable[..., None] = namespace["launch"]
        return entry


def _forget_quick_launches() -> None:
    """Send a forked child down the slow path, which knows that it must not touch the parent's GPU."""
    for dispatcher in _dispatchers:
        dispatcher._quick.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_quick_launches)
