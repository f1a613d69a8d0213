"""Checks of the IR's own rules. A failure is a bug in the pass that ran last."""

from __future__ import annotations

from collections.abc import Callable

from kt._core.errors import TileInternalError
from kt.transpiler.ir.control import Call, Jump
from kt.transpiler.ir.core import Block, Expression, Op, Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.printer import op_name


def verify(kernel: KernelIR, after: str) -> None:
    defined: set[Value] = set()

    def check(op: Op, holds: bool, rule: str) -> None:
        if not holds:
            raise TileInternalError(f"after {after}, `{op_name(op)}` breaks a rule of the IR: {rule}", op.location)

    def visit(block: Block, visible: set[Value], enclosing: tuple[Op, ...]) -> None:
        visible.update(block.parameters)
        for op in block.ops:
            check(op, visible.issuperset(op.operands()), "operands are defined before they are used")
            check(op, [r.type for r in op.results] == list(op.result_types()), "results follow the type rule")
            check(op, all(r.op is op and r not in defined for r in op.results), "a value has one definition")
            if isinstance(op, Jump):
                check(op, op is block.ops[-1], "a jump ends its block")
                check(op, op.target is None or op.target in enclosing, "a jump leaves an enclosing region")
                check(op, len(op.values) == len(op.destinations), "a jump sets every destination")
            for destination, source in op.merges():
                check(op, destination.type == source.type, "merged values have one type")
                if kernel.has_layouts and source.is_distributed:
                    check(op, destination.layout == source.layout, "merged tiles have one layout")
            if kernel.has_layouts:
                _check_layouts(op, check)
            for nested in op.blocks():
                visit(nested, set() if isinstance(op, Call) else visible, (*enclosing, op))
            visible.update(op.results)
            defined.update(op.results)
        visible.difference_update(block.parameters, *(op.results for op in block.ops))

    visit(kernel.body, set(), ())


def _check_layouts(op: Op, check: Callable[[Op, bool, str], None]) -> None:
    for value in (*op.in_registers(), *(() if isinstance(op, Expression) else op.results)):
        if value.is_distributed:
            check(op, value.layout is not None and value.layout.shape == value.shape, "a stored tile has a layout")
    if isinstance(op, Expression) and op.result.is_distributed and op.result.layout:
        for operand in op.operands():
            if operand.is_distributed and operand.layout:
                wanted = op.operand_layout(operand, op.result.layout)
                check(op, operand.layout.serves(wanted), "a thread holds the elements that it reads")
