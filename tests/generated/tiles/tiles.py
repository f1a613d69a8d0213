"""The model's tiles: NumPy arrays with the language's promotion, casts and arithmetic.

Every result is exact. Where the language allows more than one (a product that may be fused with a sum, a sum in any
order, the sign of a zero), or refuses the operation, the model raises `Undecided` and the generator tries another.

Arithmetic follows unsized numbers and totals, but views, loops and branches do not: `Draft.let` casts them first.
"""

import contextvars
import operator

import numpy as np

from support import is_float

FLOAT32, FLOAT64, INT32, BOOL = map(np.dtype, ("float32", "float64", "int32", "bool"))
UNSIZED_FLOAT = contextvars.ContextVar("unsized_float", default=FLOAT32)


class Undecided(Exception):
    pass


def require(condition):
    if not np.all(condition):
        raise Undecided


def kind(dtype):
    return 2 if is_float(dtype) else int(dtype != BOOL)


def wide(array):
    return array.astype(FLOAT64) if is_float(array.dtype) else array


def same(a, b):
    return (a == b) | ((a != a) & (b != b))


def require_summable(magnitude, *terms):
    """Sums of these terms, none greater than `magnitude`, are exact in float32 in any order."""
    require(np.where(np.isfinite(magnitude), magnitude, np.inf) < 2**15)
    for term in terms:
        require(term * 16 == np.trunc(term * 16))


def convert(array, dtype):
    if is_float(array.dtype) and kind(dtype) == 1:
        limits, whole = np.iinfo(dtype), np.trunc(np.nan_to_num(wide(array)))
        above = whole >= float(limits.max)
        return np.where(above, dtype.type(limits.max), np.where(above, 0, whole.clip(limits.min)).astype(dtype))
    if is_float(dtype) and dtype.itemsize <= 2:
        single = array.astype(FLOAT32)  # NumPy may round twice, which matters if the first rounding gives a tie
        require(same(single.astype(np.longdouble), wide(array)) | (single.view(np.uint32) & 0xFFF != 0))
        array = single.clip(-448, 448) if dtype.itemsize == 1 else single
    return wide(array).astype(dtype)


def rounded(exact, dtype, target):
    """Round float64 numbers towards `target`, or to the nearest if that is None."""
    exact = np.asarray(exact)
    nearest = exact.astype(dtype)
    if target is None:
        return nearest
    goal = np.full(exact.shape, target, dtype)
    is_past = np.sign(wide(nearest) - exact) * np.sign(wide(goal) - exact) < 0
    return np.where(is_past, np.nextafter(nearest, goal), nearest)


def _promoted(a, b):
    if a == b or kind(a) != kind(b):
        return max(a, b, key=kind)
    require(is_float(a) or a.kind == b.kind)
    return FLOAT32 if a.itemsize == b.itemsize else max(a, b, key=lambda dtype: dtype.itemsize)


def value(x):
    if isinstance(x, Tile):
        return x.array
    return np.asarray(x, {bool: BOOL, int: INT32, float: FLOAT64}[type(x)])


def common(*items):
    """Return the dtype of a result, and whether it is unsized, as it is if no sized operand has its kind."""
    tiles = [x for x in items if isinstance(x, Tile)]
    require(bool(tiles))
    highest = max(kind(value(x).dtype) for x in items)
    alike = [x for x in tiles if kind(x.dtype) == highest]
    sized = [x.array.dtype for x in alike if not x.is_unsized]
    unsized = (BOOL, INT32, UNSIZED_FLOAT.get())[highest]
    dtype = _promoted(sized[0], sized[-1]) if sized else unsized
    if len(sized) < len(alike) and sized:  # a run-time one widens what has less than 32 bits
        dtype = _promoted(dtype, FLOAT32 if highest == 2 else unsized)
    for x in items:
        require(isinstance(x, Tile) or highest != 1 or np.iinfo(dtype).min <= x <= np.iinfo(dtype).max)
    return dtype, not sized


def with_32_bits(dtype):
    """The dtype in which a total is held."""
    return dtype if dtype.itemsize >= 4 else FLOAT32 if is_float(dtype) else np.dtype(f"{dtype.kind}4")


def promote(x, y):
    """Return the operands as arrays of one dtype. A 16-bit float meets a literal or an integer in float32.

    For two such floats, to compute in float32 and then round changes no result.
    """
    dtype, _ = common(x, y)
    return [convert(value(each), with_32_bits(dtype) if is_float(dtype) else dtype) for each in (x, y)]


