"""Accesses with affine offsets under masks of bounds become loads and stores of views, with the same values."""

import importlib.util
import random
import re
import types

import pytest

import kt

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")
tl = triton.language

SIZE, MIDDLE, ACCESSES = 1 << 16, 1 << 15, 8
SCALARS = {"a": 48, "b": 7, "c": -16, "n": 19, "m": 32, "one": 1}
EAGERLY = types.SimpleNamespace(arange=lambda low, high: torch.arange(low, high, dtype=torch.int32), int64=torch.int64)


def random_access(rng):
    """The shape, and the Python of the offsets and the mask. No two elements share an offset."""
    shape = rng.choice([(64,), (256,), (4, 32), (16, 8), (1, 16), (8, 1, 8), (2, 4, 16)])
    terms, tests, reach = [rng.choice(["0", "a", "b", "c * 8", "m * 4"])], [], rng.choice([1, 1, 1, 2])
    for axis in rng.sample(range(len(shape)), len(shape)):
        spread = f"[{', '.join(':' if k == axis else 'None' for k in range(len(shape)))}]"
        index = rng.choice(["{}", "(a + {})", "({} + c)", "({} - b)", "(m * 2 + {})"]).format(
            f"tl.arange(0, {shape[axis]})"
        )
        index += rng.choice(["", "", ".to(tl.int64)"])
        term = rng.choice(["{} * {}", "{1} * {0}", "{} * ({} * one)", "-{} * {}", "{} * ({} + a - 48)"])
        terms.append(term.format(index + spread, reach) if rng.random() < 0.8 else f"({index} * {reach}){spread}")
        reach *= shape[axis] + rng.choice([0, 0, 3, 8])
        for _ in range(rng.choice([0, 1, 1, 2])):
            form = rng.choice(["{} < {}"] * 4 + ["{} <= {}", "{1} > {0}", "~({} >= {})", "{1} - {0} > 0", "{0} >= 0"])
            limit = rng.choice(["n", "m", "a + 16", "a + n", "m * 4", "b", "c"])
            tests.append(f"({form.format(index + spread, limit)})")
    tests += rng.choice([[], [], ["(b < n)"], ["(n < b)"]])
    rng.shuffle(terms)
    return shape, " + ".join(terms), " & ".join(tests) or "None"


def imported(path, lines):
    path.write_text("\n".join(["import triton", "import triton.language as tl", "", "@triton.jit", *lines, ""]))
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return kt.from_triton(module.kernel)


@pytest.mark.parametrize("seed", range(4))
def test_random_accesses_move_the_elements_that_they_name(seed, tmp_path):
    rng = random.Random(seed)
    dtype = [torch.float32, torch.float16, torch.int8, torch.float64][seed % 4]
    x = (torch.arange(SIZE) % 101 + 1).to(dtype)
    loaded, stored = torch.zeros(ACCESSES, 256, dtype=dtype), torch.zeros(ACCESSES, SIZE, dtype=dtype)
    wanted_loaded, wanted_stored = loaded.clone(), stored.clone()
    lines = [f"def kernel(x, loaded, stored, {', '.join(SCALARS)}):"]
    for k in range(ACCESSES):
        shape, offsets, mask = random_access(rng)
        other = rng.choice(["0", "b", "-1", *["float('-inf')"] * dtype.is_floating_point])
        count = torch.Size(shape).numel()
        lines += [
            f"    at_{k}, mask_{k} = {offsets}, {mask}",
            f"    tile_{k} = tl.load(x + {MIDDLE} + at_{k}{f', mask_{k}, {other}' * (mask != 'None')})",
            f"    tl.store(loaded + {256 * k} + tl.arange(0, {count}), tl.reshape(tile_{k}, [{count}]))",
            f"    tl.store(stored + {SIZE * k + MIDDLE} + at_{k}, tile_{k}, mask_{k})",
        ]
        at, visible, fill = (eval(text, {"tl": EAGERLY, **SCALARS}) for text in (offsets, mask, other))
        at, visible = MIDDLE + at.long(), torch.as_tensor(visible is None or visible).expand(shape)
        wanted_loaded[k, :count] = torch.where(visible, x[at], fill).flatten()
        wanted_stored[k, at[visible]] = x[at[visible]]
    kernel, arguments = imported(tmp_path / f"accesses_{seed}.py", lines), (x, loaded, stored, *SCALARS.values())
    kernel[(1,)](*arguments)
    assert torch.equal(loaded, wanted_loaded) and torch.equal(stored, wanted_stored)
    assert kernel.emit(*arguments, standalone=False).count("kt::load<") >= ACCESSES // 2


