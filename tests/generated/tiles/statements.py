"""Writers of straight-line statements, one for each family of operations but products. Each adds to a `Draft`."""

import contextlib

import numpy as np

from generated.tiles.draft import listed, spelt
from generated.tiles.tiles import Undecided, require
from support import DTYPES, is_float

_FLAGS = (False, True)
_REDUCTIONS = ("sum", "sum", "sum", "prod", "max", "min", "argmax", "argmin")
_ZERO = "padding_mode=kt.PaddingMode.ZERO"


def _divisors(number):
    return [k for k in range(1, number + 1) if number % k == 0]


def _broadcasts(shape, whole):
    return len(shape) <= len(whole) and all(a in (1, b) for a, b in zip(shape[::-1], whole[::-1]))


def _along(expression, axis, rank):
    return expression if rank == 1 else f"{expression}[{', '.join(':' if k == axis else 'None' for k in range(rank))}]"


def _tile_index(d, rank):
    if d.multiplies or d.blocks > 1:
        return listed(d.choice((0, "kt.bid(0) % 2", "kt.bid(0) // 3", *[f"{d.scalar()} % 2"] * 3)) for _ in range(rank))
    return listed(d.choice((0, 0, 0, 0, 1, f"{d.scalar()} % 2", d.scalar())) for _ in range(rank))


def _positions(d, extent):
    """Indices as kernels compute them: mostly a run, at times one that is bent, wrapped or reversed."""
    dtype = d.choice(("int32", "int32", "int32", "int64", "uint32", "int16"))
    run = f"kt.arange({extent}, dtype=kt.{dtype})"
    start = d.choice((1, 4, extent, d.scalar(), f"{d.scalar()} % 2 * {extent}", f"{d.scalar()} * 8"))
    start = f"({start}).astype(kt.{dtype})" if isinstance(start, str) else start
    limit = d.choice((2, 4, 6, 16, extent))
    forms = (run, run, f"({start} + {run})", f"({start} + {run})", f"({run} - {start})", f"({run} * 2)")
    forms += (f"(({start} + {run}) % {limit})", f"({run} // {limit})", f"kt.minimum({run}, {limit})", f"({run} ^ 1)")
    forms += (
        f"({extent - 1} - {run})",
        f"kt.arange({2 * extent}, dtype=kt.{dtype})[{d.choice(('::2', f'{extent}:'))}]",
    )
    return d.choice(forms)


def _indices(d, shape):
    indices = [_along(_positions(d, extent), axis, len(shape)) for axis, extent in enumerate(shape)]
    if d.chance(0.2):  # one axis is looked up in a table
        axis = d.random.randrange(len(shape))
        table = d.array((shape[axis],), "int32", is_plain=True)
        indices[axis] = _along(f"kt.load({table}, (0,), ({shape[axis]},))", axis, len(shape))
    return listed(indices)


def _mask(d, shape):
    return f", mask={condition(d, shape)}" if d.chance(0.3) else ""


def _source(d, shape, dtype, **options):
    array = d.array_around(shape, dtype, **options)
    if not d.chance(0.12):
        return array
    axis, start = d.random.randrange(len(shape)), d.choice((0, 1, d.scalar()))
    return f"{array}.slice({axis}, {start}, {start} + {d.choice((shape[axis], 2 * shape[axis], d.scalar()))})"


def loaded(d, shape, dtype, **options):
    """Return an expression that reads a tile from memory, and seldom only padding."""
    while True:
        with contextlib.suppress(Undecided):
            expression = _any_load(d, shape, dtype, **options)
            if not d.is_dull(expression) or d.chance(0.1):
                return expression


def _any_load(d, shape, dtype, **options):
    rank, way = len(shape), d.random.random()
    if not shape:
        return f"kt.load({d.array_around((4,), dtype, **options)}, {_tile_index(d, 1)}, (), {_ZERO})"
    if way < (0.15 if options else 0.3):
        padding = d.choice(("", ", padding_value=1")) if np.dtype(dtype) != bool else ""
        return f"kt.gather({_source(d, shape, dtype, **options)}, {_indices(d, shape)}{_mask(d, shape)}{padding})"
    if way > 0.93:
        steps = listed(d.random.randint(1, extent + 1) for extent in shape)
        view = f"{_source(d, shape, dtype, **options)}.tiled_view({shape}, traversal_steps={steps}, {_ZERO})"
        return f"{view}.load({_tile_index(d, rank)})"
    order = d.permutation(rank) if d.chance(0.25) else None
    array = _source(d, [shape[k] for k in np.argsort(order)] if order else shape, dtype, **options)
    extras = f", order={order}" if order else ""
    is_special = is_float(dtype) and not options and d.chance(0.15)
    extras += f", padding_mode=kt.PaddingMode.{d.choice(('NAN', 'POS_INF', 'NEG_INF')) if is_special else 'ZERO'}"
    return f"kt.load({array}, {_tile_index(d, rank)}, {shape}{extras})"


