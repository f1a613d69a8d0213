"""The arguments, grids and options of a Triton launch, and what keeps it on the fast path."""

import itertools
import typing

import numpy as np
import pytest

import kt
from kt._cache import programs
from kt._core.abi import ConstantSpec, ScalarSpec
from triton_kernels.launching import DEVICE, add, covering, ramp, slow_launches, tl, torch, triton, zeros


@triton.jit
def idle(x):
    pass


def spec_of(kernel, *arguments, **keywords):
    return kt.from_triton(kernel)._variant(arguments, keywords, 90)[0].arguments


@pytest.mark.parametrize(
    ("value", "spec"),
    [
        (1, ConstantSpec(1)),
        (None, ConstantSpec(None)),
        (0, ScalarSpec(kt.int32, factor=16, is_size=True)),
        (24, ScalarSpec(kt.int32, factor=8, is_size=True)),
        (2**31 - 1, ScalarSpec(kt.int32, is_size=True)),
        (-16, ScalarSpec(kt.int32, factor=16)),
        (2**31, ScalarSpec(kt.int64, factor=16)),
        (-(2**31) - 1, ScalarSpec(kt.int64)),
        (2**63 + 1, ScalarSpec(kt.uint64)),
        (np.int64(1), ScalarSpec(kt.int64, is_size=True)),
        (True, ScalarSpec(kt.bool_)),
        (1.0, ScalarSpec(kt.float32)),
        (tl.constexpr(3), ConstantSpec(3)),
        (idle, ConstantSpec(idle.fn)),
    ],
)
def test_an_argument_is_specialised_by_its_value(value, spec):
    assert spec_of(idle, value) == (spec,)


def test_annotations_and_the_decorator_limit_that():
    @triton.jit(do_not_specialize=["a", 1], do_not_specialize_on_alignment=["c", "d", "p"])
    def kernel(a, b, c, d, e: tl.int64, f: "fp64", g: "tl.uint8", h: float, i: "tl.constexpr", p, q: "*i32"):  # noqa: F722, F821
        pass

    *scalars, p, q = spec_of(kernel, 1, 32, 1, 32, 1, 2, 16, 3, tl.float16, zeros(4), zeros(4))
    assert scalars == [
        ScalarSpec(kt.int32),
        ScalarSpec(kt.int32),
        ConstantSpec(1),
        ScalarSpec(kt.int32, is_size=True),
        ScalarSpec(kt.int64, is_size=True),
        ScalarSpec(kt.float64),
        ScalarSpec(kt.uint8, factor=16, is_size=True),
        ScalarSpec(kt.float32),
        ConstantSpec(kt.float16),
    ]
    assert (p.dtype, p.aligned, q.dtype, q.aligned) == (kt.float32, False, kt.int32, True)


def test_a_launch_never_takes_the_variant_of_another_kind_of_integer():
    kernel = kt.from_triton(idle)
    values = [0, 1, 2, 8, 16, 17, 24, -1, -8, -16, 2**31 - 1, 2**31, 2**31 + 1, -(2**31), 2**63, True, None, 1.0]
    results = [kernel[(1,)](value) for value in values]
    for (first, a), (second, b) in itertools.combinations(zip(values, results, strict=True), 2):
        kernel[(1,)](first)
        is_same = kernel[(1,)](second)._program is a._program
        assert is_same == (spec_of(idle, first) == spec_of(idle, second)) == (a._program is b._program), (first, second)


def test_new_shapes_strides_and_integers_stay_on_the_fast_path():
    kernel, x = kt.from_triton(add), ramp(400)
    kernel[covering](x[:5], zeros(5), 5, BLOCK=64, num_warps=2)
    with slow_launches() as slow:
        for n in range(3, 300, 2):
            out = zeros(n + 1)
            kernel[covering](x[:n].view(1, n).expand(n % 3 + 1, n), out[:n], n, float(n), BLOCK=64, num_warps=2)
            assert torch.equal(out[:n], x[:n] + n) and out[n] == 0
    assert not slow


@triton.jit
def relay(x_ptr, out_ptr, result_ptr):
    """Reads back through one pointer what it has stored through the other, 64 elements further on."""
    offsets = tl.arange(0, 64)
    before = tl.load(x_ptr + 64 + offsets)
    tl.store(out_ptr + offsets, before + 1)
    tl.store(result_ptr + offsets, tl.load(x_ptr + 127 - offsets))


