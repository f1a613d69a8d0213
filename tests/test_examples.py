"""Every example runs, and passes its own check."""

import runpy

import pytest

from support import ROOT


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_example(path, capsys):
    runpy.run_path(str(path), run_name="__main__")
    assert "matches NumPy" in capsys.readouterr().out
