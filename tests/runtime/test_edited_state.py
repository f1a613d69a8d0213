"""State that a compilation read, and that is then edited in place, gives the new result at the next launch."""

import functools
import importlib.util
import sys
import types

import numpy as np
import pytest

import kt
from kt._cache import programs
from kt.runtime.launch.codegen import GuardBuilder
from kt.transpiler.frontend import copies
from language.modules import import_text

pytestmark = pytest.mark.filterwarnings("ignore:each launch of")

HEAD = """\
import argparse, array, collections, copy, ctypes, dataclasses, enum, fractions, functools, hashlib, io, itertools
import contextvars, logging, operator, os, random, sys, types, typing, weakref
import ml_dtypes, numpy as np
import kt
frozen = dataclasses.dataclass(frozen=True)
class Box:
    def __init__(self, n): self.n = n
ARGUMENT = None
@kt.transpile(block=1)
def kernel(out, given: kt.Constant):
    out[0] = float(value(out, given))
"""
VALUE = "\ndef value(out, given):\n    return {}\n"  # apart from the kernel, so that the cases share their C++
TORCH = "import torch\n"
BIG = "K = np.ones(1 << 20, np.int32)"

# The text above the kernel; what `static_eval` evaluates, which is 1; and a statement after which it is 2.
STORED = {
    "an array": ("K = np.array([1, 5])", "int(K[0])", "K[0] = 2"),
    "an array's sum": ("K = np.array([0, 1])", "K.sum()", "K[0] += 1"),
    "an array's shape": ("K = np.zeros((1, 2))", "K.shape[0]", "K.resize((2, 1))"),
    "an array's length": ("K = np.zeros(1)", "len(K)", "K.resize(2, refcheck=False)"),
    "a view, through its base": ("B = np.ones((3, 4), int)\nK = B.T[::-2]", "K[0, 1]", "B[1, 3] = 2"),
    "an array's base": ("B = np.ones(2, int)\nK = B[:1]", "K.base[1]", "B[1] = 2"),
    "an array's flags": ("K = np.ones(1)", "2 - K.flags.writeable", "K.flags.writeable = False"),
    "an array beside fields with the names of its attributes": (
        "@dataclasses.dataclass\nclass C:\n    base: int = 1\n    flags: int = 0\n    storage: int = 0\n"
        "K, T = C(), np.ones(1)",
        *("T[0] * K.base", "T[0] = 2"),
    ),
    "a read-only view": ("B = np.ones(1, int)\nK = np.broadcast_to(B, (3,))", "K[2]", "B[0] = 2"),
    "an array with no axes": ("K = np.array(1)", "int(K)", "K[...] = 2"),
    "the sign of a zero": ("K = np.zeros(1)", "1 + int(np.signbit(K[0]))", "K[0] = -0.0"),
    "an array with a NaN": ("K = np.array([1, np.nan])", "int(K[0])", "K[0] = 2"),
    "an array of bfloat16": ("K = np.ones(2, ml_dtypes.bfloat16)", "int(K[0])", "K[0] = 2"),
    "an array of records": ("K = np.ones(2, [('a', 'i4')])", "K['a'][0]", "K['a'] = 2"),
    "a tensor": (TORCH + "K = torch.ones(2)", "int(K[0])", "K[0] = 2"),
    "a parameter's data": (TORCH + "K = torch.nn.Parameter(torch.ones(2))", "int(K[0].item())", "K.data.add_(1)"),
    "a tensor, through NumPy": (TORCH + "K = torch.ones(4, 2).T[:, 1:]", "int(K[1, 2])", "K.numpy()[1, 2] = 2"),
    "a tensor's shape": (TORCH + "K = torch.zeros(1, 2, dtype=torch.bfloat16)", "K.shape[0]", "K.t_()"),
    "a tensor's gradient": (TORCH + "K = torch.ones(1)\nK.grad = K + 0", "K.grad.item()", "K.grad += 1"),
    "a tensor's storage": (TORCH + "K = torch.ones(2)", "int(K[0])", "K.data = K + 1"),
    "a list": ("K = [1]", "sum(K)", "K.append(1)"),
    "a dict": ("K = {'a': 1}", "K.get('b', 1)", "K['b'] = 2"),
    "a key that stays equal": ("K = {1: 0}", "len(str(*K)) // 2 + 1", "K.clear(); K[1.0] = 0"),
    "a key's attribute": ("B = Box(1)\nK = {B: 0}", "sum(b.n for b in K)", "B.n = 2"),
    "an ordered dict": ("K = collections.OrderedDict({1: 0, 2: 0})", "next(iter(K))", "K.move_to_end(1)"),
    "a counter": ("K = collections.Counter('a')", "K['a']", "K.update('a')"),
    "a set": ("K = {1}", "max(K)", "K.add(2)"),
    "a frozen set's member": ("B = Box(1)\nK = frozenset([B])", "sum(b.n for b in K)", "B.n = 2"),
    "a deque": ("K = collections.deque([1, 2])", "K[0]", "K.rotate()"),
    "a bytearray": ("K = bytearray(1)", "len(K)", "K.append(0)"),
    "an array.array": ("K = array.array('i', [1])", "K[0]", "K[0] = 2"),
    "a memoryview": ("B = bytearray([1])\nK = memoryview(B)", "K[0]", "B[0] = 2"),
    "nested containers": ("K = {'a': [(np.array([1]),)]}", "K['a'][0][0][0]", "K['a'][0][0][0] = 2"),
    "an attribute": ("K = Box(np.array([1]))", "K.n[0]", "K.n[0] = 2"),
    "a namespace": ("K = types.SimpleNamespace(n={1})", "max(K.n)", "K.n.add(2)"),
    "a slot": ("class C:\n    __slots__ = ('n',)\nK = C()\nK.n = [1]", "K.n[0]", "K.n[0] = 2"),
    "a shadowed class attribute": ("class C:\n    n = 1\nK = C()", "K.n", "K.n = 2"),
    "a subclass's new attribute": ("class A:\n    n = 1\nclass B(A): pass\nK = B()", "K.n", "B.n = 2"),
    "a new special method": ("K = Box(0)", "1 + (not K)", "Box.__bool__ = lambda self: False"),
    "a list's own attribute": ("class L(list): pass\nK = L()\nK.n = 1", "K.n", "K.n = 2"),
    "a function's attribute": ("def f(): return f.n\nf.n = 1", "f()", "f.n = 2"),
    "a helper's global": ("K = np.array([1])\ndef f(): return K[0]", "f()", "K[0] = 2"),
    "a helper's default": ("K = np.array([1])\ndef f(k=K): return k[0]", "f()", "K[0] = 2"),
    "a helper's argument": ("K = Box(1)\ndef g(b): return b.n\ndef f(b): return g(b)", "f(K)", "K.n = 2"),
    "a method's argument": ("class C:\n    def f(self, b): return b.n\nc, K = C(), Box(1)", "c.f(K)", "K.n = 2"),
    "a pattern": ("K = Box(1)\ndef f(b):\n    match b:\n        case Box(n=v): return v", "f(K)", "K.n = 2"),
    "a closure": ("K = np.array([1])\nf = (lambda k: lambda: k[0])(K)", "f()", "K[0] = 2"),
    "a method": ("class C(Box):\n    def f(self): return self.n[0]\nK = C(bytearray([1]))", "K.f()", "K.n[0] = 2"),
    "a bound method": ("class C(Box):\n    def f(self): return self.n\nK = C(1)\nf = K.f", "f()", "K.n = 2"),
    "an overridden method": (
        "class A(Box):\n    def f(self): return self.n\nclass B(A):\n    def f(self): return super().f()\nK = B(1)",
        *("K.f()", "K.n = 2"),
    ),
    "a property that makes an array": (
        "T = [1]\nclass C:\n    @property\n    def p(self): return np.array(T)\nK = C()",
        *("K.p[0]", "T[0] = 2"),
    ),
    "a fallback for attributes": ("class C:\n    def __getattr__(self, _): return 1\nK = C()", "K.n", "K.n = 2"),
    "a format string": ("K = Box(1)", "int('{0.n}'.format(K))", "K.n = 2"),
    "an enum's value": ("class E(enum.Enum):\n    A = [1]", "E.A.value[0]", "E.A.value[0] = 2"),
    "a named tuple's method": (
        "T = [1]\nclass P(typing.NamedTuple):\n    a: int\n    def f(self): return T[self.a]\nK = P(0)",
        *("K.f() + K.a", "T[0] = 2"),
    ),
    "a field's factory": (
        "T = [1]\n@frozen\nclass C:\n    a: int = dataclasses.field(default_factory=lambda: T[0])",
        *("C().a", "T[0] = 2"),
    ),
    "a constructor that a method calls": (
        "T = [1]\nclass C:\n    def __init__(self): self.n = T[0]\n"
        "    @classmethod\n    def f(cls): return cls()\nK = C()",
        *("K.f().n", "T[0] = 2"),
    ),
    "a partial function": ("K = np.array([1])\nf = functools.partial(sum, K)", "f()", "K[0] = 2"),
    "a constant function": ("K = np.array([1])\ndef ARGUMENT(): return K[0]", "given()", "K[0] = 2"),
    "a constant's table": (
        "@frozen\nclass C:\n    def __post_init__(self): object.__setattr__(self, 't', np.array([1]))\nARGUMENT = C()",
        *("given.t[0]", "ARGUMENT.t[0] = 2"),
    ),
}
# Each process translates these for itself.
UNSTORED = {
    "a large array": (BIG, "int(K[7])", "K[7] = 2"),
    "a large array and a run-time value": (BIG, "int(K[out.ndim]) * (out[0] * 2).dtype.bitwidth // 64", "K[1] = 2"),
    "a large array that comes back": (BIG, "(K,)[0]).size // (1 << 20", "K.resize(1 << 21, refcheck=False)"),
    "a large array's copy": (BIG, "K[:1].copy().tolist())[0] * (1", "K[0] = 2"),
    "an array of objects": ("K = np.array([Box(1)])", "K[0].n", "K[0].n = 2"),
    "a mask": ("K = np.ma.array([1, 1], mask=[0, 1])", "K.sum()", "K.mask[1] = False"),
    "a record of an array": ("B = np.ones(2, [('a', 'i4')])\nK = B[0]", "K['a']", "B['a'] = 2"),
    "an array's method": ("K = np.array([1])\nf = K.sum", "f()", "K[0] = 2"),
    "a vectorised function": ("K = [1]\nf = np.vectorize(lambda i: K[i])", "int(f(0))", "K[0] = 2"),
    "a tensor with no memory": (TORCH + "K = torch.empty(1, device='meta')", "len(K)", "K.resize_(2)"),
    "a layer's weight": (
        TORCH + "K = torch.nn.Linear(1, 1, bias=False).requires_grad_(False)\nK.weight.fill_(1)",
        *("int(sum(K.parameters()))", "K.weight.data.add_(1)"),
    ),
    "kt's own array": (
        "K = kt.to_device(np.ones(1, np.int32))\n@kt.transpile(block=1)\ndef bump(x):\n    x[0] += 1",
        *("int(K.numpy()[0])", "bump[1](K)"),
    ),
    "a read-only dict": ("B = {'a': 1}\nK = types.MappingProxyType(B)", "K['a']", "B['a'] = 2"),
    "a dict's values": ("B = {'a': 1}\nK = B.values()", "sum(K)", "B['a'] = 2"),
    "a dict's method": ("K = {'a': 1}\nf = K.get", "f('a')", "K['a'] = 2"),
    "a chain of dicts": ("B = {'a': 1}\nK = collections.ChainMap({}, B)", "K['a']", "B['a'] = 2"),
    "parsed arguments": ("K = argparse.Namespace(n=1)", "K.n", "K.n = 2"),
    "a C structure": ("K = (ctypes.c_int * 1)(1)", "K[0]", "K[0] = 2"),
    "text in memory": ("K = io.StringIO('1')", "int(K.getvalue())", "K.write('2')"),
    "a weak reference": ("B = Box(1)\nK = weakref.ref(B)", "K().n", "B.n = 2"),
    "an attribute by a computed name": ("K = Box(1)\nNAME = 'N'", "getattr(K, NAME.lower())", "K.n = 2"),
    "an attribute that appears": ("K = Box(1)", "getattr(K, 'm', 1)", "K.m = 2"),
    "an attribute's getter": ("K = Box(1)\nf = operator.attrgetter('n')", "f(K)", "K.n = 2"),
    "a function's attribute by its name": ("def f(): pass\nf.t, NAME = [1], 't'", "getattr(f, NAME)[0]", "f.t[0] = 2"),
    "an array beside `eval`": ("K = np.ones(1)\ndef f(): return K[0] * eval('1')", "f()", "K[0] = 2"),
    "the last of many objects": ("K = [Box([1]) for _ in range(6000)]", "max(b.n[0] for b in K)", "K[-1].n[0] = 2"),
    "a registered implementation": (
        "K = np.ones(1)\n@functools.singledispatch\ndef f(x): return 0\nf.register(int, lambda x: K[0])",
        *("f(1)", "K[0] = 2"),
    ),
    "a subclass": ("class A: pass\nclass B(A):\n    t = np.ones(1)", "A.__subclasses__()[0].t[0]", "B.t[0] = 2"),
    "a context variable's default": ("B = [1]\nK = contextvars.ContextVar('K', default=B)", "K.get()[0]", "B[0] = 2"),
    "a library's object": ("B = np.ones(1)\nK = np.poly1d(B)", "K(3)", "K.coeffs[0] = 2"),
    "a flat view": ("B = np.ones(1)\nK = B.flat", "K[0]", "B[0] = 2"),
    "a universal function": ("K = [1]\nf = np.frompyfunc(lambda i: K[i], 1, 1)", "f(0)", "K[0] = 2"),
    "a cache that is cleared": ("K = [1]\n@functools.cache\ndef f(): return K[0]\nf()\nK[0] = 2", "f()",
                                "f.cache_clear()"),
    "a cache that is filled again": ("K = [1]\n@functools.lru_cache(4)\ndef f(): return K[0]\nf()\nK[0] = 2", "f()",
                                     "f.cache_clear(); f()"),
    "a large array that gives way to a property": (BIG + "\nB = Box(K)", "B.n[0]", "Box.n = property(lambda _: [2])"),
    "an import": ("sys.modules['other'].K = [1]\ndef f():\n    from other import K\n    return K[0]", "f()",
                  "sys.modules['other'].K[0] = 2"),
    "a cached result": ("@functools.cache\ndef f(): return Box(1)", "f().n", "f().n = 2"),
    "a recently used result": ("@functools.lru_cache(4)\ndef f(n): return np.ones(n, int)", "f(2)[0]", "f(2)[0] = 2"),
    "the environment": ("os.environ['CASE'] = '1'", "int(os.getenv('CASE'))", "os.environ['CASE'] = '2'"),
}  # fmt: skip
# The same, with an expression of the kernel's own.
DIRECT = {
    "an array's shape": ("K = np.zeros((1, 2))", "K.shape[0]", "K.resize((2, 1))"),
    "a tensor's shape": (TORCH + "K = torch.zeros(1, 2)", "K.shape[0]", "K.t_()"),
    "a bytearray's truth": ("K = bytearray()", "2 if K else 1", "K.append(0)"),
    "sets that are compared": ("K, L = {1}, {2}", "2 if K == L else 1", "L.clear(); L.add(1)"),
    "deques that are compared": ("K, L = map(collections.deque, 'ab')", "2 if K == L else 1", "L[0] = 'a'"),
    "an array's text": ("K = np.array([1])", "len(f'{K}') - 2", "K[0] = 10"),
    "a record of an array": ("B = np.ones(2, [('a', 'i4')])\nK = B[0]", "K[0]", "B['a'] = 2"),
    "an unrolled loop": ("K = np.array([1, 0])", "sum([int(k) for k in kt.static_iter(K)])", "K[1] = 1"),
    "an array in a helper's variable": (
        "K = Box(np.array([1]))\ndef f(table):\n    return kt.static_eval(table[0])",
        *("f(K.n)", "K.n[0] = 2"),
    ),
    "a view that one evaluation hands to the next": (
        "K = np.array([5, 1])\ndef f():\n    row = kt.static_eval(K[1:])\n    return kt.static_eval(row[0])",
        *("f()", "K[1] = 2"),
    ),
}
CASES = {
    **{name: (above, f"kt.static_eval({text})", edit) for name, (above, text, edit) in (STORED | UNSTORED).items()},
    **{f"{name}, in the kernel itself": case for name, case in DIRECT.items()},
}