@pytest.mark.parametrize("convert", [lambda x: x, lambda x: x.cpu().numpy()], ids=["torch", "numpy"])
def test_a_pointer_reaches_all_the_memory_that_holds_its_view(convert):
    kernel = kt.from_triton(relay)
    for _ in range(2):
        x, other, result = map(convert, (ramp(128), zeros(128), zeros(64)))
        apart = kernel[(1,)](x[:1], other[64:65], result)
        assert result.tolist() == list(range(127, 63, -1)) and other[127] == 128
        assert kernel[(1,)](x[:1], x[64:65], result)._program is not apart._program
        assert result.tolist() == list(range(128, 64, -1))


def test_overlap_is_decided_on_the_fast_path():
    kernel, x, y = kt.from_triton(add), ramp(8, 16), ramp(8, 16)
    apart = [(x, y), (x[:4], y[4:]), (x.t(), y[:, 8:]), (torch.from_dlpack(x[:4]), torch.from_dlpack(x[4:]))]
    meeting = [(x, x), (x[:4], x[4:]), (x[:, :8], x[:, 8:]), (torch.from_dlpack(x[:5]), torch.from_dlpack(x[4:]))]
    disjoint, overlapping = kernel[(1,)](*apart[0], 5)._program, kernel[(1,)](*meeting[0], 5)._program
    assert disjoint is not overlapping
    with slow_launches() as slow:
        for _ in range(200):  # past the point where buffers are kept
            for one, other in zip(apart, meeting, strict=True):
                assert kernel[(1,)](*one, 5)._program is disjoint and kernel[(1,)](*other, 5)._program is overlapping
    assert len(slow) <= 3  # one launch in 1,024 renews the fused entry


def test_a_launch_that_repeats_sees_its_tensors_come_to_overlap():
    kernel, x = kt.from_triton(add), ramp(64)
    first, second = torch.from_dlpack(x[:16]), torch.from_dlpack(x[16:])
    (apart,) = {kernel[(1,)](first, second, 5)._program.source for _ in range(300)}
    first.data = x[:16]
    assert kernel[(1,)](first, second, 5)._program.source != apart


def test_autograd_hears_nothing_of_a_launch():
    weight, saved = torch.nn.Parameter(ramp(37)), ramp(37).requires_grad_() * 2
    square = saved * saved
    for _ in range(2):
        kt.from_triton(add)[(1,)](saved, weight, 37)
        kt.from_triton(add)[(1,)](weight, saved, 37, -1.0)
    assert torch.equal(weight, 2 * ramp(37) + 1) and weight.grad_fn is None and weight._version == 0
    square.sum().backward()


def test_an_empty_tensor_is_a_pointer_wherever_it_lies():
    out = zeros(3)
    for empty in (zeros(0), torch.empty(0, 4)) * 2:
        kt.from_triton(add)[(1,)](empty, out, -3)
    assert not out.any()


def test_a_reinterpreted_tensor_points_to_its_new_dtype():
    @triton.jit
    def increment(x_ptr):
        tl.store(x_ptr, tl.load(x_ptr) + 1)

    kernel, x = kt.from_triton(increment), zeros(1, dtype=torch.int32)
    for dtype in (tl.float32, tl.float32, tl.int32):
        kernel[(1,)](triton.reinterpret(x, dtype))
    assert x.item() == np.float32(2).view("i4") + 1


def test_tuples_and_none_are_arguments():
    class Strides(typing.NamedTuple):
        row: int
        column: int

    @triton.jit
    def pick(pointers, strides, bias_ptr):
        value = tl.load(pointers[0] + strides.row + 2 * strides[1])
        if bias_ptr is not None:
            value += tl.load(bias_ptr)
        tl.store(pointers[1], value)

    kernel, x, out = kt.from_triton(pick), ramp(4, 5), zeros(1)
    for bias, expected in [(None, 7), (x[3], 22), (None, 7)]:
        kernel[(1,)]((x, out), Strides(*x.stride()), bias)
        assert out.item() == expected


