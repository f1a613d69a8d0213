"""`kt.partition`: an array cut into pieces, each of which one block owns."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

from kt._core.errors import LaunchError

_valid_shapes: dict[int, tuple[int, ...]] = {}  # by id; holding each tuple keeps its id its own
_MAX_SHAPES = 256


class Partitioned:
    """What `kt.partition` returns."""

    __slots__ = ("array", "tile_shape")

    array: Any
    tile_shape: tuple[int, ...]

    def __repr__(self) -> str:
        return f"partition({self.array!r}, {self.tile_shape})"


def partition(array: Any, tile_shape: int | Sequence[int]) -> Partitioned:
    """Cut an array into pieces for a `kt.Partition` parameter. The launch gets a block for each, ragged ones too."""
    made = Partitioned()  # this runs at each launch, and an `__init__` would be a second call
    made.array = array
    made.tile_shape = _valid_shapes.get(id(tile_shape)) or _checked(tile_shape)
    return made


def _checked(given: Any) -> tuple[int, ...]:
    try:
        shape = tuple(map(operator.index, given if isinstance(given, tuple | list) else (given,)))
    except TypeError:
        shape = ()
    if not shape or min(shape) < 1:
        raise LaunchError(f"kt.partition needs a tile shape of positive integers, but got {given!r}")
    if type(given) is tuple and all(type(extent) is int for extent in given):
        if len(_valid_shapes) >= _MAX_SHAPES:
            _valid_shapes.clear()
        _valid_shapes[id(given)] = given
    return shape


def grid_of(shape: Sequence[int], tile_shape: Sequence[int]) -> tuple[int, int, int]:
    """Return the pieces along axis 0, along axis 1, and along all the others together."""
    counts = [-(-extent // tile) for extent, tile in zip(shape, tile_shape, strict=True)]
    return counts[0], math.prod(counts[1:2]), math.prod(counts[2:])
