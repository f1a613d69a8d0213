"""TMA, mbarriers and clusters. Loads and stores are each checked alone, against the bytes of shared memory."""

import math

import numpy as np
import pytest
from fragments import swizzle
from hand_written import Map, assert_faults, kernel, planted, run

from kt._core.errors import LaunchError
from kt.runtime import cpu

STORAGE = "struct Storage { unsigned char box[16384]; kt::Mbarrier full; };"
SHARED = 16384 + 8
PARAMETERS = "const __grid_constant__ kt::TensorMap map, const int* at, int bytes, unsigned char* raw"
BOXES = {1: (), 2: (16,), 3: (3, 8), 4: (2, 4, 3), 5: (2, 2, 3, 2)}  # without the innermost axis
LOAD_AGAIN = "kt::sync_block(); if (threadIdx.x == 0) kt::tma_load(shared.box, map, shared.full, 0, 0);"
LATE_FENCE = "kt::sync_block(); if (!threadIdx.x) shared.full.arrive(); kt::fence_async_proxy(); shared.full.wait(1);"


def corner(rank):
    return ", ".join(f"at[{axis}]" for axis in reversed(range(rank)))


def load_source(rank):
    body = f"""Storage& shared = kt::shared_memory<Storage>();
    if (threadIdx.x == 0) {{
      kt::prefetch_tensor_map(map);
      shared.full.init(1);
      kt::publish_mbarriers();
    }}
    kt::sync_block();
    if (kt::elect_one()) {{
      shared.full.arrive_expecting(bytes);
      kt::tma_load(shared.box, map, shared.full, {corner(rank)});
    }}
    shared.full.wait(0);
    for (int i = threadIdx.x; i < bytes; i += 32) raw[i] = kt::load_shared<1>(shared.box + i).words[0];"""
    return kernel("ptx/tma ptx/roles ptx/memory", PARAMETERS, body, STORAGE)


def store_source(rank):
    body = f"""Storage& shared = kt::shared_memory<Storage>();
    for (int i = threadIdx.x; i < bytes; i += 32) kt::store_shared(shared.box + i, kt::load_global<1>(raw + i));
    kt::fence_async_proxy();
    kt::sync_block();
    if (threadIdx.x == 0) {{
      kt::tma_store(map, shared.box, {corner(rank)});
      kt::tma_store_commit();
      kt::tma_store_wait<0>();
    }}"""
    return kernel("ptx/tma ptx/memory", PARAMETERS, body, STORAGE)


def random_array(shape, itemsize, seed=0):
    data = np.random.default_rng(seed).integers(1, 256, (*shape[:-1], shape[-1] * itemsize), np.uint8)
    return data.view(f"u{itemsize}")


def geometries(rank):
    """Yield the itemsize, swizzle, box and array shape of each case."""
    for itemsize in (1, 2, 4, 8):
        for span in (0, 32, 64, 128):
            box = (*BOXES[rank], (span or 48) // itemsize)
            yield itemsize, span, box, (*(extent + 2 for extent in box[:-1]), 2 * box[-1])


def corners(box, itemsize):
    """Return a corner inside the array, one that overhangs its end, and one that overhangs its start."""
    step, outer = 16 // itemsize, len(box) - 1
    return (1,) * outer + (step,), (3,) * outer + (box[-1] + step,), (-1,) * outer + (-step,)


def window(at, box, margin):
    return tuple(slice(start + pad, start + pad + extent) for start, extent, pad in zip(at, box, margin))


@pytest.mark.parametrize("rank", BOXES)
def test_load(rank):
    for itemsize, span, box, shape in geometries(rank):
        array = random_array(shape, itemsize)
        ragged = (*shape[:-1], shape[-1] - 1)
        surrounded = np.pad(array[..., :-1], [(extent, extent + 1) for extent in box])
        for at in corners(box, itemsize):
            raw = np.zeros(math.prod(box) * itemsize, np.uint8)
            arguments = Map(array, box, span, ragged), np.array(at, np.int32), np.int32(raw.size), raw
            run(load_source(rank), *arguments, shared=SHARED)
            expected = swizzle(surrounded[window(at, box, box)], span)
            np.testing.assert_array_equal(raw, expected, f"{itemsize=} {span=} {at=}")


def check_store(rank, itemsize, span, box, shape, at, cut, **options):
    """`cut` elements at the end of each row are not part of the map."""
    array, data = np.zeros(shape, f"u{itemsize}"), random_array(box, itemsize)
    target = Map(array, box, span, (*shape[:-1], shape[-1] - cut))
    raw = swizzle(data, span)
    run(store_source(rank), target, np.array(at, np.int32), np.int32(raw.size), raw, shared=SHARED, **options)
    expected = np.zeros(np.add(shape, box), array.dtype)
    expected[window(at, box, [0] * rank)] = data
    expected[..., shape[-1] - cut :] = 0
    np.testing.assert_array_equal(array, expected[tuple(map(slice, shape))], f"{itemsize=} {span=} {at=}")


@pytest.mark.parametrize("rank", BOXES)
def test_store(rank):
    for itemsize, span, box, shape in geometries(rank):
        for at in corners(box, itemsize)[:2]:
            check_store(rank, itemsize, span, box, shape, at, cut=0)


def test_a_store_may_not_meet_an_edge_inside_16_bytes():
    """The hardware would write the rest of those 16 bytes. A box that stays clear of such an edge is fine."""
    for itemsize, span, box, shape in geometries(2):
        check_store(2, itemsize, span, box, shape, (0, 0), cut=1)
        with pytest.raises(LaunchError, match="tma_store would write past the array.*not a multiple of 16"):
            check_store(2, itemsize, span, box, shape, corners(box, itemsize)[1], cut=1, on_cpu=True)


def test_a_store_can_be_read_back_once_written():
    source = planted(store_source(1), "kt::tma_store_wait<0>();", "kt::tma_store_wait_written<0>(); raw[0] = array[5];")
    source = planted(source, "char* raw", "char* raw, const volatile unsigned char* array")
    array, raw = np.zeros(16, np.uint8), np.arange(16, dtype=np.uint8)
    run(source, Map(array, (16,)), np.zeros(1, np.int32), np.int32(16), raw, array, shared=SHARED)
    assert raw[0] == 5


# Each block of a cluster fetches one part of a tile for all, then tells its neighbour that it has read the tile.
MULTICAST = kernel(
    "ptx/tma ptx/cluster",
    "const __grid_constant__ kt::TensorMap map, int* out",
    """Storage& shared = kt::shared_memory<Storage>();
    const int rank = kt::cluster_rank(), size = kt::cluster_size();
    if (threadIdx.x == 0) {
      shared.full.init(1);
      shared.done.init(1);
      kt::publish_mbarriers();
    }
    kt::sync_cluster();
    if (threadIdx.x == 0) {
      shared.full.arrive_expecting(128 * size);
      kt::tma_multicast(shared.parts[rank], map, shared.full, (1 << size) - 1, 0, blockIdx.x);
    }
    shared.full.wait(0);
    for (int part = 0; part < size; ++part) {
      out[(blockIdx.x * size + part) * 32 + threadIdx.x] = shared.parts[part][threadIdx.x];
    }
    if (threadIdx.x == 0) shared.done.arrive_at((rank + 1) % size);
    shared.done.wait(0);
    kt::sync_cluster();  // at the end""",
    "struct Storage { int parts[4][32]; kt::Mbarrier full, done; };",
)


@pytest.mark.parametrize("cluster", [1, 2, 4])
def test_multicast(cluster):
    array, out = np.arange(256, dtype=np.int32).reshape(8, 32), np.zeros((8, cluster, 32), np.int32)
    run(MULTICAST, Map(array, (1, 32)), out, grid=8, cluster=cluster, shared=528)
    np.testing.assert_array_equal(out, array.reshape(-1, cluster, 32).repeat(cluster, axis=0))


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("shared.done.wait(0);\n    kt::sync_cluster();", "", "left its cluster early"),
        ("kt::sync_cluster();\n", "kt::sync_block();\n", "before a sync_cluster"),
        ("(1 << size) - 1", "7", "multicast to blocks 0x7"),
    ],
)
def test_cluster_faults(right, wrong, message):
    arguments = Map(np.zeros((2, 32), np.int32), (1, 32)), np.zeros(128, np.int32)
    assert_faults(message, planted(MULTICAST, right, wrong), *arguments, grid=2, cluster=2, shared=528)


