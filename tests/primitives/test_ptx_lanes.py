"""What thread kernels use: warps that are partial or divergent, bit instructions, and distributed shared memory."""

import math

import numpy as np
import pytest
from checking import checked_kernel
from hand_written import assert_caught, assert_faults, kernel, run

# `sides` splits each warp by a lane's parity; with `exits`, every fifth thread has left before.
LANES = kernel(
    "ptx/warp",
    "long long* out, int sides, int exits",
    """const int t = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    if (exits && t % 5 == 4) return;
    if (!sides) record(out + 12 * t, t, kt::kAllLanes);
    else if (t % 2) record(out + 12 * t, t, 0xAAAAAAAA);
    else kt::sync_warp(0x55555555), record(out + 12 * t, t, 0x55555555);""",
    """struct Wide { long long low, high; };
    KT_DEVICE void record(long long* row, int t, unsigned mask) {
      row[0] = kt::warp_index() * 100 + kt::lane_index();
      row[1] = kt::shuffle_up(t, 2, mask);
      row[2] = kt::shuffle_down(Wide{0, t + (1ll << 40)}, 6, mask).high - (1ll << 40);
      row[3] = kt::shuffle_xor(short(t), 4, mask);
      row[4] = kt::shuffle(double(t), 2 + t % 2, mask);
      row[5] = kt::ballot(t % 3 == 0, mask);
      row[6] = kt::vote_any(t == 35, mask);
      row[7] = kt::vote_all(t != 2, mask);
      row[8] = kt::match_any(t % 3, mask);
      row[9] = kt::match_any(1ll * (t / 8) << 33, mask);
      row[10] = kt::match_all(t % 2, mask);
      row[11] = kt::match_all(0.5, mask);
    }""",
)


