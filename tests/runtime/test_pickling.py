"""Kernels travel as functions do: by name with pickle, and by value with cloudpickle, to where their file is not."""

import copy
import gc
import io
import pickle
import subprocess
import sys
import textwrap
import tracemalloc
import weakref
from types import ModuleType

import cloudpickle
import numpy as np
import pytest

import kt
from kt._core import arrivals
from support import needs_nvrtc

HEAD = """\
import contextlib, dataclasses, enum, functools, pickle, sys, types, typing
import cloudpickle, numpy as np, kt
def send(kernel, *arguments): open("sent", "wb").write(cloudpickle.dumps((arguments, kernel)))
"""
# Its own `WIDE` must not be taken for the sender's.
WORKER = """\
import pickle, sys, numpy as np, kt
WIDE = kt.int8
arguments, kernel = pickle.load(open("sent", "rb"))
if "again" in sys.argv:
    import cloudpickle, gc
    gc.collect()
    open("sent", "wb").write(cloudpickle.dumps((arguments, kernel)))
    sys.exit()
out = np.zeros(1)
try:
    kernel[1](out, *arguments) if isinstance(kernel, kt.Kernel) else kernel(out, *arguments)
except kt.Error as error:
    print(error)
else:
    print(float(out[0]))
"""
NOTEBOOK = """\
import linecache, sys, types
namespace = vars(sys.modules.setdefault("notebook", types.ModuleType("__main__")))
launcher, sys.modules["__main__"] = sys.modules["__main__"], sys.modules["notebook"]
for number, cell in enumerate(sys.stdin.read().split("\\n\\n")):
    name = f"/nowhere/cell{number}.py"
    linecache.cache[name] = len(cell), None, cell.splitlines(True), name
    exec(compile(cell, name, "exec"), namespace)
"""
BIG = 2**24 + 1  # float32 cannot hold it


