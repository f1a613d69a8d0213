"""However a C++ file was saved, and wherever it lies, kt compiles that file and leaves out its host code."""

import numpy as np
import pytest

import kt
from support import needs_nvrtc

pytestmark = needs_nvrtc

HEADER = """\
// Größe
#include <string>
#define TWICE(x) \\
  ((x) * 2)
inline std::string name() { return "é"; }
__device__ inline int twice(int x) { return TWICE(x) + sizeof("é"); }
"""
SAVED = {  # with the size of that literal
    "bom and crlf": (HEADER.replace("\n", "\r\n").encode("utf-8-sig"), 3),
    "cr and no final newline": (HEADER.rstrip().replace("\n", "\r").encode(), 3),
    "latin-1": (HEADER.encode("latin-1"), 2),
}


def through_extern(header):
    @kt.extern(header)
    def twice(x: int) -> int: ...

    @kt.transpile
    def kernel(out, n):
        kt.store(out, 0, twice(n))

    out = np.zeros(1, np.int32)
    kernel[1](out, 10)
    return out[0]


def through_load_cuda(path):
    out = np.zeros(1, np.int32)
    kt.load_cuda(path).kernel("kernel", block=1)[1](out=out, n=10)
    return out[0]


def written(path, header=HEADER):
    try:
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"{header}__global__ void kernel(int* out, int n) {{ *out = twice(n); }}", encoding="utf-8")
    except (OSError, UnicodeError):
        pytest.skip("this file system has no such names")
    return path


@pytest.mark.parametrize("form", SAVED)
def test_a_header(tmp_path, form):
    content, size = SAVED[form]
    (tmp_path / "twice.cuh").write_bytes(content)
    assert through_extern(tmp_path / "twice.cuh") == 20 + size


def test_utf16_is_refused_by_name(tmp_path):
    (tmp_path / "k.cu").write_text(HEADER, encoding="utf-16")
    with pytest.raises(kt.CompileError, match="k.cu is saved as UTF-16"):
        through_load_cuda(tmp_path / "k.cu")


def test_odd_names_of_folders_and_files(tmp_path):
    assert through_load_cuda(written(tmp_path / 'a "b" \\n\n??' / "it's <é> 50%s $x;\\.cu")) == 23
    with pytest.raises(kt.CompileError, match="cannot include .* a quote"):
        through_load_cuda(written(tmp_path / 'a"b.cu'))
    assert through_load_cuda(written(tmp_path / "latin\udce9" / "k.cu")) == 23


def test_the_working_directory_supplies_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(written(tmp_path / "here/k.cu").parent)
    assert through_load_cuda("k.cu") == 23
    other = written(tmp_path / "there/k.cu", "__device__ int twice(int x) { return -2 * x; }\n")
    assert through_load_cuda(other) == -20
