"""Results leave by TMA whichever way they lie, and nothing beside them is written."""

import ml_dtypes
import numpy as np
import pytest

import kt
from bench import kernels
from kt.transpiler.hw.tma_store import TmaStoreWait
from kt.transpiler.pipelining import order_tma_stores

ZERO, RELAXED = kt.PaddingMode.ZERO, kt.MemoryOrder.RELAXED
Int = kt.Constant[int]
K = 32


def operands(m, n):
    random = np.random.default_rng(0)
    return random.integers(-2, 3, (m, K)).astype("float16"), random.integers(-2, 3, (n, K)).astype("float16")


def product(a, b, m, n, TM, TN):
    left, right = kt.load(a, (m, 0), (TM, K), padding_mode=ZERO), kt.load(b, (n, 0), (TN, K), padding_mode=ZERO)
    return kt.mma(left, right.T, kt.zeros((TM, TN), kt.float32))


@kt.transpile
def transposed(a: kt.In, b: kt.In, out: kt.Out, TM: Int, TN: Int, FORM: kt.Constant[str]):
    m, n = kt.bid(0), kt.bid(1)
    acc = product(a, b, m, n, TM, TN)
    if FORM == "cast first":
        kt.store(out, (1, n, m), acc.astype(out.dtype).T[None])
    elif FORM == "cast last":
        kt.store(out, (1, n, m), acc.T.astype(out.dtype)[None])
    else:
        kt.store(out, (1, m, n), acc.astype(out.dtype)[None], order=(0, 2, 1))


@pytest.mark.parametrize("arch", ["sm_90"], indirect=True)
@pytest.mark.parametrize(
    ("tm", "tn", "dtype", "form"),
    [
        (128, 256, "float16", "cast first"),
        (128, 16, "float32", "cast last"),
        (64, 8, "float16", "order"),
        (64, 20, "float16", "cast last"),
        (192, 80, "float32", "cast first"),
    ],
)
def test_a_transposed_accumulator(arch, tm, tn, dtype, form):
    a, b = operands(2 * tm - 8, 2 * tn - 3)
    memory = np.full((2, 2 * tn, 2 * tm), 99, dtype)
    expected, inside = memory.copy(), np.s_[:, : len(b), : len(a)]
    expected[inside][1] = b.astype("float32") @ a.T
    transposed[2, 2](a, b, memory[inside], tm, tn, form)
    np.testing.assert_array_equal(memory, expected)
    assert "/*Transposed=*/true" in transposed.emit(a, b, memory[inside], tm, tn, form, arch=arch)


def counting(start, n):
    return start + kt.arange(n, dtype=kt.int32)


@kt.transpile
def summed(a: kt.In, b: kt.In, sums, FORM: kt.Constant[str]):
    """Every block adds each product to the same place. The first lies before the array."""
    for m in range(-1, 2):
        acc = product(a, b, abs(m), 0, 64, 48).astype(sums.dtype)
        rows, columns = counting(m * 64, 64)[:, None], counting(0, 48)[None, :]
        if FORM == "view":
            sums.tiled_view((1, 64, 48)).atomic_store_add((1, m, 0), acc[None])
        elif FORM == "transposed":
            kt.atomic_add(sums, (1, columns, rows), acc, memory_order=RELAXED)
        elif FORM == "shifted":
            kt.atomic_add(sums, (1, counting(m * 64 + 8, 64)[:, None], columns), acc, memory_order=RELAXED)
        elif FORM == "masked":
            kt.atomic_add(sums, (1, rows, columns), acc, mask=rows % 2 == 0, memory_order=RELAXED)
        else:
            kt.atomic_add(sums, (1, rows, columns), acc)


@pytest.mark.parametrize("arch", ["sm_90"], indirect=True)
@pytest.mark.parametrize(
    ("form", "dtype"), [("view", "float32"), ("view", ml_dtypes.bfloat16), ("view", "int32"), ("transposed", "float16")]
)
def test_a_tile_is_added_by_tma(arch, form, dtype, monkeypatch):
    monkeypatch.setenv("KT_CHECK", str(int(dtype == "float32")))  # the CPU then looks for races too
    a, b = operands(120, 40)
    products = a.astype("float32") @ b.T
    products = products.T if form == "transposed" else products
    memory = np.full((2, 128, 128), 7, dtype)
    expected, inside = memory.astype("float32"), np.s_[:, : products.shape[0], : products.shape[1]]
    expected[inside][1] += 3 * products
    summed[3](a, b, memory[inside], form)
    np.testing.assert_array_equal(memory.astype("float32"), expected)
    assert "kt::tma_add_tile<" in summed.emit(a, b, memory[inside], form, arch=arch)


@pytest.mark.parametrize("form", ["shifted", "masked", "ordered"])
def test_other_sums_stay_atomics(form):
    code = summed.emit(*operands(120, 40), np.zeros((2, 128, 128), "float32"), form, arch="sm_90")
    assert "kt::atomic_add_runs<" in code and "kt::tma_add_tile<" not in code


@pytest.mark.parametrize("arch", ["sm_90"], indirect=True)
def test_a_sized_index_wraps_into_the_array(arch):
    @kt.transpile
    def wrapped(a, b, sums, places):
        rows, columns = counting(places[0] * 64, 64)[:, None], counting(0, 64)[None, :]
        kt.atomic_add(sums, (rows, columns), product(a, b, 0, 0, 64, 64), memory_order=RELAXED)

    (a, b), sums = operands(64, 64), np.zeros((64, 64), "float32")
    wrapped[1](a, b, sums, np.int32([2**26]))
    np.testing.assert_array_equal(sums, a.astype("float32") @ b.T)


