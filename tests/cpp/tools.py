"""What the tests of C++ share."""

import shutil
import subprocess

import pytest

from kt import cli

needs_nvcc = pytest.mark.skipif(shutil.which("nvcc") is None, reason="nvcc is not installed")
needs_cmake = pytest.mark.skipif(shutil.which("cmake") is None, reason="CMake is not installed")

STRICT = ["-std=c++17", "-Werror=all-warnings", "-Xcompiler=-Wall,-Wextra,-Werror"]


def run(*command, **options):
    """Run a program that must succeed, and return all that it printed."""
    words = list(map(str, command))
    result = subprocess.run(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
    assert result.returncode == 0, result.stdout
    return result.stdout


def export(selector, folder, *options):
    return cli.main(["export", str(selector), "-o", str(folder), *options])
