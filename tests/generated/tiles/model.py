"""The tile language in NumPy. A generated program runs on it as plain Python, with this module in place of `kt`."""

import builtins
import contextvars
import types

import numpy as np

from generated.tiles import tiles
from generated.tiles.tiles import BOOL, FLOAT32, INT32, Tile, convert, promote, require, value, wide
from support import DTYPES, is_float

_NARROW = ("float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu")
globals().update({name.replace("bool", "bool_"): np.dtype(name) for name in (*DTYPES, *_NARROW)})
tfloat32 = FLOAT32  # it is given only small integers, which it holds exactly
PaddingMode = types.SimpleNamespace(ZERO=0, NAN=np.nan, POS_INF=np.inf, NEG_INF=-np.inf)
RoundingMode = types.SimpleNamespace(RN=None, RZ=0, RM=-np.inf, RP=np.inf)  # what each rounds towards
MemoryOrder = types.SimpleNamespace(RELAXED=None, ACQ_REL=None)


def unsized(number):
    return Tile(np.int32(number), is_unsized=True)


def counting(*bounds):
    """`range`, whose counter is never a constant."""
    return map(unsized, range(*bounds))


def static_assert(condition):
    require(condition)


BLOCK, GRID = contextvars.ContextVar("block", default=(0, 0, 0)), contextvars.ContextVar("grid", default=(1, 1, 1))


def bid(axis):
    return unsized(BLOCK.get()[axis])


def num_blocks(axis):
    return unsized(GRID.get()[axis])


# Memory


class Array:
    def __init__(self, array):
        self.array, self.dtype = array, array.dtype

    @property
    def shape(self):
        return tuple(map(unsized, self.array.shape))

    def slice(self, axis, start, stop):
        require(0 <= int(start) <= int(stop))
        return Array(self.array[(*[slice(None)] * axis, slice(int(start), int(stop)))])

    def tiled_view(self, shape, *, traversal_steps, padding_mode):
        def places(index):
            starts = [int(k) * step for k, step in zip(index, traversal_steps)]
            require(np.less(starts, self.array.shape))
            return _grid(starts, shape)

        return types.SimpleNamespace(load=lambda index: gather(self, places(index)))


def _grid(starts, shape):
    return tuple(Tile(axis + start) for axis, start in zip(np.indices(shape), starts))


def _tile_places(array, index, shape, order):
    grid = _grid([int(k) * extent for k, extent in zip(index, shape)], shape) if shape else index
    places = tuple(grid[axis] for axis in np.argsort(order)) if order else grid
    require(_places(array, places, None)[1].any())  # checked mode reports a tile that is wholly outside
    return places


def _places(array, indices, mask):
    """Return the indices that lie inside the array, and where they are in the tile."""
    indices = np.broadcast_arrays(*(value(index).astype(np.int64) for index in indices))
    inside = np.broadcast_to(True if mask is None else value(mask), indices[0].shape)
    for index, extent in zip(indices, array.array.shape, strict=True):
        inside = inside & (index >= 0) & (index < extent)
    return tuple(index[inside] for index in indices), inside


def gather(array, indices, *, mask=None, padding_value=0):
    places, inside = _places(array, indices, mask)
    result = np.array(np.broadcast_to(convert(value(padding_value), array.dtype), inside.shape))
    result[inside] = array.array[places]
    return Tile(result)


def _updates(array, indices, x, mask):
    places, inside = _places(array, indices, mask)
    require(x.dtype == array.dtype and array.array.flags.writeable)
    return places, np.broadcast_to(x.array, inside.shape)[inside]


def scatter(array, indices, x, *, mask=None):
    places, values = _updates(array, indices, x, mask)
    require(len(set(zip(*places))) == len(values))  # no two values compete for an element
    array.array[places] = values


def load(array, index, shape, *, order=None, padding_mode=None):
    places = _tile_places(array, index, shape, order)
    result = gather(array, places, padding_value=padding_mode or 0)
    if padding_mode is None:
        result.present = _places(array, places, None)[1]
    return result


def store(array, index, x, *, order=None):
    scatter(array, _tile_places(array, index, x.shape, order), x)


def _atomic(function):
    def apply(array, indices, x, *, mask=None, memory_order=None):
        x = Tile(convert(value(x), array.dtype)) if isinstance(x, int) else x
        places, values = _updates(array, indices, x, mask)
        if is_float(x.dtype):
            tiles.require_summable(abs(values).sum() + abs(array.array).max(initial=0), values, array.array)
        old = Tile(array.array[places][0]) if values.size == 1 else None  # that of a tile would depend on the order
        function.at(array.array, places, values)
        return old

    return apply


