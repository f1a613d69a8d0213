"""A matmul keeps TMA and multicast beside atomics and flags, since effects say just what those order."""

import numpy as np
import pytest

import kt
from kt.runtime.cuda import nvrtc
from mma.operands import operands, product, tile
from support import assert_equal, needs_nvrtc, poisoned

RELAXED, ACQUIRE, RELEASE = kt.MemoryOrder.RELAXED, kt.MemoryOrder.ACQUIRE, kt.MemoryOrder.RELEASE
DEVICE = kt.MemoryScope.DEVICE

pytestmark = [needs_nvrtc, pytest.mark.parametrize("arch", ["sm_90"], indirect=True)]


@pytest.fixture(params=["plain", "checked"])
def mode(request, monkeypatch):
    """In checked mode, the CPU back end looks for races too."""
    monkeypatch.setenv("KT_CHECK", str(int(request.param == "checked")))


def multiply(a, b, index, columns):
    m, n = index // columns, index % columns
    acc = kt.zeros((64, 64), kt.float32)
    for k in range(kt.cdiv(a.shape[1], 32)):
        acc = kt.mma(tile(a, (m, k), (64, 32)), tile(b, (k, n), (32, 64)), acc)
    return (m, n), acc


def wait_for(flags, index):
    while kt.load(flags, index, (), memory_order=ACQUIRE, memory_scope=DEVICE) == 0:
        pass


def features(kernel, *arguments):
    source = kernel.emit(*arguments, arch="sm_90")
    ptx = nvrtc.compile_source(source, "k.cu", {}, nvrtc.flags("sm_90a")).ptx
    marks = {"loads": ".shared::cluster.global", "multicast": ".multicast::cluster", "stores": ".global.shared::cta"}
    lines = [line for line in ptx.splitlines() if "cp.async.bulk.tensor" in line]
    return {name for name, mark in marks.items() if any(mark in line for line in lines)}


ALL = {"loads", "multicast", "stores"}


def problem(rows=3, columns=2, depth=288):
    a, b = operands((64 * rows, depth), (depth, 64 * columns))
    return a, b, poisoned((64 * rows, 64 * columns))


@pytest.mark.parametrize("where", ["before", "inside", "after"])
def test_a_relaxed_atomic_on_another_array(launch, arch, where):
    @kt.transpile(occupancy=1)
    def counted(a, b, c, count, WHERE: kt.Constant[str]):
        m, n, acc = kt.bid(1), kt.bid(0), kt.zeros((64, 64), kt.float32)
        if WHERE == "before":
            kt.atomic_add(count, 0, 9, memory_order=RELAXED)
        for k in range(9):
            acc = kt.mma(tile(a, (m, k), (64, 32)), tile(b, (k, n), (32, 64)), acc)
            if WHERE == "inside":
                kt.atomic_add(count, 0, 1, memory_order=RELAXED)
        kt.store(c, (m, n), acc)
        if WHERE == "after":
            kt.atomic_add(count, 0, 9, memory_order=RELAXED)

    (a, b, c), count = problem(), np.int32([0])
    launch(counted, (2, 3), a, b, c, count, where)
    assert_equal(c, product(a, b))
    assert count[0] == 6 * 9 and features(counted, a, b, c, count, where) == ALL
    assert "kt::scheduler" in counted.emit(a, b, c, count, where, arch=arch, standalone=False)


@kt.transpile
def one_ticket_each(a, b, c, counter, tiles, ORDER: kt.Constant[kt.MemoryOrder]):
    index = kt.atomic_add(counter, 0, 1, memory_order=ORDER)
    if index >= tiles:
        return
    kt.store(c, *multiply(a, b, index, 2))


@kt.transpile
def tickets_until_done(a, b, c, counter, tiles, ORDER: kt.Constant[kt.MemoryOrder]):
    while (index := kt.atomic_add(counter, 0, 1, memory_order=ORDER)) < tiles:
        kt.store(c, *multiply(a, b, index, 2))


@kt.transpile
def own_tile_then_tickets(a, b, c, counter, tiles, ORDER: kt.Constant[kt.MemoryOrder]):
    index = kt.bid(0)
    while index < tiles:
        kt.store(c, *multiply(a, b, index, 2))
        index = kt.num_blocks(0) + kt.atomic_add(counter, 0, 1, memory_order=ORDER)