@pytest.mark.parametrize("grid", [(2,), [2], (2, 3), (2, 1, 2), torch.Size([2]), covering, lambda meta: [2, 1]])
def test_every_form_of_grid_is_quick(grid):
    kernel, x = kt.from_triton(add), ramp(101)
    kernel[grid](x, zeros(101), 101)
    with slow_launches() as slow:
        kernel[grid](x, n=101, out_ptr=(out := zeros(101)))
    assert torch.equal(out, x + 1) and not slow


def test_an_empty_grid_does_nothing():
    out = zeros(5)
    for grid in [(0,), (1, 0), (1,), (0,)]:
        out.zero_()
        kt.from_triton(add)[grid](ramp(5), out, 5)
        assert out.any() == (grid == (1,))


def test_options_become_hints():
    kernel, arguments = kt.from_triton(add), (ramp(5), zeros(5), 5)
    options = kernel._variant(arguments, {"num_warps": 8, "num_stages": 0, "num_ctas": 1, "maxnreg": 64}, 90)[1]
    assert (options.num_worker_warps, options.num_stages, options.num_ctas) == (8, 1, None)
    kernel[(1,)](*arguments, launch_pdl=True, extern_libs={}, debug=False)
    assert torch.equal(arguments[1], ramp(5) + 1)


def test_a_parameter_may_be_named_like_an_option():
    @triton.jit
    def record(out_ptr, num_warps: tl.constexpr, debug, grid):
        tl.store(out_ptr, num_warps + debug + grid)

    kernel, out = kt.from_triton(record), zeros(1)
    kernel[(1,)](out, num_warps=2, debug=0, grid=10)
    assert out.item() == 12
    kernel[(1,)](out, 3, 0, 10, num_stages=2)
    assert out.item() == 13


def test_fusion_can_be_turned_off():
    @triton.jit
    def multiply_add(x_ptr):
        tl.store(x_ptr, tl.load(x_ptr + 1) * tl.load(x_ptr + 2) + tl.load(x_ptr + 3))

    for fuses in (True, False):
        ptx = kt.from_triton(multiply_add).emit(zeros(4), enable_fp_fusion=fuses, stage="ptx")
        assert ("fma.rn.f32" in ptx) == fuses


def test_debug_turns_assertions_on():
    @triton.jit
    def positive(x_ptr):
        tl.device_assert(tl.load(x_ptr) > 0, "it must be positive")

    for debug in (False, True):
        assert ("must be positive" in kt.from_triton(positive).emit(zeros(1), debug=debug)) == debug


def test_the_blocks_of_a_cooperative_grid_can_wait_for_each_other():
    @triton.jit
    def meet(count_ptr, out_ptr):
        tl.atomic_add(count_ptr, 1)
        while tl.atomic_add(count_ptr, 0) < tl.num_programs(0):
            pass
        tl.store(out_ptr + tl.program_id(0), tl.atomic_add(count_ptr, 0))

    kernel, count, out = kt.from_triton(meet), zeros(1, dtype=torch.int32), zeros(40)
    kernel[(40,)](count, out, launch_cooperative_grid=True)
    assert (out == 40).all()
    with pytest.raises(kt.NoRoomError):
        kernel[(10**6,)](count, out, launch_cooperative_grid=True)


def test_a_descriptor_takes_the_block_shape_that_it_has_at_the_launch():
    from triton.tools.tensor_descriptor import TensorDescriptor

    @triton.jit
    def move(source, target):
        target.store([0, 0], source.load([1, 0]))

    kernel, x = kt.from_triton(move), ramp(20, 16)
    source, target = (TensorDescriptor.from_tensor(each, [1, 1]) for each in (x, x))
    for rows in (4, 8, 4):
        source.block_shape = target.block_shape = [rows, 16]
        target.base = zeros(20, 16)
        kernel[(1,)](source, target)
        assert torch.equal(target.base[:rows], x[1 : rows + 1]) and not target.base[rows:].any()
    with slow_launches() as slow:
        kernel[(1,)](TensorDescriptor.from_tensor(ramp(28, 32), [4, 16]), target)
    assert torch.equal(target.base[:4], ramp(28, 32)[1:5, :16]) and not slow


@pytest.mark.gpu
def test_pinned_memory_is_passed_by_its_address():
    kernel, out = kt.from_triton(add), zeros(5)
    for _ in range(2):
        kernel[(1,)](x := torch.ones(5).pin_memory(), out, 5)
        assert torch.equal(out.cpu(), x + 1)
    with pytest.raises(kt.LaunchError, match="is on the host"):
        kernel[(1,)](torch.ones(5), out, 5)


