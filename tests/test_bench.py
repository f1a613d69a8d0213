"""The benchmark's own logic, on tiny problems and with a pretended clock."""

import dataclasses
import functools
import json
import os
import re
import shutil
import subprocess
import sys
import time
from unittest import mock

import pytest

from bench import __main__ as command
from bench import chart, llm_suite, memory_suite, publish, report, suite, tables, turns
from bench.candidates import KT, KT_MMA_SYNC, Candidate, hint_combinations, kt_candidates
from bench.figures import UnfitRun, figures_of, to_json
from bench.results import Result, Variant, geometric_means
from bench.trials import run_trials
from support import ROOT, needs_nvrtc

TINY = [
    suite.add(12),
    suite.transpose(192),
    suite.softmax(5, 1000, "bfloat16"),
    suite.rms_norm(3, 512),
    suite.swiglu(3, 1504),
    suite.matmul(200, 264, 136),
    suite.attention(1, 256, causal=True, d=64),
    suite.linear(200, 264, 136),
    suite.fp8_matmul(200, 264, 272),
    suite.grouped_matmul(3, 512, 136, 128),
    suite.gqa(2, 4, 2, 200),
    suite.tf32_matmul(200, 264, 136, transposed=False),
    suite.int8_weights(200, 264, 144, transposed=True),
    llm_suite.packed_attention(1, 2, 136, d=64),
    llm_suite.attention_backward(1, 200, d=64),
    llm_suite.delta_rule(1, 192, d=64),
    llm_suite.decode(2, 208, 16, [(64, 2)], heads=8, kv_heads=2),
    llm_suite.int4_weights(16, 128, 256, [(16, 64, 128, 1)]),
    llm_suite.few_rows(1, 136, 512),
    llm_suite.fp8_blocks(200, 256, 256),
    llm_suite.conv3x3(2, 7, 9, 64, 72),
    llm_suite.wide_matmul(70, 90, 40, "float64", [(64, 64, 16)]),
    memory_suite.whole_row_softmax(5, 100),
    memory_suite.persistent_rms_norm(18, 256),
    memory_suite.swap_halves(8),
    memory_suite.layer_norm(5, 768, [4]),
    memory_suite.rms_backward(9, 512),
    memory_suite.adamw([3, 1, 2]),
    memory_suite.sample(2, 5000),
    memory_suite.route(6, 64),
    suite.saxpy(10),
    suite.histogram(12, blocks=4),
    suite.stencil(20, 70),
    suite.nbody(300),
    suite.convolution(20, 70),
    suite.sgemm(70, 90, 40),
    suite.spmv(300, 5),
    suite.jacobi(20, 70),
    suite.neighbours(4, per_cell=5),
]


def measured(problem, make_candidates, known=None):
    torch = pytest.importorskip("torch")
    from bench.measure import measure
    from bench.reference import make_arrays

    def timer(call):
        call()
        return 1.0

    arrays = make_arrays(problem, "cuda" if torch.cuda.is_available() and os.getenv("KT_BACKEND") != "cpu" else "cpu")
    return measure(problem, arrays, make_candidates(arrays), timer, 1, known or {})


def test_the_tiny_problems_cover_every_kind():
    assert {problem.kind for problem in TINY} == {problem.kind for problem in suite.PROBLEMS}


@needs_nvrtc
@pytest.mark.parametrize("problem", TINY, ids=lambda problem: problem.kind)
def test_kt_solves(problem):
    result = measured(problem, lambda arrays: list(kt_candidates(problem, arrays, [{}], num_sms=3))[:1])
    [variant] = result.variants
    assert variant.fault == ""
    assert variant.build["registers"] > 0
    assert bool(variant.build["tiers"]) == (problem.group not in ("memory", "rows", "norms", "steps", "threads"))
    assert "regs" in report.summary_lines([result])[0]


