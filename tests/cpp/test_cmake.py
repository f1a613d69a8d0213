"""find_package(kt), through examples/cpp_project."""

import shutil
import sys

import pytest

from cpp.tools import needs_cmake, needs_nvcc, run
from support import ROOT

pytestmark = [needs_nvcc, needs_cmake]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A built copy of the example, in which the kernels' file imports a module."""
    folder = tmp_path_factory.mktemp("cmake") / "my project"
    shutil.copytree(ROOT / "examples/cpp_project", folder)
    (folder / "sizes.py").write_text("TILE = 256\n")
    kernels = folder / "kernels.py"
    kernels.write_text(
        kernels.read_text().replace("import kt\n", "import kt, sizes\n").replace("= 256", "= sizes.TILE")
    )
    kt = [sys.executable, "-m", "kt"]
    options = [f"-Dkt_DIR={run(*kt, 'export', '--cmake-dir').strip()}", f"-DKT_COMMAND={';'.join(kt)}"]
    run("cmake", "-S", folder, "-B", folder / "build", *options)
    assert "warning" not in run("cmake", "--build", folder / "build", "--parallel")
    return folder


def test_the_example_links_without_the_driver(project):
    assert "libcuda.so" not in run("ldd", project / "build/scorer")


@pytest.mark.gpu
def test_the_example_runs(project):
    assert run(project / "build/scorer") == "300 of 300 scores are right\n"


def test_editing_an_imported_module_exports_again(project):
    header = project / "build/kt/scorer/score/score.h"
    assert "TILE = 256;" in header.read_text()
    (project / "sizes.py").write_text("TILE = 1024\n")
    assert "Exporting kernels.py:score" in run("cmake", "--build", project / "build", "--parallel")
    assert "TILE = 1024;" in header.read_text()
