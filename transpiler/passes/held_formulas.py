"""Computes each costly part of a formula once for a layout, where a thread would otherwise repeat it.

    row = rows // width                               row = rows // width       a formula, of shape (128, 1)
    for k in range(n):                      =>        held = row                4 registers
        t = gather(x, (row, columns))                 for k in range(n):
                                                          t = gather(x, (held, columns))

The C++ compiler merges repeats of plain arithmetic by itself, but it compiles and runs each repeat of a library
function, and takes minutes over those of a division. `assign_layouts` uses this whenever a formula meets a layout.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection

from kt.transpiler.ir.control import Loop, enclosing
from kt.transpiler.ir.core import Block, Op, Value
from kt.transpiler.layout.registers import Layout
from kt.transpiler.ops.elementwise import COPY, Elementwise
from kt.transpiler.ops.gather import Indexed
from kt.transpiler.ops.views import View


class HeldFormulas:
    def __init__(self, body: Block, formulas: Collection[Value], before: defaultdict[Op, list[Op]]) -> None:
        """The operations that it makes are added to `before`, under the operation that they must precede."""
        self._before = before
        self._paths, self._homes, self._users = enclosing(body), body.homes(), body.users()
        self._with_costs: set[Value] = set()
        for value in formulas:
            op = value.op
            if isinstance(op, Elementwise | View) and (_is_costly(op) or self._with_costs.intersection(op.operands())):
                self._with_costs.add(value)
        self._held: defaultdict[tuple[Value, Layout], list[tuple[Block, Value]]] = defaultdict(list)
        self._twins: dict[tuple[Value, Layout, Op, bool], Value] = {}

    @property
    def holds_any(self) -> bool:
        return bool(self._held)

    def for_user(self, formula: Value, layout: Layout, user: Op) -> Value:
        """Return what `user` should read in place of `formula`, which it reads in `layout`."""
        return self._operand(formula, layout, user, repeats=isinstance(user, Indexed))  # which tests its indices first

    def _operand(self, value: Value, at: Layout, user: Op, *, repeats: bool) -> Value:
        if value not in self._with_costs:
            return value
        layout = at.compacted()
        repeats = repeats or len(self._users[value]) > 1 or self._loop_between(value, user) is not None
        if repeats and _is_costly(value.op):
            return self._hold(value, layout, user)
        return self._on_held_operands(value, layout, user, repeats=repeats)

    def _on_held_operands(self, value: Value, layout: Layout, user: Op, *, repeats: bool) -> Value:
        op, key = value.op, (value, layout, user, repeats)
        assert isinstance(op, Elementwise | View)
        if key not in self._twins:
            inputs = {}
            for operand in op.operands():
                at = op.operand_layout(operand, layout)
                is_broadcast = at.compacted().registers < layout.registers
                inputs[operand] = self._operand(operand, at, user, repeats=repeats or is_broadcast)
            self._twins[key] = value
            if any(old is not new for old, new in inputs.items()):
                twin = op.clone(inputs)
                twin.result.layout, self._twins[key] = layout, twin.result
                self._before[user].append(twin)
        return self._twins[key]

    def _hold(self, value: Value, layout: Layout, user: Op) -> Value:
        """Put it in registers as late as can be, but outside any loop that it is not defined in."""
        assert value.op is not None
        for home, held in self._held[value, layout]:
            if any(self._homes[op] is home for op in (*self._paths[user], user)):
                return held
        first = self._loop_between(value, user) or user
        copy = Elementwise(COPY, (self._on_held_operands(value, layout, first, repeats=False),), value.dtype)
        copy.at(value.op)
        copy.result.layout, copy.result.name = layout, f"{value.name or 'formula'}_held"
        self._before[first].append(copy)
        self._held[value, layout].append((self._homes[first], copy.result))
        return copy.result

    def _loop_between(self, value: Value, user: Op) -> Op | None:
        """The outermost loop round `user` that `value` is defined outside."""
        assert value.op is not None
        return next((op for op in self._paths[user] if isinstance(op, Loop) and op not in self._paths[value.op]), None)


def _is_costly(op: Op | None) -> bool:
    return isinstance(op, Elementwise) and op.is_costly
