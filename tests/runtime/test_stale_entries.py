"""Whatever changes a kernel's C++ is noticed: by a later process, and by the next launch in this one.

Each case is a module with a hole, and what `emit` says is right, since it never looks at the cache.
"""

import sys
import types

import numpy as np
import pytest

import kt
from kt._cache import programs
from language.modules import import_text

HEAD = """# A case.
import collections, dataclasses, enum, fractions, functools, os, types, typing
import ml_dtypes, numpy as np
import kt
from kt import simt
frozen = dataclasses.dataclass(frozen=True)
ARGUMENT = None
"""
KERNEL = "\n@kt.transpile(block=32)\ndef kernel(out, given: kt.Constant):\n    out[0] = {}\n"

# The text above the kernel, with a hole `?`; the kernel's expression; and two things to put in the hole.
EDITS = {
    "an integer that becomes a float": ("K = ?", "K", "1", "1.0"),
    "an integer that becomes a bool": ("K = ?", "K", "1", "True"),
    "the sign of zero": ("K = ?", "K", "0.0", "-0.0"),
    "the last bit of a float": ("K = ?", "K", "0.1", "0.10000000000000002"),
    "a string": ("K = ?", "len(K)", "'a'", "'ab'"),
    "a nested list": ("K = [(1, [2, ?])]", "K[0][1][1]", "3", "4"),
    "a named tuple's fields": ("K = collections.namedtuple('K', ?)(1, 2)", "K.a", "'a b'", "'b a'"),
    "a named tuple's default": ("class K(typing.NamedTuple):\n    a: int = ?", "K().a", "1", "2"),
    "a named tuple's order": ("K = collections.namedtuple('K', ?)", "K(1, 2).a", "'a b'", "'b a'"),
    "a helper's annotation": ("T = kt.?\ndef f(x: T): return x", "f(300)", "int16", "float16"),
    "a quoted annotation": ("T = kt.?\ndef f(x) -> 'T': return x", "f(300)", "int16", "float16"),
    "a field's annotation": ("@frozen\nclass K:\n    a: kt.?\n    b: str = ''", "K(300).a", "int16", "float16"),
    "an enum's value": ("class E(enum.IntEnum):\n    A = ?", "E.A + 1", "1", "2"),
    "an alias in an enum": ("class E(enum.Enum):\n    A = 1\n    B = ?", "E.A is E.B", "1", "2"),
    "one of kt's functions": ("f = kt.?", "f(out[1])", "sin", "cos"),
    "one of Python's": ("f = ?", "f(out[1], 2)", "min", "max"),
    "a dtype": ("T = ?", "T(out[1])", "kt.int8", "kt.int16"),
    "a NumPy type": ("T = ?", "T(out[1])", "np.int8", "np.int16"),
    "a NumPy scalar": ("K = np.float32(?)", "K", "1", "2"),
    "a scalar of a dtype that kt lacks": ("K = ml_dtypes.int4(?)", "K", "1", "2"),
    "a builtin that is shadowed": ("def ?(x): return x", "abs(out[1])", "other", "abs"),
    "an attribute that appears": ("K = types.SimpleNamespace(?=2)", "getattr(K, 'a', 1)", "b", "a"),
    "a class's attribute": ("class K:\n    a = ?\nk = K()", "k.a", "1", "2"),
    "a class's bases": ("class A: pass\nclass B(?): pass\nb = B()", "isinstance(b, A)", "object", "A"),
    "a namesake's instance": (
        "def make():\n    class A: pass\n    return A\nA, B = make(), make()\nk = ?()",
        *("isinstance(k, A)", "A", "B"),
    ),
    "a default": ("K = ?\ndef f(*, k=K): return k", "f()", "1", "2"),
    "a helper's cell": ("def make(k): return lambda: k\nf = make(?)", "f()", "1", "2"),
    "a helper from a list": ("def f(): return 1\ndef g(): return 2\nfs = [?]", "fs[0]()", "f", "g"),
    "a helper's helper": ("def g(): return ?\ndef f(): return g()", "f()", "1", "2"),
    "a helper's comment": ("def f(x):\n    x = (x * 3\n    )  # ?\n    return x", "f(out[1])", "one", "two"),
    "a wrapped helper": (
        "def g(): return ?\n@functools.wraps(g)\ndef f(): return f.__wrapped__() + 1",
        *("f()", "1", "2"),
    ),
    "a wrapper round C++": (
        "@kt.ptx('mov.s32 %0, 1;')\ndef g() -> kt.int32: ...\n@functools.wraps(g)\ndef f(): return g() + ?",
        *("f()", "1", "2"),
    ),
    "inline PTX": ("@kt.ptx('mov.s32 %0, ?;')\ndef f() -> kt.int32: ...", "f()", "1", "2"),
    "a dataclass's default": ("@frozen\nclass K:\n    a: int = ?", "K().a", "1", "2"),
    "a dataclass's order": ("K = dataclasses.make_dataclass('K', ?, frozen=True)", "K(1, 2).a", "'ab'", "'ba'"),
    "a constant's method": ("@frozen\nclass K:\n    def f(self): return ?\nARGUMENT = K()", "given.f()", "1", "2"),
    "a constant function's global": ("K = ?\ndef ARGUMENT(): return K", "given()", "1", "2"),
    "a dataclass that is a dtype": (
        "Real = kt.?\n@frozen\nclass K:\n    a: 'Real'\nsys.modules[__name__] = types.SimpleNamespace(Real=Real)"
        "\ndef f(x):\n    b = simt.shared(4, K)\n    b[0] = K(x)\n    return b[1].a",
        *("f(out[1])", "float32", "float64"),
    ),
    "the order of a dictionary": ("K = {?}", "kt.static_eval(next(iter(K)))", "1: 0, 2: 0", "2: 0, 1: 0"),
    "namespaces that are compared": ("K, L = (types.SimpleNamespace(a=a) for a in (1, ?))", "K == L", "1", "2"),
    "a dataclass's text": (
        "@dataclasses.dataclass\nclass C:\n    a: int\nK = C(?)",
        *("kt.static_eval(len(str(K)))", "1", "22"),
    ),
    "a namespace's text": ("K = types.SimpleNamespace(a=?)", "len(str(K))", "1", "22"),
    "an integer's own operator": ("class C(int):\n    def __add__(self, _): return ?\nK = C()", "K + 1", "1", "2"),
    "an integer enum's method": (
        "class E(enum.IntEnum):\n    A = 1\n    def f(self): return ?\nARGUMENT = E.A",
        *("kt.static_eval(given.f())", "1", "2"),
    ),
    "what steady libraries are given": (
        "from operator import add\nfrom numpy import prod, sqrt\nK = np.int8(?), kt.int8, np.dtype('f2')",
        *("kt.static_eval(int(add(prod(K[:1]), sqrt(4))) + kt.cdiv(K[1].bitwidth, len(range(2))))", "1", "2"),
    ),
    "an entry under a dtype": ("K = {kt.float64: ?}", "K[out.dtype]", "1", "2"),
    "an entry under a tuple": ("N = 4\nK = {(4, None, 0.5, True): ?}", "K[N, None, 0.5, True]", "1", "2"),
    "an entry under an enum": ("E = enum.Enum('E', 'A B')\nK = {E.A: 1, E.B: 2}\nARGUMENT = E.?", "K[given]", "A", "B"),
}