def test_a_release_waits_until_a_sum_has_reached_its_array(monkeypatch):
    def flagged(a, b, sums, flag):
        sums.tiled_view((64, 64)).atomic_store_add((0, 0), product(a, b, 0, 0, 64, 64))
        kt.atomic_add(flag, 0, 1, memory_order=kt.MemoryOrder.RELEASE)

    arguments = *operands(64, 64), np.zeros((64, 64), "float32"), np.zeros(1, "int32")
    code = kt.transpile(flagged).emit(*arguments, arch="sm_90", standalone=False)
    steps = "kt::tma_add_tile<", "kt::tma_store_wait_all</*Written=*/true>", "kt::atomic_element<"
    assert sorted(steps, key=code.index) == list(steps)

    monkeypatch.setattr(order_tma_stores, "TmaStoreWait", lambda until_written: TmaStoreWait())
    with pytest.raises(kt.TileInternalError, match="no TMA store is under way at a release"):
        kt.transpile(flagged, num_stages=2).emit(*arguments, arch="sm_90")


@pytest.mark.parametrize("arch", ["sm_90"], indirect=True)
def test_a_warp_makes_do_with_one_box_where_two_do_not_fit(arch):
    q, k, v = np.random.default_rng(0).standard_normal((3, 1, 130, 256)).astype("float16")
    out = np.zeros_like(q)
    arguments = q, k, v, out, 1 / 16, 128, 64, 256, False
    kernels.attention[2, 1](*arguments)
    weights = np.exp(q[0].astype("float64") @ k[0].T / 16)
    np.testing.assert_allclose(out[0], weights @ v[0] / weights.sum(1, keepdims=True), atol=2e-3)
    assert "/*Boxes=*/1" in kernels.attention.emit(*arguments, standalone=False)


@kt.transpile
def stored(a: kt.In, b: kt.In, out: kt.Out, TM: Int, TN: Int):
    for n in range(kt.cdiv(len(b), TN)):
        acc = kt.zeros((TM, TN), kt.float32)
        for k in range(kt.cdiv(a.shape[1], 16)):
            left = kt.load(a, (kt.bid(0), k), (TM, 16), padding_mode=ZERO)
            acc = kt.mma(left, kt.load(b, (n, k), (TN, 16), padding_mode=ZERO).T, acc)
        kt.store(out, (kt.bid(0), n), acc.astype(out.dtype))


@pytest.mark.parametrize("arch", ["sm_90"], indirect=True)
@pytest.mark.parametrize(
    ("tm", "tn", "expected"),
    [
        (64, 72, ["/*PerBox=*/72, /*Transposed=*/false"]),
        (40, 128, ["/*PerBox=*/40, /*Transposed=*/true, /*Team=*/4"]),
        (192, 176, ["/*PerBox=*/88, /*Transposed=*/false", "/*Rows=*/192"]),
        (176, 192, ["/*PerBox=*/88, /*Transposed=*/true, /*Team=*/4", "/*Rows=*/192"]),
    ],
)
def test_tiles_whose_sides_are_no_powers_of_two_leave_in_long_rows(arch, tm, tn, expected, monkeypatch):
    monkeypatch.setenv("KT_CHECK", "1")
    a, b = operands(2 * tm - 5, 2 * tn + 8)
    memory = np.full((2 * tm, 3 * tn), 99, "float16")
    wanted, inside = memory.copy(), np.s_[: len(a), : len(b)]
    wanted[inside] = a.astype("float32") @ b.T
    kernel = stored.replace_hints(occupancy=1)
    kernel[2](a, b, memory[inside], tm, tn)
    np.testing.assert_array_equal(memory, wanted)
    code = kernel.emit(a, b, memory[inside], tm, tn, arch=arch, standalone=False)
    assert all(part in code for part in expected)


@pytest.mark.parametrize("arch", ["sm_90"], indirect=True)
def test_an_operand_serves_an_mma_that_skips_rows_and_one_that_does_not(arch):
    @kt.transpile
    def twice(a, b, sums, peaks):
        total, peak = kt.zeros((192, 48), kt.float32), kt.zeros((192, 48), kt.float32)
        for k in range(kt.cdiv(a.shape[1], 16)):
            left, right = kt.load(a, (0, k), (192, 16)), kt.load(b, (0, k), (48, 16)).T
            total = kt.mma(left, right, total)
            peak = kt.maximum(peak, kt.mma(left, right, kt.zeros((192, 48), kt.float32)))
        kt.store(sums, (0, 0), total)
        kt.store(peaks, 0, peak.max(axis=0) + total.sum(axis=0))

    (a, b), sums, peaks = operands(192, 48), np.zeros((192, 48), "float32"), np.zeros(48, "float32")
    twice[1](a, b, sums, peaks)
    parts = np.float32([a[:, k : k + 16] @ b[:, k : k + 16].T for k in (0, 16)])
    np.testing.assert_array_equal(sums, parts.sum(0))
    np.testing.assert_array_equal(peaks, parts.max((0, 1)).clip(0) + parts.sum((0, 1)))
    assert "kt::short_wgmma_async<" in twice.emit(a, b, sums, peaks, arch=arch)
