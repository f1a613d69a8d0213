"""Exports of different versions in one folder, one program and one translation unit.

`release_755dad1/` is what that release wrote for these commands, and is never to be edited:

    kt export tests/cpp/exported.py:matmul --arg TM=128 --name old_matmul --c-interface
    kt export tests/cpp/exported.py:divide --device-function --name old_divide
"""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import kt
from cpp.tools import ON_A_STUB, STRICT, export, needs_nvcc, run
from kt import templates
from kt.templates import versioned
from support import needs_nvrtc

HERE = Path(__file__).parent
RELEASE = HERE / "release_755dad1"
REFUSALS = [f"{age}_matmul: c must not overlap a; {age}_matmul: c must not overlap a" for age in ("old", "new")]
HELPERS = """
__global__ void divide_twice(int* parts, int a) {
  old_divide(a, 2, parts[0], parts[1]);
  new_divide(a, 3, parts[2], parts[3]);
}
"""
# Every version in a translation unit defines these, so one that is to mean something else needs a new name.
LASTING_MACROS = {
    "KT_DEVICE __device__ __forceinline__",
    "KT_OUT_OF_LINE __device__ __noinline__",
    "KT_INLINED __attribute__((always_inline))",
    "KT_OFFSET_OF(Struct, field) __INTADDR__(&((Struct*)0)->field)",
    "KT_OFFSET_OF __builtin_offsetof",
    "KT_NOT_DEDUCED(...) { [[maybe_unused]] const auto kt_call = [&](auto kt_any) -> decltype(void(__VA_ARGS__)) {}; "
    'static_assert(sizeof(kt::takes_anything(kt_call, 0)) == 1, "a template would deduce the type of kt_any"); } '
    "static_assert(true)",
}


def texts(folder):
    return {path.relative_to(folder).as_posix(): path.read_text() for path in folder.rglob("*") if path.is_file()}


def includes(*names):
    return "".join(f'#include "{name}"\n' for name in names)


def exportable_headers():
    """The others serve only NVRTC."""
    names = (name for name in texts(templates.ROOT / "include") if not name.startswith(("kt/std/", "kt/probe.")))
    return versioned.copies([*names, "kt/ptx/wgmma_m64n64k16_f32_f16_f16.cuh"])


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fresh")
    assert export(f"{HERE}/exported.py:matmul", folder, "--arg=TM=128", "--name=new_matmul", "--c-interface") == 0
    assert export(f"{HERE}/exported.py:divide", folder, "--device-function", "--name=new_divide") == 0
    assert export(f"{HERE}/exported.py:quadrupled", folder, "--device-function") == 0
    return folder


@pytest.fixture(scope="module")
def folder(fresh, tmp_path_factory):
    folder = tmp_path_factory.mktemp("both")
    for each in (RELEASE, fresh):
        shutil.copytree(each, folder, dirs_exist_ok=True)
    return folder


@pytest.fixture
def own_templates(tmp_path, monkeypatch):
    """A copy of kt's templates for the version to be computed from."""
    monkeypatch.setattr(templates, "ROOT", Path(shutil.copytree(templates.ROOT, tmp_path / "templates")))
    monkeypatch.setattr(versioned, "version", versioned.version.__wrapped__)
    return templates.ROOT


def test_the_only_file_in_common_is_the_same_in_both(fresh):
    old, new = texts(RELEASE), texts(fresh)
    assert old.keys() & new.keys() == {"kt/array.h"}
    assert old["kt/array.h"] == new["kt/array.h"], "every version shares this header, so put what is new in another"


def test_kernels_do_not_spell_the_version(fresh):
    lines = [line for line in (fresh / "new_matmul.cu").read_text().split("\n") if versioned.version() in line]
    assert [line.split()[0] for line in lines if not line.startswith("#include")] == ["namespace"]


@pytest.mark.parametrize("name", ["include/kt/tile.cuh", "include/kt/checks.h", "include/kt/new.cuh", "wgmma.cuh.j2"])
def test_any_change_to_a_header_makes_a_new_version(name, own_templates):
    before = versioned.version()
    with (own_templates / name).open("a") as file:
        file.write("// A remark.\n")
    assert versioned.version() != before


