"""`kt.ops.attention` and `kt.ops.paged_attention` against their formula, in float64."""

import itertools
import math

import numpy as np
import pytest

import kt
from kt import ops
from kt.ops._attention import launches, softmax, tiles
from ops.fixtures import (
    DEVICE,
    ON_GPU,
    assert_close,
    captured,
    check_other_frameworks,
    compare,
    compiled,
    randn,
    torch,
)

F16, BF16, F32 = torch.float16, torch.bfloat16, torch.float32
needs_gpu = pytest.mark.skipif(not ON_GPU, reason="needs a GPU")
needs_cpu = pytest.mark.skipif(ON_GPU, reason="on a GPU this ends the process's use of it, or needs another GPU")


def formula(q, k, v, causal=False, scale=None, window=None, softcap=None, align="upper_left", **sequences):
    options = causal, scale, window, softcap, align
    if (lengths := sequences.get("key_lengths")) is not None:
        parts = zip(q.split(1), k.split(1), v.split(1), lengths.tolist(), strict=True)
        return torch.cat([formula(a, b[:, :, :n], c[:, :, :n], *options) for a, b, c, n in parts])
    if (starts := sequences.get("query_starts")) is not None:
        cuts = starts.tolist(), *[sequences.get("key_starts", starts).tolist()] * 2
        parts = zip(*(x.tensor_split(cut, 2) for x, cut in zip((q, k, v), cuts, strict=True)), strict=True)
        return torch.cat([formula(*part, *options) for part in parts], 2)
    k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
    logits = q @ k.mT * (q.shape[3] ** -0.5 if scale is None else scale)
    if softcap:
        logits = softcap * (logits / softcap).tanh()
    queries, keys = (torch.arange(x.shape[2], device=q.device) for x in (q, k))
    ahead = keys - queries[:, None] - (len(keys) - len(queries) if align == "lower_right" else 0)
    hidden = (causal & (ahead > 0)) | (ahead.abs() >= (window or math.inf))
    return logits.masked_fill(hidden, -1e300).softmax(3).masked_fill(hidden, 0) @ v


def inputs(queries, keys, d=64, dv=None, dtype=F16, batch=1, heads=(2, 2), grad=True):
    """They lie in memory as a model's projections leave them."""
    shapes = (queries, heads[0], d), (keys, heads[1], d), (keys, heads[1], dv or d)
    arrays = [randn(batch, *shape, dtype=dtype, seed=seed).transpose(1, 2) for seed, shape in enumerate(shapes)]
    return [x.requires_grad_(grad) for x in arrays]


def integers(*values, dtype=torch.int32):
    return torch.tensor(values, dtype=dtype, device=DEVICE)


def check(*arrays, **options):
    return compare(ops.attention, formula, *arrays, **options)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("queries", "keys"), [(200, 200), (130, 70), (70, 257)])
def test_defaults_are_those_of_pytorch(queries, keys, causal):
    def theirs(q, k, v, causal):
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=True)

    compare(ops.attention, theirs, *inputs(queries, keys, heads=(4, 2)), causal)


@pytest.mark.parametrize(("queries", "keys"), [(130, 70), (70, 257), (1, 2), (1, 300), (0, 5), (5, 0)])
def test_lower_right_alignment_and_rows_that_see_no_key(queries, keys):
    check(*inputs(queries, keys, heads=(4, 2)), causal=True, align="lower_right")


def test_an_empty_batch():
    check(*inputs(5, 5, batch=0))


@pytest.mark.parametrize("window", [1, 150, 2**40])
def test_a_window_and_a_soft_cap(window):
    q, k, v = inputs(300, 420, heads=(4, 4))
    # With one key, the gradients of q and k are zero but for rounding.
    arrays = (q, k, v) if window > 1 else (q.detach(), k.detach(), v)
    check(*arrays, causal=True, window=window, softcap=2.0, align="lower_right", tolerance=3e-3)


def test_a_window_on_both_sides():
    check(*inputs(420, 300, heads=(4, 4)), window=100)


@pytest.mark.parametrize("scale", [0, -0.1, 0.3])
def test_any_scale(scale):
    check(*inputs(130, 130, grad=False), causal=True, scale=scale)


