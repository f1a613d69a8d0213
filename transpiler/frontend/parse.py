"""Finds a function's own lines in its file, and parses those with libcst."""

from __future__ import annotations

import ast
import functools
import re
import warnings
import weakref
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import CodeType, FunctionType

import libcst as cst
from libcst.metadata import CodeRange, MetadataWrapper, PositionProvider

from kt._core import arrivals, forks
from kt._core.errors import CompileError, Location, TileSyntaxError
from kt.transpiler import source
from kt.transpiler.frontend import limits
from kt.transpiler.frontend.syntax_index import Outline

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Key = tuple[str, int]  # a function's name and first line

EVALUATED = "<static_eval>"  # among the globals of an expression that Python evaluates at compile time

_STRAY_HELP = "put @kt.function above it, or above the function that defines it, so that cloudpickle sends all it needs"


@dataclass(frozen=True)
class Parsed:
    node: cst.FunctionDef | cst.Lambda
    filename: str
    lines: list[str]  # as libcst counts them
    positions: Mapping[cst.CSTNode, CodeRange]
    line_offset: int
    outline: Outline

    @property
    def name(self) -> str:
        return self.node.name.value if isinstance(self.node, cst.FunctionDef) else "lambda"

    @property
    def doc(self) -> str:
        return (self.node.get_docstring() if isinstance(self.node, cst.FunctionDef) else None) or ""

    def locate(self, node: cst.CSTNode, caller: Location | None = None) -> Location:
        span = self.positions[node]
        line, text = span.start.line + self.line_offset, self.lines[span.start.line - 1]
        end = span.end.column if span.end.line == span.start.line else len(text)
        return Location(self.filename, line, span.start.column, end, text, caller)

    def on_one_line(self, node: cst.CSTNode) -> str:
        """The text of a statement, without the line breaks and comments inside it."""
        start, end = self.positions[node].start, self.positions[node].end
        lines = self.lines[start.line - 1 : end.line]
        lines[-1] = lines[-1][: end.column]
        lines[0] = lines[0][start.column :]
        return lines[0] if len(lines) == 1 else _joined("\n".join(lines))


@functools.lru_cache(maxsize=256)
def _joined(text: str) -> str:
    text = re.sub(r"""("[^"\n]*"|'[^'\n]*')|#.*""", r"\1", text)
    text = "\n".join(filter(None, (line.removesuffix("\\").strip() for line in text.split("\n"))))
    return re.sub(r"(?<=[(\[{])\n|\n(?=[)\]}])", "", text).replace("\n", " ")


class _Wrapper(MetadataWrapper):
    def visit_batched(self, *_: object, **__: object) -> cst.CSTNode:
        """Positions need no batched visitor, but libcst would copy the whole tree for none."""
        return self.module


_parsed: weakref.WeakKeyDictionary[FunctionType, tuple[CodeType, Parsed]] = weakref.WeakKeyDictionary()


def parse(function: FunctionType) -> Parsed:
    if function not in _parsed or _parsed[function][0] is not function.__code__:
        _parsed[function] = function.__code__, _parse(function)
    return _parsed[function][1]


def _parse(function: FunctionType) -> Parsed:
    code = function.__code__
    if EVALUATED in function.__globals__:
        raise TileSyntaxError(
            "a lambda that is written inside `static_eval` can be called only by Python",
            help="call it inside `static_eval`, or write it outside",
        )
    snapshot = source.snapshot(function)
    is_stray = arrivals.is_stray(function)
    if snapshot is None and is_stray:
        raise CompileError(f"`{code.co_name}` came from another process without its source text", help=_STRAY_HELP)
    if snapshot is None:
        raise CompileError(
            f"Python kept no source text for `{code.co_name}`, which was defined in {code.co_filename}",
            help="define it in a file or a notebook cell; for generated text, put its lines in `linecache.cache` "
            "under the file name given to `compile`",
        )
    filename = snapshot.filename
    first = "".join(snapshot.lines[code.co_firstlineno - 1 : code.co_firstlineno]).rstrip("\r\n")
    start = Location(filename, code.co_firstlineno, text=first)
    limits.check_length(code.co_name, len(source.text_of(function) or ""), start)  # before the file is parsed
    definition = _find(code, snapshot)
    if definition is None and is_stray:
        problem = f"`{code.co_name}` came from another process without its source text, and {filename} differs here"
        raise CompileError(problem, help=_STRAY_HELP)
    if lacking := source.lacking_names(function):
        problem = f"`{code.co_name}` came from another process without `{lacking[0]}`, which an annotation names"
        raise CompileError(problem, start, help=_STRAY_HELP)
    if definition is None:
        raise CompileError(
            f"{filename} was edited after `{code.co_name}` was imported from it, so its text is not what was imported",
            help="reload the module, or restart the program",
        )
    where = Location(filename, definition.lineno, text=snapshot.lines[definition.lineno - 1].rstrip("\r\n"))
    if isinstance(definition, ast.AsyncFunctionDef):
        raise TileSyntaxError("kernels and their helpers cannot be `async`", where)
    limits.check_syntax(code.co_name, definition, where)

    lines = snapshot.lines[definition.lineno - 1 : definition.end_lineno]
    limits.check_length(code.co_name, sum(map(len, lines)), start)  # with the statements that Python made no code for
    shown = [_without_page_break(line).rstrip("\r\n") for line in lines]
    if isinstance(definition, ast.Lambda):  # in brackets, with blanks in place of what stands before it
        lines[-1] = lines[-1].encode()[: definition.end_col_offset].decode() + ")"
        column = len(lines[0].encode()[: definition.col_offset].decode())
        header, lines[0] = ["(\n"], " " * column + lines[0][column:]
    else:  # an indented function parses as the body of an `if`, whatever its comments and strings do in the margin
        header = ["if True:\n"] if _without_page_break(lines[0])[0].isspace() else []
    try:
        module = cst.parse_module("".join(header + list(map(_without_page_break, lines))).rstrip() + "\n")
    except cst.ParserSyntaxError as error:
        raise TileSyntaxError(f"libcst cannot parse `{code.co_name}`: {error.message}", where) from None
    node: cst.CSTNode = module
    while not isinstance(node, cst.FunctionDef | cst.Lambda):
        node = node.value if isinstance(node, cst.Expr) else _first_statement(node)
    positions = _Wrapper(module, unsafe_skip_copy=True).resolve(PositionProvider)
    return Parsed(node, filename, header + shown, positions, definition.lineno - 1 - len(header), Outline(positions))