@pytest.mark.parametrize("block", [(64,), (45,), (5, 3, 5), (7, 2)], ids=str)
@pytest.mark.parametrize(("sides", "exits"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_shuffles_votes_and_matches(block, sides, exits):
    out = np.full((math.prod(block), 12), -7, np.int64)
    run(LANES, out, *np.int32([sides, exits]), threads=block, arch=75)
    live = [t for t in range(len(out)) if not (exits and t % 5 == 4)]
    for t in live:
        lane, peers = t % 32, [u for u in live if u // 32 == t // 32 and not (sides and (u ^ t) & 1)]
        sources = [t - 2 if lane >= 2 else t, t + 6 if lane < 26 else t, t ^ 4, t - lane + 2 + t % 2]
        assert out[t, 0] == t // 32 * 100 + lane
        assert all(taken == source for taken, source in zip(out[t, 1:5], sources) if source in peers), t
        assert out[t, 5:].tolist() == [
            sum(1 << u % 32 for u in peers if u % 3 == 0),
            35 in peers,
            2 not in peers,
            sum(1 << u % 32 for u in peers if u % 3 == t % 3),
            sum(1 << u % 32 for u in peers if u // 8 == t // 8),
            sides,
            1,
        ]


def test_active_mask_leaves_out_other_branches():
    body = """const int t = threadIdx.x;
    if (t % 4 == 3) return;
    if (t % 4 == 0) {
      const unsigned mask = kt::active_mask();
      out[t] = mask, out[40 + t] = kt::ballot(true, mask);
    } else {
      const unsigned mask = kt::active_mask();
      out[t] = mask, out[40 + t] = kt::match_any(0, mask);
    }"""
    source, out = kernel("ptx/warp", "unsigned* out", body), np.zeros((2, 40), np.uint32)
    branch = np.tile([0x11111111, 0x66666666, 0x66666666, 0], 10) & np.repeat([0xFFFFFFFF, 0xFF], [32, 8])
    run(source, out, threads=40)
    assert (out[0] == out[1]).all() and not (out[0] & ~branch).any()  # a GPU may split a branch further
    assert ((out[0] >> np.arange(40) % 32 & 1) == (branch != 0)).all()
    run(source, out, threads=40, on_cpu=True)
    assert (out == branch).all()


def test_masks_that_do_not_fit_the_lanes():
    body = """const int t = threadIdx.x;
    if (fault == 1) kt::ballot(true, 0xFFFF);
    if (fault == 2) t < 16 ? kt::ballot(true) : kt::shuffle_up(t, 1);"""
    source = kernel("ptx/warp", "int fault", body)
    assert_faults("which its mask 0xffff leaves out", source, np.int32(1))
    assert_faults("deadlock.*\n.*0 to 15: a vote\n.*16 to 31: a shuffle", source, np.int32(2))


@pytest.mark.parametrize(
    ("name", "dtype"), [("int", "i4"), ("unsigned", "u4"), ("long long", "i8"), ("unsigned long long", "u8")]
)
def test_bit_instructions(name, dtype):
    body = """const int t = threadIdx.x;
    const auto x = in[t], y = in[63 - t];
    out += 6 * t;
    out[0] = kt::popc(x), out[1] = kt::clz(x), out[2] = kt::ffs(x), out[3] = kt::brev(x), out[4] = kt::mul_hi(x, y);
    out[5] = kt::byte_perm(0x33221100, 0x77665544, unsigned(x));"""
    limits, random = np.iinfo(dtype), np.random.default_rng(0)
    data = random.integers(limits.min, limits.max, 64, dtype, endpoint=True)
    data[:24] >>= np.arange(24, dtype=dtype)
    data[24:30] = 0, 1, 1 << 20, limits.min, limits.max, limits.max - 1
    out, width = np.zeros((64, 6), dtype), limits.bits
    run(kernel("ptx/bits", f"const {name}* in, {name}* out", body), data, out, threads=64, arch=75)
    for x, y, row in zip(data.tolist(), data[::-1].tolist(), out.view(f"u{width // 8}").tolist()):
        bits = f"{x % (1 << width):0{width}b}"
        counts = [bits.count("1"), width - len(bits.lstrip("0")), bits[::-1].find("1") + 1]
        permuted = sum(0x11 * (x >> 4 * k & 7) << 8 * k for k in range(4))
        assert row == [*counts, int(bits[::-1], 2), (x * y >> width) % (1 << width), permuted]


# Each block reads its right neighbour's slots, writes its left neighbour's, and counts itself in the first block.
RING = checked_kernel(
    "int* out, int fault",
    """const int rank = kt::cluster_rank(), size = kt::cluster_size();
    put_shared(slots + t, 100 * blockIdx.x + t);
    if (t == 0) put_shared(slots + 160, 0);
    if (fault == 1) kt::load_cluster<4>(kt::in_block(slots, (rank + 1) % size));
    if (fault == 2) kt::in_block(slots, size);
    kt::sync_cluster();
    if (fault == 3) put_shared(slots + t, 0);
    const auto four = kt::load_cluster<16>(kt::in_block(slots + t / 4 * 4, (rank + 1) % size));
    kt::store_cluster(kt::in_block(slots + 32 + 4 * t, (rank + size - 1) % size), four);
    add(kt::in_block(slots + 160, 0), 1, RELAXED, fault == 4 ? BLOCK : CLUSTER);
    kt::sync_cluster();
    put(out + 33 * blockIdx.x + t, get_shared(slots + 32 + 4 * t + t % 4));
    if (t == 0) put(out + 33 * blockIdx.x + 32, get_shared(slots + 160));
    if (fault == 5 && rank == 0) kt::load_cluster<4>(kt::in_block(slots, 1));
    if (fault == 6 && rank == 1) kt::load_cluster<4>(kt::in_block(slots, 0));""",
    "ptx/cluster_memory",
)


@pytest.mark.parametrize("cluster", [1, 2, 4])
def test_distributed_shared_memory(cluster):
    out, block = np.zeros((8, 33), np.int32), np.arange(8)
    run(RING, out, np.int32(0), grid=8, cluster=cluster, shared=644, checked={})
    np.testing.assert_array_equal(
        out[:, :32], 100 * (block - block % cluster + (block + 2) % cluster)[:, None] + range(32)
    )
    np.testing.assert_array_equal(out[:, 32], 32 * cluster * (block % cluster == 0))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (1, "may not have started"),
        (2, "block 2 of a cluster of 2"),
        (3, r"race on byte \d+ in shared memory of block"),
        (4, "scope of one atomic"),
        (5, "left its cluster early"),
        (6, "left its cluster early"),
    ],
)
def test_faults_in_distributed_shared_memory(fault, message):
    assert_caught(message, RING, np.zeros((2, 33), np.int32), np.int32(fault), grid=2, cluster=2, shared=644)
