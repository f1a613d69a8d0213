"""TMA touches no address outside its arrays, even where nothing is mapped beside them."""

import types

import pytest

import kt
from mma.operands import tile

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.gpu

PAGE_BYTES = 2 << 20


def mapped(*offsets):
    """Return a page of float16 at each offset into a range of addresses that has nothing else. They are never freed."""
    from cuda.bindings import driver

    def call(function, *arguments):
        status, *results = function(*arguments)
        assert not status, status
        return results[0] if results else None

    kind, access = driver.CUmemAllocationProp(), driver.CUmemAccessDesc()
    kind.type = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    kind.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    kind.location.id = torch.zeros(1, device="cuda").device.index
    access.location, access.flags = kind.location, driver.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
    start, pages = int(call(driver.cuMemAddressReserve, max(offsets) + 3 * PAGE_BYTES, 0, 0, 0)) + PAGE_BYTES, []
    for address in (start + offset for offset in offsets):
        call(driver.cuMemMap, address, PAGE_BYTES, 0, call(driver.cuMemCreate, PAGE_BYTES, kind, 0), 0)
        call(driver.cuMemSetAccess, address, PAGE_BYTES, [access], 1)
        interface = {"shape": (PAGE_BYTES // 2,), "typestr": "<f2", "data": (address, False), "version": 2}
        pages.append(torch.as_tensor(types.SimpleNamespace(__cuda_array_interface__=interface), device="cuda"))
    return [page.copy_(torch.randint(-2, 3, page.shape)) for page in pages]


def lone_matrix(is_at_end):
    return mapped(0)[0].view(-1, 128)[slice(-100, None) if is_at_end else slice(100)]


def multiply(a, b, out, rows):
    acc = kt.zeros((128, 128), kt.float32)
    for k in range(2):
        acc = kt.mma(tile(a[:rows, :120], (0, k), (128, 64)), tile(b, (k, 0), (64, 128)), acc)
    kt.store(out[:rows], (0, 0), acc.astype(out.dtype))


@kt.transpile
def of_arrays(a, b, out, rows):
    multiply(a, b, out, rows)


@kt.transpile
def of_lists(a, b, out, rows):
    multiply(a[kt.bid(0)], b, out[kt.bid(0)], rows)


@pytest.mark.parametrize("is_at_end", [False, True])
@pytest.mark.parametrize("kernel", [of_arrays, of_lists])
def test_a_slice_may_lie_at_either_end_of_its_memory(kernel, is_at_end):
    a, out, b = lone_matrix(is_at_end), lone_matrix(is_at_end), torch.randint(-2, 3, (128, 128)).half().cuda()
    wanted = torch.cat([a[:40, :120] @ b[:120], out[40:]])
    kernel[1](*([a], b, [out]) if kernel is of_lists else (a, b, out), 40)
    assert torch.equal(out, wanted)
