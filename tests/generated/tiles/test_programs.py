"""Generated programs give the model's results.

By default a few fixed ones run. `KT_PROGRAMS=5000` runs that many others, in shards that pytest-xdist can share out;
`KT_PROGRAMS_SEED` repeats such a run.
"""

import math
import os
import random

import hypothesis
import pytest

from generated.tiles.generation import programs

COUNT = int(os.environ.get("KT_PROGRAMS", 40))
SEED = int(os.environ.get("KT_PROGRAMS_SEED", random.getrandbits(32) if "KT_PROGRAMS" in os.environ else 0))
PER_SHARD = 10 if COUNT < 1000 else 50


@pytest.mark.parametrize("shard", range(math.ceil(COUNT / PER_SHARD)))
def test_programs_agree_with_the_model(shard, tmp_path):
    sources, faults = set(), []

    @hypothesis.seed(f"{SEED}/{shard}")
    @hypothesis.settings(
        max_examples=PER_SHARD,
        deadline=None,
        database=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(programs(salt=f"{SEED}/{shard}"))
    def compare(program):
        sources.add(program.source)
        expected = program.expected()
        try:
            program.check(tmp_path, expected)
        except Exception as fault:
            faults.append((program, fault))

    compare()
    for program, fault in faults[:1]:
        smallest = program.shrunk(tmp_path, fault)
        raise AssertionError(f"with KT_PROGRAMS_SEED={SEED}, this program fails:\n{smallest!r}") from fault
    assert len(sources) == PER_SHARD
