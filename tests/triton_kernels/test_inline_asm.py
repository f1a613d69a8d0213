"""`tl.inline_asm_elementwise`. With no GPU its kernels are compiled, and refuse to run."""

import numpy as np
import pytest

import kt
from support import assert_equal, refused, sample

triton = pytest.importorskip("triton")
tl = triton.language


@pytest.fixture
def launch(card_arch):
    """Launch a kernel, and say whether it ran."""

    def launch(function, *arguments, grid=1):
        kernel = kt.from_triton(function)
        if card_arch is None:
            assert kernel.compile(*arguments, arch=90).cubin
        else:
            kernel[(grid,)](*arguments)
        return card_arch is not None

    return launch


@triton.jit
def mixed(bytes_ptr, halves_ptr, floats_ptr, out, N: tl.constexpr):
    i = tl.arange(0, N)
    b, h, f = tl.load(bytes_ptr + i), tl.load(halves_ptr + i), tl.load(floats_ptr + i)
    widened, inverted = tl.inline_asm_elementwise(
        """
        prmt.b32 $0, $3, 0, 0x4140;
        prmt.b32 $1, $3, 0, 0x4342;
        not.b32 ${2}, $3;
        """,
        "=r,=r,=r,r",
        [b],
        (tl.int16, tl.uint8),
        is_pure=True,
        pack=4,
    )
    results = (
        widened,
        inverted,
        tl.inline_asm_elementwise("add.f16x2 $0, $1, $1;", "=r,r", [h], tl.float16, True, 2),
        tl.inline_asm_elementwise("neg.f16 $0, $1;", "=h,h", [h], tl.float16, True, 1),
        tl.inline_asm_elementwise("max.f32 $0, $0, $2;", "=r,0,f", [f, 0.5], tl.float32, True, 1),
        tl.inline_asm_elementwise("setp.gt.and.f32 $0, $1, 0.0, $2;", "=b,f,b", [f, b > 99], tl.int1, True, 1),
        tl.inline_asm_elementwise("mov.u32 $0, %nctaid.x;", "=r", [], tl.int32, True, 1) + i,
    )
    for k in tl.static_range(len(results)):
        tl.store(out + k * N + i, results[k])


@pytest.mark.parametrize("n", [2, 1024])
def test_packs_several_results_ties_and_predicates(n, launch):
    b, h, f, out = sample(n, "uint8"), sample(n, "float16"), sample(n), np.zeros((7, n))
    if launch(mixed, b, h, f, out, n):
        assert_equal(out, [b, ~b, h + h, -h, np.maximum(f, 0.5), (f > 0) & (b > 99), np.arange(n) + 1])


def test_impure_assembly_stays_between_the_accesses_around_it(launch):
    @triton.jit
    def add_in_place(x, out):
        i = tl.arange(0, 512)
        before = tl.load(x + i)
        tl.inline_asm_elementwise("atom.global.add.u32 $0, [$1], $2;", "=r,l,r", [x + i, i], tl.int32, False, 1)
        tl.store(out + i, tl.load(x + i) - before)

    x, out = np.full(512, 7, "int32"), np.zeros(512, "int32")
    source = kt.from_triton(add_in_place).emit(x, out, arch=90, standalone=False)
    assert "asm volatile" in source and source.count("block.sync()") == 2
    if launch(add_in_place, x, out):
        assert_equal(out, np.arange(512))


@triton.jit
def numbered(out, ASM: tl.constexpr):
    block = tl.inline_asm_elementwise(ASM, "=r,r", [tl.program_id(0)], tl.int32, True, 1)
    tl.store(out + tl.program_id(0) * 4 + tl.arange(0, 4), block)


@pytest.mark.parametrize(("asm", "is_packed"), [("mov.u32 $0, $1;", True), ("mov.u32 $0, %ctaid.x;", False)])
def test_blocks_share_a_cta_only_if_the_assembly_cannot_tell(asm, is_packed, launch):
    out = np.zeros((40, 4), "int32")
    assert ("PackedGroup" in kt.from_triton(numbered).emit(out, asm, arch=90, standalone=False)) == is_packed
    if launch(numbered, out, asm, grid=40):
        assert_equal(out, np.arange(40).repeat(4).reshape(40, 4))


@triton.jit
def unary(x, ASM: tl.constexpr, CONSTRAINTS: tl.constexpr, PACK: tl.constexpr):
    at = x + tl.arange(0, 8)
    tl.store(at, tl.inline_asm_elementwise(ASM, CONSTRAINTS, [tl.load(at)], tl.float32, True, PACK))  # <-


@pytest.mark.parametrize(
    ("asm", "constraints", "pack", "message"),
    [
        ("abs.f32 $0, $2;", "=f,f", 1, r"has `\$2`, but there are only 2"),
        ("abs.f32 $0, $1;", "=f,x", 1, "the constraint `x`"),
        ("abs.f32 $0, $1;", "=f,f", 2, "the results take 2 registers"),
        ("abs.f32 $0, $1;", "=f,f", 3, "`pack` must be a power of two"),
    ],
)
def test_a_mistake_is_refused(asm, constraints, pack, message):
    with refused(match=message):
        kt.from_triton(unary).emit(np.zeros(8, "float32"), asm, constraints, pack, arch=90)


def test_the_cpu_back_end_says_that_it_cannot_run_ptx(monkeypatch):
    monkeypatch.setenv("KT_BACKEND", "cpu")
    with refused(match="has inline PTX, which cannot run on the CPU back end"):
        kt.from_triton(unary)[(1,)](np.zeros(8, "float32"), "abs.f32 $0, $1;", "=f,f", 1)
