"""What kt writes for a user appears whole or not at all."""

import errno
import os
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import kt
from kt import cli
from kt._core.files import write_whole
from kt.compilation import ArrayConstraint, CallingConvention, KernelSignature, export_kernel
from support import ROOT, needs_nvrtc

KERNELS = ROOT / "tests" / "cpp" / "exported.py"
SCALE = f"{KERNELS}:scale"
COMMANDS = {
    "export": ["export", SCALE, "-o", "gen", "--c-interface", "--depfile", "gen.d"],
    "emit": ["emit", SCALE, "--arch=90", "-o", "scale.cu"],
    "explain": ["explain", SCALE, "--arch=90", "-o", "scale.html"],
}
FULL = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def fail(monkeypatch, function, error, *, call=1):
    """Make one call of a function of `os` raise."""
    real, calls = getattr(os, function), iter(range(1, 10**6))

    def failing(*arguments):
        if next(calls) == call:
            raise error
        return real(*arguments)

    monkeypatch.setattr(os, function, failing)


@pytest.mark.parametrize("error", [FULL, KeyboardInterrupt()], ids=["full", "interrupt"])
@pytest.mark.parametrize("command", ["export", "emit", pytest.param("explain", marks=needs_nvrtc)])
def test_a_failed_command_leaves_the_earlier_files(command, error, tmp_path, monkeypatch, capsys):
    assert cli.main(COMMANDS[command]) == 0
    before = contents(tmp_path)
    fail(monkeypatch, "fsync", error, call=4 if command == "export" else 1)  # the last file
    assert cli.main([*COMMANDS[command], "--arg=TILE=512"]) == (1 if error is FULL else 130)
    assert contents(tmp_path) == before
    assert ("No space left" in capsys.readouterr().err) == (error is FULL)
    assert cli.main([*COMMANDS[command], "--arg=TILE=512"]) == 0 and contents(tmp_path) != before


def test_a_write_that_stops_half_way_leaves_the_earlier_file(tmp_path):
    (tmp_path / "scale.cu").write_text("earlier")
    limit = "import resource, sys, kt.cli; resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))"
    script = f"{limit}; sys.exit(kt.cli.main(sys.argv[1:]))"
    done = subprocess.run([sys.executable, "-B", "-c", script, *COMMANDS["emit"]], capture_output=True, text=True)
    assert done.returncode == 1 and "cannot write scale.cu: File too large" in done.stderr
    assert contents(tmp_path) == {"scale.cu": b"earlier"}


def test_a_new_project_can_be_tried_again(tmp_path, monkeypatch):
    fail(monkeypatch, "fsync", FULL, call=6)
    assert cli.main(["new", "demo"]) == 1 and contents(tmp_path) == {}
    assert cli.main(["new", "demo"]) == 0 and len(contents(tmp_path)) == 6


@needs_nvrtc
def test_a_failed_cubin_leaves_the_earlier_one(tmp_path, monkeypatch):
    @kt.transpile
    def clear(x):
        kt.store(x, (0,), kt.zeros((32,), kt.float32))

    array = ArrayConstraint(
        kt.float32, 1, index_dtype=kt.int32, stride_lower_bound_incl=0, alias_groups=(), may_alias_internally=False
    )
    signatures = [KernelSignature([array], CallingConvention.cutile_python_v1())]
    (tmp_path / "k.cubin").write_text("earlier")
    fail(monkeypatch, "fsync", FULL)
    with pytest.raises(kt.Error, match=r"cannot write k\.cubin: No space"):
        export_kernel(clear, signatures, b"k.cubin", gpu_code="sm_80", output_format="cubin")
    assert contents(tmp_path) == {"k.cubin": b"earlier"}


def test_an_interrupt_among_the_renames_leaves_files_that_agree(tmp_path, monkeypatch):
    write_whole(dict.fromkeys("abc", b"old"))
    fail(monkeypatch, "replace", KeyboardInterrupt(), call=2)
    with pytest.raises(KeyboardInterrupt):
        write_whole(dict.fromkeys("abc", b"new"))
    assert contents(tmp_path) == dict.fromkeys("abc", b"new")


def test_a_reader_sees_only_whole_files_while_two_write(tmp_path):
    versions = [bytes([value]) * 300_000 for value in range(2)]
    write_whole({"header": versions[0]})
    with ThreadPoolExecutor() as pool:
        writes = [pool.submit(write_whole, {"header": each}) for each in versions * 20]
        while not all(each.done() for each in writes):
            assert (tmp_path / "header").read_bytes() in versions
    assert [each.exception() for each in writes] == [None] * 40 and list(contents(tmp_path)) == ["header"]


def test_an_export_leaves_unchanged_files_alone(tmp_path):
    assert cli.main(COMMANDS["export"]) == 0
    for name in contents(tmp_path):
        os.utime(name, (1, 1))

    def touched():
        return {name for name in contents(tmp_path) if os.stat(name).st_mtime != 1}

    assert cli.main(COMMANDS["export"][:-2]) == 0 and touched() == set()
    assert cli.main(COMMANDS["export"]) == 0 and touched() == {"gen.d", "gen/scale.h", "gen/scale.cu", "gen/scale_c.h"}


def test_permissions_follow_the_umask_or_the_earlier_file(tmp_path):
    (tmp_path / "old").touch()
    os.chmod("old", 0o755)
    umask = os.umask(0o027)
    try:
        write_whole({"old": b"", "new": b""})
    finally:
        os.umask(umask)
    assert [stat.S_IMODE(os.stat(name).st_mode) for name in ("old", "new")] == [0o755, 0o640]


def test_a_read_only_file_is_not_replaced(tmp_path, monkeypatch):
    (tmp_path / "kept").write_text("earlier")
    monkeypatch.setattr(os, "access", lambda path, mode: False)  # root may write anything
    with pytest.raises(kt.Error, match="cannot write kept: Permission denied"):
        write_whole({"other": b"new", "kept": b"new"})
    assert contents(tmp_path) == {"kept": b"earlier"}


def test_a_link_stays_a_link(tmp_path):
    (tmp_path / "real").mkdir()
    os.symlink("real/file", "link")
    for content in (b"made", b"replaced"):
        write_whole({"link": content})
        assert os.readlink("link") == "real/file" and (tmp_path / "real" / "file").read_bytes() == content


@pytest.mark.parametrize(("path", "reason"), [("loop", "Too many levels"), (".", "Is a dir"), ("no/file", "No such")])
def test_a_path_that_can_be_no_file_is_named(path, reason):
    os.symlink("loop", "loop")
    with pytest.raises(kt.Error, match=f"cannot write {path}: {reason}"):
        write_whole({path: b"new"})
    assert os.listdir() == ["loop"] and os.path.islink("loop")


def test_pipes_and_open_files_are_written_directly(capfd):
    os.mkfifo("pipe")
    os.symlink("/dev/stdout", "log")
    writer = threading.Thread(target=write_whole, args=[{"pipe": b"piped"}])
    writer.start()
    with open("pipe", "rb") as pipe:
        assert pipe.read() == b"piped"
    writer.join()
    write_whole({"log": b"shown"})
    assert capfd.readouterr().out == "shown"
    with open("held", "w+b") as held:
        write_whole({f"/dev/fd/{held.fileno()}": b"seen"})
        assert held.read() == b"seen"
