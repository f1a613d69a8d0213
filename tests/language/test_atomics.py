"""Atomic operations, and loads and stores with a memory order."""

import numpy as np
import pytest

import kt
from support import assert_equal, needs_nvrtc, poisoned, sample, small_integers

from .evaluation import assert_values, compiled

RELAXED, ACQUIRE, RELEASE = kt.MemoryOrder.RELAXED, kt.MemoryOrder.ACQUIRE, kt.MemoryOrder.RELEASE
DEVICE = kt.MemoryScope.DEVICE
ON_NUMBERS = {"add": np.add, "min": np.minimum, "max": np.maximum}
ON_BITS = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}


def operations_on(dtype):
    exchange = {} if "16" in dtype else {"xchg": lambda old, new: new}
    return ON_NUMBERS | exchange | ({} if "float" in dtype else ON_BITS)


def every_operation(names):
    """Return a kernel that applies each atomic to its own row: to a tile, to a scalar, and through raw memory."""

    @kt.transpile
    def kernel(x, updates, old):
        cols, update = kt.arange(24, dtype=kt.int32), kt.load(updates, 0, 24)
        for row, name in enumerate(names):
            function, by_offset = getattr(kt, f"atomic_{name}"), getattr(x.get_raw_memory(), f"atomic_{name}_offset")
            old[row, cols] = function(x, (row, cols), update, mask=cols < 22, memory_scope=kt.MemoryScope.SYS)
            old[row, 22] = function(x, (row, 22), update[22], memory_order=RELAXED)
            old[row, 23] = by_offset(row * x.strides[0] + 23, update[23], memory_scope=kt.MemoryScope.BLOCK)
            function(x, (row, cols + 24), update)  # outside the array

    return kernel


@pytest.mark.parametrize("dtype", ["int32", "uint64", "float32", "float64", "float16", "bfloat16"])
def test_each_operation(dtype):
    operations = operations_on(dtype)
    x, updates = sample((len(operations), 24), dtype, 1), sample(24, dtype, 2)
    before, old = x.copy(), poisoned(x.shape, dtype)
    every_operation(tuple(operations))[1](x, updates, old)
    assert_equal(old, before)
    assert_equal(x, [function(row, updates) for function, row in zip(operations.values(), before)])


@needs_nvrtc
@pytest.mark.parametrize("arch", ["sm_75", "sm_90"])
def test_each_operation_compiles(arch):
    for dtype in ("uint32", "int64", "float32", "float64", "float16", "bfloat16"):
        x = np.zeros((8, 24), dtype)
        assert every_operation(tuple(operations_on(dtype))).compile(x, x[0].copy(), x.copy(), arch=arch).cubin


def test_compare_and_exchange():
    def exchanges(x):
        places = kt.arange(8, dtype=kt.int32) - 1
        old = kt.atomic_cas(x, places, places.astype(kt.float32), 9)
        return old, x.get_raw_memory().atomic_cas_offset(0, 9, -1), kt.atomic_cas(x, 1, 4, 5)

    x = np.array([0, 3, 2, 3, 0, 5], np.float32)
    assert_values(compiled(exchanges)(x), [[-1, 0, 3, 2, 3, 0, 5, 6], 9, 3])
    assert_equal(x, [-1, 3, 9, 9, 0, 9])


def test_each_element_counts_once_and_every_copy_sees_its_result():
    @kt.transpile
    def kernel(x, bins, counters, tickets):
        values = kt.load(x, kt.bid(0), 1024, padding_mode=kt.PaddingMode.ZERO)
        kt.atomic_add(bins, values, 1, memory_order=RELAXED)
        few = kt.atomic_add(counters, kt.arange(4, dtype=kt.int32), 1)
        one = kt.atomic_add(counters, 4, 1)
        kt.store(tickets, (kt.bid(0), 0, 0), kt.broadcast_to(few[:, None] * 100 + one, (1, 4, 256)))

    x, bins, counters = abs(small_integers(3072, "int32", limit=9)), np.zeros(10, np.int32), np.zeros(5, np.int32)
    tickets = poisoned((3, 4, 256), "int32")
    kernel[3](x, bins, counters, tickets)
    assert_equal(bins, np.bincount(x))
    assert_equal(counters, [3] * 5)
    for part in divmod(tickets, 100):
        assert_equal(np.sort(part, 0), np.broadcast_to(np.arange(3)[:, None, None], part.shape))
    assert_equal(tickets, np.broadcast_to(tickets[..., :1], tickets.shape))


