"""Checked mode. Each kernel has a fault that an argument switches on, and so is its own correct twin."""

import linecache

import numpy as np
import pytest

import kt
from kt import simt
from support import assert_equal, poisoned

pytestmark = pytest.mark.usefixtures("checked")


def assert_caught(kernel, grid, make_arguments, faults):
    """The kernel's last argument chooses a fault, whose line ends in `# fault N`. With 0 it is correct."""
    for number, message in enumerate(faults, 1):
        with pytest.raises(kt.CheckError, match=message) as caught:
            kernel[grid](*make_arguments(), number)
        places = [caught.value.loc, *(place for place, _ in caught.value.notes)]
        assert any(linecache.getline(p.filename, p.line).endswith(f"# fault {number}\n") for p in places), caught.value
    arguments = make_arguments()
    kernel[grid](*arguments, 0)
    return arguments


def test_a_thread_out_of_bounds_dividing_by_zero_or_failing_an_assertion():
    def get(x, i):
        return x[i, 0]  # fault 1

    @kt.transpile(block=8)
    def faulty(x, out, own: kt.Disjoint, fault: int):
        i, board, mine = simt.index(), simt.shared(8, kt.int32), simt.local(2, kt.int32)
        at = [kt.int32(fault == k and i == 11) for k in range(11)]
        board[simt.thread_idx() + 5 * at[2]] = get(x, i + 5 * at[1])  # fault 2
        mine[2 * at[3]] = 7  # fault 3
        out[i - 30 * at[4]] = mine[0]  # fault 4
        out[i] //= 1 - at[5]  # fault 5
        out[i] += 1 % (1 - at[10]) + (6 // i if i > 0 else 0)  # fault 10
        simt.atomic_add(out, 16 + at[6], 1)  # fault 6
        assert not at[7], "too far"  # fault 7
        own[i, 2 * at[8]] = 1  # fault 8
        simt.load_vector(x, (i, at[9]), 4)  # fault 9

    def arguments():
        return np.ones((16, 4), "int32"), np.zeros(17, "int32"), np.zeros((12, 2), "int32")

    who = r"thread \(3, 0, 0\) of block \(1, 0, 0\) of `faulty` "
    expected = {
        1: r"reads `x\[16, 0\]`, which is outside its shape \(16, 4\)",
        2: r"writes `board\[8\]`",
        3: r"writes `mine\[2\]`",
        4: r"writes `out\[-19\]`",
        5: "divides an integer by zero",
        6: r"updates `out\[17\]`",
        7: "fails an assertion: too far",
        8: r"writes `own\[11, 2\]`",
        9: r"reads `x\[11, 4\]`",
        10: "divides an integer by zero",
    }
    _, out, _ = assert_caught(faulty, 2, arguments, [who + text for text in expected.values()])
    assert_equal(out, [7 + (6 // i if i else 0) for i in range(16)] + [16])


def test_an_index_that_would_wrap_into_its_array():
    @kt.transpile(block=1)
    def faulty(x, row: int, fault: int):
        x[row, kt.uint64(0) - (fault == 1)] = 1  # fault 1
        simt.store_vector(x, (row, (fault == 2) << 30), (2, 3, 4, 5))  # fault 2

    faults = [r"writes `x\[0, 9\d{18}\]`", r"writes `x\[0, 4294967296\]`"]
    x, _ = assert_caught(faulty, 1, lambda: (np.zeros((1, 4), "int32"), 0), faults)
    assert_equal(x, [[2, 3, 4, 5]])


def test_a_tile_out_of_bounds_dividing_by_zero_or_failing_an_assertion():
    @kt.transpile
    def faulty(x, out, fault: int):
        at, i = [kt.int32(fault == k) for k in range(9)], kt.arange(6, dtype=kt.int32)
        t = kt.load(x, (3 * at[1],), (6,))  # fault 1
        t += kt.load(x, (9,), (6,), padding_mode=kt.PaddingMode.ZERO) + kt.gather(x, i + 20)
        t += kt.gather(x, i + 5 * at[2], check_bounds=False)  # fault 2
        t += kt.load(x, (at[3],), (6,), check_bounds=False)  # fault 3
        t += 12 // (6 - i - at[4])  # fault 4
        t += x[10 * at[5]]  # fault 5
        assert i + at[6] < 6  # fault 6
        kt.store(out, (-at[7],), t)  # fault 7
        kt.scatter(out, i + 6, t, mask=i < at[8], check_bounds=False)  # fault 8

    faults = [r"reads `x\[18\]`", r"reads `x\[10\]`", r"reads `x\[11\]`", "by zero", r"reads `x\[10\]`", "assertion"]
    faults += [r"writes `out\[-6\]`", r"writes `out\[6\]`"]
    _, out = assert_caught(faulty, 1, lambda: (np.ones(10, "int32"), np.zeros(6, "int32")), faults)
    assert_equal(out, 4 + 12 // (6 - np.arange(6)))


@pytest.mark.parametrize("dtype, poison", [("float32", np.nan), ("int32", 2**31 - 1)])
def test_default_padding_is_poisoned_where_threads_get_it(dtype, poison):
    @kt.transpile(block=32)
    def pad(x, out):
        t, board = simt.thread_idx(), simt.shared(32, x.dtype)
        kt.store(board, (0,), kt.load(x, (0,), (32,)))
        out[0, t] = board[t]
        out[1, t] = simt.from_tile(kt.load(x, (0,), (32,)))
        out[2, t] = simt.from_tile(kt.load(x, (0,), (32,), padding_mode=kt.PaddingMode.ZERO))

    out = np.zeros((3, 32), dtype)
    pad[1](np.ones(31, dtype), out)
    assert_equal(out[:, 30:], [[1, poison], [1, poison], [1, 0]])


def test_races_and_unwritten_shared_memory(on_cpu):
    @kt.transpile(block=64)
    def faulty(out, total, fault: int):
        t, board = simt.thread_idx(), simt.shared(65, kt.int32)
        board[t] = t
        if fault != 1:
            simt.sync()
        v = board[63 - t]  # fault 1
        if fault == 2:
            v += board[64]  # fault 2
        out[simt.index() // (2 if fault == 3 else 1)] = v  # fault 3
        if t == 0 and fault == 4:
            total[0] += 1  # fault 4
        elif t == 0:
            simt.atomic_add(total, 0, 1)

    faults = ["race on .*`board`", "`board`", r"race on `out\[\d+\]`", r"race on `total\[0\]`"]
    out, total = assert_caught(faulty, 2, lambda: (poisoned(128, "int32"), np.zeros(1, "int32")), faults)
    assert_equal(out, [*range(63, -1, -1)] * 2)
    assert total[0] == 2


def test_a_barrier_that_a_block_misses_and_a_block_that_leaves_early(on_cpu):
    @kt.transpile(block=32, cluster=2)
    def faulty(out, fault: int):
        board = simt.shared(32, kt.int32)
        board[simt.thread_idx()] = simt.index()
        if fault == 1 and simt.cluster_rank() == 1:
            return
        simt.cluster_sync()  # fault 1
        theirs = simt.cluster_shared(board, 1 - simt.cluster_rank() + (2 if fault == 3 else 0))  # fault 3
        out[simt.index()] = theirs[simt.thread_idx()]  # fault 2
        if fault != 2:
            simt.cluster_sync()

    (out,) = assert_caught(
        faulty, 2, lambda: (poisoned(64, "int32"),), ["barrier", "left its cluster early", "from 0 to 1"]
    )
    assert_equal(out, np.arange(64) ^ 32)


def test_blocks_of_a_tile_kernel_that_race_and_a_lock_with_no_order(on_cpu):
    @kt.transpile
    def tiles(out, fault: int):
        kt.store(out, (kt.bid(0) * (1 - fault),), kt.ones((32,), kt.int32))  # fault 1

    @kt.transpile(block=2)
    def locked(lock, total, fault: int):
        while simt.atomic_cas(lock, 0, 0, 1, memory_order=kt.MemoryOrder.ACQUIRE):
            pass
        total[0] += 1  # fault 1
        if not fault:
            simt.fence()
        simt.atomic_store(lock, 0, 0)

    assert_equal(assert_caught(tiles, 2, lambda: (np.zeros(64, "int32"),), ["race on `out"])[0], [1] * 64)
    assert assert_caught(locked, 2, lambda: (np.zeros(1, "int32"), np.zeros(1, "int32")), ["race on `total"])[1] == 4


def test_switched_off_it_leaves_no_trace(monkeypatch):
    @kt.transpile(block=32)
    def divide(x):
        x[simt.index()] //= x[0]
        simt.sync()

    words = ["kt::check(", "kt::check_subscript", "Report", "at_site", "watched"]
    assert all(word in divide.emit(np.ones(32, "int32"), standalone=False) for word in words)
    monkeypatch.delenv("KT_CHECK")
    assert not any(word in divide.emit(np.ones(32, "int32"), standalone=False) for word in words)
