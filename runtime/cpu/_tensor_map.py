"""The CPU's cuTensorMapEncodeTiled: the same rules, and a layout that the modelled TMA unit reads."""

from __future__ import annotations

import struct
from collections.abc import Sequence

from kt._core.errors import LaunchError

_MAX_DIMENSIONS = 5
_MAGIC = 0x4B544D41
# `TensorMap` of templates/host/machine/tma.cpp: base, extents, strides, box, itemsize, rank, swizzle, magic, format.
_LAYOUT = struct.Struct("=Q5Q5Q5I5I")
_FORMATS = {"TFLOAT32": 1, "FLOAT16": 2, "BFLOAT16": 3, "FLOAT32": 4}  # integers are 0


def encode_tensor_map(
    pointer: int,
    itemsize: int,
    shape: Sequence[int],
    strides_bytes: Sequence[int],
    box: Sequence[int],
    swizzle_bytes: int,
    rounds: bool = False,
    adds_as: str = "",
) -> bytes:
    """Return a 128-byte tensor map. Dimensions run from the innermost, which is dense and has no stride."""
    rank = len(shape)
    _require(1 <= rank <= _MAX_DIMENSIONS, f"its rank must be 1 to {_MAX_DIMENSIONS}, not {rank}")
    _require(len(box) == rank == len(strides_bytes) + 1, f"it needs {rank} box extents and {rank - 1} strides")
    _require(itemsize in (1, 2, 4, 8), f"an element must have 1, 2, 4 or 8 bytes, not {itemsize}")
    _require(pointer != 0 and pointer % 16 == 0, f"the address {pointer:#x} must be a non-zero multiple of 16")
    _require(all(1 <= extent <= 2**32 for extent in shape), f"the extents {tuple(shape)} must be 1 to 2**32")
    _require(
        all(0 <= stride < 2**40 and stride % 16 == 0 for stride in strides_bytes),
        f"the strides {tuple(strides_bytes)} must be multiples of 16 bytes below 2**40",
    )
    _require(all(1 <= extent <= 256 for extent in box), f"the box's extents {tuple(box)} must be 1 to 256")
    row_bytes = box[0] * itemsize
    _require(row_bytes % 16 == 0, f"a row of the box has {row_bytes} bytes, which is not a multiple of 16")
    _require(swizzle_bytes in (0, 32, 64, 128), f"the swizzle must be 0, 32, 64 or 128 bytes, not {swizzle_bytes}")
    _require(
        swizzle_bytes == 0 or row_bytes <= swizzle_bytes,
        f"a row of the box has {row_bytes} bytes, more than the swizzle's {swizzle_bytes}",
    )
    ones = [1] * (_MAX_DIMENSIONS - rank)
    dimensions = (*shape, *ones, itemsize, *strides_bytes, *ones, *box, *ones)
    format = _FORMATS.get("TFLOAT32" if rounds else adds_as, 0)
    return _LAYOUT.pack(pointer, *dimensions, itemsize, rank, swizzle_bytes, _MAGIC, format)


def _require(holds: bool, rule: str) -> None:
    if not holds:
        raise LaunchError(f"cannot make a tensor map: {rule}")
