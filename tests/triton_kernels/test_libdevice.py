"""`triton.language.extra`, against SciPy and exact arithmetic."""

import math
import re
from fractions import Fraction

import numpy as np
import pytest

import kt
from kt.runtime.cuda import nvrtc
from language.modules import import_text
from support import assert_close, assert_equal, has_warning, refused

triton = pytest.importorskip("triton")
special = pytest.importorskip("scipy.special")
tl = triton.language
libdevice = pytest.importorskip("triton.language.extra.libdevice")

N = 32
SAME_IN_NUMPY = "abs ceil floor trunc rint cbrt exp exp2 expm1 sin cos tan sinh cosh tanh signbit isnan isinf"
# x lies from -4 to 4, and u from 0 to 1.
OF_FLOATS = {
    **{f"{name}(x)": getattr(np, name) for name in SAME_IN_NUMPY.split()},
    **{f"{name}(u)": getattr(np, name) for name in "sqrt log log2 log10 log1p".split()},
    **{f"a{name}(u)": getattr(np, f"arc{name}") for name in "sin cos tan sinh tanh".split()},
    **{f"{name}(x)": getattr(special, name) for name in "erf erfc erfcx exp10 j0 j1".split()},
    **{f"{name}(u)": getattr(special, name) for name in "erfinv erfcinv y0 y1".split()},
    **{f"{name}(x, u)": getattr(np, name) for name in "copysign fmod hypot nextafter".split()},
    "acosh(u + 1)": lambda u: np.arccosh(u + 1),
    "erfcx(u * 64)": lambda u: special.erfcx(u * 64),
    "rsqrt(u)": lambda u: u**-0.5,
    "rcbrt(u)": lambda u: u ** (-1 / 3),
    "round(x)": lambda x: np.trunc(x + np.copysign(0.5, x)),
    "llround(x)": lambda x: np.trunc(x + np.copysign(0.5, x)),
    "nearbyint(x)": np.rint,
    "llrint(x)": np.rint,
    "logb(u)": lambda u: np.floor(np.log2(u)),
    "ilogb(u)": lambda u: np.floor(np.log2(u)),
    "sinpi(x)": lambda x: np.sin(np.pi * x),
    "cospi(x)": lambda x: np.cos(np.pi * x),
    "lgamma(u)": special.gammaln,
    "tgamma(u)": special.gamma,
    "normcdf(x)": special.ndtr,
    "normcdfinv(u)": special.ndtri,
    "cyl_bessel_i0(x)": special.i0,
    "cyl_bessel_i1(x)": special.i1,
    "jn(1, u)": special.j1,
    "yn(1, u)": special.y1,
    "atan2(x, u)": np.arctan2,
    "fdim(x, u)": lambda x, u: np.maximum(x - u, 0),
    "remainder(x, u)": np.vectorize(math.remainder),
    "rhypot(x, u)": lambda x, u: 1 / np.hypot(x, u),
    "pow(u, x)": np.power,
    "pow(u, -3)": lambda u: u**-3,
    "ldexp(x, 3)": lambda x: x * 8,
    "scalbn(x, -1)": lambda x: x / 2,
    "fma(x, u, u)": lambda x, u: x * u + u,
    "norm3d(x, u, u)": lambda x, u: (x * x + 2 * u * u) ** 0.5,
    "rnorm3d(x, u, u)": lambda x, u: (x * x + 2 * u * u) ** -0.5,
    "norm4d(x, u, u, u)": lambda x, u: (x * x + 3 * u * u) ** 0.5,
    "rnorm4d(x, u, u, u)": lambda x, u: (x * x + 3 * u * u) ** -0.5,
}
FAST = {
    **{f"fast_{name}f(u)": getattr(np, name) for name in "sin cos tan exp log log2 log10".split()},
    "fast_exp10f(u)": special.exp10,
    "fast_powf(u, x)": np.power,
    "fast_dividef(x, u)": np.divide,
    "saturatef(x)": lambda x: np.clip(x, 0, 1),
    "rsqrt_rn(u)": lambda u: u**-0.5,
    "finitef(x)": np.isfinite,
    "rcp64h(u.to(tl.float64))": np.reciprocal,
}


