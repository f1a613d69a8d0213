"""The steps of `Launcher`, written out as straight-line Python for the launches that repeat."""

from __future__ import annotations

import itertools
import numbers
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from kt._core.abi import ArrayParameter, GridParameter, MemoryMapParameter, PointerParameter, ScalarParameter
from kt._launch.guards import Guards
from kt.runtime.launch import words
from kt.runtime.launch.codegen import GuardBuilder
from kt.runtime.launch.launcher import Launcher
from kt.runtime.launch.observers import grad_test, tracer_test
from kt.runtime.launch.param_buffer import DERIVED, ParamBuffer, block_field, launched_grid

# One in this many of the buffers that are packed is kept, so that a launch with the same grid, stream, pointers and
# scalars can use it as it is. Keeping them all would make launches that never repeat pay for a new buffer each.
_KEEP_ONE_IN = 127

# Anything unusual is a miss, and so goes to the code that can say what is wrong.
_BODY = """\
    buffer = ready = None
    try:
        if {tests}:
            chosen = {stream}
            if {is_repeat}:
                buffer = ready = again.buffer
            elif {array_tests}:
                buffer = ready = {kept}
                if ready is None:
                    y = z = 1
                    if type(grid) is int:
                        x = grid
                    elif type(grid) is not tuple:
                        x, y, z = derived if grid is DERIVED else (index(grid), 1, 1)
                    elif len(grid) == 1:
                        x, = grid
                    else:
                        x, y, z = grid if len(grid) == 3 else (*grid, 1)
                        if not (0 < y <= {limits[1]} and 0 < z <= {limits[2]}):
                            x = 0
                    if {pointer_tests}:
                        buffer = spare.pop() if spare else ParamBuffer(layout)
                        pack_into(buffer.data, 0, {launched}, {block}, chosen, attributes, {attribute_count}, {fields})
    except Exception:
        buffer = None
    if buffer is None:
        return {miss}
{announce}{submit}"""

_SUBMIT = """\
    if status := submit(*buffer.call):
        recover(buffer, status)
    note(label)
    if ready is None:
        if next(turns) or not is_fixed(grid):
            spare.append(buffer)
        else:
            keep(key, buffer)
            {keep_repeat}
"""

# Each launch tells the buffer where its table lies, so none is kept.
_SUBMIT_WITH_TABLE = """\
    use_table(table, chosen, submit_at, buffer)
    spare.append(buffer)
"""

# Reading the words of the very same tensors is quicker than asking each.
_IS_REPEAT = "(known := repeats.get({last}._cdata)) and (again := known.get({key})) and again.then == again.now"
# What PyTorch's test would then add is whether they require grad, and whether this thread is traced.
_AS_IF_TESTED = " and ((again.is_without_grad or not {is_grad_enabled}) and not ({is_traced}) or {tensor_test})"

_ANNOUNCE = """\
    if not {is_observed}:
        {mark_written}
    elif not admit({tensors}):
        return {miss}
"""

_turns = itertools.cycle(range(_KEEP_ONE_IN))


def _is_fixed(grid: object) -> bool:
    """Whether a grid will always stand for the same extents, as a tensor would not."""
    return grid is DERIVED or all(isinstance(n, numbers.Integral) for n in (grid if type(grid) is tuple else (grid,)))


def _repeat_keeper(guards: Guards, launcher: Launcher) -> Callable[..., None]:
    """Return a function that keeps a launch for `Shortcut.WORDS`."""
    read_pointers = None  # generated at first use, which most launches never come to

    def keep(key: object, buffer: ParamBuffer, given: Sequence[Any], tensors: Sequence[Any], pointers: object) -> None:
        nonlocal read_pointers
        read_pointers = read_pointers or guards.pointer_reader(launcher.arrays)
        # Another thread may have changed a tensor since the launch, so the guards are tested once the watch has begun.
        if (watch := words.watch(tensors, are_held=False)) and read_pointers(*given) == pointers:
            watch.buffer = buffer
            launcher.executable.repeats.setdefault(tensors[-1]._cdata, {})[key] = watch

    return keep


