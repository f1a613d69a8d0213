"""What annotations mean at run time, and to mypy."""

import os
import subprocess
import sys
import textwrap
from typing import Literal, Optional, TypeVar

import numpy as np
import pytest

import kt
from kt._arguments.specialize import constant_key
from kt._core.abi import ConstantSpec, ScalarSpec
from support import ROOT, refused

T = TypeVar("T")
M = TypeVar("M")
N = TypeVar("N")


def specs(function, *arguments):
    return kt.transpile(function)._variant(arguments, {}, "sm_90")[0].arguments


def dtype(name):
    return kt.ArrayLike(name, ()).dtype


def test_an_array_annotation_reaches_the_signature():
    def kernel(a: kt.In[T, M, int, Literal[3], 4], b: kt.Out, c: kt.In[kt.float16], d: np.ndarray): ...

    a, b, c, d = specs(kernel, *(kt.ArrayLike("float16", (5, 6, 3, 4)),) * 4)
    assert (a.read_only, a.extents) == (True, ("M", None, 3, 4))
    assert [spec.read_only for spec in (b, c, d)] == [False, True, False]
    with pytest.raises(kt.LaunchError, match="`a`.*extent 2 on axis 2.*says 3"):
        specs(kernel, *(kt.ArrayLike("float16", (5, 6, 2, 4)),) * 4)
    with pytest.raises(kt.LaunchError, match="`c`.*dtype int8.*says float16"):
        specs(kernel, *(kt.ArrayLike("int8", (5, 6, 3, 4)),) * 4)


def test_a_scalar_takes_its_annotation_or_else_its_own_type():
    def kernel(a: float, b: kt.float32, c: int, d: kt.uint64, e: T, x: kt.In[T], f, g, h, i): ...

    found = specs(kernel, 1, 1.0, True, 2**63, 0.5, np.zeros(1, np.float64), 1, 1.0, True, np.float64(1))
    assert [(spec.dtype.name, spec.is_unsized) for spec in found if isinstance(spec, ScalarSpec)] == [
        *[("float32", True), ("float32", False), ("int32", True), ("uint64", False), ("float64", False)],
        *[("int32", True), ("float32", True), ("bool_", True), ("float64", False)],
    ]


def test_a_float_is_never_truncated_to_fit_an_integer_parameter():
    def kernel(count: int): ...

    with pytest.raises(kt.LaunchError, match="`count`.*2.5.*int32"):
        specs(kernel, 2.5)


def test_optional_parameters_take_none():
    def kernel(a: kt.In[T] | None, b: Optional[kt.Out], c: float | None, d, e: kt.In = None): ...  # noqa: UP045

    assert specs(kernel, None, None, None, None) == (ConstantSpec(None),) * 5
    assert specs(kernel, np.zeros(1), None, 1, None)[2] == ScalarSpec(dtype("float32"), is_unsized=True)


def test_string_annotations_see_the_enclosing_function():
    Size = kt.Constant[int]

    @kt.transpile
    def kernel(x: "kt.In[T, N]", size: "Size", bare: "kt.Constant"): ...

    x, size, bare = kernel._variant((np.zeros(2), 8, np.float16), {}, 90)[0].arguments
    assert (x.extents, size, bare) == (("N",), ConstantSpec(8), ConstantSpec(dtype("float16")))


def test_a_bad_annotation_cites_its_line():
    @kt.transpile
    def kernel(
        x: kt.In,
        y: "kt.In[Missing]",  # <-  # noqa: F821
    ): ...

    with refused(match="annotation of `y`.*Missing"):
        kernel.emit(1, 2)
    with pytest.raises(kt.Error, match="starts with a dtype"):
        kt.In[3]
    with pytest.raises(kt.Error, match="not an extent"):
        kt.Out[T, "n"]


def test_a_kernel_takes_no_star_arguments():
    @kt.transpile
    def kernel(*arrays): ...  # <-

    with refused(match="variable number"):
        kernel[1]()


