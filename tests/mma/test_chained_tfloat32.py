"""Many small tfloat32 products in one block, where each one's result is an operand of the next."""

import re

import numpy as np
import pytest

import kt
from bench import delta_rule_kernels
from mma.operands import Int, operands, product, tile
from support import assert_close, assert_equal, needs_nvrtc, poisoned

tensor_cores = pytest.mark.parametrize("arch", ["sm_80", "sm_90"], indirect=True)


def times(a, b):
    return kt.mma(a.astype(kt.tfloat32), b.astype(kt.tfloat32), kt.zeros((a.shape[0], b.shape[1]), kt.float32))


def chain(a, b, c, out, M: Int, K: Int, N: Int):
    """Its right operands are a loaded matrix, a computed one, and an accumulator."""
    first = times(tile(a, (0, 0), (M, 16)), tile(b, (0, 0), (16, K)))
    right = tile(c, (0, 0), (K, N))
    square = times(right.T + 1, right)
    kt.store(out, (0, 0), times(times(first, right * 2) % 5, square))


@tensor_cores
@pytest.mark.parametrize("m, k, n", [(64, 64, 64), (48, 24, 40), (128, 12, 16)], ids=str)
def test_an_accumulator_is_the_next_left_operand(launch, m, k, n):
    (a, b, c), out = operands((m, 16), (16, k), (k, n), dtype="float32", limit=2), poisoned((m, n))
    launch(kt.transpile(chain), 1, a, b, c, out, m, k, n, expect="tensor cores")
    assert_equal(out, product(product(product(a, b), c * 2) % 5, product(c.T + 1, c)))


def powers(x, out):
    power = tile(x, (0, 0), (64, 64)) + 0
    for _ in kt.static_iter(range(8)):
        power = times(power, power) % 3
    kt.store(out, (0, 0), power)


@pytest.mark.parametrize("arch", ["sm_90"], indirect=True)
@pytest.mark.parametrize("hint", [None, 3])
def test_operands_take_turns_to_make_room_for_more_blocks(launch, arch, hint):
    [x], out, kernel = operands((64, 64), dtype="float32"), poisoned((64, 64)), kt.transpile(powers, occupancy=hint)
    launch(kernel, 1, x, out)
    source = kernel.emit(x, out, arch=arch, standalone=False)
    assert int(re.search(r"shared memory +([\d,]+)", source)[1].replace(",", "")) < 48 << 10  # and not 8 x 16 KiB
    assert source.count("kt::convert_layout") <= 1  # for the store
    for _ in range(8):
        x = product(x, x) % 3
    assert_equal(out, x)


@needs_nvrtc
def test_the_delta_rule_gets_its_two_blocks_without_spilling():
    rows, numbers = (kt.ArrayLike(kt.bfloat16, (4, 256, 128)), kt.ArrayLike(kt.float32, (4, 256)))
    arguments = rows, rows, numbers, numbers, rows, numbers, rows, rows, 64, 128
    built = delta_rule_kernels.solve_chunks.compile(*arguments, arch="sm_90")
    assert "__launch_bounds__(128, 2)" in built.source and built.spill_bytes == 0


@pytest.mark.parametrize("arch", ["sm_90"], indirect=True)
def test_a_costly_arm_of_where_is_no_branch(launch):
    """Branches would put one element's work after another's, and can make ptxas serialise the MMAs."""

    @kt.transpile
    def kernel(a, g, out):
        x, gates, rows = tile(a, (0, 0), (64, 32)), tile(g, (0, 0), (1, 64)), kt.arange(64, dtype=kt.int32)
        scores = kt.mma(x, x.T, kt.zeros((64, 64), kt.float32))
        kt.store(out, (0, 0), kt.where(rows[None, :] <= rows[:, None], scores * kt.exp2(gates.T - gates), 0.0))

    [a], g, out = operands((64, 32)), np.arange(64, dtype=np.float32)[None] % 5, poisoned((64, 64))
    launch(kernel, 1, a, g, out)
    assert_close(out, np.tril(product(a, a.T) * 2 ** (g.T - g)), ulps=2)
    assert not re.search(r"\?[^;]*exp2", kernel.emit(a, g, out, standalone=False))
