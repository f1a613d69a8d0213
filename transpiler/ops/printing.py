"""Printing and assertions. One thread speaks for its block, but for the scalars of a thread kernel."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from kt._dtypes import DType, bool_, float64, int32, int64, uint64
from kt._errors import TileTypeError, TileValueError
from kt.transpiler.emit import cpp
from kt.transpiler.ir.builder import builder
from kt.transpiler.ir.core import Op, Provide, Value
from kt.transpiler.ir.kernel import Kernel
from kt.transpiler.ir.numbers import plain
from kt.transpiler.layout.blocked import blocked
from kt.transpiler.ops import arguments
from kt.transpiler.ops.arguments import describe, is_tile
from kt.transpiler.ops.casts import cast
from kt.transpiler.ops.composites import Composite, leaves, values_in
from kt.transpiler.ops.exchange import ThroughScratch
from kt.transpiler.ops.reduce import min_
from kt.transpiler.ops.registry import builtin
from kt.transpiler.ops.shapes import reshaped
from kt.transpiler.simt import complexes

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter

_MOST_ARGUMENTS = 32  # of one printf on a GPU
_WIDEST_FIELD = 999
_C_FIELD = re.compile(r"(%[-+ #0]*\d*(?:\.\d+)?(?:hh?|ll?)?[a-zA-Z%]?)")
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
    if isinstance(item, tuple) and not spec and values_in(item):
        inner = [part for each in item for part in (", ", formatted(each, quoted=True))][1:]
        return joined(["(", *inner, ",)" if len(item) == 1 else ")"])
    if values_in(item):
        raise TileTypeError(f"{describe(item)} cannot be printed", help="print tiles, scalars or its `.shape`")
    try:
        return format(repr(plain(item)) if quoted else plain(item), spec)
    except (TypeError, ValueError, OverflowError) as error:
        raise TileValueError(f"{describe(item)} cannot have the format `{spec}`: {error}") from None


def string_literal(text: str) -> cpp.Expr:
    """A NUL would end the string in C, so it is shown as `\\0`."""
    escapes = {0: "\\\\0", ord('"'): '\\"', ord("\\"): "\\\\", ord("\n"): "\\n", ord("\t"): "\\t"}
    spelt = (escapes.get(b, chr(b) if 32 <= b < 127 else f"\\{b:03o}") for b in text.encode(errors="replace"))
    return cpp.Expr('"' + "".join(spelt).replace("??", "?\\?") + '"')


@dataclass(eq=False)
class Print(Op):
    has_effect = True

    format: str
    scalars: tuple[Value, ...]
    per_thread: bool = False

    def emit(self, out: Emitter) -> None:
        out.include("print")
        inputs = [cpp.call("kt::spelt", out.scalar(v)) if v.dtype.is_bool else out.scalar(v) for v in self.scalars]
        call = cpp.call("kt::print", string_literal(self.format), *inputs)
        out.statement(call if self.per_thread else f"if ({out.group}.thread == 0) {call}")


@dataclass(eq=False)
class PrintTile(ThroughScratch):
    has_effect = True

    source: Value
    conversion: str

    def settle(self, kernel: Kernel, provide: Provide) -> None:
        layout = self.source.layout or blocked(self.source.shape, kernel.group.count)
        self.source = provide(self.source, layout, exactly=True)

    def emit(self, out: Emitter) -> None:
        out.include("print_tile")
        inputs = (string_literal(self.conversion), out.registers(self.source), self.buffer(out, self.source.tile.size))
        out.statement(cpp.call("kt::print_tile", out.group, *inputs, template=[out.layout(self.source.placed)]))


@dataclass(eq=False)
class Assert(Op):
    has_effect = True

    condition: Value  # a scalar
    message: str
    per_thread: bool = False

    def emit(self, out: Emitter) -> None:
        out.include("ptx/debug")
        place = (string_literal(os.path.basename(self.location.filename)), self.location.line)
        call = cpp.call("kt::fail", string_literal(self.message), *place)
        failed = cpp.unary("!", out.scalar(self.condition))
        if not self.per_thread:
            failed = cpp.binary(failed, "&&", cpp.Expr(f"{out.group}.thread == 0"))
        out.statement(f"if ({failed}) {call}")


def _is_per_thread(*values: Value) -> bool:
    return builder().kernel.options.block is not None and not any(value.is_spread for value in values)


def _write(text: str | Text) -> None:
    """Print with as few calls as can be, since other blocks' output may come between two of them."""
    format, scalars = "", list[Value]()
    per_thread = _is_per_thread(*values_in(text))

    def flush() -> None:
        nonlocal format
        if format:
            builder().add(Print(format, tuple(scalars), per_thread))
        format = ""
        scalars.clear()

    for piece in text.pieces if isinstance(text, Text) else (text,):
        if isinstance(piece, str):
            format += piece.replace("%", "%%")
        elif piece.value.is_spread:
            flush()
            builder().add(PrintTile(piece.value, piece.conversion))
        else:
            if len(scalars) == _MOST_ARGUMENTS:
                flush()
            rank = len(piece.value.shape)
            format += "[" * rank + piece.conversion + "]" * rank
            scalars.append(reshaped(piece.value, ()))
    flush()


