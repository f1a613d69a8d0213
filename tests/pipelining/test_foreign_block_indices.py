"""kt renumbers and pairs blocks, and lets one do the work of many. C++ that reads the grid must not notice."""

import numpy as np
import pytest

import kt
from mma.operands import operands, product, tile
from support import assert_equal, poisoned

pytestmark = [pytest.mark.usefixtures("arch"), pytest.mark.parametrize("arch", ["sm_90"], indirect=True)]

NUMBER = "__device__ inline int number(int first) { return first + blockIdx.y * gridDim.x + blockIdx.x; }"


def declare(*header, **source):
    @kt.extern(*header, **source)
    def number(first: kt.int32) -> kt.int32: ...

    return number


@pytest.fixture(params=["source", "header"])
def number(request, tmp_path):
    (tmp_path / "number.cuh").write_text(NUMBER)
    return declare(source=NUMBER) if request.param == "source" else declare(tmp_path / "number.cuh")


def matmul_with(function):
    @kt.transpile(occupancy=1)
    def multiply(a: kt.In, b: kt.In, out: kt.Out):
        acc = kt.zeros((64, 32), kt.float32)
        for k in range(kt.cdiv(a.shape[1], 16)):
            acc = kt.mma(tile(a, (function(0), k), (64, 16)), tile(b, (k, 0), (16, 32)), acc)
        kt.store(out, (kt.bid(1) * kt.num_blocks(0) + kt.bid(0), 0), acc + function(5))

    return multiply


def test_a_matmul_loads_and_adds_by_the_blocks_own_number(number):
    (a, b), out = operands((64 * 12, 48), (48, 32)), poisoned((64 * 12, 32))
    matmul_with(number)[4, 3](a, b, out)
    assert_equal(out, product(a, b) + 5 + np.arange(64 * 12)[:, None] // 64)


def test_a_load_reaches_the_blocks_number_through_another_functions_source(number):
    @kt.extern(source="__device__ int number(int); __device__ inline int mirrored(int n) { return n - number(1); }")
    def mirrored(n: kt.int32) -> kt.int32: ...

    @kt.transpile(occupancy=1)
    def multiply(a: kt.In, b: kt.In, out: kt.Out):
        row, acc = number(0), kt.zeros((64, 32), kt.float32)
        for k in range(kt.cdiv(a.shape[1], 16)):
            acc = kt.mma(tile(a, (mirrored(4), k), (64, 16)), tile(b, (k, 0), (16, 32)), acc)
        kt.store(out, (row, 0), acc)

    (a, b), out = operands((256, 48), (48, 32)), poisoned((256, 32))
    multiply[4](a, b, out)
    assert_equal(out, product(a, b).reshape(4, 64, 32)[::-1].reshape(256, 32))


def test_an_epilogue_sees_no_cluster_that_kt_made(card_arch):
    @kt.ptx("mov.u32 %0, %%clusterid.x;")
    def cluster() -> kt.int32: ...

    @kt.transpile(occupancy=1)
    def multiply(a: kt.In, b: kt.In, out: kt.Out):
        acc = kt.zeros((64, 32), kt.float32)
        for k in range(kt.cdiv(a.shape[1], 16)):
            acc = kt.mma(tile(a, (kt.bid(0), k), (64, 16)), tile(b, (k, 0), (16, 32)), acc)
        kt.store(out, (kt.bid(0), 0), acc + cluster())

    (a, b), out = operands((256, 48), (48, 32)), poisoned((256, 32))
    assert "kt::Peer" not in multiply.emit(a, b, out, arch="sm_90", standalone=False)
    if card_arch == 90:  # elsewhere sm_90 runs on the CPU back end, which takes no PTX
        multiply[4](a, b, out)
        assert_equal(out, product(a, b) + np.arange(256)[:, None] // 64)


def test_blocks_that_walk_along_rows_keep_their_numbers(number):
    @kt.transpile
    def fill(out: kt.Out):
        kt.store(out, (kt.bid(0), kt.bid(1)), kt.full((1, 256), number(0), kt.int32))

    out = poisoned((4, 768), "int32")
    fill[4, 3](out)
    assert_equal(out, np.arange(12).reshape(3, 4).T.repeat(256, axis=1))


def test_a_function_of_its_arguments_alone_costs_nothing():
    kernel = matmul_with(declare(source="__device__ inline int number(int first) { return first; }"))
    code = kernel.emit(*operands((64, 48), (48, 32)), poisoned((64, 32)), arch="sm_90", standalone=False)
    assert "kt::scheduler" in code and "kt::Peer peer" in code
