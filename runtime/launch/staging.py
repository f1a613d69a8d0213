"""Lend host arrays to a GPU for the length of one launch."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from kt.runtime.array_view import ArrayView, as_numpy
from kt.runtime.arrays import overlap
from kt.runtime.cuda.driver import Driver

_ALIGNMENT_BYTES = 256  # of device allocations


@dataclass
class Region:
    """A range of addresses, and the arguments that lie in it."""

    start: int
    end: int
    members: list[int]


def regions(views: Mapping[int, ArrayView]) -> list[Region]:
    """Merge the byte ranges of arrays wherever they meet. Empty arrays have none."""
    ranges = sorted(
        (view.pointer + view.geometry.span()[0], view.pointer + view.geometry.span()[1], index)
        for index, view in views.items()
        if not view.geometry.is_empty
    )
    merged: list[Region] = []
    for start, end, index in ranges:
        if merged and start < merged[-1].end:
            merged[-1].end = max(merged[-1].end, end)
            merged[-1].members.append(index)
        else:
            merged.append(Region(start, end, [index]))
    return merged


@contextmanager
def copied(cuda: Driver, views: Mapping[int, ArrayView], stream: int) -> Iterator[dict[int, int]]:
    """Copy host or device arrays to new device memory, and yield each copy's pointer.

    The copies keep the arrays' strides, alignment and distances from those they meet, so they alias as the originals
    do and run the same variant.
    """
    pointers = {index: view.pointer % _ALIGNMENT_BYTES for index, view in views.items()}  # stays for an empty array
    with ExitStack() as stack:
        for region in regions(views):
            lead, size = region.start % _ALIGNMENT_BYTES, region.end - region.start
            start = stack.enter_context(cuda.memory(lead + size)) + lead
            cuda.copy(start, region.start, size, stream)
            pointers.update({index: start + views[index].pointer - region.start for index in region.members})
        yield pointers
        cuda.synchronize(stream)


@contextmanager
def staged(
    cuda: Driver, views: Mapping[int, ArrayView], written: Collection[int], stream: int
) -> Iterator[dict[int, int]]:
    """Yield device pointers for host arrays, and afterwards copy the written ones back."""
    with copied(cuda, views, stream) as pointers:
        yield pointers
        for index in written:
            if index in views and not views[index].geometry.is_empty:
                _copy_back(cuda, views[index], pointers[index], stream)


def _copy_back(cuda: Driver, view: ArrayView, device_pointer: int, stream: int) -> None:
    """Change the view's own elements only: other threads may be using the bytes between them."""
    geometry = view.geometry
    low, high = geometry.span()
    if high - low == math.prod(geometry.shape) * geometry.dtype.itemsize and not overlap.overlaps_itself(geometry):
        cuda.copy(view.pointer + low, device_pointer + low, high - low, stream)
        return
    import numpy

    landing = numpy.empty(high - low, numpy.uint8)
    cuda.copy(landing.ctypes.data, device_pointer + low, high - low, stream)
    cuda.synchronize(stream)
    as_numpy(view.pointer, geometry)[...] = as_numpy(landing.ctypes.data - low, geometry)