@needs_nvrtc
def test_the_hand_written_kernels_compile():
    from bench.hand_written import build

    assert build(90).cubin.startswith(b"\x7fELF")


def test_faults_are_reported_and_do_not_stop_the_run():
    def candidates(arrays):
        x, y, out = arrays
        return [
            Candidate(KT, "raises", lambda: 1 / 0),
            Candidate(KT, "wrong", lambda: x - y),
            Candidate(KT, "right", lambda: out.copy_(x + y)),
            Candidate(KT, "writes nothing", lambda: None),
            Candidate(KT, "crashed", lambda: x + y),
        ]

    result = measured(suite.add(8), candidates, {(KT, "crashed"): "crashed its process"})
    assert [v.fault.split(":")[0] for v in result.variants] == [
        *["ZeroDivisionError", "wrong", ""],
        *["wrong", "crashed its process"],
    ]
    assert result.best()[KT].variant == "right"
    assert sum(line.startswith("FAILED") for line in report.fault_lines([result])) == 4


def test_every_output_is_checked_and_integers_exactly():
    def candidates(arrays):
        from bench.reference import routed

        weights, experts, counts = routed(arrays[0], 8)
        return [
            Candidate(KT, "right", lambda: (weights, experts, counts)),
            Candidate(KT, "miscounts", lambda: (weights, experts, counts + (counts.cumsum(0) == counts.sum()))),
            Candidate(KT, "leaves one out", lambda: (weights, experts)),
            Candidate("copy", "", lambda: arrays[0].clone(), expected=arrays[0]),
        ]

    result = measured(memory_suite.route(6, 64), candidates)
    assert [v.fault.split(":")[0] for v in result.variants] == ["", "wrong", "ValueError", ""]


def result_of(group, *times):
    return Result("problem", group, "TFLOP/s", 1.0, [Variant(side, "", rounds_ms=[ms]) for side, ms in times])


def test_ratios_compare_the_best_of_each_side():
    result = result_of("memory", (KT, 4.0), (KT, 2.0), ("torch", 3.0), ("triton", 5.0), ("triton", 1.0))
    assert result.ratios() == {"kt/torch": 1.5, "kt/triton": 0.5, "kt/best": 0.5}
    result = result_of("attention", (KT, 1.0), (KT_MMA_SYNC, 4.0), ("flash", 2.0))
    assert result.ratios() == {"kt/flash": 2.0, "mma.sync/flash": 0.5}


def test_a_failed_problem_leaves_no_geometric_mean():
    results = [result_of("matmul", (KT, 1.0), ("cublas", ms)) for ms in (2.0, 8.0)]
    assert geometric_means(results) == {"matmul": {"kt/cublas": pytest.approx(4.0)}}
    assert report.summary_lines(results)[-1].split() == ["geometric", "mean", "of", "2", "4.000"]
    results.append(result_of("matmul", ("cublas", 1.0)))
    assert geometric_means(results) == {}
    assert report.summary_lines(results)[-1].split() == ["problem", "-", "1000", "-"]


def test_hints_are_swept_in_every_combination():
    assert hint_combinations([]) == [{}]
    assert hint_combinations(["occupancy=default,2", "max_tier=mma.sync"]) == [
        {"max_tier": "mma.sync"},
        {"occupancy": 2, "max_tier": "mma.sync"},
    ]


def trial(task):
    if task == "crash":
        os._exit(1)
    if task == "hang":
        time.sleep(600)
    return ("", True) if task == "fine" else (task, False)


def test_trials_outlive_crashes_and_hangs():
    faults = run_trials(trial, ["crash", "fine", "hang", "sticky", "fine"], jobs=2, timeout_seconds=2)
    assert faults == ["crashed its process", "", "did not finish in time", "sticky", ""]


def task(number):
    time.sleep(0.5 / number)
    finished = time.time()
    return lambda: (number, finished, time.time())