# The text above the kernel, its expression, and a statement that changes the answer.
CHANGES = {
    "an equal number of another type": ("K = 1", "K", "K = 1.0"),
    "a list in a tuple": ("K = ([1],)", "K[0][0]", "K[0][0] = 2"),
    "a list that shrinks": ("K = [1, 2]", "sum(K)", "K.pop()"),
    "a list in a frozen dataclass": ("@frozen\nclass C:\n    a: list\nK = C([1])", "K.a[0]", "K.a[0] = 2"),
    "a mutable dataclass": ("@dataclasses.dataclass\nclass C:\n    a: int\nK = C(1)", "K.a", "K.a = 2"),
    "a field that is forced": ("@frozen\nclass C:\n    a: int\nK = C(1)", "K.a", "object.__setattr__(K, 'a', 2)"),
    "an instance that shadows its class": ("class C:\n    a = 1\nK = C()", "K.a", "K.a = 2"),
    "an attribute that is deleted": ("K = types.SimpleNamespace(a=2)", "getattr(K, 'a', 1)", "del K.a"),
    "a method": ("class C:\n    def f(self): return 1\nK = C()\ndef g(self): return 2", "K.f()", "C.f = g"),
    "a helper's code, as by autoreload": ("def f(): return 1\ndef g(): return 2", "f()", "f.__code__ = g.__code__"),
    "the order of a dictionary": ("K = {1: 0, 2: 0}", "kt.static_eval(next(iter(K)))", "K[1] = K.pop(1)"),
    "a set that keeps its size": ("K = {1}", "kt.static_eval(sum(K))", "K ^= {1, 2}"),
    "an array that is rebound": ("K = np.array([1])", "kt.static_eval(int(K[0]))", "K = np.array([2])"),
    "a keyword's default": ("def f(*, k=1): return k", "f()", "f.__kwdefaults__['k'] = 2"),
    "a builtin that is shadowed": ("def f(x): return x", "abs(out[1])", "abs = f"),
    "a builtin of the program's": ("__builtins__ = {**__builtins__, 'K': 1}", "K", "__builtins__['K'] = 2"),
    "an entry under a dtype": ("K = {kt.float64: 1}", "K[out.dtype]", "K[kt.float64] = 2"),
}

