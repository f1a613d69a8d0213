"""Code that NVIDIA's compilers are known to get wrong. Only a GPU shows the wrong values."""

import importlib.util
import itertools
import re
import warnings

import numpy as np
import pytest
from hand_written import kernel, run

import kt
from bench import kernels
from kt import simt, templates
from kt._core.abi import Program
from kt.runtime.build import binaries
from kt.runtime.cuda import nvrtc, ptxas_bugs
from support import assert_equal, needs_nvrtc, poisoned, small_integers

# ptxas finds that `always` holds only after it has fused the two operations.
CHOICE = """{ .reg .pred a, b, c, always, either, both; .reg .b32 t, low, next, high, x, y;
  mov.u32 t, %%tid.x; and.b32 t, t, 127; shl.b32 t, t, 3; or.b32 low, t, 6; or.b32 next, t, 7; or.b32 high, t, 1024;
  setp.ne.s32 a, %1, 0; setp.ne.s32 b, %2, 0; setp.ne.s32 c, %3, 0;
  selp.b32 t, low, next, c; setp.lt.s32 always, t, high;
  or.pred either, a, b; and.pred both, a, b; selp.u32 x, -1, 0, either; selp.u32 y, -1, 0, both;
  selp.b32 %0, x, y, always; }"""
MINIMUM = """{ .reg .pred same; .reg .b16 a, zero, least; .reg .b32 x;
  cvt.u16.u32 a, %1; mov.b16 zero, 0; min.s16 least, zero, a; setp.eq.s16 same, least, 0;
  cvt.u32.s16 x, least; selp.b32 %0, x, %2, same; }"""


def source_of(ptx):
    text = " ".join(ptx.split())
    body = f'int* p = x + 4 * threadIdx.x; asm("{text}" : "=r"(p[3]) : "r"(p[0]), "r"(p[1]), "r"(p[2]));'
    return kernel("ptx/base", "int* x", body)


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:.*opt_level=0")
@pytest.mark.parametrize(
    "ptx, right",
    [(CHOICE, lambda a, b: np.where(a | b, -1, 0)), (MINIMUM, lambda a, b: np.where(a >= 0, 0, b))],
    ids=["choice", "minimum"],
)
def test_what_ptxas_miscompiles_is_right(ptx, right):
    x = small_integers((128, 4), "int32", limit=1)
    run(source_of(ptx), x, arch=75, threads=128)
    assert_equal(x[:, 3], right(x[:, 0], x[:, 1]).astype(np.int32))


@needs_nvrtc
@pytest.mark.parametrize(
    "ptx, target, first, last",
    [
        *((CHOICE, target, (12, 4), (13, 5)) for target in ("sm_75", "sm_90a", "sm_120")),
        (MINIMUM, "sm_90a", (12, 8), (13, 3)),
    ],
    ids=lambda each: {CHOICE: "choice", MINIMUM: "minimum"}.get(each),
)
def test_an_unoptimised_build_is_announced_from_the_cache_too(ptx, target, first, last):
    if not first <= nvrtc.release() <= last:
        pytest.skip(f"the fault has not been seen in NVRTC {nvrtc.version()}")
    for _ in range(2):
        with pytest.warns(RuntimeWarning, match="`k` was built with opt_level=0 .* may have miscompiled a c"):
            binaries.cubin(Program("k", source_of(ptx), target, (), (), (128, 1, 1)), target)


@needs_nvrtc
@pytest.mark.parametrize("target", ["sm_90a", "sm_100"])
def test_a_release_is_spared_the_check_of_minima_only_if_it_leaves_no_such_trace(target):
    cubins = []
    for operation, dtype, operands, test in itertools.product(
        ["min", "max"], ["s16", "u16"], ["zero, a", "a, zero"], ["eq", "ne"]
    ):
        ptx = MINIMUM.replace("min.s16 least, zero, a", f"{operation}.{dtype} least, {operands}")
        ptx = ptx.replace("zero, 0", "zero, 5").replace("least, 0", "least, 5")  # an unsigned 0 would fold
        source = source_of(ptx.replace("setp.eq", f"setp.{test}"))
        cubins.append(nvrtc._compile_unit(source, "k.cu", templates.headers(source), nvrtc.flags(target), ()).cubin)
    found = [ptxas_bugs.find(cubin, nvrtc.release()) for cubin in cubins]
    assert found == [ptxas_bugs.find(cubin, (99, 0)) for cubin in cubins]
    if nvrtc.release() <= (13, 5):
        assert any(found) == ((12, 8) <= nvrtc.release() <= (13, 3))


@pytest.mark.parametrize("arch", ["sm_80", "sm_90", "sm_100", "sm_120"])
def test_the_first_true_and_the_first_false(arch):
    @kt.transpile
    def firsts(x, out):
        row = kt.load(x, (kt.bid(0), 0), (1, 4096))
        kt.store(out, (kt.bid(0), 0), kt.argmax(row))
        kt.store(out, (kt.bid(0), 1), kt.argmin(~row))

    starts = np.int32([0, 7, 17, 1024, 2050, 4095])
    x, out = np.arange(4096) >= starts[:, None], poisoned((6, 2), "int32")
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*opt_level=0")
        firsts[6](x, out)
        if importlib.util.find_spec("cuda"):
            firsts.compile(x, out, arch=arch)
    assert_equal(out, np.stack([starts, starts], 1))


@needs_nvrtc
def test_a_wait_for_products_straight_after_a_proxy_fence_does_not_crash_ptxas():
    a, b, c = np.zeros((128, 128), np.float16), np.zeros((128, 129), np.float16), np.zeros((128, 128), np.float32)
    built = kernels.matmul.compile(a, b[:, 1:], c, 64, 64, 32, arch="sm_90")  # threads copy b, and TMA copies a
    assert re.search(r"fence_async_proxy\(\);.*\n *kt::wgmma_wait", built.source) and "C75" not in built.log


def test_only_volatile_assembly_reads_and_writes_one_operand():
    for path in (templates.ROOT / "include").rglob("*.cuh"):
        for statement in re.findall(r'\basm\s*\((?:"[^"]*"|[^";])*', path.read_text()):
            assert '"+' not in statement, f"{path.name}: ptx/base.cuh says why not"


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_an_operation_that_is_copied_into_the_arms_of_a_choice(dtype):
    def rounded(a, b):
        return a + b if a.dtype == kt.bfloat16 else kt.add(a, b, rounding_mode=kt.RoundingMode.RZ)

    @kt.transpile(block=64)
    def choose(flags, x, y, out):
        t, cast = simt.thread_idx(), out.dtype
        if flags[t, 0]:
            result = rounded(cast(x[t]), y[t] if flags[t, 1] else cast(x[t + 1] * 2))
        else:
            result = cast(x[t + 2]) if flags[t, 2] else rounded(cast(x[t + 3]), cast(x[t + 4]))
        out[t] = result

    flags, x = small_integers((64, 3), "int32", limit=1), np.arange(1, 69, dtype=np.float32)
    y, out = small_integers(64, dtype), poisoned(64, dtype)
    choose[1](flags, x, y, out)
    first, second, third = flags.T != 0
    arms = x[:64] + np.where(second, y.astype(np.float32), x[1:65] * 2), np.where(third, x[2:66], x[3:67] + x[4:])
    assert_equal(out, np.where(first, *arms).astype(dtype))
