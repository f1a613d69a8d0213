"""Liger-Kernel's operators, and a model that uses them, on kt beside Triton."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

from triton_kernels.test_run import printed

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not importlib.util.find_spec("liger_kernel"), reason="needs Liger-Kernel"),
]
TOKENS = 1024  # the fewest for which Liger picks each of its kernels
PARTS = 8  # each takes half a minute to compile


@pytest.mark.parametrize("part", range(PARTS))
def test_the_operators_give_tritons_results(part):
    """The benchmark also checks that the cases launch every kernel."""
    from bench.liger_cases import CASES
    from bench.liger_runs import Run, keep_configurations

    keep_configurations(1)
    errors = {name: Run(CASES[name], TOKENS, "cuda").error() for name in list(CASES)[part::PARTS]}
    assert not {name: error for name, error in errors.items() if error > CASES[name].tolerance}


@pytest.mark.skipif(not importlib.util.find_spec("transformers"), reason="needs Transformers")
def test_a_patched_llama_trains_with_the_same_losses(tmp_path):
    script = Path(__file__).with_name("liger_llama.py")
    on_triton = subprocess.run([sys.executable, script], stdout=subprocess.PIPE, text=True, check=True).stdout
    expected = list(map(float, on_triton.split()))
    assert list(map(float, printed(script, TRITON_CACHE_DIR=str(tmp_path)))) == pytest.approx(expected, rel=1e-4)
    assert expected[-1] < expected[0] - 1
    assert not list(tmp_path.rglob("*.cubin")), "Triton compiled a kernel"
