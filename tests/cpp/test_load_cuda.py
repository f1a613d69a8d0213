"""`kt.load_cuda`: hand-written kernels, launched from Python."""

import numpy as np
import pytest

import kt
from kt._cache import programs
from support import assert_equal, needs_nvrtc

pytestmark = needs_nvrtc


@pytest.fixture(scope="module")
def legacy():
    file = kt.load_cuda("legacy.cu", include_dirs=["include"], defines={"EXTRA": 10})
    kt.set_constant(file, "filters::weights", [0, 0, 0])
    return file


def test_a_kernel_among_host_code_sees_the_constants_that_python_sets(legacy):
    src, dst = np.arange(5, dtype=np.float32), np.zeros(5, np.float32)
    blur = legacy.kernel("filters::blur", block=64)
    kt.set_constant(legacy, "filters::weights", [1, 0, 0])
    blur[1](src, dst, 5)
    assert dst.tolist() == [1, 1, 2, 3, 4]
    kt.set_constant(legacy, "filters::weights", np.array([0, 0, 2], np.float32))
    kt.set_constant(legacy, "filters::bias", 0)
    blur.over(5)(src, n=5, dst=dst)
    assert dst.tolist() == [2, 4, 6, 8, 8]


def test_a_hand_written_kernel_has_no_ir(legacy):
    with pytest.raises(kt.Error, match="is written in C"):
        legacy.kernel("total", block=128).emit(np.zeros(4, np.int32), np.zeros(1, np.int64), stage="ir")


def test_a_template_with_an_enum_and_a_define(legacy):
    data = np.arange(4, dtype=np.int64)
    legacy.kernel("filters::times<int64_t, 3>", block=32)[1](data, 3, 0)
    assert data.tolist() == [0, 30, 60, 3]


def test_a_static_kernel_with_shared_memory_shuffles_and_atomics(legacy):
    values, total = np.arange(512, dtype=np.int32), np.zeros(1, np.int64)
    legacy.kernel("total", block=128, shared_bytes=512)[4](values, total)
    assert total[0] == values.sum()


@pytest.mark.parametrize("name", ["total", "filters::times<int64_t, 3>"])
def test_the_cubin_has_the_symbol_that_a_launch_asks_for(legacy, name):
    kernel = legacy.kernel(name, block=128)
    wide = np.zeros(4, np.int64)
    arguments = (np.zeros(4, np.int32), wide) if name == "total" else (wide, 4, 0)
    program, _ = programs.obtain(kernel._pyfunc, *kernel._variant(arguments, {}, "sm_90"))
    cubin = kernel.compile(*arguments, arch="sm_90").cubin
    assert f".text.{program.symbol}\0".encode() in cubin and b"\0_ZN7filters7weightsE\0" in cubin


def test_each_kernel_of_one_file_is_its_own(tmp_path):
    path = tmp_path / "twins.cu"
    path.write_text("".join(f"__global__ void set{n}(int* out) {{ *out = {n}; }}\n" for n in (1, 2)))
    twins, out = kt.load_cuda(path), np.zeros(1, np.int32)
    for n in (1, 2, 1):
        twins.kernel(f"set{n}", block=1)[1](out)
        assert out[0] == n


def test_vectors_and_structs_behind_pointers(legacy):
    points, out = np.array([[3, 4, 9, 9], [0, 0, 9, 9]], np.float32), np.zeros(2, np.float32)
    legacy.kernel("lengths", block=2)[1](points, out, 0.25)
    assert_equal(out, [5, 0.25])
    first_x = legacy.kernel("first_x", block=1)
    first_x[1](points.view(np.uint8), out)
    assert out[0] == 3
    with pytest.raises(kt.LaunchError, match="structs of 8 bytes"):
        first_x[1](points, out)


@pytest.mark.parametrize(
    "change, message",
    [
        ({"n": 2.5}, "`n` .* is 2.5, but its annotation says int32"),
        ({"n": 2**31}, "`n` .* overflows int32"),
        ({"src": np.zeros(4)}, "`src` .* has dtype float64"),
        ({"src": 7}, "`src` .* must be an array"),
        ({"dst": np.zeros(8, np.float32)[::2]}, "`dst` .* bare pointer"),
        ({"dst": np.frombuffer(bytes(16), np.float32)}, "`dst` .* read-only"),
    ],
)
def test_arguments_are_checked_against_the_real_types(legacy, change, message):
    arguments = {"src": np.zeros(4, np.float32), "dst": np.zeros(4, np.float32), "n": 4}
    with pytest.raises(kt.LaunchError, match=message):
        legacy.kernel("filters::blur", block=64)[1](**arguments | change)


@pytest.mark.parametrize(
    "name, message",
    [("blur", "its kernels are blur, times"), ("by_reference", "is a reference"), ("geo::amplify", "no one kernel")],
)
def test_what_is_no_launchable_kernel(legacy, name, message):
    with pytest.raises(kt.CompileError, match=message):
        legacy.kernel(name, block=1)


