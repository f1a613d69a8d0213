"""Triton's rules for numbers. The dtypes are those that Triton 3.6's compiler gives, and the values are NumPy's."""

import linecache

import ml_dtypes
import numpy as np
import pytest

import kt
from support import assert_close, assert_equal, refused

triton = pytest.importorskip("triton")
tl = triton.language

N = 16
r = np.arange(-8, 8, dtype=np.int32) * 3 + 1
x = np.linspace(-2, 2.5, N, dtype=np.float32)
h, b, i8, u8, u, m = x.astype("f2"), x.astype(ml_dtypes.bfloat16), r.astype("i1"), r.astype("u1"), r.astype("u4"), x > 0
f32 = np.float32

_HEAD = """\
def kernel(R, X, i, f, {outputs}):
    at = tl.arange(0, 16)
    r, x = tl.load(R + at), tl.load(X + at)
    h, b, i8, u8, u, m = x.to(tl.float16), x.to(tl.bfloat16), r.to(tl.int8), r.to(tl.uint8), r.to(tl.uint32), x > 0
    tenth, seven = 0.1, -7
    TENTH: tl.constexpr = 0.1
"""
_NAMES = {"bool": "int1", "float8_e4m3fn": "float8e4nv"}


@pytest.fixture(autouse=True)
def release(monkeypatch):
    monkeypatch.setattr(triton, "__version__", "3.6.0")


def jitted(source):
    filename = f"<triton {hash(source)}>"
    linecache.cache[filename] = len(source), None, source.splitlines(keepends=True), filename
    names = {"tl": tl, "triton": triton, "__name__": __name__}
    exec(compile(source, filename, "exec"), names)
    return kt.from_triton(triton.jit(names["kernel"]))


def evaluated(cases):
    """One kernel computes every expression, and asserts at compile time that it has the dtype of what is expected."""
    expected = [np.broadcast_to(value, N) for value in cases.values()]
    source = _HEAD.format(outputs=", ".join(f"out{k}" for k in range(len(cases))))
    for k, (text, value) in enumerate(zip(cases, expected)):
        name = _NAMES.get(value.dtype.name, value.dtype.name)
        source += f"    v = {text}\n    tl.static_assert(v.dtype == tl.{name})\n    tl.store(out{k} + at, v)\n"
    outputs = [np.zeros_like(value) for value in expected]
    jitted(source)[(1,)](r, x, -5, 0.3, *outputs)
    return zip(cases, outputs, expected)


def truncated(a, b):
    return np.trunc(a / b).astype(np.int32)


def test_integers():
    cases = {
        "r // 4": truncated(r, 4),
        "r % 4": np.fmod(r, 4),
        "r // i": truncated(r, -5),
        "r % i": np.fmod(r, np.int32(-5)),
        "seven // 2": np.int32(-3),
        "-7 // 2": np.int32(-4),
        "u // 7": u // 7,
        "tl.cdiv(r, 4)": truncated(r + 3, 4),
        "i8 * 9": i8 * np.int8(9),
        "i8 + seven": i8.astype("i4") - 7,
        "u8 + i8": u8 + u8,
        "u + r": u + u,
        "u8 + r": u8 + r,
        "m + m": m ^ m,
        "m * (r < 9)": m & (r < 9),
        "m + 1": m + np.int32(1),
        "-u": -u,
        "~m": ~m,
        "not m": ~m,
        "m and r < 9": m & (r < 9),
        "False or m": m,
        "r >> 1": r >> 1,
        "u >> 1": u >> 1,
        "r >> (u & 1)": (r >> (r & 1)).astype("u4"),
        "1 << (u8 & 7)": np.uint8(1) << (u8 & 7),
        "u > -1": u > 2**32 - 1,
        "i8 < 300": np.True_,
        "(r * 1103515245).to(tl.int64) + 1": (r * np.int32(1103515245)).astype("i8") + 1,
        "(at + tl.program_id(0) + 2) * 1103515245 + r.to(tl.int64)": (np.arange(2, 18, dtype="i4") * 1103515245)
        + r.astype("i8"),
        "3000000000": np.uint32(3000000000),
        "tl.umulhi(u, u)": (u.astype("u8") ** 2 >> 32).astype("u4"),
        "tl.umulhi(r.to(tl.uint64), r.to(tl.uint64))": np.array([(int(n) % 2**64) ** 2 >> 64 for n in r], "u8"),
        "tl.maximum(i8, 0)": np.maximum(r, 0),
        "tl.where(m, i8, 0)": np.where(m, i8, np.int8(0)),
        "min(r, 3, i + 9)": np.minimum(r, 3),
        "x.to(tl.int32, bitcast=True)": x.view("i4"),
        "x.to(tl.int32)": x.astype("i4"),
    }
    for text, found, expected in evaluated(cases):
        assert_equal(found, expected, text)


