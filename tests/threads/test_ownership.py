"""`kt.Partition` and `kt.Disjoint`, from the launch to the kernel."""

import numpy as np
import pytest

import kt
from kt import simt
from support import assert_equal, poisoned, refused, sample


@kt.transpile
def accumulate(z: kt.Partition, x: kt.In):
    z.store(z.load() + kt.load_like(x, z))


@pytest.mark.parametrize("shape, piece", [((300,), (128,)), ((9, 70), (4, 32)), ((3, 2, 5, 7), (2, 1, 2, 4))])
def test_partitions_cover_ragged_arrays_once(shape, piece, checked):
    z, x = sample(shape), sample(shape, seed=1)
    expected = z + x
    accumulate(kt.partition(z, piece), x)
    assert_equal(z, expected)


def test_a_piece_knows_its_place_and_shape():
    @kt.transpile
    def label(z: kt.Partition[kt.int32, int, int]):
        z.store(100 * z.index[0] + 10 * z.index[1] + z.shape[1])

    z = poisoned((5, 9), "int32")
    label(kt.partition(z, (2, 4)))
    row, col = np.indices(z.shape)
    assert_equal(z, 100 * (row // 2) + 10 * (col // 4) + 4)


def test_interleaved_views_are_accepted_and_overlapping_ones_refused():
    a = np.ones(64, "float32")
    accumulate(kt.partition(a[::2], (16,)), a[1::2])
    assert_equal(a, [2, 1] * 32)
    with pytest.raises(kt.LaunchError, match="`z`.*overlaps `x`"):
        accumulate(kt.partition(a[1:], (16,)), a[:-1])


def test_a_disjoint_drops_writes_and_reads_zero_past_its_end():
    def move(pos, i, d):
        pos[i, d] += 1.0

    @kt.transpile(block=32)
    def step(pos: kt.Disjoint[kt.float32, int, int], seen: kt.Disjoint[kt.float32, int]):
        i = simt.index()
        for d in range(-1, pos.shape[1] + (i >= len(pos))):  # past the end, no index is a fault
            move(pos, i, d)
        seen[i] = pos[i, 0] + len(pos)

    whole, seen = np.zeros((64, 3), "float32"), poisoned(64)
    step.over(64)(whole[:40], seen)
    assert_equal(whole, [[1, 1, 2]] * 40 + [[0, 0, 0]] * 24)
    assert_equal(seen, [41] * 40 + [40] * 24)
    with pytest.raises(kt.LaunchError, match="2 blocks along y"):
        step[2, 2](whole, seen)


def stores_elsewhere(z: kt.Partition):
    kt.store(z, (0, 0), z.load())  # <-


def subscripts_a_partition(z: kt.Partition):
    z[0, 0] = 1.0  # <-


def reaches_inside(z: kt.Partition):
    kt.store(z._array, (0, 0), z.load())  # <-


def stores_another_shape(z: kt.Partition):
    z.store(kt.zeros((8, 8), kt.float32))  # <-


@pytest.mark.parametrize(
    "function, message",
    [
        (stores_elsewhere, "a kt.Partition"),
        (subscripts_a_partition, "a kt.Partition"),
        (reaches_inside, "no attribute"),
        (stores_another_shape, "broadcast"),
    ],
)
def test_a_block_cannot_leave_its_piece(function, message):
    with refused(match=message):
        kt.transpile(function).emit(kt.partition(sample((8, 8)), (4, 4)))


def neighbour(out: kt.Disjoint):
    out[simt.index() + 1, 0] = 1.0  # <-


def within_the_block(out: kt.Disjoint):
    out[simt.thread_idx(), 0] = 1.0  # <-


def reassigned(out: kt.Disjoint):
    i = simt.index()
    if i > 3:
        i = 0
    out[i, 0] = 1.0  # <-


def transposed(out: kt.Disjoint):
    row, col = simt.indices()
    out[col, row] = out[row, col]  # <-


def by_an_atomic(out: kt.Disjoint):
    simt.atomic_add(out, (0, 0), 1.0)  # <-


@pytest.mark.parametrize("function", [neighbour, within_the_block, reassigned, transposed, by_an_atomic])
def test_a_thread_cannot_leave_its_index(function):
    with refused(match="a kt.Disjoint"):
        kt.transpile(block=(8, 4))(function).emit(sample((8, 8)))


def test_a_tile_kernel_has_no_disjoint():
    @kt.transpile
    def tiles(out: kt.Disjoint):  # <-
        pass

    with refused(match="only a thread kernel"):
        tiles.emit(sample(4))
