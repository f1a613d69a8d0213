"""What says which elements to load. Passes compute it early, in another thread, and for other blocks."""

import numpy as np
import pytest

import kt
from mma.operands import operands, product, tile
from support import assert_equal, needs_nvrtc, poisoned

ENDS = np.int32([1, 3, 7])  # of three groups of tiles


def step(a, b, m, k, acc):
    return kt.mma(tile(a, (m, k), (64, 32)), tile(b, (k, 0), (32, 64)), acc)


def partial(a, b, tiles):
    terms = (product(a[64 * m : 64 * m + 64, 32 * k : 32 * k + 32], b[32 * k : 32 * k + 32]) for m, k in tiles)
    return sum(terms, np.zeros((64, 64)))


def group_of(ends, index):
    """Past the last group, this would not end."""
    group = 0
    while tile(ends, group, ()) <= index:
        group += 1
    return group


def expected_group(index):
    return int(np.searchsorted(ENDS, index, side="right"))


def place(columns):
    def row():
        return kt.bid(0) // columns + 2 * kt.bid(1)

    return row(), kt.bid(0) % columns


def test_a_helper_that_reads_the_block_index(launch, arch):
    @kt.transpile(occupancy=1)
    def multiply(a, b, out):
        m, n = place(kt.cdiv(out.shape[1], 64))
        acc = kt.zeros((64, 64), kt.float32)
        for k in range(3):
            acc = kt.mma(tile(a, (m, k), (64, 32)), tile(b, (k, n), (32, 64)), acc)
        kt.store(out, (m, n), acc)

    (a, b), out = operands((256, 96), (96, 192)), poisoned((256, 192))
    launch(multiply, (6, 2), a, b, out)
    assert_equal(out, product(a, b))
    assert ("kt::scheduler" in multiply.emit(a, b, out, arch=arch, standalone=False)) == (arch == "sm_90")


def test_a_count_that_the_block_then_overwrites(launch, monkeypatch):
    @kt.transpile
    def append(a, b, lengths, out):
        length = kt.load(lengths, kt.bid(0), ())
        acc = kt.zeros((64, 64), kt.float32)
        for k in range(length):
            acc = step(a, b, 0, k, acc)
        kt.store(lengths, kt.bid(0), length + 1)
        for k in range(6, 8):
            acc = step(a, b, 0, k, acc)
        kt.store(out, (kt.bid(0), 0), acc)

    monkeypatch.setenv("KT_CHECK", "1")
    (a, b), lengths, out = operands((64, 256), (256, 64)), np.int32([0, 2, 0]), poisoned((192, 64))
    launch(append, 3, a, b, lengths, out)
    assert lengths.tolist() == [1, 3, 1]
    assert_equal(out, np.vstack([partial(a, b, [(0, k) for k in (*range(n), 6, 7)]) for n in (0, 2, 0)]))


def test_an_index_that_the_neighbour_overwrites(launch, monkeypatch):
    @kt.transpile
    def advance(a, b, rows, following, out):
        m = kt.load(rows, kt.bid(0), ())
        acc = kt.zeros((64, 64), kt.float32)
        for k in range(2):
            acc = step(a, b, m, k, acc)
        kt.store(following, kt.bid(0), m + 1)
        kt.store(out, (kt.bid(0), 0), acc)

    monkeypatch.setenv("KT_CHECK", "1")
    (a, b), rows, out = operands((192, 64), (64, 64)), np.int32([0, 1, 1, 2]), poisoned((256, 64))
    expected = np.vstack([partial(a, b, [(m, 0), (m, 1)]) for m in rows])
    assert "tma_pipeline" in advance.emit(a, b, rows, rows.copy(), out, arch="sm_90", standalone=False)
    launch(advance, 4, a, b, rows, rows, out)
    assert_equal(out, expected)


@pytest.mark.parametrize("blocks", [1, 2, 3, 4])
def test_a_search_in_each_iteration_of_a_strided_loop(launch, blocks):
    @kt.transpile
    def multiply(a, b, ends, out, count):
        acc = kt.zeros((64, 64), kt.float32)
        for k in range(kt.bid(0), count, kt.num_blocks(0)):
            acc = step(a, b, group_of(ends, k), k, acc)
        kt.store(out, (kt.bid(0), 0), acc)

    (a, b), out = operands((192, 224), (224, 64)), poisoned((64 * blocks, 64))
    launch(multiply, blocks, a, b, ENDS, out, 7)
    tiles = [[(expected_group(k), k) for k in range(block, 7, blocks)] for block in range(blocks)]
    assert_equal(out, np.vstack([partial(a, b, each) for each in tiles]))


