"""Gives a layout to every tile that is not a formula, and converts between layouts where they meet.

Layouts start at anchors, such as a load that wants to be coalesced, and flow along links to every tile that has none
yet. Each operation then settles on the layout that it works in, and asks for its operands in it.

    t = load(x)                 t = load(x)        rows in registers
    u = transpose(t)      =>    u = transpose(t)   the same registers
    store(y, u)                 v = exchange(u)    columns in registers, through shared memory
                                store(y, v)
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Collection

from kt.transpiler.analysis.formulas import find_formulas
from kt.transpiler.ir.core import Anchor, Block, Op, Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.types import TileType
from kt.transpiler.layout import blocked
from kt.transpiler.layout.registers import Layout
from kt.transpiler.ops.constants import Constant
from kt.transpiler.ops.elementwise import COPY, Elementwise
from kt.transpiler.ops.exchange import ConvertLayout
from kt.transpiler.ops.views import View, through_views
from kt.transpiler.passes.dead_code import remove_dead_code
from kt.transpiler.passes.held_formulas import HeldFormulas


def assign_layouts(kernel: KernelIR) -> None:
    formulas = find_formulas(kernel.body)
    tiles = [value for value in kernel.body.defined() if isinstance(value.type, TileType) and value not in formulas]
    for value in tiles:
        value.layout = None if value.is_distributed else Layout.whole(value.shape)

    anchors = [anchor for op in kernel.body.walk() for anchor in op.anchors(kernel)]
    threads = kernel.group.count
    anchors += [Anchor(v, blocked.blocked(v.shape, threads), (0, v.tile.size)) for v in tiles if v.is_distributed]
    _flow(kernel.body, sorted(anchors, key=lambda anchor: anchor.priority, reverse=True), formulas)
    _Settler(kernel, formulas).run()
    kernel.has_layouts = True


def _flow(body: Block, anchors: list[Anchor], formulas: Collection[Value]) -> None:
    neighbours: defaultdict[Value, list[tuple[Value, Callable[[Layout], Layout | None] | None]]] = defaultdict(list)
    for op in body.walk():
        for link in op.links():
            neighbours[link.source].append((link.result, link.forward))
            neighbours[link.result].append((link.source, link.backward))

    for anchor in anchors:
        pending: deque[tuple[Value, Layout | None]] = deque([(anchor.value, anchor.layout)])
        while pending:
            value, layout = pending.popleft()
            if layout is not None and value.layout is None and value not in formulas:
                value.layout = layout
                pending += [(other, follow(layout)) for other, follow in neighbours[value] if follow]


class _Settler:
    def __init__(self, kernel: KernelIR, formulas: Collection[Value]) -> None:
        self._kernel = kernel
        self._users = kernel.body.users()
        self._exchanged: dict[tuple[Value, Layout], Value] = {}
        self._before: defaultdict[Op, list[Op]] = defaultdict(list)
        self._after: defaultdict[Value, list[Op]] = defaultdict(list)
        self._formulas = HeldFormulas(kernel.body, formulas, self._before)

    def run(self) -> None:
        for op in self._kernel.body.walk():
            self._user = op
            op.resolve_layouts(self._kernel, self._provide)
        for block in self._kernel.body.walk_blocks():
            ops = self._exchanges_of(block.parameters)
            for op in block.ops:
                for each in (*self._before[op], op):
                    ops += [each, *self._exchanges_of(each.results)]
            block.ops = ops
        if self._formulas.holds_any:
            remove_dead_code(self._kernel)

    def _exchanges_of(self, values: list[Value]) -> list[Op]:
        return [
            op for value in values for each in self._after[value] for op in (each, *self._exchanges_of(each.results))
        ]

    def _provide(self, value: Value, layout: Layout, *, exactly: bool = False) -> Value:
        if value.layout is None:
            value = self._formulas.for_user(value, layout, self._user)
        elif not value.layout.serves(layout):
            if not isinstance(value.op, View):
                return self._exchange(value, layout.compacted())
            # What a view shows may be smaller, and may be made outside the loop.
            view = value.op.clone({value.op.source: self._provide(value.op.source, value.op.source_layout(layout))})
            view.result.layout = layout.compacted()
            self._users[view.result] = []
            self._before[self._user].append(view)
            value = view.result
        return self._stored(value, layout) if exactly else value

    def _stored(self, value: Value, layout: Layout, *, at_definition: bool = False) -> Value:
        """Return `value` as one C++ variable whose registers are in the order of `layout`."""
        root, at = through_views(value, layout)
        if value.layout == layout and root.layout == at and at.registers == layout.registers:
            return value
        copy = Elementwise(COPY, (value,), value.dtype).at(value.op or self._user)
        copy.result.layout = layout
        if (root.layout is None or isinstance(root.op, Constant)) and self._is_only_use(value):
            copy.result.name, root.name = root.name, None
        (self._after[value] if at_definition else self._before[self._user]).append(copy)
        return copy.result

    def _is_only_use(self, value: Value) -> bool:
        is_once = len(self._users.get(value, ())) == 1
        return is_once and (not isinstance(value.op, View) or self._is_only_use(value.op.source))

    def _exchange(self, value: Value, layout: Layout) -> Value:
        """Convert a tile where it is made, which is once for all its users and outside their loops."""
        if (value, layout) not in self._exchanged:
            source = self._stored(value, value.assigned_layout, at_definition=True)
            exchange = ConvertLayout(source).at(self._user)
            exchange.result.layout = layout
            self._after[source].append(exchange)
            self._exchanged[value, layout] = exchange.result
        return self._exchanged[value, layout]