def test_floats():
    cases = {
        "h * 0.1": h * np.float16(0.1),
        "h * TENTH": h * np.float16(0.1),
        "h * tenth": h * f32(0.1),
        "h * f": h * f32(0.3),
        "h + b": h + b.astype("f2"),
        "h + r": h + r.astype("f2"),
        "b + r": b.astype("f4") + r.astype("f4"),
        "b * b": b * b,
        "r * 0.5": r.astype("f4") / 2,
        "r + 1e40": np.float64(1e40),
        "h / 2": h.astype("f4") / 2,
        "r / 4": r.astype("f4") / 4,
        "x % 0.75": np.fmod(x, f32(0.75)),
        "1 / -(x * 0.0)": f32(np.inf),
        "h > 0.1": h.astype("f4") > f32(0.1),
        "tl.maximum(h, 0)": np.maximum(h, 0),
        "tl.maximum(h, 0.0)": np.maximum(h, 0).astype("f4"),
        "tl.minimum(b, b)": b.astype("f4"),
        "tl.maximum(x, float('nan'))": x,
        "tl.maximum(x, float('nan'), propagate_nan=tl.PropagateNan.ALL)": f32(np.nan),
        "tl.clamp(x, -1, 1)": np.clip(x, -1, 1),
        "tl.where(m, h, 0.1)": np.where(m, h, np.float16(0.1)),
        "tl.cast(0.1, tl.float64)": np.float64(f32(0.1)),
        "tl.full((16,), 0.1, tl.float64)": np.float64(0.1),
        "x.to(tl.float64) * 0.1": x.astype("f8") * 0.1,
        "x.to(tl.bfloat16, fp_downcast_rounding='rtz')": (x.view("u4") >> 16).astype("u2").view(b.dtype),
        "tl.abs(x.to(tl.float8e4nv))": abs(x).astype(ml_dtypes.float8_e4m3fn),
        "1.0 if i > 0 else 2.5": f32(2.5),
    }
    for text, found, expected in evaluated(cases):
        assert_equal(found, expected, text)


@pytest.mark.parametrize("minor", [7, 8, 9])
def test_later_releases_have_their_own_rules(monkeypatch, minor):
    monkeypatch.setattr(triton, "__version__", f"3.{minor}.0")
    narrow = minor >= 9
    cases = {
        "tl.cdiv(7, 2) + i8": i8 + np.int8(4),
        "1 / -(x - x)": f32(-np.inf if minor >= 8 else np.inf),
        "h * 0.0 + 0.1 == 0.1": np.bool_(narrow),
        "tl.maximum(h, 0.0)": np.maximum(h, 0).astype("f2" if narrow else "f4"),
        "tl.minimum(b, b)": b if narrow else b.astype("f4"),
        "tl.cumprod(i8)": i8.cumprod(dtype="i4" if narrow else "i1"),
        "tl.fma(h, 2.0, h)": (3 * h.astype("f4")).astype("f2" if narrow else "f4"),
    }
    for text, found, expected in evaluated(cases):
        assert_equal(found, expected, text)


def test_math_functions():
    wide = x.astype("f8")
    cases = {
        **{f"tl.{name}(x)": getattr(np, name)(wide) for name in ("exp", "exp2", "sin", "cos", "floor", "ceil")},
        **{f"tl.math.{name}(x + 3)": getattr(np, name)((x + 3).astype("f8")) for name in ("log", "log2", "sqrt")},
        "(x + 3).rsqrt()": (x + 3).astype("f8") ** -0.5,
        "tl.sigmoid(x)": 1 / (1 + np.exp(-wide)),
        "tl.softmax(x)": np.exp(wide) / np.exp(wide).sum(),
        "tl.fma(x, x, 2)": wide * wide + 2,
        "tl.div_rn(x, 3.0)": wide / 3,
        "x / 3": wide / 3,
    }
    for text, found, expected in evaluated({text: value.astype("f4") for text, value in cases.items()}):
        assert_close(found, expected, ulps=8, what=text)


