"""Checked mode on the CPU: races that barriers and waits prevent, unwritten shared memory, and divergent barriers."""

import numpy as np
import pytest
from checking import checked_kernel
from hand_written import Map, assert_caught, planted, run
from test_ptx_pipelines import ATTENTION, MATMUL, check_attention, check_matmul

from kt._core.abi import NamedArray, SharedBuffer
from kt._core.errors import CheckError

# Each thread reads the slot of the thread `partner` away, after a barrier of the kind `sync`.
NEIGHBOURS = checked_kernel(
    "int* out, int sync, int partner",
    """kt::at_site(1); put_shared(slots + t, t);
    kt::at_site(2);
    if (sync == 1) kt::sync_block();
    if (sync == 2) kt::sync_named(1 + t / 64, 64);
    if (sync == 3) kt::sync_warp();
    if (sync == 4) kt::sync_warp(t & 1 ? 0xAAAAAAAA : 0x55555555);
    if (sync == 5) kt::shuffle(t, 0), kt::ballot(true);
    kt::at_site(3); put(out + blockIdx.x * 128 + t, get_shared(slots + (t ^ partner)));""",
)
BOTH_LINES = r"(?=.*written by [^\n]* at k.py:1:)(?=.*read by [^\n]* at k.py:3:)"


@pytest.mark.parametrize(
    ("sync", "within", "beyond"), [(0, 0, 1), (1, 127, None), (2, 63, 64), (3, 31, 32), (4, 30, 1), (5, 0, 1)]
)
def test_a_barrier_orders_only_the_threads_that_meet_at_it(sync, within, beyond):
    out, options = np.zeros((5, 128), np.int32), {"grid": 5, "threads": 128, "shared": 512}
    run(NEIGHBOURS, out, *np.int32([sync, within]), checked={}, **options)
    assert (out == np.arange(128) ^ within).all()
    if beyond:
        assert_caught(r"race on byte \d+ in shared" + BOTH_LINES, NEIGHBOURS, out, *np.int32([sync, beyond]), **options)


PAIR = checked_kernel(
    "int* out, int fault, int first, int second",
    """if (t == 0) put_shared(slots + 5, 0), put_shared(slots + 6, 0);
    kt::sync_block();
    char* bytes = reinterpret_cast<char*>(slots + 6);
    kt::at_site(1);
    if (t == first) fault == 2 ? put(out, get_shared(slots + 5)) : put_shared(slots + 5, 7);
    if (t == first) kt::store_shared(bytes + 1, kt::Packet<1>{});
    if (fault == 0) kt::sync_block();
    kt::at_site(2);
    if (t == second && fault == 3) kt::store_shared(bytes, kt::Packet<2>{});
    else if (t == second && fault == 4) kt::store_shared(bytes + 2, kt::Packet<2>{});
    else if (t == second) put_shared(slots + 5, 7);""",
)


@pytest.mark.parametrize(("first", "second"), [(3, 4), (4, 3), (3, 40), (40, 3)])
def test_both_accesses_are_cited_whichever_comes_first(first, second):
    names = {"shared_buffers": (SharedBuffer("head", 0, 16), SharedBuffer("tile", 16, 16))}
    out, options = np.zeros(1, np.int32), {"threads": 64, "shared": 32, "checked": names}
    for fault in (0, 4):  # a barrier between them; different bytes of one word
        run(PAIR, out, *np.int32([fault, first, second]), **options)
    for fault, byte, verb in [(1, 4, "written"), (2, 4, "read"), (3, 9, "written")]:  # the first stores equal values
        error = assert_caught(f"race on byte {byte} of `tile`", PAIR, out, *np.int32([fault, first, second]), **options)
        assert f"{verb} by block (0, 0, 0), thread ({first}, 0, 0) at k.py:1:1" in error.message
        assert f"written by block (0, 0, 0), thread ({second}, 0, 0) at k.py:2:1" in error.message
        assert {error.loc.line, error.notes[0][0].line} == {1, 2}