def _without_page_break(line: str) -> str:
    """Python counts indentation from the last form feed in it, and libcst does not."""
    return re.sub(r"^[ \t\f]*\f", "", line) if "\f" in line else line


def _first_statement(node: cst.CSTNode) -> cst.CSTNode:
    assert isinstance(node, cst.Module | cst.If | cst.IndentedBlock | cst.SimpleStatementLine)
    return node.body if isinstance(node, cst.If) else node.body[0]


def _find(code: CodeType, snapshot: source.Snapshot) -> Definition | None:
    """Return the definition that `code` was compiled from, if the snapshot still holds it."""
    try:
        tree, codes = _index("".join(snapshot.lines))
    except (SyntaxError, ValueError, RecursionError):
        return None
    key = (code.co_name, code.co_firstlineno)
    rewritten = any(name.startswith("@py") for name in code.co_names + code.co_varnames)  # by pytest, for `assert`
    if snapshot.is_file and not rewritten and _essence(code) not in map(_essence, codes.get(key, ())):
        return None
    candidates = _definitions(tree, key)
    if len(candidates) <= 1:
        return next(iter(candidates), None)
    if found := _lambda_by_position(code, candidates) or _lambda_by_code(code, "".join(snapshot.lines), candidates):
        return found
    raise TileSyntaxError(
        f"several lambdas start at {code.co_filename}:{code.co_firstlineno}, and this Python cannot tell them apart",
        help="give each a line of its own, or write it with `def`",
    )


def _lambda_by_position(code: CodeType, candidates: list[Definition]) -> Definition | None:
    """Among the lambdas that start on one line, the innermost whose body holds all of the instructions of `code`."""
    spans = [span for span in getattr(code, "co_positions", tuple)() if None not in span and span[2:] != (0, 0)]
    for candidate in reversed(candidates):
        body = candidate.body
        assert isinstance(body, ast.expr)
        start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
        if spans and all(start <= (line, column) and (last, after) <= end for line, last, column, after in spans):
            return candidate
    return None


def _lambda_by_code(code: CodeType, text: str, candidates: list[Definition]) -> Definition | None:
    """Where instructions have no columns, as in Python 3.10, compile the file with each candidate on a line apart."""
    tree, past_the_end = _syntax_tree(text), text.count("\n") + 2
    for line, node in enumerate(_definitions(tree, (code.co_name, code.co_firstlineno)), past_the_end):
        node.lineno, node.end_lineno = line, line + 1
    moved = [each for each in _nested_codes(_compiled(tree)) if each.co_firstlineno >= past_the_end]
    same = [each for each in moved if (_essence(each), each.co_freevars) == (_essence(code), code.co_freevars)]
    return candidates[same[0].co_firstlineno - past_the_end] if same else None


def _syntax_tree(text: str) -> ast.Module:
    with forks.brief, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the import has shown them already
        return ast.parse(text.removeprefix("\ufeff"))


def _compiled(tree: ast.Module) -> CodeType:
    with forks.brief, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        code: CodeType = compile(tree, "", "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    return code


@functools.lru_cache(maxsize=16)
def _index(text: str) -> tuple[ast.Module, dict[Key, list[CodeType]]]:
    """A file's syntax tree, and the code of its functions."""
    tree = _syntax_tree(text)
    codes: defaultdict[Key, list[CodeType]] = defaultdict(list)
    for code in _nested_codes(_compiled(tree)):
        codes[code.co_name, code.co_firstlineno].append(code)
    return tree, codes


def _definitions(tree: ast.Module, key: Key) -> list[Definition]:
    """The functions that have this name and first line, outermost first."""
    _, line = key
    around = (each for each in tree.body if _first_line(each) <= line <= (each.end_lineno or line))
    functions = (node for each in around for node in ast.walk(each) if isinstance(node, Definition))
    return [node for node in functions if (getattr(node, "name", "<lambda>"), _first_line(node)) == key]


def _first_line(node: ast.stmt | ast.expr) -> int:
    return min(each.lineno for each in [node, *getattr(node, "decorator_list", ())])


def _nested_codes(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _nested_codes(constant)


def _essence(code: CodeType) -> object:
    return code.co_code, code.co_names, code.co_varnames, list(map(_constant, code.co_consts))


def _constant(value: object) -> object:
    if isinstance(value, frozenset):  # its order depends on how it was made
        return sorted(map(repr, value))
    return _essence(value) if isinstance(value, CodeType) else repr(value)
