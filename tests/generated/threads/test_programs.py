"""Generated thread kernels give the model's results.

By default a few fixed ones run. `KT_THREAD_PROGRAMS=500` runs the first 500, and `KT_THREAD_PROGRAMS=123:124` just one.
"""

import os

import pytest

from generated.threads.programs import generate

SEEDS = range(*map(int, os.environ.get("KT_THREAD_PROGRAMS", "1:3").split(":")))


@pytest.fixture
def nvrtc_is_strict():
    """Arithmetic on constants at the ends of their dtypes rightly draws warnings."""
    return False


@pytest.mark.parametrize("seed", SEEDS)
def test_a_program_agrees_with_the_model(seed, tmp_path):
    program = generate(seed)
    expected = program.expected()
    try:
        program.check(tmp_path, expected)
    except Exception as fault:
        raise AssertionError(f"this program fails:\n{program.shrunk(tmp_path, fault)!r}") from fault