def arithmetic(function):
    def apply(x, y):
        (a, b), (dtype, is_unsized) = promote(x, y), common(x, y)
        if dtype == BOOL:
            a, b, dtype, is_unsized = a.astype(INT32), b.astype(INT32), INT32, True
        return Tile(convert(convert(np.asarray(function(wide(a), wide(b), dtype)), a.dtype), dtype), is_unsized)

    return apply


def _exact(function, may_round_16_bits):
    def apply(a, b, dtype):
        result = np.asarray(function(a, b))
        if is_float(dtype):
            for each in (a, b):
                require(same(each, each.astype(FLOAT32)))
            if dtype.itemsize > 2 or not may_round_16_bits:
                require(same(result, wide(result.astype(FLOAT32).astype(dtype))))
        return result

    return arithmetic(apply)


def _dividing(function):
    def apply(a, b, dtype):
        require(b != 0)
        if is_float(dtype):
            require((abs(a) < 64) & (abs(b) < 64))
            require_summable(0, a, b)
            require(dtype.itemsize > 2 or function is np.mod or abs(a / b) < 8)
        return function(a, b)

    return arithmetic(apply)


def _on_bits(function, shifts=False):
    def apply(x, y):
        a, b = promote(x, y)
        require(kind(a.dtype) == 1 or (a.dtype == BOOL and not shifts))
        return Tile(function(a, b), a.dtype != BOOL and common(x, y)[1])

    return apply


def _comparing(function):
    return lambda x, y: Tile(function(*map(wide, promote(x, y))))


def _truediv(x, y):
    dtype, is_unsized = common(x, y)
    if not is_float(dtype):
        dtype, is_unsized = UNSIZED_FLOAT.get(), True
    a, b = (convert(value(each), with_32_bits(dtype)) for each in (x, y))
    require(b != 0)
    return Tile((a / b).astype(dtype), is_unsized)


class Tile:
    __hash__ = None
    present = None  # where a load with default padding found elements. Only a reduction of the load itself heeds it

    def __init__(self, array, is_unsized=False, total_of=None):
        self.array, self.is_unsized = np.array(array), is_unsized
        self.total_of = total_of  # a total shows this dtype, though its array has 32 bits
        self.shape, self.size = self.array.shape, self.array.size
        self.dtype = self.array.dtype if total_of is None else total_of

    def astype(self, dtype, rounding_mode=None):
        if rounding_mode is not None and np.dtype(dtype).itemsize > 1:  # scales are given only powers of two
            return Tile(rounded(wide(self.array), np.dtype(dtype), rounding_mode))
        return Tile(convert(self.array, np.dtype(dtype)))

    def reshape(self, shape):
        return Tile(self.array.reshape(shape))

    def __getitem__(self, key):
        key = tuple(int(k) if isinstance(k, Tile) else k for k in (key if isinstance(key, tuple) else (key,)))
        return Tile(self.array[key])

    def __index__(self):
        return int(self.array)

    def __bool__(self):
        return bool(self.array)

    def __neg__(self):
        return Tile(-(self.array.astype(INT32) if self.dtype == BOOL else self.array), self.dtype == BOOL)

    def __abs__(self):
        require(self.dtype != BOOL)
        return Tile(abs(self.array))

    def __invert__(self):
        require(not is_float(self.dtype))
        return Tile(~self.array)

    @property
    def T(self):
        return Tile(self.array.T)


_OPERATORS = {
    "add": _exact(np.add, True),
    "sub": _exact(np.subtract, True),
    "mul": _exact(np.multiply, False),
    "truediv": _truediv,
    "floordiv": _dividing(np.floor_divide),
    "mod": _dividing(np.mod),
    "and": _on_bits(np.bitwise_and),
    "or": _on_bits(np.bitwise_or),
    "xor": _on_bits(np.bitwise_xor),
    "lshift": _on_bits(np.left_shift, shifts=True),
    "rshift": _on_bits(np.right_shift, shifts=True),
}
for _name, _function in _OPERATORS.items():
    setattr(Tile, f"__{_name}__", _function)
    setattr(Tile, f"__r{_name}__", lambda x, y, function=_function: function(y, x))
for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    setattr(Tile, f"__{_name}__", _comparing(getattr(operator, _name)))