def body(
    builder: GuardBuilder, guards: Guards, launcher: Launcher, tested: Mapping[int, Any], *, has_stream: bool, miss: str
) -> str:
    """Return the statements that launch if the builder's tests pass, and that return `miss` if not.

    They read `grid`, `stream` if there is one, the arguments, and each leaf's pointer or scalar from `value<index>`.
    `tested` has an example of each tensor that PyTorch's own test, the last of the builder's array tests, takes.
    """
    executable, rule, paths = launcher.executable, launcher.grid_rule, guards.form.paths
    loaded, layout, cluster = executable.loaded, executable.layout, launcher.program.cluster
    builder.namespace.update(
        launcher.names_to_submit(),
        DERIVED=DERIVED,
        ParamBuffer=ParamBuffer,
        index=operator.index,
        layout=layout,
        launcher=launcher,
        kept=executable.kept_buffers,
        repeats=executable.repeats,
        keep=executable.keep,
        keep_repeat=_repeat_keeper(guards, launcher),
        turns=_turns,
        is_fixed=_is_fixed,
        spare=executable.spare_buffers,
        pack_into=layout.packer.pack_into,
        block=layout.block,
        attributes=layout.attributes,
        encode=loaded.encode_tensor_map,
        derived=rule.exact,
        launched_grid=launched_grid,
    )
    # An array that the C++ does not take is in the key too, since overlap is refused for it all the same.
    fields, values = [], {index: f"value{index}" for index in launcher.arrays if index < len(paths)}
    launched = "x, y, z"
    for position, (parameter, fixed) in enumerate(zip(launcher.program.parameters, launcher.fixed, strict=True)):
        value, name = f"value{parameter.argument}", f"fixed{position}"
        builder.namespace[name] = fixed
        if isinstance(parameter, ArrayParameter | PointerParameter):
            fields.append(f"{value}, {name}")
        elif isinstance(parameter, ScalarParameter):
            fields.append(f"{name}({value})" if fixed else value)
            if parameter.dtype.is_float:
                values[parameter.argument] = f"{value} or repr({value})"  # 0.0 equals -0.0
            else:
                values[parameter.argument] = value if parameter.dtype.is_integer else f"repr({value})"
        elif parameter.argument in launcher.members:
            fields.append(f"0, {name}")
        elif isinstance(parameter, GridParameter):
            fields.append("x, y, z")
            builder.namespace[name] = parameter
            launched = f"*launched_grid(x, y, z, {name}, {loaded.multiprocessors})"
        elif isinstance(parameter, MemoryMapParameter):
            builder.namespace[name] = fixed.geometry
            geometry = f"{name}({', '.join(f'value{index}' for index in fixed.scalars)})"
            fields.append(f"encode({value} or {builder.name(loaded)}.tables.blank, {geometry})")
        else:
            fields.append(f"encode({value}, {name})")

    tests = [*builder.pointer_tests, "(x, y, z) == derived" if rule.exact else f"0 < x <= {rule.limits[0]}"]
    if rule.multiple > 1:
        tests.append(f"x % {rule.multiple} == 0")
    block, shared_bytes = "block", str(launcher.program.shared_bytes)
    if launcher.program.launch_sized:  # for sizes that it refuses, this raises, which is a miss
        shared_bytes = f"{builder.name(launcher.shared_bytes)}({', '.join(f'value{i}' for i in launcher.sizing)})"
        block = f"{builder.name(block_field)}(launcher.program, {shared_bytes})"
    if launcher.program.syncs_grid:
        tests.append(f"x * y * z <= {builder.name(loaded.resident_blocks)}({shared_bytes})")
    current = "current_stream(ordinal)"
    announce = ""
    if observers := launcher.observers:
        builder.namespace.update(admit=observers.admit, mark_written=observers.mark_written)
        without_grad = [index for index, tensor in tested.items() if not tensor.requires_grad]
        lists = [f"value{index}.layout" for index in guards.form.lists]
        written = launcher.spell(observers.written, paths.__getitem__, "arrays")
        announce = _ANNOUNCE.format(
            is_observed=observers.condition(builder, paths, without_grad, is_guarded=bool(tested), lists=lists),
            mark_written=f"mark_written(({written}))" if written else "pass",
            tensors=launcher.spell(launcher.tensors, paths.__getitem__, "arrays"),
            miss=miss,
        )
    is_repeat, keep_repeat = "False", "pass"
    if guards.follow_from_words:
        *others, last = launcher.arrays  # it is looked up by the last
        scalars = [value for index, value in values.items() if index not in launcher.arrays]
        key = f"(launcher, grid, chosen, {', '.join([*(f'{paths[index]}._cdata' for index in others), *scalars])})"
        tensors = "".join(f"{paths[index]}, " for index in launcher.arrays)
        pointers = "".join(f"value{index}, " for index in launcher.arrays)
        keep_repeat = f"keep_repeat({key}, buffer, ({guards.form.arguments}), ({tensors}), ({pointers}))"
        if len(tested) == len(launcher.arrays):
            is_repeat = _IS_REPEAT.format(last=paths[last], key=key) + _AS_IF_TESTED.format(
                is_grad_enabled=grad_test(builder), is_traced=tracer_test(builder), tensor_test=builder.array_tests[-1]
            )
        elif guards.form.omits_shapes:
            is_repeat = _IS_REPEAT.format(last=paths[last], key=key)
    return _BODY.format(
        is_repeat=is_repeat,
        submit=_SUBMIT_WITH_TABLE if launcher.members else _SUBMIT.format(keep_repeat=keep_repeat),
        array_tests=" and ".join(builder.array_tests) or "True",
        announce=announce,
        limits=rule.limits,
        tests=" and ".join(builder.tests) or "True",
        kept="None" if launcher.members else f"kept.get(key := (launcher, grid, chosen, {', '.join(values.values())}))",
        pointer_tests=" and ".join(tests),
        stream=f"{current} if stream is None else stream" if has_stream else current,
        attribute_count=f"{layout.flag_count}" + f" + (x % {launcher.program.cluster_blocks} == 0)" * (cluster > 1),
        launched=launched,
        block=block,
        fields=", ".join(fields),
        miss=miss,
    )
