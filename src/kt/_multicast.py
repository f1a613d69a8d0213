"""cuTile's host names for multicast memory, which is outside kt's scope."""

from __future__ import annotations

from typing import NoReturn

from kt._errors import TileUnsupportedFeatureError


def refuse(name: str) -> NoReturn:
    raise TileUnsupportedFeatureError(
        f"{name} needs multicast memory, which is out of kt's scope",
        help="launch on each GPU's own arrays, and exchange results through torch.distributed",
    )


class MulticastArray:
    """An array that several GPUs share. Out of kt's scope: making one raises an error."""

    def __init__(self, *arguments: object, **keywords: object) -> None:
        refuse("MulticastArray")


def multicast_array_from_torch_symmetric_memory(tensor: object, group: object) -> MulticastArray:
    """Out of kt's scope: raises an error."""
    refuse("multicast_array_from_torch_symmetric_memory")
