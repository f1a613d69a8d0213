"""Whether this system can have the CPU back end. Asking imports none of it."""

from __future__ import annotations

import sys

from kt._core.errors import SetupError


def require(no_gpu: str | None = None) -> None:
    """Refuse Windows, which lacks the model's signals and its way of linking. `no_gpu` says why no GPU is used."""
    if sys.platform == "win32":
        problem, fix = "kt's CPU back end does not work on Windows", "run Python under WSL, which is Linux"
        if no_gpu:
            raise SetupError(f"{no_gpu}, and {problem}", help=f"{fix}; `kt doctor` says what a GPU needs")
        raise SetupError(problem, help=f"{fix}, or use a GPU, with KT_BACKEND unset")