def fitting(d, shape, dtype=None):
    """Return a tile that broadcasts to `shape`: a variable, a load or a formula."""
    if d.chance(0.6) and any(_broadcasts(d[name].shape, shape) for name in d.tiles):
        name = d.tile(lambda tile: _broadcasts(tile.shape, shape))
        return name if dtype is None else d.cast(name, dtype)
    dtype = d.dtype() if dtype is None else dtype
    if shape and d.chance(0.3):
        axis = d.random.randrange(len(shape))
        return f"{_along(_positions(d, shape[axis]), axis, len(shape))}.astype({spelt(dtype)})"
    return d.let(loaded(d, tuple(extent if d.chance(0.75) else 1 for extent in shape), dtype))


def exactly(d, shape, dtype):
    return f"kt.broadcast_to({fitting(d, shape, dtype)}, {shape})"


def condition(d, shape):
    return f"({fitting(d, shape)} {d.choice(('<', '>', '!=', '>='))} {d.choice((0, 1, 2, 5))})"


def _other(d, x):
    """A second operand for the variable `x`."""
    if d.chance(0.25):
        return d.choice((1, 2, 3, 7, 8, -2, 0.5, -1.5, 0.1, 70001, d.scalar(), d.scalar()))
    return fitting(d, d[x].shape, d[x].dtype if d.chance(0.7) else None)


def load(d):
    d.let(loaded(d, d.shape(), d.dtype()))


def store(d):
    require(d.blocks == 1)
    x = d.tile()
    shape, dtype = d[x].shape, d[x].dtype
    array = d.array_around(shape or (4,), dtype)
    if shape and d.chance(0.4):
        d.run(f"kt.scatter({array}, {_indices(d, shape)}, {x}{_mask(d, shape)})")
    else:
        order = f", order={d.permutation(len(shape))}" if shape and d.chance(0.2) else ""
        d.run(f"kt.store({array}, {_tile_index(d, len(shape) or 1)}, {x}{order})")
    if d.chance(0.6):  # other threads read it back
        d.let(f"kt.gather({array}, {_indices(d, shape[::-1] or (4,))})")


def atomic(d):
    require(d.blocks == 1)
    x, dtype = d.spread(), np.dtype(d.choice(("int32", "uint32", "int64", "float32", "float64")))
    name = d.choice(("add", "max", "min") + (("add",) if is_float(dtype) else ("and", "or", "xor")))
    shape, order = d[x].shape, d.choice(("RELAXED", "ACQ_REL"))
    operands = f"{d.array_around(shape, dtype)}, {_indices(d, shape)}, {d.cast(x, dtype)}{_mask(d, shape)}"
    d.run(f"kt.atomic_{name}({operands}, memory_order=kt.MemoryOrder.{order})")


def factory(d):
    dtype, start = spelt(d.choice(DTYPES[1:])), d.choice((0, 3, d.scalar()))
    if d.chance(0.3):
        d.let(f"kt.full({d.shape()}, {start}, {dtype})", may_be_dull=True)
    else:
        d.let(f"kt.arange({d.extent()}, dtype={dtype}, start={start}, step={d.choice((1, 1, 2, d.scalar()))})")


def binary(d):
    x = d.tile()
    a, b = d.random.sample((x, _other(d, x)), 2)
    if d.chance(0.2):
        name, option = d.choice(("maximum", "minimum", "cdiv")), d.choice(("", ", propagate_nan=True"))
        d.let(f"kt.{name}({a}, {b}{option * (name != 'cdiv')})")
    else:
        d.let(f"{a} {d.choice('+ + + - - * * * / // % & | ^ << >> < <= == != >= >'.split())} {b}")


