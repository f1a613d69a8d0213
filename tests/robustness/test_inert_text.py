"""What users write, and call their files, means nothing to the C++, HTML and build rules that commands make of it."""

import html.parser
import os
import shutil
import subprocess
import sys

import pytest

from cpp.tools import STRICT, export, needs_cmake, needs_nvcc, run
from kt import cli, templates
from support import needs_nvrtc

SOURCE = r'''# coding: latin-1
import kt


@kt.ptx("abs.f32 %0, %1;")
def höhe(x: float) -> float: ...


def twice(x):
    return x * 2


def helper(größe: float, *, by: int = 1) -> float:
    """*/ /* <script>alert(1)</script> ??/
    #include "kt/none.cuh"
    ends in \\"""
    # twice, and no kt::Group
    return höhe(twice(größe)) + by * len((größe,))


@kt.transpile(block=32)
def kernel(größe: kt.Out[kt.float32, int], new: int, stream: int, restrict: int, int64_t: int, dim3: int,
           EOF: kt.Constant = 1, TEXT: kt.Constant = "</pre><script>\n*/ {{ x }} ??/\\"):
    """*/ /* </div><script>alert(1)</script> {% raw %} ??/
    #include "kt/none.cuh"
    extern "C" __global__ void f() {
    ends in \\"""
    # </script> */ 50%s // other.py:3 \
    print('</div><script> "kt/none.cuh" extern "C" __global__ %s \\', TEXT, new)
    größe[0] = helper(größe[1]) + stream + restrict + int64_t + EOF  # ends in \
'''
NAME = 'it\'s "50%s" <script> */ {{x}} $(HOME);é??\n\\.py'.replace("/", "\u2044")
BUILD_NAME = "my #1 $x 50% é (a:b)"


@pytest.fixture(autouse=True)
def forget_modules(tmp_path):
    """A depfile lists every imported file, so one with such a name would make later exports fail."""
    yield
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


def saved(path):
    try:
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(SOURCE.replace("\n", "\r\n").encode("latin-1"))
    except (OSError, UnicodeError):
        pytest.skip("this file system has no such names")
    return path


@needs_nvcc
def test_an_export_builds(tmp_path):
    path = saved(tmp_path / NAME)
    assert export(f"{path}:kernel", tmp_path, "--c-interface") == 0
    for name in ("helper", "again"):
        assert export(f"{path}:helper", tmp_path, "--device-function", "--name", name) == 0
    assert "// twice, and no kt::Group\n" in (tmp_path / "helper.cuh").read_text(encoding="utf-8")
    (tmp_path / "user.cu").write_text('#include "helper.cuh"\n#include "again.cuh"\n')
    run("nvcc", *STRICT, "-arch=sm_90", "-ptx", "user.cu", "kernel.cu", cwd=tmp_path)
    run(
        "cc", "-std=c11", "-Wall", "-Werror", "-fsyntax-only", "-xc", "-include", "kernel_c.h", os.devnull, cwd=tmp_path
    )


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


@needs_nvrtc
@pytest.mark.parametrize("name", [NAME, "latin\udce9.py"], ids=["punctuation", "bytes"])
def test_a_report_shows_it_as_text(tmp_path, name):
    assert cli.main(["explain", f"{saved(tmp_path / name)}:kernel", "-o", str(tmp_path / "page.html")]) == 0
    page = Page((tmp_path / "page.html").read_text(encoding="utf-8"))
    assert page.tags.count("script") == 1 and "</div><script>alert(1)</script>" in page.text and "größe" in page.text


@pytest.mark.parametrize("tool", ["make", "ninja"])
def test_a_depfile_names_the_same_files(tmp_path, tool):
    if not shutil.which(tool):
        pytest.skip(f"{tool} is not installed")
    path, target = saved(tmp_path / BUILD_NAME / "k.py"), tmp_path / "kernel.h"
    run(sys.executable, "-m", "kt", "export", f"{path}:kernel", "-o", tmp_path, "--depfile", tmp_path / "all.d")
    own = [line for line in (tmp_path / "all.d").read_text(encoding="utf-8").splitlines() if str(tmp_path) in line]
    (tmp_path / "k.d").write_text("\n".join(own).removesuffix("\\") + "\n", encoding="utf-8")  # without kt's files
    (tmp_path / "Makefile").write_text(f"{target}:\n\techo again\ninclude k.d\n")
    (tmp_path / "build.ninja").write_text(f"rule r\n command = echo again\n depfile = k.d\nbuild {target}: r\n")
    os.utime(path, (0, 1))
    run(tool, cwd=tmp_path)
    assert "again" not in run(tool, cwd=tmp_path)
    os.utime(path, (0, target.stat().st_mtime + 1e6))
    assert "again" in run(tool, cwd=tmp_path)


def test_a_depfile_refuses_a_name_that_it_cannot_spell(tmp_path):
    command = ["export", f"{saved(tmp_path / NAME)}:kernel", "-o", tmp_path, "--depfile", tmp_path / "k.d"]
    done = subprocess.run([sys.executable, "-m", "kt", *command], capture_output=True, text=True)
    assert done.returncode == 1 and "a depfile cannot name" in done.stderr and not (tmp_path / "k.d").exists()


@needs_cmake
def test_cmake_passes_its_arguments_as_they_are(tmp_path):
    """With stand-ins for CUDA and for kt, which prints what it is given."""
    (tmp_path / "my $x é.py").touch()
    (tmp_path / "echo.py").write_text("import sys\nprint(ascii(sys.argv))\n")
    values = ["A='a;b'", "B='$x \"q\" \\n #é'", "x,y=f32[4, 4]"]
    quoted = " ".join(f"[=[{value}]=]" for value in values)
    (tmp_path / "CMakeLists.txt").write_text(
        f"""cmake_minimum_required(VERSION 3.20)
        project(p NONE)
        set(CMAKE_CUDA_COMPILER_LOADED TRUE)
        set(KT_COMMAND [=[{sys.executable}]=] [=[{tmp_path}/echo.py]=])
        function(target_include_directories)
        endfunction()
        function(target_compile_features)
        endfunction()
        find_package(kt REQUIRED)
        add_custom_target(app ALL)
        kt_add_kernel(app [=[my $x é.py:größe]=] NAME off ARGS {quoted} NAMESPACE n DEVICE_FUNCTION)
        """,
        encoding="utf-8",
    )
    run("cmake", "-S", tmp_path, "-B", tmp_path / "build", f"-Dkt_DIR={templates.ROOT / 'cmake'}")
    printed = run("cmake", "--build", tmp_path / "build")
    for word in (f"{tmp_path}/my $x é.py:größe", *values, "off", "n", "--device-function"):
        assert ascii(word) in printed