def test_nothing_is_measured_until_all_is_prepared():
    with turns.prepared([functools.partial(task, number) for number in (1, 0, 100, 200)], jobs=2) as measurements:
        with pytest.raises(ZeroDivisionError):
            measurements.pop(1)()
        numbers, prepared, started = zip(*(measure() for measure in reversed(measurements)))
    assert numbers == (200, 100, 1)
    assert max(prepared) <= min(started)


@pytest.fixture
def tiny_operators(monkeypatch):
    """The cases of rows and of selection run on the CPU. The other modules' timers need a GPU, and are pretended."""
    torch = pytest.importorskip("torch")
    from bench import llama, ops_attention, ops_matmul, ops_rows, ops_selection

    def pretend(module, name, function):
        monkeypatch.setattr(module, name, mock.create_autospec(getattr(module, name), side_effect=function))

    pretend(ops_matmul, "draw", lambda *_: [(1, 8, 16), (2, 3, 8)])
    pretend(ops_matmul, "operands", lambda *_: [torch.ones(2, 8), torch.ones(8, 8)])
    pretend(ops_matmul, "measure", lambda shape, *_: {"ratio": shape[0] ** 2.0})
    pretend(ops_attention, "measure", lambda case, _: {"forward": (1, 4**case.causal), "backward": (2, 1)})
    pretend(llama, "prepare", lambda _: (None, None))
    pretend(llama, "timed", lambda *_: lambda: 2.0)
    first = next(ops_rows.cases(256))
    pretend(ops_rows, "cases", lambda: [first])
    pretend(ops_rows, "random", lambda *shape: torch.randn(shape))
    pretend(ops_rows, "gpu_ms", lambda _: 1.0)
    pretend(ops_selection, "cases", lambda: [ops_selection.Case("sum", (100,), torch.float32, (0,))])
    pretend(ops_selection, "make", lambda case: torch.randn(case.shape))


@needs_nvrtc
def test_the_operators_fill_their_tables(tiny_operators):
    run = command.Run(command._parser().parse_args(["--jobs", "0"]))
    parts = [name for name, part in command.PARTS.items() if not part.time]
    run.time_operators(parts)
    assert not run.failed
    figures = figures_of(run.figures | {"machine": "A GPU"})
    assert sorted(figures) == sorted(parts)
    page = tables.rewritten(read("docs/ops-performance.md"), figures)
    assert "|  |" not in page
    for row in [
        "| Aligned | 2 | 2.00 | 1.00 | 4.00 | 1.00 | 1.00 |",
        "| Unaligned | 1 | 4.00 | 4.00 | 4.00 |",
        "| 128, forward | 12 | 2.00 | 1.00 | 4.00 |",
        "| 256, backward | 12 | 0.50 | 0.50 | 0.50 |",
        "| softmax, backward | 1 | 1.00 | 1.00 | 1.00 | 1.50 | 1.50 |",
        "| sum | 1 | 1.00 | 1.00 | 1.00 |",
        "| 2.00 ms | 2.00 ms | 1.00 |",
    ]:
        assert row in page