def uncast(d):
    """A total or an unsized float meets another operand."""
    x = d.spread()
    forms = [f"kt.sum({x}, -1, keepdims=True)", f"kt.cumsum({x}, 0)"]
    forms += [] if is_float(d[x].dtype) else [f"({x} / 4)", f"({x} * 0.5)"]
    a, b = d.random.sample((d.choice(forms), _other(d, x)), 2)
    expression = f"({a} {d.choice('+ - * / < =='.split())} {b})"
    d.let(f"{expression}.astype({spelt(d.choice((d[x].dtype, eval(expression, d.names).dtype)))})")


def outer(d):
    x, y = d.tile(lambda tile: len(tile.shape) in (1, 2)), d.tile(lambda tile: len(tile.shape) == 1)
    d.let(f"{x}[..., None] {d.choice('+-*<')} {d.cast(y, d[x].dtype)}")


def unary(d):
    calls = [f"kt.{name}" for name in ("floor", "ceil", "trunc", "round", "sqrt", "isnan", "isinf", "isfinite")]
    d.let(f"{d.choice(['-', '~', 'abs'] * 2 + calls)}({d.tile()})")


def select(d):
    x = d.tile()
    d.let(f"kt.where({condition(d, d[x].shape)}, {x}, {_other(d, x)})")


def cast(d):
    x, way = d.tile(), d.random.random()
    if way < 0.1:
        require(np.isfinite(d[x].array.astype(np.float64)))
        d.let(f"{x}.astype(kt.float8_e4m3fn).astype(kt.float32)")
    elif way < 0.25:
        dtypes = [name for name in DTYPES if np.dtype(name).itemsize == d[x].dtype.itemsize]
        d.let(f"kt.bitcast({x}, {spelt(d.choice(dtypes))})")
    elif way < 0.4:
        d.let(f"kt.unpack_from_bytes(kt.pack_to_bytes({x}), {spelt(d.dtype())})")
    else:
        d.let(f"{x}.astype({spelt(d.dtype())})")


def view(d):
    x, way = d.spread(), d.random.random()
    shape = d[x].shape
    if way < 0.4:
        extents, rest = [], d[x].size
        for _ in range(d.random.randrange(3)):
            extents.append(d.choice(_divisors(rest)))
            rest //= extents[-1]
        d.let(f"{x}.reshape({listed([*extents, rest])})")
    elif way < 0.8:
        require(len(shape) > 1)
        d.let(d.choice((f"{x}.T", f"kt.permute({x}, {d.permutation(len(shape))})", f"kt.transpose({x}, 0, -1)")))
    else:
        axis = d.random.randint(0, len(shape))
        wider = (*shape[:axis], d.choice((2, 3, 4, 8, 32)), *shape[axis:])
        d.let(f"kt.broadcast_to({x}[{':, ' * axis}None], {wider})")


def _key(d, extent):
    start = d.random.randrange(extent)
    stop, part = d.random.randint(start + 1, extent), d.choice(_divisors(extent))
    first = start // part * part
    runs = (f"{start}:{stop}", f"{first}:{first + part}", f"{start % 2}::2", f"{start}::3", "::-1", f"{start}::-2")
    return d.choice((":", ":", ":", *runs, d.below(extent), -1))


def subscript(d):
    x = d.spread()
    d.let(f"{x}[{', '.join(str(_key(d, extent)) for extent in d[x].shape)}]")


