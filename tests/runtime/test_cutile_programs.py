"""`kt run` and `kt.cutile.install`: `cuda.tile` resolves to kt."""

import os
import subprocess
import sys

import pytest

from kt import cli

PROGRAM = """\
import importlib.util, multiprocessing, subprocess, sys

import cuda.tile as ct
import cuda.tile.compilation
from cuda.tile._datatype import float32, is_float
from cuda.tile._numeric_semantics import RoundingMode
from cuda.tile._stub import Constant
from cuda.tile.tune import exhaustive_search


@ct.kernel
def fill(out, TILE: Constant[int]): ...


def name():
    return ct.__name__


if __name__ == "__main__":
    import kt

    assert ct is kt and exhaustive_search is kt.tune.exhaustive_search and RoundingMode is kt.RoundingMode
    assert is_float(float32) and isinstance(fill, ct.kernel) and cuda.tile.compilation.__name__ == "kt.compilation"
    assert sys.platform == "darwin" or importlib.util.find_spec("cuda.bindings")
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(name), *sys.argv[1:], flush=True)
    subprocess.run([sys.executable, "-c", "from cuda import tile; print(tile.__name__)"], check=True)
    sys.exit(7)
"""


@pytest.mark.parametrize("target", [["program.py"], ["-m", "program"]])
def test_a_program_and_its_children_get_kt_even_where_cutile_is_installed(tmp_path, target):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "site/cuda/tile").mkdir(parents=True)
    (tmp_path / "site/cuda/tile/__init__.py").write_text("raise SystemExit('the other cuda.tile')")
    path = os.pathsep.join([str(tmp_path / "site"), *sys.path])
    command = [sys.executable, "-m", "kt", "run", *target, "--help", "--", "-m"]
    done = subprocess.run(command, cwd=tmp_path, env={**os.environ, "PYTHONPATH": path}, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (7, "kt --help -- -m\nkt\n"), done.stderr


def test_install_does_the_same_inside_a_program(run_python):
    printed = run_python("""
        import subprocess, sys
        import kt
        kt.cutile.install()
        kt.cutile.install()
        import cuda.tile.tune
        print(cuda.tile is kt, cuda.tile.tune is kt.tune, flush=True)
        subprocess.run([sys.executable, "-c", "import cuda.tile as ct; print(ct.__name__)"])
    """)
    assert printed == "True True\nkt"


def test_programs_can_ask_for_the_architecture(run_python):
    printed = run_python("""
        import os
        import kt
        os.environ["KT_ARCH"] = "sm_120"
        kt.cutile.install()
        from cuda.tile._cext import dev_features_enabled, get_compute_capability
        print(get_compute_capability(), get_compute_capability(device_id=0), dev_features_enabled())
    """)
    assert printed == "(12, 0) (12, 0) False"


@pytest.mark.parametrize("words", [[], ["-m"], ["--arch"], ["absent.py"]])
def test_run_needs_something_to_run(words, capsys):
    assert cli.main(["run", *words]) == 2
    assert "kt run" in capsys.readouterr().err
