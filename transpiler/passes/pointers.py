"""Lets an array at a pointer of unknown origin be any writable argument whose address the kernel takes.

p = x.foreign_pointer if c else y.foreign_pointer
store(from_foreign(p), t)                           =>    a write to `x`, to `y` and to foreign memory
"""

from __future__ import annotations

from dataclasses import replace

from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.types import ArrayType, Type
from kt.transpiler.ops.pointers import AddressOf


def alias_pointers(kernel: KernelIR) -> None:
    taken = [op.array.type for op in kernel.body.walk() if isinstance(op, AddressOf) and not op.array.spec.read_only]
    arguments = frozenset(argument for type in taken if isinstance(type, ArrayType) for argument in type.arguments)
    if not arguments:
        return

    def widened(type: Type) -> Type:
        if isinstance(type, ArrayType) and type.is_foreign:
            return replace(type, arguments=type.arguments | arguments)
        return type

    for value in kernel.body.defined():
        value.type = widened(value.type)
    for op in kernel.body.walk():
        for name, item in op.fields():
            if isinstance(item, ArrayType):
                setattr(op, name, widened(item))
