"""Splits the offsets of an access through a pointer into rows and columns, where only the rows are gathered.

    at = token[:, None] * stride + cols                      rows = view_at(x, (any, cols_inside), (1, 1))
    gather(x, at, mask=is_used[:, None] & (cols < n))   =>   gather(rows, (token[:, None] * stride, arange), is_used)

A thread then holds an offset and a flag for each of its rows, and not for each element. The rows must be aligned.
"""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import NamedTuple

from kt._core.abi import VECTOR_BYTES, ArraySpec
from kt._core.dtypes import bool_, int32, int64
from kt.transpiler.ir.builder import build, building
from kt.transpiler.ir.core import Op, Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.types import ArrayType
from kt.transpiler.layout.registers import Layout
from kt.transpiler.ops import arrays
from kt.transpiler.ops.arithmetic import ADD, SUB
from kt.transpiler.ops.casts import CAST, apply, cast
from kt.transpiler.ops.constants import constant
from kt.transpiler.ops.divisibility import LARGEST_FACTOR, known_factor
from kt.transpiler.ops.elementwise import Elementwise, applies, known_number
from kt.transpiler.ops.factories import Iota, coordinate
from kt.transpiler.ops.gather import Indexed
from kt.transpiler.ops.logic import AND
from kt.transpiler.ops.pointer_arithmetic import known_alignment
from kt.transpiler.ops.pointer_views import PointerView
from kt.transpiler.ops.shapes import broadcast, permuted, reshaped
from kt.transpiler.ops.views import positions, through_views
from kt.transpiler.passes.affine_tiles import AffineTiles, Bound
from kt.transpiler.passes.dead_code import remove_dead_code
from kt.transpiler.passes.recover_tiles import Axis, accesses_of_pointers

_ANY_ROW = -1  # an extent is compared as unsigned, and no aligned row starts at -1


def recover_rows(kernel: KernelIR) -> None:
    accesses = [op for op in accesses_of_pointers(kernel) if sum(extent > 1 for extent in op.shape) > 1]
    if not accesses:
        return
    tiles = AffineTiles(kernel)
    additions: dict[Op, list[Op]] = {}
    for op in accesses:
        with building(kernel, op) as additions[op]:
            any(_Rows(tiles, op, axis).recover() for axis in reversed(range(len(op.shape))) if op.shape[axis] > 1)
    tiles.insert()
    kernel.body.insert_before(additions)
    remove_dead_code(kernel)


class _Split(NamedTuple):
    """A tile of offsets as that of its first column, which broadcasts to the access's shape, plus steps along a row."""

    first: Value
    factor: int  # of each element of `first`
    step: int


class _Rows:
    def __init__(self, tiles: AffineTiles, op: Indexed, axis: int) -> None:
        self._tiles, self._op, self._axis, self._places = tiles, op, axis, positions(op.shape)
        self._columns = self._places.axes[axis]
        self._bounds, self._flags = list[Bound](), list[Value]()
        self._split = functools.cache(self._find_split)

    def recover(self) -> bool:
        op, run = self._op, VECTOR_BYTES // self._op.array.dtype.itemsize
        offsets, size = self._split(op.indices[0], self._places), op.shape[self._axis]
        if not offsets or offsets.step != 1 or offsets.factor < run or known_alignment(op.array) < VECTOR_BYTES:
            return False
        if not offsets.first.is_distributed or (op.mask and not self._sort_tests(op.mask, self._places)):
            return False
        assert isinstance(op.array.type, ArrayType)
        columns = Axis(self._axis, size, self._bounds)
        spec = ArraySpec(op.array.dtype, 2, 1, True, columns.factor >= run, wide=True, index64=True)
        extents, one = (constant(_ANY_ROW, int64), columns.build_extent()), constant(1, int32)
        view = build(PointerView(op.array, extents, (one, one), replace(op.array.type, spec=spec)))
        view.name, op.array = f"{arrays.stem_of(op.array)}_rows", view
        op.indices = tuple(broadcast(each, op.shape) for each in (offsets.first, coordinate(op.shape, self._axis)))
        mask = functools.reduce(functools.partial(apply, AND, bool_), self._flags) if self._flags else None
        op.mask = broadcast(mask, op.shape) if mask and mask.shape else mask
        return True

    def _of_rows(self, value: Value, at: Layout) -> Value | None:
        """A value that is constant along each row, with its axes where the access has them."""
        if not value.is_distributed:
            return reshaped(value, ())
        own = [axis for axis, extent in enumerate(value.shape) if extent > 1]
        if any(at.axes[axis] not in self._places.axes or at.axes[axis] == self._columns for axis in own):
            return None
        targets = [self._places.axes.index(at.axes[axis]) for axis in own]
        if targets != sorted(targets):
            order = sorted(range(len(own)), key=targets.__getitem__)
            value = permuted(reshaped(value, tuple(value.shape[axis] for axis in own)), tuple(order))
        return reshaped(value, tuple(extent if k in targets else 1 for k, extent in enumerate(self._op.shape)))

    def _find_split(self, value: Value, at: Layout) -> _Split | None:
        value, at = through_views(value, at) if value.is_distributed else (value, at)
        op = value.op
        if value.dtype not in (int32, int64):
            return None
        if first := self._of_rows(value, at):
            return _Split(first, known_factor(value), 0)
        if isinstance(op, Iota) and at.axes[0] == self._columns:
            return _Split(constant(0, int32), LARGEST_FACTOR, 1)
        if not isinstance(op, Elementwise) or op.function not in (ADD, SUB, CAST):
            return None
        x, y = (self._split(op.inputs[k], at) for k in (0, -1))
        if not (x and y):
            return None
        if op.function is CAST:
            return x._replace(first=constant(0, op.dtype) if known_number(x.first) == 0 else cast(x.first, op.dtype))
        step = x.step + y.step if op.function is ADD else x.step - y.step
        first = x.first if known_number(y.first) == 0 else apply(op.function, op.dtype, x.first, y.first)
        return _Split(first, min(x.factor, y.factor), step)

    def _sort_tests(self, mask: Value, at: Layout) -> bool:
        """Whether a mask is made of flags for whole rows and of bounds on the columns, which it notes."""
        mask, at = through_views(mask, at) if mask.is_distributed else (mask, at)
        if flag := self._of_rows(mask, at):
            self._flags.append(flag)
            return True
        if both := applies(mask, AND):
            return all(self._sort_tests(each, at) for each in both.inputs)
        found = self._tiles.mask(mask)
        self._bounds += found.bounds
        self._flags += found.conditions
        return found.is_exact and all(at.axes[each.axis] == self._columns for each in found.bounds)
