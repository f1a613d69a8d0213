"""The IR as text: one operation a line, with values named after their Python variables."""

from __future__ import annotations

import enum
import re
from collections import Counter
from typing import Any

from kt.transpiler.ir.control import Role
from kt.transpiler.ir.core import Block, Op, Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.smem import Buffer


def format_kernel(kernel: KernelIR) -> str:
    printer = _Printer()
    printer.block(kernel.body, f"kernel {kernel.name}", "")
    return "\n".join(printer.lines) + "\n"


def op_name(op: Op) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", type(op).__name__).lower()


def _is_shown(item: Any) -> bool:
    """Whether a field says something, and is not printed below its operation."""
    first = next(iter(item), None) if isinstance(item, tuple) else item
    return not isinstance(first, Block | Buffer | None) and item is not False


class _Printer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._names: dict[Value, str] = {}
        self._counts: Counter[str] = Counter()

    def block(self, block: Block, label: str, indent: str) -> None:
        parameters = ", ".join(map(self._definition, block.parameters))
        self.lines.append(f"{indent}{label}({parameters}):" if parameters else f"{indent}{label}:")
        for op in block.ops:
            fields = [(name, item) for name, item in op.fields() if _is_shown(item)]
            arguments = ", ".join(f"{name}={self._item(item)}" for name, item in fields)
            results = ", ".join(map(self._definition, op.results))
            self.lines.append(f"{indent}  {results}{' = ' if results else ''}{op_name(op)}({arguments})")
            labels = {item: name for name, item in op.fields() if isinstance(item, Block)}
            for nested in op.blocks():
                self.block(nested, nested.name if isinstance(nested, Role) else labels[nested], indent + "    ")

    def _definition(self, value: Value) -> str:
        layout = f" {value.layout}" if value.layout and value.is_distributed else ""
        return f"{self._item(value)}: {value.type}{layout}"

    def _item(self, item: Any) -> str:
        if isinstance(item, Value):
            if item not in self._names:
                base = item.name or ""
                count = self._counts[base]
                self._counts[base] += 1
                self._names[item] = f"%{count}" if not base else f"%{base}.{count}" if count else f"%{base}"
            return self._names[item]
        if isinstance(item, tuple):
            return f"({', '.join(map(self._item, item))})"
        if isinstance(item, Op):
            return op_name(item)
        return item.name if isinstance(item, enum.Enum) else repr(item) if isinstance(item, str) else str(item)
