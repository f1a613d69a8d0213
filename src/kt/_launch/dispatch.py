"""From a kernel's arguments to a launch.

Launches that repeat run generated code (`kt._launch.fast_path`). Whatever is new or unusual goes to
`Dispatcher._launch_slowly`, which checks everything, raises every error, and leaves generated code for the next call.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

from kt._arguments.flatten import flatten, is_compound
from kt._arguments.options import Hints
from kt._arguments.parameters import Parameters
from kt._arguments.specialize import constant_key
from kt._core import forks
from kt._core.abi import Program
from kt._core.errors import LaunchError
from kt._launch import bound, fast_path, grids
from kt._launch.call import Call
from kt._launch.fast_path import Entries, QuickLaunch
from kt._launch.variants import AliasVariant, LaunchPlan, Variants
from kt.runtime import line_map
from kt.runtime.launch.backends import Cpu
from kt.runtime.launch.codegen import hide_from_dynamo
from kt.runtime.launch.param_buffer import DERIVED, Grid

_MAX_GEOMETRIES = 1024  # remembered for each kernel, so that ever new shapes take no more memory
_MAX_PLACEMENTS = 8  # of one geometry
# One in this many of the launches that miss the fused entry takes the slow path, which fuses an entry for it.
_RESPECIALIZE_EVERY = 1024

_dispatchers: weakref.WeakSet[Dispatcher] = weakref.WeakSet()


class Dispatcher:
    def __init__(
        self,
        function: FunctionType,
        parameters: Parameters,
        hints: Hints,
        install: Callable[[Entries], None],
        trace: Callable[[Any, Sequence[Any]], bool],
    ) -> None:
        """`install` is given the entries that launches should use from then on. `trace` may take a launch over."""
        self._parameters, self._hints, self._install, self._trace = parameters, hints, install, trace
        self._variants = Variants(function, parameters.kernel_name, hints)
        self._plans: dict[object, LaunchPlan] = {}
        self._quick: dict[object, tuple[QuickLaunch, ...]] = {}
        self._patience = itertools.cycle(range(_RESPECIALIZE_EVERY - 1, -1, -1))
        self._generator = fast_path.Generator(parameters, hints.block)
        self.general = self._generator.general(self._quick, self._patience, self._launch_unknown)
        _dispatchers.add(self)

    @property
    def newest_program(self) -> Program | None:
        return self._variants.newest

    def prepare(self, grid: Any, call: Call) -> tuple[AliasVariant, Grid]:
        """Return how to launch a call on an evaluated grid, compiling the kernel if need be."""
        if grid is DERIVED and not any(leaf.partition for leaf in call.parameters):
            raise grids.missing(self._parameters.kernel_name)
        with line_map.citing(self._hints.location):
            placed = self._plan(call).place(call.values)
        launcher = placed.launcher
        return placed, grids.settle(grid, launcher.grid_rule, launcher.program, call.parameters, self._hints)

    def bind(self, given_grid: Any, arguments: Sequence[Any]) -> Callable[[], None]:
        grid = grids.evaluate(given_grid, self._parameters, arguments, self._hints)
        call = Call(self._parameters, arguments, None)
        placed, extents = self.prepare(grid, call)

        def slowly() -> None:
            if self._trace(given_grid, arguments):
                return
            again = Call(self._parameters, arguments, None)
            alike = again.backend is call.backend and again.geometries == call.geometries
            alike = alike and again.parameters.key == call.parameters.key
            unmoved = alike and all(view.pointer == call.values[index] for index, view in again.views.items())
            if unmoved:
                again.run(placed.launcher, extents)
            elif not placed.variant.manifest.still_holds():
                name = self._parameters.kernel_name
                problem = f"since `{name}` was bound, an array has changed, and so has something that it compiled in"
                raise LaunchError(problem, help="bind it again")
            else:
                new_grid = grid if alike else grids.evaluate(given_grid, self._parameters, arguments, self._hints)
                moved, new_extents = self.prepare(new_grid, again)
                again.run(moved.launcher, new_extents)

        hide_from_dynamo(slowly)
        if call.is_plain and 0 not in extents:
            return bound.bind(placed.launcher, extents, call.arguments, call.values, call.views, otherwise=slowly)
        return slowly

    def forget(self) -> None:
        """Send the next launch down the slow path."""
        self._quick.clear()
        self._install(self.general)

    def _plan(self, call: Call) -> LaunchPlan:
        arch = call.backend.arch()
        facts = (
            geometry or (constant_key(argument) if leaf.is_constant else type(argument))
            for leaf, argument, geometry in zip(call.parameters, call.arguments, call.geometries, strict=True)
        )
        key = call.backend, arch, call.checked, call.parameters.key, *facts
        try:
            plan = self._plans.get(key)
        except TypeError:  # an unhashable constant, which Plan refuses by name
            plan = None
        if plan is None or not plan.is_current():
            plan = LaunchPlan(self._variants, call, arch)
            if len(self._plans) >= _MAX_GEOMETRIES:
                self._plans.clear()
            self._plans[key] = plan
        return plan

    def _launch_unknown(self, grid: Any, stream: int | None, arguments: Sequence[Any], key: object) -> None:
        """The general entry does not look inside tuples, dataclasses and partitions, so their key is made here."""
        pairs = zip(self._parameters, arguments, strict=True)
        if any(is_compound(argument) and not parameter.is_constant for parameter, argument in pairs):
            leaves, flat = flatten(self._parameters, arguments)
            try:
                values, key = fast_path.peek(leaves, flat)
                key = leaves.key, key
                runs = self._quick.get(key, ())
            except Exception:  # the slow path names what is wrong, if anything is
                key, runs = None, ()
            if any(next(self._patience) > 0 and run(grid, stream, *values, *flat) for run in runs):
                return
        self._launch_slowly(grid, stream, arguments, key)

    def _launch_slowly(self, grid: Any, stream: int | None, arguments: Sequence[Any], key: object) -> None:
        if self._trace(grid, arguments):
            return
        call = Call(self._parameters, arguments, stream)
        placed, extents = self.prepare(grid, call)
        # With no array on a card, the card is whichever is current, which the key does not hold.
        settled = isinstance(call.backend, Cpu) or any(view.geometry.device >= 0 for view in call.views.values())
        if key is not None and settled and call.is_plain and 0 not in extents:
            if len(self._quick) >= _MAX_GEOMETRIES:
                self._quick.clear()
            run = fast_path.quick_launch(placed, len(call.arguments))
            run.__dict__["distances"] = placed.distances
            others = [other for other in self._quick.get(key, ()) if other.__dict__["distances"] != placed.distances]
            self._quick[key] = (run, *others)[:_MAX_PLACEMENTS]
            self._install(self._generator.fused(call, placed, self.general))
        call.run(placed.launcher, extents)


@forks.in_child
def _forget_quick_launches() -> None:
    """Send a forked child down the slow path, which knows that it must not touch the parent's GPU."""
    for dispatcher in _dispatchers:
        dispatcher.forget()
