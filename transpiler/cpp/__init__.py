"""A small C++ tree. Expressions know their precedence, so brackets appear only where they are needed."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

WIDTH = 120
INDENT = "  "

_ATOM, _UNARY, _TERNARY = 20, 15, 2
_PRECEDENCE = {
    **dict.fromkeys(("*", "/", "%"), 13),
    **dict.fromkeys(("+", "-"), 12),
    **dict.fromkeys(("<<", ">>"), 11),
    **dict.fromkeys(("<", "<=", ">", ">="), 9),
    **dict.fromkeys(("==", "!="), 8),
    **{"&": 7, "^": 6, "|": 5, "&&": 4, "||": 3},
}
# C++ needs no brackets round these operators' operands, but readers and -Wparentheses do.
_BRACKETS_ANY_OTHER = ("<<", ">>", "&", "^", "|")
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")


@dataclass(frozen=True)
class Expr:
    text: str
    precedence: int = _ATOM
    symbol: str = ""  # the outermost binary operator
    left: Expr | None = None  # and its operands
    right: Expr | None = None
    unsigned: Expr | None = None  # if this is the cast of an unsigned expression to a signed type: that expression
    type: str = ""  # if this is a cast, written as a call of its type

    def __str__(self) -> str:
        return self.text

    def bracketed(self, needed: bool) -> str:
        return f"({self.text})" if needed else self.text

    @property
    def assigned(self) -> Expr:
        """The expression as the right side of an assignment, which converts by itself."""
        return self.unsigned or self


def call(function: object, *arguments: object, template: Iterable[object] = ()) -> Expr:
    parameters = ", ".join(map(str, template))
    return Expr(f"{function}{f'<{parameters}>' if parameters else ''}({', '.join(_unlike_parameters(arguments))})")


def _unlike_parameters(arguments: Iterable[object]) -> Iterator[str]:
    """g++ first reads `T(f(float(a[0]), float(a[1])))` as a declaration, and refuses it for naming `a` twice."""
    names = set()
    for argument in arguments:
        text, type = str(argument), argument.type if isinstance(argument, Expr) else ""
        if type and (declarator := re.fullmatch(r"\(([A-Za-z_]\w*)(\[[^a-z]*\])*\)", text.removeprefix(type))):
            text = f"static_cast<{type}>{declarator[0]}" if declarator[1] in names else text
            names.add(declarator[1])
        yield text


def braces(items: Iterable[object]) -> Expr:
    return Expr("{" + ", ".join(map(str, items)) + "}")


def subscript(array: object, index: object) -> Expr:
    return Expr(f"{array}[{index}]")


def member(owner: Expr, name: str) -> Expr:
    return Expr(f"{owner.bracketed(owner.precedence < _ATOM)}.{name}")


def labelled(name: str, value: object) -> str:
    """An argument with its parameter's name beside it."""
    return f"/*{name}=*/{str(value).lower() if isinstance(value, bool) else value}"


def number(value: int) -> Expr:
    return Expr(str(value), _UNARY if value < 0 else _ATOM)


def cast(type: str, operand: Expr) -> Expr:
    return call("static_cast", operand, template=[type]) if " " in type else Expr(f"{type}({operand})", type=type)


def from_unsigned(type: str, operand: Expr) -> Expr:
    return replace(cast(type, operand), unsigned=operand)


def unary(symbol: str, operand: Expr) -> Expr:
    return Expr(symbol + operand.bracketed(operand.precedence <= _UNARY), _UNARY)


def binary(left: Expr, symbol: str, right: Expr) -> Expr:
    precedence = _PRECEDENCE[symbol]

    def unclear(operand: Expr) -> bool:
        if not operand.symbol:
            return False
        if symbol in _COMPARISONS:
            return operand.symbol in _COMPARISONS
        return operand.symbol != symbol and (symbol in _BRACKETS_ANY_OTHER or (symbol, operand.symbol) == ("||", "&&"))

    left_text = left.bracketed(left.precedence < precedence or unclear(left))
    right_text = right.bracketed(right.precedence <= precedence or unclear(right))
    return Expr(f"{left_text} {symbol} {right_text}", precedence, symbol, left, right)