@pytest.mark.parametrize("blocks", [6, 7])
def test_a_search_for_each_block(launch, blocks):
    @kt.transpile
    def multiply(a, b, ends, out):
        group, acc = group_of(ends, kt.bid(0)), kt.zeros((64, 64), kt.float32)
        for k in range(3):
            acc = step(a, b, group, k, acc)
        kt.store(out, (kt.bid(0), 0), acc)

    (a, b), out = operands((192, 96), (96, 64)), poisoned((64 * blocks, 64))
    launch(multiply, blocks, a, b, ENDS, out)
    assert_equal(out, np.vstack([product(a, b)[64 * expected_group(i) :][:64] for i in range(blocks)]))
    assert "InCluster" in multiply.emit(a, b, ENDS, out, arch="sm_90", standalone=False)


def test_a_search_that_a_return_ends(launch):
    @kt.transpile
    def multiply(a, b, keys, out, count):
        acc = kt.zeros((64, 64), kt.float32)
        for key in range(count):
            k = 0
            while tile(keys, k, ()) != key:
                k += 1
                if k == keys.shape[0]:
                    return
            acc = step(a, b, 0, k, acc)
            kt.store(out, (0, 0), acc)

    (a, b), out = operands((64, 128), (128, 64)), poisoned((64, 64))
    launch(multiply, 1, a, b, np.int32([2, 0, 9, 1]), out, 8)
    assert_equal(out, partial(a, b, [(0, 1), (0, 3), (0, 0)]))


@pytest.mark.parametrize("searched", ["start", "stop"])
def test_a_search_for_the_bounds_of_a_strided_loop(launch, searched):
    @kt.transpile
    def multiply(a, b, ends, out, last, SEARCHED: kt.Constant[str]):
        if SEARCHED == "start":
            start, stop = group_of(ends, kt.bid(0)), 3
        else:
            if last >= 7:
                return
            start, stop = kt.bid(0), group_of(ends, last) + 7
        acc = kt.zeros((64, 64), kt.float32)
        for k in range(start, stop, 2):
            acc = step(a, b, 0, k, acc)
        kt.store(out, (kt.bid(0), 0), acc)

    a, b = operands((64, 288), (288, 64))
    for last in (7, 6):
        out = poisoned((7 * 64, 64))
        launch(multiply, 7, a, b, ENDS, out, last, searched)
        ranges = [range(expected_group(i), 3, 2) if searched == "start" else range(i, 9, 2) for i in range(7)]
        expected = np.vstack([partial(a, b, [(0, k) for k in each]) for each in ranges])
        assert_equal(out, poisoned(out.shape) if (searched, last) == ("stop", 7) else expected)


def test_a_cursor_in_foreign_memory(launch):
    @kt.transpile
    def multiply(a, b, memory: kt.In, out, count):  # the address of a `kt.In` counts as foreign once it is an integer
        pointer = kt.bitcast(kt.bitcast(memory.foreign_pointer, kt.int64), kt.foreign_pointer_dtype(kt.int32))
        cursor, acc = kt.Array.from_foreign(pointer, (1,), (1,)), kt.zeros((64, 64), kt.float32)
        for _ in range(count):
            k = kt.load(cursor, 0, ())
            acc = step(a, b, 0, k, acc)
            kt.store(cursor, 0, k + 1)
        kt.store(out, (0, 0), acc)

    (a, b), out = operands((64, 128), (128, 64)), poisoned((64, 64))
    launch(multiply, 1, a, b, np.int32([0]), out, 4)
    assert_equal(out, product(a, b))


def test_a_cursor_that_is_written_through_a_chosen_pointer(launch):
    @kt.transpile
    def multiply(a, b, even, odd, out, count):
        chosen = kt.Array.from_foreign(odd.foreign_pointer if count % 2 else even.foreign_pointer, (1,), (1,))
        acc = kt.zeros((64, 64), kt.float32)
        for _ in range(count):
            k = kt.load(even, 0, ())
            acc = step(a, b, 0, k, acc)
            kt.store(chosen[:1], 0, k + 1)
        kt.store(out, (0, 0), acc)

    (a, b), even, odd, out = operands((64, 128), (128, 64)), np.int32([0]), np.int32([0]), poisoned((64, 64))
    launch(multiply, 1, a, b, even, odd, out, 4)
    assert_equal(out, product(a, b))
    assert (even[0], odd[0]) == (4, 0)