def evaluate(calls, folder, dtype, **inputs):
    """Return a row of `dtype` for each call, on the vectors that `inputs` names."""
    lines = [f"{name} = tl.load({name}_ptr + i)" for name in inputs]
    lines += [f"tl.store(out + {k * N} + i, libdevice.{call})" for k, call in enumerate(calls)]
    head = "import triton\nimport triton.language as tl\nfrom triton.language.extra.cuda import libdevice\n\n"
    head += f"@triton.jit\ndef calls(out, {', '.join(f'{name}_ptr' for name in inputs)}):\n    i = tl.arange(0, {N})\n"
    kernel = import_text(folder / "calls.py", head + "".join(f"    {line}\n" for line in lines)).calls
    out = np.zeros((len(calls), N), dtype)
    kt.from_triton(kernel)[(1,)](out, *inputs.values())
    if nvrtc.release() >= (13, 0):  # its front end alone shows that CUDA has each name, in a tenth of the time
        source = kt.from_triton(kernel).emit(out, *inputs.values(), arch=90)
        flags = [*nvrtc.flags("compute_90"), "--fdevice-syntax-only"]
        assert not has_warning(nvrtc.compile_source(source, "calls.cu", {}, flags).log)
    return dict(zip(calls, out, strict=True))


def check_floats(table, folder, dtype, **tolerance):
    inputs = {"x": np.arange(N) / 4 - 4, "u": np.arange(1, 2 * N, 2) / (2 * N)}
    results = evaluate(table, folder, dtype, **{name: values.astype(dtype) for name, values in inputs.items()})
    for call, reference in table.items():
        expected = reference(*map(inputs.get, dict.fromkeys(re.findall(r"\b[xu]\b", call))))
        assert_close(results[call], expected, **tolerance, what=call)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_functions_of_floats(dtype, tmp_path):
    check_floats(OF_FLOATS, tmp_path, dtype, ulps=12, absolute=12 * np.finfo(dtype).eps)


def test_the_fast_functions(tmp_path):
    check_floats(FAST, tmp_path, "float32", ulps=32, absolute=1e-6)


def rounded(exact, mode, dtype):
    """The float of `dtype` that a Fraction rounds to."""
    nearest = dtype(float(exact))
    near = [np.nextafter(nearest, dtype(-np.inf)), nearest, np.nextafter(nearest, dtype(np.inf))]
    below, above = (
        max(x for x in near if Fraction(float(x)) <= exact),
        min(x for x in near if Fraction(float(x)) >= exact),
    )
    return {"rn": nearest, "rd": below, "ru": above, "rz": below if exact > 0 else above}[mode]


@pytest.mark.parametrize(("dtype", "name"), [(np.float32, "float"), (np.float64, "double")])
def test_each_rounding_is_exact(dtype, name, tmp_path):
    generator = np.random.default_rng(0)
    x, y = generator.normal(0, 99, (2, N)).astype(dtype)
    n = generator.integers(-(2**62), 2**62, N)
    to_float = {
        "add_{}(x, y)": lambda x, y, n: x + y,
        "sub_{}(x, y)": lambda x, y, n: x - y,
        "mul_{}(x, y)": lambda x, y, n: x * y,
        "div_{}(x, y)": lambda x, y, n: x / y,
        "rcp_{}(x)": lambda x, y, n: 1 / x,
        "fma_{}(x, y, x)": lambda x, y, n: x * y + x,
        "sqrt_{}(tl.abs(x))": lambda x, y, n: Fraction(math.isqrt(int(abs(x) * 4**200)), 2**200),
        f"ll2{name}_{{}}(n)": lambda x, y, n: n,
        f"ull2{name}_{{}}(n.to(tl.uint64))": lambda x, y, n: n % 2**64,
    }
    whole = {"rn": np.rint, "rz": np.trunc, "rd": np.floor, "ru": np.ceil}
    expected = {}
    for mode, to_whole in whole.items():
        for call, exact in to_float.items():
            rows = zip(map(Fraction, x.tolist()), map(Fraction, y.tolist()), map(Fraction, n.tolist()), strict=True)
            expected[call.format(mode)] = [rounded(exact(*row), mode, dtype) for row in rows]
        for integer in ("int", "uint", "ll", "ull"):
            expected[f"{name}2{integer}_{mode}(x)"] = to_whole(np.maximum(x, 0) if integer[0] == "u" else x)
        low = n.astype("int32").tolist()
        if dtype is np.float32:
            expected[f"int2float_{mode}(n.to(tl.int32))"] = [rounded(Fraction(k), mode, dtype) for k in low]
        else:
            expected[f"double2float_{mode}(x)"] = [rounded(Fraction(k), mode, np.float32) for k in x.tolist()]
    for call, actual in evaluate(expected, tmp_path, "float64", x=x, y=y, n=n).items():
        assert_equal(actual, expected[call], call)


