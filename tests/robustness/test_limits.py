"""Past each limit of docs/limits.md a kernel is refused, with its line and the limit. Just below, it works."""

import pytest

import kt
from kt.transpiler.frontend import limits
from support import ROOT, needs_nvrtc, refused

from .kernels import emitted, kernel_from, result_of


def unrolled(count, body):
    return f"for i in kt.static_iter(range({count})):\n    {body}"


def chain(length):
    return "if n == 0: n = 1" + "".join(f"\nelif n == {i}: n = {i * i}  # <-" for i in range(1, length))


STEPS, ITEMS = "60,000 steps", "16,384 at most"
PAST_A_LIMIT = {
    "unrolled loop": ("for i in kt.static_iter(range(10**6)):  # <-\n    n += i", "1,000 items"),
    "unrolled loops": (unrolled(1000, "for j in kt.static_iter(range(1000)): n += j  # <-"), STEPS),
    "comprehension": ("n = len([0 for a in range(999) for b in range(999) for c in range(999)])  # <-", STEPS),
    "tree of calls": ("f = lambda k: n if k == 0 else f(k - 1) + f(k - 1)  # <-\nn = f(50)", STEPS),
    "endless recursion": ("f = lambda k: f(k + 1)  # <-\nn = f(0)", "1000 deep"),
    "growing tuple": ("u = (n,)\n" + unrolled(99, "u = u + u  # <-"), ITEMS),
    "growing by +=": ("u = (n,)\n" + unrolled(99, "u += u  # <-"), ITEMS),
    "shared tuple": ("u = (n,)\n" + unrolled(99, "u = (u, u)  # <-"), ITEMS),
    "repeated tuple": ("u = (0,) * 10**12  # <-", ITEMS),
    "growing string": ("u = 'a'\n" + unrolled(99, "u = f'{u}{u}'  # <-"), ITEMS),
    "growing arguments": ("f = lambda *a: f(*a, *a)  # <-\nf(0)", ITEMS),
    "long tuple passed on": ("u, f = (n,) * 16_000, lambda a: 0\n" + unrolled(1000, "f(u)  # <-"), STEPS),
    "long tuple printed": ("u = (1,) * 16_000\n" + unrolled(1000, "print(u)  # <-"), STEPS),
    "cases": ("match n:" + "".join(f"\n    case {i}: n = 0  # <-" for i in range(200)), "128 deep"),
    "format": ("print(f'{1:99999999999}')  # <-", "999 at most"),
    "printf": ("kt.printf('%.99999999999f', n)  # <-", "999 at most"),
    "power": ("n = 7 ** 10**9  # <-", "64 bits"),
    "elif": (chain(200), "128 deep"),
    "branching recursion": (
        "def f(k, v):\n    if k == 0: return v\n    if v > k: return f(k - 1, v - 1)  # <-\n    return 0\n"
        "n = f(900, n)",
        "128 deep",
    ),
    "tile": ("t = kt.zeros((16, 32768), kt.float32)  # <-", "262,144"),
    "tiles in all": ("t = kt.load(out, 0, 2**17)\n" + unrolled(900, "t = t * t  # <-"), "elements in all"),
    "list in itself": ("n = ENDLESS[0]  # <-", "too deeply"),
}


@pytest.mark.parametrize("case", PAST_A_LIMIT)
def test_past_a_limit(path, case):
    body, message = PAST_A_LIMIT[case]
    kernel = kernel_from(path, f"{body}\nkt.store(out, 0, n)", above="ENDLESS = []\nENDLESS.append(ENDLESS)")
    with refused(match=message):
        emitted(kernel)


@pytest.mark.parametrize(
    "body, message",
    [
        ("n = n * 3 + n\n" * 10_000, "100,000"),
        ("u = " + "1," * 30_000, "20,000 statements and expressions"),
        ("n = " + " + ".join(["n"] * 400), "300 deep"),
        ("n = " + " and ".join(["n"] * 5000), "300 deep"),
        ("n = " + " < ".join(["n"] * 5000), "300 deep"),
        ("n = [n " + "for _ in (0,) " * 2000 + "]", "300 deep"),
        ("print(" + "'a' " * 5000 + ")", "cannot parse"),
    ],
    ids=["lines", "items", "sum", "and", "comparisons", "clauses", "strings"],
)
def test_a_function_that_is_too_long_or_too_deep_is_named(path, body, message):
    with pytest.raises(kt.CompileError, match=message) as caught:
        emitted(kernel_from(path, body))
    assert caught.value.loc.filename == str(path) and "`kernel`" in caught.value.message


@pytest.mark.parametrize(
    "body, expected",
    [
        (unrolled(1000, "n += i"), 5 + 499_500),
        ("def f(k):\n    return n if k == 0 else f(k - 1) + n\nn = f(300)", 5 * 301),
        (chain(40), 25),
        ("n += len((0,) * 16_000)", 16_005),
        ("n += round(7, -10**9)", 5),
        ("u = (1, 2) * 2000\n" + unrolled(500, "n += (u == u) + (i in u)"), 507),
    ],
    ids=["unrolled", "recursion", "elif", "tuple", "round", "table"],
)
def test_below_the_limits(path, body, expected):
    assert result_of(kernel_from(path, f"{body}\nkt.store(out, 0, n)"), 5) == expected


def test_the_manual_states_each_limit():
    manual = (ROOT / "docs/limits.md").read_text(encoding="utf-8")
    stated = {name: f"| {value:,} " in manual for name, value in vars(limits).items() if name.startswith("MAX_")}
    assert stated and all(stated.values()), stated


@needs_nvrtc
def test_the_largest_tile_compiles(path):
    kernel = kernel_from(path, "kt.store(x, (0, 0), kt.load(x, (0, 0), (8, 32768)) * 2)", "x")
    assert kernel.compile(kt.ArrayLike(kt.float32, (8, 32768)), arch="sm_90").cubin
