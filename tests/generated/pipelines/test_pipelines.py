"""Generated loops of products give the model's results on every tier.

By default a few fixed ones run. `KT_PIPELINES=500` runs the first 500, and `KT_PIPELINES=123:124` just one.
"""

import os

import pytest

from generated.pipelines.programs import launches
from kt.transpiler.mma import producers
from kt.transpiler.planner import loads

SEEDS = range(*map(int, os.environ.get("KT_PIPELINES", "5").split(":")))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_pipeline(arch, seed, tmp_path, monkeypatch):
    if seed % 4 == 3:  # the CPU then looks for races too
        monkeypatch.setenv("KT_CHECK", "1")
    if seed % 5 >= 3:  # as if its operands did not fit in shared memory
        fits = loads.could_fit
        monkeypatch.setattr(loads, "could_fit", lambda *a, **k: k["shares"] and seed % 5 == 3 and fits(*a, **k))
    monkeypatch.setattr(producers, "_LEAST_OPERAND_BYTES", 0)  # these tiles are small, to be quick
    for program, expected in launches(f"{seed} {arch}"):
        try:
            program.check(tmp_path, expected)
        except Exception as fault:
            raise AssertionError(f"this program fails:\n{program.shrunk(tmp_path, fault)!r}") from fault
