"""Random Triton kernels, with their arguments.

The generator knows each variable's shape and whether it is a bool, an integer or a float. The dtype is left to the
compiler's rules of promotion, and the kernel records it beside the elements. Floats that are used again are small
multiples of a half, so that neither a fused multiply-add nor the order of a sum changes a result.
"""

import contextlib
import random
from dataclasses import dataclass

import numpy as np

INTEGERS = ("int8", "uint8", "int16", "int32", "int32", "int32", "uint32", "int64", "int64", "uint64")
FLOATS = ("float16", "float32", "float32", "float64")
GRID, MIDDLE = 2, 8192  # each input has so many elements on either side of where the kernel starts
MAX_RECORDS = 64

PRELUDE = """\
import triton
import triton.language as tl


@triton.jit
def record(ints, floats, dtypes, place, x, M: tl.constexpr, N: tl.constexpr):
    at = (place * tl.num_programs(0) + tl.program_id(0)) * M * N + tl.arange(0, M)[:, None] * N + tl.arange(0, N)
    if x.dtype.is_floating():
        tl.store(floats + at, x.to(tl.float64))
        tl.store(dtypes + place, 100 + x.dtype.fp_mantissa_width, mask=tl.program_id(0) == 0)
    else:
        tl.store(ints + at, x)
        tl.store(dtypes + place, x.dtype.primitive_bitwidth + x.dtype.is_int_signed(), mask=tl.program_id(0) == 0)


@triton.jit
def tame(x):
    wide = x.to(tl.float32)
    return tl.where(tl.abs(wide) <= 4, tl.floor(wide * 2) * 0.5, 1.5).to(x.dtype)


@triton.jit
def divisor(x):
    return tl.where((x == 0) | (x + 1 == 0), 3, x)


@triton.jit
def compose(a, b, c, d):
    return a * c, b * c + d


@triton.jit
def either(a, b):
    return a | b


@triton.jit
def magnitude(number):
    if number < 0:
        return -number
    return number


@triton.jit
def folded(x, limit, STEP: tl.constexpr = 2):
    return x + STEP, -limit
"""


@dataclass(frozen=True)
class Term:
    text: str
    kind: str  # "bool", "int" or "float"
    shape: tuple = ()

    def __str__(self):
        return self.text


def joint(*terms):
    return np.broadcast_shapes(*(term.shape for term in terms))