def python(*arguments, text=None):
    done = subprocess.run([sys.executable, "-B", *arguments], input=text, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.fixture
def travel(tmp_path, monkeypatch):
    """Return a function that runs a script, which calls `send`, and returns what a worker then prints."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KT_BACKEND", "cpu")

    def run(text, *, way="deleted", head=""):
        text, script = head + HEAD + textwrap.dedent(text), tmp_path / "script.py"
        script.write_text(text)
        python("-c", NOTEBOOK, text=text) if way == "notebook" else python(str(script))
        if way == "replaced":
            script.write_text(text.replace("float64", "float32").replace("out[0]", "out[1]"))
        elif way != "kept":
            script.unlink()
        if way == "relayed":
            python("-c", WORKER, "again")
        return python("-c", WORKER)

    return run


EVERY_HELPER = """
    from kt import float64, maximum, round as nearest, sum as total

    def plain(v):
        return v + 1

    def make(step):
        return lambda v: v + step

    @dataclasses.dataclass(frozen=True)
    class Point:
        x: float
        def __add__(self, other):
            return Point(self.x + other.x)
        @property
        def twice(self):
            return 2 * self.x
        @staticmethod
        def one():
            return 1

    class Pair(typing.NamedTuple):
        a: int
        b: int
        def product(self):
            return self.a * self.b

    class Mode(enum.Enum):
        ON = 1
        def weight(self):
            return 1000

    @contextlib.contextmanager
    def entered():
        yield 10_000

    TABLE = {"both": [lambda v: v + 10, lambda v: v + 20]}
    config = types.SimpleNamespace(step=make(100))
    PADDING = kt.PaddingMode.ZERO

    @kt.transpile
    def kernel(out: kt.Out[float64, int], point, NAMED: kt.Constant, INLINE: kt.Constant, BROKEN: kt.Constant = False):
        v = config.step(TABLE["both"][1](plain(total(kt.load(out, 0, 4, padding_mode=PADDING)))))
        v += (point + Point(1.0)).twice + Point.one() + Pair(2, 3).product() + Mode.ON.weight()
        with entered() as more:
            kt.store(out, 0, nearest(maximum(INLINE(NAMED(v + more)), 0)))

    def named(v):
        return v + 100_000

    send(kernel, Point(2.0), named, lambda v: -v + 1_000_000)
"""


@pytest.mark.parametrize("way", ["deleted", "replaced", "notebook", "relayed"])
def test_every_kind_of_helper_arrives(travel, way):
    assert travel(EVERY_HELPER, way=way) == str(1e6 - (121 + 6 + 1 + 6 + 1000 + 10_000 + 100_000))


ANNOTATED = {
    "parameter": """
        def make():
            Local = kt.float64
            @kt.transpile
            def kernel(out: "kt.Out[WIDE, int]", v: "Local"):
                out[0] = v
            return kernel
        send(make(), VALUE)
    """,
    "variable": """
        def helper(v):
            narrow: config.dtype = v
            return narrow
        config = types.SimpleNamespace(dtype=kt.float32)
        @kt.transpile
        def kernel(out, v: kt.float64):
            out[0] = helper(v)
        send(kernel, VALUE)
    """,
    "argument": """
        NARROW = kt.float32
        def helper(v):
            narrow: NARROW = v
            return narrow
        @kt.transpile
        def kernel(out, F: kt.Constant):
            out[0] = F(16777217.0)
        send(kernel, helper)
    """,
    **{
        name: f"""
        {header}
            v: "WIDE"
        @kt.transpile
        def kernel(out, box):
            out[0] = box.v
        send(kernel, Box(VALUE))
        """
        for name, header in [
            ("dataclass", "@dataclasses.dataclass(frozen=True)\n        class Box:"),
            ("named tuple", "class Box(typing.NamedTuple):"),
        ]
    },
    "struct": """
        @dataclasses.dataclass(frozen=True)
        class Box:
            v: "WIDE"
        @kt.transpile(block=1)
        def kernel(out, boxes: "kt.In[Box, int]"):
            out[0] = boxes[0].v
        send(kernel, np.array([(VALUE,)], [("v", "f8")]))
    """,
}


@pytest.mark.parametrize("case", ANNOTATED)
def test_the_names_in_annotations_arrive(travel, case):
    head = "from __future__ import annotations\n" * (case in ("variable", "named tuple"))
    got = travel(f"WIDE, VALUE = kt.float64, {BIG}.0\n{textwrap.dedent(ANNOTATED[case])}", head=head)
    assert got == str(float(BIG - (case in ("variable", "argument"))))


@pytest.mark.parametrize("way", ["replaced", "notebook"])
def test_an_error_shows_its_line(travel, way):
    text = """
        def helper(out):
            out[0] = missing

        @kt.transpile
        def kernel(out):
            helper(out)

        send(kernel)
    """
    message = travel(text, way=way)
    assert "|     out[0] = missing" in message and "|     helper(out)" in message
    assert ("script.py:6:14" if way == "replaced" else "cell1.py:2:14") in message


def test_a_fault_at_run_time_shows_its_line(travel):
    message = travel("@kt.transpile\ndef kernel(out, n):\n    out[0] = out[n]\nsend(kernel, 5)", way="replaced")
    assert "script.py:6" in message and "out[1]" not in message


TASK = """
    NARROW = kt.float32
    {}
    def task(out):
        @kt.transpile
        def kernel(out):
            v: {} = 3.0
            out[0] = v + {}
        kernel[1](out)
    send(task)
"""


def test_a_task_that_defines_its_kernel(travel):
    assert travel(TASK.format("@kt.function", "NARROW", 1)) == "4.0"
    assert travel(TASK.format("", "kt.float32", 1), way="kept") == "4.0"


@pytest.mark.parametrize("way", ["deleted", "replaced"])
def test_a_function_that_came_without_its_text_says_what_to_do(travel, way):
    message = travel(TASK.format("", "kt.float32", 1), way=way)
    assert "`kernel` came from another process" in message and "@kt.function" in message


def test_an_annotation_whose_name_stayed_behind_is_never_ignored(travel):
    text = TASK.format("", "NARROW", 1)
    message = travel(text, way="kept", head="from __future__ import annotations\n")
    assert "without `NARROW`" in message and "@kt.function" in message


def test_what_the_rest_of_the_script_holds_is_left_at_home(travel):
    text = """
        import threading
        LOCK = threading.Lock()
        class Model:
            lock = LOCK
        def train(model: "Model", lock: "LOCK"):
            with LOCK: ...
        @kt.transpile
        def kernel(out):
            out[0] = 1
        send(kernel)
    """
    assert travel(text) == "1.0"


LIBRARY = """\
import kt
def helper(v):
    return v + 1
@kt.transpile
def apply(out, F: kt.Constant):
    out[0] = F(helper(1))
"""


def test_a_kernel_that_goes_by_name_takes_the_scripts_functions_along(travel, tmp_path):
    (tmp_path / "library.py").write_text(LIBRARY)
    assert travel("import library\nsend(library.apply, lambda v: 10 * v)") == "20.0"


def test_a_module_that_is_registered_to_go_by_value(travel, tmp_path):
    (tmp_path / "library.py").write_text(LIBRARY)
    text = """
        import library, os
        cloudpickle.register_pickle_by_value(library)
        send(library.apply, library.helper)
        os.remove("library.py")
    """
    assert travel(text) == "3.0"


def test_tuned_kernels_and_grids(travel):
    text = """
        def triple(v):
            return 3 * v
        @kt.autotune({"F": [lambda v: v, triple]}, key=lambda p: p.out.size, prune=lambda p: p.F is not triple)
        @kt.transpile(block=1, grid=lambda p: p.out.size + 1)
        def kernel(out, F: kt.Constant):
            kt.simt.atomic_add(out, 0, F(kt.simt.block_dim(0)))
        send(functools.partial(kernel.replace_hints(block=4)))  # so it is launched on its own grid
    """
    assert travel(text) == str(2 * 4 * 3 * 4.0)


def test_a_kernel_whose_function_leads_back_to_it(travel):
    text = """
        class Layer:
            SCALE = 7
            @kt.transpile
            def kernel(out):
                out[0] = Layer.SCALE
            other = kernel.replace_hints(fast_math=True)
        send(Layer.other)
    """
    assert travel(text) == "7.0"


def test_a_class_that_returns_from_a_worker_keeps_its_methods(travel):
    text = """
        @dataclasses.dataclass(frozen=True)
        class Box:
            v: float
            def twice(self):
                return 2 * self.v

        @kt.transpile
        def kernel(out, box):
            out[0] = Box(box.twice()).twice()

        import subprocess
        send(kernel, Box(2.0))
        echo = "import cloudpickle as c, numpy; (a, k) = c.load(open('sent', 'rb')); k[1](numpy.zeros(1), *a); "
        box = pickle.loads(subprocess.check_output([sys.executable, "-c", echo + "c.dump(a[0], open(1, 'wb'))"]))
        send(kernel, box)
    """
    assert travel(text, way="notebook") == "8.0"


def test_spawned_workers_get_the_hints(run_python, monkeypatch):
    monkeypatch.setenv("KT_BACKEND", "cpu")
    text = """
        import multiprocessing, numpy as np, kt

        @kt.transpile(block=1, grid=lambda p: 1)
        def threads(out):
            out[0] = kt.simt.block_dim(0)

        def task(kernel):
            kernel(out := np.zeros(1, np.int32))
            return int(out[0])

        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                first = pool.map(task, [threads, threads.replace_hints(block=2)])
                threads = threads.replace_hints(block=3)
                print(first, pool.apply(task, [threads]))
    """
    assert run_python(text) == "[1, 2] 3"


@needs_nvrtc
def test_cpp_and_ptx(travel, tmp_path):
    (tmp_path / "add.cuh").write_text("__device__ inline double add(double a) { return a + 2; }\n")
    (tmp_path / "fill.cu").write_text("__global__ void fill(double* out) { *out += blockDim.x; }\n")
    text = """
        WIDE = kt.float64
        @kt.extern("add.cuh")
        def add(a: "WIDE") -> "WIDE": ...
        @kt.ptx("add.f64 %0, %1, %1;")
        def double(a: kt.float64) -> kt.float64: ...
        @kt.transpile(block=1)
        def kernel(out):
            out[0] = add(out[0])
        @kt.transpile(block=1)
        def only_on_a_gpu(out):
            out[0] = double(out[0])
        fill = kt.load_cuda("fill.cu").kernel("fill", block=8).replace_hints(block=1)
        kernel[1](np.zeros(1))
        send(lambda out: (fill[1](out), kernel[1](out), print("add.f64" in only_on_a_gpu.emit(out))))
    """
    assert travel(text) == "True\n3.0"


@needs_nvrtc
def test_cpp_that_would_arrive_without_its_file_or_its_constants_is_refused(tmp_path):
    path = tmp_path / "fill.cu"
    path.write_text("__constant__ int value;\n__global__ void fill(int* out) { *out = value; }\n")
    file = kt.load_cuda(path)

    @kt.extern(source=f"__constant__ int level;  // {tmp_path.name}\n__device__ int read() {{ return level; }}")
    def read() -> kt.int32: ...

    sent = pickle.dumps(file.kernel("fill", block=1))
    for owner, name, sendable in ((file, "value", file.kernel("fill", block=1)), (read, "level", read)):
        kt.set_constant(owner, name, 3)
        with pytest.raises(kt.Error, match="kt.set_constant has set a variable"):
            cloudpickle.dumps(sendable)
    path.unlink()
    with pytest.raises(kt.CompileError, match="there is no file .*fill.cu"):
        pickle.loads(sent)


@kt.transpile(block=1, grid=lambda p: 1)
def threads(out):
    out[0] = kt.simt.block_dim(0)


@kt.autotune({"N": [1, 2]}, prune=lambda p: p.N == 1)
@kt.transpile(block=1, grid=lambda p: 1)
def tuned(out, N: kt.Constant[int]):
    out[0] = 10 * N + kt.simt.block_dim(0)


def undecorated(out):
    out[0] = kt.simt.block_dim(0)


def result_of(launch):
    launch(out := np.zeros(1, np.int32))
    return out[0]


@pytest.mark.parametrize("protocol", [2, pickle.HIGHEST_PROTOCOL])
@pytest.mark.parametrize("pickler", [pickle, cloudpickle])
def test_kernels_of_a_module(pickler, protocol):
    def sent(kernel):
        return pickle.loads(pickler.dumps(kernel, protocol))

    assert sent(threads) is threads and sent(tuned) is tuned
    assert result_of(sent(sent(threads.replace_hints(block=4, occupancy=kt.ByTarget(sm_90=2))))) == 4
    assert result_of(sent(tuned.replace_hints(block=4))) == 24
    assert result_of(sent(kt.autotune({"block": [8]})(threads))) == 8
    assert result_of(sent(kt.transpile(undecorated, block=2, grid=1))) == 2


def test_pickle_refuses_a_local_kernel_as_it_does_a_local_function():
    @kt.transpile
    def local(out): ...

    with pytest.raises((AttributeError, pickle.PicklingError), match=r"<locals>\.local"):
        pickle.dumps(local)
    for kernel in (local, local.replace_hints(occupancy=2), tuned):
        assert copy.copy(kernel) is copy.deepcopy([kernel])[0] is kernel


def test_a_kernel_with_its_grid_is_refused_by_name():
    assert result_of(threads[1]) == 1
    for launch in (threads[1], threads.over(1)):
        with pytest.raises(kt.Error, match="`threads.grid.` and .* cannot be pickled"):
            cloudpickle.dumps(launch)


@pytest.mark.parametrize("pickler", [pickle, cloudpickle])
def test_every_name_of_the_language_arrives_as_itself(pickler):
    values = [getattr(module, name) for module in (kt, kt.simt, kt.random) for name in module.__all__]
    for value in (each for each in values if not isinstance(each, ModuleType)):
        assert pickle.loads(pickler.dumps(value)) == value
    for value in (kt.In[kt.float16, int, 3] | None, kt.Constant[int], kt.IndexedWithInt64[kt.Array]):
        assert pickle.loads(pickler.dumps(value)) == value


def test_a_torch_module_that_holds_kernels():
    torch = pytest.importorskip("torch")
    layer = torch.nn.Module()
    layer.kernels = [threads, threads.replace_hints(block=2), tuned]
    torch.save(layer, saved := io.BytesIO())
    loaded = torch.load(io.BytesIO(saved.getvalue()), weights_only=False)
    assert list(map(result_of, loaded.kernels)) == [1, 2, 21]
    assert copy.deepcopy(layer).kernels == layer.kernels


def scaling(scale):
    @kt.transpile(grid=1)
    def kernel(out):
        out[0] = scale

    return kernel


def test_each_arrival_has_the_values_that_it_was_sent_with():
    first, second = (pickle.loads(cloudpickle.dumps(scaling(scale))) for scale in (2, 3))
    assert [result_of(kernel) for kernel in (first, second, first)] == [2, 3, 2]


def test_a_kernel_that_is_sent_with_every_task_compiles_once_and_is_freed(transpiled):
    sent = cloudpickle.dumps(scaling(5))

    def memory_after(tasks):
        assert all(result_of(pickle.loads(sent)) == 5 for _ in range(tasks))
        for _ in range(2):
            gc.collect()
        return tracemalloc.get_traced_memory()[0]

    memory_after(1)
    arrived, known = weakref.ref(pickle.loads(sent)), len(arrivals._origins)
    tracemalloc.start()
    try:
        sizes = [memory_after(50) for _ in range(3)]
    finally:
        tracemalloc.stop()
    assert len(transpiled) == 1 and arrived() is None and len(arrivals._origins) <= known
    # Now and then CPython moves one of its own tables, as that of interned strings, which looks like growth.
    assert min(np.diff(sizes)) < 50 * len(sent) / 20
