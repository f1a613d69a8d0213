"""Generated scalar programs give what CPython gives for the same text, as tile kernels and as thread kernels.

By default a few fixed ones run. `KT_SCALAR_PROGRAMS=5000` runs the first 5,000, in packs that pytest-xdist can share
out, and `KT_SCALAR_PROGRAMS=123:124` just one.
"""

import os

import numpy as np
import pytest

from generated.scalars.generation import generate
from generated.scalars.programs import HEAD, MODELS, Inputs, Program, faults
from generated.scalars.shrinking import shrunk

SEEDS = range(*map(int, os.environ.get("KT_SCALAR_PROGRAMS", "16").split(":")))
PER_PACK = 16
PACKS = [SEEDS[first : first + PER_PACK] for first in range(0, len(SEEDS), PER_PACK)]


@pytest.mark.parametrize("seeds", PACKS, ids=lambda seeds: f"{seeds.start}:{seeds.stop}")
def test_programs_agree_with_cpython(seeds, tmp_path):
    programs = {generate(seed): seed for seed in seeds}
    for model in MODELS:
        if found := faults(list(programs), model, tmp_path):
            failing = [programs[fault.program] for fault in found]
            smallest = shrunk(found[0], model, tmp_path)
            pytest.fail(f"as {model} kernels, programs {failing} fail. The first, cut down:\n{smallest}", pytrace=False)


def expected(statement):
    inputs = Inputs((0.1,) * 8, (2**40,) * 8, (100_000, 100_000, 3, 0.1, 0.3, True))
    found = Program(f"{HEAD}    {statement}\n", (inputs,)).expected
    return found and found[0]


@pytest.mark.parametrize(
    "statement",
    [
        "ints[0] = a * b > 0",
        "floats[0] = a * b % 7 * 0.5",
        "ints[0] = ns[0] * ns[1]",
        "ints[0] = ns[0] // (a - b)",
        "floats[0] = p * 3 - q",
        "ints[0] = p * 10 == 1",
        "ints[0] = math.floor(math.sqrt(k * k))",
    ],
)
def test_a_program_with_no_one_right_answer_is_discarded(statement):
    assert expected(statement) is None


@pytest.mark.parametrize("statement", ["ints[0] = a * b % 7", "ints[0] = a * b < ns[0]", "ints[0] = int(1 // p)"])
def test_other_programs_are_kept(statement):
    assert expected(statement).ints[0] != 0


def test_the_tolerance_passes_last_bits_and_catches_float32():
    wanted = expected("floats[0] = math.sin(p * q) + xs[0]")
    assert not wanted.differences(wanted.floats * (1 + 2**-52), wanted.ints)
    assert wanted.differences(wanted.floats * (1 + 2e-12), wanted.ints)
    assert wanted.differences(np.float64(np.float32(wanted.floats)), wanted.ints)
