"""A launch that is settled but for its stream. All that is left is to see that the arrays are as they were."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from kt.runtime.array_view import ArrayView
from kt.runtime.arrays import recognize
from kt.runtime.launch import words
from kt.runtime.launch.codegen import GuardBuilder
from kt.runtime.launch.launcher import Launcher
from kt.runtime.launch.param_buffer import Grid, ParamBuffer

_MAX_STREAMS = 64  # for which a frame is kept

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
    frame = by_stream.get(stream) or new_frame(stream)
    if status := submit(*frame.call):
        recover(frame, status)
    note(label)
"""


def bind(
    launcher: Launcher,
    grid: Grid,
    arguments: Sequence[Any],
    values: Sequence[Any],
    views: Mapping[int, ArrayView],
    otherwise: Callable[[], None],
) -> Callable[[], None]:
    """Return a function that launches on the stream that is current when it is called.

    It calls `otherwise` instead if an array has changed in anything but its elements, or a tracer is at work.
    """
    given = tuple(arguments[index] for index in launcher.tensors)
    seen = [(peek := recognize.PEEK[type(arguments[i])], arguments[i], peek(arguments[i])) for i in views]
    # A storage can be freed and made again, smaller, at the same address.
    storages: list[Any] = list({id(views[i].owner): views[i].owner for i in launcher.tensors}.values())
    sizes = [(storage, len(storage)) for storage in storages]
    by_stream: dict[int, ParamBuffer] = {}  # a frame never changes once it is here, so threads can share it

    def new_frame(stream: int) -> ParamBuffer:
        if len(by_stream) >= _MAX_STREAMS:
            by_stream.clear()
        frame = by_stream[stream] = launcher.frame(grid, stream, values)
        return frame

    def is_admitted() -> bool:
        """A tensor's words also change for what does not matter here, and observers need more than a test."""
        try:
            same = all(peek(array) == was for peek, array, was in seen) and all(len(s) >= was for s, was in sizes)
        except Exception:
            return False
        return same and (launcher.observers is None or launcher.observers.admit(*given))

    snippet = GuardBuilder()
    paths = {index: snippet.name(arguments[index]) for index in views}
    watch = words.watch(given, are_held=True) if given and len(given) == len(views) else None
    if watch:
        snippet.require("{} == {}", watch.then, watch.now)
        snippet.name(watch)
    else:
        for peek, array, was in seen:
            snippet.require("{}({}) == {}", peek, array, was)
        for storage, size in sizes:
            snippet.require("len({}) >= {}", storage, size)
    if not all(launcher.describes(index, arguments[index], values[index]) for index in views):
        return otherwise  # another thread has changed an array since it was read, perhaps during the compilation
    mark_written = "pass"
    if observers := launcher.observers:
        without_grad = list(itertools.compress(launcher.tensors, watch.without_grad if watch else ()))
        snippet.tests.append(f"not {observers.condition(snippet, paths, without_grad, is_guarded=False)}")
        written = tuple(arguments[index] for index in observers.written)
        mark_written = f"{snippet.name(observers.mark_written)}({snippet.name(written)})"
    snippet.namespace.update(
        launcher.names_to_submit(),
        is_admitted=is_admitted,
        otherwise=otherwise,
        by_stream=by_stream,
        new_frame=new_frame,
    )
    return snippet.define(_SOURCE.format(tests=" and ".join(snippet.tests) or "True", mark_written=mark_written))
