"""Finding a kernel's source, and carrying its names and comments into C++."""

import importlib.util
import linecache
import py_compile
import subprocess
import sys
from importlib.machinery import SourcelessFileLoader

import numpy as np
import pytest

import kt
from support import assert_equal, needs_nvrtc, poisoned, refused

from .modules import import_text

PLAIN = "import kt\n\n@kt.transpile\ndef write(out):\n    kt.store(out, 0, {})\n"


def result_of(kernel, *arguments):
    out = poisoned(1, "int32")
    kernel[1](out, *arguments)
    return out[0]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "kernels.py"


def run_cell(text, monkeypatch):
    """Do as IPython does: the text is in no file, only in linecache."""
    name = "<ipython-input-1>"
    monkeypatch.setitem(linecache.cache, name, (len(text), None, text.splitlines(True), name))
    namespace = {"__name__": "__main__"}
    exec(compile(text, name, "exec"), namespace)
    return namespace["write"]


def test_a_notebook_cell_is_edited_and_rerun(monkeypatch):
    assert result_of(run_cell(PLAIN.format(1), monkeypatch)) == 1
    assert result_of(run_cell(PLAIN.format(2), monkeypatch)) == 2
    with refused(match="missing"):
        result_of(run_cell(PLAIN.format("missing)  # <- ("), monkeypatch))


def test_exec_works_or_says_what_to_do():
    namespace = {}
    exec(PLAIN.format(5), namespace)
    try:
        assert result_of(namespace["write"]) == 5
    except kt.CompileError as error:
        assert "source" in error.message and error.help


def test_a_kernel_on_standard_input_can_be_defined_and_says_what_it_lacks():
    text = PLAIN.format(5) + "print('defined')\nwrite.emit(kt.ArrayLike(kt.int32, (1,)), arch='sm_90')\n"
    done = subprocess.run([sys.executable, "-"], input=text, capture_output=True, text=True)
    assert done.stdout == "defined\n" and "help: define it in a file or a notebook cell" in done.stderr


def test_the_imported_body_runs_after_the_file_is_edited(path):
    module = import_text(path, PLAIN.format(1))
    path.write_text("\n\n" + PLAIN.format(2222))
    linecache.checkcache()
    assert result_of(module.write) == 1


def test_an_edited_helper_is_never_mistaken_for_the_imported_one(path):
    text = PLAIN.format("helper()") + "\ndef helper():\n    return {}\n"
    module = import_text(path, text.format(1))
    path.write_text(text.format(2222))
    linecache.checkcache()
    try:
        assert result_of(module.write) == 1
    except kt.CompileError as error:
        assert "helper" in str(error) and error.help


@pytest.mark.parametrize(
    "above, call",
    [
        ("", "helper()"),
        ("", "sum(helper() for _ in range(1))"),
        ("def outer(inner):\n    return lambda: inner()\nclosure = outer(helper)", "closure()"),
        ("def outer(inner=helper):\n    return inner()", "outer()"),
        ("helpers = [helper]", "helpers[0]()"),
    ],
)
@pytest.mark.parametrize("is_deleted", [False, True])
def test_the_imported_helper_runs_however_it_is_reached(path, above, call, is_deleted):
    text = f"def helper():\n    return 1\n{above}\n{PLAIN.format(call)}"
    module = import_text(path, text)
    path.unlink() if is_deleted else path.write_text(text.replace("return 1", "return 2222"))
    linecache.checkcache()
    assert result_of(module.write) == 1


def test_a_program_frozen_without_its_sources_imports_and_says_what_it_lacks(path):
    path.write_text(PLAIN.format(5))
    loader = SourcelessFileLoader("frozen", py_compile.compile(str(path), str(path.with_suffix(".pyc"))))
    path.unlink()
    module = importlib.util.module_from_spec(importlib.util.spec_from_loader("frozen", loader))
    loader.exec_module(module)
    with pytest.raises(kt.CompileError, match="no source text for `write`") as caught:
        result_of(module.write)
    assert "in a file" in caught.value.help


def test_an_indented_kernel_with_text_in_column_zero(path):
    module = import_text(
        path,
        '''# A module.
import kt

class Namespace:
    if True:
        @kt.transpile
        def write(out, BROKEN: kt.Constant[bool]):
            """A docstring
that goes on in column zero."""
# So does this comment.
            value = (1 +
2) + \\
  4
            if BROKEN:
                value = missing  # <-
            kt.store(out, 0, value); return
''',
    )
    assert result_of(module.Namespace.write, False) == 7
    with refused(match="missing"):
        result_of(module.Namespace.write, True)