def chain(symbol: str, operands: Iterable[Expr], empty: str) -> Expr:
    result = None
    for operand in operands:
        result = operand if result is None else binary(result, symbol, operand)
    return result or Expr(empty)


def ternary(condition: Expr, then: Expr, otherwise: Expr) -> Expr:
    parts = [part.bracketed(part.precedence <= _TERNARY) for part in (condition, then, otherwise)]
    return Expr("{} ? {} : {}".format(*parts), _TERNARY)


def int_parameters(names: Iterable[str], body: Expr) -> str:
    """Declare parameters of type int. Those that `body` does not mention stay unnamed."""
    return ", ".join(f"int {name}" if re.search(rf"(?<![\w:.]){name}\b", body.text) else "int" for name in names)


def lambda_(capture: str, parameters: Iterable[str], result: Expr) -> Expr:
    return Expr(f"[{capture}]({int_parameters(parameters, result)}) {{ return {result}; }}")


class Trace(NamedTuple):
    """The Python statement that some C++ came from."""

    file: str  # its base name
    line: int
    text: str = ""  # empty if it is never worth quoting


@dataclass
class Line:
    """One simple statement or directive. An empty one is a blank line."""

    text: str = ""
    trace: Trace | None = None
    note: str = ""  # a comment at its end
    declares: tuple[str, ...] = ()  # variables that could as well be declared earlier
    assignment: str = ""  # what would then be left of it


@dataclass
class Comment:
    text: str
    trace = None


@dataclass
class Compound:
    """`header { body } else { otherwise } footer`"""

    header: str
    body: list[Node] = field(default_factory=list)
    trace: Trace | None = None
    otherwise: Compound | None = None
    footer: str = ""
    note: str = ""

    def branches(self) -> Iterator[Compound]:
        """Itself and each `else`. One that holds only an `if` becomes an `else if`."""
        branch: Compound | None = self
        while branch is not None:
            match branch:
                case Compound("else", [Compound() as chained], note="") if chained.header.startswith("if "):
                    branch = replace(chained, header=f"else {chained.header}")
            yield branch
            branch = branch.otherwise


Node = Line | Comment | Compound
Listing = list[tuple[str, Trace | None]]  # lines of text


def walk(nodes: Iterable[Node]) -> Iterator[Node]:
    for node in nodes:
        if isinstance(node, Compound):
            for branch in node.branches():
                yield branch
                yield from walk(branch.body)
        else:
            yield node


def listing(nodes: list[Node], depth: int = 0) -> Listing:
    """A line with no trace, such as a declaration or a comment, takes the next one in its block, or else the last."""
    lines = list(_lines(nodes, INDENT * depth))
    following = next((trace for _, trace in reversed(lines) if trace), None)
    for place, (text, trace) in reversed(list(enumerate(lines))):
        following = trace or following
        lines[place] = text, following if text else None
    return lines


def code_of(nodes: list[Node]) -> list[tuple[str, object]]:
    """What two copies of the same code have in common: each line but the comments, and its place in the Python."""
    lines = ((text, trace and trace[:2]) for text, trace in _lines(nodes, ""))
    return [(text, place) for text, place in lines if text and not text.lstrip().startswith("//")]


def render(nodes: list[Node], depth: int = 0) -> str:
    return "\n".join(text for text, _ in _lines(nodes, INDENT * depth))


def comment_lines(text: str, indent: str = "") -> list[str]:
    """Return `text` as `//` lines that can neither swallow the next line nor hold a control character."""
    lines = []
    for line in text.splitlines() or [""]:
        line = "".join(c if c.isprintable() else " " for c in line).rstrip()
        lines.append(f"{indent}// {line}{' .' if line.endswith(('??/', chr(92))) else ''}".rstrip())
    return lines


