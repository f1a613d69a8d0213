"""Computes the costly parts of a formula once, where a thread would otherwise compute them for each of its registers.

    row = rows // width                               row = rows // width       a formula, of shape (128, 1)
    for k in range(n):                      =>        held = row                4 registers
        t = gather(x, (row, columns))                 for k in range(n):
                                                          t = gather(x, (held, columns))

The C++ compiler merges repeats of plain arithmetic by itself. A division or a library function has branches, so each
repeat is compiled and run. `assign_layouts` uses this whenever a formula meets a layout.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection

from kt.transpiler.ir.control import Loop, enclosing
from kt.transpiler.ir.core import Block, Op, Value
from kt.transpiler.layout.registers import Layout
from kt.transpiler.ops.elementwise import COPY, Elementwise
from kt.transpiler.ops.views import View


class HeldFormulas:
    def __init__(self, body: Block, formulas: Collection[Value], before: defaultdict[Op, list[Op]]) -> None:
        """The operations that it makes are added to `before`, under the operation that they must precede."""
        self._before = before
        self._paths, self._homes = enclosing(body), body.homes()
        self._with_costs: set[Value] = set()
        for value in formulas:
            if isinstance(op := value.op, Elementwise | View) and (_is_costly(op) or self._has_costs(op)):
                self._with_costs.add(value)
        self._held: defaultdict[tuple[Value, Layout], list[tuple[Block, Value]]] = defaultdict(list)

    @property
    def holds_any(self) -> bool:
        return bool(self._held)

    def for_user(self, formula: Value, layout: Layout, user: Op) -> Value:
        """Return what `user` should read in place of `formula`, which it reads in `layout`."""
        return self._rewritten(formula, layout, layout.registers, user, {})

    def _has_costs(self, op: Op) -> bool:
        return not self._with_costs.isdisjoint(op.operands())

    def _rewritten(
        self, value: Value, at: Layout, registers: int, user: Op, seen: dict[tuple[Value, Layout], Value]
    ) -> Value:
        op, at = value.op, at.compacted()
        if value not in self._with_costs:
            return value
        assert isinstance(op, Elementwise | View)
        if _is_costly(op) and at.registers < registers:
            return self._hold(value, at, user)
        if (value, at) not in seen:
            inputs = {v: self._rewritten(v, op.operand_layout(v, at), registers, user, seen) for v in op.operands()}
            seen[value, at] = value
            if any(old is not new for old, new in inputs.items()):
                twin = op.clone(inputs)
                twin.result.layout, seen[value, at] = at, twin.result
                self._before[user].append(twin)
        return seen[value, at]

    def _hold(self, value: Value, layout: Layout, user: Op) -> Value:
        """Put it in registers as late as can be, but outside any loop that it is not defined in."""
        assert value.op is not None
        path = (*self._paths[user], user)
        for home, held in self._held[value, layout]:
            if any(self._homes[op] is home for op in path):
                return held
        first = next((op for op in path if isinstance(op, Loop) and op not in self._paths[value.op]), user)
        source = self.for_user(value, layout, first)
        copy = Elementwise(COPY, (source,), value.dtype).at(value.op)
        copy.result.layout, copy.result.name = layout, f"{value.name or 'formula'}_held"
        self._before[first].append(copy)
        self._held[value, layout].append((self._homes[first], copy.result))
        return copy.result


def _is_costly(op: Op) -> bool:
    return isinstance(op, Elementwise) and op.is_costly