def subtile(d):
    x = d.spread()
    part = tuple(d.choice([*_divisors(extent), extent]) for extent in d[x].shape)
    index = listed(d.below(whole // extent) for whole, extent in zip(d[x].shape, part))
    if d.chance(0.5):
        d.let(f"kt.extract({x}, {index}, {part})")
    else:
        d.let(f"kt.insert({x}, {index}, {exactly(d, part, d[x].dtype)})")


def join(d):
    x = d.tile(lambda tile: tile.shape)
    shape, parts = d[x].shape, [x]
    axis = d.random.randrange(len(shape))
    for _ in range(d.choice((1, 1, 2))):
        extent = d.choice((shape[axis], shape[axis], 1, 3, 8))
        parts.append(exactly(d, (*shape[:axis], extent, *shape[axis + 1 :]), d[x].dtype))
    d.let(f"kt.cat({listed(d.random.sample(parts, len(parts)))}, {axis})")


def reduction(d):
    x, name = d.spread(), d.choice(_REDUCTIONS)
    rank = len(d[x].shape)
    axis = d.choice((None, *range(-rank, rank)))
    if not name.startswith("arg") and d.chance(0.2):
        axis = d.permutation(rank)[:2]
    option = ", propagate_nan=True" if name not in ("sum", "prod") and d.chance(0.3) else ""
    result = d.let(f"kt.{name}({x}, {axis}, keepdims={(keeps := d.choice(_FLAGS))}{option})")
    if keeps and d.chance(0.5):
        d.let(f"{x} - {result}")


def ragged(d):
    """A reduction of a load with default padding, which it skips."""
    shape, name = d.shape(), d.choice(_REDUCTIONS[2:])
    axis = d.choice((None, *range(len(shape))))
    extents = [d.random.randint(1, 2 * n) if axis in (None, k) else 2 * n for k, n in enumerate(shape)]
    tile = f"kt.load({d.array(extents, d.dtype())}, {_tile_index(d, len(shape))}, {shape})"
    d.let(f"kt.{name}({tile}, {axis}, keepdims={d.choice(_FLAGS)})")


def scan(d):
    x, way = d.spread(), d.random.random()
    axis = d.random.randrange(len(d[x].shape))
    if way < 0.6:
        d.let(f"kt.{d.choice(('cumsum', 'cumsum', 'cumprod'))}({x}, {axis}, reverse={d.choice(_FLAGS)})")
        return
    require(d[x].dtype != bool)
    function = d.choice(("last_nonzero", "last_nonzero" if is_float(d[x].dtype) else "lambda a, b: a ^ b"))
    operands = f"{x}, {axis}, {function}, 0"
    d.let(f"kt.scan({operands}, reverse={d.choice(_FLAGS)})" if way < 0.8 else f"kt.reduce({operands})")


def order(d):
    x = d.tile(lambda tile: 1 < tile.size <= 1024)
    axis = d.random.randrange(len(d[x].shape))
    if d.chance(0.3):
        count = d.random.randint(1, d[x].shape[axis])
        d.let(f"kt.topk({x}, {count}, {axis}, largest={d.choice(_FLAGS)})[{d.choice((0, 1))}]")
    else:
        d.let(f"kt.{d.choice(('sort', 'argsort'))}({x}, {axis}, descending={d.choice(_FLAGS)})")


def rounded(d):
    """An operation with a rounding mode, often beside its twin with another, which must stay apart from it."""
    x = d.let(f"{d.cast(d.tile(), np.dtype('float32'))} / {d.choice((3, 7, -11))}")  # so that every bit is in use
    name, y = d.choice(("add", "sub", "mul", "truediv", "sqrt", "astype")), _other(d, x)
    y = d.cast(y, d[x].dtype) if y in d.tiles else y
    operands = {"sqrt": x, "astype": f"{x}, kt.{d.choice(('float16', 'bfloat16'))}"}.get(name, f"{x}, {y}")
    modes = ("RN", "RZ") if name == "astype" else ("RN", "RZ", "RM", "RP")
    first, second = (f"kt.{name}({operands}, rounding_mode=kt.RoundingMode.{m})" for m in d.random.sample(modes, 2))
    d.let(d.choice((first, f"kt.where({condition(d, d[x].shape)}, {first}, {second})")))


def approximate(d):
    x = d.tile(lambda tile: is_float(tile.dtype) and tile.shape)
    require(~(abs(d[x].array.astype(np.float64)) > 12) & (d.depth == 0) & (d.blocks == 1))
    out = d.array(d[x].shape, d[x].dtype, is_output=True, is_approximate=True)
    name = d.choice(("exp2", "tanh", "atan", "sin", "log1p"))
    d.run(f"kt.store({out}, {(0,) * len(d[x].shape)}, kt.{name}({x}))")


WEIGHTS = {
    load: 2, store: 3, atomic: 1, factory: 1, binary: 9, uncast: 2, outer: 1, unary: 3, select: 2, cast: 3, view: 6,
    subscript: 3, subtile: 2, join: 2, reduction: 5, ragged: 2, scan: 2, order: 0.7, rounded: 1.5, approximate: 1,
}  # fmt: skip