def _string(item: Any, what: str) -> str:
    if not isinstance(item, str):
        raise TileTypeError(f"{what} must be a constant string, but it is {describe(item)}")
    return item


@builtin
def print_(*args: Any, sep: Any = " ", end: Any = "\n") -> None:
    """Print tiles, scalars, constants and f-strings, once for each block or thread. A tile prints as nested lists."""
    between = _string(sep, "`sep`")
    items = [part for item in args for part in (between, formatted(item))][1:]
    _write(joined([*items, _string(end, "`end`")]))


@builtin
def printf(format: Any, *args: Any) -> None:
    """Print by a C format, once for each block. A tile's conversion applies to each element; `l` is never needed."""
    pieces = _C_FIELD.split(_string(format, "`format`"))
    count = sum(piece != "%%" for piece in pieces[1::2])
    if count != len(args):
        raise TileTypeError(f"the format has {count} conversions, but there are {len(args)} values to print")
    items, text = iter(args), list[str | Text]()
    for literal, conversion in itertools.zip_longest(pieces[::2], pieces[1::2], fillvalue=""):
        text += [literal, conversion[:1] if conversion in ("", "%%") else _converted(conversion, next(items))]
    _write(joined(text))


def _converted(conversion: str, item: Any) -> str | Text:
    _check_widths(conversion)
    options, letter = conversion[1:-1].rstrip("hl"), conversion[-1]
    if letter == "s" and isinstance(item, str):
        return f"%{options}s" % item
    if letter not in "diuoxXeEfFgGaA":
        raise TileValueError(f"`{conversion}` cannot print {describe(item)}", help="use one of diuoxXeEfFgGaA")
    exact = cast(item, float64) if isinstance(item, float) else arguments.tile(item, "each value to print")
    return Text((_field(exact, options, letter),))


@builtin
def assert_(cond: Any, /, message: Any = None) -> None:
    """Stop the launch with an error unless every element of `cond` is true. The `assert` statement does the same."""
    if any(isinstance(leaf, Value) for leaf in leaves(message)):
        raise TileTypeError("the message of an assertion must be a constant string", help="`print` the values first")
    condition = arguments.operand(cond, "the condition of an assertion")
    if not isinstance(condition, Value) and condition:
        return
    holds = cast(condition, bool_)
    per_thread = _is_per_thread(holds)
    holds = cast(min_(holds), bool_) if holds.is_spread else reshaped(holds, ())
    location = builder().location
    builder().add(Assert(holds, location.text.strip() if message is None else str(message), per_thread))