# What no attribute shows: the text above the kernel, whose hole gets 1 and then 2, and what `static_eval` evaluates.
UNSEEN = {
    "an array": ("K = np.array([?])", "int(K[0])"),
    "a set": ("K = {?}", "sum(K)"),
    "a fraction": ("K = fractions.Fraction(?, 3)", "float(K)"),
    "a pattern": ("import re\nK = re.compile('?')", "bool(K.match('1'))"),
    "a partial function": ("f = functools.partial(abs, ?)", "f()"),
    "a dictionary's method": ("f = {'a': ?}.get", "f('a')"),
    "the environment": ("os.environ['CASE'] = '?'", "int(os.environ['CASE'])"),
    "a library's function that looks at it": ("from os import getenv\nos.environ['CASE'] = '?'", "int(getenv('CASE'))"),
    "an attribute by its name": ("class K:\n    a = ?", "getattr(K, 'a')"),
    "a global by its name": ("K = ?\ndef f(): return globals()['K']", "f()"),
    "an import in a function": ("sys.modules['case'].K = ?\ndef f():\n    from case import K\n    return K", "f()"),
}


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setitem(sys.modules, "case", types.ModuleType("case"))
    count = iter(range(100))

    def load(above, expression):
        folder = tmp_path / ("anywhere" if "kt.ptx" in above else str(next(count)))  # C++ is keyed on its place
        folder.mkdir(exist_ok=True)
        return import_text(folder / "case.py", f"{HEAD}import sys\n{above}\n{KERNEL.format(expression)}")

    return load


def cached(module):
    """The C++ that a launch would get, and its manifest."""
    variant = module.kernel._variant((np.zeros(4), module.ARGUMENT), {}, "sm_90")
    program, manifest = programs.obtain(module.kernel._pyfunc, *variant)
    return program.source, manifest


def emitted(module):
    return module.kernel.emit(np.zeros(4), module.ARGUMENT, arch="sm_90", standalone=False)