@pytest.mark.parametrize("scale", [1e6, -1e12])
def test_a_huge_scale_picks_one_key(scale):
    q, k, v = inputs(130, 130)
    check(q.detach(), k.detach(), v, causal=True, scale=scale)
    # The CPU back end fuses no multiplication with an addition, so only a factor of 1 shows here that none rounds.
    assert launches.describe_logits(64, True, scale, None, None, "upper_left").outer == 1


def test_a_row_whose_weights_have_vanished_is_not_taken_for_an_empty_one():
    @kt.transpile
    def finish(top, total, out):
        rows = kt.load(top, 0, 4), kt.load(total, 0, 4)
        kt.store(out, 0, softmax.normalise(*rows, kt.ones(4, kt.float32)))

    out = np.zeros(4, np.float32)
    finish[1](np.float32([softmax.LOWEST, 1e9, 1e9, 1e8]), np.float32([0, 0, 2**-20, 2**-8]), out)
    np.testing.assert_allclose(out, [0, math.nan, math.nan, 2**8], rtol=1e-6)


@pytest.mark.filterwarnings("ignore:overflow encountered in cast")  # of the limit that a float16 is compared with
def test_options_may_be_numpy_scalars():
    arrays, options = inputs(70, 140, 32, grad=False), {"scale": 0.3, "align": "lower_right"}
    found = ops.attention(*arrays, np.True_, window=np.int8(100), softcap=np.float16(3), **options)
    launches.describe_logits.cache_clear()
    assert torch.equal(found, ops.attention(*arrays, True, window=100, softcap=3.0, **options))


def test_logits_far_below_zero_beside_padding():
    q, k, v = (x.detach() for x in inputs(130, 70, heads=(4, 2)))
    q[..., 0], k[..., 0] = 16, -16
    check(q.requires_grad_(), k.requires_grad_(), v.requires_grad_(), tolerance=2e-2)


@pytest.mark.parametrize(
    ("d", "dv", "dtype"), [(80, 96, BF16), (192, 128, F16), (256, 256, BF16), (20, 7, F16), (48, 48, F32)], ids=str
)
def test_head_sizes_and_dtypes(d, dv, dtype):
    check(*inputs(140, 140, d, dv, dtype), causal=True)


def test_the_longer_tiles_of_long_sequences():
    check(*inputs(1150, 1000, heads=(1, 1)))


def test_any_strides():
    q, k, v = inputs(70, 140, 32, grad=False)
    check(q.mT.contiguous().mT, k[:, :1].expand(1, 2, 140, 32), v.repeat_interleave(2, 3)[..., ::2])


def test_heads_can_be_joined_with_no_copy():
    q, k, v = inputs(200, 200, heads=(4, 2))
    out = ops.attention(q.contiguous(), k, v)
    assert out.transpose(1, 2).is_contiguous() and out._base is None


def test_the_gradient_of_a_sum():
    q, k, v = inputs(200, 200, heads=(4, 2))
    found, expected = (torch.autograd.grad(f(q, k, v).sum(), v)[0] for f in (ops.attention, torch_attention))
    assert_close(found, expected)


def test_a_graph_that_was_traced_with_no_gradient_has_one():
    arrays = inputs(200, 200, heads=(4, 2))
    trace = torch.fx.experimental.proxy_tensor.make_fx(lambda q, k, v: ops.attention(q, k, v))
    compare(trace(*(x.detach() for x in arrays)), formula, *arrays)


def torch_attention(q, k, v):
    return formula(q.double(), k.double(), v.double())


def test_packed_sequences():
    arrays = inputs(400, 400, heads=(2, 1))
    check(*arrays, causal=True, query_starts=integers(0, 1, 1, 131, 387, 400))
    check(*arrays, causal=True, query_starts=integers(3, 390), key_starts=integers(0, 100), align="lower_right")