@pytest.mark.parametrize(
    "name, value, message",
    [
        ("weights", [1, 2], "has 12 bytes, but the value has 8"),
        ("weights", np.zeros(3), "dtype float64"),
        ("bias", 1.5, "cannot hold 1.5"),
        ("weights", [1e50, 0, 0], "cannot hold"),
        ("weights", [1, [2, 3]], "cannot be a NumPy array"),
        ("wieghts", 1, "no variable `filters::wieghts`"),
        ("hidden", 1, "is static"),
    ],
)
def test_constants_are_checked(legacy, name, value, message):
    with pytest.raises(kt.LaunchError, match=message):
        kt.set_constant(legacy, f"filters::{name}", value)


def test_an_error_cites_the_file_and_the_python_line(tmp_path):
    (tmp_path / "bad.cu").write_text(
        "int helper() { return std::rand(); }\n__global__ void k(int* x) { *x = helper(); }"
    )
    with pytest.raises(kt.CompileError) as caught:
        kt.load_cuda(tmp_path / "bad.cu").kernel("k", block=1)
    text = str(caught.value)
    assert f"{tmp_path}/bad.cu(1): error" in text and "kt.load_cuda(tmp_path" in text
    with pytest.raises(kt.CompileError, match="no file missing.cu"):
        kt.load_cuda("missing.cu")


def test_editing_a_nested_header_recompiles(tmp_path):
    (tmp_path / "inner").mkdir()
    (tmp_path / "k.cu").write_text('#include "inner/a.h"\n__global__ void k(int* x) { *x = kValue; }')
    (tmp_path / "inner/a.h").write_text('#include "b.h"')
    out = np.zeros(1, np.int32)
    for value in (1, 2):
        (tmp_path / "inner/b.h").write_text(f"constexpr int kValue = {value};")
        kt.load_cuda(tmp_path / "k.cu").kernel("k", block=1)[1](out)
        assert out[0] == value


@pytest.mark.parametrize(
    "junk, message",
    [("\x1b[0m", r"(?s)\\x1b\[0m__global__.*shown as escapes"), ("[0m", r"junk.cu\(1\)"), ("\u200b", r"\\u200b__glob")],
)
def test_what_a_terminal_left_before_a_kernel_is_an_error_and_no_host_code(tmp_path, junk, message):
    (tmp_path / "junk.cu").write_text(f"{junk}__global__ void k(int* x) {{ *x = 1; }}\n", encoding="utf-8")
    with pytest.raises(kt.CompileError, match=message) as caught:
        kt.load_cuda(tmp_path / "junk.cu").kernel("k", block=1)
    assert "\x1b" not in str(caught.value) and "__nv_name_map" not in str(caught.value)


def test_a_pytorch_extension_with_the_math_of_the_standard():
    extension, out, x = kt.load_cuda("extension.cu"), np.zeros(6), float(np.float32(2.7))
    extension.kernel("promote", block=1)[1](out, 3, x, np.zeros(1, np.uint8))
    np.testing.assert_allclose(out, [3**0.5, x * x, 8, x, 8 * x, 3], rtol=1e-14)
    with pytest.raises(kt.CompileError, match="a reference or a function"):
        extension.kernel("call", block=1)


def test_none_is_a_null_pointer(tmp_path):
    path = tmp_path / "optional.cu"
    path.write_text("__global__ void add(const int* bias, int n, int* out) { *out = n + (bias ? *bias : -1); }")
    add, out = kt.load_cuda(path).kernel("add", block=1), np.zeros(1, np.int32)
    for bias, expected in [(None, 4), (np.int32([10]), 15)] * 2:
        add[1](bias, 5, out)
        assert out[0] == expected
    with pytest.raises(kt.LaunchError, match="`n`"):
        add[1](None, None, out)


@pytest.mark.parametrize("head", ["", "#include <iostream>", "#include <bits/stdc++.h>", "typedef unsigned uint;"])
def test_the_names_that_nvcc_gives_every_file(head, tmp_path):
    path = tmp_path / "implied.cu"
    body = "*out = uint(1) + ushort(2) + ssize_t(3) + int64_t(4) + std::size_t(5) + (INFINITY > RAND_MAX);"
    path.write_text(f"{head}\n__global__ void total(int* out) {{ {body} }}")
    out = np.zeros(1, np.int32)
    kt.load_cuda(path).kernel("total", block=1)[1](out)
    assert out[0] == 16


@pytest.mark.parametrize("namesake", [False, True])
def test_brackets_look_in_include_dirs_first_and_quotes_beside_the_file(tmp_path, namesake):
    (tmp_path / "include").mkdir()
    for folder, value in ((tmp_path, 1), (tmp_path / "include", 2)):
        (folder / "angled.h").write_text(f"#define ANGLED {value}\n")
        (folder / "quoted.h").write_text(f"#define QUOTED {value}\n")
    text = '#include <angled.h>\n#include "quoted.h"\n__global__ void k(int* x) { *x = 10 * ANGLED + QUOTED; }\n'
    (tmp_path / "k.cu").write_text(text)
    if namesake:
        (tmp_path / "include" / "k.cu").write_text("__global__ void k(int* x) { *x = -1; }\n")
    kt.load_cuda(tmp_path / "k.cu", include_dirs=[tmp_path / "include"]).kernel("k", block=1)[1](x := np.int32([0]))
    assert x[0] == 21