def test_warmup_compiles_and_its_result_launches():
    kernel, out = kt.from_triton(add), zeros(5)
    compiled = kernel.warmup(torch.float32, triton.MockTensor(torch.float32), 5, grid=(1,), num_warps=1)
    compiled._init_handles()
    assert 0 < compiled.n_regs < 64 and compiled.n_spills == 0 and compiled.metadata.shared > 0
    assert compiled.name in compiled.asm["ptx"]
    kernel.run(ramp(5), out, 5, grid=(1,), warmup=True)
    assert not out.any()
    compiled[(1, 1, 1)](ramp(5), out, 5, 2.0, 64)
    assert torch.equal(out, ramp(5) + 2)


def test_a_bound_launch_follows_its_tensors():
    x, out = ramp(101), zeros(101)
    launch = kt.from_triton(add).bind(covering, x, out, 101, num_warps=1)
    for _ in range(2):
        x.data = x + 5
        launch()
        assert torch.equal(out, x + 1)


def test_an_edited_constant_or_helper_is_noticed(monkeypatch):
    kernel, out = kt.from_triton(uses_globals), zeros(1)
    for name, value, expected in [("OFFSET", OFFSET, 6), ("OFFSET", tl.constexpr(4), 8), ("helper", triple, 12)]:
        monkeypatch.setitem(globals(), name, value)
        kernel[(1,)](out)
        assert out.item() == expected


@triton.jit
def square(x_ptr):
    places = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)
    tl.store(x_ptr + places, tl.dot(tl.load(x_ptr + places), tl.load(x_ptr + places)))


def test_the_default_precision_of_dot_is_part_of_what_the_cache_holds(monkeypatch):
    for precision, is_warm in [("tf32", "0"), ("ieee", "0"), ("tf32", "1")]:
        monkeypatch.setenv("TRITON_F32_DEFAULT", precision)
        monkeypatch.setenv("KT_CACHE_ONLY", is_warm)
        program, manifest = programs.obtain(square.fn, *kt.from_triton(square)._variant((zeros(256),), {}, 80))
        assert manifest.repeatable and ("tfloat32" in program.source) == (precision == "tf32")


OFFSET = tl.constexpr(3)


@triton.jit
def helper(x):
    return 2 * x


@triton.jit
def triple(x):
    return 3 * x


@triton.jit
def uses_globals(out_ptr):
    tl.store(out_ptr, helper(OFFSET))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({}, "got no argument for `n`"),
        ({"n": 5, "warps": 4}, "has no parameter `warps`"),
        ({"n": 5, "num_warps": 3}, "num_warps must be a power of two"),
        ({"n": "five"}, "argument `n` of `add` has type str"),
        ({"n": 2**64}, "overflows uint64"),
        ({"n": 5, "BLOCK": [64]}, "cannot hold a value of type list"),
    ],
)
def test_a_bad_call_is_refused_by_name(keywords, message):
    with pytest.raises(kt.Error, match=message):
        kt.from_triton(add)[(1,)](ramp(5), zeros(5), **keywords)


def test_two_values_for_one_parameter_are_refused_as_python_does():
    with pytest.raises(TypeError, match=r"add\(\) got multiple values for argument 'x_ptr'"):
        kt.from_triton(add)[(1,)](ramp(5), zeros(5), 5, x_ptr=None)


def test_only_tritons_own_functions_are_taken():
    with pytest.raises(kt.CallError, match="takes a @triton.jit function"):
        kt.from_triton(add.fn)
    edited = triton.jit(add.fn)
    edited._unsafe_update_src(edited.src.replace("+ step", "- step"))
    with pytest.raises(kt.CallError, match="has been replaced"):
        kt.from_triton(edited)


@pytest.mark.gpu
def test_launches_are_captured_in_a_cuda_graph():
    configs = [triton.Config({"BLOCK": size}) for size in (64, 128)]
    tuned = kt.from_triton(triton.autotune(configs, key=["n"])(add))
    x, out, graph = ramp(101), zeros(101), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        tuned[covering](x, out, 101)
        kt.from_triton(add)[covering](out, out, 101)
    assert not out.any() and not tuned.cache and DEVICE == "cuda"
    graph.replay()
    assert torch.equal(out, x + 2)
