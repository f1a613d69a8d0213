"""`Layout`, against the table of which register of which thread holds which element."""

import itertools
from random import Random

import numpy as np
import pytest

from generated.layouts.drawing import fragment_layout, random_layout
from kt.transpiler.layout.blocked import blocked
from kt.transpiler.layout.registers import Layout, register_bits, thread_bits

THREADS = 64
SHAPES = [(128,), (4, 8), (16, 32), (2, 8, 16)]
DRAWN = [random_layout(Random(seed), SHAPES[seed % 4], THREADS) for seed in range(16)]
each_layout = pytest.mark.parametrize("layout", DRAWN, ids=str)


def table(layout, threads=THREADS):
    """Return the coordinates of each thread's registers, as an array [thread, register, axis]."""
    return np.array([[layout.coordinates(t, i) for i in range(layout.registers)] for t in range(threads)])


def positions(layout):
    return np.ravel_multi_index(tuple(np.moveaxis(table(layout), -1, 0)), layout.shape)


def test_the_example_of_the_tutorial():
    layout = Layout((4, 8), ((*thread_bits(2), *register_bits(1)), (*register_bits(0), *thread_bits(0, 1))))
    assert table(layout, 8)[5].tolist() == [[1, 2], [1, 3], [3, 2], [3, 3]]
    assert (str(layout), layout.registers, layout.run(0), layout.run(1)) == ("{t2 i1 | i0 t0 t1}", 4, 1, 2)
    assert layout == blocked((4, 8), 8, axis=1, run=2)


def test_the_drawn_fragment_is_that_of_the_ptx_manual():
    expected = [[[lane // 4 + i // 2 * 8, lane % 4 * 2 + i % 2] for i in range(4)] for lane in range(32)]
    assert table(fragment_layout((16, 8), 32), 32).tolist() == expected


def test_a_layout_checks_itself():
    with pytest.raises(ValueError, match="does not cover"):
        Layout((8,), (thread_bits(0, 1),))
    with pytest.raises(ValueError, match="uses a bit twice"):
        Layout((2, 2), (thread_bits(0), thread_bits(0)))


def test_a_run_stops_at_the_end_of_a_padded_axis():
    assert [blocked((extent,), 32, 0, 8).run(0) for extent in (16, 12, 10, 9)] == [8, 4, 2, 1]
    assert blocked((12,), 32).is_padded and not blocked((16,), 32).is_padded


def test_warp_span():
    assert blocked((4, 1024), 128, 1, 4).warp_span(1) == 128
    assert fragment_layout((64, 32), 128).warp_span(0) == 16


@each_layout
def test_the_first_copies_hold_each_element_once(layout):
    held, copies = positions(layout), layout.copies_mask(THREADS)
    first = [thread for thread in range(THREADS) if not thread & copies]
    assert sorted(held[first].ravel()) == list(range(np.prod(layout.shape)))
    assert (held == held[np.arange(THREADS) & ~copies]).all()


@each_layout
def test_views_move_no_data(layout):
    for order in itertools.permutations(range(len(layout.shape))):
        assert (table(layout.permuted(order)) == table(layout)[..., order]).all()
    assert (positions(layout.reshaped((2, int(np.prod(layout.shape)) // 2))) == positions(layout)).all()


@each_layout
def test_a_projection_holds_what_lies_under_each_element(layout):
    shape = (1, *layout.shape[1:])
    under, projected = table(layout) % shape, layout.projected(shape)
    for thread in range(THREADS):
        wanted = [tuple(at) for at in under[thread]]
        assert [projected.coordinates(thread, i) for i in range(layout.registers)] == wanted
        assert {tuple(at) for at in table(projected.compacted(), thread + 1)[thread]} == set(wanted)


@each_layout
def test_one_layout_serves_another_only_if_each_thread_has_its_elements(layout):
    random, registers = Random(0), [bit for bit in layout.flat if bit in register_bits(*range(16))]
    renamed = dict(zip(registers, random.sample(registers, len(registers))))
    shuffled = Layout.from_flat(layout.shape, [renamed.get(bit, bit) for bit in layout.flat])
    assert layout.serves(shuffled)
    sources = layout.register_of(shuffled)
    order = [sum((i >> bit.number & 1) << k for k, bit in enumerate(sources)) for i in range(layout.registers)]
    assert (positions(layout)[:, order] == positions(shuffled)).all()
    for other in (random_layout(random, layout.shape, THREADS) for _ in range(8)):
        has_all = all(set(theirs) <= set(mine) for mine, theirs in zip(positions(layout), positions(other)))
        assert has_all or not layout.serves(other)