def test_a_lock_guards_a_tile():
    @kt.transpile
    def kernel(lock, total):
        while kt.atomic_cas(lock, 0, 0, 1, memory_order=ACQUIRE) == 1:
            pass
        kt.store(total, (0, 0), kt.load(total, (0, 0), (32, 32)).T + kt.bid(0))
        kt.atomic_xchg(lock, 0, 0, memory_order=RELEASE)

    lock, total = np.zeros(1, np.int32), np.arange(1024, dtype=np.int32).reshape(32, 32)
    kernel[21](lock, total)
    assert_equal(total, np.arange(1024).reshape(32, 32).T + 210)
    assert lock[0] == 0


@kt.transpile
def add_tiles(x, out, shift):
    tile = kt.load(x, (kt.bid(0), 0), (8, 64))
    out.slice(1, shift, out.shape[1]).tiled_view((8, 64)).atomic_store_add((0, 0), tile)
    out.tiled_view((8, 64)).atomic_store_add((0, 0), tile)
    kt.atomic_add(out, (0, shift + kt.arange(64, dtype=kt.int32)), tile[0])


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_adding_whole_tiles(dtype):
    x = small_integers((24, 64), dtype)
    for shift in (0, 3):
        out, total = np.zeros((7, 64), dtype), x.astype(np.float64).reshape(3, 8, 64).sum(0)[:7]
        add_tiles[3](x, out, shift)
        moved = np.pad(total, ((0, 0), (shift, 0)))[:, :64]
        assert_equal(out, total + moved * np.array([2, 1, 1, 1, 1, 1, 1])[:, None])


@needs_nvrtc
@pytest.mark.parametrize("arch, dtype", [("sm_90", "float32"), ("sm_90", "bfloat16"), ("sm_75", "float16")])
def test_whole_tiles_are_added_in_vectors(arch, dtype):
    arguments = np.zeros((8, 64), dtype), np.zeros((8, 64), dtype), 0
    assert add_tiles.compile(*arguments, arch=arch).cubin
    assert "red.relaxed.gpu.global.add" in add_tiles.emit(*arguments, arch=arch, stage="ptx")


def test_the_other_atomics_of_a_view():
    names = ("min", "max", "and", "or", "xor")

    @kt.transpile
    def kernel(x, updates):
        for row, name in enumerate(names):
            getattr(x.tiled_view((1, 8)), f"atomic_store_{name}")((row, 1), kt.load(updates, 0, 8))

    x, updates = sample((5, 16), "uint32"), sample(8, "uint32", 1)
    expected = [[*row[:8], *(ON_NUMBERS | ON_BITS)[name](row[8:], updates)] for name, row in zip(names, x)]
    kernel[1](x, updates)
    assert_equal(x, expected)


@pytest.mark.parametrize("dtype", ["int8", "float64"])
def test_ordered_loads_and_stores(dtype):
    @kt.transpile
    def kernel(x: kt.In, out, flag):
        options = {"memory_scope": DEVICE, "order": "F"}
        t = kt.load(x, (0, 1), (8, 4), padding_mode=kt.PaddingMode.ZERO, memory_order=ACQUIRE, **options)
        kt.store(
            out, (0, 0), t + kt.load(x, (2, 1), (), memory_order=RELAXED, **options), memory_order=RELAXED, **options
        )
        kt.store(flag, 0, True, memory_order=RELEASE, memory_scope=DEVICE)

    x, out, flag = small_integers((7, 6), dtype), poisoned((4, 8), dtype), np.zeros(1, bool)
    kernel[1](x, out, flag)
    assert_equal(out, np.pad(x[4:], ((0, 1), (0, 2))) + x[1, 2])
    assert flag[0]
