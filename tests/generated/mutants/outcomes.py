"""Compiles a case, and says whether what happened is acceptable."""

import contextlib
import linecache
import os
import sys
import types
import warnings
from unittest import mock

import kt
from kt.cli.parse import parse_assignments

FILENAME = "<mutant>"


@contextlib.contextmanager
def _imported(case):
    module = types.ModuleType("mutant")
    entry = (len(case.text), None, case.text.splitlines(True), FILENAME)
    with mock.patch.dict(linecache.cache, {FILENAME: entry}), mock.patch.dict(os.environ, KT_CHECK=f"{case.checked:d}"):
        sys.modules[module.__name__] = module
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", SyntaxWarning)
                exec(compile(case.text, FILENAME, "exec"), vars(module))
                yield getattr(module, case.name)
        finally:
            del sys.modules[module.__name__]


def is_accepted(case, *, build):
    """Return whether the case compiles or is refused as it should be. Anything else is raised."""
    with _imported(case) as kernel:
        try:
            arguments = kernel._example_arguments(parse_assignments(case.arguments)).values()
            assert kernel.emit(*arguments, arch=case.arch, standalone=False)
            if build:
                assert kernel.compile(*arguments, arch=case.arch).cubin
        except kt.TileInternalError:
            raise
        except kt.CompileError as error:
            assert error.loc is not None and "^" in str(error), f"this error underlines no line: {error}"
            return False
        except kt.LaunchError as error:
            assert "`" in error.message, f"this error names no parameter: {error}"
            return False
    return True