def _lines(nodes: list[Node], indent: str) -> Iterator[tuple[str, Trace | None]]:
    started = blank = False
    for node in nodes:
        if isinstance(node, Line) and not node.text:
            blank = started
            continue
        if blank:
            yield "", None
        started, blank = True, False
        if isinstance(node, Comment):
            yield from ((line, None) for line in comment_lines(node.text, indent))
        elif isinstance(node, Line):
            yield from _wrapped(node.text, node, indent)
        else:
            yield from _compound(node, indent)


def _compound(node: Compound, indent: str) -> Listing:
    lines: Listing = []
    for branch in node.branches():
        lines += _wrapped(f"{'} ' * bool(lines)}{branch.header} {{".lstrip(), branch, indent)
        lines += listing(branch.body, len(indent) // len(INDENT) + 1)
    return [*lines, (f"{indent}}}{node.footer}", lines[-1][1])]


def _wrapped(text: str, node: Line | Compound, indent: str) -> Listing:
    """Text that has line breaks is laid out already."""
    suffix = f"  {comment_lines(node.note)[0]}" if node.note else ""
    lines = [indent + line for line in text.split("\n")] if "\n" in text else wrap(text, indent, WIDTH - len(suffix))
    lines[-1] += suffix
    return [(line, node.trace) for line in lines]


# Where a line may break, from the best place to the worst within one level of brackets.
_BREAKS = re.compile(
    r"(?P<a> (?=\? ))|(?P<b>, |; (?!}))|(?P<c> (?=: )| \|\| | && )|(?P<d> [<>]=? | [=!]= )"
    r"|(?P<e> [-+] )|(?P<f> [*/%] )|(?P<g> = )"
)
_ONE_RETURN = re.compile(r'([^"{]*\) \{) (return .*;) (\};?)')  # a function or a lambda


def wrap(text: str, indent: str, width: int = WIDTH) -> list[str]:
    """Break a statement where its brackets are shallowest, keeping each line reasonably full."""
    if len(indent) + len(text) <= width:
        return [indent + text]
    if function := _ONE_RETURN.fullmatch(text):
        return [indent + function[1], *wrap(function[2], indent + INDENT), indent + function[3]]
    depths, depth, quoted = [], 0, False
    for k, character in enumerate(text):
        quoted ^= character == '"' and text[k - 1] != "\\"
        opens = character in "([{" or (character == "<" and text[k - 1] not in " <")
        closes = character in ")]}" or (character == ">" and text[k - 1] not in " ->")
        depth += 0 if quoted else opens - closes
        depths.append(None if quoted else depth)

    # A call whose arguments fit on one line of their own reads best so.
    opening = max((k for k in range(1, len(text)) if (depths[k - 1], depths[k]) == (0, 1)), default=0)
    head, arguments = indent + text[: opening + 1], indent + 2 * INDENT + text[opening + 1 :]
    is_one_call = re.fullmatch(r"[^?]*[\w>]\(", head) and depths[opening:].count(0) == len(");") and text.endswith(");")
    if is_one_call and max(len(head), len(arguments)) <= width:
        return [head, arguments]

    lines, start, margin = [], 0, indent
    while len(margin) + len(text) - start > width:
        limit = start + width - len(margin)
        breaks = [
            (level + (match.lastgroup == "g"), match.lastgroup, -match.end())
            for match in _BREAKS.finditer(text, start + (limit - start) // 4, limit + 8)
            if (level := depths[match.end() - 1]) is not None and match.end() <= limit + 1
        ]
        if not breaks:
            break
        end = -min(breaks)[2]
        lines.append(margin + text[start:end].rstrip())
        start, margin = end, indent + 2 * INDENT
    return [*lines, margin + text[start:]]
