"""Start a small project: a kernel, and a test that passes at once."""

from __future__ import annotations

import argparse
import contextlib
import importlib.util
import keyword
import re
import shlex
from pathlib import Path

from kt._core.errors import Error
from kt.cli import output
from kt.cli.status import UsageError

SUMMARY = "start a project"

_TEMPLATES = Path(__file__).with_name("project")
_FILES = {
    "README.md": "README.md.j2",
    "pyproject.toml": "pyproject.toml.j2",
    ".gitignore": "gitignore.j2",
    "{package}/__init__.py": "init.py.j2",
    "{package}/kernels.py": "kernels.py.j2",
    "tests/test_kernels.py": "test_kernels.py.j2",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    help = "a new or empty folder, which names the package"
    parser.add_argument("directory", type=output.path_of, metavar="DIR", help=help)


def _package_name(directory: Path) -> str:
    """Return a name that can be imported, and that hides no other module."""
    name = re.sub(r"[^a-z0-9]+", "_", directory.resolve().name.lower()).strip("_")
    if name.isidentifier() and not keyword.iskeyword(name) and name != "tests":
        found = importlib.util.find_spec(name)
        if found is None or found.origin is None:
            return name
    return f"kernels_{name or 'project'}"


def run(options: argparse.Namespace) -> None:
    import jinja2

    directory: Path = options.directory
    try:
        if directory.exists() and (not directory.is_dir() or any(p.name != ".git" for p in directory.iterdir())):
            raise UsageError(f"{directory} exists, and is not an empty folder", help="choose another name")
    except OSError as error:
        raise Error(f"cannot read {directory}: {error.strerror}") from None
    package = _package_name(directory)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES), undefined=jinja2.StrictUndefined, keep_trailing_newline=True
    )
    texts = {
        directory / path.format(package=package): environment.get_template(template).render(package=package)
        for path, template in _FILES.items()
    }
    try:
        output.write_files(texts)
    except BaseException:
        for folder in {path.parent for path in texts} - {directory}:  # or a second attempt would be refused
            with contextlib.suppress(OSError):
                folder.rmdir()
        raise
    print(f"Created the package `{package}` in {directory}. To test it:\n\n  cd {shlex.quote(str(directory))}")
    print("  pip install pytest\n" * (importlib.util.find_spec("pytest") is None) + "  python -m pytest")