def test_the_functions_of_integers(tmp_path):
    a, b = np.random.default_rng(0).integers(-(2**31), 2**31, (2, N))
    u, v, signed = a % 2**32, b % 2**32, lambda x, bits: (x + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)
    expected = {
        "abs(a)": abs(a),
        "clz(a)": [32 - int(k).bit_length() for k in u],
        "popc(a.to(tl.int64))": [(int(k) % 2**64).bit_count() for k in a],
        "ffs(a)": [int(k & -k).bit_length() for k in a],
        "brev(a)": [signed(int(f"{k:032b}"[::-1], 2), 32) for k in u],
        "byte_perm(a, b, 0x5410)": signed(u % 2**16 + (v << 16), 32),
        "mulhi(a, b)": a * b >> 32,
        "mul24(a, -100)": signed(a, 24) * -100,
        "mul24(u, v)": (u % 2**24) * (v % 2**24) % 2**32,
        "hadd(a, b)": a + b >> 1,
        "rhadd(a, b)": a + b + 1 >> 1,
        "hadd(u, v)": u + v >> 1,
        "rhadd(u, v)": u + v + 1 >> 1,
        "sad(a, b, u)": signed(abs(a - b) + u, 32),
        "sad(u, v, u)": (abs(u - v) + u) % 2**32,
        "float_as_int(libdevice.int_as_float(a >> 2 & 0xFFFFFFF))": a >> 2 & 0xFFFFFFF,
        "double_as_longlong(libdevice.hiloint2double(a & 255, b))": ((a & 255) << 32) + v,
        "double2loint(libdevice.longlong_as_double(u.to(tl.int64)))": a,
        "double2hiint(libdevice.uint2double_rn(u))": u.astype("float64").view("int64") >> 32,
    }
    inputs = {"a": a.astype("int32"), "b": b.astype("int32"), "u": u.astype("uint32"), "v": v.astype("uint32")}
    for call, actual in evaluate(expected, tmp_path, "int64", **inputs).items():
        assert_equal(actual, expected[call], call)


def test_what_a_kernel_can_ask_of_the_gpu():
    @triton.jit
    def ask(out):
        tl.extra.cuda.gdc_wait()
        start = tl.extra.cuda.globaltimer()
        tl.store(out + tl.arange(0, tl.extra.cuda.num_warps()), tl.extra.cuda.num_threads())
        tl.store(out + 2, tl.extra.cuda.smid() >= 0)
        tl.store(out + 3, tl.extra.cuda.globaltimer() >= start)
        tl.extra.cuda.gdc_launch_dependents()

    out = np.zeros(4, "int32")
    kt.from_triton(ask)[(1,)](out, num_warps=2)
    assert_equal(out, [64, 64, 1, 1])


def test_an_operand_of_another_dtype_is_refused():
    @triton.jit
    def narrow(x):
        tl.store(x, libdevice.tanh(tl.load(x)))  # <-

    with refused(match=r"`tanh` takes \(float32\) or \(float64\), not \(float16\)"):
        kt.from_triton(narrow).emit(np.zeros(1, "float16"), arch=90)
