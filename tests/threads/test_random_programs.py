"""Random thread kernels against Python itself. They test what range analysis and inlining take for granted."""

import random
import runpy

import numpy as np
import pytest

import kt
from support import assert_equal, small_integers

LENGTH, THREADS, PARTS = 32, 32, 4
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")


class Writer:
    """Every variable stays within [-8, 8), so each subscript is valid and nothing wraps."""

    def __init__(self, seed):
        self.pick = random.Random(seed).choice

    def term(self, names):
        return self.pick([*names, *names, str(self.pick(range(-3, 6)))])

    def read(self, names):
        return f"x[i, {self.term(names)} {self.pick('+-')} {self.pick(range(4))}]"

    def test(self, names, depth=1):
        simple = f"{self.pick([*names, self.read(names)])} {self.pick(COMPARISONS)} {self.term(names)}"
        if not depth:
            return simple
        other = self.test(names, depth - 1)
        return self.pick([simple, f"not {simple}", f"({simple} and {other})", f"({simple} or {other})"])

    def value(self, names):
        a, b = self.term(names), self.term(names)
        chosen = f"({self.read(names)} if {self.test(names, 0)} else {b})"
        return self.pick([a, f"({a} + {b}) % 8", f"{a} // 2", f"max({a} - 1, -8)", f"peek(x, i, {a})", chosen])

    def block(self, names, depth, in_loop=False):
        lines = []
        for _ in range(self.pick([2, 3])):
            kind = self.pick(["set", "add", "add", "write", *["if", "if", "for", "while", "leave"] * (depth > 0)])
            if kind == "set":
                lines.append(f"{self.pick('abc')} = {self.value(names)}")
            elif kind == "add":
                lines.append(f"out[i] = (out[i] * 3 + {self.read(names)} - {self.value(names)}) % 10007")
            elif kind == "write":
                lines.append(f"{self.read(names)} = {self.value(names)}")
            elif kind == "leave":
                lines += [
                    f"if {self.test(names)}:",
                    "    " + self.pick(["break", "continue"] if in_loop else ["return"]),
                ]
            else:
                lines += self.compound(kind, names, depth, in_loop)
        return lines

    def compound(self, kind, names, depth, in_loop):
        counter = f"k{depth}"
        if kind == "if":
            sides = [[f"    {line}" for line in self.block(names, depth - 1, in_loop)] for _ in range(2)]
            return [f"if {self.test(names)}:", *sides[0], "else:", *sides[1]]
        body = [f"    {line}" for line in self.block([*names, counter], depth - 1, True)]
        if kind == "for":
            return [f"for {counter} in range({self.term(names)}, {self.term(names)}, {self.pick([1, 3, -2])}):", *body]
        step = [f"while {counter} > {self.pick(range(-4, 2))}:", f"    {counter} -= {self.pick([1, 2])}"]
        return [f"{counter} = {self.term(names)}", *step, *body]

    def source(self):
        parts = []
        for number in range(PARTS):
            lines = ["a, b, c = i % 8, i // 4 - 3, 3", *self.block(["a", "b", "c"], 3)]
            parts += [f"def part{number}(x, out, i):", *(f"    {line}" for line in lines)]
        calls = [f"    part{number}(x, out, i)" for number in range(PARTS)]
        return "\n".join(
            [
                *["from kt import simt", "def peek(x, i, k):", "    return x[i, k]", *parts],
                *["def thread(x, out, i):", *calls, "def kernel(x, out):", "    thread(x, out, simt.index())", ""],
            ]
        )


@pytest.mark.parametrize("seed", range(4))
def test_a_random_kernel_agrees_with_python(seed, tmp_path):
    path = tmp_path / "program.py"
    path.write_text(Writer(seed).source())
    program = runpy.run_path(str(path))
    x, out = small_integers((THREADS, LENGTH), "int32", seed, limit=7), np.zeros(THREADS, "int32")
    expected = x.copy(), out.copy()
    for i in range(THREADS):
        program["thread"](*expected, i)
    kt.transpile(block=THREADS)(program["kernel"])[1](x, out)
    assert_equal(x, expected[0])
    assert_equal(out, expected[1])
