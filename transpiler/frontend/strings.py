"""f-strings."""

from __future__ import annotations

import ast

import libcst as cst

from kt._errors import TileTypeError
from kt.transpiler.frontend import expressions
from kt.transpiler.frontend.frame import Frame
from kt.transpiler.ops.composites import values_in
from kt.transpiler.ops.texts import Text, formatted, joined


def interpolated(frame: Frame, string: cst.FormattedString) -> str | Text:
    return joined(_piece(frame, string, part) for part in string.parts)


def _piece(frame: Frame, string: cst.FormattedString, node: cst.BaseFormattedStringContent) -> str | Text:
    if isinstance(node, cst.FormattedStringText):
        literal = f"{string.prefix.replace('f', '')}{string.quote}{node.value} {string.quote}"
        return str(ast.literal_eval(literal))[:-1].replace("{{", "{").replace("}}", "}")
    assert isinstance(node, cst.FormattedStringExpression)
    item = expressions.evaluate(frame, node.expression)
    frame.outside.watch(item)
    spec = joined(_piece(frame, string, part) for part in node.format_spec or ())
    if not isinstance(spec, str):
        raise TileTypeError("a format must be known at compile time")
    parts = (node.whitespace_before_expression, node.expression, node.equal) if node.equal else ()
    label = "".join(map(cst.Module([]).code_for_node, parts))
    if node.conversion == "s" and not values_in(item):
        item = formatted(item)
    quoted = node.conversion in ("r", "a") or bool(label and not spec and not node.conversion)
    return joined([label, formatted(item, spec, quoted=quoted)])
