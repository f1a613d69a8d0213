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


def test_every_kernel_gives_tritons_results():
    from bench.liger_cases import CASES
    from bench.liger_runs import Run, defined_kernels, keep_configurations, name_of, on, watching

    keep_configurations(1)
    errors, launched = {}, set()
    for name, case in CASES.items():
        run = Run(case, TOKENS, "cuda")
        errors[name] = run.error()
        with on("kt"), watching(lambda kernel, launch: (launched.add(kernel), launch())):
            run.prepared()()
    assert not {name: error for name, error in errors.items() if error > CASES[name].tolerance}
    assert launched == set(map(name_of, defined_kernels()))


@pytest.mark.skipif(not importlib.util.find_spec("transformers"), reason="needs Transformers")
def test_a_patched_llama_trains_with_the_same_losses(tmp_path):
    script = Path(__file__).with_name("liger_llama.py")
    on_triton = subprocess.run([sys.executable, script], stdout=subprocess.PIPE, text=True, check=True).stdout
    expected = list(map(float, on_triton.split()))
    assert list(map(float, printed(script, TRITON_CACHE_DIR=str(tmp_path)))) == pytest.approx(expected, rel=1e-4)
    assert expected[-1] < expected[0] - 1
    assert not list(tmp_path.rglob("*.cubin")), "Triton compiled a kernel"
