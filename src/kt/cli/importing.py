"""Imports the user's file, and reports its failures without a traceback."""

from __future__ import annotations

import codecs
import contextlib
import os
import sys
import traceback
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from kt._core.errors import Error, Location, TileError
from kt.cli.status import UsageError
from kt.runtime.line_map import locate

_NOT_PYTHON = {
    ".ipynb": "put the kernel in a .py file, or call its `emit` in the notebook",
    ".cu": "to launch its kernels from Python, see kt.load_cuda",
}


def _package_of(path: Path) -> tuple[Path, str]:
    """Return the folder from which the file's package is imported, and that package's name."""
    root = path.parent
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root = root.parent
    return root, ".".join(path.parent.relative_to(root).parts)


def _place_of(error: BaseException, path: Path) -> Location | None:
    """Return the line of a syntax error, or else the line of the file that led to the error."""
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        filename, line, column = error.filename, error.lineno, max(0, (error.offset or 1) - 1)
        return Location(filename, line, column, column + 1, locate(filename, line).text)
    lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == str(path)]
    return locate(str(path), lines[-1]) if lines else None


def _import_failure(error: BaseException, path: Path) -> TileError:
    place = _place_of(error, path)
    if isinstance(error, Error):
        return TileError(error.message, place, help=error.help)
    if isinstance(error, SystemExit):
        guard = 'put the code that runs the program under `if __name__ == "__main__":`'
        return TileError(f"{path.name} exited while it was being imported", place, help=guard)
    detail = error.msg if isinstance(error, SyntaxError) else error
    return TileError(f"importing {path.name} raised {type(error).__name__}: {detail}", place)


def import_file(filename: str) -> ModuleType:
    """Run a file as a module. It can import its neighbours, its package and what lies in the working directory."""
    path = Path(os.path.realpath(os.path.expanduser(filename)))
    try:
        source = path.read_bytes()
    except OSError as error:
        as_module = Path(f"{filename.replace('.', '/')}.py")
        help = f"give the file, not the module: {as_module}" if os.path.isfile(as_module) else None
        raise UsageError(f"cannot read {filename}: {error.strerror}", help=help) from None
    if path.suffix.lower() in _NOT_PYTHON:
        raise UsageError(f"{filename} is not a Python file", help=_NOT_PYTHON[path.suffix.lower()])
    if source.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise Error(f"{filename} is saved as UTF-16, which Python cannot read", help="save it as UTF-8")

    root, package = _package_of(path)
    name = f"{package}.{path.stem}" if package else path.stem
    while name in sys.modules:  # a file called `random.py` must not replace that module, nor `__main__.py` run
        name += "_"
    module = sys.modules[name] = ModuleType(name)
    module.__file__, module.__package__ = str(path), package
    module.__spec__ = ModuleSpec(name, None, origin=str(path))  # `find_spec` raises for a module that has none

    search_path = sys.path[:]
    sys.path[:0] = [str(root), str(Path.cwd())]
    sys.path.append(str(path.parent))
    try:
        with contextlib.redirect_stdout(sys.stderr):  # standard output is for the command's result
            exec(compile(source, str(path), "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        if isinstance(error, TileError) and error.loc:
            raise
        raise _import_failure(error, path) from None
    finally:
        sys.path[:] = search_path
    return module