@triton.jit
def scaled(x_ptr, y_ptr, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offsets, mask=offsets < n, other=float("-inf"))
    tl.store(y_ptr + offsets, x - tl.max(x), mask=offsets < n)


@pytest.mark.parametrize(("n", "promise"), [(1024, "Aligned16"), (1001, "Aligned")])
def test_a_masked_row_moves_in_vectors(n, promise):
    x, y = -torch.rand(n) - 1, torch.zeros(n + 1)
    kernel = kt.from_triton(scaled)
    kernel[(1,)](x, y, n, 1024)
    assert torch.equal(y, torch.cat([x - x.max(), torch.zeros(1)]))
    source = kernel.emit(x, y, n, 1024, standalone=False)
    assert f"kt::{promise}<0>" in source and re.search(r"kt::load<\w+, /\*Run=\*/4>", source)


@triton.jit
def far(x_ptr, y_ptr, big, start, limit):
    at = tl.arange(0, 32)
    tl.store(y_ptr + at, tl.load(x_ptr + (big * 4 + at), mask=start + at < limit, other=0.0))


@pytest.mark.parametrize(
    ("start", "limit", "count"),
    [(-(2**31) + 1, 2**31 - 1, 32), (2**31 - 41, -(2**31) + 1, 0), (2**40 + 1, 2**40 + 6, 5)],
)
def test_an_offset_wraps_as_int32_and_a_bound_may_be_far(start, limit, count):
    x, y = torch.arange(1.0, 65), torch.empty(32)
    kt.from_triton(far)[(1,)](x, y, 2**30 + 3, start, limit)
    assert torch.equal(y, torch.cat([x[12 : 12 + count], torch.zeros(32 - count)]))


@triton.jit
def wrapped_rows(x_ptr, y_ptr, first, m, stored, HOW: tl.constexpr):
    rows, cols = first + tl.arange(0, 16), tl.arange(0, 16)
    x = tl.load(x_ptr + (rows % m)[:, None] * 16 + cols)
    if HOW == "summed":
        x += tl.sum(x, 0)[None, :]
    elif HOW == "transposed":
        x = tl.trans(x)
    elif HOW == "multiplied":
        x = tl.dot(x, x, input_precision="ieee")
    elif HOW == "weighted":
        x = tl.dot(x, tl.full((16, 16), 1.0, tl.float32), input_precision="ieee")
    tl.store(y_ptr + rows[:, None] * 16 + cols, x, mask=rows[:, None] < (stored if HOW == "longer" else m))


@pytest.mark.parametrize("how", ["plain", "summed", "transposed", "multiplied", "longer"])
def test_rows_that_wrap_are_dropped_only_where_nothing_sees_them(how):
    x, y = torch.arange(160.0).reshape(10, 16) % 7, torch.zeros(16, 16)
    kernel = kt.from_triton(wrapped_rows)
    kernel[(1,)](x, y, 0, 10, 14, how)
    tile, rows = x[torch.arange(16) % 10], 14 if how == "longer" else 10
    wanted = {"summed": tile + tile.sum(0), "transposed": tile.T, "multiplied": tile @ tile}.get(how, tile)
    assert torch.equal(y[:rows], wanted[:rows]) and not y[rows:].any()
    assert ("kt::gather" not in kernel.emit(x, y, 0, 10, 14, how, standalone=False)) == (how == "plain")


