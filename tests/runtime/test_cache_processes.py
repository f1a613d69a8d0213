"""Real processes share one cache, and some are killed at their work. Each script forks, so Python starts only once."""

import os
import textwrap
import time

import numpy as np
import pytest
from sample_kernels import fresh, scale

from kt.runtime.cache import store

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

PRELUDE = """
import os, signal, sys, traceback, warnings
from kt.runtime.cache import store

warnings.simplefilter("error", RuntimeWarning)
KEY = store.digest("key")


def say(text):
    os.write(1, f"{text}\\n".encode())


def start(work, *arguments):
    if child := os.fork():
        return child
    try:
        work(*arguments)
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def status(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def together(count, work):
    gate, opener = os.pipe()
    children = [start(lambda number: (os.read(gate, 1), work(number)), number) for number in range(count)]
    os.write(opener, bytes(count))
    assert [status(child) for child in children] == [0] * count
"""


@pytest.fixture
def run(run_python, cache_dir):
    return lambda text: run_python(PRELUDE + textwrap.dedent(text)).splitlines()


def test_sixteen_processes_launch_one_kernel_and_do_each_piece_of_work_once(run, cache_dir, shared_cache, monkeypatch):
    monkeypatch.setenv("KT_BACKEND", "cpu")
    monkeypatch.setenv("KT_ARCH", "sm_90")
    with monkeypatch.context() as patch:
        patch.setenv("KT_CACHE_DIR", shared_cache)
        fresh(scale)[1](np.ones(64, np.float32), np.ones(64, np.float32), 2.0)
    printed = run(f"""
        import numpy as np
        import kt

        @kt.transpile
        def add(x, n):
            kt.store(x, (0,), kt.load(x, (0,), (8,)) + n)

        get_or_make, lock, own = store.get_or_make, store.lock, os.environ["KT_CACHE_DIR"]

        def without_building_the_machine(kind, key, make, *others):
            '''It is slow to build, so it comes from the suite's cache if that has it.'''
            os.environ["KT_CACHE_DIR"] = {shared_cache!r}
            content = store.get(kind, key) if kind == "machine" else None
            os.environ["KT_CACHE_DIR"] = own
            return get_or_make(kind, key, (lambda: content) if content else make, *others)

        store.get_or_make, store.announce = without_building_the_machine, lambda work: say(work.split(" binary")[0])
        store.lock = lambda kind, key: lock(kind, key, patience_seconds=250)  # however busy this machine is

        def launch(number):
            x = np.zeros(8, np.int32)
            add[1](x, number)
            assert (x == number).all()

        together(16, launch)
        say("then")
        for entry in os.scandir(own):
            if entry.name.endswith(("machine", "host")):
                os.truncate(entry.path, entry.stat().st_size - 1)
        together(4, launch)
    """)
    builds, middle = ["building the host", "building the machine"], printed.index("then")
    assert sorted(printed[:middle]) == [*builds, "compiling `add` for sm_90"]
    assert sorted(printed[middle + 1 :]) == builds
    assert sorted(path.suffix for path in cache_dir.iterdir()) == [".host", ".machine", ".program", ".reads"]


@pytest.mark.parametrize("has_locks", [True, False])
def test_sixteen_processes_write_read_evict_and_clear_at_once(run, cache_dir, monkeypatch, has_locks):
    monkeypatch.setenv("KT_CACHE_MAX_MB", "1")
    printed = run(f"""
        import errno, fcntl, random

        def refuse(*arguments):
            raise OSError(errno.ENOLCK, "No locks available")

        if not {has_locks}:
            fcntl.flock = refuse

        def work(number):
            generator = random.Random(number)
            for step in range(30):
                value = generator.randrange(20)
                key, content = store.digest(str(value)), bytes([value]) * (10_000 * value + 1)
                assert store.get("test", key) in (None, content)
                assert store.get_or_make("test", key, lambda: content) == content
                store.put("test", key, content)
                if (number, step % 5) == (0, 0):
                    store.clear()
            say("done")

        together(16, work)
    """)
    assert printed == ["done"] * 16
    assert {path.suffix for path in cache_dir.iterdir()} <= {".test"}


def test_writers_that_are_killed_harm_nobody_and_are_swept_up_after(run, cache_dir):
    run("""
        import resource

        def die(*arguments):
            os.kill(os.getpid(), signal.SIGKILL)

        def while_making():
            store.get_or_make("test", KEY, die)

        def in_the_middle_of_the_write():
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
            store.get_or_make("test", KEY, lambda: bytes(10_000))

        def before_the_rename():
            os.replace = die
            store.get_or_make("test", KEY, lambda: bytes(10_000))

        import time
        del time.sleep  # nobody waits for a dead holder
        for work in (while_making, in_the_middle_of_the_write, before_the_rename):
            assert status(start(work)) in (-signal.SIGKILL, -signal.SIGXFSZ)
            assert store.get("test", KEY) is None
    """)
    left = sorted(cache_dir.iterdir(), key=lambda path: path.suffix)
    assert [path.suffix for path in left] == [".lock", ".tmp", ".tmp"]
    for path in left[:2]:
        os.utime(path, (time.time() - 7200,) * 2)
    store.put("other", store.digest("key"), b"content")
    assert [path.exists() for path in left] == [False, False, True]  # a fresh one may belong to a live writer
    assert store.get_or_make("test", store.digest("key"), lambda: b"content") == b"content"


def test_a_child_forked_under_a_lock_does_not_keep_it(run):
    printed = run("""
        import time

        gate, opener = os.pipe()
        with store.lock("test", KEY):
            child = start(os.read, gate, 1)
        del time.sleep
        try:
            say(store.get_or_make("test", KEY, lambda: b"content"))
        finally:
            os.write(opener, b"!")
        assert status(child) == 0
    """)
    assert printed == ["b'content'"]
