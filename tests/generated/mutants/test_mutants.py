"""Every mutant of a real kernel compiles, or is refused by a `kt.Error` that underlines a line.

For a long run, which needs no GPU, give the number of mutants. As many one-line misuses go with them.

    KT_FUZZ=20000 pytest tests/fuzz -n 16

`KT_FUZZ=20000:40000` gives the next ones, and `KT_FUZZ=123:124` just one. NVRTC builds one in `KT_FUZZ_BUILD` (20)
of those that are accepted.
"""

import importlib.util
import os
import traceback

import pytest

from generated.mutants.corpus import KERNELS, original
from generated.mutants.misuses import misuse
from generated.mutants.mutations import mutant
from generated.mutants.outcomes import is_accepted

SEEDS = range(*map(int, os.environ.get("KT_FUZZ", "300").split(":")))
BUILD_EVERY = int(os.environ.get("KT_FUZZ_BUILD", "20"))
HAS_NVRTC = importlib.util.find_spec("cuda") is not None
BATCH = 50


@pytest.mark.parametrize("selector", KERNELS)
def test_the_original_compiles(selector):
    assert is_accepted(original(selector), build=False)


@pytest.mark.parametrize("first", SEEDS[::BATCH])
@pytest.mark.parametrize("make", [mutant, misuse])
def test_mutants(make, first):
    faults = []
    for seed in range(first, min(first + BATCH, SEEDS.stop)):
        case = make(seed)
        try:
            is_accepted(case, build=HAS_NVRTC and seed % BUILD_EVERY == 0)
        except Exception:
            faults.append(f"# {make.__name__} {seed}\n{case}\n{traceback.format_exc(limit=-6)}")
    if faults:
        pytest.fail("\n".join(faults), pytrace=False)
