"""A tile whose elements share their divisors is divided by reciprocals, and must get the very bits of `/`."""

import numpy as np
import pytest

import kt

ROWS, COLS = 4, 1024


@kt.transpile(num_worker_warps=4)
def divide_rows(x: kt.In, divisors: kt.In, out: kt.Out):
    row = kt.bid(0)
    kt.store(out, (row, 0), kt.load(x, (row, 0), (ROWS, COLS)) / kt.load(divisors, (row, 0), (ROWS, 1)))


def floats(random, shape, exponents):
    """Return positive floats with any fraction, and an exponent from a range."""
    return np.ldexp(1 + random.random(shape), random.integers(*exponents, shape)).astype(np.float32)


def assert_same_bits(x, divisors):
    out = np.empty_like(x)
    divide_rows[len(x) // ROWS](x, divisors, out)
    with np.errstate(all="ignore"):
        expected = x / divisors
    np.testing.assert_array_equal(np.isnan(out), np.isnan(expected))
    np.testing.assert_array_equal(*(np.where(np.isnan(t), 0, t.view(np.uint32)) for t in (out, expected)))


def test_only_shared_divisors_take_a_reciprocal():
    @kt.transpile
    def unshared(x):
        tile = kt.load(x, (0, 0), (ROWS, COLS))
        kt.store(x, (0, 0), tile / (tile + 1) / 4)

    x = np.ones((ROWS, COLS), np.float32)
    assert "kt::divide<" in divide_rows.emit(x, x[:, :1].copy(), x.copy())
    assert "kt::divide<" not in unshared.emit(x)


def test_quotients_that_lie_next_to_a_tie():
    random = np.random.default_rng(0)
    divisors = floats(random, (256, 1), (-40, 40))
    divisors[:8, 0] = np.float32(2) - np.arange(1, 9, dtype=np.float32) * np.float32(2**-23)
    quotients = floats(random, (256, COLS), (-44, 44))
    ties = quotients.astype(np.float64) + np.spacing(quotients) / 2
    assert_same_bits((ties * divisors * random.choice([-1, 1], ties.shape)).astype(np.float32), divisors)


@pytest.mark.parametrize("exponents", [(-149, -120), (-110, -86), (-85, -80), (80, 85), (86, 127)])
def test_numerators_at_each_end_of_the_range(exponents):
    random = np.random.default_rng(1)
    scales = np.repeat([-149, -127, -60, -41, -40, -1, 0, 39, 40, 60, 126], ROWS)[:, None]
    divisors = np.ldexp(1 + random.random(scales.shape), scales).astype(np.float32)
    assert_same_bits(floats(random, (len(scales), COLS), exponents), divisors)


def test_zeros_infinities_and_nans():
    special = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, 3.0, -3.0], np.float32)
    x = np.full((len(special) ** 2 * ROWS, COLS), 7, np.float32)
    x[:, ::3] = np.repeat(special, len(special) * ROWS)[:, None]
    assert_same_bits(x, np.tile(np.repeat(special, ROWS), len(special))[:, None].copy())
