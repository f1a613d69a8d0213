"""Where the operations that the front end creates go."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

from kt.transpiler.ir.core import Block, Op, OpT, Statement, Value
from kt.transpiler.ir.kernel import Kernel

_current: ContextVar[Builder | None] = ContextVar("builder", default=None)


class Builder:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.block = kernel.body
        self.location = kernel.location
        self.statement = Statement(kernel.location)
        self.count = 0

    def add(self, op: OpT) -> OpT:
        op.location, op.statement = self.location, self.statement
        op.results = [Value(type, op=op) for type in op.result_types()]
        self.statement.used = True
        self.block.ops.append(op)
        self.count += 1
        return op

    @contextlib.contextmanager
    def inside(self, block: Block) -> Iterator[Block]:
        outer, self.block = self.block, block
        try:
            yield block
        finally:
            self.block = outer

    @contextlib.contextmanager
    def activated(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)


def is_building() -> bool:
    return _current.get() is not None


def builder() -> Builder:
    active = _current.get()
    assert active is not None, "no kernel is being translated"
    return active


def build(op: Op) -> Value:
    """Append an operation that has one result, and return that."""
    return builder().add(op).result
