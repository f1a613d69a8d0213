"""What `compile` says about a product, and the products that are refused."""

import re

import pytest

import kt
from bench import kernels
from support import needs_nvrtc, refused

MATRIX = kt.ArrayLike(kt.bfloat16, (1024, 1024))


@needs_nvrtc
@pytest.mark.parametrize(
    "arch, max_tier, tier",
    [
        *[("sm_75", None, "fma"), ("sm_86", None, "mma.sync"), ("sm_89", None, "mma.sync")],
        *[("sm_100", None, "mma.sync"), ("sm_120", None, "mma.sync"), ("sm_80", "wgmma", "mma.sync")],
        *[("sm_90", None, "wgmma"), ("sm_90", "mma.sync", "mma.sync"), ("sm_90", "fma", "fma")],
    ],
)
def test_the_tier_follows_the_card_and_the_hint(arch, max_tier, tier):
    built = kernels.matmul.replace_hints(max_tier=max_tier).compile(MATRIX, MATRIX, MATRIX, 128, 128, 32, arch=arch)
    [product] = built.products
    assert product.tier == tier and re.fullmatch(r"kernels\.py:\d+", product.line)
    assert bool(product.reason) == (tier != "wgmma")
    assert built.spill_bytes == 0 and not re.search(r"C75\d\d", built.log)


@needs_nvrtc
@pytest.mark.parametrize("tiles", [(128, 128, 2048), (1024, 1024, 16)], ids=["shared memory", "registers"])
def test_a_tile_that_cannot_fit_is_refused_with_the_amount_and_the_limit(tiles):
    with pytest.raises(kt.CompileError) as caught:
        kernels.matmul.compile(MATRIX, MATRIX, MATRIX, *tiles, arch="sm_90")
    assert not isinstance(caught.value, kt.TileInternalError)
    assert len(re.findall(r"\d[\d,]*", caught.value.message)) >= 2 and caught.value.help


@kt.transpile
def multiply(a, b, c, A: kt.Constant, B: kt.Constant, C: kt.Constant):
    lhs, rhs, acc = kt.load(a, (0, 0), A), kt.load(b, (0, 0), B), kt.load(c, (0, 0), C)
    kt.store(c, (0, 0), kt.mma(lhs, rhs, acc))  # <-


FITTING = (64, 32), (32, 16), (64, 16)


@pytest.mark.parametrize(
    "dtypes, shapes, pattern",
    [
        ((kt.float16, kt.float16, kt.float32), ((64, 32), (64, 16), (64, 16)), "32.*64"),
        ((kt.float16, kt.float16, kt.float32), ((64, 32), (32, 16), (64, 1)), "64, 16"),
        ((kt.float16, kt.float32, kt.float32), FITTING, "float16.*float32"),
        ((kt.bfloat16, kt.bfloat16, kt.bfloat16), FITTING, "float32"),
        ((kt.int8, kt.int8, kt.float32), FITTING, "int32"),
        ((kt.int32, kt.int32, kt.int32), FITTING, "int32"),
    ],
)
def test_mismatched_operands_are_refused(dtypes, shapes, pattern):
    with refused(kt.TileTypeError, pattern):
        multiply.emit(*(kt.ArrayLike(dtype, (64, 64)) for dtype in dtypes), *shapes)


@needs_nvrtc
def test_8_bit_floats_onto_zeros_need_no_second_sums():
    @kt.transpile
    def scores(q, k, out):
        queries, keys = kt.load(q, (0, 0), (128, 128)), kt.load(k, (0, 0), (256, 128))
        kt.store(out, (0, 0), kt.mma(queries, keys.T, kt.zeros((128, 256), kt.float32)))

    operand = kt.ArrayLike(kt.float8_e4m3fn, (256, 128))
    built = scores.compile(operand, operand, kt.ArrayLike(kt.float32, (128, 256)), arch="sm_90")
    assert (built.products[0].tier, built.spill_bytes) == ("wgmma", 0)
