"""The IR as text: one operation a line, with values named after their Python variables."""

from __future__ import annotations

import dataclasses
import enum
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from kt.transpiler.ir.control import Role
from kt.transpiler.ir.core import Block, Op, Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.smem import Buffer
from kt.transpiler.layout.registers import Layout


def format_kernel(kernel: KernelIR, *, with_layouts: bool = True) -> str:
    printer = _Printer(with_layouts)
    printer.block(kernel.body, f"kernel {kernel.name}", "")
    return "\n".join(printer.lines) + "\n"


def op_name(op: Op) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", type(op).__name__).lower()


class _Printer:
    def __init__(self, with_layouts: bool) -> None:
        self.lines: list[str] = []
        self._with_layouts = with_layouts
        self._names: dict[Value, str] = {}
        self._counts: Counter[str] = Counter()

    def block(self, block: Block, label: str, indent: str) -> None:
        parameters = ", ".join(map(self._definition, block.parameters))
        self.lines.append(f"{indent}{label}({parameters}):" if parameters else f"{indent}{label}:")
        for op in block.ops:
            if op.literal is not None:
                self._names[op.result] = op.literal
                continue
            results, arguments = ", ".join(map(self._definition, op.results)), ", ".join(self._arguments(op))
            self.lines.append(f"{indent}  {results}{' = ' if results else ''}{op_name(op)}({arguments})")
            labels = {item: name for name, item in op.fields() if isinstance(item, Block)}
            for nested in op.blocks():
                self.block(nested, nested.name if isinstance(nested, Role) else labels[nested], indent + "    ")

    def _arguments(self, op: Op) -> Iterator[str]:
        """The fields that say something, and are not printed below their operation."""
        for field in dataclasses.fields(op):  # type: ignore[arg-type]
            item = getattr(op, field.name)
            first = next(iter(item), None) if isinstance(item, tuple) else item
            is_hidden = isinstance(first, Block | Buffer | None) or (
                isinstance(item, Layout) and not self._with_layouts
            )
            if not is_hidden and item is not field.default:
                yield f"{field.name}={self._item(item)}"

    def _definition(self, value: Value) -> str:
        layout = f" {value.layout}" if value.layout and value.is_distributed and self._with_layouts else ""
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
