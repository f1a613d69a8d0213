"""Imports the user's file, and reports its failures without a traceback."""

from __future__ import annotations

import contextlib
import linecache
import sys
import traceback
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from kt._errors import Error, Location, TileError
from kt.cli.status import UsageError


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
        return Location(filename, line, column, column + 1, linecache.getline(filename, line).rstrip())
    lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == str(path)]
    if not lines:
        return None
    text = linecache.getline(str(path), lines[-1]).rstrip()
    return Location(str(path), lines[-1], len(text) - len(text.lstrip()), len(text), text)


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
    path = Path(filename).resolve()
    try:
        source = path.read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read {filename}: {error.strerror}") from None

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