def test_negative_rows_wrap_toward_zero():
    x, y = torch.arange(512.0).reshape(32, 16), torch.zeros(64, 16)
    kt.from_triton(wrapped_rows)[(1,)](x[16:], y[32:], -12, 10, 14, "plain")
    assert torch.equal(y[20:36], x[16 + torch.arange(-12, 4).fmod(10)])


def test_a_store_of_a_products_negative_rows_that_were_wrapped_is_stopped(card_arch):
    if card_arch:
        pytest.skip("a failed test would leave the GPU unusable")
    x, y = torch.zeros(32, 16), torch.zeros(64, 16)
    with pytest.raises(kt.Error, match="out of range"):
        kt.from_triton(wrapped_rows)[(1,)](x[16:], y[32:], -18, 10, 14, "weighted")


@triton.jit
def moved_rows(x_ptr, y_ptr, table, stride, n, IS_TRANSPOSED: tl.constexpr):
    row, cols = tl.load(table + tl.arange(0, 8)), tl.arange(0, 32)
    x_ptr += 4 * stride
    is_wanted = (row != 1)[:, None] & (cols < n)
    if IS_TRANSPOSED:
        x = tl.load(x_ptr + (cols[:, None] + row * stride), mask=is_wanted.T, other=-1.0).T
    else:
        x = tl.load(x_ptr + row.to(tl.int64)[:, None] * stride + cols, mask=is_wanted, other=-1.0)
    tl.store(y_ptr + ((3 - row[:, None]) * 32 + cols), x, mask=(row > -4)[:, None])


@pytest.mark.parametrize(("n", "is_transposed"), [(16, False), (21, True)])
def test_gathered_rows_have_one_offset_each(n, is_transposed):
    x, y, table = torch.randn(8, 48), torch.zeros(8, 32), torch.tensor([2, -4, 0, 3, -1, 1, -3, -2], dtype=torch.int32)
    kernel, arguments = kt.from_triton(moved_rows), (x, y, table, 48, n, is_transposed)
    kernel[(1,)](*arguments)
    wanted = x[:, :32].clone()
    wanted[:, n:], wanted[5], wanted[0] = -1, -1, 0
    assert torch.equal(y, wanted.flip(0))
    assert kernel.emit(*arguments, standalone=False).count("kt::view_at") == 3


@triton.jit
def repeated(x_ptr, y_ptr, first, m, n):
    rows, cols = first + tl.arange(0, 32)[:, None], tl.arange(0, 16)[None, :]
    x_ptr += 64
    words = tl.load(x_ptr + rows // 8 * 16 + cols, mask=rows < m)
    scale = tl.load(x_ptr + (first + cols) // 16, mask=cols < n, other=1.0)
    tl.store(y_ptr + (rows - first) * 16 + cols, words * scale + tl.load(x_ptr + (cols >> 2)))


@pytest.mark.parametrize(("first", "is_recovered"), [(32, True), (-16, False), (3, False)])
def test_an_element_that_repeats_is_loaded_once(first, is_recovered):
    x, y, m = torch.arange(256.0), torch.empty(32, 16), first + 21
    kernel = kt.from_triton(repeated)
    kernel[(1,)](x, y, first, m, 5)
    rows, cols = first + torch.arange(32)[:, None], torch.arange(16)
    words = torch.where(rows < m, x[64 + rows.div(8, rounding_mode="trunc") * 16 + cols], 0)
    scale = torch.where(cols < 5, x[64 + (first + cols).div(16, rounding_mode="trunc")], 1)
    assert torch.equal(y, words * scale + x[64 + cols // 4])
    assert ("kt::gather" not in kernel.emit(x, y, first, m, 5, standalone=False)) == is_recovered
