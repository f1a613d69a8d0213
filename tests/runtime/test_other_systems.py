"""Windows, and a temporary folder that cannot be used."""

import ctypes
import errno
import ntpath
import os
import re
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import kt
from kt.runtime import cpu
from kt.runtime.cpu import _machine
from kt.runtime.cuda import driver
from kt.runtime.launch import backends
from kt.runtime.sources import files
from support import needs_nvrtc


def fill(out):
    kt.store(out, (0,), kt.full((4,), 7, kt.int32))


def launch():
    out = np.zeros(4, np.int32)
    kt.transpile(fill)[1](out)
    return out.tolist()


@pytest.fixture
def on_cpu(monkeypatch):
    monkeypatch.setenv("KT_BACKEND", "cpu")


@pytest.fixture
def no_temporary_folder(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "file" / "tmp"))


def names_the_folder(reason):
    return pytest.raises(kt.SetupError, match=f"(?s){re.escape(tempfile.gettempdir())}: {reason}.*help: set TMPDIR")


@pytest.mark.parametrize("backend", ["cpu", "auto"])
def test_windows_is_sent_to_wsl(backend, monkeypatch, capsys):
    text = kt.transpile(fill).emit(np.zeros(4, np.int32), arch="sm_90")
    backends._announce_cpu.cache_clear()
    monkeypatch.setenv("KT_BACKEND", backend)
    monkeypatch.setattr(driver, "find", lambda: "no NVIDIA driver is installed")
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(kt.SetupError, match=r"(?s)does not work on Windows.*WSL") as caught:
        launch()
    assert ("no NVIDIA driver" in caught.value.message) == (backend == "auto")
    assert capsys.readouterr().err == ""
    assert kt.transpile(fill).emit(np.zeros(4, np.int32), arch="sm_90") == text


def test_no_compiler_is_sought_on_windows(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(kt.SetupError, match="WSL"):
        cpu.toolchain_id()


def test_a_drive_becomes_a_folder_of_the_mirror(monkeypatch):
    monkeypatch.setattr(files, "os", SimpleNamespace(path=ntpath, sep="\\"))
    assert files.under(r"C:\Temp\kt", r"D:\src\a.cuh") == "C:/Temp/kt/D/src/a.cuh"
    assert ntpath.normpath(files.under(r"C:\Temp\kt", r"\\host\share\a.cuh")) == r"C:\Temp\kt\host\share\a.cuh"


def test_building_for_the_cpu_needs_a_temporary_folder(on_cpu, cache_dir, no_temporary_folder):
    with names_the_folder("Not a directory"):
        launch()


def test_with_no_candidate_the_error_lists_those_that_were_tried(on_cpu, cache_dir, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", None)
    monkeypatch.setattr(tempfile, "_candidate_tempdir_list", lambda: [os.devnull])
    with pytest.raises(kt.SetupError, match=f"(?s){os.devnull}.*TMPDIR"):
        launch()


def test_a_folder_that_is_too_full_for_the_source(on_cpu, cache_dir, monkeypatch):
    def write_bytes(path, content):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Path, "write_bytes", write_bytes)
    with names_the_folder("No space left"):
        launch()


def test_a_folder_that_the_compiler_fills(on_cpu, cache_dir, tmp_path, monkeypatch):
    compiler = tmp_path / "c++"
    compiler.write_text("#!/bin/sh\necho 'ld: final link failed: No space left on device' >&2\nexit 1\n")
    compiler.chmod(0o755)
    monkeypatch.setenv("CXX", str(compiler))
    with names_the_folder("No space left"):
        launch()


def test_a_folder_from_which_nothing_may_run(monkeypatch):
    def load(path, mode):
        raise OSError("failed to map segment from shared object")

    monkeypatch.setattr(ctypes, "CDLL", load)
    with names_the_folder("failed to map"):
        _machine._load_bytes(b"", 0)


def test_a_cached_kernel_runs_without_one(on_cpu, tmp_path, monkeypatch):
    assert launch() == [7] * 4
    monkeypatch.setattr("kt.runtime.cpu._kernel._libraries", {})
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    assert launch() == [7] * 4


@needs_nvrtc
def test_only_the_users_cpp_needs_one_on_a_gpu(cache_dir, no_temporary_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", tempfile.gettempdir())
    assert kt.transpile(fill).compile(np.zeros(4, np.int32), arch="sm_80").cubin
    (tmp_path / "k.cu").write_text("__global__ void clear(int* x) { *x = 0; }\n")
    with names_the_folder("Not a directory"):
        kt.load_cuda(tmp_path / "k.cu").kernel("clear", block=1).compile(np.zeros(4, np.int32), arch="sm_80")
