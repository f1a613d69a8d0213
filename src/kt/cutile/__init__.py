"""Run programs that were written for cuTile Python: after `install()`, `cuda.tile` is kt."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

from kt._core.errors import SetupError

__all__ = ["install"]

_NAME = "cuda.tile"
_CUTILE_VERSION = "1.9.0"  # whose language kt implements
# `cuda` is a namespace package, so this folder adds `cuda.tile` to it and hides nothing else.
_PATH = os.path.join(os.path.dirname(os.path.abspath(__file__)), "path")
_PUBLIC = ("compilation", "jax", "tune")
_PRIVATE = {
    "_cext": "kt.cutile._cext",
    "_datatype": "kt.cutile._datatype",
    **dict.fromkeys(("_by_target", "_exception", "_execution", "_memory_model", "_numeric_semantics", "_stub"), "kt"),
}


def install() -> None:
    """Make `cuda.tile` and its submodules resolve to kt, here and in child processes. Call it before importing them."""
    kt = sys.modules["kt"]
    if sys.modules.get(_NAME, kt) is not kt:
        raise SetupError(
            "cuTile itself has been imported already, and what was taken from it cannot be replaced",
            help="call kt.cutile.install() before the first `import cuda.tile`, or start the program with `kt run`",
        )
    _share_with_children()
    if _PATH not in sys.path:
        sys.path.insert(0, _PATH)  # multiprocessing gives its children this path in place of their own
    if _Aliases not in sys.meta_path:
        sys.meta_path.insert(0, _Aliases)
    vars(importlib.import_module("cuda"))["tile"] = sys.modules[_NAME] = kt
    vars(kt).update({name: importlib.import_module(target) for name, target in _PRIVATE.items()})
    vars(kt).setdefault("__version__", _CUTILE_VERSION)


def _share_with_children(folder: str = _PATH) -> None:
    inherited = os.environ.get("PYTHONPATH", "")
    if folder not in inherited.split(os.pathsep):
        os.environ["PYTHONPATH"] = folder + (os.pathsep + inherited if inherited else "")


class _Aliases:
    """Finds and loads each submodule of `cuda.tile` as the very module of kt, never as a second copy of it."""

    @classmethod
    def find_spec(cls, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not name.startswith(f"{_NAME}."):
            return None
        inner = name.removeprefix(f"{_NAME}.")
        if inner not in _PRIVATE and inner not in _PUBLIC:
            raise ModuleNotFoundError(f"No module named {name!r}: kt stands in for cuTile, and lacks it", name=name)
        module = importlib.import_module(_PRIVATE.get(inner, f"kt.{inner}"))
        return ModuleSpec(name, cls, loader_state=module)  # type: ignore[arg-type]

    @staticmethod
    def create_module(spec: ModuleSpec) -> None:
        """Ask for the default blank module, which `exec_module` discards."""

    @staticmethod
    def exec_module(blank: ModuleType) -> None:
        assert blank.__spec__ is not None
        sys.modules[blank.__name__] = blank.__spec__.loader_state
