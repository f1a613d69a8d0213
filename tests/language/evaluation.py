"""Runs a plain function inside a kernel, and brings every value that it returns back with its dtype and shape.

A kernel takes far longer to build than to run, so one function should return many values. Floats come back as
their bits, since an array of float64 would make the kernel's unsized floats float64.
"""

import math

import numpy as np
import pytest

import kt
from support import DTYPES, assert_equal, is_float, poisoned

KT_DTYPES = tuple(getattr(kt, "bool_" if name == "bool" else name) for name in DTYPES)
FIRST_FLOAT = DTYPES.index("float16")
UNSIGNED = {16: kt.uint16, 32: kt.uint32, 64: kt.uint64}
MAX_VALUES = 128
MAX_AXES = 6


def kt_dtype(name):
    return KT_DTYPES[DTYPES.index(name)]


def _code_of(dtype, code=0):
    return code if dtype == KT_DTYPES[code] else _code_of(dtype, code + 1)


def _record_numbers(types, row, numbers):
    if len(numbers) > 0:
        kt.store(types, (row, len(numbers) - 1), numbers[-1])
        _record_numbers(types, row, numbers[:-1])


def _record(types, out, row, values):
    if len(values) > 1:
        half = len(values) // 2
        _record(types, out, row, values[:half])
        _record(types, out, row + half, values[half:])
    else:
        tile = kt.expand_dims(values[0], 0)
        code = _code_of(tile.dtype)
        _record_numbers(types, row, (code,) + tile.shape[1:])
        tile = tile.astype(tile.dtype)  # a total keeps more bits until then
        bits = kt.bitcast(tile, UNSIGNED[tile.dtype.bitwidth]) if code >= FIRST_FLOAT else tile
        kt.store(out, (row, 0), bits.astype(kt.int64).reshape((1, -1)))


def _decode(numbers, out):
    code, *shape = numbers[numbers >= 0]
    dtype = np.dtype(DTYPES[code])
    wide = out[: math.prod(shape)].reshape(shape)
    value = wide.astype(f"u{dtype.itemsize}" if is_float(dtype) else dtype)
    assert_equal(value.astype(wide.dtype), wide, f"a {dtype} value was never wrapped to that dtype")
    return value.view(dtype)


def compiled(function, size=4096):
    """Return a launcher that passes up to four arrays or scalars to `function`, which returns a tuple of values.

    `size` is the number of elements in the largest value.
    """

    @kt.transpile
    def run(types, out, a, b, c, d, COUNT: kt.Constant[int]):
        _record(types, out, 0, function(*(a, b, c, d)[:COUNT]))

    def launch(*arguments):
        types = np.full((MAX_VALUES, 1 + MAX_AXES), -1, np.int32)
        out = poisoned((MAX_VALUES, size), "int64")
        run[1](types, out, *(*arguments, 0, 0, 0, 0)[:4], len(arguments))
        return [_decode(*row) for row in zip(types, out) if row[0][0] >= 0]

    return launch


def _load_whole(arrays, shapes):
    if len(arrays) == 0:
        return ()
    origin = (0, 0, 0, 0, 0, 0)[: len(shapes[0])]
    return (kt.load(arrays[0], origin, shapes[0]),) + _load_whole(arrays[1:], shapes[1:])


def evaluate(function, *arrays, size=4096):
    """Return the values of `function` on tiles that each hold a whole array."""
    shapes = tuple(array.shape for array in arrays)

    def on_tiles(*arrays):
        return function(*_load_whole(arrays, shapes))

    return compiled(on_tiles, size)(*arrays)


def assert_values(actual, expected):
    """Compare two lists exactly. Where an expected value is NumPy's, its dtype must be matched too."""
    assert len(actual) == len(expected)
    for position, (value, wanted) in enumerate(zip(actual, expected)):
        assert value.shape == np.shape(wanted), f"value {position}"
        if isinstance(wanted, np.ndarray | np.generic):
            assert value.dtype == wanted.dtype, f"value {position}"
        assert_equal(value, wanted, f"value {position}")


def _map(function, items, *others):
    return () if len(items) == 0 else function(items[0], *others) + _map(function, items[1:], *others)


def _load_scalar(array, position):
    return (kt.load(array, (position,), ()),)


def tabulate(function, cases, dtype, operands):
    """Return a row of values for each case, which is a tuple of Python numbers passed as `operands` says."""
    cases, cast = tuple(cases), kt_dtype(dtype)
    columns = [np.array(column, dtype) for column in zip(*cases)]
    positions = tuple(range(len(cases)))

    def on_scalar_case(position, arrays):
        return function(*_map(_load_scalar, arrays, position))

    def on_scalars(*arrays):
        return _map(on_scalar_case, positions, arrays)

    def typed(number):
        return (cast(number),)

    def on_constant_case(case):
        return function(*(case if operands == "constants" else _map(typed, case)))

    def on_constants():
        return _map(on_constant_case, cases)

    if operands == "tiles":
        values = evaluate(function, *columns)
        return [[value[position] for value in values] for position in positions]
    values = compiled(on_scalars)(*columns) if operands == "scalars" else compiled(on_constants)()
    width = len(values) // len(cases)
    return [values[position * width : (position + 1) * width] for position in positions]


# Folding and generated code must agree.
every_kind_of_operand = pytest.mark.parametrize("operands", ["tiles", "scalars", "constants", "typed constants"])
typed_operands = pytest.mark.parametrize("operands", ["tiles", "scalars", "typed constants"])