def test_line_ends_make_no_new_version(own_templates):
    before = versioned.version()
    for path in versioned.inputs():
        path.write_text(path.read_text(encoding="utf-8"), encoding="utf-8", newline="\r\n")
    assert versioned.version() == before


def test_macros_that_outlive_their_header_keep_their_meaning():
    found = set()
    for path, text in exportable_headers().items():
        for line, name in re.findall(r"^#define ((\w+).*)", text.replace("\\\n", " "), re.MULTILINE):
            if name != templates.guard(path) and f"#undef {name}\n" not in text:
                found.add(" ".join(line.partition("  //")[0].split()))
    assert found == LASTING_MACROS


@needs_nvcc
def test_all_headers_of_two_versions_fit_in_one_translation_unit(tmp_path, monkeypatch):
    headers = exportable_headers()
    monkeypatch.setattr(versioned, "version", lambda: "v00000000")
    headers |= exportable_headers()
    for name, text in (headers | {"all.cu": includes(*headers)}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    run("nvcc", *STRICT, "-arch=compute_90a", "-ptx", tmp_path / "all.cu", "-o", tmp_path / "all.ptx")


@needs_nvcc
def test_both_launchers_link_into_one_program(folder):
    sources = [folder / "old_matmul.cu", folder / "new_matmul.cu", HERE / "both_releases.cpp"]
    stub = [*ON_A_STUB, HERE / "stub_runtime.cpp"]
    target = "-gencode=arch=compute_75,code=compute_75"
    run("nvcc", *STRICT, target, f"-I{folder}", *sources, *stub, "-o", folder / "stubbed")
    lines = run(folder / "stubbed", env={"THREADS_matmul_fast_sm90a": "256", "THREADS_matmul_general": "256"})
    launches = re.findall(r"^(\w+): (map)?.*?(\w+) grid=4,1,1 .*errors 0 0", lines, re.MULTILINE)
    assert launches == [(age, *how) for how in (("map", "fast_sm90a"), ("", "general")) for age in ("old", "new")]
    assert lines.splitlines()[4:] == REFUSALS


@needs_nvcc
@pytest.mark.parametrize("ages", [("old", "new"), ("new", "old")], ids="-".join)
def test_both_fit_in_one_translation_unit(folder, ages):
    names = [f"{age}_{name}" for age in ages for name in ("matmul.cu", "divide.cuh")]
    (folder / "one.cu").write_text(includes(*names, "quadrupled.cuh") + HELPERS)
    run("nvcc", *STRICT, "-arch=compute_90a", "-ptx", folder / "one.cu", "-o", folder / "one.ptx")
    assert (folder / "one.ptx").read_text().count(".entry") == 7  # three variants of each, and the helpers' caller


@needs_nvcc
def test_a_helpers_caller_names_its_types_without_a_version(fresh, tmp_path):
    (tmp_path / "user.cu").write_text(
        includes("quadrupled.cuh") + "__global__ void use(kt::float16* x) { *x = quadrupled(*x); }\n"
    )
    run("nvcc", *STRICT, f"-I{fresh}", "-ptx", tmp_path / "user.cu", "-o", tmp_path / "user.ptx")
    assert (tmp_path / "user.ptx").read_text().count("add.f16") == 2


@needs_nvrtc
def test_one_kernel_calls_helpers_of_both(folder):
    (folder / "helpers.cu").write_text(includes("old_divide.cuh", "new_divide.cuh") + HELPERS)
    parts = np.zeros(4, np.int32)
    kt.load_cuda(folder / "helpers.cu").kernel("divide_twice", block=1)[1](parts, -7)
    assert parts.tolist() == [*divmod(-7, 2), *divmod(-7, 3)]


@pytest.mark.gpu
@needs_nvcc
def test_both_launchers_give_the_right_values(folder, card_arch):
    if card_arch < 80:
        pytest.skip("needs sm_80 or later")
    arch = f"{card_arch}{'a' * (card_arch == 90)}"
    sources = [folder / "old_matmul.cu", folder / "new_matmul.cu", HERE / "both_releases.cpp"]
    run("nvcc", *STRICT, f"-gencode=arch=compute_{arch},code=sm_{arch}", f"-I{folder}", *sources, "-o", folder / "real")
    right = [f"{age}: errors 0 0, 0 wrong" for age in ("old", "new")]
    assert run(folder / "real").splitlines() == right * 2 + REFUSALS