class Program:
    """With `for_interpreter`, it avoids what Triton's interpreter gets wrong: bfloat16, and Python's own numbers."""

    grid = GRID

    def __init__(self, seed, *, for_interpreter):
        self.random, self.for_interpreter = random.Random(seed), for_interpreter
        self.floats = FLOATS if for_interpreter else (*FLOATS, "bfloat16")
        self.m, self.n = self.pick((1, 2, 4, 16, 16, 32, 64)), self.pick((2, 8, 16, 16, 32, 64))
        self.num_warps = self.pick((1, 2, 4, 4, 8))
        self.lines, self.depth, self.count, self.records = [], 1, 0, []
        self.approximate = set()  # the records that may differ in their last bits
        self.inputs = {f"in{k}": self.pick(dtypes) for k, dtypes in enumerate((INTEGERS, INTEGERS, FLOATS, FLOATS))}
        self.stored = self.pick(("int8", "int32", "int64", "float16", "float32"))
        self.scalars = {
            "small": self.pick((-7, -1, 0, 1, 2, 5, 16)),
            "large": self.pick((1, 48, -(2**31), 2**31 - 1, 2**31, -(2**40) - 3, 2**63 + 5)),
            "size": self.pick((1, self.n - 1, self.n, 16, 48)),
            "stride": self.pick((1, self.n, self.n + 3, 64, -64)),
            "factor": self.pick((0.5, -2.0, 3.0)),
        }
        if for_interpreter:  # it does not make a constexpr of an argument that is 1
            self.scalars = {name: 3 if value == 1 else value for name, value in self.scalars.items()}
        self.constant, self.seed = self.pick((1, 3, 8, 100)), seed
        self.pool = [Term("pid", "int"), Term("rows", "int", (self.m, 1)), Term("cols", "int", (self.n,))]
        for _ in range(3):
            self.load()
        for _ in range(9):
            self.statement()

    @property
    def source(self):
        parameters = ", ".join(["ints", "floats", "dtypes", "out", "totals", *self.inputs, *self.scalars])
        head = [
            "@triton.jit",
            f"def program({parameters}, C: tl.constexpr, M: tl.constexpr, N: tl.constexpr):",
            "    pid, rows, cols = tl.program_id(0), tl.arange(0, M)[:, None], tl.arange(0, N)",
            *(f"    {name} += {MIDDLE}" for name in self.inputs),
        ]
        return "\n".join([*head, *self.lines, ""])

    def arguments(self):
        """New arrays, and the numbers, by name."""
        generator, size = np.random.default_rng(self.seed), (MAX_RECORDS, GRID, self.m, self.n)
        arrays = {"ints": np.zeros(size, "int64"), "floats": np.zeros(size), "dtypes": np.zeros(MAX_RECORDS, "int32")}
        arrays |= {"out": np.zeros(size, self.stored), "totals": np.zeros(16, "int32")}
        for name, dtype in self.inputs.items():
            small = generator.integers(-8, 9, 2 * MIDDLE)
            anything = generator.integers(-(2**63), 2**63, 2 * MIDDLE)
            mixed = np.where(generator.random(2 * MIDDLE) < 0.3, anything, small)
            arrays[name] = (small / 2 if "float" in dtype else mixed).astype(dtype)
        return arrays | self.scalars | {"C": self.constant, "M": self.m, "N": self.n}

    # ---- Parts

    def pick(self, choices):
        return self.random.choice(choices)

    def add(self, line):
        self.lines.append("    " * self.depth + line)

    def fresh(self, prefix="v"):
        self.count += 1
        return f"{prefix}{self.count}"

    @contextlib.contextmanager
    def block(self, header):
        self.add(header)
        pool, self.depth = list(self.pool), self.depth + 1
        yield
        self.pool, self.depth = pool, self.depth - 1

    def record(self, term):
        if len(self.records) < MAX_RECORDS:
            self.add(f"record(ints, floats, dtypes, {len(self.records)}, {term}, M, N)")
            self.records.append(term.text)

    def define(self, text, kind, shape, *, is_approximate=False):
        term = Term(self.fresh(), kind, tuple(shape))
        self.add(f"{term} = {text}")
        if is_approximate:
            self.approximate.add(len(self.records))
        if self.depth == 1 or self.random.random() < 0.3:
            self.record(term)
        if is_approximate:
            return term
        if kind == "float":
            self.add(f"{term} = tame({term})")
        self.pool.append(term)
        return term

    def tensor(self, *kinds, within=None):
        """A run-time value of one of these kinds, whose shape broadcasts to `within`."""
        fitting = [t for t in self.pool if within is None or np.broadcast_shapes(t.shape, within) == within]
        if alike := [term for term in fitting if term.kind in kinds]:
            return self.pick(alike + alike[-3:] * 2)
        term = self.pick(fitting)
        if "bool" in kinds:
            return Term(f"({term} > {self.pick((0, 1, 2))})", "bool", term.shape)
        return (
            Term(f"({term} % 4).to(tl.{self.pick(self.floats)})", "float", term.shape)
            if term.kind == "int"
            else (Term(f"{term}.to(tl.float32)", "float", term.shape))
        )

    def operand(self, *kinds, within=None):
        """A run-time value, an argument or a constant."""
        kind = self.pick(kinds)
        if self.random.random() < 0.65 or kind == "bool":
            return self.tensor(*kinds, within=within)
        if kind == "float":
            return Term(self.pick(("0.5", "-1.5", "2.0", "1.0" if self.for_interpreter else "factor")), "float")
        return Term(self.pick(("small", "large", "size", "C", "(C // 2)", "0", "1", "7", "100")), "int")

    def pair(self, *kinds):
        terms = [self.tensor(*kinds), self.operand(*kinds)]
        self.random.shuffle(terms)
        return terms

    def tile(self, *kinds):
        """A value of the full shape."""
        term = self.tensor(*kinds)
        zeros = f"tl.zeros((M, N), {term}.dtype)"
        full = (self.m, self.n)
        return term if term.shape == full else Term(f"tl.where(rows + cols >= 0, {term}, {zeros})", term.kind, full)

    def offsets(self):
        index = self.tensor("int")
        return self.pick(
            (
                Term("cols", "int", (self.n,)),
                Term("pid * N - cols", "int", (self.n,)),
                Term("rows * stride + cols", "int", (self.m, self.n)),
                Term("rows * stride + cols", "int", (self.m, self.n)),
                Term("(rows + pid) % size * N + cols + small", "int", (self.m, self.n)),
                Term("rows + cols.to(tl.int64) * stride", "int", (self.m, self.n)),
                Term("(cols - 5) // 2 - rows", "int", (self.m, self.n)),
                Term("pid - small", "int"),
                Term(f"{index}.to(tl.{self.pick(('int8', 'uint8'))})", "int", index.shape),
            )
        )

    def mask(self, shape):
        bounds = ["cols < size", "cols + small >= 0"] * (shape[-1:] == (self.n,))
        bounds += ["(rows < size) & (cols < size)"] * (shape == (self.m, self.n))
        return self.pick([*bounds, self.tensor("bool", within=shape)])

    def input(self):
        name = self.pick(list(self.inputs))
        return name, "float" if "float" in self.inputs[name] else "int"

    # ---- Statements

    def statement(self):
        simple = [self.arithmetic] * 4 + [self.bitwise, self.division, self.cast, self.load, self.reduction] * 2
        simple += [self.comparison, self.selection, self.scan, self.rearrangement, self.function, self.dot]
        simple += [self.store, self.atomic, self.helper]
        self.pick(simple + [self.loop, self.loop, self.branch, self.branch, self.walk] * (self.depth < 3))()

    def load(self):
        (name, kind), offsets = self.input(), self.offsets()
        other = self.pick(("0", "3", "1.5" if kind == "float" else "1"))
        options = self.pick(("", f", mask={self.mask(offsets.shape)}, other={other}"))
        pointer = self.pick((f"{name} + ({offsets})", f"({offsets}) + {name}", f"{name} - 3 + ({offsets}) + C"))
        self.define(f"tl.load({pointer}{options})", kind, offsets.shape)

    def store(self):
        value = self.tensor("float", "bool") if "int" in self.stored else self.tensor("float", "int", "bool")
        place = self.pick(("rows * N + cols", "cols * M + rows", "M * N - 1 - rows * N - cols"))
        self.count += 1
        start = f"({self.count % MAX_RECORDS} * {GRID} + pid) * M * N"
        self.add(f"tl.store(out + {start} + {place}, {value}, mask={self.mask((self.m, self.n))})")

    def atomic(self):
        value, (place, name) = self.tensor("int"), self.pick(list(enumerate(("add", "max", "xor", "or"))))
        pointer = f"totals + {4 * place} + ({value} & 3).to(tl.int32)"
        mask = f"{self.tensor('bool', within=value.shape)} | ({value} == 1)"
        self.add(f"tl.atomic_{name}({pointer}, {value}.to(tl.int32), mask={mask})")

    def arithmetic(self):
        x, y = self.pair(*self.pick((("int",), ("int", "float"), ("float",))))
        if self.random.random() < 0.15:
            x, y = self.tensor("bool"), self.tensor("int", "float")
        form = self.pick(("{} + {}", "{} - {}", "{} * {}", "-{} - {}", "tl.maximum({}, {})", "tl.minimum({}, {})"))
        form = form.lstrip("-") if x.kind == "bool" or x.text[0] in "(C0127" else form
        self.define(form.format(x, y), "float" if "float" in (x.kind, y.kind) else "int", joint(x, y))

    def bitwise(self):
        x, y = self.pair(*self.pick((("int",), ("bool",))))
        shifts = ["{} << ({} & 7)", "{} >> ({} & 7)"] * (x.kind == "int")
        x, y = (x, y) if x in self.pool else (y, x)
        form = self.pick(["{} & {}", "{} | {}", "{} ^ {}", "~{} & {}", *shifts])
        self.define(form.format(x, y), x.kind, joint(x, y))

    def division(self):
        x, y, symbol = self.tensor("int"), self.tensor("int"), self.pick(("//", "%"))
        signed = self.pick(("int8", "int16", "int32", "int64"))
        text, shape = self.pick(
            (
                (f"{x} {symbol} {self.pick(('C', 2, 7, 16))}", x.shape),
                (f"{x}.to(tl.{signed}) {symbol} {self.pick((-2, -5, 'stride', 'size'))}", x.shape),
                (f"{x} {symbol} divisor({y}.to({x}.dtype))", joint(x, y)),
                (f"{x}.to(tl.{signed}) {symbol} divisor({y}.to(tl.int32))", joint(x, y)),
                (f"tl.cdiv({x}, 8)", x.shape),
            )
        )
        self.define(text, "int", shape)

    def comparison(self):
        x, y = self.pair("int", "float")
        self.define(f"{x} {self.pick(('<', '<=', '==', '!=', '>', '>='))} {y}", "bool", joint(x, y))

    def selection(self):
        test, x, y = self.tensor("bool"), self.operand("int", "float"), self.operand("int", "float")
        self.define(f"tl.where({test}, {x}, {y})", "float" if "float" in (x.kind, y.kind) else "int", joint(test, x, y))

    def cast(self):
        x = self.tensor("int", "float", "bool")
        dtype = self.pick((*(d for d in INTEGERS if x.kind != "float" or d[0] == "i"), *self.floats, "int1"))
        self.define(
            f"{x}.to(tl.{dtype})", "bool" if dtype == "int1" else "float" if "float" in dtype else "int", x.shape
        )
        if x.kind == "float":
            self.define(f"({x}.to(tl.float32) + 8).to(tl.int32, bitcast=True)", "int", x.shape)

    def function(self):
        x, y = self.tensor("float"), self.tensor("float", "int")
        wide = f"{x}.to(tl.{self.pick(('float32', 'float64'))})"
        if self.random.random() < 0.4:
            form = self.pick(("tl.abs({})", "tl.ceil({} * 0.25)", "{} % 1.5", "tl.clamp({}, -1.0, 2.5)"))
            self.define(form.format(wide), "float", x.shape)
            return
        forms = ["tl.exp({})", "tl.sigmoid({})", "tl.log({} + 5)", "tl.sqrt({} + 4)", "tl.cos({})", "tl.erf({})"]
        text, shape = self.pick([(self.pick(forms).format(wide), x.shape), (f"{y} / (tl.abs({x}) + 3)", joint(x, y))])
        self.define(text, "float", shape, is_approximate=True)

    def summable(self):
        """A tile whose sums are exact."""
        x = self.tile("int", "float", "bool")
        return Term(f"{x}.to(tl.float32)", "float", x.shape) if x.kind == "float" else x

    def reduction(self):
        axis, integers, x = self.pick((0, 1, -1, None)), self.tile("int"), self.tile("int", "float")
        shape = {0: (self.n,), None: ()}.get(axis, (self.m, 1))
        options = f"{axis}, keep_dims={len(shape) == 2}"
        summed = self.summable()
        choices = [
            (f"tl.sum({summed}, {options})", "float" if summed.kind == "float" else "int"),
            (f"tl.{self.pick(('max', 'min'))}({x}, {options})", x.kind),
        ]
        if axis is not None:
            column = "[:, None]" * (len(shape) == 2)
            choices += [(f"tl.{self.pick(('argmax', 'argmin'))}({x}, {axis}){column}", "int")]
            choices += [(f"tl.reduce({integers}, {axis % 2}, either){column}", "int")]
            choices += [(f"tl.xor_sum({integers}, {axis % 2}){column}", "int")]
        self.define(*self.pick(choices), shape)

    def scan(self):
        axis, reverse, x = self.pick((0, 1)), self.pick((False, True)), self.summable()
        if self.random.random() < 0.3 and self.m * self.n <= 256:
            pair = ", ".join(f"{self.tile('int')}.to(tl.int32)" for _ in range(2))
            self.define(f"tl.associative_scan(({pair}), {axis}, compose, reverse={reverse})[1]", "int", x.shape)
        else:
            self.define(f"tl.cumsum({x}, {axis}, reverse={reverse})", x.kind.replace("bool", "int"), x.shape)

    def rearrangement(self):
        x, index = self.tile("int", "float"), self.tile("int")
        choices = (
            f"tl.reshape(tl.trans({x}), (M, N))",
            f"tl.flip({x}, 1)",
            f"tl.sort({x}, descending={self.pick((False, True))})",
            f"tl.gather({x}, {index}.to(tl.int32) & (N - 1), 1)",
            f"tl.split(tl.reshape(tl.join({x}, {x} * 2).permute(2, 0, 1), (M, N, 2)))[{self.pick((0, 1))}]",
        )
        self.define(self.pick(choices), x.kind, x.shape)

    def dot(self):
        if min(self.m, self.n) < 16:
            return self.arithmetic()
        dtypes = [dtype for dtype in self.floats if dtype != "float64"] + ["int8"] * (self.n >= 32)
        dtype = self.pick(dtypes)
        kind = "int" if dtype == "int8" else "float"
        name = self.pick([name for name, held in self.inputs.items() if ("float" in held) == (kind == "float")])
        places = self.pick(("cols[:, None] * stride + cols", "cols[:, None] + cols * N"))
        right = f"tl.load({name} + {places}, mask=cols[:, None] < size, other=0).to(tl.{dtype})"
        start = self.pick(("", f", {self.tile(kind)}.to(tl.{kind}32)")) + ", out_dtype=tl.int32" * (kind == "int")
        return self.define(f"tl.dot({self.tile(kind)}.to(tl.{dtype}), {right}{start})", kind, (self.m, self.n))

    def helper(self):
        x, (first, second) = self.tensor("int"), (self.fresh(), self.fresh())
        self.add(f"{first}, {second} = folded({x}, magnitude(pid - small){self.pick(('', ', C', ', STEP=5'))})")
        self.define(f"{first} + {second}", "int", x.shape)

    @contextlib.contextmanager
    def carried(self):
        """Yield a function that changes a variable, which is recorded afterwards."""
        start = self.pick((self.tensor("int", "float"), self.tile("int", "float"), self.tile("float")))
        variable = Term(self.fresh(), start.kind, start.shape)
        self.add(f"{variable} = {start}")
        self.pool.append(variable)

        def change():
            for _ in range(self.pick((0, 1, 2))):
                self.statement()
            text = f"({variable} {self.pick('+-*')} {self.tensor(start.kind, within=start.shape)}).to({variable}.dtype)"
            self.add(f"{variable} = {f'tame({text})' if start.kind == 'float' else text}")

        yield change
        self.record(variable)

    def counted(self, counter):
        ranges = ("range(3)", "range(small, 3)", "range(pid, 7, 3)", "range(4, small, -3)", "tl.static_range(2)")
        return self.block(f"for {counter} in {self.pick((*ranges, 'tl.range(0, size, 20, num_stages=2)'))}:")

    def loop(self):
        counter = self.fresh("i")
        with self.carried() as change:
            if self.random.random() < 0.25:
                self.add(f"{counter} = 1")
                with self.block(f"while {counter} < size and {counter} != small:"):
                    change()
                    self.add(f"{counter} = {counter} * 3 + pid")
            else:
                with self.counted(counter):
                    self.define(f"pid + {counter}", "int", ())
                    change()

    def branch(self):
        with self.carried() as change:
            test = self.tensor("bool", within=())
            with self.block(f"if {self.pick((test, f'not {test}', f'{test} or small > 1', 'pid == 1', 'C > 3'))}:"):
                change()
            if self.random.random() < 0.5:
                with self.block("else:"):
                    change()

    def walk(self):
        """A pointer that moves in a loop or a branch."""
        (name, kind), offsets, pointer, total = self.input(), self.offsets(), self.fresh("p"), self.fresh()
        self.add(f"{pointer} = {name} + ({offsets})")
        self.add(f"{total} = tl.load({pointer})")
        steps = ["N", "-16", "stride", "small", f"{self.tensor('int', within=offsets.shape)}.to(tl.int8)"]
        with self.counted(self.fresh("i")):
            with self.block("if pid == 0:") if self.random.random() < 0.3 else contextlib.nullcontext():
                self.add(f"{pointer} {self.pick(('+=', '-='))} {self.pick(steps)}")
            self.add(f"{total} += tl.load({pointer}, mask={self.mask(offsets.shape)}, other=1)")
        self.define(f"{total} - tl.load({pointer})", kind, offsets.shape)
