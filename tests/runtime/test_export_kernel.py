"""`kt.compilation`. The expected symbols are what cuTile 1.9 gives for the same signatures."""

import io
from dataclasses import dataclass

import numpy as np
import pytest
from sample_kernels import scale, shift

import kt
from kt import compilation
from kt.compilation import ArrayConstraint, KernelSignature, ListConstraint, ScalarConstraint
from support import needs_nvrtc

V3 = compilation.CallingConvention.cutile_python_v3()


def array(ndim=2, **facts):
    plain = {
        "index_dtype": kt.int32,
        "stride_lower_bound_incl": None,
        "alias_groups": (),
        "may_alias_internally": False,
    }
    return ArrayConstraint(kt.float32, ndim, **{**plain, **facts})


FACTS = {"stride_constant": [None, 8, 1], "shape_constant": [3, None, None], "stride_divisible_by": [8, 8, 1]}
WHOLE = {"base_addr_divisible_by": 16, "may_alias_internally": True, "index_dtype": kt.int64}


@pytest.mark.parametrize(
    ("parameters", "symbol"),
    [
        ([1, -5, True, 1.5, None, kt.float32], "I1_I_5_B1_F3ff8000000000000_Cn__Cd_f32"),
        (["a b_é", "z€😀Z9"], "Cs_a_20b___e9_z_Cs_z_u20ac_w0001f600Z9_z"),
        ([ScalarConstraint(d) for d in (kt.bool_, kt.uint8, kt.bfloat16, kt.float8_e4m3fn)], "Sb8_Su8_Sbf16_Sf8m3fn"),
        ([(1, (array(), 2)), ()], "T2I1T2A2f32I2_T0"),
        ([array(stride_constant=[-2, 1], shape_constant=[4, 4])], "A2f32_1t_2_2t1_3s4"),
        ([array(alias_groups=["group0"])] * 2, "A2f32_g0_A2f32_g0"),
        ([ListConstraint(array(), alias_groups=(), elements_may_alias=True)], "LiA2f32"),
        (
            [array(3, stride_lower_bound_incl=0, shape_divisible_by=[1, 16, 16], **FACTS, **WHOLE)],
            "A3f32_1s3v8l0_2t8_4t1_6i16_p16iw",
        ),
    ],
)
def test_names_are_mangled_as_in_cutile_and_read_back(parameters, symbol):
    signature = KernelSignature(parameters, V3).with_mangled_symbol("f_Kt1")
    assert signature.symbol == f"f_Kt1_Kt3_{symbol}"
    assert compilation.demangle_kernel_name(signature.symbol) == ("f_Kt1", signature)


def test_only_listed_classes_are_read_back():
    @dataclass(frozen=True)
    class Mode:
        padding: kt.PaddingMode

    signature = KernelSignature([Mode(kt.PaddingMode.ZERO)], V3).with_mangled_symbol("f")
    allowed = {"allowed_dataclasses": [Mode], "allowed_enums": [kt.PaddingMode]}
    assert compilation.demangle_kernel_name(signature.symbol, **allowed)[1] == signature
    with pytest.raises(ValueError, match="not allowed"):
        compilation.demangle_kernel_name(signature.symbol)


@needs_nvrtc
@pytest.mark.parametrize("debug_info", ["line", "full"])
def test_one_cubin_holds_a_kernel_for_each_signature(debug_info):
    x = np.zeros((8, 8), np.float32)
    signatures = [
        KernelSignature.from_kernel_args(shift, (x, x, 1.0), V3),
        KernelSignature([array(), array(), 2], V3, "shift_by_two"),
    ]
    file = io.BytesIO()
    first, second = compilation.export_kernel(
        shift, signatures, file, gpu_code="sm_80", output_format="cubin", debug_info=debug_info
    )
    assert (first.parameters, second.parameters) == (("x", "out", "by"), ("x", "out"))
    assert signatures[0].parameters[0].alias_groups == signatures[0].parameters[1].alias_groups != ()
    for symbol in (signatures[0].symbol, "shift_by_two"):
        assert f".text.{symbol}\0".encode() in file.getvalue()


@pytest.mark.parametrize(
    ("parameters", "output_format", "message"),
    [
        ([], "tileir_bytecode", "out of kt's scope"),
        ([array(1), array(1), 1.0, ScalarConstraint(kt.int32)], "cubin", "`TILE`.*Constant"),
        ([array(2), array(1), 1.0, 64], "cubin", "`x`.*rank 2"),
        ([array(1)], "cubin", "no argument for `out`"),
    ],
)
def test_what_cannot_be_exported_is_refused(parameters, output_format, message):
    with pytest.raises(kt.Error, match=message):
        signatures = [KernelSignature(parameters, V3)]
        compilation.export_kernel(scale, signatures, io.BytesIO(), gpu_code="sm_90", output_format=output_format)
