"""What an operation needs in order to run as it does: its operands' makers, and the control flow round them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable

from kt.transpiler.ir.control import For, Jump, Recurse, passed
from kt.transpiler.ir.core import Block, Op, Value

Node = Op | Value


class Dependences:
    def __init__(self, body: Block) -> None:
        self._needs: defaultdict[Node, list[Node]] = defaultdict(list)
        self._outer: defaultdict[Node, list[Node]] = defaultdict(list)
        self._returns: list[Node] = []
        for op in body.walk():
            self._add(op)

    def tie(self, node: Node, others: Iterable[Node]) -> None:
        """Let `node` need `others` too."""
        self._needs[node] += others

    def slice(self, roots: Iterable[Node], is_given: Callable[[Op], bool] | None = None) -> set[Node]:
        """Return `roots`, the ways out of the kernel, and all that those need.

        An operation that `is_given` needs only the control flow round it.
        """
        needed: set[Node] = set()
        pending = [*roots, *self._returns]
        while pending:
            node = pending.pop()
            if node not in needed:
                needed.add(node)
                op = node if isinstance(node, Op) else node.op
                pending += [op, *self._outer[op]] if is_given and op and is_given(op) else self._needs[node]
        return needed

    def _add(self, op: Op) -> None:
        needs = self._needs
        flows = list(passed(op))
        for destination, source in flows:
            needs[destination].append(source)
        for result in op.results:
            needs[result].append(op)
        for block in op.blocks():
            inside: list[Node] = [*block.parameters, *block.ops]
            for node in inside:
                needs[node].append(op)
                self._outer[node].append(op)
        if isinstance(op, For):
            needs[op] += [op.start, op.stop, op.step, op.counter]
            for result, carried in zip(op.results, op.carried, strict=True):
                needs[carried].append(result)
        elif isinstance(op, Jump):
            (self._returns if op.target is None else needs[op.target]).append(op)
        elif isinstance(op, Recurse):  # all levels share one signature
            needs[op] += [*op.arguments, *op.target.body.parameters, *op.target.results]
        elif not flows:
            needs[op] += op.operands()


def inputs_of(op: Op) -> list[Value]:
    """The values from outside it that an operation, or any nested in it, uses."""
    return [*op.operands(), *(value for block in op.blocks() for value in block.captured())]


def feeding(values: Iterable[Value], ops: list[Op]) -> list[Op]:
    """Those of `ops`, which lie in one block, that `values` are computed by."""
    wanted, found = set(values), []
    for op in reversed(ops):
        if not wanted.isdisjoint(op.results):
            wanted.update(inputs_of(op))
            found.append(op)
    return found[::-1]


def fed_by(values: Iterable[Value], ops: list[Op]) -> list[Op]:
    """Those of `ops`, which lie in one block, that are computed from `values`."""
    reached, found = set(values), []
    for op in ops:
        if not reached.isdisjoint(inputs_of(op)):
            reached.update(op.results)
            found.append(op)
    return found
