"""No host code runs, and each kernel has its own copy of a file's variables. Neither goes unnoticed."""

import numpy as np
import pytest

import kt
from support import needs_nvrtc

pytestmark = [needs_nvrtc, pytest.mark.filterwarnings("error")]

TEXT = """
namespace a { __constant__ int gain; }
__constant__ int bias = 0, unused;
__device__ int total = 0, table[2];
__device__ const int primes[3] = {2, 3, 5};
__global__ void scale(int* x) { *x = a::gain * primes[*x] + bias; }
__global__ void add(int* x) { *x = total += primes[*x]; }
__global__ void read(int* x) { *x = total; }
__global__ void look_up(int* x) { *x = table[*x]; }
void fill(const int* values) { cudaMemcpyToSymbol(table, values, 8); }
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "k.cu").write_text(TEXT)
    return kt.load_cuda(tmp_path / "k.cu")


def result(file, name):
    file.kernel(name, block=1)[1](x := np.int32([1]))
    return x[0]


def test_a_constant_must_be_set(file):
    with pytest.raises(kt.LaunchError, match="(?s)`scale` reads `gain`.*call kt.set_constant"):
        result(file, "scale")
    kt.set_constant(file, "a::gain", 4)
    assert (result(file, "scale"), result(file, "add"), result(file, "add")) == (12, 3, 6)


def test_a_variable_that_the_host_would_write(file):
    with pytest.raises(kt.LaunchError, match="`look_up` reads `table`, which is for host code to set"):
        result(file, "look_up")
    kt.set_constant(file, "table", [7, 8])
    assert result(file, "look_up") == 8
    kt.set_constant(file, "table", [0, 9])
    assert result(file, "look_up") == 9


def test_a_variable_that_is_set_is_still_not_shared(file):
    kt.set_constant(file, "total", 10)
    assert (result(file, "add"), result(file, "add")) == (13, 16)
    with pytest.raises(kt.LaunchError, match="`read` shares"):
        result(file, "read")


def test_a_variable_that_the_host_only_reads_back_need_not_be_set(tmp_path):
    declaration = "__device__ int n; void find(void** p) { cudaGetSymbolAddress(p, n); }"
    file = pair(tmp_path, declaration, "n = *x; *x = 2", "")
    assert result(file, "one") == 2


@pytest.mark.parametrize(
    "declaration",
    [
        "__device__ int n; template <class T> void put(T& to, int v) { cudaMemcpyToSymbol(to, &v, 4); }",
        "__device__ int n = 1; void put(int v) { cudaMemcpyToSymbol((const void*)&n, &v, 4); }",
    ],
)
def test_host_code_need_not_name_the_variable_plainly(tmp_path, declaration):
    with pytest.raises(kt.LaunchError, match="`one` reads `n`, which is for host code to set"):
        result(pair(tmp_path, declaration, "*x = n", ""), "one")


def test_a_variable_that_has_its_value_need_not_be_set(tmp_path):
    declarations = """
    struct Size { int n; };
    extern __constant__ int n;
    __constant__ int n __attribute__((aligned(16))) = 0;
    __device__ const int table[2] = {4, 5};
    void find(void** p) { cudaGetSymbolAddress(p, table); }
    """
    assert result(pair(tmp_path, declarations, "*x = n + table[*x]", ""), "one") == 5


@pytest.mark.parametrize("start", ["__device__", "extern __constant__"])
def test_a_const_variable_cannot_be_set(tmp_path, start):
    with pytest.raises(kt.LaunchError, match="`n` is const"):
        kt.set_constant(pair(tmp_path, f"{start} const int n = 3;", "*x = n", ""), "n", 4)


def test_a_pointer_is_set_to_an_address(tmp_path):
    file = pair(tmp_path, "__constant__ const double* to;", "*x = (long long)to >> 32", "")
    with pytest.raises(kt.LaunchError, match="`to` holds uint64"):
        kt.set_constant(file, "to", 1.5)
    kt.set_constant(file, "to", 7 << 32)
    assert result(file, "one") == 7


@pytest.mark.parametrize(
    ("declaration", "name"),
    [("template <int> %s int n;", "n<1>"), ("%s int optind;", "optind"), ("static %s int n;", "n")],
)
@pytest.mark.parametrize("space", ["__device__", "__constant__"])
def test_every_copy_is_set_whatever_else_has_the_name(tmp_path, declaration, name, space):
    file = pair(tmp_path, declaration % space, f"*x = {name}", f"*x += {name}")
    kt.set_constant(file, name, 5)
    assert (result(file, "one"), result(file, "two")) == (5, 6)


def pair(folder, declaration, first, second):
    kernels = (f"__global__ void {name}(int* x) {{ {body}; }}" for name, body in (("one", first), ("two", second)))
    (folder / "pair.cu").write_text("\n".join([declaration, *kernels]))
    return kt.load_cuda(folder / "pair.cu")


@pytest.mark.parametrize("order", [("one", "two"), ("two", "one")], ids="-".join)
@pytest.mark.parametrize(
    ("declaration", "writes", "reads"),
    [
        ("__device__ int n{};", "n = *x", "*x = n"),
        ("namespace { __device__ int n[4]{}; }", "if (*x) n[*x] = 2", "*x = n[*x]"),
        ("static __device__ int n{};", "atomicAdd(&n, *x)", "*x = n"),
        ("template <int N> __device__ int n{};", "n<12> = *x", "*x = n<12>"),
        ("__device__ int n{}; __device__ int* to = &n;", "*to = *x", "*x = n"),
        ("__device__ int n{}; __noinline__ __device__ void put(int* p, int v) { *p = v; }", "put(&n, *x)", "*x = n"),
        ("__device__ int& n() { static int kept; return kept; }", "n() = *x", "*x = n()"),
    ],
)
def test_kernels_cannot_pass_values_through_a_variable(tmp_path, declaration, writes, reads, order):
    file = pair(tmp_path, declaration, writes, reads)
    result(file, order[0])
    with pytest.raises(kt.LaunchError, match=f"`{order[1]}` shares the __device__ variable .* with `{order[0]}`"):
        result(file, order[1])
    result(file, order[0])


@pytest.mark.parametrize(
    ("declaration", "first", "second", "expected"),
    [
        ("__device__ int n[3] = {4, 5, 6};", "*x = n[*x]", "*x = n[*x + 1] + __ldg(n)", (5, 10)),
        ("__device__ int sink[2];", "sink[*x] = 1; *x = 2", "sink[0] = *x; *x = 3", (2, 3)),
        ("namespace a { __device__ int n; } __device__ int n;", "*x = ++a::n", "*x = n += 2", (1, 2)),
        ("__device__ int y;", "*x = ++y", "*x = threadIdx.y + 4", (1, 4)),
    ],
)
def test_kernels_that_pass_none_may_have_a_copy_each(tmp_path, declaration, first, second, expected):
    file = pair(tmp_path, declaration, first, second)
    assert (result(file, "one"), result(file, "two")) == expected


def test_other_defines_make_another_program(file, tmp_path):
    assert result(file, "add") == 3
    assert result(kt.load_cuda(tmp_path / "k.cu", defines={"COPY": 2}), "read") == 0


def test_a_constant_of_an_extern_must_be_set():
    @kt.extern(source="__constant__ int depth;\n__device__ int deepest() { return depth; }")
    def deepest() -> int: ...

    @kt.transpile(block=1)
    def fetch(out):
        out[0] = deepest()

    with pytest.raises(kt.LaunchError, match="`fetch` reads `depth`"):
        fetch[1](np.int32([1]))
