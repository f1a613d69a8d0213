"""f-strings, and the text of the user's dataclasses."""

from __future__ import annotations

import ast
import dataclasses
from typing import Any

import libcst as cst

from kt._core.errors import TileTypeError
from kt.transpiler.frontend import calls, expressions, objects
from kt.transpiler.frontend.frame import Frame
from kt.transpiler.ops.arguments import describe
from kt.transpiler.ops.composites import contents, rebuilt, values_in
from kt.transpiler.ops.strings import Text, formatted, joined
from kt.transpiler.simt.records import Record


def interpolated(frame: Frame, string: cst.FormattedString) -> str | Text:
    return joined(_piece(frame, string, part) for part in string.parts)


def _piece(frame: Frame, string: cst.FormattedString, node: cst.BaseFormattedStringContent) -> str | Text:
    if isinstance(node, cst.FormattedStringText):
        literal = f"{string.prefix.replace('f', '')}{string.quote}{node.value} {string.quote}"
        return str(ast.literal_eval(literal))[:-1].replace("{{", "{").replace("}}", "}")
    assert isinstance(node, cst.FormattedStringExpression)
    item = expressions.evaluate(frame, node.expression)
    frame.outside.watch([item])
    spec = joined(_piece(frame, string, part) for part in node.format_spec or ())
    if not isinstance(spec, str):
        raise TileTypeError("a format must be known at compile time")
    parts = (node.whitespace_before_expression, node.expression, node.equal) if node.equal else ()
    label = "".join(map(cst.Module([]).code_for_node, parts))
    quoted = node.conversion in ("r", "a") or bool(label and not spec and not node.conversion)
    item = item if spec and not node.conversion else shown(frame, item, quoted=quoted)
    if node.conversion and not values_in(item):
        item, quoted = joined([formatted(item, quoted=quoted)]), False
    return joined([label, formatted(item, spec, quoted=quoted)])


def shown(frame: Frame, item: Any, *, quoted: bool) -> Any:
    """`item`, with its text in place of each dataclass: what `repr` gives if `quoted`, and else `str`."""
    if isinstance(item, Record):
        return Text((text,) if isinstance(text := _record_text(frame, item, quoted), str) else text.pieces)
    if isinstance(item, tuple) and any(isinstance(each, Record) for each in contents(item)):
        return rebuilt(item, [shown(frame, each, quoted=True) for each in item])
    return item


def _record_text(frame: Frame, record: Record, quoted: bool) -> str | Text:
    for name in ("__repr__",) if quoted else ("__str__", "__repr__"):
        if method := objects.special(frame, record, name):
            if not isinstance(text := calls.call(frame, method, [], {}), str | Text):
                raise TileTypeError(f"`{name}` must return a string, but it returned {describe(text)}")
            return text
    names = [field.name for field in dataclasses.fields(record.kind) if field.repr]
    fields = [(name, formatted(shown(frame, record.fields[name], quoted=True), quoted=True)) for name in names]
    inner = [part for name, text in fields for part in (", ", f"{name}=", text)][1:]
    return joined([f"{record.kind.__qualname__}(", *inner, ")"])
