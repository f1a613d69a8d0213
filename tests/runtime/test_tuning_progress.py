"""The bar that shows how far tuning has come."""

import pytest

SEARCH = """
import multiprocessing, sys, threading
import numpy as np
import kt

@kt.transpile
def fill(out, N: kt.Constant[int]):
    kt.store(out, (0,), kt.zeros((N,), kt.int32))

def search(**options):
    kt.tune.exhaustive_search([4, 8], None, lambda n: 1, fill, lambda n: (np.zeros(8, np.int32), n), **options)
"""
ON_A_TERMINAL = """
import io

class Stream(io.StringIO):
    def isatty(self):
        return {terminal}

sys.stderr = Stream()
search(quiet={quiet})
print("compiling `fill`" in sys.stderr.getvalue(), "0/2" in sys.stderr.getvalue(), "tqdm" in sys.modules)
sys.stderr = sys.__stderr__
assert multiprocessing.get_start_method(allow_none=True) is None
assert not any(type(each).__module__.startswith("tqdm") for each in threading.enumerate())
"""


@pytest.mark.parametrize(("terminal", "quiet"), [(True, False), (True, True), (False, False)])
def test_only_a_terminal_gets_a_bar_and_nothing_of_it_stays(terminal, quiet, run_python):
    shown = terminal and not quiet
    assert run_python(SEARCH + ON_A_TERMINAL.format(terminal=terminal, quiet=quiet)) == f"{shown} {shown} {shown}"


def test_a_notebook_without_widgets_gets_a_bar_and_no_warning():
    pytest.importorskip("ipykernel")
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    cell = nbformat.v4.new_code_cell(f"{SEARCH}\nsys.modules['ipywidgets'] = None\nsearch()")
    nbclient.NotebookClient(nbformat.v4.new_notebook(cells=[cell]), timeout=300).execute()
    printed = "".join(output.text for output in cell.outputs)
    assert "kt: compiling `fill`" in printed and "0/2" in printed and "Warning" not in printed
