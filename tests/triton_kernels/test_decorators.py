"""`triton.autotune` and `triton.heuristics`."""

import pickle

import pytest

import kt
from kt.runtime.cuda.driver import Driver
from triton_kernels.launching import DEVICE, add, covering, ramp, slow_launches, tl, torch, triton, zeros

CONFIGS = [triton.Config({"BLOCK": size}, num_warps=1) for size in (64, 128)]


@triton.jit
def accumulate(x_ptr, out_ptr, n, BLOCK: tl.constexpr, IS_WHOLE: tl.constexpr = False):
    tl.static_assert(BLOCK >= 64)
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = None if IS_WHOLE else offsets < n
    tl.store(out_ptr + offsets, tl.load(out_ptr + offsets, mask) + tl.load(x_ptr + offsets, mask), mask)


def test_a_winner_is_kept_for_each_key_and_dtype():
    kernel = kt.from_triton(triton.autotune(CONFIGS, key=["n"])(add))
    for n, dtype in [(101, torch.float32), (103, torch.float32), (101, torch.float64), (101, torch.float32)]:
        out = zeros(n, dtype=dtype)
        kernel[covering](ramp(n, dtype=dtype), out, n=n)
        assert torch.equal(out, ramp(n, dtype=dtype) + 1)
    assert len(kernel.cache) == 3 and kernel.best_config in CONFIGS
    with slow_launches() as slow:
        kernel[covering](ramp(101), zeros(101), n=101)
    assert not slow
    assert kernel.tune(covering, ramp(101), zeros(101), 101)["BLOCK"] == kernel.best_config.kwargs["BLOCK"]


@pytest.mark.parametrize(("option", "start"), [("reset_to_zero", 0), ("restore_value", 5)])
def test_tuning_leaves_no_trace_in_the_arguments_that_it_is_told_of(option, start):
    kernel, out = kt.from_triton(triton.autotune(CONFIGS, key=[], **{option: ["out_ptr"]})(accumulate)), zeros(101) + 5
    for count in (1, 2):
        kernel[covering](ramp(101), out, 101)
        assert torch.equal(out, start + count * ramp(101))


def test_hooks_see_the_arguments_and_the_config():
    calls = []
    configs = [
        triton.Config(c.kwargs, num_warps=1, pre_hook=lambda named: named["out_ptr"].fill_(named["n"])) for c in CONFIGS
    ]
    hooks = {
        "pre_hook": lambda named, reset_only=False: calls.append("reset" if reset_only else named["BLOCK"]),
        "post_hook": lambda named, exception: calls.append(-named["BLOCK"]),
    }
    kernel, out = kt.from_triton(triton.autotune(configs, key=[], **hooks)(accumulate)), zeros(101)
    for _ in range(2):
        kernel[covering](ramp(101), out, 101)
        assert torch.equal(out, 101 + ramp(101))
    assert calls.pop() == "reset" and calls[::2] == [-each for each in calls[1::2]]
    assert set(calls[::2]) == ({64, 128} if DEVICE == "cuda" else set())
    launch = kernel.bind(covering, ramp(101), out, 101)
    for _ in range(2):
        launch()
    kernel.emit(ramp(101), out, 101)
    assert torch.equal(out, 101 + ramp(101))


def test_configs_are_pruned_and_those_that_do_not_compile_are_skipped(capsys):
    configs = [triton.Config({"BLOCK": size}, num_warps=1) for size in (16, 32, 64, 128, 256)]
    pruning = {
        "early_config_prune": lambda configs, named, **keywords: [c for c in configs if c.kwargs["BLOCK"] > named["n"]],
        "perf_model": lambda BLOCK, **others: BLOCK,
        "top_k": 2,
    }
    tuned = triton.autotune(configs, key=["n"], prune_configs_by=pruning, restore_value=["out_ptr"])(accumulate)
    kernel, out = kt.from_triton(tuned), zeros(21)
    assert "BLOCK = 64;" in kernel.emit(ramp(21), out, 21)
    kernel[covering](ramp(21), out, 21)
    assert torch.equal(out, ramp(21)) and kernel.best_config is tuned.best_config is configs[2]
    assert "skipped BLOCK: 32" in capsys.readouterr().err
    with pytest.raises(kt.TileStaticAssertionError):
        kernel[covering](ramp(5), zeros(5), 5)


def test_the_decorators_nest_in_any_order():
    whole = triton.heuristics({"IS_WHOLE": lambda named: named["n"] % named["BLOCK"] == 0})
    counted = triton.heuristics({"n": lambda named: named["x_ptr"].numel()})
    tuned = triton.autotune(CONFIGS, key=["n"], restore_value=["out_ptr"])
    kernel = kt.from_triton(counted(tuned(whole(accumulate))))
    for n in (256, 101):
        out = zeros(300)
        kernel[covering](ramp(n), out)
        kernel.bind(covering, ramp(n), out)()
        assert torch.equal(out[:n], 2 * ramp(n)) and not out[n:].any()
        assert f"IS_WHOLE={n == 256}" in kernel.emit(ramp(n), out)


@kt.from_triton
@triton.jit
def idle():
    pass


def test_a_kernel_is_pickled_by_its_name():
    assert pickle.loads(pickle.dumps(idle)) is idle
    with pytest.raises(kt.CallError, match="only by its name"):
        pickle.dumps(kt.from_triton(add))


def test_a_heuristic_may_choose_an_option():
    kernel = kt.from_triton(triton.heuristics({"num_warps": lambda named: named["n"] // 8})(add))
    assert kernel._variant((ramp(64), zeros(64), 64), {}, 90)[1].num_worker_warps == 8


@pytest.mark.gpu
def test_the_config_with_the_least_time_wins(monkeypatch):
    times_us, last = {64: 30.0, 128: 10.0, 256: 20.0}, {}
    monkeypatch.setattr(Driver, "elapsed_us", lambda self, start, end: times_us[last["BLOCK"]])
    configs = [triton.Config({"BLOCK": size}, num_warps=1, pre_hook=last.update) for size in times_us]
    kernel = kt.from_triton(triton.autotune(configs, key=["n"])(add))
    kernel[covering](ramp(1001), out := zeros(1001), 1001)
    assert kernel.best_config is configs[1] and torch.equal(out, ramp(1001) + 1)


@pytest.mark.gpu
def test_a_winner_that_is_kept_on_disk_is_not_timed_again():
    runs, counts = [], []
    for _ in range(2):
        tuned = triton.autotune(
            CONFIGS, key=["n"], cache_results=True, post_hook=lambda named, exception: runs.append(1)
        )
        kt.from_triton(tuned(add))[covering](ramp(77), zeros(77), 77)
        counts.append(len(runs))
    assert counts[0] == counts[1] > 0
