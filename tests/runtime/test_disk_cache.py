"""The disk cache never returns what was not put, and never makes a launch fail."""

import contextlib
import errno
import functools
import hashlib
import json
import os
import shutil
import stat
import sys
import threading
import time
import types

import numpy as np
import pytest
from sample_kernels import fresh, scale

import kt
from kt.runtime import cpu, settings
from kt.runtime.cache import store
from kt.runtime.cuda import nvrtc
from support import needs_nvrtc

KEY = store.digest("key")
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and locks")
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(scope="module")
def outputs():
    return {}


@pytest.fixture
def built(monkeypatch, outputs, transpiled):
    """The name of each run of a back end's compiler, from an empty cache. A repeated run is answered from memory."""
    runs = []

    def remembered(module, name):
        real = getattr(module, name)

        def build(first, *others):
            runs.append(name)
            if (name, first) not in outputs:
                outputs[name, first] = real(first, *others)
            return outputs[name, first]

        monkeypatch.setattr(module, name, build)

    remembered(cpu, "build")
    remembered(nvrtc, "compile_source")
    return runs


@pytest.fixture(scope="module", autouse=True)
def model_of_the_gpu():
    """Load it from the suite's own cache, so that no test here builds it again."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KT_BACKEND", "cpu")
        assert launch()
        yield


def launch():
    out = np.zeros(64, np.float32)
    fresh(scale)[1](np.ones(64, np.float32), out, 2.0)
    return out.tolist() == [2] * 64


def cubin():
    like = kt.ArrayLike(kt.float32, (64,))
    return fresh(scale).compile(like, like, 2.0, arch="sm_90").cubin


def entry(cache_dir, kind):
    (path,) = cache_dir.glob(f"*.{kind}")
    return path


def key_of(path):
    return path.stem.removeprefix("kt-")


def age(path, seconds):
    os.utime(path, (time.time() - seconds,) * 2)


# Keys


@needs_nvrtc
def test_each_input_of_a_compilation_is_in_its_key(monkeypatch, transpiled):
    runs, like, real = [], kt.ArrayLike(kt.float32, (64,)), store.sources_digest
    monkeypatch.setattr(nvrtc, "compile_source", lambda *given: runs.append(given) or nvrtc.Output(b"\x7fELF", "", ""))

    def work(arch="sm_90", **hints):
        """Return whether the transpiler ran, and whether NVRTC did."""
        transpiled.clear(), runs.clear()
        scale.replace_hints(**hints).compile(like, like, 2.0, arch=arch)
        return bool(transpiled), bool(runs)

    def after_an_edit_of(edited):
        with monkeypatch.context() as patch:
            patch.setattr(store, "sources_digest", lambda name, **how: real(name, **how) + "!" * (name == edited))
            return work()

    assert work() == work("sm_80") == work(opt_level=1) == after_an_edit_of("kt.templates") == (True, True)
    assert after_an_edit_of("kt") == after_an_edit_of("kt.transpiler") == (True, False)  # the C++ is the same
    assert work(fast_math=True)[0] and work() == (False, False)
    monkeypatch.setattr(nvrtc, "identity", lambda: "another build")
    assert work() == (False, True)
    monkeypatch.setattr(nvrtc, "_FLAGS", (*nvrtc._FLAGS, "-DANOTHER"))
    assert work() == (False, True)
    monkeypatch.setenv("KT_CHECK", str(int(not settings.checked())))
    assert work()[0]


def test_kts_sources_count_by_content_wherever_and_whenever_they_were_installed(tmp_path, monkeypatch):
    def installed(place, name="kt/tile.cuh", text="one"):
        root = tmp_path / place
        (root / "kt").mkdir(parents=True), (root / "__pycache__").mkdir()
        (root / name).write_text(text), (root / "__pycache__" / "left.py").write_text(place)
        (root / ".#tile.py").write_text(place)
        age(root / name, 1000 * len(place))
        monkeypatch.setitem(sys.modules, "installed", types.SimpleNamespace(__name__="", __path__=[str(root)]))
        return store.sources_digest.__wrapped__("installed")

    assert installed("here") == installed("elsewhere")
    assert len({installed("first"), installed("edited", text="two"), installed("renamed", "kt/other.cuh")}) == 3


# Damage


def test_a_digest_keeps_its_parts_apart():
    assert store.digest("ab", "c") != store.digest("a", "bc")
    assert store.digest("\udce9") != store.digest("\\udce9")


def test_every_cut_and_every_flipped_bit_is_noticed(cache_dir):
    store.put("test", KEY, b"content")
    path = entry(cache_dir, "test")
    whole = path.read_bytes()
    number = int.from_bytes(whole, "little")
    flipped = [(number ^ 1 << bit).to_bytes(len(whole), "little") for bit in range(8 * len(whole))]
    for damaged in [*flipped, *(whole[:length] for length in range(len(whole))), whole + b"\0", bytes(len(whole))]:
        path.write_bytes(damaged)
        assert store.get("test", KEY) is None
    path.write_bytes(whole)
    assert store.get("test", KEY) == b"content"


MALFORMED = {
    "reads": [b"7", b"[7]", b"[[[]]]", b'[[["item", 99, 0]]]', b'[[["run", 0, ["object"]]]]', b"[[[{}, [], {}]]]"],
    "program": [b"[]", b"null", b'{"Program": ["scale"]}', b'{"Unknown": []}', b'{"dtype": "int32"}'],
    "cubin": [b'["", ""]\n', b'["", "", ""]\n\x7fELF', b"[1, 2]\n\x7fELF"],
    "host": [b"#!/bin/sh\n"],
}


@needs_nvrtc
@pytest.mark.parametrize("kind", MALFORMED)
def test_a_bad_entry_of_any_kind_is_a_miss_and_is_replaced(kind, cache_dir, transpiled, built):
    expected = launch(), cubin()
    path = entry(cache_dir, kind)
    whole = path.read_bytes()

    def check():
        transpiled.clear(), built.clear()
        assert (launch(), cubin()) == expected and path.read_bytes() == whole
        assert len(transpiled) + len(built) == 1

    for damaged in (whole[: len(whole) // 2], whole[:-1] + bytes([whole[-1] ^ 1])):
        path.write_bytes(damaged)
        check()
    for content in (b"", b"\xff", b"[" * 100_000, *MALFORMED[kind]):  # with a right checksum
        store.put(kind, key_of(path), content)
        transpiled.clear(), built.clear()
        assert (launch(), cubin()) == expected == (launch(), cubin()) and len(transpiled) + len(built) == 1
    assert expected[0]


def test_an_entry_under_another_name_is_a_miss(cache_dir):
    store.put("test", KEY, b"content")
    for kind, key in (("test", store.digest("other")), ("other", KEY)):
        shutil.copy(cache_dir / f"kt-{KEY}.test", cache_dir / f"kt-{key}.{kind}")
        assert store.get(kind, key) is None


@pytest.mark.parametrize("version, expected", [(b"kt cache 1\n", b"content"), (b"kt cache 2\n", None), (b"", None)])
def test_the_layout_of_an_entry_and_that_another_version_is_a_miss(cache_dir, version, expected):
    name = f"kt-{KEY}.test"
    parts = b"".join(len(part).to_bytes(8, "little") + part for part in (name.encode(), b"content"))
    cache_dir.mkdir(0o700)
    (cache_dir / name).write_bytes(version + hashlib.sha256(version + parts).digest() + b"content")
    (cache_dir / name).chmod(0o644)
    assert store.get("test", KEY) == expected


def test_releases_with_different_versions_share_a_directory(cache_dir, monkeypatch, built):
    for version in (b"kt cache 1\n", b"kt cache 22\n") * 2:
        monkeypatch.setattr(store, "_VERSION", version)
        assert launch()
    assert len(built) == 2


@needs_nvrtc
def test_entries_hold_json_and_binaries_and_no_pickles(cache_dir, built, outputs):
    assert launch() and cubin()
    contents = {path.suffix: store.get(path.suffix[1:], key_of(path)) for path in cache_dir.iterdir()}
    texts, _, binary = contents.pop(".cubin").partition(b"\n")
    assert binary == cubin() and contents.pop(".host") in outputs.values()
    assert all(map(json.loads, [texts, *contents.values()]))


# A directory that is not what it should be


def runs_from_memory(transpiled, built, reason):
    with pytest.warns(RuntimeWarning, match=f"{reason}.*KT_CACHE_DIR") as caught:
        assert launch() and launch()
    return len(caught) == len(transpiled) == len(built) == 1


@pytest.mark.parametrize("place", ["file", "file/cache", "broken link", "loop", "x" * 300])
def test_a_directory_that_cannot_be_made(tmp_path, monkeypatch, transpiled, built, place):
    (tmp_path / "file").touch()
    (tmp_path / "broken link").symlink_to("nowhere")
    (tmp_path / "loop").symlink_to("loop")
    monkeypatch.setenv("KT_CACHE_DIR", str(tmp_path / place))
    assert runs_from_memory(transpiled, built, "cannot be created")
    assert store.usage().entries == 0 and not store.is_usable()
    store.clear()


@posix
def test_a_missing_home_is_not_created(tmp_path, monkeypatch, transpiled, built):
    monkeypatch.setattr(store, "_warned", set())
    monkeypatch.setattr(store, "_in_memory", {})
    monkeypatch.delenv("KT_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", "relative")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    assert runs_from_memory(transpiled, built, "no home") and not list(tmp_path.iterdir())
    (tmp_path / "home").mkdir()
    assert settings.cache_dir() == tmp_path / "home" / ".cache" / "kt"
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert settings.cache_dir() == tmp_path / "kt"


def break_calls(monkeypatch, directory, code, *names):
    """Make functions of `os` fail for a directory's files, as permissions cannot for root. Reading still works."""

    def broken(real, path, *arguments, **keywords):
        if str(path).startswith(str(directory)) and (real.__name__ != "open" or arguments[0] & os.O_CREAT):
            raise OSError(code, os.strerror(code))
        return real(path, *arguments, **keywords)

    for name in names:
        monkeypatch.setattr(os, name, functools.partial(broken, getattr(os, name)))


