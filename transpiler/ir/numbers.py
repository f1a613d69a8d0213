"""Compile-time numbers that remember how the user spelt them, so that the C++ can say `TM * 2` and not `256`."""

from __future__ import annotations

from typing import Any

from kt._core.dtypes import DType

Number = bool | int | float


class NamedInt(int):
    name: str
    dtype: DType | None = None  # of one of NumPy's scalars, whose name is empty until it has one


class NamedFloat(float):
    name: str
    dtype: DType | None = None


class DerivedInt(int):
    """The result of arithmetic on integers of which at least one has a name."""

    symbol: str
    operands: tuple[int, int]
    terms: int


_MAX_TERMS = 4  # longer formulas read worse than their value


def named(value: Any, name: str) -> Any:
    """Return `value` under `name`, if it is an int or a float that has no name yet."""
    if type(value) in (NamedInt, NamedFloat) and not value.name:
        return typed(value, value.dtype, name)
    return typed(value, None, name) if type(value) in (int, float, DerivedInt) else value


def typed(value: float, dtype: DType | None, name: str = "") -> NamedInt | NamedFloat:
    """Return a constant that keeps `dtype` where it meets other numbers, as one of NumPy's scalars does."""
    result = NamedFloat(value) if isinstance(value, float) else NamedInt(value)
    result.name, result.dtype = name, dtype
    return result


def plain(value: Any) -> Any:
    """Return `value` without its spelling."""
    if isinstance(value, NamedInt | DerivedInt):
        return int(value)
    return float(value) if isinstance(value, NamedFloat) else value


def as_extent(size: int, item: object) -> int:
    """Return `size`, which is the value of `item`, with the spelling of `item` but without any dtype."""
    if isinstance(item, NamedInt) and item.name:
        return named(size, item.name)  # type: ignore[no-any-return]
    return item if isinstance(item, DerivedInt) else size


def _spelling(number: int) -> object:
    if isinstance(number, DerivedInt):
        return number.symbol, *map(_spelling, number.operands)
    return int(number), number.name if isinstance(number, NamedInt) else ""


def spelt_as(size: int, *extents: int) -> int:
    """Return `size` with the spelling of the `extents` that it stands for, if they all equal it and are spelt alike."""
    return extents[0] if size == extents[0] and len(set(map(_spelling, extents))) == 1 else int(size)


def derived(value: Number, symbol: str, left: Number, right: Number) -> Number:
    """Return `value`, spelt `left symbol right` if C++ computes the same from that and a name is kept by it."""
    numbers = (value, left, right)
    if not all(isinstance(n, int) and not isinstance(n, bool) and 0 <= n < 2**31 for n in numbers):
        return value
    terms = getattr(left, "terms", 1) + getattr(right, "terms", 1)
    if (type(left) is int and type(right) is int) or terms > _MAX_TERMS:
        return value
    result = DerivedInt(value)
    result.symbol, result.operands, result.terms = symbol, (left, right), terms  # type: ignore[assignment]
    return result
