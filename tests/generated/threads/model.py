"""`kt` and `simt` in plain Python. Each thread is a generator, which yields where it has to meet others."""

import ast
import builtins
import dataclasses
import functools
import inspect
import itertools
import math
import operator
import types

import numpy as np

from generated.threads import scalars
from generated.threads.scalars import OF_NUMPY, DType, Scalar, bool_, float64, int32, int64, uint32
from generated.tiles import model as tile_model
from generated.tiles.tiles import Tile

WARP = 32


class Array:
    def __init__(self, array, records=(), is_disjoint=False):
        self.array, self.records, self.is_disjoint = array, records, is_disjoint

    @property
    def shape(self):
        return tuple(map(int32, self.array.shape))

    def _place(self, key):
        """None where a kt.Disjoint has ended."""
        place = tuple(map(operator.index, _items(key)))
        return None if self.is_disjoint and not all(map(operator.lt, place, self.array.shape)) else place

    def __getitem__(self, key):
        place = self._place(key)
        return self._loaded(np.zeros((), self.array.dtype)[()] if place is None else self.array[place])

    def __setitem__(self, key, item):
        if (place := self._place(key)) is not None:
            self.array[place] = _stored(item, self.array.dtype)

    def _loaded(self, element):
        if not element.dtype.names:
            return OF_NUMPY[element.dtype](element.item())
        (record,) = (each for each in self.records if each.__match_args__ == element.dtype.names)
        return record(*(self._loaded(element[name]) for name in element.dtype.names))


def _items(key):
    return key if isinstance(key, tuple) else (key,)


def _stored(item, dtype):
    if dtype.names:
        return tuple(_stored(getattr(item, name), dtype[name]) for name in dtype.names)
    return OF_NUMPY[dtype](item).value


@dataclasses.dataclass
class Meeting:
    """Once all the `threads` wait at one, `outcome` makes a result for each from the values that they bring."""

    threads: list[int]
    outcome: object
    value: object = None


def run_block(threads):
    results, waiting = dict.fromkeys(range(len(threads))), {}
    while results:
        for number, result in results.items():
            try:
                waiting[number] = threads[number].send(result)
            except StopIteration:
                pass
        results = {}
        for number in list(waiting):
            meeting = waiting.get(number)
            if meeting and all(
                each in waiting and waiting[each].threads == meeting.threads for each in meeting.threads
            ):
                values = [waiting.pop(each).value for each in meeting.threads]
                results |= zip(meeting.threads, meeting.outcome(values), strict=True)
    assert not waiting, "a deadlock"


def finished(result):
    if isinstance(result, Meeting):
        return (yield result)
    return (yield from result) if inspect.isgenerator(result) else result


class _Yielding(ast.NodeTransformer):
    """Lets each call that may meet other threads suspend its own, and drops the annotations of parameters."""

    def visit_Call(self, node):
        self.generic_visit(node)
        if not ast.unparse(node.func).startswith(("simt.", "kt.load", "kt.store", "helper")):
            return node
        return ast.YieldFrom(ast.Call(ast.Name("finished", ast.Load()), [node], []))

    def visit_arg(self, node):
        return ast.arg(node.arg)


def compiled(source):
    return compile(ast.fix_missing_locations(_Yielding().visit(ast.parse(source))), "<model>", "exec")


def _atomic(function):
    def update(self, array, index, *values, memory_order=None):
        old = array[index]
        array[index] = function(old, *map(old.dtype, values))
        return old

    return update


def _shuffle(source):
    def shuffle(self, value, operand, mask=None):
        lane = source(self.number % WARP, operator.index(operand) % WARP)
        brought = (self.number % WARP, value, lane if 0 <= lane < WARP else self.number % WARP)
        return self.in_warp(lambda all_, mine: next(v for k, v, _ in all_ if k == mine[2]), brought, mask)

    return shuffle


def _poll(outcome):
    def poll(self, value, mask=None):
        return self.in_warp(lambda all_, mine: outcome(dict(all_), mine[1]), (self.number % WARP, value), mask)

    return poll


def _reduction(function, is_scan=False):
    def reduce(self, value):
        def outcome(values):
            is_widened = function is operator.add or value.dtype is bool_
            dtype = scalars.with_32_bits(value.dtype) if is_widened else value.dtype
            partial = list(itertools.accumulate(map(dtype, values), function))
            return partial if is_scan else partial[-1:] * WARP

        return Meeting(self.lanes(), outcome, value)

    return reduce


def _bits(x):
    return f"{x.value % (1 << x.dtype.bits):0{x.dtype.bits}b}"