@pytest.mark.parametrize(
    "code, calls", [(errno.EROFS, "mkdir"), (errno.EACCES, "open"), (errno.ENOSPC, "open"), (errno.EIO, "replace")]
)
def test_a_disk_that_cannot_be_written(cache_dir, monkeypatch, transpiled, built, code, calls):
    break_calls(monkeypatch, cache_dir, code, calls)
    assert runs_from_memory(transpiled, built, os.strerror(code)) and not list(cache_dir.glob("*"))


def test_a_read_only_cache_is_read_in_silence(cache_dir, monkeypatch, transpiled, built):
    assert launch()
    for path in cache_dir.iterdir():
        age(path, 10**6)
    break_calls(monkeypatch, cache_dir, errno.EROFS, "mkdir", "open", "replace", "unlink", "utime")
    assert launch() and len(transpiled) == len(built) == 1


def test_a_disk_that_fills_in_the_middle_of_a_write(cache_dir):
    resource = pytest.importorskip("resource")
    content, limits = bytes(1 << 20), resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.warns(RuntimeWarning, match="cannot be written"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(content) // 2, limits[1]))
        try:
            store.put("test", KEY, content)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert store.get("test", KEY) == content and not list(cache_dir.iterdir())
    store.put("test", KEY, b"there is room again")
    assert store.get("test", KEY) == b"there is room again" and entry(cache_dir, "test")


@posix
@pytest.mark.parametrize("make", [os.mkdir, getattr(os, "mkfifo", None), lambda path: os.symlink("nowhere", path)])
def test_other_things_under_the_names_of_entries_and_locks(cache_dir, transpiled, built, make):
    assert launch()
    for path in list(cache_dir.iterdir()):
        path.unlink()
        make(path), make(f"{path}.lock")
    with pytest.warns(RuntimeWarning, match="cannot be written") if make is os.mkdir else contextlib.nullcontext():
        assert launch() and launch() and len(transpiled) == len(built) == 2
    store.clear()
    assert store.usage().entries == 0 and not (cache_dir / "nowhere").exists()


# Trust


@posix
@pytest.mark.parametrize("umask", [0o000, 0o002, 0o077])
def test_whatever_the_umask_others_can_write_nothing(cache_dir, umask):
    before = os.umask(umask)
    try:
        store.put("test", KEY, b"content")
    finally:
        os.umask(before)
    assert stat.S_IMODE(cache_dir.stat().st_mode) == 0o700
    assert stat.S_IMODE(entry(cache_dir, "test").stat().st_mode) == 0o644 & ~umask
    assert store.get("test", KEY) == b"content"


@posix
@pytest.mark.parametrize("target", ["directory", "entry"])
@pytest.mark.parametrize("fault", ["world", "sticky", "group", "owner"])
def test_what_others_can_write_is_trusted_only_on_request(cache_dir, monkeypatch, target, fault):
    store.put("test", KEY, b"content")
    path = cache_dir if target == "directory" else entry(cache_dir, "test")
    path.chmod({"world": 0o757, "sticky": 0o1777, "group": 0o775, "owner": 0o755}[fault])
    if fault == "group":
        monkeypatch.setattr(os, "getegid", lambda: os.geteuid() + 1)
    elif fault == "owner" and os.geteuid() == 0:
        try:
            os.chown(path, 1, -1)
        except OSError:
            pytest.skip("this system has one user")
    elif fault == "owner":
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    with pytest.warns(RuntimeWarning, match="other users.*KT_CACHE_SHARED"):
        assert store.get("test", KEY) is None
    monkeypatch.setenv("KT_CACHE_SHARED", "1")
    assert store.get("test", KEY) == b"content"


@posix
def test_nothing_is_written_to_a_directory_that_is_not_trusted(cache_dir, transpiled, built):
    cache_dir.mkdir()
    cache_dir.chmod(0o777)
    assert runs_from_memory(transpiled, built, "other users") and not list(cache_dir.iterdir())


@pytest.mark.parametrize("name, value", [("KT_CACHE_SHARED", "ture"), ("KT_CACHE_MAX_MB", "1G")])
@posix
def test_a_mistyped_setting_is_named(cache_dir, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(kt.SetupError, match=f"{name} is '{value}'"):
        store.put("test", KEY, b"content")


def test_cache_only_creates_nothing(cache_dir, monkeypatch):
    monkeypatch.setenv("KT_CACHE_ONLY", "1")
    with pytest.raises(kt.SetupError, match="KT_CACHE_ONLY"):
        launch()
    assert not cache_dir.exists()


# Eviction


def test_the_least_recently_used_entries_make_room_and_other_files_are_left_alone(cache_dir, monkeypatch):
    monkeypatch.setenv("KT_CACHE_MAX_MB", "1")
    cache_dir.mkdir(0o700)
    others = {"notes.txt", f"{KEY}.tar.gz", "kt-notes.tmp"}
    for name in others:
        (cache_dir / name).write_text("mine")
        age(cache_dir / name, 10**7)
    keys = [store.digest(str(number)) for number in range(30)]
    for number, key in enumerate(keys):
        store.put("test", key, bytes(100_000))
        age(cache_dir / f"kt-{key}.test", 10**6 - number)
        assert store.get("test", keys[0]) and store.usage().size_bytes <= 1 << 20
    assert store.get("test", keys[1]) is None and store.get("test", keys[-1]) == bytes(100_000)
    store.clear()
    assert {path.name for path in cache_dir.iterdir()} == others


def test_a_cap_of_nothing(cache_dir, monkeypatch, built):
    monkeypatch.setenv("KT_CACHE_MAX_MB", "0")
    assert launch() and not list(cache_dir.iterdir())
    saved = store.save_for_reading(KEY, ".cu", "text")
    assert saved.read_text() == "text"
    saved.unlink()


@posix
@pytest.mark.parametrize("whole_directory", [False, True])
@pytest.mark.parametrize("warm", [False, True])
def test_the_cache_is_cleared_at_each_moment_of_a_launch(cache_dir, monkeypatch, built, warm, whole_directory):
    """Every system call of the cache is a moment at which another process may have deleted everything."""
    countdown = 0

    def interrupted(real):
        def call(*arguments, **keywords):
            nonlocal countdown
            result = real(*arguments, **keywords)
            if str(arguments[0]).startswith(str(cache_dir)) and (countdown := countdown - 1) == 0:
                shutil.rmtree(cache_dir) if whole_directory else store.clear()
            return result

        return call

    for name in ("open", "replace", "scandir", "stat", "mkdir"):
        monkeypatch.setattr(os, name, interrupted(getattr(os, name)))
    moment = 0
    while countdown <= 0:
        countdown = 0
        store.clear()
        assert not warm or launch()
        countdown = moment = moment + 1
        assert launch()
    assert moment > 5


# Locks


@posix
def test_locks_nest_whatever_their_keys_and_leave_no_files(cache_dir, monkeypatch):
    monkeypatch.delattr(time, "sleep")  # nothing waits
    with store.lock("test", KEY), store.lock("test", KEY[:-1] + "x"), store.lock("other", KEY):
        assert len(list(cache_dir.glob("*.lock"))) == 3
    with pytest.raises(KeyboardInterrupt), store.lock("test", KEY):
        raise KeyboardInterrupt
    assert not list(cache_dir.iterdir())


@posix
def test_a_holder_that_stalls_is_waited_for_only_so_long(cache_dir):
    with store.lock("test", KEY):
        with store.lock("test", KEY, patience_seconds=0.05):
            store.put("test", KEY, b"content")
        assert entry(cache_dir, "lock")
    assert store.get("test", KEY) == b"content"


def test_a_file_system_without_locks(cache_dir, monkeypatch, built):
    def refuse(*arguments):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", refuse)
    assert launch() and launch() and len(built) == 1 and not list(cache_dir.glob("*.lock"))


@posix
def test_threads_hold_a_lock_one_at_a_time(cache_dir):
    inside, seen = [], []

    def work():
        for _ in range(10):
            with store.lock("test", KEY, patience_seconds=600):
                inside.append(None)
                time.sleep(0.001)
                seen.append(len(inside))
                inside.pop()

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert seen == [1] * 40
