"""Exchanges are free of bank conflicts, by a simulation of the banks that shares no code with the compiler's count."""

import itertools
from collections import Counter
from random import Random

import numpy as np
import pytest

from generated.layouts.drawing import fragment_layout, random_layout
from kt.transpiler.layout.blocked import blocked
from kt.transpiler.layout.exchange import Arrangement, arrange

ITEMSIZES = [1, 2, 4, 8]


def offset(arrangement, layout, thread, register):
    return arrangement.offset(int(np.ravel_multi_index(layout.coordinates(thread, register), layout.shape)))


def passes(arrangement, layout, itemsize, threads):
    """Return the most words that one bank must serve at once, and check that each access is one aligned vector.

    A warp's access is served 128 bytes of requests at a time: all its lanes, or a half or a quarter of them.
    """
    run, worst = arrangement.run(layout, itemsize), 0
    together = min(32, 128 // (run * itemsize))
    registers = sorted({0, layout.registers // 2 // run * run, layout.registers - run})
    for warp, register in itertools.product({0, threads - 32}, registers):
        for first in range(warp, warp + 32, together):
            words = set()
            for thread in range(first, first + together):
                offsets = [offset(arrangement, layout, thread, register + i) for i in range(run)]
                assert offsets[0] % run == 0 and offsets == list(range(offsets[0], offsets[0] + run))
                words |= {byte // 4 for byte in range(offsets[0] * itemsize, (offsets[-1] + 1) * itemsize)}
            worst = max(worst, *Counter(word % 32 for word in words).values())
    return worst


def assert_free_of_conflicts(source, destination, itemsize, threads):
    arrangement = arrange(source, destination, itemsize)
    found = [passes(arrangement, side, itemsize, threads) for side in (source, destination)]
    assert found == [1, 1], f"{source} to {destination}: {arrangement}"
    if len(source.flat) <= 10:
        assert sorted(map(arrangement.offset, range(1 << len(source.flat)))) == list(range(1 << len(source.flat)))


def test_the_simulation_sees_the_conflicts_of_a_plain_transpose():
    row_major = Arrangement((32, 32), tuple(range(10)), ())
    assert [passes(row_major, blocked((32, 32), 1024, axis), 4, 32) for axis in (1, 0)] == [1, 32]


@pytest.mark.parametrize("itemsize", ITEMSIZES)
def test_transposes(itemsize):
    for shape in itertools.product([16, 32, 64, 128, 256], repeat=2):
        threads = min(1024, max(128, shape[0] * shape[1] // 32))
        for run in (1, 16 // itemsize):
            assert_free_of_conflicts(*(blocked(shape, threads, axis, run) for axis in (1, 0)), itemsize, threads)


@pytest.mark.parametrize("itemsize", ITEMSIZES)
def test_fragments_to_rows(itemsize):
    for shape in itertools.product([64, 128], [8, 32, 256]):
        rows = blocked(shape, 128, 1, min(shape[1], 16 // itemsize))
        assert_free_of_conflicts(fragment_layout(shape, 128), rows, itemsize, 128)


@pytest.mark.parametrize("itemsize", ITEMSIZES)
def test_random_pairs(itemsize):
    random = Random(itemsize)
    for _ in range(100):
        shape, threads = (1 << random.randint(1, 7), 1 << random.randint(1, 7)), random.choice([32, 128, 256])
        assert_free_of_conflicts(*(random_layout(random, shape, threads) for _ in range(2)), itemsize, threads)