def test_reductions_and_scans():
    cases = {
        "tl.sum(i8 * 5)": (i8 * np.int8(5)).sum(dtype="i4"),
        "tl.sum(m)": m.sum(dtype="u4"),
        "tl.sum(u8, dtype=tl.uint8)": u8.sum(dtype="u1"),
        "tl.sum(r.to(tl.float16), 0)": np.float16(r.sum()),
        "tl.cumsum(m, dtype=tl.int1)": m.cumsum() % 2 == 1,
        "tl.max(h)": f32(h.max()),
        "u8.min(axis=0)": np.int32(u8.min()),
        "tl.max(h, 0, return_indices=True)[0]": h.max(),
        "tl.argmax(r % 4, 0)": np.int32(np.fmod(r, 4).argmax()),
        "tl.argmin(tl.abs(x), 0)": np.int32(abs(x).argmin()),
        "tl.xor_sum(i8)": np.bitwise_xor.reduce(i8),
        "tl.reduce_or(u8, 0)": np.bitwise_or.reduce(u8),
        "tl.cumsum(i8)": r.cumsum(dtype="i4"),
        "tl.cumsum(r, reverse=True)": r[::-1].cumsum(dtype="i4")[::-1],
        "tl.cumsum(r.to(tl.bfloat16))": r.cumsum().astype("f4"),
        "tl.cumprod(i8)": i8.cumprod(dtype="i1"),
    }
    for text, found, expected in evaluated(cases):
        assert_equal(found, expected, text)


def test_shapes():
    square = r.reshape(4, 4)
    cases = {
        "tl.arange(3, 19)": np.arange(3, 19, dtype="i4"),
        "r.reshape(4, 4).T.ravel()": square.T.ravel(),
        "tl.trans(r.reshape([2, 2, 4])).reshape(16)": r.reshape(2, 2, 4).transpose(0, 2, 1).ravel(),
        "tl.permute(tl.view(r, (2, 2, 4)), 2, 0, 1).ravel()": r.reshape(2, 2, 4).transpose(2, 0, 1).ravel(),
        "tl.interleave(*tl.split(r.reshape(8, 2))[::-1])": r.reshape(8, 2)[:, ::-1].ravel(),
        "tl.split(tl.join(r, 7))[1]": np.int32(7),
        "tl.sum(tl.expand_dims(r, (0, -1)).broadcast_to(2, 16, 1), 0).ravel()": 2 * r,
        "tl.sum(r[:, None] * at[None, :], axis=1)": r * 120,
        "tl.zeros_like(h) + x.numel + len(x.shape)": np.float16(17),
        "tl.swizzle2d(at // 4, at % 4, 4, 4, 3)[0]": np.array([0, 1, 2] * 4 + [3] * 4, "i4"),
        "tl.swizzle2d(at // 4, at % 4, 4, 4, 3)[1]": np.array([*np.arange(4).repeat(3), 0, 1, 2, 3], "i4"),
    }
    for text, found, expected in evaluated(cases):
        assert_equal(found, expected, text)


def test_types_at_compile_time():
    truths = [
        "X.dtype.element_ty == tl.float32 and X.type.is_ptr() and (X + at).dtype == tl.pointer_type(tl.float32)",
        "h.dtype.is_fp16() and b.dtype.is_bf16() and not r.dtype.is_floating() and m.dtype.is_int()",
        "h.type.scalar is tl.float16 and h.type.is_block() and h.type.element_ty.primitive_bitwidth == 16",
        "x.dtype != tl.float8e4b8 and i8.dtype.get_int_min_value() == -128 and u.dtype.is_int_unsigned()",
        "tl.core.get_int_dtype(h.dtype.primitive_bitwidth, signed=False) == tl.uint16",
        "isinstance(x, tl.tensor) and isinstance(X, tl.tensor) and not isinstance(TENTH, tl.tensor)",
        "not isinstance(i, int) and isinstance(TENTH, float) and isinstance((x, r), tl.tuple)",
        "x.shape == [16] and i[None, :].shape == (1,) and i.shape != [1]",
        "triton.next_power_of_2(x.shape[0] + 1) == 32 and triton.cdiv(7, 2) == 4",
    ]
    for text, found, expected in evaluated(dict.fromkeys(truths, np.True_)):
        assert_equal(found, expected, text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("i8 + 300", "300 does not fit int8"),
        ("x // 2", "`//` needs integers"),
        ("tl.exp(r)", "`exp` needs floats"),
        ("X + x", "offset of a pointer must be an integer"),
        ("X * 2", "does not apply to `X`"),
        ("tl.load(r)", "must be a pointer"),
        ("x.frobnicate()", "no attribute `frobnicate`"),
        ("tl.core.extern_elementwise()", "kt does not have Triton's `extern_elementwise`"),
        ("x.to(tl.float8e4b8)", "Triton's `fp8e4b8`, which kt does not have"),
        ("tl.static_assert(TENTH > 1, 'too small')", "too small"),
        ("tl.atomic_add(X, 1, sem='strong')", "`sem` must be one of"),
    ],
)
def test_errors_name_the_line(text, message):
    with refused(match=message):
        jitted(f"{_HEAD.format(outputs='')}    {text}  # <-\n").emit(r, x, 3, 0.5)
