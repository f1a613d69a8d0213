"""The disk cache never returns what was not put, and never makes a launch fail."""

import errno
import os
import stat
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
from sample_kernels import fresh, scale

from kt.runtime import cache

KEY = cache.digest("key")
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and locks")


def launch():
    out = np.zeros(64, np.float32)
    fresh(scale)[1](np.ones(64, np.float32), out, 2.0)
    return out.tolist() == [2] * 64


def test_a_digest_keeps_its_parts_apart():
    assert cache.digest("ab", "c") != cache.digest("a", "bc")


@pytest.mark.parametrize(
    "damage", [lambda data: data[: len(data) // 2], lambda data: b"", lambda data: data[:-1] + bytes([data[-1] ^ 1])]
)
def test_damaged_entries_are_misses_and_are_replaced(damage, cache_dir, transpiled):
    assert launch()
    for path in filter(Path.is_file, cache_dir.iterdir()):
        path.write_bytes(damage(path.read_bytes()))
    assert launch() and launch() and len(transpiled) == 2


def test_an_entry_under_another_name_is_a_miss(cache_dir):
    cache.put("test", KEY, b"content")
    (cache_dir / f"{KEY}.test").rename(cache_dir / f"{cache.digest('other')}.test")
    assert cache.get("test", cache.digest("other")) is None


def test_a_directory_that_cannot_be_made_gives_one_warning(tmp_path, monkeypatch, transpiled):
    (tmp_path / "file").touch()
    monkeypatch.setenv("KT_CACHE_DIR", str(tmp_path / "file" / "cache"))
    with pytest.warns(RuntimeWarning, match="KT_CACHE_DIR") as caught:
        assert launch() and launch()
    assert len(caught) == len(transpiled) == 1


def test_a_full_disk_leaves_nothing_behind(cache_dir, monkeypatch):
    def fail(source, destination):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "replace", fail)
    with pytest.warns(RuntimeWarning, match="No space left"):
        cache.put("test", KEY, b"content")
    assert cache.get("test", KEY) == b"content" and not list(cache_dir.iterdir())


@posix
def test_the_directory_is_private_and_a_public_one_is_trusted_only_on_request(cache_dir, monkeypatch):
    cache.put("test", KEY, b"content")
    assert stat.S_IMODE(cache_dir.stat().st_mode) == 0o700
    cache_dir.chmod(0o777)
    with pytest.warns(RuntimeWarning, match="other users"):
        assert cache.get("test", KEY) is None
    monkeypatch.setenv("KT_CACHE_SHARED", "1")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert cache.get("test", KEY) == b"content"


def test_the_oldest_entries_make_room_and_other_files_are_left_alone(cache_dir, monkeypatch):
    monkeypatch.setenv("KT_CACHE_MAX_MB", "1")
    cache_dir.mkdir(0o700)
    (cache_dir / "notes.txt").write_text("mine")
    keys = [cache.digest(str(number)) for number in range(30)]
    for age, key in enumerate(keys):
        cache.put("test", key, bytes(100_000))
        os.utime(cache_dir / f"{key}.test", (age, age))
    assert cache.usage().size_bytes <= 1 << 20
    assert cache.get("test", keys[0]) is None and cache.get("test", keys[-1]) == bytes(100_000)
    cache.clear()
    assert [path.name for path in cache_dir.iterdir()] == ["notes.txt"]


@posix
def test_processes_that_miss_together_make_an_entry_once(cache_dir):
    script = f"""if True:
        import sys, time
        from kt.runtime import cache

        def make():
            print("made")
            time.sleep(0.2)
            return b"content"

        print("ready", flush=True)
        sys.stdin.read()
        assert cache.get_or_make("test", {KEY!r}, make) == b"content"
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([sys.executable, "-c", script], **pipes) for _ in range(4)]
    assert [process.stdout.readline() for process in processes] == ["ready\n"] * 4
    for process in processes:
        process.stdin.close()
    assert "".join(process.stdout.read() for process in processes) == "made\n"
    assert [process.wait() for process in processes] == [0] * 4
