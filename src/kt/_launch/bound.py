"""A launch that is settled but for its stream. All that is left is to see that the arrays are as they were."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from types import MethodType

from kt._launch import fast_path_body
from kt._launch.call import Call
from kt._launch.variants import AliasVariant
from kt._pickle.by_name import Refusal
from kt.runtime.launch import words
from kt.runtime.launch.codegen import GuardBuilder
from kt.runtime.launch.param_buffer import Grid, ParamBuffer

_Launch = Callable[[object], None]

_MAX_STREAMS = 64  # for which a buffer is kept

_SOURCE = """\
def launch(is_original):
    try:
        is_usual = is_original and {tests}
    except Exception:
        is_usual = False
    if is_usual:
        {mark_written}
    elif not (is_original and is_admitted()):
        return otherwise(is_original)
    stream = current_stream(ordinal)
    buffer = by_stream.get(stream) or new_buffer(stream)
    if status := submit(*buffer.call):
        recover(buffer, status)
    note(label)
"""


class BoundLaunch(Refusal):
    """The `self` of what `Kernel.bind` returns. Only a method can notice that it is copied, and take no longer to call.

    A deep copy gets False for its `self`, and so can refuse to launch on the original's arrays.
    """

    def __init__(self, kernel_name: str, function: _Launch) -> None:
        message, help = f"a bound launch of `{kernel_name}` cannot be pickled", "send the kernel, and bind it there"
        super().__init__(message, help=help)
        vars(function)["__kt_refusal__"] = Refusal(message, help=help)  # cloudpickle comes to the function first
        self._function = function

    @property
    def launch(self) -> Callable[[], None]:  # a shallow copy looks this up by the function's name
        return MethodType(self._function, self)

    def __deepcopy__(self, memo: object) -> bool:
        return False


def generate(call: Call, alias_variant: AliasVariant, grid: Grid, otherwise: _Launch) -> _Launch:
    """Return a function that launches on the stream that is current when it is called.

    It calls `otherwise` instead if an array has moved or fails a guard, or a tracer is at work.
    """
    if call.parameters.members:
        return _with_lists(call, alias_variant, grid, otherwise)
    launcher = alias_variant.launcher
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

    builder = GuardBuilder(is_admitted=is_admitted, otherwise=otherwise, by_stream=by_stream, new_buffer=new_buffer)
    builder.namespace.update(launcher.names_to_submit())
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


def _with_lists(call: Call, alias_variant: AliasVariant, grid: Grid, otherwise: _Launch) -> _Launch:
    """The caller may put other arrays into a list, so this packs each launch as one that is not bound would."""
    builder, launcher = GuardBuilder(grid=grid, otherwise=otherwise), alias_variant.launcher
    builder.namespace.update({f"argument{index}": argument for index, argument in enumerate(call.given)})
    builder.tests.append("is_original")
    call.guards.require(builder, launcher.arrays, lambda leaf, guard: leaf is not None)
    alias_variant.require_placement(builder, call.guards.form)
    # As without lists, the launch follows its arrays only while the globals that it froze are unchanged.
    holds = builder.name(alias_variant.variant.manifest.still_holds)
    pointers = launcher.spell(launcher.arrays, "value{}".format, "pointers")
    bound_to = builder.name((launcher.table(call.values), call.pointers))
    builder.pointer_tests.append(f"({holds}() or (table, ({pointers})) == {bound_to})")
    body = fast_path_body.body(builder, call.guards, launcher, {}, has_stream=False, miss="otherwise(is_original)")
    return builder.define(f"def launch(is_original):\n{body}")
