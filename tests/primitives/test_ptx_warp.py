"""ldmatrix, stmatrix, mma.sync and cp.async."""

import numpy as np
import pytest
from fragments import ACCUMULATORS, TYPES, a_registers, acc_registers, values
from hand_written import assert_faults, kernel, planted, run

MATRIX_FORMS = [(count, transposed) for count in (1, 2, 4) for transposed in (0, 1)]
ROWS = np.random.default_rng(0).permutation(32).astype(np.int32)  # the row of shared memory at which each lane points


def as_registers(memory, count, transposed):
    matrices = memory[ROWS].reshape(4, 8, 8)[:count]
    return (matrices.transpose(0, 2, 1) if transposed else matrices).reshape(count, 32, 2).transpose(1, 0, 2)


@pytest.mark.parametrize("arch", [75, 90])
def test_ldmatrix(arch):
    loads = "".join(
        f"kt::ldmatrix<{count}, {transposed}>(out + {i} * 128 + lane * 4, rows + 8 * row_of[lane]);"
        for i, (count, transposed) in enumerate(MATRIX_FORMS)
    )
    source = kernel(
        "ptx/ldmatrix",
        "const short* memory, const int* row_of, unsigned* out",
        f"""short* rows = &kt::shared_memory<short>();
        const int lane = threadIdx.x;
        for (int i = lane; i < 256; i += 32) rows[i] = memory[i];
        kt::sync_warp();
        {loads}""",
    )
    memory, out = np.arange(256, dtype=np.int16).reshape(32, 8), np.zeros((6, 32, 4, 2), np.int16)
    run(source, memory, ROWS, out, arch=arch, shared=512)
    for registers, (count, transposed) in zip(out, MATRIX_FORMS):
        np.testing.assert_array_equal(registers[:, :count], as_registers(memory, count, transposed))


def test_stmatrix():
    stores = "".join(
        f"kt::stmatrix<{count}, {transposed}>(rows + {i} * 256 + 8 * row_of[lane], registers + lane * 4);"
        for i, (count, transposed) in enumerate(MATRIX_FORMS)
    )
    source = kernel(
        "ptx/stmatrix",
        "const unsigned* registers, const int* row_of, short* out",
        f"""short* rows = &kt::shared_memory<short>();
        const int lane = threadIdx.x;
        for (int i = lane; i < 6 * 256; i += 32) rows[i] = 0;
        kt::sync_warp();
        {stores}
        kt::sync_warp();
        for (int i = lane; i < 6 * 256; i += 32) out[i] = rows[i];""",
    )
    registers, out = np.arange(1, 257, dtype=np.int16).reshape(32, 4, 2), np.zeros((6, 32, 8), np.int16)
    run(source, registers, ROWS, out, shared=6 * 512)
    for memory, (count, transposed) in zip(out, MATRIX_FORMS):
        np.testing.assert_array_equal(as_registers(memory, count, transposed), registers[:, :count])
        assert np.count_nonzero(memory) == 64 * count


def mma_source(a, b, acc):
    return kernel(
        "ptx/mma_sync",
        f"const unsigned* a, const unsigned* b, {ACCUMULATORS[acc][1]}* acc",
        f"""const int lane = threadIdx.x;
        kt::mma_sync<{TYPES[a][1]}, {TYPES[b][1]}>(acc + lane * {2 if acc == "f16" else 4}, a + lane * 4, b + lane * 2);
        """,
    )


def run_mma(arch, types, a, b, c):
    """`b` is indexed by [n, k]."""
    b_registers = np.ascontiguousarray(b.view(np.uint32).reshape(8, 2, 4).transpose(0, 2, 1))
    acc = acc_registers(c)
    run(mma_source(*types), a_registers(a), b_registers, acc, arch=arch)
    return acc


