"""A launch that is settled but for its stream. All that is left is to see that the arrays are as they were."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from kt._launch.call import Call
from kt.runtime.launch import words
from kt.runtime.launch.codegen import GuardBuilder, hide_from_dynamo
from kt.runtime.launch.launcher import Launcher
from kt.runtime.launch.param_buffer import Grid, ParamBuffer

_MAX_STREAMS = 64  # for which a buffer is kept

_SOURCE = """\
def bound():
    try:
        is_usual = {tests}
    except Exception:
        is_usual = False
    if is_usual:
        {mark_written}
    elif not is_admitted():
        return otherwise()
    stream = current_stream(ordinal)
    buffer = by_stream.get(stream) or new_buffer(stream)
    if status := submit(*buffer.call):
        recover(buffer, status)
    note(label)
"""


class BoundLaunch(functools.partial[None]):
    """What `Kernel.bind` returns. Of the objects that can say how they are copied, a partial is the quickest to call.

    A deep copy or a pickle launches on its own copies of the arguments.
    """

    _origin: tuple[Any, Any, Sequence[Any]]

    @classmethod
    def of(cls, launch: Callable[[], None], kernel: Any, grid: Any, arguments: Sequence[Any]) -> BoundLaunch:
        made = cls(launch)
        made._origin = kernel, grid, arguments
        return made

    def __copy__(self) -> BoundLaunch:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _bind_at_first_call, self._origin

    def __repr__(self) -> str:
        return f"<bound launch of {self._origin[0]!r}>"


def _bind_at_first_call(kernel: Any, grid: Any, arguments: Sequence[Any]) -> BoundLaunch:
    """Whatever holds the copy may not be complete yet, and the process that unpickles it may never launch it."""
    bind = functools.cache(lambda: kernel.bind(grid, *arguments))

    def launch() -> None:
        bind()()

    hide_from_dynamo(launch)
    return BoundLaunch.of(launch, kernel, grid, arguments)


def generate(call: Call, launcher: Launcher, grid: Grid, otherwise: Callable[[], None]) -> Callable[[], None]:
    """Return a function that launches on the stream that is current when it is called.

    It calls `otherwise` instead if an array has moved or fails a guard, or a tracer is at work.
    """
    given, pointers, observers = tuple(call.given), call.pointers, launcher.observers
    tensors = [call.arguments[index] for index in launcher.tensors]
    read_pointers = call.guards.pointer_reader(launcher.arrays)
    by_stream: dict[int, ParamBuffer] = {}  # a buffer never changes once it is here, so threads can share it

    def new_buffer(stream: int) -> ParamBuffer:
        if len(by_stream) >= _MAX_STREAMS:
            by_stream.clear()
        buffer = by_stream[stream] = launcher.pack(grid, stream, call.values)
        return buffer

    def is_admitted() -> bool:
        """A tensor's words also change for what does not matter here, and observers need more than a test."""
        return read_pointers(*given) == pointers and (observers is None or observers.admit(*tensors))

    builder = GuardBuilder(
        **launcher.names_to_submit(),
        is_admitted=is_admitted,
        otherwise=otherwise,
        by_stream=by_stream,
        new_buffer=new_buffer,
    )
    if watch := words.watch(tensors, are_held=True) if call.guards.follow_from_words else None:
        if read_pointers(*given) != pointers:
            return otherwise  # another thread has changed a tensor since it was read, perhaps during the compilation
        builder.require("{} == {}", watch.then, watch.now)
        builder.name(watch)
    else:
        builder.require("{}(*{}) == {}", read_pointers, given, pointers)
    mark_written = "pass"
    if observers:
        paths = list(map(builder.name, call.arguments))
        without_grad = list(itertools.compress(launcher.tensors, watch.without_grad if watch else ()))
        builder.tests.append(f"not {observers.condition(builder, paths, without_grad, is_guarded=False)}")
        written = tuple(call.arguments[index] for index in observers.written)
        mark_written = f"{builder.name(observers.mark_written)}({builder.name(written)})"
    return builder.define(_SOURCE.format(tests=builder.all_tests, mark_written=mark_written))
