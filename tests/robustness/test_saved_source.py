"""However a file was saved, its kernels are the same; and what users write in it cannot change the C++ round it."""

import importlib.util
import linecache
import re
import subprocess
import sys

import numpy as np
import pytest

import kt
from kt.runtime import line_map
from support import needs_nvrtc, refused

from .kernels import emitted, kernel_from, result_of

CLEAN = '''import kt


def größer(v):
    return v * 2 + len("é\f")


class Kernels:
    @kt.transpile
    def kernel(out, n, BROKEN: kt.Constant[bool] = False):
        """Ünïcödé."""
        # A comment.
        total = (n +
            1) + \\
            2
        for i in range(n):
            total += größer(i)
        if BROKEN:
            total = "é" and missing  # <-
        kt.store(out, 0, total)
'''
SAVED = {
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "mixed endings": CLEAN.replace(":\n", ":\r\n").encode(),
    "bom": CLEAN.encode("utf-8-sig"),
    "tabs": CLEAN.replace("    ", "\t").encode(),
    "two spaces": CLEAN.replace("    ", "  ").encode(),
    "latin-1": f"# -*- coding: latin-1 -*-\n{CLEAN}".encode("latin-1"),
    "cp1252": f"#!/usr/bin/env python\n# coding=cp1252\n{CLEAN}".encode("cp1252"),
    "page breaks": CLEAN.replace("\n\n", "\n\f\n").replace("        # A", "\f\n        # A").encode(),
    "form feeds in margins": re.sub(r"(?m)^(?= *(def|for|total|kt))", "\f", CLEAN).encode(),
    "form feeds between words": CLEAN.replace(" + ", "\f+\f").encode(),
    "no final newline": CLEAN.rstrip().encode(),
    "trailing blanks": re.sub(r"(?<!\\)\n", " \t\n", CLEAN).encode() + b"  \n\n\t",
    "decomposed accents": CLEAN.replace("ö", "o\u0308").encode(),
    "line separators in a comment": CLEAN.replace("A comment.", "A\u2028comment\x85\x1c\v.").encode(),
}


def check(kernel):
    assert "kernel" in emitted(kernel)
    assert result_of(kernel, 3) == 6 + 2 + 4 + 6
    with refused(match="missing") as caught:
        kernel.emit(np.zeros(1, np.int32), 3, True)
    where = caught.value.loc
    assert where.text[where.column : where.end_column] == "missing"


@pytest.mark.parametrize("form", SAVED)
def test_a_file(path, form):
    path.write_bytes(SAVED[form])
    spec = importlib.util.spec_from_file_location("saved", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    check(module.Kernels.kernel)


@pytest.mark.parametrize("first_line", [b"", b"# Jos\xe9\n"])
def test_a_latin_1_comment_in_a_file_with_no_coding_line(path, first_line):
    path.write_bytes(first_line + CLEAN.encode().replace(b"A comment", b"Un caf\xe9"))
    namespace = {}
    try:
        exec(compile(path.read_bytes(), str(path), "exec"), namespace)
    except SyntaxError:
        pytest.skip("this Python refuses it")
    kernel = namespace["Kernels"].kernel
    assert result_of(kernel, 3) == 18
    with pytest.raises(kt.CompileError, match='total = "é" and missing'):
        kernel.emit(np.zeros(1, np.int32), 3, True)
    assert line_map.locate(str(path), kernel._pyfunc.__code__.co_firstlineno).text == "    @kt.transpile"


def test_a_notebook_cell_is_split_where_python_splits_it(monkeypatch):
    text, name, namespace = CLEAN.replace("A comment.", "A\u2028comment."), "<cell>", {}
    monkeypatch.setitem(linecache.cache, name, (len(text), None, text.splitlines(True), name))
    exec(compile(text, name, "exec"), namespace)
    out = np.zeros(1, np.int32)
    namespace["Kernels"].kernel[1](out, 3)
    assert out[0] == 18
    with pytest.raises(kt.CompileError, match=r'"é" and missing'):
        namespace["Kernels"].kernel.emit(out, 3, True)


AWKWARD = ["*/ /*", "50% %s %n %%", "{{ x }} {% raw %} {#", '"quoted" \\', "??/", "é\u2028\u202e", "\x017", "a\rb\nc"]


@pytest.mark.parametrize("block", [None, 1])
def test_strings_print_as_they_are(path, block, capfd):
    body = [f"print({text!r}, n)\nassert n > 0, {text!r}" for text in AWKWARD]
    body += [f"kt.printf('%s|%d\\n', {text!r}, n)" for text in AWKWARD] + ["print('a\\0b', n)"]
    assert (
        result_of(
            kernel_from(path, "\n".join([*body, "out[0] = n" if block else "kt.store(out, 0, n)"]), block=block), 7
        )
        == 7
    )
    expected = [f"{text} 7\n" for text in AWKWARD] + [f"{text}|7\n" for text in AWKWARD] + ["a\\0b 7\n"]
    assert capfd.readouterr().out == "".join(expected)


@needs_nvrtc
@pytest.mark.parametrize("setting", ["KT_CHECK", "KT_LINEINFO"])
@pytest.mark.parametrize("name", ['50%s "*" {{x}} é??.py', "two\nlines\\", "latin\udce9.py"], ids=ascii)
def test_file_names_are_inert(tmp_path, monkeypatch, name, setting):
    monkeypatch.setenv(setting, "1")
    text = "import kt\n@kt.transpile(block=1)\ndef kernel(out, n):\n    assert n\n    n += 1\n    out[0] = 8 // n\n"
    try:
        (tmp_path / name).write_text(text)
    except (OSError, UnicodeError):
        pytest.skip("this file system has no such names")
    namespace = {}
    exec(compile(text, str(tmp_path / name), "exec"), namespace)
    assert result_of(namespace["kernel"], 1) == 4
    assert namespace["kernel"].compile(np.zeros(1, np.int32), 1, arch="sm_90").cubin


def test_strings_among_the_constants_are_inert(path):
    kernel = kernel_from(path, "kt.store(out, 0, len(TEXT))", "out, TEXT: kt.Constant")
    text = "\n".join(AWKWARD) + "\\"
    assert result_of(kernel, text) == len(text)


LAMBDAS = """import numpy as np, kt
others = [lambda x: x + 1]; double = lambda x: x * 2; triple = [[lambda x: x * 3]]

@kt.transpile
def kernel(out):
    out[0] = 100 * double(5) + triple[0][0](5)

kernel[1](out := np.zeros(1, np.int32))
print(out[0])
"""


@pytest.mark.parametrize("flags", [[], ["-X", "no_debug_ranges"]], ids=["with columns", "without, as in Python 3.10"])
def test_lambdas_on_one_line_are_told_apart(path, flags):
    path.write_text(LAMBDAS)
    assert subprocess.check_output([sys.executable, *flags, path], text=True) == "1015\n"