@pytest.mark.parametrize(
    ("arch", "a_type", "b_type", "acc_type"),
    [
        *[(arch, "f16", "f16", acc) for arch in (75, 80) for acc in ("f32", "f16")],
        *[(arch, a, b, "s32") for arch in (75, 80) for a in ("s8", "u8") for b in ("s8", "u8")],
        *[(80, name, name, "f32") for name in ("bf16", "tf32")],
        *[(89, a, b, "f32") for a in ("e4m3", "e5m2") for b in ("e4m3", "e5m2")],
    ],
)
def test_mma_sync(arch, a_type, b_type, acc_type):
    depth = 32 // np.dtype(TYPES[a_type][0]).itemsize
    a, b, c = values((16, depth), a_type, 1), values((8, depth), b_type, 2), values((16, 8), acc_type, 3)
    acc = run_mma(arch, (a_type, b_type, acc_type), a, b, c)
    np.testing.assert_array_equal(acc, acc_registers(a.astype(float) @ b.astype(float).T + c))


@pytest.mark.parametrize("arch", [75, 80])
def test_integer_sums_saturate(arch):
    signs = np.resize([1, -1], (16, 1))
    a, b = (signs * np.full((16, 32), 100)).astype(np.int8), np.full((8, 32), 100, np.int8)
    c = (signs * np.full((16, 8), 2**31 - 1000)).astype(np.int32)
    acc = run_mma(arch, ("s8", "s8", "s32"), a, b, c)
    np.testing.assert_array_equal(acc, acc_registers(np.where(c > 0, 2**31 - 1, -(2**31))))


@pytest.mark.parametrize("arch", [80, 90])
def test_mma_sync_on_doubles(arch):
    source = kernel(
        "ptx/mma_sync",
        "const double* a, const double* b, double* c",
        "kt::mma_sync(c + 4 * threadIdx.x, a + 4 * threadIdx.x, b + 2 * threadIdx.x);",
    )
    a, b, c = (np.random.default_rng(seed).standard_normal((rows, 8)) for seed, rows in enumerate((16, 8, 16)))
    acc = acc_registers(c)
    run(source, acc_registers(a), b, acc, arch=arch)
    np.testing.assert_allclose(acc, acc_registers(a @ b.T + c), atol=1e-14)


def test_mma_sync_needs_its_architecture_and_a_whole_warp():
    arguments = [np.zeros(128, np.uint32) for _ in range(3)]
    assert_faults("needs sm_80", mma_source("bf16", "bf16", "f32"), *arguments, arch=75)
    assert_faults("all 32 lanes", mma_source("bf16", "bf16", "f32"), *arguments, arch=80, threads=16)


# Each thread copies a whole chunk and then a part of one, and reads those of the thread at the block's other end.
CP_ASYNC = kernel(
    "ptx/cp_async ptx/memory",
    "const char* in, char* out",
    """char* tile = &kt::shared_memory<char>();
    const int mine = 16 * threadIdx.x, theirs = 1008 - mine;
    kt::cp_async(tile + mine, in + mine);
    kt::cp_async_commit();
    kt::cp_async(tile + 1024 + mine, in + mine, threadIdx.x % 17);
    kt::cp_async_commit();
    kt::cp_async_wait<1>();
    kt::sync_block();
    kt::store_global(out + theirs, kt::load_shared<16>(tile + theirs));
    kt::cp_async_wait<0>();
    kt::sync_block();
    kt::store_global(out + 1024 + theirs, kt::load_shared<16>(tile + 1024 + theirs));""",
)


def test_cp_async_fills_with_zeros():
    data, out = np.random.default_rng(0).integers(1, 256, (64, 16), np.uint8), np.zeros((2, 64, 16), np.uint8)
    run(CP_ASYNC, data, out, arch=80, threads=64, shared=2048)
    np.testing.assert_array_equal(out, [data, np.where(np.arange(16) < np.arange(64)[:, None] % 17, data, 0)])


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("wait<0>", "wait<1>", "copy to it is in flight"),
        ("wait<1>();\n    kt::sync_block();", "wait<1>();", "copy to it is in flight"),
        ("kt::cp_async_commit();", "", "copy to it is in flight"),
        ("tile + 1024 + mine,", "tile + mine,", "cp_async overwrites"),
        ("in + mine);", "in + mine + 8);", "misaligned cp_async"),
    ],
)
def test_cp_async_faults(right, wrong, message):
    arguments = np.zeros(2048, np.uint8), np.zeros(2048, np.uint8)
    assert_faults(message, planted(CP_ASYNC, right, wrong), *arguments, arch=80, threads=64, shared=2048)