@pytest.mark.parametrize("case", EDITS)
def test_an_edit_is_a_miss_and_no_edit_is_a_hit(case, load, transpiled):
    above, expression, before, after = EDITS[case]
    first, _ = cached(load(above.replace("?", before), expression))
    edited = load(above.replace("?", after), expression)
    assert cached(edited)[0] == emitted(edited) != first
    transpiled.clear()
    assert cached(load(above.replace("?", before), expression))[0] == first and not transpiled


@pytest.mark.parametrize("case", UNSEEN)
def test_what_lies_inside_an_object_or_outside_the_program_is_never_stale(case, load, cache_dir, monkeypatch):
    monkeypatch.setenv("CASE", "")
    above, expression = UNSEEN[case]
    first, manifest = cached(load(above.replace("?", "1"), f"kt.static_eval({expression})"))
    assert not manifest.changed()
    edited = load(above.replace("?", "2"), f"kt.static_eval({expression})")
    assert cached(edited)[0] == emitted(edited) != first


@pytest.mark.parametrize("case", CHANGES)
def test_a_change_between_launches_is_noticed(case, load, transpiled):
    above, expression, change = CHANGES[case]
    module = load(above, expression)
    (first, compiled), (_, repeated) = cached(module), cached(module)
    assert len(transpiled) == 1
    assert not compiled.changed() and not repeated.changed()
    exec(change, vars(module))
    assert not compiled.still_holds() and not repeated.still_holds()
    assert cached(module)[0] == emitted(module) != first


@pytest.mark.parametrize(
    "expression",
    [
        "isinstance(k, Shape)",
        "isinstance(k, (int, numbers.Number))",
        "matches(k)",
        "kt.static_eval(isinstance(k, Shape))",
        "kt.static_eval(isinstance(k, numbers.Number))",
    ],
)
def test_registering_with_an_abstract_class_is_noticed(expression, load, cache_dir):
    above = (
        "import abc, numbers\nclass Shape(abc.ABC): pass\nclass K: pass\nk = K()\n"
        "def matches(x):\n    match x:\n        case Shape(): return True\n    return False"
    )
    register = "Shape.register(K); numbers.Number.register(K)"
    module = load(above, expression)
    first, manifest = cached(module)
    assert not manifest.repeatable and manifest.still_holds()
    exec(register, vars(module))
    assert cached(module)[0] == emitted(module) != first
    assert "static_eval" in expression or not manifest.still_holds()


def test_what_python_itself_registers_is_stored(load):
    assert cached(load("import numbers", "isinstance(3, numbers.Integral)"))[1].repeatable


def test_a_metaclass_that_looks_at_instances_is_refused(load):
    above = "class M(type):\n    def __instancecheck__(cls, x): return x == 3\nclass Three(metaclass=M): pass"
    with pytest.raises(kt.CompileError, match="__instancecheck__"):
        emitted(load(above, "isinstance(3, Three)"))


def test_a_last_line_that_python_optimises_away_still_counts(tmp_path, cache_dir):
    def kernel(limit):
        path = tmp_path / str(limit) / "case.py"
        path.parent.mkdir()
        path.write_text(f"{HEAD}{KERNEL.format(1)}    assert out[1] < {limit}\n")
        module = types.ModuleType("case")
        exec(compile(path.read_text(), str(path), "exec", optimize=1), vars(module))
        return programs.Manifest(module.kernel._pyfunc, kt._core.abi.Signature(())).root

    assert kernel(1) != kernel(2)


def test_what_no_read_leads_to_is_transpiled_by_each_process_even_from_a_shipped_cache(load, transpiled, monkeypatch):
    above, expression = "def make(): return types.SimpleNamespace(a=?)", "kt.static_eval(make()).a"
    first, manifest = cached(load(above.replace("?", "1"), expression))
    assert not manifest.repeatable and manifest.still_holds()
    monkeypatch.setenv("KT_CACHE_ONLY", "1")
    assert cached(load(above.replace("?", "1"), expression))[0] == first and len(transpiled) == 2
