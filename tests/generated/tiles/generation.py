"""Whole programs: statements from every family, nested in loops, branches and functions."""

from random import Random

from hypothesis import strategies as st

from generated.tiles import products, statements
from generated.tiles.draft import Draft, listed, spelt
from generated.tiles.programs import Program, as_model, quietly
from generated.tiles.tiles import Undecided, require

_DEEPEST = 2


def _add_statements(d, count):
    weights = statements.WEIGHTS | {products.product: 2} | (_NESTING if d.depth < _DEEPEST else {})
    while count > 0:
        count -= d.attempt(*d.random.choices(list(weights), list(weights.values())))


def _test(d):
    """Return a run-time condition on scalars, or on a whole tile."""
    a, b = d.scalar(), d.scalar()
    if d.chance(0.25):
        return f"kt.max({d.tile()}, None) > {d.choice((0, 2, 8))}"
    return d.choice((f"{a} % 2 == 0", f"{a} < {b}", f"{a} > 1", f"0 < {a} < 3 or {b} == 4", f"not {a} and {b} < 3"))


def _replacement(d, name):
    """Return a new value of the type of the variable `name`, most often made from the latest statement."""
    shape, dtype = d[name].shape, d[name].dtype
    forms = [lambda: statements.exactly(d, shape, dtype)]
    forms += [lambda: f"({name} {d.choice('++-')} {statements.fitting(d, shape, dtype)}).astype({spelt(dtype)})"] * 3
    if shape:
        forms += [lambda: f"{name}[::-1]", lambda: f"{name}.T.reshape({shape})"]
        axis = d.random.randrange(len(shape))
        summed = (*shape[:axis], d.choice((4, 24, 32)), *shape[axis:])
        cast = f".astype({spelt(dtype)})" * (dtype.itemsize < 4)
        forms += [lambda: f"({name} * 2 + kt.sum({d.let(statements.loaded(d, summed, dtype))}, {axis})){cast}"]
    if len(shape) == 2 and dtype.name in ("float32", "int32"):
        forms += [lambda: products.product_onto(d, name)] * 2
    value = d.let(d.choice(forms)(), may_be_dull=True)
    require(d[value].dtype == dtype)
    d.tiles.pop()
    return d.lines.pop().partition(" = ")[2]


def _update(d, names):
    values = [_replacement(d, name) for name in names]
    d.run(f"{', '.join(names)} = {', '.join(values)}")


def _carried(d):
    """Return variables for a block to assign. They are copies at times, whose originals must then stay as they are."""
    names = list(dict.fromkeys(d.tile() for _ in range(d.choice((1, 1, 2)))))
    return [d.let(name, may_be_dull=True) if d.chance(0.5) or d.depth else name for name in names]


def loop(d):
    is_product = d.chance(0.9 if d.multiplies else 0.2)
    carried, counter = [products.accumulator(d)] if is_product else _carried(d), d.fresh("k")
    stop, is_while = d.choice((2, 3, d.scalar(), f"{d.scalar()} + 1")), d.chance(0.2)
    with d.block() as body:
        d.names[counter] = as_model(0)
        d.scalars.append(counter)
        _add_statements(d, d.random.randrange(3))
        if d.chance(0.25):
            d.lines += [f"if {_test(d)}:", f"    {d.choice(('break', 'continue'))}"]
        if is_product:
            product = products.chained_product if d.chance(0.4) else products.product_onto
            if d.chance(0.2):
                _update(d, carried)
            d.run(f"{carried[0]} = {product(d, carried[0])}")
            _add_statements(d, d.choice((0, 0, 0, 1)))
        else:
            _update(d, carried)
    if is_while:
        d.run(f"{counter} = kt.bid(1)", f"while {counter} < {stop}:", f"    {counter} += 1", *body)
    else:
        bounds = d.choice((stop, stop, stop, f"1, {stop}", f"0, {stop}, 2", f"{stop}, 0, -1"))
        d.run(f"for {counter} in range({bounds}):", *body)
    d.unused.update(carried)


def branch(d):
    carried, lines = _carried(d), []
    for header in (f"if {_test(d)}:", f"elif {_test(d)}:", "else:")[:: d.choice((1, 2, 2, 3, 3))]:
        with d.block() as body:
            _add_statements(d, d.random.randrange(2))
            _update(d, carried)
        lines += [header, *body]
    d.run(*lines)
    d.unused.update(carried)


def function(d):
    """A nested function, which captures variables and may return early."""
    argument, name, parameter = d.tile(), d.fresh("helper"), d.fresh("p")
    with d.block() as body:
        d.names[parameter] = d[argument]
        d.tiles.append(parameter)
        _add_statements(d, d.random.randrange(1, 3))
        result = d.tiles[-1]
        if d.chance(0.5):
            early = _replacement(d, result)
            d.lines += [f"if {_test(d)}:", f"    return {early}"]
        d.lines.append(f"return {result}")
    d.run(f"def {name}({parameter}):", *body)
    d.let(f"{name}({argument})")


def scalar(d):
    """An index that depends on a tile, through a function of scalars."""
    name, whole = d.fresh("s"), f"kt.min({d.tile()}, None).astype(kt.int32)"
    d.run(f"{name} = clamp({whole}, kt.bid(1), {d.scalar()})")
    d.scalars.append(name)


_NESTING = {loop: 3, branch: 2, function: 1, scalar: 0.7}


def _store_results(d):
    for name in (name for name in d.tiles if name in d.unused or name == d.tiles[-1]):
        shape, dtype = d[name].shape, d[name].dtype
        rows, *others = shape or (1,)
        out = d.array([n + d.choice((0, 0, 1, 8)) for n in (rows * d.blocks, *others)], dtype, is_output=True)
        d.run(f"kt.static_assert(({name}.dtype, {name}.shape) == ({spelt(dtype)}, {shape}))")
        d.run(f"kt.store({out}, {listed(['kt.bid(0)'] + [0] * len(others))}, {name})")


def generate(random):
    d = Draft(random)
    with quietly():
        while not d.attempt(statements.load):
            pass
        while d.multiplies and not d.attempt(loop):
            pass
        _add_statements(d, random.randint(0, 3) if d.multiplies else random.randint(2, 7))
        _store_results(d)
    hints = {"num_worker_warps": random.choice((1, 2, 4, 8))} if d.chance(0.3) else {}
    hints |= {"occupancy": random.choice((1, 2, 4))} if d.chance(0.15) else {}
    program = Program(tuple(d.lines), d.arguments, hints, (d.blocks, 1, 1))
    try:
        program.expected()
    except Undecided:  # so far only the first block has run
        return generate(random)
    return program


def programs(salt):
    """Hypothesis chooses only a seed: left to mutate each choice it makes near copies, and each costs a compilation.

    It also favours a few special numbers, so `salt` keeps two runs from sharing programs.
    """
    return st.binary(min_size=8, max_size=8).map(lambda seed: generate(Random(f"{salt}/{seed.hex()}")))
