"""Strings that hold run-time values, and how Python's and C's formats make them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from kt._core.dtypes import DType, float64, int32, int64, uint64
from kt._core.errors import TileTypeError, TileValueError
from kt.transpiler.ir.builder import spend
from kt.transpiler.ir.core import Value
from kt.transpiler.ir.numbers import plain
from kt.transpiler.ops import arguments, complexes
from kt.transpiler.ops.arguments import describe, is_tile
from kt.transpiler.ops.casts import cast
from kt.transpiler.ops.composites import Composite, List, Opaque, contents, values_in

_WIDEST_FIELD = 999
_PYTHON_SPEC = re.compile(r"([<>]?)([-+ ]?#?0?)(\d*(?:\.\d+)?)([dxXoeEfFgG]?)")


@dataclass(frozen=True)
class Field(Composite):
    """A run-time value, already of the type that its C conversion takes."""

    value: Value
    conversion: str  # "%5.2f"; "%s" prints a bool as Python does


@dataclass(frozen=True)
class Text(Composite):
    """A string with run-time values in it."""

    pieces: tuple[str | Field, ...]

    @property
    def description(self) -> str:
        return "a string that holds run-time values"


def _field(value: Value, options: str, letter: str) -> Field:
    dtype = value.dtype
    if letter == "s":
        return Field(value, f"%{options}s")
    if letter in "eEfFgGaA":
        return Field(cast(value, float64), f"%{options}{letter}")
    if dtype.is_float:
        raise TileTypeError(f"the format `{letter}` is for integers, but the value is {describe(value)}")
    letter = "u" if letter in "di" and dtype.is_integer and not dtype.signed else letter
    if dtype.bitwidth == 64:
        return Field(cast(value, int64 if dtype.signed else uint64), f"%{options}ll{letter}")
    return Field(value if dtype.bitwidth == 32 else cast(value, int32), f"%{options}{letter}")


def _usual_letter(dtype: DType) -> str:
    return "s" if dtype.is_bool else "f" if dtype.is_float else "d"


def joined(items: Iterable[str | Text]) -> str | Text:
    pieces = tuple(piece for item in items for piece in (item.pieces if isinstance(item, Text) else (item,)))
    return Text(pieces) if values_in(pieces) else "".join(map(str, pieces))


def _check_widths(spec: str) -> None:
    if any(float(digits) > _WIDEST_FIELD for digits in re.findall(r"\d+", spec)):
        raise TileValueError(f"a width or a precision can be {_WIDEST_FIELD} at most, but the format is `{spec}`")


def formatted(item: Any, spec: str = "", *, quoted: bool = False) -> str | Text:
    """What `format(item, spec)` gives, or `repr(item)` if `quoted`."""
    _check_widths(spec)
    spend(1)
    if complexes.is_complex(item) and is_tile(item):
        real, imag = (complexes.part(item, name) for name in ("real", "imag"))
        return joined(["(", formatted(real, spec), formatted(imag, "+" + spec.lstrip("+- ")), "j)"])
    if is_tile(item):
        found = _PYTHON_SPEC.fullmatch(spec)
        if found is None:
            raise TileValueError(
                f"a run-time value cannot have the format `{spec}`", help="use a width, a precision and one of dxXoefg"
            )
        align, flags, size, letter = found.groups()
        letter = letter or ("g" if "." in size else _usual_letter(item.dtype))
        return Text((_field(item, "-" * (align == "<") + flags.lstrip("-") + size, letter),))
    if isinstance(item, Text) and not spec:
        return item
    if isinstance(item, tuple) and not spec and any(isinstance(each, Value | Text) for each in contents(item)):
        inner = [part for each in item for part in (", ", formatted(each, quoted=True))][1:]
        opening, closing = ("[", "]") if isinstance(item, List) else ("(", ",)" if len(item) == 1 else ")")
        return joined([opening, *inner, closing])
    if any(isinstance(each, Value | Opaque) for each in contents(item)):
        raise TileTypeError(f"{describe(item)} cannot be printed", help="print tiles, scalars or its `.shape`")
    try:
        return format(repr(plain(item)) if quoted else plain(item), spec)
    except (TypeError, ValueError, OverflowError) as error:
        raise TileValueError(f"{describe(item)} cannot have the format `{spec}`: {error}") from None


def converted(conversion: str, item: Any) -> str | Text:
    """What a conversion of C's `printf`, such as `%5.2f`, gives."""
    _check_widths(conversion)
    options, letter = conversion[1:-1].rstrip("hl"), conversion[-1]
    if letter == "s" and isinstance(item, str):
        return f"%{options}s" % item
    if letter not in "diuoxXeEfFgGaA":
        raise TileValueError(f"`{conversion}` cannot print {describe(item)}", help="use one of diuoxXeEfFgGaA")
    exact = cast(item, float64) if isinstance(item, float) else arguments.tile(item, "each value to print")
    return Text((_field(exact, options, letter),))
