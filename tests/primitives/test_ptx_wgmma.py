"""wgmma, on operands that NumPy lays out in shared memory, so that no other modelled instruction takes part."""

from dataclasses import dataclass

import numpy as np
import pytest
from fragments import ACCUMULATORS, TYPES, a_registers, acc_registers, swizzle, values
from hand_written import assert_faults, kernel, planted, run

from kt import templates
from kt._core.errors import TileInternalError

STEPS = 4  # along K, of 32 bytes each


@dataclass(frozen=True)
class Case:
    n: int = 64
    acc: str = "f32"
    a: str = "bf16"
    b: str = "bf16"
    a_major: str = "K"  # or "MN", or "registers"
    b_major: str = "K"
    span: int = 128
    accumulate: bool = True


def lay_out(matrix, major, span):
    """Cut a matrix indexed by [mn, k] into boxes one swizzle wide. Return their bytes, and a descriptor for step j."""
    rows = np.ascontiguousarray(matrix.T if major == "MN" else matrix).view(np.uint8)
    rows = np.pad(rows, [(0, 0), (0, -rows.shape[1] % span)])
    boxes = rows.reshape(len(rows), -1, span).transpose(1, 0, 2)
    box_bytes = len(rows) * span
    step = f"j * {16 * span}" if major == "MN" else f"(j * 32 / {span} * {box_bytes} + j * 32 % {span})"
    return swizzle(boxes, span), f"kt::descriptor<{span}>(START, {box_bytes}) + {step}"


def prepare(case):
    """Return the source, the arguments, the launch options and the expected accumulator."""
    depth = 32 // np.dtype(TYPES[case.a][0]).itemsize
    a, b = values((64, STEPS * depth), case.a, 1), values((case.n, STEPS * depth), case.b, 2)
    c = values((64, case.n), case.acc, 3)
    (a_bytes, a_operand), (b_bytes, b_operand) = (
        lay_out(a, case.a_major, case.span),
        lay_out(b, case.b_major, case.span),
    )
    memory = np.concatenate([a_bytes, b_bytes])
    in_registers = case.a_major == "registers"
    name = f"wgmma_m64n{case.n}k{depth}_{case.acc}_{case.a}_{case.b}"
    register, count = ACCUMULATORS[case.acc][1], c.nbytes // 512
    source = kernel(
        f"ptx/memory ptx/{name}",
        f"const char* memory, const unsigned* a_words, {register}* c",
        f"""char* shared = &kt::shared_memory<char>();
        for (int i = 16 * threadIdx.x; i < {memory.size}; i += 2048) {{
          kt::store_shared(shared + i, kt::load_global<16>(memory + i));
        }}
        kt::fence_async_proxy();
        kt::sync_block();
        unsigned a[16];
        {register} acc[{count}];
        for (int i = 0; i < 16; ++i) a[i] = a_words[threadIdx.x * 16 + i];
        #pragma unroll
        for (int i = 0; i < {count}; ++i) acc[i] = c[threadIdx.x * {count} + i];
        kt::pin(a), kt::pin(acc);
        kt::wgmma_fence();
        #pragma unroll
        for (int j = 0; j < {STEPS}; ++j) {{
          kt::{name}<kt::Major::{"K" if in_registers else case.a_major}, kt::Major::{case.b_major}>(
              acc, {"a + 4 * j" if in_registers else a_operand.replace("START", "shared")},
              {b_operand.replace("START", f"shared + {a_bytes.size}")}, j >= {int(not case.accumulate)});
        }}
        kt::wgmma_commit();
        kt::wgmma_wait_group<0>();
        kt::pin(acc);  // now it may be read
        #pragma unroll
        for (int i = 0; i < {count}; ++i) c[threadIdx.x * {count} + i] = acc[i];""",
    )
    expected = acc_registers(a.astype(float) @ b.astype(float).T + c * case.accumulate)
    return source, (memory, a_registers(a), acc_registers(c)), {"threads": 128, "shared": memory.size}, expected


CASES = [
    *[Case(128, a_major=a, b_major=b, span=span) for span in (32, 64, 128) for a, b in (("K", "MN"), ("MN", "K"))],
    Case(8, accumulate=False),
    Case(8, b_major="MN", span=32),
    Case(24, a_major="MN", b_major="MN", span=64),
    Case(200, a_major="registers", b_major="MN"),
    Case(256, a_major="registers", accumulate=False),
    Case(32, "f32", "f16", "f16", "MN", "MN"),
    Case(32, "f16", "f16", "f16"),
    Case(256, "f16", "f16", "f16", "registers", "MN"),
    Case(32, "f32", "tf32", "tf32", span=64),
    Case(16, "f32", "tf32", "tf32", "registers"),
    Case(32, "f32", "e4m3", "e4m3"),
    Case(32, "f32", "e4m3", "e5m2", "registers", span=32),
    Case(32, "f16", "e5m2", "e4m3", span=64),
    Case(32, "f16", "e5m2", "e5m2", "registers"),
    Case(256, "s32", "s8", "s8"),
    Case(24, "s32", "s8", "u8", "registers", span=64),
    Case(48, "s32", "u8", "s8", span=32, accumulate=False),
    Case(8, "s32", "u8", "u8", "registers"),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join(map(str, vars(case).values())))
def test_product(case):
    source, arguments, options, expected = prepare(case)
    run(source, *arguments, **options)
    np.testing.assert_array_equal(arguments[2], expected)


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("kt::wgmma_fence();", "", "a wgmma_fence must come"),
        ("kt::wgmma_fence();", "kt::wgmma_fence(); acc[3] += 1;", "a wgmma_fence must come"),
        ("kt::wgmma_fence();", "kt::wgmma_fence(); a[5] += 1;", "a wgmma_fence must come"),
        ("kt::fence_async_proxy();", "", "no fence_async_proxy"),
        ("kt::wgmma_commit();", "", "needs a commit and a wait"),
        ("wait_group<0>", "wait_group<1>", "needs a commit and a wait"),
        ("kt::pin(acc);  //", "//", "never pinned"),
        ("kt::wgmma_commit();", "kt::wgmma_commit(); acc[7] *= 2;", "register 7 of a wgmma's accumulator"),
        ("kt::wgmma_commit();", "kt::wgmma_commit(); a[0] += 1;", "A registers were written"),
        ("kt::wgmma_commit();", "kt::wgmma_commit(); shared[8200] = 7;", "overwritten while wgmma"),
        ("shared + 8192", "shared + 8064", "aligned swizzle atom"),
    ],
)
def test_faults(right, wrong, message):
    source, arguments, options, _ = prepare(Case(16, a_major="registers"))
    assert_faults(message, planted(source, right, wrong), *arguments, **options)


def test_an_accumulator_read_in_flight_is_nan():
    source, arguments, options, _ = prepare(Case(16))
    source = planted(source, "kt::wgmma_wait_group<0>();", "const float early = acc[0]; kt::wgmma_wait_group<0>();")
    run(planted(source, "= acc[i];", "= early;"), *arguments, on_cpu=True, **options)
    assert np.isnan(arguments[2]).all()


@pytest.mark.parametrize(
    "name",
    ["m64n12k16_f32_f16_f16", "m64n264k16_f32_f16_f16", "m64n8k16_f16_bf16_bf16", "m64n40k32_s32_s8_s8"],
)
def test_instructions_that_do_not_exist(name):
    with pytest.raises(TileInternalError, match=name):
        templates.headers(f'#include "kt/ptx/wgmma_{name}.cuh"\n')