@pytest.mark.parametrize(
    ("source", "right", "wrong", "message"),
    [
        (load_source, "shared.full.wait(0);", "shared.full.wait(1);", "copy to it is in flight"),
        (load_source, "expecting(bytes)", "expecting(bytes + 16)", "(?s)deadlock.*mbarrier at offset 16384"),
        (load_source, "shared.full.init(1);", "", "not initialised"),
        (load_source, "load(shared.box,", "load(shared.box + 64,", "not a multiple of 128"),
        (load_source, "at[1], at[0]", "1, 0", "innermost coordinate"),
        (load_source, "at[1], at[0]", "0", "1 coordinates for a map of rank 2"),
        (load_source, ".words[0];", ".words[0];" + LOAD_AGAIN, "that thread .* read, with no fence_async_proxy"),
        (load_source, ".words[0];", ".words[0];" + LATE_FENCE + LOAD_AGAIN, "that thread 0 read, with no fence"),
        (store_source, "kt::fence_async_proxy();", "", "no fence_async_proxy"),
        (store_source, "kt::tma_store_commit();", "", "needs a commit and a wait"),
        (store_source, "commit();", "commit(); shared.box[9] = 1;", "overwritten while tma_store"),
        (store_source, "at[1], at[0]", "0, -1", "negative coordinate"),
    ],
)
def test_faults(source, right, wrong, message):
    arguments = Map(np.zeros((8, 64), np.uint8), (8, 64)), np.zeros(2, np.int32), np.int32(512), np.zeros(512, np.uint8)
    assert_faults(message, planted(source(2), right, wrong), *arguments, shared=SHARED)


@pytest.mark.parametrize(
    ("change", "rule"),
    [
        ({"shape": (64,) * 6}, "rank"),
        ({"strides_bytes": ()}, "1 strides"),
        ({"itemsize": 3}, "element"),
        ({"pointer": 1032}, "address"),
        ({"shape": (64, 0)}, "extents"),
        ({"strides_bytes": (136,)}, "strides"),
        ({"strides_bytes": (2**40,)}, "strides"),
        ({"box": (64, 257)}, "1 to 256"),
        ({"box": (4, 8)}, "multiple of 16"),
        ({"swizzle_bytes": 16}, "swizzle must be"),
        ({"swizzle_bytes": 64}, "more than the swizzle"),
    ],
)
def test_tensor_map_rules(change, rule):
    valid = {
        "pointer": 1024,
        "itemsize": 2,
        "shape": (64, 64),
        "strides_bytes": (128,),
        "box": (64, 8),
        "swizzle_bytes": 128,
    }
    assert len(cpu.encode_tensor_map(**valid)) == 128
    with pytest.raises(LaunchError, match=rule):
        cpu.encode_tensor_map(**valid | change)