def test_one_reader_among_many_is_remembered():
    body = """if (t == 0) put_shared(slots, 1);
    kt::sync_block();
    for (int i = 0; i < 9; ++i) kt::at_site(1), put(out + t, get_shared(slots)), kt::shuffle(t, 0);
    if (t / 32 != absent) kt::sync_named(1, absent < 0 ? 256 : 224);
    kt::at_site(2);
    if (t == 0) put_shared(slots, 2);"""
    source, out = checked_kernel("int* out, int absent", body), np.zeros(256, np.int32)
    run(source, out, np.int32(-1), threads=256, shared=4, checked={})
    assert (out == 1).all()
    for warp in range(1, 8):
        assert_caught("race on byte 0.*read by", source, out, np.int32(warp), threads=256, shared=4)


GLOBAL = checked_kernel(
    "kt::Global<int, 2, kt::Strided> out, int fault",
    """const int row = blockIdx.y, column = threadIdx.y * 4 + t;
    int* mine = out.data + out.offset(kt::Index<2>{row, column});
    kt::at_site(1); put(mine, get(mine) + 1);
    if (fault != 1) kt::sync_block();
    kt::at_site(2);
    if (column == 2 && row == 1) get(out.data + out.offset(kt::Index<2>{fault == 2 ? 0 : fault == 3 ? 2 : 1, 7}));""",
    "global",
)


@pytest.mark.parametrize("view", [np.s_[:, :8], np.s_[::-1, ::2]])
def test_races_on_global_memory_name_the_element(view):
    out = np.zeros((3, 16), np.int32)[view]
    strides = np.array(out.strides) // 4
    array = np.void(np.uint64(out.ctypes.data).tobytes() + np.int32([*out.shape, *strides]).tobytes())
    options = {"grid": (1, 3), "threads": (4, 2), "shared": 4, "checked": {"arrays": (NamedArray(0, "out", 2, 4),)}}
    run(GLOBAL, array, np.int32(0), on_cpu=True, **options)
    assert (out == 1).all()
    for fault, row in [(1, 1), (2, 0), (3, 2)]:  # in one block; with an earlier block; with a later one
        error = assert_caught(rf"race on `out\[{row}, 7\]`", GLOBAL, array, np.int32(fault), **options)
        assert f"written by block (0, {row}, 0), thread (3, 1, 0) at k.py:1:1" in error.message
        assert "read by block (0, 1, 0), thread (2, 0, 0) at k.py:2:1" in error.message


def test_a_write_races_with_the_reads_of_many_earlier_blocks():
    body = "get(data + (blockIdx.x == 2 && t == 5)); if (blockIdx.x == 99 && t == 0) put(data + target, 1);"
    source, data = checked_kernel("int* data, int target", body), np.zeros(4, np.int32)
    run(source, data, np.int32(2), grid=100, shared=4, checked={})
    assert_caught(r"read by block \(2, 0, 0\), thread \(5,", source, data, np.int32(1), grid=100, shared=4)


def test_a_read_of_shared_memory_that_nothing_wrote():
    body = """if (t != skipped || blockIdx.x == 0) put_shared(slots + t, t);
    kt::sync_block();
    kt::at_site(4); put(out + 32 * blockIdx.x + get_shared(slots + 31 - t) % 32u, 1);"""
    source, out = checked_kernel("int* out, int skipped", body), np.zeros(64, np.int32)
    run(source, out, np.int32(-1), grid=2, shared=128, checked={})
    assert out.all()
    message = (
        r"nothing has written byte 124 in shared memory\n  read by block \(1, 0, 0\), thread \(0, 0, 0\) at k.py:4"
    )
    assert_caught(message, source, out, np.int32(31), grid=2, shared=128)


DIVERGENT = checked_kernel(
    "int fault, int odd_one, int wide",
    """const bool odd = blockIdx.x == 1 && t == odd_one;
    kt::at_site(1);
    if (odd && fault == 1) return;
    kt::at_site(odd && fault == 2 ? 2 : 3);
    if (odd && fault == 3) kt::sync_named(1, 64);
    else if (wide) kt::sync_cluster();
    else kt::sync_block();""",
    "ptx/cluster",
)


