"""The shapes of the shared arrays that a launch sizes. kt/launch_sizes.cuh does the same for an exported kernel.

The kernel computes each shape again, in integers that wrap. A launch is refused unless every step fits int32, so the
two always agree.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping

from kt._core.abi import VECTOR_BYTES, ArgumentSize, LaunchSizedArray, Program, SharedBuffer, Size, SizeOperation
from kt._core.errors import LaunchError, NoRoomError

Lookup = Callable[[ArgumentSize], int]

_INT32 = range(-(2**31), 2**31)
_SHIFTS = ("<<", ">>")
OPERATORS: dict[str, Callable[[int, int], int]] = {
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv, "%": operator.mod},
    **{"<<": operator.lshift, ">>": operator.rshift, "&": operator.and_, "|": operator.or_},
    **{"min": min, "max": max, "cdiv": lambda a, b: -(-a // b)},
}


def steps_of(size: Size) -> Iterator[Size]:
    """Yield a size, and all that it is computed from."""
    yield size
    if isinstance(size, SizeOperation):
        yield from (*steps_of(size.left), *steps_of(size.right))


def scalars_of(sizes: Iterable[Size]) -> list[int]:
    """Return the integer arguments that some sizes are computed from."""
    steps = (each for size in sizes for each in steps_of(size))
    return sorted({each.argument for each in steps if isinstance(each, ArgumentSize) and each.axis is None})


def exactly(size: Size, scalars: Mapping[int, int]) -> int:
    """Compute a size of integer arguments alone, however great it is."""
    if isinstance(size, SizeOperation):
        return OPERATORS[size.operator](exactly(size.left, scalars), exactly(size.right, scalars))
    return size if isinstance(size, int) else operator.index(scalars[size.argument])


def as_python(size: Size, name_of: Callable[[int], str]) -> str:
    """`name_of` names an argument."""
    if isinstance(size, int):
        return str(size)
    if isinstance(size, ArgumentSize):
        return name_of(size.argument) + (f".shape[{size.axis}]" if size.axis is not None else "")
    sides = size.left, size.right
    if size.operator.isidentifier():
        return f"{size.operator}({', '.join(as_python(side, name_of) for side in sides)})"
    forms = ("({})" if isinstance(s, SizeOperation) and not s.operator.isidentifier() else "{}" for s in sides)
    return f" {size.operator} ".join(form.format(as_python(side, name_of)) for form, side in zip(forms, sides))


def _evaluate(size: Size, lookup: Lookup) -> int:
    if isinstance(size, SizeOperation):
        left, right = _evaluate(size.left, lookup), _evaluate(size.right, lookup)
        if size.operator in _SHIFTS and right not in range(32):
            raise ArithmeticError(f"shifts by {right}")
        if size.operator in ("//", "%", "cdiv") and right == 0:
            raise ArithmeticError("divides by zero")
        number = OPERATORS[size.operator](left, right)
    else:
        number = size if isinstance(size, int) else lookup(size)
    if number not in _INT32:
        raise ArithmeticError(f"is computed from {number}, which does not fit int32")
    return number


def _described(program: Program, array: LaunchSizedArray) -> str:
    return f"the shared array `{array.name}` of `{program.name}` ({array.location})"


def _shape_of(program: Program, array: LaunchSizedArray, lookup: Lookup) -> tuple[int, ...]:
    try:
        shape = tuple(_evaluate(size, lookup) for size in array.shape)
    except ArithmeticError as error:
        raise LaunchError(f"for these arguments, the shape of {_described(program, array)} {error}") from None
    if min(shape) < 0:
        raise LaunchError(f"for these arguments, {_described(program, array)} has the negative shape {shape}")
    return shape


def buffers_of(program: Program, lookup: Lookup) -> list[SharedBuffer]:
    """Return where each of the arrays lies."""
    buffers, end = [], program.shared_bytes
    for array in program.launch_sized:
        size_bytes = math.prod(_shape_of(program, array, lookup)) * array.itemsize
        buffers.append(SharedBuffer(array.name, end, size_bytes + -size_bytes % VECTOR_BYTES))
        end += buffers[-1].size_bytes
    return buffers


def shared_bytes(program: Program, lookup: Lookup, limit_bytes: int) -> int:
    """Return all the dynamic shared memory of a block, or raise the error that refuses the launch."""
    sizes = [buffer.size_bytes for buffer in buffers_of(program, lookup)]
    total = program.shared_bytes + sum(sizes)
    if sizes and total > limit_bytes:
        largest = program.launch_sized[sizes.index(max(sizes))]
        raise NoRoomError(
            f"for these arguments, {_described(program, largest)} has the shape {_shape_of(program, largest, lookup)}. "
            f"A block then needs {total:,} bytes of shared memory, but can have {limit_bytes:,}",
            help="work through the data in smaller pieces, or keep it in a global array",
        )
    return total
