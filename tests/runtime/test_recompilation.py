"""A kernel is compiled again when, and only when, something that it was made from has changed."""

import dataclasses
import types

import numpy as np
import pytest
from sample_kernels import fresh

import kt
from kt._launch import variants
from kt.runtime.build import binaries
from kt.runtime.cuda import nvrtc

SCALE = 2
TABLE = {"row": [1, 2]}


def result(kernel, *arguments):
    out = np.zeros(4, np.int32)
    kernel[1](out, *arguments)
    return int(out[0])


def put(out, value):
    kt.store(out, (0,), kt.zeros((4,), kt.int32) + value)


def one(plus=0):
    return 1 + plus


def doubled(plus):
    return 2 * plus


def two():
    return 2


def test_a_rebound_global_gives_the_new_value_and_the_old_one_stays_cached(transpiled, monkeypatch):
    @kt.transpile
    def kernel(out):
        put(out, SCALE)

    for value in (2, 2, 3, 3, 2):
        monkeypatch.setitem(globals(), "SCALE", value)
        assert result(kernel) == value
    assert len(transpiled) == 2


def test_attributes_items_defaults_cells_and_code_are_all_watched(monkeypatch):
    config, helpers, offset = types.SimpleNamespace(bias=10), [one], 100

    @kt.transpile
    def kernel(out):
        put(out, config.bias + TABLE["row"][-1] + helpers[0]() + offset)

    assert result(kernel) == result(kernel) == 113
    config.bias = 20
    assert result(kernel) == 123
    monkeypatch.setitem(TABLE, "row", [1, 2])
    assert result(kernel) == 123
    TABLE["row"].append(3)
    assert result(kernel) == 124
    monkeypatch.setattr(one, "__defaults__", (4,))
    assert result(kernel) == 128
    monkeypatch.setattr(one, "__code__", doubled.__code__)
    assert result(kernel) == 131
    helpers[0] = two
    assert result(kernel) == 125
    offset = 200
    assert result(kernel) == 225


def test_closures_with_the_same_text_are_separate(transpiled):
    def make(value):
        @kt.transpile
        def kernel(out):
            put(out, value)

        return kernel

    assert [result(make(value)) for value in (2, 3, 2, 3)] == [2, 3, 2, 3] and len(transpiled) == 2


def test_two_names_for_one_object_are_not_confused_with_two_objects():
    first = second = types.SimpleNamespace(value=1)

    @kt.transpile
    def kernel(out):
        put(out, first.value * 10 + second.value)

    assert result(kernel) == 11
    second = types.SimpleNamespace(value=2)
    assert result(kernel) == result(fresh(kernel)) == 12


def test_a_property_that_returns_a_new_object_each_time_compiles_once(transpiled):
    class Config:
        base = 1000

        @property
        def derived(self):
            return self.base * 3

    config = Config()

    @kt.transpile
    def kernel(out):
        put(out, config.derived)

    assert [result(kernel) for _ in range(3)] == [3000] * 3 and len(transpiled) == 1
    config.base = 2000
    assert result(kernel) == 6000


def test_functions_and_frozen_dataclasses_are_constants():
    @dataclasses.dataclass(frozen=True)
    class Config:
        bias: int

    @kt.transpile
    def kernel(out, helper: kt.Constant, config: kt.Constant):
        put(out, helper() + config.bias)

    assert [result(kernel, helper, Config(bias)) for helper in (one, two) for bias in (10, 20)] == [11, 21, 12, 22]


@pytest.mark.parametrize("values, count", [((1, 1.0, True), 3), ((0.0, -0.0), 2), ((float("nan"), float("nan")), 1)])
def test_constants_that_compare_equal_are_separate_and_a_nan_is_itself(transpiled, monkeypatch, values, count):
    @kt.transpile
    def kernel(out, value: kt.Constant):
        kt.store(out, 0, value)

    monkeypatch.setattr(binaries, "cubin", lambda *arguments: nvrtc.Output(b"", "", ""))
    for value in values * 2:
        kernel.compile(np.zeros(4), value, arch="sm_90")
    assert len(transpiled) == count


def test_a_constant_that_keeps_changing_is_named_in_a_warning(monkeypatch):
    monkeypatch.setattr(variants, "_SUSPICIOUS_VALUE_COUNT", 3)

    @kt.transpile
    def kernel(out, length: kt.Constant[int]):
        put(out, length)

    with pytest.warns(RuntimeWarning, match="3 values of the Constant `length`") as caught:
        assert [result(kernel, length) for length in range(4)] == [0, 1, 2, 3]
    assert len(caught) == 1


SCRIPT = """
    import sys
    import numpy as np
    import kt
    import helpers

    @kt.transpile
    def kernel(out):
        kt.store(out, (0,), kt.zeros((4,), kt.int32) + helpers.value())

    assert not any(name.startswith(("cuda.", "libcst", "jinja2")) for name in sys.modules)
    out = np.zeros(4, np.int32)
    kernel[kt.cdiv(4, 4)](out)
    print(out[0], "cold" if {"libcst", "jinja2", "filelock", "kt.transpiler.language"} & set(sys.modules) else "warm")
"""


def test_a_warm_start_needs_no_front_end_and_an_edit_needs_no_clearing(run_python, cache_dir, tmp_path, monkeypatch):
    def run(folder, helpers):
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / "helpers.py").write_text(helpers)
        monkeypatch.setenv("PYTHONHASHSEED", str(len(folder)))
        return run_python(SCRIPT, f"{folder}/script.py")

    assert run("here", "K = 2\ndef value():\n    return K\n") == "2 cold"
    assert run("elsewhere", "K = 2\ndef value():\n    return K\n") == "2 warm"
    assert run("here", "K = 3\ndef value():\n    return K\n") == "3 cold"
    assert run("here", "K = 3\ndef value():\n    return K + 1\n") == "4 cold"
