"""Refuses tile operations on complex numbers and structs, which only a thread's own subscripts can move."""

from __future__ import annotations

from kt._core.errors import TileTypeError
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.types import TileType


def refuse_compound_tiles(kernel: KernelIR) -> None:
    for op in kernel.body.walk():
        for value in (*op.operands(), *op.results):
            if isinstance(value.type, TileType) and value.dtype.is_compound and (value.shape or not op.per_thread):
                raise TileTypeError(
                    f"tile operations do not take {value.dtype}",
                    op.location,
                    help="subscript the array in a thread kernel, or pass its parts as arrays of real numbers",
                )