def test_packed_sequences_do_not_see_each_other():
    q, k, v = inputs(400, 400, heads=(2, 1))
    poisoned = [x.detach().index_fill(2, integers(4, 200, dtype=torch.int64), math.nan) for x in (q, k, v)]
    results = []
    for arrays in ((q, k, v), [x.transpose(1, 2).contiguous().transpose(1, 2).requires_grad_() for x in poisoned]):
        out = ops.attention(*arrays, True, query_starts=integers(0, 5, 200, 400))
        results.append([x[:, :, 5:200] for x in (out, *torch.autograd.grad(out, arrays, torch.ones_like(out)))])
    for expected, found in zip(*results, strict=True):
        assert_close(found, expected)


@pytest.mark.parametrize("queries", [1, 130])
def test_keys_beyond_their_lengths_are_never_used(queries):
    q, k, v = inputs(queries, 300, batch=3, heads=(4, 1))
    lengths = integers(0, 131, 300, dtype=torch.int64)
    with torch.no_grad():
        k[0], v[0], k[1, :, 131:], v[1, :, 131:] = [math.nan] * 4
    check(q, k, v, causal=True, align="lower_right", key_lengths=lengths)


@pytest.mark.parametrize(("queries", "heads"), [(1, (7, 1)), (3, (2, 1)), (130, (1, 1))], ids=str)
def test_few_queries_split_the_keys(queries, heads, monkeypatch):
    plans, plan = [], tiles.plan_forward
    monkeypatch.setattr(tiles, "plan_forward", lambda *arguments: plans.append(plan(*arguments)) or plans[-1])
    q, k, v = inputs(queries, 2500, heads=heads, grad=queries == 3)
    check(q, k, v, causal=True, align="lower_right")
    check(q, k, v, causal=True)  # most parts are empty
    assert all(each.parts > 1 for each in plans)


