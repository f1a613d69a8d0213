"""One-line kernels that give any function, method or operator any operands, since a mutant reaches few such pairs."""

import builtins
import cmath
import math
import random

import kt
from generated.mutants.corpus import Case
from generated.mutants.mutations import (
    DTYPES,
    EXPRESSIONS,
    FUNCTIONS,
    LITERALS,
    STATEMENTS,
    filled,
    is_python,
    required,
    suitable,
)
from kt.transpiler.frontend.python_builtins import PLAIN, WITH_FRAME
from kt.transpiler.ops.registry import ATTRIBUTES, METHODS

KERNEL = """import cmath, dataclasses, math
import numpy as np
import kt
from kt import simt
TABLE, ARRAY, SETTINGS = [1, 2], np.ones(2), {{"a": 1}}
@dataclasses.dataclass(frozen=True)
class Pair:
    a: int
    b: int = 0
@kt.transpile({hints})
def kernel(v, m, n, x: float):
    r = 0
    {statements}
"""
SHAPES = [
    "()",
    "(1,)",
    "(8,)",
    "(8,)",
    "(5,)",
    "(256,)",
    "(8, 8)",
    "(8, 1)",
    "(1, 8)",
    "(16, 16)",
    "(3, 8)",
    "(2, 4, 8)",
]
ODDITIES = [
    *LITERALS,
    *"v; m; v.shape; m.shape; TABLE; ARRAY; SETTINGS; Pair; Pair(n); Pair(1, v); np.float32; np.int64(2)".split(";"),
    *"f'{n}'; (n, x); (v, v); {'a': n}; complex(x, x); v.slice(0, 0, n); m.tiled_view((8, 8)); v.astype".split(";"),
    *"lambda a, b: a + b; lambda a, b: v; range(n); slice(n); simt.shared(8, kt.int32); simt.local(2, x.dtype)".split(
        ";"
    ),
]
PYTHONS = sorted(
    f"{prefix}{function.__name__}"
    for function in (*PLAIN, *WITH_FRAME)
    for prefix, module in (("", builtins), ("math.", math), ("cmath.", cmath))
    if getattr(module, function.__name__, None) is function
)
MEMBERS = sorted({name for _, name in (*METHODS, *ATTRIBUTES) if name[0] != "_"} | set(dir(kt.float32)[-8:]))
VIEWS = ["m.tiled_view((8, 8))", "v.tiled_view(8)", "v.get_raw_memory()"]
VIEW_MEMBERS = "load store atomic_add num_tiles load_offset store_offset atomic_add_offset dtype tile_shape".split()


def misuse(seed):
    """Return the case that this number stands for."""
    draw = random.Random(seed)
    while not is_python((case := _Writer(draw).case()).text):
        pass
    return case


class _Writer:
    """Most operands of one kernel share a dtype and a shape, so that many calls get past their checks."""

    def __init__(self, draw):
        self.draw = draw
        self.block = draw.choice([None, None, 32, 128])
        self.dtype = draw.choice([*DTYPES, "float32", "int32", "float32", "int32"])
        self.shape = "()" if self.block and draw.random() < 0.7 else draw.choice(SHAPES)

    def case(self):
        draw = self.draw
        if draw.random() < 0.1:
            inner = f"r = {self.operand()}"
            statements = filled(draw.choice(STATEMENTS), draw, self.operand, S=inner, V="r")
        else:
            statements = f"r = {self.expression()}"
        use = draw.choice(["print(r)", "print(r)", "if n:\n  r = r + r\nprint(r)", "for _ in range(n):\n  print(r)"])
        hints = f"block={self.block}" if self.block else ""
        text = KERNEL.format(hints=hints, statements=f"{statements}\n{use}".replace("\n", "\n    "))
        stored = "float32" if self.dtype == "tfloat32" else self.dtype
        arguments = (f"v={stored}[64]", f"m={stored}[64,64]", "n=3")
        return Case(text, "kernel", arguments, draw.choice(["sm_80", "sm_90"]), draw.random() < 0.15)

    def expression(self):
        draw, kind = self.draw, self.draw.random()
        if kind < 0.5:
            name = draw.choice(list(FUNCTIONS))
            known = FUNCTIONS[name]
            texts = [self.argument(each.name) for each in known[: required(known)]]
            for each in known[required(known) :]:
                if each.kind is each.VAR_POSITIONAL:
                    texts.append(self.operand())
                elif each.kind in (each.KEYWORD_ONLY, each.POSITIONAL_OR_KEYWORD) and draw.random() < 0.25:
                    texts.append(f"{each.name}={self.argument(each.name)}")
            return f"{name}({', '.join(texts)})"
        if kind < 0.75:
            return filled(draw.choice(EXPRESSIONS), draw, self.operand)
        members = [f"{self.operand()}.{draw.choice(MEMBERS)}", f"{draw.choice(VIEWS)}.{draw.choice(VIEW_MEMBERS)}"]
        callee = draw.choice([*draw.choices(PYTHONS, k=3), *members])
        return f"{callee}({', '.join(self.operand() for _ in range(draw.choice([0, 1, 1, 1, 2, 2, 3])))})"

    def argument(self, name):
        fitting = {"array": "v", "index": "n", "indices": "kt.arange(8, dtype=kt.int32)", "shape": self.shape}
        found = fitting.get(name) or suitable(name, self.draw)
        return found if found and self.draw.random() < 0.8 else self.operand()

    def operand(self):
        draw, kind = self.draw, self.draw.random()
        if kind < 0.2:
            return f"({draw.choice(ODDITIES).strip()})"
        if kind < 0.35:
            return draw.choice(["n", "x", "(0)", "(1)", "(2)", "(-1)", "(0.5)", "(True)"])
        dtype = f"kt.{self.dtype if draw.random() < 0.85 else draw.choice(DTYPES)}"
        shape = self.shape if draw.random() < 0.85 else draw.choice(SHAPES)
        if shape == "()":
            return f"{dtype}({draw.choice(['n', 'x', '3'])})"
        loaded = f"kt.load(v, 0, math.prod({shape})).reshape({shape}).astype({dtype})"
        return draw.choice([loaded, loaded, f"kt.full({shape}, n, {dtype})"])