def test_an_unknown_pattern_is_refused():
    done = subprocess.run([sys.executable, "-m", "bench", "nope"], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 2
    assert "nothing matches 'nope'" in done.stderr


def test_a_part_that_fails_does_not_cost_the_others(tmp_path, monkeypatch, capsys):
    rows = [{"name": "1", "kt_s": 0.5}]
    monkeypatch.setattr(command.nvrtc, "version", lambda: "13.0")
    monkeypatch.setattr(command, "compile_times", lambda *_: 1 / 0)
    monkeypatch.setattr(command.scaling, "rows", lambda: rows)
    assert command.main(["host", "--json", str(tmp_path / "run.json")]) == 1
    assert "ZeroDivisionError" in capsys.readouterr().err
    [(name, section)] = figures_of(json.loads((tmp_path / "run.json").read_text())).items()
    assert (name, section["rows"]) == ("scaling", rows)


def read(name, root=ROOT):
    return (root / name).read_text(encoding="utf-8")


def test_the_manual_agrees_with_the_published_figures():
    figures = json.loads(read(publish.FIGURES))
    assert read(publish.FIGURES) == to_json(figures)
    for page in publish.PAGES:
        assert read(page) == tables.rewritten(read(page), figures), "run `python -m bench.publish`"
    shown = [marked[2] for page in publish.PAGES for marked in tables.MARKED.finditer(read(page))]
    assert sorted(shown) == sorted([*tables.TABLES, "headline", "machines"])

    names, speeds, _ = zip(*chart.speeds(figures))
    labels = "|".join(re.findall(r">([^<]*)</text>", read(publish.CHART)))
    assert "|".join([*names, *(f"{speed:.2f}" for speed in speeds)]) in labels


def test_every_measurement_has_a_table():
    assert set(tables.TABLES) == {problem.group for problem in suite.PROBLEMS} | {
        *command.PARTS,
        "lists",
        "triton-launch",
    }


def run_of(group, *times):
    """The JSON of a run in which every problem of a group took these milliseconds."""
    results = [dataclasses.replace(result_of(group, *times), name=p.name) for p in suite.PROBLEMS if p.group == group]
    return {"machine": "A GPU, PyTorch", "rounds": 7, "problems": [dataclasses.asdict(result) for result in results]}


def test_publishing_replaces_only_what_the_run_measured(tmp_path):
    (tmp_path / "docs").mkdir()
    for name in (publish.FIGURES, *publish.PAGES):
        shutil.copy(ROOT / name, tmp_path / name)
    publish.publish(figures_of(run_of("memory", (KT, 0.5), ("torch", 2.0), ("triton", 1.5))), tmp_path)

    assert "| 3.00x the faster of Triton and PyTorch | A GPU |" in read("README.md", tmp_path)
    old, new = (
        {marked[2]: marked[0] for marked in tables.MARKED.finditer(read("docs/performance.md", root))}
        for root in (ROOT, tmp_path)
    )
    assert {name for name in old if old[name] != new[name]} == {"memory", "machines"}
    assert "| add 2^27 | 2,000 TFLOP/s | 4.00 | 3.00 |" in new["memory"]
    assert "| **Geometric mean** |  | **4.00** | **3.00** |" in new["memory"]
    assert "| A GPU, PyTorch; 7 rounds | memory-bound kernels |" in new["machines"]


def test_launches_with_lists_have_their_own_table():
    names = "kt, lists of {}", "kt, lists of {}, new pointers", "torch._foreach_copy_, {}"
    times = {name.format(count): count + i for i, name in enumerate(names) for count in (4, 148)}
    figures = figures_of({"machine": "A GPU", "launch_microseconds": times | {"triton": 20}})
    assert "| 148 | 148 µs | 149 µs | 150 µs |" in tables.rewritten("<!-- figures: lists -->\n<!-- end -->", figures)


@pytest.mark.parametrize(
    "spoil, reason",
    [
        (lambda run: run.update(is_trial=True), "--quick"),
        (lambda run: run["problems"].pop(0), "without matmul 4096x4096x4096"),
        (lambda run: run["problems"][0]["variants"][0].update(fault="wrong"), "kt failed on matmul"),
        (lambda run: run["problems"][0]["variants"][1].update(fault="wrong"), "cublas failed on matmul"),
        (dict.clear, "no figures"),
    ],
    ids=["quick", "partial", "fault", "no peer", "empty"],
)
def test_a_run_that_would_mislead_is_not_published(spoil, reason):
    run = run_of("matmul", (KT, 1.0), ("cublas", 2.0))
    assert figures_of(run)["matmul"]["rows"][0]["kt/cublas"] == 2
    spoil(run)
    with pytest.raises(UnfitRun, match=reason):
        figures_of(run)
