"""Writes random expressions of a wanted kind.

Each has one right value. Floats that are multiplied, or summed across threads, are `tame`: they have so few bits that
neither fusing nor the order of a sum matters. No float is divided by zero, whose sign is not always defined.

A value of a dtype is sized, and has just that dtype: an unsized number or a total is cast, or meets a sized operand.
"""

import math

from generated.threads.scalars import (
    BOOL,
    COMPLEX,
    FLOAT,
    FLOATS,
    INTEGER,
    INTEGERS,
    PARTS,
    REALS,
    bool_,
    complex128,
    float32,
    float64,
    int32,
    int64,
    promoted,
    uint32,
)
from generated.threads.scopes import COLUMNS, PAIR, SMALL, Together

COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
ROUNDINGS = ("round", "math.floor", "math.ceil")
WORDS = [dtype for dtype in INTEGERS if dtype.bits >= 32]


def edges(dtype):
    """The values at which arithmetic tends to go wrong."""
    if dtype.kind == FLOAT:
        return [0.0, -0.0, 0.1, 0.5, -1.5, 2.5, -7.5, 3.0, 127.5, -129.0, 65519.0, 2.0**31, -(2.0**63), 1e19]
    near = [0, 1, 2, 3, 5, 7, 8, 100, dtype.bits - 1, dtype.bits, dtype.most, dtype.most - 1, dtype.most // 2 + 1]
    return near if dtype.is_unsigned else [*near, -1, -1, -2, -7, dtype.least, dtype.least + 1]


class Expressions:
    def __init__(self, random, threads, is_checked, has_float64):
        self.random, self.threads, self.is_checked, self.has_float64 = random, threads, is_checked, has_float64
        self.fields = tuple(random.sample(self.allowed(INTEGERS + FLOATS), 2))
        self.has_warps, self.has_tiles = threads % 32 == 0, threads in (32, 64, 128)

    def allowed(self, items):
        """One float64 value would make all the kernel's unsized floats float64, so some programs have none."""
        return [each for each in items if self.has_float64 or each not in (float64, complex128)]

    def pick(self, items):
        return self.random.choice(self.allowed(items))

    def one_of(self, *choices):
        """Call one function. Each comes with its weight, which is false where it does not apply."""
        weights, functions = zip(*choices)
        return self.random.choices(functions, [float(weight or 0) for weight in weights])[0]()

    def call(self, scope, kinds):
        """The call of a new helper, which returns values of these kinds."""
        raise NotImplementedError

    def value(self, scope, kind, depth=2):
        if kind in (SMALL, PAIR):
            return (self.small if kind == SMALL else self.pair)(scope, depth)
        if depth <= 0:
            return self.leaf(scope, kind)
        own = {BOOL: self.boolean, INTEGER: self.integer, FLOAT: self.floating, COMPLEX: self.complex}[kind.kind]
        is_free, is_real = not scope.wants_uniform, kind.kind != COMPLEX
        return self.one_of(
            (10, lambda: own(scope, kind, depth - 1)),
            (2, lambda: self.leaf(scope, kind)),
            (2 * is_real, lambda: f"{kind}({self.value(scope, self.pick(REALS), depth - 1)})"),
            (1.5, lambda: self.chosen(scope, kind, depth - 1)),
            (0.5 * is_real, lambda: self.either(scope, kind, depth - 1)),
            (0.4 * is_real, lambda: f"kt.where({self.values(scope, [bool_, kind, kind], depth - 1)})"),
            (0.3 * is_free * (scope.depth > 0), lambda: self.call(scope, [kind])),
            (0.6 * (kind in self.fields), lambda: f"{self.pair(scope, depth - 1)}.{'ab'[self.fields.index(kind)]}"),
            (1.5 * self.in_warp(scope), lambda: self.shuffled(scope, self.value(scope, kind, depth - 1))),
            (self.in_warp(scope) and kind.kind in (INTEGER, FLOAT), lambda: self.reduced(scope, kind, depth - 1)),
            (0.3 * self.in_block(scope) * (kind in INTEGERS), lambda: self.of_tile(scope, kind, depth - 1)),
        )

    def values(self, scope, kinds, depth):
        return ", ".join(self.value(scope, kind, depth) for kind in kinds)

    def literal(self, dtype):
        if dtype.kind == COMPLEX:
            return self.pick(["1j", "(2 - 0.5j)", "0j"])
        if dtype.kind == FLOAT and self.random.random() < 0.1:
            return self.pick(["math.inf", "(-math.inf)", "math.nan"])
        text = repr(self.pick([True, False] if dtype is bool_ else edges(dtype)))
        return f"({text})" if text.startswith("-") else text

    def leaf(self, scope, dtype):
        names, sources = scope.readable(dtype), scope.sources()
        exact = [memory for memory in sources if memory.kind is dtype]
        others = [memory for memory in sources if memory.kind in REALS and dtype in REALS]
        return self.one_of(
            (8 * bool(names), lambda: self.sized(scope, self.pick(names))),
            (4 * bool(exact), lambda: self.element(scope, self.pick(exact))),
            (1.5 * bool(others), lambda: f"{dtype}({self.element(scope, self.pick(others))})"),
            (dtype in REALS, lambda: f"{dtype}({self.term(scope)})"),
            (0.7, lambda: f"{dtype}({self.literal(dtype)})"),
        )

    def sized(self, scope, name):
        variable = scope.variables[name]
        return f"{variable.dtype}({name})" if variable.may_be_unsized else name

    def either(self, scope, dtype, depth):
        first, second = self.value(scope, dtype, depth), self.value(scope.apart(), dtype, depth)
        return f"({first} {self.pick(['and', 'or'])} {second})"

    def chosen(self, scope, kind, depth):
        side = scope.apart()
        first, test = self.value(side, kind, depth), self.test(scope, depth)
        if kind in REALS and self.random.random() < 0.4:  # the model needs the cast, since it has no merges
            return f"{kind}({first} if {test} else {self.literal(kind)})"
        return f"({first} if {test} else {self.value(side, kind, depth)})"

    # Subscripts

    def term(self, scope, may_be_literal=False):
        names = scope.readable(SMALL)
        return str(self.random.randrange(-3, 6)) if may_be_literal and self.random.random() < 0.3 else self.pick(names)

    def small(self, scope, depth=1):
        a, b = self.term(scope), self.term(scope, True)
        return self.one_of(
            (2, lambda: self.pick([a, f"({a} + {b}) % 8", f"{a} // 2", f"max({a} - 1, -8)", f"min({a} + 1, 7)"])),
            (1, lambda: self.pick([f"~{a}", f"({a} >> 1)", f"({a} & {b})", f"({a} | {b})", f"{a} % -3", f"-1 - {a}"])),
            (depth > 0, lambda: f"{self.value(scope, int32, depth - 1)} % 16 - 8"),
            (depth > 0, lambda: f"kt.int32({a} if {self.test(scope, depth - 1)} else {b})"),
        )

    def index(self, scope, extent, from_end=True):
        dtype = self.pick([int32, *INTEGERS])
        size, names = min(extent, dtype.most), scope.readable(dtype)
        number = self.pick(names) if names else f"{dtype}({self.term(scope)} * 37)"
        return self.one_of(
            (1, lambda: str(self.random.randrange(-extent * from_end, extent))),
            (2, lambda: f"{number} % {size}"),
            (from_end and not dtype.is_unsigned, lambda: f"{number} % {self.pick([-size, f'{size} - {size // 2}'])}"),
            (4 * (from_end and extent > 11), lambda: f"{self.term(scope)} {self.pick('+-')} {self.pick(range(4))}"),
        )

    def key(self, scope, memory):
        return ", ".join([*memory.prefix, *(self.index(scope, extent) for extent in memory.extents)])

    def element(self, scope, memory):
        return f"{memory.name}[{self.key(scope, memory)}]"

    # Conditions

    def test(self, scope, depth=1):
        """Its truth is all that counts."""
        later = scope.apart()
        return self.one_of(
            (4, lambda: f"{self.term(scope)} {self.pick(COMPARISONS)} {self.term(scope, True)}"),
            (3, lambda: self.comparison(scope, depth)),
            (1, lambda: self.value(scope, self.pick([bool_, bool_, *REALS]), depth)),
            (0.3, lambda: f"{self.term(scope)} {self.pick(['in', 'not in'])} (1, {self.term(scope)}, -2)"),
            (0.3, lambda: f"({self.small(scope, 0)}, 1) {self.pick(COMPARISONS)} (0, {self.term(scope)})"),
            (1, lambda: self.guarded_read(later)),
            (depth > 0, lambda: f"not {self.test(scope, depth - 1)}"),
            (
                3 * (depth > 0),
                lambda: f"({self.test(scope, 0)} {self.pick(['and', 'or'])} {self.test(later, depth - 1)})",
            ),
        )

    def comparison(self, scope, depth):
        dtype = self.pick([int32, *REALS])
        left, right = self.operands(scope, dtype, depth)
        if self.random.random() < 0.7:
            return f"{left} {self.pick(COMPARISONS)} {right}"
        middle, last = self.value(scope, dtype, depth), self.operands(scope.apart(), dtype, 0)[0]
        return f"{self.literal(dtype)} {self.pick(COMPARISONS)} {middle} {self.pick(COMPARISONS)} {last}"

    def guarded_read(self, scope):
        """Only the short circuit keeps the subscript inside its array."""
        memory = self.pick([each for each in scope.sources() if len(each.extents) == 1 and each.kind in REALS])
        index, (extent,) = self.pick(scope.readable(int32)), memory.extents
        low = self.pick([-extent, -1, 0, 1])
        read = f"{memory.name}[{', '.join([*memory.prefix, f'{index} - 1' if low > -extent else index])}]"
        inside = f"{max(low, 1 - extent)} <= {index} < {extent}"
        return self.pick(
            [f"({inside} and {read})", f"({index} < {max(low, 1 - extent)} or {index} >= {extent} or {read})"]
        )

    def boolean(self, scope, dtype, depth):
        return self.one_of(
            (4, lambda: f"kt.bool_({self.test(scope, depth)})"),
            (1, lambda: f"({self.value(scope, dtype, depth)} {self.pick('&|^')} {self.value(scope, dtype, depth)})"),
            (0.3, lambda: f"(~{self.value(scope, dtype, depth)})"),
            (0.3, lambda: f"({self.value(scope, self.pick(list(PARTS)), depth)} {self.pick(['==', '!='])} 1j)"),
            (self.in_warp(scope), lambda: f"simt.vote_{self.pick(['any', 'all'])}({self.value(scope, dtype, depth)})"),
            (0.3 * self.in_warp(scope), lambda: f"simt.match_all({self.value(scope, self.pick(INTEGERS), depth)})"),
        )

    # Arithmetic

    def operands(self, scope, dtype, depth):
        """Two that meet in `dtype`."""
        pairs = [(a, b) for a in REALS for b in REALS if promoted(a, b) is dtype]
        a, b = self.pick([(dtype, dtype), self.pick(pairs)])
        if self.random.random() < 0.45:
            is_unsized = promoted(int32, dtype) is dtype and self.random.random() < 0.4
            both = [self.value(scope, dtype, depth), self.term(scope) if is_unsized else self.literal(dtype)]
            return both[::-1] if self.random.random() < 0.3 else both
        return self.value(scope, a, depth), self.value(scope, b, depth)

    def binary(self, scope, dtype, depth, *forms):
        return self.pick(forms).format(*self.operands(scope, dtype, depth))

    def divided(self, scope, dtype, depth):
        dividend, divisor = (
            self.value(scope, dtype, depth),
            self.pick([self.value(scope, dtype, depth), self.literal(dtype)]),
        )
        form = self.pick(["({} // {})", "({} % {})", "kt.cdiv({}, {})"])
        return form.format(dividend, f"({divisor} | 1)" if self.is_checked else divisor)

    def integer(self, scope, dtype, depth):
        def x(of=dtype):
            return self.value(scope, of, depth)

        is_word, is_int32 = dtype in WORDS, dtype is int32
        rounds = {int32: FLOATS[:3], int64: self.allowed([float64])}.get(dtype)
        atomic = [m for m in scope.owned() if m.kind is dtype and not m.is_local and not scope.wants_uniform]
        return self.one_of(
            (6, lambda: self.binary(scope, dtype, depth, *(f"({{}} {symbol} {{}})" for symbol in "++--**&|^"))),
            (3, lambda: self.divided(scope, dtype, depth)),
            (1, lambda: self.binary(scope, dtype, depth, "({} << {})", "({} >> {})")),
            (
                1.5,
                lambda: (
                    f"({x()} {self.pick(['<<', '>>'])} {self.pick([f'({x()} & 7)', self.pick(range(dtype.bits))])})"
                ),
            ),
            (1.5, lambda: self.binary(scope, dtype, depth, "min({}, {})", "max({}, {})")),
            (1.5, lambda: self.pick(["(-{})", "(~{})", "abs({})"]).format(x())),
            (0.5, lambda: f"({x()} ** {self.pick([f'({x()} ^ 1)', 0, 2, 3])})"),
            (0.5 * is_word, lambda: self.pick([f"simt.brev({x()})", f"simt.mul_hi({x()}, {x()})"])),
            (is_word and bool(atomic), lambda: self.own_atomic(scope, self.pick(atomic), depth)),
            (is_int32, lambda: f"simt.{self.pick(['popc', 'clz', 'ffs'])}({x(self.pick(WORDS))})"),
            (0.5 * is_int32, lambda: f"{dtype}({self.pick([x(bool_), ''])} - {x(bool_)})"),
            (0.3 * is_int32, lambda: f"{dtype}({x(bool_)} {self.pick('+*')} {x(bool_)})"),
            (bool(rounds), lambda: f"{dtype}({self.pick(ROUNDINGS)}({x(self.pick(rounds))}))"),
            (dtype is uint32 and self.in_warp(scope), lambda: f"simt.ballot({x(self.pick(REALS))})"),
            (dtype is uint32 and self.in_warp(scope), lambda: f"simt.match_any({x(self.pick(INTEGERS))})"),
        )

    def own_atomic(self, scope, memory, depth):
        name = self.pick(["add", "sub", "min", "max", "and", "or", "xor", "xchg", "cas", "load"])
        values = [self.value(scope, memory.kind, depth) for _ in range({"cas": 2, "load": 0}.get(name, 1))]
        return f"simt.atomic_{name}({', '.join([memory.name, f'({self.key(scope, memory)},)', *values])})"

    def tame(self, scope, dtype, depth):
        return f"({dtype}({self.small(scope, depth)}) / 4)"

    def floating(self, scope, dtype, depth):
        def x(of=dtype):
            return self.value(scope, of, depth)

        def divisor(of):
            name = self.pick([*scope.readable(of), f"{of}({self.term(scope)})"])
            return f"{of}({name} if {name} else 3)"

        integer, whole = self.pick(INTEGERS), next((z for z, part in PARTS.items() if part is dtype), None)
        return self.one_of(
            (4, lambda: self.binary(scope, dtype, depth, "({} + {})", "({} - {})", "min({}, {})", "max({}, {})")),
            (1.5, lambda: f"({self.tame(scope, dtype, depth)} * {self.tame(scope, dtype, depth)})"),
            (3, lambda: f"({x()} {self.pick(['/', '//', '%'])} {self.pick([divisor(dtype), '0.1', '(-3)'])})"),
            (1, lambda: self.pick(["(-{})", "abs({})"]).format(x())),
            (dtype.bits >= 32, lambda: f"{dtype}({x(integer)} {self.pick([f'/ {divisor(integer)}', '+ 0.1'])})"),
            (bool(whole), lambda: f"{x(whole)}.{self.pick(['real', 'imag'])}"),
        )

    def complex(self, scope, dtype, depth):
        def tame():
            parts = (self.tame(scope, each, 0) for each in (PARTS[dtype], self.pick([float32, PARTS[dtype]])))
            return "complex({}, {})".format(*parts)

        def z():
            return self.value(scope, dtype, depth)

        return self.one_of(
            (2, lambda: f"({z()} {self.pick('+-')} {self.pick([tame(), self.literal(dtype), self.term(scope)])})"),
            (2, lambda: f"({tame()} * {self.pick([tame(), self.literal(dtype), self.tame(scope, float32, 0)])})"),
            (1, lambda: f"({tame()} {self.pick(['/ (1 + 1j)', '/ 2j', '/ 4', '** 2', '** 3'])})"),
            (1, lambda: self.pick(["(-{})", "{}.conjugate()", "({} * 1j)", "(1 - {})"]).format(z())),
            (1, lambda: f"{dtype}({self.value(scope, self.pick(list(PARTS)), depth)})"),
        )

    def pair(self, scope, depth):
        names, sources = scope.readable(PAIR), [memory for memory in scope.sources() if memory.kind == PAIR]
        return self.one_of(
            (3 * bool(names), lambda: self.pick(names)),
            (2 * bool(sources), lambda: self.element(scope, self.pick(sources))),
            (1, lambda: f"Pair({self.values(scope, self.fields, depth - 1)})"),
            (
                depth > 0,
                lambda: f"replace({self.pair(scope, depth - 1)}, b={self.value(scope, self.fields[1], depth - 1)})",
            ),
            (depth > 0, lambda: f"({self.pair(scope, depth - 1)} + {self.pair(scope, depth - 1)})"),
            (depth > 0, lambda: f"{self.pair(scope, depth - 1)}.lesser({self.pair(scope, depth - 1)})"),
            (depth > 0, lambda: self.chosen(scope, PAIR, depth - 1)),
            (depth > 0 and self.in_warp(scope), lambda: self.shuffled(scope, self.pair(scope, depth - 1))),
        )

    # Warps and tiles

    def in_warp(self, scope):
        return self.has_warps and scope.together >= Together.WARP and not scope.wants_uniform

    def in_block(self, scope):
        return self.has_tiles and scope.together == Together.BLOCK

    def shuffled(self, scope, value):
        name = self.pick(["shuffle", "shuffle_xor", "shuffle_up", "shuffle_down"])
        lane = self.pick([self.value(scope, self.pick(INTEGERS), 0), self.index(scope, 32, from_end=False)])
        return f"simt.{name}({value}, {lane})"

    def reduced(self, scope, dtype, depth):
        name = self.pick(["sum", "cumsum", "min", "max"])
        if not name.endswith("sum"):
            return f"simt.warp_{name}({self.value(scope, dtype, depth)})"
        terms = self.pick([dtype, self.pick(FLOATS if dtype.kind == FLOAT else INTEGERS)])
        return f"{dtype}(simt.warp_{name}({(self.tame if dtype.kind == FLOAT else self.value)(scope, terms, depth)}))"

    def window(self, memory):
        """The index and the shape of the tile that is all of a block's common array."""
        leading = [each for each in memory.prefix if each != "t"]
        return f"({', '.join([*leading, '0', '0'])})", (*[1] * len(leading), self.threads, COLUMNS)

    def tile(self, scope, dtype, depth):
        """Of integers, with a row for each thread."""
        shape, free = (self.threads, COLUMNS), scope.but(wants_uniform=False)
        common = [memory for memory in scope.memories.values() if memory.is_common and not memory.atomic]

        def inner():
            return self.tile(scope, dtype, depth - 1)

        def loaded(memory):
            return (
                "kt.load({}, {}, {})".format(memory.name, *self.window(memory)) + f".reshape({shape}).astype({dtype})"
            )

        def product():
            left, right = (f"({each} % 4).astype(kt.float16)" for each in (inner(), f"{inner()}[:{COLUMNS}]"))
            return f"kt.mma({left}, {right}, kt.full({shape}, 1, kt.float32)).astype({dtype})"

        return self.one_of(
            (4 * bool(common), lambda: loaded(self.pick(common))),
            (2, lambda: f"kt.broadcast_to(simt.to_tile({self.value(free, dtype, depth)})[:, None], {shape})"),
            (0.5, lambda: f"kt.arange({math.prod(shape)}, dtype=kt.int32).reshape({shape}).astype({dtype})"),
            (depth > 0, lambda: f"kt.full({shape}, {self.value(scope.but(wants_uniform=True), dtype, 0)}, {dtype})"),
            (3 * (depth > 0), lambda: f"({inner()} {self.pick('+-*^')} {inner()})"),
            (1.4 * (depth > 0), lambda: self.pick(["{}[::-1]", "kt.sort({}, 1)"]).format(inner())),
            (0.7 * (depth > 0), lambda: f"kt.cumsum({inner()}, 0).astype({dtype})"),
            (0.3 * (depth > 0), product),
        )

    def of_tile(self, scope, dtype, depth):
        reduction = f"kt.{self.pick(['sum', 'max'])}({self.tile(scope, self.pick([dtype, self.pick(INTEGERS)]), depth)}"
        is_whole = scope.wants_uniform or self.random.random() < 0.3
        return f"{dtype}({reduction}, None))" if is_whole else f"{dtype}(simt.from_tile({reduction}, 1)))"