def test_stacked_decorators_and_namesakes(path):
    module = import_text(
        path,
        """
        import kt

        def tagged(*tags):
            return lambda function: function

        @tagged(
            "def write(out): pass",
            lambda out: 1,
        )
        @kt.transpile(
            grid=lambda p: 1,  # def other():
        )
        @tagged('''
        def write(out):
        ''')
        def write(out): kt.store(out, 0, 40)

        earlier = write

        @kt.transpile
        def write(out):
            kt.store(out, 0, 2)
        """,
    )
    assert (result_of(module.earlier), result_of(module.write)) == (40, 2)


def test_postponed_annotations(path):
    module = import_text(
        path,
        """
        from __future__ import annotations
        import kt
        from kt import Constant

        @kt.transpile
        def write(out: kt.Out[kt.int32, int], n: Constant[int]) -> None:
            kt.store(out, 0, kt.sum(kt.ones(n, kt.int32)))
        """,
    )
    assert result_of(module.write, 64) == 64


def test_tabs_line_endings_and_encodings(tmp_path):
    text = "# coding: latin-1\nimport kt\n@kt.transpile\ndef write(out):\n\t# größer\n\tkt.store(out, 0, 3)"
    module = import_text(tmp_path / 'a "quoted" näme.py', text, newline="\r\n", encoding="latin-1")
    assert result_of(module.write) == 3


NAMES = """
    double double_ new max threadIdx blockIdx NULL größe 变量 int float auto register template this i thread block
    kt_ expf min _ __global__ _Upper warpSize main asm signed unsigned errno linux INFINITY Tile
""".split()


@needs_nvrtc
@pytest.mark.parametrize("kernel_name", ["double", "größe", "main", "exp"])
def test_names_that_cpp_reserves(path, kernel_name):
    scalars = "".join(f"    {name} = n + {position}\n" for position, name in enumerate(NAMES))
    tiles = "".join(f"    {name} = kt.load(union, 0, 256) + {name}\n" for name in NAMES)
    total = " + ".join(f"{name} * {name}" for name in NAMES)
    module = import_text(
        path,
        f"import kt\ndef switch(case):\n    return case + 1\n@kt.transpile\n"
        f"def {kernel_name}(const, union, n, void: kt.Constant[int]):\n{scalars}{tiles}"
        f"    kt.store(const, 0, kt.maximum({total}, switch(n) * void) + kt.exp(n * 0.0).astype(kt.int32))\n",
    )
    kernel, x, out = getattr(module, kernel_name), np.arange(256, dtype=np.int32), poisoned(256, "int32")
    kernel[1](out, x, 5, 2)
    assert_equal(out, sum((x + 5 + position) ** 2 for position in range(len(NAMES))) + 1)
    built = kernel.compile(out, x, 5, 2, arch="sm_90")
    assert "double_" in built.source and built.cubin


def test_comments_are_inert(path):
    module = import_text(
        path,
        r'''
        import kt

        @kt.transpile
        def write(out, n):
            """Ends a comment */ and a line \\
            {{ braces }} {% raw %} ??/
            """
            # closes */ and opens /* a comment
            n += 1
            # ends in a backslash \
            n += 10
            n += 100  # so does this, with %s and {{ x }} {# \
            n += 1000  # a trigraph ??/
            #include "nothing.h"
            n += 10000
            kt.store(out, 0, n)  # \
        ''',
    )
    assert result_of(module.write, 0) == 11111
    assert "ends in a backslash" in module.write.emit(poisoned(1, "int32"), 0, standalone=False)


@pytest.mark.parametrize(
    "body, expected",
    [
        ("value = " + " + ".join(["n"] * 400), 800),
        ("value = " + "(" * 90 + "n" + " + 1)" * 90, 92),
        (
            "if n == 0: value = 0"
            + "".join(f"\n    elif n == {-i}: value = 1" for i in range(400))
            + "\n    else: value = 7",
            7,
        ),
    ],
    ids=["sum", "brackets", "elif"],
)
def test_deep_nesting_is_right_or_refused(path, body, expected):
    module = import_text(
        path, f"import kt\n@kt.transpile\ndef write(out, n):\n    {body}\n    kt.store(out, 0, value)\n"
    )
    try:
        assert result_of(module.write, 2) == expected
    except kt.TileRecursionError as error:
        assert error.loc.filename == str(path)