@pytest.mark.parametrize("odd_one", [0, 33, 63])
@pytest.mark.parametrize("scope", ["block", "cluster"])
def test_barriers_that_not_all_threads_reach(scope, odd_one):
    options, rest = {"grid": 2, "cluster": 2, "threads": 64, "shared": 4}, np.int32([odd_one, scope == "cluster"])
    run(DIVERGENT, np.int32(0), *rest, checked={}, **options)
    odd, opening = rf"block \(1, 0, 0\), thread \({odd_one}, 0, 0\)", f"not all threads reach a barrier of the {scope}"
    assert_caught(f"{opening}.*k.py:3.*exited: {odd} at k.py:1", DIVERGENT, np.int32(1), *rest, **options)
    assert_caught(f"{opening}(?=.*k.py:3).*{odd} at k.py:2", DIVERGENT, np.int32(2), *rest, **options)
    assert_caught(f"deadlock.*{odd_one} to {odd_one}: sync_named at k.py:3", DIVERGENT, np.int32(3), *rest, **options)


def test_an_mbarrier_orders_what_came_before_the_arrival():
    body = """kt::Mbarrier& full = *reinterpret_cast<kt::Mbarrier*>(slots + 32);
    if (t == 0) full.init(32);
    kt::sync_block();
    if (t < 32 && fault) full.arrive();
    if (t < 32) kt::at_site(1), put_shared(slots + t, t);
    if (t < 32 && !fault) full.arrive();
    if (t >= 32) full.wait(0), kt::at_site(3), put(out + t - 32, get_shared(slots + 63 - t));"""
    source, out = checked_kernel("int* out, int fault", body, "ptx/mbarrier"), np.zeros(32, np.int32)
    run(source, out, np.int32(0), threads=64, shared=136, checked={})
    assert (out == np.arange(32)[::-1]).all()
    assert_caught("race" + BOTH_LINES, source, out, np.int32(1), threads=64, shared=136)


def test_cp_async_is_seen_after_its_wait_and_a_barrier():
    body = """kt::at_site(1); kt::cp_async(slots + 4 * t, data + 4 * t);
    kt::cp_async_commit();
    if (fault == 1) kt::sync_block();
    if (fault == 2) kt::at_site(3), put(data + 4 * t, 0);
    kt::cp_async_wait<0>();
    if (fault != 1) kt::sync_block();
    kt::at_site(3); put(data + 4 * t, get_shared(slots + 4 * (63 - t)));"""
    source, data = checked_kernel("int* data, int fault", body, "ptx/cp_async"), np.arange(256, dtype=np.int32)
    run(source, data, np.int32(0), threads=64, shared=1024, checked={})
    assert (data[::4] == np.arange(0, 256, 4)[::-1]).all()
    for fault, message in [(1, "shared memory.*written in the background"), (2, "global memory.*read in the back")]:
        assert_caught(f"race.*{message}.*k.py:1.*k.py:3", source, data, np.int32(fault), threads=64, shared=1024)


def test_a_tma_store_is_seen_once_written():
    body = """put_shared(slots + t, t);
    kt::fence_async_proxy();
    kt::sync_block();
    if (t == 0) {
      kt::at_site(1); kt::tma_store(map, slots, 0);
      kt::tma_store_commit();
      fault ? kt::tma_store_wait<0>() : kt::tma_store_wait_written<0>();
    }
    kt::at_site(2); kt::sync_block();
    kt::at_site(3); put(out + t, get(array + t));"""
    source = checked_kernel(
        "const __grid_constant__ kt::TensorMap map, int* array, int* out, int fault", body, "ptx/tma"
    )
    array, out = np.zeros(32, np.int32), np.zeros(32, np.int32)
    run(source, Map(array, (32,)), array, out, np.int32(0), shared=128, checked={})
    assert (out == np.arange(32)).all()
    assert_caught("race.*written in the background", source, Map(array, (32,)), array, out, np.int32(1), shared=128)


def test_whole_hopper_pipelines_raise_nothing():
    check_matmul(MATMUL, cluster=2, on_cpu=True, checked={})
    check_attention(ATTENTION, causal=True, on_cpu=True, checked={})


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("kt::wgmma_wait_group<1>();", "kt::wgmma_wait_group<2>();"),
        ("kt::sync_named(group, 128);  // the box is free", ""),
    ],
)
def test_faults_in_a_pipeline_are_check_errors(right, wrong):
    with pytest.raises(CheckError, match="overwrites|race"):
        check_matmul(planted(MATMUL, right, wrong), cluster=2, on_cpu=True, checked={})