@pytest.fixture
def load(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setitem(sys.modules, "other", types.ModuleType("other"))
    monkeypatch.setenv("CASE", "")
    path = tmp_path_factory.getbasetemp() / "case.py"  # the same for all, since a binary cites it

    def load(above, expression):
        if TORCH in above and not importlib.util.find_spec("torch"):
            pytest.skip("needs PyTorch")
        return import_text(path, f"{HEAD}{above}\n{VALUE.format(expression)}")

    return load


@pytest.fixture
def translations(monkeypatch, shared_cache):
    """The name of each kernel that is translated. Programs go to a cache of this test's own, and binaries do not."""
    runs, real, salt = [], programs.transpile, np.random.default_rng().bytes(8).hex()
    monkeypatch.setattr(programs, "compiler_digest", lambda: salt)
    monkeypatch.setattr(programs, "transpile", lambda *given: runs.append(given[0].__name__) or real(*given))
    return runs


def launched(module):
    """The result of enough launches to reach the generated code."""
    results = []
    for _ in range(3):
        module.kernel[1](out := np.zeros(1), module.ARGUMENT)
        results.append(out[0])
    assert results == results[:1] * 3
    return results[0]


def manifest_of(module):
    return programs.obtain(module.kernel._pyfunc, *module.kernel._variant((np.zeros(1), module.ARGUMENT), {}, None))[1]


@pytest.mark.parametrize("case", CASES)
def test_an_edit_gives_the_new_result_and_nothing_else_compiles(case, load, translations):
    above, expression, edit = CASES[case]
    module = load(above, expression)
    assert launched(module) == 1 and translations.count("kernel") == 1
    exec(edit, vars(module))
    assert launched(module) == 2 and translations.count("kernel") == 2


@pytest.mark.parametrize("case", CASES)
def test_the_cache_serves_another_program_only_while_its_state_is_the_same(case, load, translations):
    above, expression, edit = CASES[case]
    assert launched(load(above, expression)) == 1
    same = load(above, expression)
    assert launched(same) == 1
    assert case not in STORED or translations.count("kernel") == 1
    exec(edit, vars(same))
    assert launched(same) == 2
    edited = load(above, expression)
    exec(edit, vars(edited))
    assert launched(edited) == 2


def test_an_assertion_is_made_again(load):
    module = load("K = np.array([1])", "kt.static_assert(K.min() > 0, 'not positive') or 1")
    assert launched(module) == 1
    module.K[0] = 0
    with pytest.raises(kt.CompileError, match="not positive"):
        launched(module)
    module.K[0] = 3
    assert launched(module) == 1


# The text above the kernel; what `static_eval` evaluates, which is 1; and a statement that leaves it so.
HARMLESS = {
    "an array whose length was read": ("K = np.zeros(1)", "len(K)", "K += 1"),
    "a large array's other elements": (BIG, "K[0]", "K[1:] += 1"),
    "a layer that is trained": (TORCH + "K = torch.nn.Linear(1, 8)", "K.in_features", "K.weight.data.add_(1)"),
    "a tensor that is freed": (TORCH + "K = torch.ones(1, 64)[:, ::2]", "len(K)", "K.untyped_storage().resize_(0)"),
    "a count of steps": ("K = types.SimpleNamespace(n=1, step=0)", "K.n", "K.step += 1"),
    "a new instance": ("K = np.ones(2)", "Box(K[0])).n * (1", "K[1] += 1"),
    "a new closure": ("K = np.ones(2)\ndef f(n): return lambda: n", "f(float(K[0])))() * (1", "K[1] += 1"),
    "a helper that counts its calls": ("K = Box(0)\ndef f(b):\n    b.n += 1\n    return 1", "f(K)", ""),
    "a helper that remembers": ("K = {}\ndef f(): return K.setdefault('a', np.ones(1))[0]", "f()", ""),
    "an iterator": ("K = itertools.count(1)", "next(K)", "next(K)"),
    "a random number": ("K = np.random.default_rng(0)", "K.integers(1, 2)", "K.random()"),
    "a property that nothing reads": (
        "class C:\n    @property\n    def n(self): raise ValueError\nK = [C(), Box(1)]",
        *("K[1].n", ""),
    ),
}


@pytest.mark.parametrize("case", HARMLESS)
def test_a_change_that_has_no_effect_compiles_nothing(case, load, translations):
    above, expression, edit = HARMLESS[case]
    module = load(above, f"kt.static_eval({expression})")
    for _ in range(6):
        assert launched(module) == 1
        exec(edit, vars(module))
    assert len(translations) == 1


def test_an_edit_is_noticed_after_any_number_that_had_no_effect(load):
    module = load("K = [Box(1), 0]", "kt.static_eval(K[0].n)")
    for step in range(1, 7):
        module.K[:] = module.Box(step // 5 + 1), step
        assert launched(module) == step // 5 + 1
    module.K[0].n = 1
    assert launched(module) == 1


def test_an_edit_is_noticed_in_an_object_that_took_the_place_of_an_equal_one(load):
    module = load("K = [Box(1)]\ndef f(): return K[0]", "kt.static_eval(f()).n")
    assert launched(module) == 1
    module.K[0] = module.Box(1)
    assert launched(module) == 1
    module.K[0].n = 2
    assert launched(module) == 2


# The text above the kernel, and an expression that gives 1.
UNCHANGED = {
    "a small table": ("K = np.ones(256)", "K[0]"),
    "a large table": (BIG, "K[0]"),
    "a field named as an array's attribute": (
        "@dataclasses.dataclass\nclass C:\n    base: int = 1\nK, T = C(), np.ones(1)",
        "T[0] * K.base",
    ),
    "an array's flags": ("K = np.ones(1)", "K.flags.c_contiguous"),
    "a global by its name": ("K = 1", "globals()['K']"),
    "eval": ("", "eval('1')"),
    "many objects": ("K = [[1] for _ in range(11000)]", "K[0][0]"),
    "state that only C sees": ("K = hashlib.md5()", "K.digest_size // 16"),
    "an array of records with objects": ("K = np.ones(2, [('a', 'O')])", "K['a'][0]"),
    "an object that cannot be looked at": (
        "class C:\n    __slots__ = ()\n    def __getattr__(self, _): raise ValueError\nK = [1, C()]",
        "K[0]",
    ),
    "a logger": ("K = logging.getLogger('case')", "K.warning('run') or 1"),
    "a tensor with no memory": (TORCH + "K = torch.empty(1, device='meta')", "len(K)"),
}


@pytest.mark.parametrize("result", ["kt.static_eval(f()).n", "kt.static_eval(g(f().n))()"])
@pytest.mark.parametrize("case", UNCHANGED)
def test_nothing_runs_again_while_nothing_changes(case, result, load, translations, capsys):
    above, expression = UNCHANGED[case]
    helpers = f"\ndef f():\n    print('run')\n    return Box(int({expression}))\ndef g(n): return lambda: n"
    assert launched(load(above + helpers, result)) == 1
    assert capsys.readouterr().out == "run\n" and len(translations) == 1


@pytest.mark.parametrize("above", ["K = np.arange(1 << 16)", "K = np.arange(4)"])
def test_a_number_is_drawn_once_even_if_another_expression_sees_a_change(above, load, translations):
    text = "kt.static_eval(int(R.choice(K))) + kt.static_eval(int(T.min()))"
    module = load(f"{above}\nR, T = np.random.default_rng(0), np.zeros(2)", text)
    twin = np.random.default_rng(0)
    drawn = twin.choice(module.K)
    assert launched(module) == drawn
    module.T[1] = 1
    assert launched(module) == drawn and len(translations) == 1 and module.R.random() == twin.random()


OUT_OF_SIGHT = {
    "state that only C sees": ("K = hashlib.md5()", "1 + (K.hexdigest()[:4] != 'd41d')", "K.update(b'a')"),
    "a global by its name": ("K = 1\ndef f(): return globals()['K']", "f()", "K = 2"),
}


@pytest.mark.parametrize("case", OUT_OF_SIGHT)
def test_what_is_out_of_sight_keeps_its_first_answer_and_is_not_stored(case, load, translations):
    above, expression, edit = OUT_OF_SIGHT[case]
    first, second = (load(above, f"kt.static_eval({expression})") for _ in range(2))
    assert launched(first) == 1
    for module in (first, second):
        exec(edit, vars(module))
    assert (launched(first), launched(second)) == (1, 2)


@pytest.mark.filterwarnings("error:each launch of")
@pytest.mark.parametrize(
    ("above", "expression"),
    [
        ("K = np.ones((2, 1 << 20))", "int(K[1, -1]) * (K.shape[0] - len(K) + 1)"),
        ("K = {'a': Box(np.ones(1 << 20))}", "K['a'].n[2:][0].item() > 0"),
        ("K = [1] * 100_000", "K[-1]"),
        (TORCH + "K = torch.nn.Linear(2048, 1024)", "K.in_features // K.weight.shape[1]"),
    ],
)
def test_a_plain_look_up_copies_no_large_state(above, expression, load):
    assert launched(load(above, f"kt.static_eval({expression})")) == 1


def test_the_objects_of_a_large_package_are_compared_and_its_own_tables_are_not(load, monkeypatch, recwarn):
    monkeypatch.setitem(sys.modules, "large", package := types.ModuleType("large"))
    vars(package).update(__package__="large", TABLE=np.ones(1 << 20))
    chain = "".join(f"def f{n}(): return f{n + 1}()\n" for n in range(101))
    text = "def f101(): return TABLE[0]\nclass Config:\n    def size(self): return self.n * f0()"
    exec(compile(chain + text, "large.py", "exec"), vars(package))
    module = load("import large\nK = large.Config()\nK.n = 1", "kt.static_eval(K.size())")
    assert launched(module) == 1 and not recwarn
    module.K.n = 2
    assert launched(module) == 2


def test_comparing_large_state_warns_once(load):
    module = load("K = np.ones(1 << 20)", "kt.static_eval(K.min())")
    with pytest.warns(RuntimeWarning, match="each launch of `kernel` will compare about 8 MB.*`bind`") as caught:
        assert launched(module) == 1
        module.K[0] = 2
        assert launched(module) == 1
    assert len(caught) == 1


def test_a_device_is_not_read_while_a_graph_is_captured(load, monkeypatch):
    above, expression, edit = CASES["kt's own array"]
    module = load(above, expression)
    assert launched(module) == 1
    exec(edit, vars(module))
    with monkeypatch.context() as capture:
        capture.setattr(copies, "_is_capturing", lambda: True)
        capture.setattr(type(module.K), "numpy", None)
        assert launched(module) == 1
    assert launched(module) == 2


def test_a_tensor_on_a_device_is_watched_while_a_graph_is_captured(load, monkeypatch):
    module = load(TORCH + "K = torch.empty(1, device='meta')\ndef f(): return len(K)", "kt.static_eval(f())")
    assert launched(module) == 1
    monkeypatch.setattr(copies, "_is_capturing", lambda: True)
    module.K.resize_(2)
    assert launched(module) == 2


def test_a_lambda_inside_the_expression_is_for_python_alone(load):
    assert launched(load("K = 1", "kt.static_eval((lambda: K)())")) == 1
    with pytest.raises(kt.CompileError, match="can be called only by Python"):
        launched(load("K = 1", "kt.static_eval(lambda: K)()"))


def test_python_that_compiles_another_kernel_is_refused_and_does_not_hang(load):
    @kt.transpile
    def inner(out):
        out[0] = 1

    module = load("", "kt.static_eval(len(source()))")
    module.source = functools.partial(inner.emit, np.zeros(1))
    with pytest.raises(kt.CompileError, match="while another is being compiled"):
        launched(module)


def test_constants_and_steady_libraries_add_no_test_to_a_launch(load):
    def tests(expression):
        manifest_of(load("import math\nN = 4", expression)).require_unchanged(builder := GuardBuilder())
        return len(builder.tests)

    assert tests("kt.static_eval(int(math.sqrt(N)))") == tests("kt.int32(int(N)) + (math is None)")


def test_an_attribute_that_is_made_anew_raises_no_alarm(load):
    assert not manifest_of(load("K = np.zeros((1000, 2))", "K.shape[0] + K.size")).changed()


def test_a_shipped_cache_does_not_forbid_translating_for_other_contents(load, translations, monkeypatch):
    assert launched(load("K = np.zeros(1)", "kt.static_eval(len(K))")) == 1
    monkeypatch.setenv("KT_CACHE_ONLY", "1")
    assert launched(load("K = np.ones(1)", "kt.static_eval(len(K))")) == 1 and len(translations) == 2


def test_a_bound_launch_keeps_the_old_result(load):
    module = load("K = np.array([1])", "kt.static_eval(K[0])")
    step = module.kernel.bind(1, out := np.zeros(1), None)
    module.K[0] = 2
    step()
    assert (out[0], launched(module)) == (1, 2)


SCRIPT = """
    import os, sys
    import numpy as np
    import kt

    TABLE = np.array([1, 2])
    TABLE[0] = int(os.environ["FIRST"])

    @kt.transpile
    def first(out):
        out[0] = kt.static_eval(int(TABLE[0]))

    first[1](out := np.zeros(1, np.int32))
    print(out[0], "cold" if "libcst" in sys.modules else "warm")
"""


def test_a_new_process_starts_warm_on_a_table_that_it_has_seen(run_python, cache_dir, monkeypatch):
    for first, printed in (("1", "1 cold"), ("7", "7 cold"), ("1", "1 warm"), ("7", "7 warm")):
        monkeypatch.setenv("FIRST", first)
        assert run_python(SCRIPT) == printed


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_a_table_on_the_gpu_is_watched(library):
    module = pytest.importorskip(library)
    table = module.ones(4, device="cuda") if library == "torch" else module.ones(4)

    @kt.transpile
    def total(out):
        out[0] = kt.static_eval(float(table.sum()))

    out = np.zeros(1, np.float32)
    for value in (1, 1, 5, 7):
        (table.data if library == "torch" else table)[0] = value
        total[1](out)
        assert out[0] == 3 + value