def test_constants_that_are_equal_in_python_can_be_different_variants():
    values = [1, 1.0, True, 0.0, -0.0, 0, False, None, "1", (1,), (1.0,), float("nan")]
    assert len({constant_key(value) for value in values}) == len(values)
    assert constant_key(float("nan")) == constant_key(float("nan"))


def test_examples_come_from_annotations_defaults_and_one_another():
    @kt.transpile
    def kernel(x: kt.In[T, M, N], y: kt.Out[T, N, 3], by: float, TILE: kt.Constant[int] = 16): ...

    found = kernel._example_arguments({"x": kt.ArrayLike("int8", (5, 7))})
    assert repr(found) == "{'x': ArrayLike(int8, (5, 7)), 'y': ArrayLike(int8, (7, 3)), 'by': 1.0, 'TILE': 16}"
    with pytest.raises(kt.LaunchError, match=r"(?s)`x`, `y`.*x=float32\[1024,1024\]"):
        kernel._example_arguments({})
    with pytest.raises(kt.LaunchError, match="no parameter `z`"):
        kernel._example_arguments({"z": 1})


USER_CODE = """
    from typing import Literal, TypeVar

    import numpy as np

    import kt

    T = TypeVar("T")
    N = TypeVar("N")
    Size = kt.Constant[int]

    def double(tile: kt.Tile) -> kt.Tile:
        return tile * 2

    @kt.autotune({"TILE": [64, 128]})
    @kt.transpile(grid=lambda p: kt.cdiv(p.x.shape[0], p.TILE), occupancy=2)
    def scale(x: kt.In[T, N], out: kt.Out[T, N], TILE: Size, by: kt.float32 = 0.5) -> None:
        i = kt.bid(0)
        tile = kt.load(x, (i,), (TILE * 1,), padding_mode=kt.PaddingMode.ZERO).astype(kt.float32)
        kt.store(out, (i,), (double(tile) * by).astype(out.dtype))

    @kt.kernel
    def other(a: kt.Array, b: kt.In[kt.float16, int, Literal[3]] | None, flag: kt.Constant[bool]) -> None:
        if b is not None and flag:
            kt.store(a, (0,), kt.zeros((4,), kt.int32) + b.shape[0] + len(a))
            b[0] = 1  # wrong

    x = np.zeros(8, np.float32)
    scale(x, x.copy())
    scale[kt.cdiv(8, 4), 1](x, x.copy(), TILE=4)
    kt.launch(None, (1,), other, (x, None, True))
    registers: int = other.compile(kt.ArrayLike(kt.float32, (8,)), None, True, arch="sm_90").registers
    source: int = other.emit(x, None, True)  # wrong
"""


def test_mypy_accepts_a_users_kernels_and_finds_their_faults(tmp_path):
    pytest.importorskip("mypy")
    text = textwrap.dedent(USER_CODE)
    (tmp_path / "user.py").write_text(text)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "user.py"]
    environment = {**os.environ, "MYPYPATH": str(ROOT / "src")}
    report = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True).stdout
    cited = [int(line.split(":")[1]) for line in report.splitlines() if ": error:" in line]
    assert cited == [number for number, line in enumerate(text.splitlines(), 1) if "# wrong" in line], report


def test_a_variable_with_the_name_of_an_extent_is_not_that_extent():
    def total(x, N):
        found = 0
        for row in range(N):
            found += x[row, 0]
        return found

    @kt.transpile(block=1)
    def in_a_helper(x: kt.In[kt.int32, int, N], out):
        out[0] = total(x, x.shape[0])

    @kt.transpile
    def in_a_list(rows: list[kt.In[kt.int32, N]], out):
        N = out.shape[0]
        out[0] = rows[1].shape[0] + 100 * N

    out = np.zeros(2, np.int32)
    in_a_helper[1](np.ones((5, 3), np.int32), out)
    assert out[0] == 5
    in_a_list[1]([np.ones(7, np.int32)] * 2, out)
    assert out[0] == 207
