"""Runs `python -m examples.llama prefill`, and reads the figures that it prints."""

import re
import subprocess
import sys
from pathlib import Path
from typing import Any


def rows() -> list[dict[str, Any]]:
    command = [sys.executable, "-m", "examples.llama", "prefill"]
    printed = subprocess.check_output(command, cwd=Path(__file__).parent.parent, text=True)
    found = re.search(r"(?s)error of (\S+) and the stock model's (\S+).* kt (\S+) ms, stock (\S+) ms", printed)
    if not found:
        raise RuntimeError(f"the example printed no times:\n{printed}")
    kt_error, stock_error, kt_ms, stock_ms = map(float, found.groups())
    return [
        {"name": "Stock", "ms": stock_ms, "error": stock_error},
        {"name": "With kt's kernels", "ms": kt_ms, "error": kt_error},
    ]