class Simt:
    """The module, as one thread sees it."""

    def __init__(self, block, grid, block_index, number):
        self.block, self.grid, self.block_index, self.number = block, grid, block_index, number
        self.place = [int(k) for k in np.unravel_index(number, block, order="F")]
        self.everyone = list(range(math.prod(block)))

    def thread_idx(self, axis=0):
        return int32(self.place[axis])

    def block_idx(self, axis=0):
        return int32(self.block_index[axis])

    def grid_dim(self, axis=0):
        return int32(self.grid[axis])

    def index(self, axis=0):
        return self.block_idx(axis) * self.block[axis] + self.place[axis]

    def indices(self, ndim):
        return tuple(map(self.index, reversed(range(ndim))))

    def lane(self):
        return int32(self.number % WARP)

    def warp(self):
        return int32(self.number // WARP)

    def once(self, action, value=None):
        """The block does `action` to the values of all its threads, and they share the result."""
        return Meeting(self.everyone, lambda values: [action(values)] * len(values), value)

    def sync(self):
        return self.once(lambda _: None)

    def local(self, shape, dtype):
        return Array(np.zeros(shape, dtype))

    def shared(self, shape, dtype):
        return self.once(lambda _: self.local(shape, dtype))

    def to_tile(self, value):
        return self.once(lambda values: Tile(np.array([each.value for each in values], value.dtype)), value)

    def from_tile(self, tile):
        return _from_tile(Tile(tile.array.flat[self.number]))

    def load_vector(self, array, index, count):
        *leading, last = _items(index)
        return tuple(array[(*leading, operator.index(last) * count + k)] for k in range(count))

    def store_vector(self, array, index, values):
        *leading, last = _items(index)
        for k, value in enumerate(values):
            array[(*leading, operator.index(last) * len(values) + k)] = value

    def lanes(self, mask=None):
        first = self.number // WARP * WARP
        return [first + lane for lane in range(WARP) if mask is None or mask.value >> lane & 1]

    def in_warp(self, outcome, value, mask):
        return Meeting(self.lanes(mask), lambda values: [outcome(values, mine) for mine in values], value)

    def sync_warp(self, mask=None):
        return self.in_warp(lambda *_: None, None, mask)

    shuffle, shuffle_xor = _shuffle(lambda _, lane: lane), _shuffle(operator.xor)
    shuffle_up, shuffle_down = _shuffle(operator.sub), _shuffle(operator.add)
    ballot = _poll(lambda values, _: uint32(sum(1 << lane for lane, value in values.items() if value)))
    vote_any, vote_all = _poll(lambda v, _: bool_(any(v.values()))), _poll(lambda v, _: bool_(all(v.values())))
    match_any = _poll(lambda values, mine: uint32(sum(1 << k for k, v in values.items() if v.value == mine.value)))
    match_all = _poll(lambda values, mine: bool_(all(each.value == mine.value for each in values.values())))
    warp_sum, warp_cumsum = _reduction(operator.add), _reduction(operator.add, is_scan=True)
    warp_min, warp_max = _reduction(scalars.minimum), _reduction(scalars.maximum)

    atomic_add, atomic_sub = _atomic(operator.add), _atomic(operator.sub)
    atomic_min, atomic_max = _atomic(scalars.minimum), _atomic(scalars.maximum)
    atomic_and, atomic_or, atomic_xor = map(_atomic, (operator.and_, operator.or_, operator.xor))
    atomic_load = _atomic(lambda old: old)
    atomic_xchg = atomic_store = _atomic(lambda old, new: new)
    atomic_cas = _atomic(lambda old, expected, desired: desired if old == expected else old)

    popc = staticmethod(lambda x: int32(_bits(x).count("1")))
    clz = staticmethod(lambda x: int32((_bits(x) + "1").index("1")))
    ffs = staticmethod(lambda x: int32(_bits(x)[::-1].find("1") + 1))
    brev = staticmethod(lambda x: x.dtype(int(_bits(x)[::-1], 2)))
    mul_hi = staticmethod(lambda x, y: x.dtype(x.value * y.value >> x.dtype.bits))


def _to_tile(item):
    """An argument as the model of tiles takes it."""
    if isinstance(item, tuple):
        return tuple(map(_to_tile, item))
    if isinstance(item, Array):
        return tile_model.Array(item.array)
    if isinstance(item, Scalar):
        return Tile(np.array(item.value, item.dtype))
    return item.dtype if isinstance(item, DType) else item


def _from_tile(item):
    return OF_NUMPY[item.array.dtype](item.array.item()) if isinstance(item, Tile) and not item.shape else item


def _on_tiles(function):
    def apply(*arguments, **options):
        return _from_tile(function(*map(_to_tile, arguments), **{k: _to_tile(v) for k, v in options.items()}))

    return apply


def _whole(function):
    def apply(x):
        return (int64 if x.dtype is float64 else int32)(float(function(x.value)) if math.isfinite(x.value) else x)

    return apply


def _assert(condition):
    assert condition


_KT = {
    **{dtype.name: dtype for dtype in OF_NUMPY.values()},
    **{
        name: _on_tiles(getattr(tile_model, name))
        for name in "arange full broadcast_to sum max cumsum sort mma".split()
    },
    "cdiv": scalars.cdiv,
    "where": lambda condition, x, y: scalars.common(x, y)(x if condition else y),
    "static_assert": _assert,
    "MemoryOrder": tile_model.MemoryOrder,
}
_BUILTINS = {
    **vars(builtins),
    "range": lambda *bounds: map(
        int64 if int64 in [getattr(b, "dtype", None) for b in bounds] else int32, range(*bounds)
    ),
    "min": lambda *items: functools.reduce(scalars.builtin_min, items),
    "max": lambda *items: functools.reduce(scalars.builtin_max, items),
    "round": _whole(round),
    "complex": lambda x, y: scalars.promoted(scalars.complex64, scalars.common(x, y))(complex(x.value, y.value)),
}
_MATH = types.SimpleNamespace(floor=_whole(math.floor), ceil=_whole(math.ceil), inf=math.inf, nan=math.nan)


def module_for(simt):
    """The globals with which one thread runs a program."""

    def together(function):
        return lambda *arguments: simt.once(lambda _: _on_tiles(function)(*arguments))

    kt = types.SimpleNamespace(**_KT, load=together(tile_model.load), store=together(tile_model.store))
    return {"__builtins__": _BUILTINS, "kt": kt, "simt": simt, "math": _MATH, "finished": finished}