atomic_add, atomic_max, atomic_min = map(_atomic, (np.add, np.maximum, np.minimum))
atomic_and, atomic_or, atomic_xor = map(_atomic, (np.bitwise_and, np.bitwise_or, np.bitwise_xor))

# Factories and shapes


def arange(size, *, dtype, start=0, step=1):
    start, step = (Tile(convert(value(x), dtype)) for x in (start, step))
    return Tile((start + Tile(np.arange(size)).astype(dtype) * step).array, is_unsized=dtype == INT32)


def full(shape, fill_value, dtype):
    return Tile(np.full(shape, convert(value(fill_value), dtype)))


def _moving(function):
    return lambda x, *arguments: Tile(function(x.array, *arguments))


permute, broadcast_to, transpose = map(_moving, (np.transpose, np.broadcast_to, np.swapaxes))


def cat(parts, axis):
    return Tile(np.concatenate([part.array for part in parts], axis))


def _subtile(x, index, shape):
    require([0 <= int(k) < whole // part for k, part, whole in zip(index, shape, x.shape)])
    return tuple(slice(int(k) * extent, (int(k) + 1) * extent) for k, extent in zip(index, shape))


def extract(x, index, shape):
    return x[_subtile(x, index, shape)]


def insert(x, index, part):
    result = Tile(x.array)
    result.array[_subtile(x, index, part.shape)] = part.array
    return result


# Element by element


def _require_known_bits(array):
    require(array.dtype != BOOL and (not is_float(array.dtype) or (wide(array) != 0) & ~np.isnan(wide(array))))
    return array


def bitcast(x, dtype):
    return Tile(_require_known_bits(_require_known_bits(x.array).view(dtype)))


def pack_to_bytes(x):
    return Tile(_require_known_bits(x.array).flatten().view(np.uint8))


def unpack_from_bytes(x, dtype):
    require(x.size % dtype.itemsize == 0)
    return Tile(_require_known_bits(x.array.view(dtype)))


def where(condition, x, y):
    dtype, is_unsized = tiles.common(x, y)
    chosen = np.where(value(condition), convert(value(x), dtype), convert(value(y), dtype))
    return Tile(chosen, is_unsized and dtype != BOOL)


def _choosing(skipping, propagating):
    def apply(x, y, propagate_nan=False):
        return tiles.arithmetic(lambda a, b, _: (propagating if propagate_nan else skipping)(a, b))(x, y)

    return apply


maximum, minimum = _choosing(np.fmax, np.maximum), _choosing(np.fmin, np.minimum)


def cdiv(x, y):
    a, b = promote(x, y)
    require(tiles.kind(a.dtype) == 1 and b != 0)
    return Tile(a // b + (a % b != 0).astype(a.dtype), tiles.common(x, y)[1])


def _of_floats(function):
    def apply(x):
        require(is_float(x.dtype))
        result = np.asarray(function(wide(x.array)))
        return Tile(result if result.dtype == BOOL else result.astype(x.dtype))

    return apply


floor, ceil, trunc, round = map(_of_floats, (np.floor, np.ceil, np.trunc, np.rint))
isnan, isinf, isfinite = map(_of_floats, (np.isnan, np.isinf, np.isfinite))
# These are not exact, so a program only stores their results.
exp2, tanh, atan, sin, log1p = map(_of_floats, (np.exp2, np.tanh, np.arctan, np.sin, np.log1p))


def _rounding(function):
    def apply(x, y, rounding_mode):
        a, b = promote(x, y)
        require(a.dtype == FLOAT32)
        a, b = wide(a), wide(b)
        result = function(a, b)
        if function in (np.add, np.subtract):  # float64 must hold it exactly
            require(~np.isfinite(result) | (a == 0) | (b == 0) | (abs(np.log2(abs(a / b))) < 28))
        require(b != 0 if function is np.divide else True)
        return Tile(tiles.rounded(result, FLOAT32, rounding_mode))

    return apply


add, sub, mul, truediv = map(_rounding, (np.add, np.subtract, np.multiply, np.divide))
astype = Tile.astype


def sqrt(x, rounding_mode=None):
    require(is_float(x.dtype))
    return Tile(tiles.rounded(np.sqrt(wide(x.array)), x.dtype, rounding_mode))


# Along axes


def _numbers(x, axis, identity=None):
    """Absent elements become the identity, or else the first element of their run, which changes no extreme."""
    array = x.array.astype(INT32) if x.dtype == BOOL else x.array
    if x.present is None:
        return array
    axes = range(array.ndim) if axis is None else np.atleast_1d(axis) % array.ndim
    first = array[tuple(slice(1 if k in axes else None) for k in range(array.ndim))]
    require(x.present.any(axis))  # the result would be absent too
    return np.where(x.present, array, first if identity is None else array.dtype.type(identity))


def _accumulating(function, multiplies):
    def apply(x, axis, **options):
        array = _numbers(x, axis, int(multiplies))
        held = tiles.with_32_bits(array.dtype)
        total_of = None if held == array.dtype else array.dtype
        if not is_float(array.dtype):
            return Tile(function(array, axis, dtype=held, **options), x.dtype == BOOL, total_of)
        terms = np.where(np.isfinite(wide(array)), wide(array), 0)
        if multiplies:
            require((terms == np.trunc(terms)) & (np.prod(np.maximum(abs(terms), 1), axis, keepdims=True) < 2**15))
        else:
            tiles.require_summable(abs(terms).sum(axis), terms)
        return Tile(np.asarray(function(wide(array), axis, **options)).astype(held), total_of=total_of)

    return apply


def _either_way(function):
    def apply(x, axis, *arguments, reverse=False):
        flip = (lambda t: Tile(np.flip(t.array, axis), t.is_unsized, t.total_of)) if reverse else (lambda t: t)
        return flip(function(flip(x), axis, *arguments))

    return apply


sum, prod = _accumulating(np.sum, False), _accumulating(np.prod, True)
cumsum, cumprod = _either_way(_accumulating(np.cumsum, False)), _either_way(_accumulating(np.cumprod, True))


def _extreme(skipping, propagating, gives_index=False):
    def apply(x, axis, *, keepdims=False, propagate_nan=False):
        array = _numbers(x, axis)
        require(propagate_nan or not gives_index or ~np.isnan(wide(array)).all(axis))
        best = (propagating if propagate_nan else skipping)(wide(array), axis, keepdims=keepdims or gives_index)
        if gives_index:
            return Tile(np.argmax(tiles.same(wide(array), best), axis, keepdims=keepdims).astype(INT32))
        return Tile(np.asarray(best).astype(array.dtype), x.dtype == BOOL)

    return apply


max, min = _extreme(np.nanmax, np.max), _extreme(np.nanmin, np.min)
argmax, argmin = _extreme(np.nanmax, np.max, True), _extreme(np.nanmin, np.min, True)


@_either_way
def scan(x, axis, function, identity):
    first, *others = map(Tile, np.moveaxis(x.array, axis, 0))
    rows = [first]
    for row in others:
        rows.append(function(rows[-1], row))
    return Tile(np.stack([row.array for row in rows], axis))


def reduce(x, axis, function, identity):
    return Tile(scan(x, axis, function, identity).array.take(-1, axis))


def argsort(x, axis, *, descending=False):
    ranks = np.unique(wide(x.array).flatten(), return_inverse=True)[1].reshape(x.shape)
    return Tile(np.argsort(-ranks if descending else ranks, axis, kind="stable").astype(INT32))


def sort(x, axis, *, descending=False):
    return Tile(np.take_along_axis(x.array, argsort(x, axis, descending=descending).array, axis))


def topk(x, k, axis, *, largest=True):
    return tuple(Tile(each(x, axis, descending=largest).array.take(range(k), axis)) for each in (sort, argsort))


# Products


def mma(x, y, acc, use_fast_acc=False):
    a, b, c = (each.array.astype(np.float64) for each in (x, y, acc))
    if is_float(x.dtype) and x.dtype.itemsize == 1:  # Hopper keeps 14 bits of these sums
        require((abs(a) @ abs(b) + abs(c) < 2**13) & (c == np.trunc(c)))
        require(a == np.trunc(a))
    if is_float(x.dtype):
        tiles.require_summable(abs(a) @ abs(b) + abs(c), a, b, c)
    else:
        require(abs(a) @ abs(b) + abs(c) < 2**31)
    return Tile((a @ b + c).astype(acc.dtype))


def mma_scaled(x, x_scale, y, y_scale, acc):
    run = x.shape[1] // x_scale.shape[1]
    left, right = wide(x.array) * wide(x_scale.array).repeat(run, 1), wide(y.array) * wide(y_scale.array).repeat(run, 0)
    return mma(Tile(left), Tile(right), acc)


def matmul(x, y):
    shape = (x.array.astype(FLOAT32) @ y.array.astype(FLOAT32)).shape
    return mma(x, y, full(shape, 0, FLOAT32 if is_float(x.dtype) else INT32)).astype(x.dtype)


BUILTINS = {**vars(builtins), "range": counting}
