"""cuTile's names for multicast memory, which kt does not support. Each says so when it is used."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from kt._core.errors import TileUnsupportedFeatureError
from kt.transpiler.ops.registry import host_builtin


def _refuse(name: str) -> NoReturn:
    raise TileUnsupportedFeatureError(
        f"`{name}` needs multicast memory, which is out of kt's scope",
        help="write to each peer's array in turn, or use a collective library such as NCCL",
    )


def _refusing(name: str) -> Callable[..., Any]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        _refuse(name)

    refuse.__name__ = refuse.__qualname__ = name
    refuse.__doc__ = "Raise `TileUnsupportedFeatureError`: multicast memory is out of kt's scope."
    return host_builtin(refuse)


class MulticastArray:
    """Exists so that annotations can name it. Multicast memory is out of kt's scope, so none can be made."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        _refuse("MulticastArray")


multicast_store = _refusing("multicast_store")
multicast_atomic_store_add = _refusing("multicast_atomic_store_add")
multicast_atomic_store_min = _refusing("multicast_atomic_store_min")
multicast_atomic_store_max = _refusing("multicast_atomic_store_max")
multicast_atomic_store_and = _refusing("multicast_atomic_store_and")
multicast_atomic_store_or = _refusing("multicast_atomic_store_or")
multicast_atomic_store_xor = _refusing("multicast_atomic_store_xor")
multicast_array_from_torch_symmetric_memory = _refusing("multicast_array_from_torch_symmetric_memory")
