"""Block pointers and tensor descriptors, against PyTorch."""

import pytest

import kt

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")
tl = triton.language


def block_at(x, top, left, fill=0.0):
    return torch.nn.functional.pad(x, (16, 16, 16, 16), value=fill)[16 + top : 24 + top, 16 + left : 32 + left]


@triton.jit
def walk_blocks(x, y, m, n, top, left, steps, PADDING: tl.constexpr):
    source = tl.make_block_ptr(x, (m, n), (n, 1), (top, left), (8, 16), (1, 0))
    target = tl.make_block_ptr(y, (steps * 8 - 1, 16), (16, 1), (0, 0), (8, 16), (1, 0))
    for _ in range(steps):
        block = tl.load(source, boundary_check=(0, 1), padding_option=PADDING)
        tl.store(target, block.to(target.dtype.element_ty), boundary_check=(0,))
        source, target = source.advance((5, 3)), tl.advance(target, [8, 0])


@pytest.mark.parametrize(("top", "left", "padding"), [(-3, -6, "nan"), (2, 4, "zero")])
def test_a_block_pointer_pads_on_every_side(top, left, padding):
    x, y = torch.randn(12, 20), torch.zeros(24, 16)
    kt.from_triton(walk_blocks)[(1,)](x, y, 12, 20, top, left, 3, padding)
    fill = float("nan") if padding == "nan" else 0.0
    wanted = torch.cat([block_at(x, top + 5 * k, left + 3 * k, fill) for k in range(3)])
    wanted[-1] = 0
    torch.testing.assert_close(y, wanted, atol=0, rtol=0, equal_nan=True)


@triton.jit
def described(blocks, y, m, n, top):
    if not isinstance(blocks, tl.tensor_descriptor):
        blocks = tl.make_tensor_descriptor(blocks, [2, m, n], [m * n, n, 1], [1, 8, 16])
    tile = blocks.load([1, top, 8]).reshape(blocks.block_shape[1], 16)
    out = tl.make_tensor_descriptor(y, [30, 12], [16, 1], [8, 16])
    tl.store_tensor_descriptor(out, [0, 0], tile.to(out.dtype))
    out.atomic_add([8, 0], tile)
    out.atomic_add([8, 0], tile + blocks.load([2, 0, 0]).reshape(8, 16))
    rows = tl.make_tensor_descriptor(y, [30, 12], [16, 1], [1, 16])
    rows.scatter(rows.gather(tl.arange(0, 8) * 2 - 2, 0), 31 - tl.arange(0, 8), 0)


@pytest.mark.parametrize(("is_from_host", "top"), [(False, -2), (True, 7)])
def test_a_descriptor_loads_stores_adds_and_gathers(is_from_host, top):
    from triton.tools.tensor_descriptor import TensorDescriptor

    x, y = torch.randn(2, 12, 20), torch.zeros(32, 16)
    kt.from_triton(described)[(1,)](TensorDescriptor.from_tensor(x, [1, 8, 16]) if is_from_host else x, y, 12, 20, top)
    wanted, tile = torch.zeros(32, 16), block_at(x[1], top, 8)[:, :12]
    wanted[:16, :12] = torch.cat([tile, 2 * tile])
    wanted[24:30] = wanted[2:14:2].flip(0)
    assert torch.equal(y, wanted)


@triton.jit
def misused(x, n, HOW: tl.constexpr):
    if HOW == "rank":
        tl.make_block_ptr(x, (n,), (n, 1), (0, 0), (8, 8), (1, 0))
    elif HOW == "nan":
        tl.load(tl.make_block_ptr(x, (n,), (1,), (0,), (8,), (0,)), boundary_check=(0,), padding_option="nan")
    elif HOW == "stride":
        tl.make_tensor_descriptor(x, [n, n], [1, n], [8, 8])
    else:
        tl.make_tensor_descriptor(x, [n, n], [n, 1], [8, 8]).store([0, 0], tl.zeros([8], tl.int32))


@pytest.mark.parametrize(
    ("how", "message"),
    [("rank", "`shape` needs an item"), ("nan", "needs floats"), ("stride", "last stride"), ("block", "block's shape")],
)
def test_a_misuse_is_named(how, message):
    with pytest.raises(kt.Error, match=message):
        kt.from_triton(misused).emit(torch.zeros(16, 16, dtype=torch.int32), 16, how)