@pytest.mark.parametrize("order", [RELAXED, kt.MemoryOrder.ACQ_REL], ids=["relaxed", "default"])
@pytest.mark.parametrize(
    "kernel", [one_ticket_each, tickets_until_done, own_tile_then_tickets], ids=lambda k: k.__name__
)
def test_a_tile_index_from_an_atomic_counter(launch, arch, kernel, order, mode):
    for tiles, blocks in [(6, 6), (5, 8), (5, 7)] + [(6, 2), (5, 2), (5, 3), (0, 2)] * (kernel is not one_ticket_each):
        (a, b, c), counter = problem(), np.int32([0])
        launch(kernel, blocks, a, b, c, counter, tiles, order)
        done = np.kron(np.arange(6).reshape(3, 2) < tiles, np.ones((64, 64), bool))
        assert_equal(c, np.where(done, product(a, b), poisoned(c.shape)), f"{tiles} tiles, {blocks} blocks")
    assert features(kernel, a, b, c, counter, 6, order) == ALL


def test_a_flag_after_the_loop(launch, arch, mode):
    """Every block stores to one tile of `last`, in turn, so the last block's stays."""

    @kt.transpile
    def in_turn(a, b, c, last, flags):
        place, acc = multiply(a, b, kt.bid(0), 2)
        kt.store(c, place, acc)
        wait_for(flags, kt.bid(0))
        kt.store(last, (0, 0), acc)
        kt.store(flags, kt.bid(0) + 1, 1, memory_order=RELEASE, memory_scope=DEVICE)

    (a, b, c), last, flags = problem(rows=2), poisoned((64, 64)), np.int32([1, 0, 0, 0, 0])
    launch(in_turn, 4, a, b, c, last, flags)
    assert_equal(c, product(a, b))
    assert_equal(last, product(a, b)[64:, 64:])
    assert features(in_turn, a, b, c, last, flags) == ALL


def test_an_operand_that_another_block_writes_first(launch, arch, mode):
    """Each block waits for its neighbour, so the two must not also wait for each other's loads."""

    @kt.transpile
    def chain(a, b, c, flags):
        wait_for(flags, kt.bid(0))
        place, acc = multiply(a, b, kt.bid(0), 1)
        kt.store(c, place, acc)
        for k in range(2):
            kt.store(a, (kt.bid(0) + 1, k), -tile(a, (kt.bid(0), k), (64, 32)))
        kt.store(flags, kt.bid(0) + 1, 1, memory_order=RELEASE, memory_scope=DEVICE)

    (a, b, c), flags = problem(rows=5, columns=1, depth=64), np.int32([1, 0, 0, 0, 0])
    expected = product(np.vstack([a[:64], -a[:64]] * 2), b)
    launch(chain, 4, a, b, c, flags)
    assert_equal(c[:256], expected)
    assert features(chain, a, b, c, flags) == {"loads", "stores"}


def test_an_operand_that_the_block_itself_has_just_written(launch, arch, mode):
    @kt.transpile
    def rewrite(a, b, c):
        for k in range(9):
            kt.store(a, (kt.bid(0), k), -tile(a, (kt.bid(0), k), (64, 32))[::-1])
        kt.store(c, *multiply(a, b, kt.bid(0), 1))

    a, b, c = problem(rows=4, columns=1)
    expected = product(-a.reshape(4, 64, -1)[:, ::-1].reshape(a.shape), b)
    launch(rewrite, 4, a, b, c)
    assert_equal(c, expected)
    assert features(rewrite, a, b, c) == ALL


def test_a_trip_count_from_a_tile(launch, arch, mode):
    @kt.transpile(num_ctas=2)
    def longest(a, b, c, lengths):
        acc = kt.zeros((64, 64), kt.float32)
        for k in range(kt.max(kt.load(lengths, kt.bid(0), 32))):
            acc = kt.mma(tile(a, (kt.bid(0), k), (64, 32)), tile(b, (k, 0), (32, 64)), acc)
        kt.store(c, (kt.bid(0), 0), acc)

    (a, b, c), lengths = problem(rows=6, columns=1), np.zeros((6, 32), np.int32)
    lengths[:, 7] = counts = [9, 9, 2, 8, 0, 3]
    launch(longest, 6, a, b, c, lengths.ravel())
    assert_equal(c, np.vstack([product(a[64 * m :][:64, : 32 * n], b[: 32 * n]) for m, n in enumerate(counts)]))
    assert features(longest, a, b, c, lengths.ravel()) == ALL