def paged(k, v, lengths, page):
    """Return the caches in shuffled pages, with NaN wherever there is no token, and their table."""
    batch, heads, capacity, _ = k.shape
    table = torch.randperm(batch * capacity // page, generator=torch.Generator().manual_seed(0)).to(DEVICE)
    is_unused = torch.arange(capacity, device=DEVICE) >= lengths[:, None]
    caches = []
    for x in (k, v):
        pages = x.transpose(1, 2).masked_fill(is_unused[..., None, None], math.nan).reshape(len(table), page, heads, -1)
        caches.append(torch.empty_like(pages).index_copy(0, table, pages).transpose(1, 2))
    return *caches, table.view(batch, -1).masked_fill(is_unused[:, ::page], -1).int()


@pytest.mark.parametrize(
    ("page", "queries", "options"),
    [(16, 1, {}), (1, 1, {}), (24, 3, {"window": 100, "softcap": 5.0}), (256, 40, {})],
    ids=str,
)
def test_paged_attention(page, queries, options):
    q, k, v = inputs(queries, 1536, batch=2, heads=(4, 1), grad=False)
    for lengths in (integers(0, 1536), integers(1, 1301), integers(70, 256)):
        found = ops.paged_attention(q, *paged(k, v, lengths, page), lengths, **options)
        exact = (x.double() for x in (q, k, v))
        assert_close(found, formula(*exact, True, align="lower_right", key_lengths=lengths, **options), 2e-3)


def test_autocast_gives_the_queries_the_dtype_of_the_cache():
    q, k, v = inputs(1, 1536, batch=2, heads=(4, 1), grad=False)
    cache = *paged(k, v, integers(5, 99), 16), integers(5, 99)
    wide = q.float()
    with torch.autocast(DEVICE, BF16):
        found = ops.paged_attention(wide, *cache)
    assert torch.equal(found, ops.paged_attention(q, *cache))


def test_pages_before_the_window_may_be_freed():
    q, k, v = inputs(3, 1536, batch=2, heads=(4, 1), grad=False)
    lengths, options = integers(222, 222), {"window": 100, "softcap": 5.0}
    *caches, table = paged(k, v, lengths, 24)
    expected = ops.paged_attention(q, *caches, table, lengths, **options)
    for cache in caches:
        cache[table[:, :5]] = math.nan  # the first query is at 219, and sees the keys from 120 on
    table[0, :5] = -1
    assert torch.equal(ops.paged_attention(q, *caches, table, lengths, **options), expected)


@needs_cpu
@pytest.mark.parametrize("arch", [75, 80, 120])
def test_other_architectures(arch, monkeypatch):
    monkeypatch.setenv("KT_ARCH", str(arch))
    check(*inputs(140, 140, 128, heads=(1, 1)), causal=True)
    q, k, v = inputs(1, 96, 128, heads=(4, 1), grad=False)
    found = ops.paged_attention(q, *paged(k, v, integers(70), 16), integers(70))
    assert_close(found, torch_attention(q, k[:, :, :70], v[:, :, :70]))


@needs_cpu
def test_bad_numbers_on_the_device_stop_the_kernel():
    q, k, v = inputs(1, 1536, batch=2, heads=(4, 1), grad=False)
    *caches, table = paged(k, v, integers(40, 40), 16)
    with pytest.raises(kt.Error, match="`block_table`.*out of range"):
        ops.paged_attention(q, *caches, table, integers(40, 49))
    with pytest.raises(kt.Error, match="`key_lengths`.*out of range"):
        ops.paged_attention(q, *caches, table, integers(40, 1537))
    for starts in ((0, 200, 100, 400), (0, 401), (-1, 400)):
        with pytest.raises(kt.Error, match="`query_starts`.*out of range"):
            ops.attention(*inputs(400, 400, heads=(2, 1)), True, query_starts=integers(*starts))


def test_a_batch_larger_than_a_grid(monkeypatch):
    if not ON_GPU:
        monkeypatch.setattr("kt.ops._attention.operators._MAX_BATCH", 2)
    check(*inputs(4, 4, batch=66000 if ON_GPU else 3, heads=(4, 2)), causal=True)


def test_torch_compile():
    def layer(q, k, v):
        return ops.attention(q, k, v, causal=True).transpose(1, 2).flatten(2)

    def theirs(q, k, v):
        return formula(q, k, v, causal=True).transpose(1, 2).flatten(2)

    traced = compiled(layer)
    for length in (200, 130):
        compare(traced, theirs, *inputs(length, length, heads=(4, 2)))
    q, k, v = inputs(1, 1536, batch=2, heads=(4, 1), grad=False)
    arguments = q, *paged(k, v, integers(5, 99), 16), integers(5, 99)
    assert torch.equal(compiled(ops.paged_attention)(*arguments), ops.paged_attention(*arguments))


def test_other_frameworks():
    check_other_frameworks(ops.attention, *inputs(130, 130, grad=False), causal=True)


@needs_gpu
def test_decoding_in_a_graph_follows_the_lengths():
    q, k, v = inputs(1, 4096, batch=2, heads=(32, 8), grad=False)
    lengths = integers(4096, 4096)
    options = {"causal": True, "align": "lower_right", "key_lengths": lengths}
    pages = paged(k, v, lengths, 16)
    graphs = captured(lambda: ops.attention(q, k, v, **options)), captured(ops.paged_attention, q, *pages, lengths)
    for (out, replay), pair in itertools.product(graphs, [(1, 4096), (777, 2)]):
        lengths.copy_(integers(*pair))
        replay()
        assert_close(out, formula(q.double(), k.double(), v.double(), **options))


@needs_gpu
@pytest.mark.parametrize("d", [64, 128, 256])
def test_the_bits_of_gradients_repeat(d):
    arrays = inputs(2000, 2000, d, dtype=BF16, batch=2, heads=(8, 2))
    check(*arrays, causal=True)
    out = ops.attention(*arrays, True)
    first, second = (torch.autograd.grad(out, arrays, out, retain_graph=True) for _ in range(2))
    assert all(map(torch.equal, first, second))


@needs_gpu
@pytest.mark.parametrize("d", [64, 128, 256])
@pytest.mark.parametrize("spread", [1, 6])
def test_errors_are_no_greater_than_those_of_flash_attention(d, spread):
    def flash(q, k, v, causal):
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.FLASH_ATTENTION):
            return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal)

    def results(function, arrays):
        out = function(*arrays, True)
        return out, *torch.autograd.grad(out, arrays, randn(*out.shape, dtype=BF16, seed=9).to(out.dtype))

    q, k, v = inputs(2048, 2048, d, dtype=BF16, batch=2, heads=(8, 8))
    arrays = q * spread, k, v
    exact = results(formula, [x.double() for x in arrays])
    for ours, theirs, right in zip(results(ops.attention, arrays), results(flash, arrays), exact, strict=True):
        assert (ours - right).norm() <= 1.03 * (theirs - right).norm()


