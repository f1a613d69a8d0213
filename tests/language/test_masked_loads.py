"""`kt.load` with a mask, against NumPy's masked arrays."""

import numpy as np
import pytest

import kt
from support import assert_equal, poisoned, small_integers

X = small_integers((7, 20), "float32", 0, 9) - 20
WANTED = np.random.default_rng(0).random((4, 16)) < 0.6
WANTED[:, 0] = True


def masked_tile(wanted):
    """The tile at (1, 1), of which 3 x 4 elements lie in the array."""
    return np.ma.masked_invalid(np.where(wanted, np.pad(X, ((0, 1), (0, 12)), constant_values=np.nan)[4:, 16:], np.nan))


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("part", [np.s_[:, :], np.s_[0], np.s_[:, 1:2]], ids=["whole", "row", "column"])
def test_masked_elements_are_padding_and_by_default_absent(part, order):
    @kt.transpile
    def read(x, wanted, filled, greatest, of_rows):
        mask = kt.load(wanted, (0, 0), (4, 16))[part]
        kt.store(
            filled, (0, 0), kt.load(x, (1, 1), (4, 16), order=order, mask=mask, padding_mode=kt.PaddingMode.POS_INF)
        )
        t = kt.load(x, (1, 1), (4, 16), order=order, mask=mask) - 1
        greatest[0] = t.max()
        kt.store(of_rows, (0,), t.sum(axis=1))

    filled, greatest, of_rows = poisoned((4, 16)), poisoned((1,)), poisoned((3,))
    read[1](X if order == "C" else X.T, WANTED, filled, greatest, of_rows)
    tile = masked_tile(WANTED[part])
    assert_equal(filled, tile.filled(np.inf))
    assert greatest[0] == tile.max() - 1
    sums = (tile - 1).sum(axis=1)[:3]
    assert_equal(of_rows[~np.ma.getmaskarray(sums)], sums.compressed())


def test_one_flag_masks_a_whole_tile_or_one_element():
    @kt.transpile
    def read(x, out, count):
        for i in range(3):
            out[i, 0] = kt.load(x, (i, 2), (), mask=i < count, padding_mode=kt.PaddingMode.ZERO)
            atomically = {"memory_order": kt.MemoryOrder.RELAXED, "memory_scope": kt.MemoryScope.DEVICE}
            first, second = kt.load(x, (6, 0), (1, 4)), kt.load(x, (i, 0), (1, 4), mask=i < count, **atomically)
            out[i, 1] = kt.cat((first, second), axis=1).max()

    out = poisoned((3, 2))
    read[1](X, out, 2)
    assert_equal(out, [[X[i, 2] * (i < 2), X[[6, i] if i < 2 else 6, :4].max()] for i in range(3)])


def test_checked_mode_reports_a_masked_element_that_is_stored(monkeypatch):
    @kt.transpile
    def copy(x, out, count):
        kt.store(out, (0,), kt.load(x, (0,), (8,), mask=kt.arange(8, dtype=kt.int32) < count))

    monkeypatch.setenv("KT_CHECK", "1")
    out = poisoned((5,))
    copy[1](X[0], out, 5)
    assert_equal(out, X[0, :5])
    with pytest.raises(kt.CheckError, match="padding"):
        copy[1](X[0], out, 4)


@pytest.mark.parametrize(
    ("shape", "dtype", "message"),
    [((8,), kt.int32, "`mask` must be bool"), ((4,), kt.bool_, r"`mask` has shape \(4,\)")],
)
def test_a_mask_of_another_type_is_refused(shape, dtype, message):
    @kt.transpile
    def copy(x, out):
        kt.store(out, (0,), kt.load(x, (0,), (8,), mask=kt.ones(shape, dtype)))

    with pytest.raises(kt.TileTypeError, match=message):
        copy[1](X[0], poisoned((8,)))
