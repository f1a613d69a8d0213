"""Wrong programs get the right kind of error, on the right line, in the user's terms."""

import textwrap

import numpy as np
import pytest

import kt
from support import refused

from .modules import import_text

KERNEL = """\
# The statement under test follows the tiles.
import kt

def forever(n):
    return forever(n + 1)  # <-

def pair(a, b):
    return a, b

@kt.transpile
def kernel(x, ints, source: kt.In, n):
    t = kt.load(x, (0, 0), (4, 8))
    i = kt.load(ints, 0, 8)
{}
"""
TYPE, VALUE, SYNTAX = kt.TileTypeError, kt.TileValueError, kt.TileSyntaxError
TYPE_OR_VALUE = TYPE, VALUE
NAME = SYNTAX, TYPE

# The statements, the error, and a pattern for its message. Where there are several lines, `# <-` marks the faulty one.
ARITHMETIC = [
    ("t + kt.zeros((4, 4), kt.float32)", TYPE, r"4, 8.*4, 4"),
    ("i.astype(kt.int8) < 300", TYPE_OR_VALUE, "300"),
    ("i & 0xFFFFFFFF", TYPE_OR_VALUE, "int32"),
    ("i.astype(kt.uint32) + -1", TYPE_OR_VALUE, "uint32"),
    ("i + 2**64", TYPE_OR_VALUE, None),
    ("1 // 0", TYPE_OR_VALUE, "zero"),
    ("1.0 / 0", TYPE_OR_VALUE, "zero"),
    ("t & t", TYPE, "float32"),
    ("t << 1", TYPE, "float32"),
    ("~t", TYPE, "float32"),
    ("kt.cdiv(t, 2.0)", TYPE, "float"),
    ("t + None", TYPE, "None"),
    ("t + 'text'", TYPE, None),
    ("x + 1", TYPE, "array"),
    ("t.astype(kt.tfloat32) * 2", TYPE, "tfloat32"),
    ("t.astype(kt.float8_e4m3fn) + t", TYPE, "float8_e4m3fn"),
    ("t.astype('nonsense')", TYPE, "dtype"),
    ("t.astype(kt.int32, rounding_mode=kt.RoundingMode.RM)", TYPE_OR_VALUE, "round"),
    ("kt.exp(t, rounding_mode=kt.RoundingMode.RZ)", TYPE_OR_VALUE, "RZ"),
    ("kt.add(t, t, rounding_mode=kt.RoundingMode.APPROX)", TYPE_OR_VALUE, "APPROX"),
    ("kt.where(t > 0, t, kt.zeros((3,), kt.float32))", TYPE, "3"),
]
SHAPES = [
    ("kt.zeros((n, 4), kt.float32)", TYPE, "constant|compile"),
    ("kt.zeros((0, 4), kt.float32)", TYPE_OR_VALUE, "0"),
    ("kt.zeros((-2,), kt.float32)", TYPE_OR_VALUE, "-2"),
    ("kt.zeros((2.5,), kt.float32)", TYPE, None),
    ("kt.store(x, (0, 0), kt.zeros((2**15, 2**15), kt.float32))", kt.CompileError, r"\d"),
    ("kt.arange(n, dtype=kt.int32)", TYPE, "constant|compile"),
    ("kt.full((4,), t, kt.float32)", TYPE, None),
    ("t.reshape((5, 5))", TYPE_OR_VALUE, "5, 5"),
    ("t.reshape((-1, -1))", TYPE_OR_VALUE, "-1"),
    ("t.item()", TYPE, None),
    ("kt.broadcast_to(t, (8, 8))", TYPE, "8, 8"),
    ("kt.permute(t, (0, 0))", TYPE_OR_VALUE, None),
    ("kt.permute(t, (0, 1, 2))", TYPE_OR_VALUE, None),
    ("kt.transpose(t[None])", TYPE_OR_VALUE, "ax"),
    ("kt.expand_dims(t, 5)", TYPE_OR_VALUE, "5"),
    ("t[:, :, :]", TYPE_OR_VALUE, None),
    ("kt.sum(t, 2)", TYPE_OR_VALUE, "2"),
    ("kt.sum(t, (0, 0))", TYPE_OR_VALUE, None),
    ("kt.sum(t, n)", TYPE, "constant|compile"),
    ("kt.max(t.astype(kt.tfloat32))", TYPE, "tfloat32"),
    ("kt.bid(3)", TYPE_OR_VALUE, "3"),
    ("x.shape[2]", TYPE_OR_VALUE, "2"),
]
MEMORY = [
    ("kt.load(x, (0,), (4, 8))", TYPE, "ind"),
    ("kt.load(x, (0, 0), (4,))", TYPE, "shape"),
    ("kt.load(x, (0.5, 0), (4, 8))", TYPE, None),
    ("kt.load(ints, i, 8)", TYPE, None),
    ("kt.load(t, (0, 0), (4, 8))", TYPE, "array"),
    ("kt.load(x, (0, 0), (4, 8), order=(0, 0))", TYPE_OR_VALUE, "order"),
    ("kt.load(x, (0, 0), (4, 8), order='Z')", TYPE_OR_VALUE, "order"),
    ("kt.load(x, (0, 0), (4, 8), latency=11)", TYPE_OR_VALUE, "latency"),
    ("kt.load(x, (0, 0), (4, 8), padding_mode=0)", TYPE, "padding_mode"),
    ("kt.load(ints, 0, 8, padding_mode=kt.PaddingMode.NEG_INF)", TYPE_OR_VALUE, "int32"),
    ("kt.load(ints, 0, 8, padding_mode=kt.PaddingMode.NAN)", TYPE_OR_VALUE, "int32"),
    ("kt.store(x, (0, 0), i)", TYPE, None),
    ("kt.store(source, (0, 0), t)", TYPE, "source"),
    ("kt.scatter(source, (i, i), 0.0)", TYPE, "source"),
    ("kt.gather(x, i)", TYPE, "ind"),
    ("kt.gather(ints, t)", TYPE, "float32"),
    ("kt.gather(ints, i, mask=t > 0)", TYPE, "mask"),
    ("kt.gather(ints, i, mask=i)", TYPE, "mask"),
    ("kt.scatter(x, (i, i), t)", TYPE, None),
]
PYTHON = [
    ("y = undefined + 1", NAME, "undefined"),
    ("kt.nope.bid(0)", NAME, "nope"),
    ("t.nope", TYPE, "nope"),
    ("t(1)", TYPE, None),
    ("a, b = 1, 2, 3", TYPE_OR_VALUE, "3"),
    ("a, b = n", TYPE, None),
    ("pair(1)", TYPE, r"\bb\b"),
    ("pair(1, 2, c=3)", TYPE, r"\bc\b"),
    ("kt.load(x, (0, 0), (4, 8), paddding_mode=None)", TYPE, "paddding_mode"),
    ("open('file')", kt.CompileError, "open"),
    ("forever(0)", kt.TileRecursionError, None),
    ("return t", (TYPE, SYNTAX), "return"),
    ("class Inner: pass", SYNTAX, "class"),
    ("if t > 0: pass", TYPE, None),
    ("if kt.sum(i, keepdims=True): pass", TYPE, None),
    ("while i > 0: pass", TYPE, None),
    ("y = (i > 0) and (i < 5)", TYPE, None),
    ("for j in range(2.5): pass", TYPE, None),
    ("for j in range(i): pass", TYPE, None),
    ("for j in range(kt.uint64(n)): pass", TYPE, "int64"),
    ("ord(n)", TYPE, "one character"),
    ("n.bit_length()", TYPE, "constant"),
    ("for j in range(0, 4, 0): pass", TYPE_OR_VALUE, "step"),
    ("for j in range(n): pass\nkt.store(ints, 0, j)  # <-", NAME, r"\bj\b"),
    ("for j in range(n):\n    inner = j\nkt.store(ints, 0, inner)  # <-", NAME, "inner"),
    ("if n > 0:\n    maybe = 1\nkt.store(ints, 0, maybe)  # <-", NAME, "maybe"),
    ("kt.store(ints, 0, pair)  # <-\npair = 1", NAME, "pair"),
    # A failed merge may be cited where it happens or where its result is used.
    ("if n > 0:  # <-\n    t = kt.zeros((2, 2), kt.float32)  # <-\nkt.store(x, (0, 0), t)  # <-", TYPE, r"\bt\b"),
    ("for j in range(n):  # <-\n    i = i * 0.5  # <-\nkt.store(x, (0, 0), i[None])  # <-", TYPE, r"\bi\b"),
    ("y = (\n    t\n    + kt.exp(\n        missing  # <-\n    )\n)", NAME, "missing"),
]
PARTS = [
    ("t[4]", VALUE, "4"),
    ("t[2:2]", VALUE, "empty"),
    ("t[:n]", TYPE, "constant"),
    ("t[i]", TYPE, "scalar"),
    ("t[0] = 1", TYPE, "immutable"),
    ("kt.extract(t, (2, 0), (2, 8))", VALUE, "2"),
    ("kt.extract(t, (0, 0), (3, 8))", TYPE, "whole subtiles"),
    ("kt.insert(i, 0, t[0])", TYPE, "int32"),
    ("kt.cat((t, t.T), 0)", TYPE, r"8, 4"),
    ("kt.cat((t[0], i), 0)", TYPE, "int32"),
    ("kt.astile(((1, 2), (3,)), dtype=kt.int32)", TYPE, "length"),
    ("kt.bitcast(t, kt.int16)", TYPE, "width"),
    ("kt.pack_to_bytes(t > 0)", TYPE, "bool"),
    ("kt.unpack_from_bytes(i[:3].astype(kt.uint8), kt.int16)", TYPE, "24 bits"),
    ("t.astype(kt.float8_e8m0fnu, rounding_mode=kt.RoundingMode.RM)", VALUE, "RM"),
    ("kt.wrapping_add(1, 2)", TYPE, "dtype"),
    ("i ** -1", TYPE, "negative"),
    ("kt.mma_scaled(t, t, t.T, t.T, t)", TYPE, "float32"),
    ("kt.scan((t, t), 0, pair, 0)", TYPE, "identity"),
    ("kt.scan(t, 0, pair, 0)", TYPE, "return"),
    ("kt.scan(i, 0, lambda a, b: a / b, 0)", TYPE, "int32"),
    ("kt.reduce(i, 0, lambda a, b: a + ints[b], 0)", SYNTAX, "memory"),
    ("kt.topk(t, 9)", VALUE, "9"),
]
ACCESSES = [
    ("x[0]", TYPE, "each axis"),
    ("x[::2]", VALUE, "step"),
    ("source[0, 0] = 1", TYPE, "source"),
    ("kt.store(source[1:], (0, 0), t)", TYPE, "read-only"),
    ("source.get_raw_memory().store_offset(0, 1)", TYPE, "read-only"),
    ("x.slice(0, 5, 2)", VALUE, "start"),
    ("x.tiled_view((4, 8), traversal_steps=(0, 1))", VALUE, "positive"),
    ("kt.load_advanced_indexing(x, (i, i))", TYPE, "Slice"),
    ("kt.Array.from_foreign(n, (1,), (1,))", TYPE, "pointer"),
    ("kt.atomic_or(x, (0, 0), 1)", TYPE, "integers"),
    ("kt.atomic_add(ints, i, 0.5)", TYPE, "int32"),
    ("kt.atomic_add(source, (0, 0), 1)", TYPE, "source"),
    ("kt.atomic_add(ints, i, 1, memory_order=kt.MemoryOrder.WEAK)", VALUE, "WEAK"),
    ("kt.load(ints, 0, 8, memory_order=kt.MemoryOrder.ACQUIRE)", VALUE, "scope"),
    ("kt.store(ints, 0, i, memory_scope=kt.MemoryScope.SYS)", VALUE, "WEAK"),
    ("kt.assume_divisible_by(10, 4)", VALUE, "10"),
    ("kt.multicast_store(x, (0, 0), t)", kt.TileUnsupportedFeatureError, "multicast"),
]
COMPILE_TIME = [
    ("kt.static_assert(t.shape[0] == 8, f'got {t.shape}')", kt.TileStaticAssertionError, r"got \(4, 8\)"),
    ("assert t.ndim == 1", kt.TileStaticAssertionError, "t.ndim == 1"),
    ("kt.static_assert(n > 0)", TYPE, "constant"),
    ("kt.static_eval({}['key'])", kt.TileStaticEvalError, "KeyError"),
    ("kt.static_eval(1 if n else 2)", kt.TileStaticEvalError, "not known"),
    ("for j in kt.static_iter(range(10**9)): pass", VALUE, "1,000"),
    ("for j in (1, 2):\n    if n > j:\n        break  # <-", SYNTAX, "unrolled"),
    ("kt.ensure_constant((1, n))", TYPE, "constant"),
    ("[j for j in range(n)]", TYPE, "constant"),
    ("raise ValueError()", SYNTAX, "raise"),
    ("del t\nkt.sum(t)  # <-", TYPE, "deleted"),
    ("with t: pass", TYPE, "contextmanager"),
    ("print(x)", TYPE, "printed"),
    ("kt.printf('%d %d', n)", TYPE, "2 conversions"),
    ("kt.printf('%d', t)", TYPE, "integers"),
    ("assert n > 0, f'{n}'", TYPE, "constant"),
]
# To accept these, a kernel would have to mean something else than Python does.
UNLIKE_PYTHON = [
    ("a = [1]\nb = a\nb += [2]  # <-", TYPE, "immutable"),
    ("def grow(a):\n    a += [2]  # <-\ngrow(b := [1])", TYPE, "immutable"),
    ("a = b = [1]\nif n:\n    a = b = [2]\na += [3]  # <-", TYPE, "immutable"),
    ("a, b = [1], [1]\nif n > 5:\n    pass\nelse:\n    b = a\na += [3]  # <-", TYPE, "immutable"),
    ("def make():\n    a = [1]\n    return a, lambda: len(a)\nb, size = make()\nb += [2]  # <-", TYPE, "immutable"),
    ("a = [1]\nfor item in a:\n    a += [2]  # <-", TYPE, "immutable"),
    ("a = [1]\ndef size(items=a):\n    return len(items)\na += [2]  # <-", TYPE, "immutable"),
    ("assert n, kt.store(x, (0, 0), t)", TYPE, "cannot have an effect"),
    ("a = [1]\nkt.static_eval(a.append(2))  # <-", kt.TileStaticEvalError, "immutable"),
    ("kt.static_eval(y := 1)", SYNTAX, "assign"),
    ("kt.static_eval(kt.bid(0) == 0)", SYNTAX, "in a kernel"),
    ("later = (n * k for k in (1, 2))", SYNTAX, "generator"),
    ("x[[0, 1]]", TYPE, "list"),
    ("x[[0, 1]] = 1", TYPE, "list"),
    ("(n, 1) is (n, 1)", TYPE, "run-time"),
    ("f'{n}' == '3'", TYPE, "compare"),
    ("not range(n)", TYPE, "constant"),
    ("print(lambda: 0)", TYPE, "printed"),
    ("{(1, {}): 2}", TYPE, "key"),
    ("{1: 2}.get(3, default=4)", TYPE, "default"),
    ("while True:\n    f = lambda v=n + 1: v\n    if n: break\nf()  # <-", TYPE, "made inside"),
    ("if n > 0 and (y := n):\n    pass\nprint(y)  # <-", TYPE, "every path"),
    ("match i:\n    case 0: pass  # <-", TYPE, "scalar"),
    ("match n:\n    case {'a': 1}: pass  # <-", SYNTAX, "mapping"),
    ("match n, n:\n    case (0, a) | (a, 0): pass  # <-", TYPE, "capture"),
    ("match n:\n    case pair(): pass  # <-", TYPE, "class"),
]
CASES = ARITHMETIC + SHAPES + MEMORY + PYTHON + UNLIKE_PYTHON + PARTS + ACCESSES + COMPILE_TIME


def compile_statements(statements, folder):
    marked = statements if "# <-" in statements else f"{statements}  # <-"
    module = import_text(folder / "wrong.py", KERNEL.format(textwrap.indent(marked, "    ")))
    return module.kernel.emit(np.zeros((8, 8), np.float32), np.zeros(8, np.int32), np.zeros((8, 8), np.float32), 3)


def test_the_kernel_itself_is_right(tmp_path):
    assert "__global__" in compile_statements("kt.store(x, (0, 0), t + i)", tmp_path)


@pytest.mark.parametrize("statements, error, pattern", CASES, ids=[case[0] for case in CASES])
def test_refusal(statements, error, pattern, tmp_path):
    with refused(error, pattern):
        compile_statements(statements, tmp_path)


def test_the_underline_counts_characters(tmp_path):
    with refused() as caught:
        compile_statements("größe = 1; y = größe + missing * 2", tmp_path)
    place = caught.value.loc
    assert place.text[place.column : place.end_column] == "missing"


def test_a_kernel_cannot_promise_a_result():
    with pytest.raises(kt.Error, match="return"):

        @kt.transpile
        def kernel(out) -> float:
            kt.store(out, 0, 1.0)

        kernel.emit(np.zeros(1, np.float32))
