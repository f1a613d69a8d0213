"""Every cuTile program runs under `kt run`, and passes its own check against PyTorch."""

import importlib.util
import subprocess
import sys

import pytest

from support import ROOT

PROGRAMS = [path for path in sorted(ROOT.glob("examples/cutile/*.py")) if path.stem != "common"]
# One process runs them all, since importing PyTorch takes longer than most of them do.
RUN_ALL = """\
import runpy, sys, traceback
sys.path.insert(0, sys.argv[1])
for name in sys.argv[2:]:
    print("\\f" + name)
    try:
        runpy.run_module(name, run_name="__main__")
    except Exception:
        traceback.print_exc(file=sys.stdout)
"""


@pytest.mark.skipif(importlib.util.find_spec("torch") is None, reason="PyTorch is not installed")
@pytest.mark.parametrize("paths", [PROGRAMS[k::3] for k in range(3)], ids=lambda ps: "+".join(p.stem for p in ps))
def test_programs(paths, tmp_path):
    (tmp_path / "run_all.py").write_text(RUN_ALL)
    names = [path.stem for path in paths]
    command = [sys.executable, "-m", "kt", "run", tmp_path / "run_all.py", paths[0].parent, *names]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    reports = [report.splitlines() for report in done.stdout.split("\f")[1:]]
    assert [name for name, *_ in reports] == names
    for name, *lines in reports:
        assert lines and all("matches PyTorch" in line for line in lines), "\n".join([name, *lines])
