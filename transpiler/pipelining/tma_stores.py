"""Stores a product's fragments by TMA, where they would otherwise change layout first. Assumes layouts.

    rows = exchange(sums)
    store(c, rows)             =>     send(c, sums)

The warps then go on to their next tile while the copy engine writes this one.
"""

from __future__ import annotations

import math
from collections import defaultdict

from kt.transpiler.hw.smem import SWIZZLES, SharedType
from kt.transpiler.hw.tma import Intrinsic, StoreBuffer, TmaStore, describe_array
from kt.transpiler.ir.control import Jump
from kt.transpiler.ir.core import Op, Value
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.layout.fragments import FRAGMENT_ROWS, accumulator_layout, warp_columns, warps_along
from kt.transpiler.layout.registers import Layout, thread_bits
from kt.transpiler.ops.exchange import ConvertLayout
from kt.transpiler.ops.memory import Store
from kt.transpiler.ops.views import View
from kt.transpiler.passes.dead_code import remove_dead_code


def store_by_tma(kernel: KernelIR) -> None:
    if not (kernel.has_wgmma and kernel.signature.disjoint):
        return
    touching: defaultdict[object, list[Op]] = defaultdict(list)
    for op in kernel.body.walk():
        for access in op.accesses():
            touching[access.memory].append(op)
    # Nothing orders these stores for a release, or for another kind of access to the array.
    if any(op.orders_memory for op in kernel.body.walk()):
        return
    store_buffers: dict[SharedType, StoreBuffer] = {}
    for ops in touching.values():
        matrices = [_fragment_matrix(kernel, op) for op in ops]
        if matrices[0] is not None and len(set(matrices)) == 1:
            for op in ops:
                assert isinstance(op, Store)
                _send(kernel, op, *matrices[0], store_buffers)
    if store_buffers:
        remove_dead_code(kernel)


def finish_stores(kernel: KernelIR) -> None:
    """Make each way out of the kernel wait for the stores that are still reading shared memory."""
    ops = list(kernel.body.walk())
    if not any(isinstance(op, TmaStore) for op in ops):
        return
    for jump in [op for op in ops if isinstance(op, Jump) and op.target is None]:
        finish = Intrinsic("kt::tma_store_wait_all", "tma_store", "shared memory must outlive the stores that read it")
        kernel.body.replace(jump, [finish.at(jump), jump])


def _before_exchange(tile: Value) -> tuple[Value, Layout] | None:
    """The tile that was exchanged to make this one, and its layout as the views since then show it."""
    if isinstance(tile.op, ConvertLayout):
        return tile.op.source, tile.op.source.assigned_layout
    if isinstance(tile.op, View) and (found := _before_exchange(tile.op.source)):
        layout = tile.op.result_layout(found[1])
        return (found[0], layout) if layout else None
    return None


def _fragment_matrix(kernel: KernelIR, op: Op) -> tuple[Layout, tuple[int, int]] | None:
    """The layout of the stored tile as a matrix, and the array's axes along it, if TMA can take it."""
    if type(op) is not Store or not (found := _before_exchange(op.tile)):
        return None
    layout, spec = found[1], op.array.spec
    # TMA writes whole 16 bytes, even past the end of a row.
    if not (op.allow_tma and op.array in kernel.parameters and spec.tensor_map and spec.whole_vectors):
        return None
    long_axes = [axis for axis, extent in enumerate(layout.shape) if extent > 1]
    if len(long_axes) != 2 or spec.unit_axis is None or spec.unit_axis not in long_axes:
        return None
    axes = (sum(long_axes) - spec.unit_axis, spec.unit_axis)
    matrix = Layout(tuple(layout.shape[axis] for axis in axes), tuple(layout.axes[axis] for axis in axes), layout.kind)
    rows, columns = matrix.shape
    row_bytes = math.gcd(columns, warp_columns(matrix)) * spec.dtype.itemsize
    if rows % FRAGMENT_ROWS or row_bytes % SWIZZLES[-1] or spec.dtype.itemsize > 4 or columns < 8:
        return None
    row_warps = warps_along(matrix, 0)
    is_fragment = layout.kind == "Fragment" and matrix.axes[0][:3] == thread_bits(2, 3, 4)
    is_fragment = is_fragment and matrix == accumulator_layout(matrix.shape, kernel.group.count, row_warps)
    return (matrix, axes) if is_fragment else None


def _send(
    kernel: KernelIR, op: Store, layout: Layout, axes: tuple[int, int], store_buffers: dict[SharedType, StoreBuffer]
) -> None:
    found = _before_exchange(op.tile)
    assert found is not None
    dtype = op.array.dtype
    columns = math.gcd(layout.shape[1], warp_columns(layout), SWIZZLES[0] // dtype.itemsize)
    box = SharedType.covering(dtype, FRAGMENT_ROWS, columns, columns)
    map, index = describe_array(kernel, op.array, op.index, axes, FRAGMENT_ROWS, box)
    argument = kernel.parameters[op.array].argument
    send = TmaStore(argument, map, index, found[0], layout, store_buffers.setdefault(box, StoreBuffer(box)))
    kernel.body.replace(op, [send.at(op)])