@kt.extern(source="__device__ inline int share(int parts) { return 2 / parts; }", name="share")
def share(parts: kt.int32) -> kt.int32: ...


@needs_nvrtc
def test_cpp_is_called_only_on_what_the_program_gives_it(launch):
    @kt.transpile
    def multiply(a, b, parts, out):
        own, acc = share(tile(parts, kt.bid(0), ())), kt.zeros((64, 64), kt.float32)
        for k in range(3):
            if (count := tile(parts, k, ())) == 0:
                break
            acc = step(a, b, share(count), own, acc)
        kt.store(out, (0, 0), acc + (share(count) if (count := tile(parts, 1, ())) else 0))

    (a, b), out = operands((128, 64), (64, 64)), poisoned((64, 64))
    launch(multiply, 1, a, b, np.int32([2]), out)
    assert_equal(out, partial(a, b, [(1, 1)]))


@kt.extern(source="__device__ inline int meet() { __syncthreads(); return 0; }", name="meet")
def meet() -> kt.int32: ...


@needs_nvrtc
def test_loads_do_not_run_ahead_of_cpp_that_may_synchronise():
    @kt.transpile(block=128)
    def multiply(a, b, out, count, MEETS: kt.Constant[bool]):
        acc = kt.zeros((64, 64), kt.float32)
        for k in range(count):
            if MEETS:
                meet()
            acc = step(a, b, 0, k, acc)
        kt.store(out, (0, 0), acc)

    arguments = *operands((64, 128), (128, 64)), poisoned((64, 64)), 4
    for meets in (False, True):
        assert ("kt::copy_async<" in multiply.emit(*arguments, meets, arch="sm_80", standalone=False)) != meets


def test_raw_memory_is_not_read_for_a_counter_that_has_wrapped(launch):
    @kt.transpile
    def multiply(a, b, rows, out, stop):
        acc = kt.zeros((64, 64), kt.float32)
        for k in range(0, stop, 2**30):
            acc = step(a, b, raw_item(rows, (k >> 30) & 3), 0, acc)
        kt.store(out, (0, 0), acc)

    (a, b), out = operands((128, 32), (32, 64)), poisoned((64, 64))
    launch(multiply, 1, a, b, np.int32([1, 0]), out, 2**30 + 1)
    assert_equal(out, partial(a, b, [(1, 0), (0, 0)]))


def raw_item(rows, index):
    """Past the end of `rows`, the address is gigabytes away."""
    return rows.get_raw_memory().load_offset(index if index < rows.shape[0] else 2**31 - 1)


@pytest.mark.parametrize("loop", ["plain", "strided", "left early", "for each block"])
def test_an_index_from_raw_memory(launch, loop):
    @kt.transpile
    def multiply(a, b, rows, out, LOOP: kt.Constant[str]):
        acc = kt.zeros((64, 64), kt.float32)
        own = raw_item(rows, kt.bid(0))
        for k in range(0, 9 if LOOP == "left early" else 3, kt.num_blocks(1) if LOOP == "strided" else 1):
            if LOOP == "left early" and k == 3:
                break
            acc = step(a, b, own if LOOP == "for each block" else raw_item(rows, k), k, acc)
        kt.store(out, (kt.bid(0), 0), acc)

    (a, b), rows, out = operands((192, 96), (96, 64)), np.int32([2, 0, 1]), poisoned((192, 64))
    launch(multiply, 3, a, b, rows, out, loop)
    tiles = [[(own if loop == "for each block" else rows[k], k) for k in range(3)] for own in rows]
    assert_equal(out, np.vstack([partial(a, b, each) for each in tiles]))
    copies = multiply.emit(a, b, rows, out, loop, arch="sm_80", standalone=False).count("kt::copy_async<")
    assert copies == (4 if loop in ("plain", "for each block") else 2)


def test_a_gather_that_the_other_operand_masks(launch):
    @kt.transpile
    def multiply(a, b, out, count):
        acc, places = kt.zeros((64, 64), kt.float32), kt.arange(64, dtype=kt.int32)
        for k in range(count):
            left = tile(a, (k, 0), (64, 64))
            acc = kt.mma(left, kt.gather(b, (64 * k + places[:, None], places[None, :]), mask=left > 0), acc)
        kt.store(out, (0, 0), acc)

    (a, b), out = operands((256, 64), (256, 64)), poisoned((64, 64))
    launch(multiply, 1, a, b, out, 4)
    assert_equal(out, product(a.reshape(4, 64, 64), (b * (a > 0)).reshape(4, 64, 64)).sum(0))