@needs_gpu
@pytest.mark.parametrize("d", [64, 128, 256])
@pytest.mark.parametrize("spread", [300, 3000])
def test_huge_logits_send_each_gradient_to_one_value(d, spread):
    q, k, v = inputs(512, 512, d, dtype=BF16)
    q, k, d_out = q.detach() * spread, k.detach() * spread, randn(*v.shape, dtype=BF16, seed=9)
    (found,) = torch.autograd.grad(ops.attention(q, k, v), v, d_out)
    (right,) = torch.autograd.grad(formula(q.double(), k.double(), v.double()), v, d_out.double())
    assert (found - right).norm() <= 2**-8 * right.norm()


@pytest.mark.parametrize("dtype", [F16, BF16], ids=str)
@pytest.mark.parametrize("queries", [3, 200])
def test_a_row_that_picks_one_key_gets_its_value_exactly(dtype, queries):
    q, k, v = inputs(queries, 300, dtype=dtype, grad=False)
    q, k = (q * 400).requires_grad_(), (k * 400).requires_grad_()
    out = ops.attention(q, k, v)
    first, second = (q.double() @ k.double().mT).topk(2).values.unbind(3)
    picks, right = first - second > 500, formula(q.double(), k.double(), v.double()).to(dtype)
    assert picks.float().mean() > 0.9 and torch.equal(out[picks], right[picks])
    d_out = randn(*out.shape, dtype=dtype, seed=9) * picks[..., None]
    for gradient in torch.autograd.grad(out, (q, k), d_out):  # it is zero, but for float32's rounding
        assert gradient.float().norm() < 2**-16 * 400 * d_out.float().norm()


X = torch.zeros(1, 4, 8, 16)
STARTS = torch.tensor([0, 8])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"q": [1.0]}, "`q` must be a PyTorch, CuPy or NumPy array"),
        ({"q": X.double()}, "`q` must hold float16, bfloat16 or float32, but holds float64"),
        ({"v": X.half()}, "`v` must hold float32, as `q` does"),
        ({"k": X[0]}, "`k` must have 4 dimensions"),
        ({"k": X[..., :8]}, "`k` must have heads of size 16"),
        ({"v": X[:, :, :7]}, "`v` must have the shape"),
        ({"k": X[:, :3], "v": X[:, :3]}, "`k` has 3 heads, which do not divide the 4"),
        ({"q": X.expand(2, 4, 8, 16)}, "`k` must have a batch of 2"),
        ({"v": torch.zeros(1, 4, 8, 257)}, "`v` must have heads of size 1 to 256"),
        ({"q": X[:, :1].expand(1, 2**16, 8, 16)}, "`q` must have at most 65535 heads"),
        ({"causal": X}, "`causal` must be True or False"),
        ({"scale": math.nan}, "`scale` must be a number"),
        ({"window": 0}, "`window` must be 1 or more"),
        ({"softcap": 0.0}, "`softcap` must be a number"),
        ({"align": "right"}, "`align` must be 'upper_left' or 'lower_right'"),
        ({"key_lengths": STARTS}, r"`key_lengths` must have the shape \(1,\)"),
        ({"key_starts": STARTS}, "`query_starts` must be given"),
        ({"query_starts": STARTS.float()}, "`query_starts` must hold int32 or int64"),
        ({"query_starts": STARTS, "key_lengths": STARTS[1:]}, "`key_lengths` cannot be given"),
        ({"query_starts": STARTS, "q": X[:, :, :5]}, "`key_starts` must be given"),
    ],
)
def test_bad_arguments_are_named(changes, message):
    with pytest.raises(kt.LaunchError, match=f"kt.ops.attention: {message}"):
        ops.attention(**{"q": X, "k": X, "v": X} | changes)
