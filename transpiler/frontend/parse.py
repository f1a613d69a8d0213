"""Finds a function's own lines in its file, and parses those with libcst."""

from __future__ import annotations

import ast
import functools
import warnings
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import CodeType, FunctionType

import libcst as cst
from libcst.metadata import CodeRange, MetadataWrapper, PositionProvider

from kt._errors import CompileError, Location, TileRecursionError, TileSyntaxError
from kt.transpiler import source

MAX_NESTING = 300  # libcst's parser overflows the stack some way beyond this


@dataclass(frozen=True)
class Parsed:
    node: cst.FunctionDef
    filename: str
    lines: list[str]
    positions: Mapping[cst.CSTNode, CodeRange]
    line_offset: int

    def locate(self, node: cst.CSTNode, caller: Location | None = None) -> Location:
        span = self.positions[node]
        line = span.start.line + self.line_offset
        text = self.lines[line - 1].rstrip("\r\n")
        end = span.end.column if span.end.line == span.start.line else len(text)
        return Location(self.filename, line, span.start.column, end, text, caller)


_parsed: weakref.WeakKeyDictionary[FunctionType, Parsed] = weakref.WeakKeyDictionary()


def parse(function: FunctionType) -> Parsed:
    if function not in _parsed:
        _parsed[function] = _parse(function)
    return _parsed[function]


def _parse(function: FunctionType) -> Parsed:
    code = function.__code__
    if code.co_name == "<lambda>":
        raise TileSyntaxError("kt does not translate a lambda", help="write it with `def`")
    snapshot = source.snapshot(function)
    if snapshot is None:
        raise CompileError(
            f"Python kept no source text for `{code.co_name}`, which was defined in {code.co_filename}",
            help="define it in a file or a notebook cell; for generated text, put its lines in `linecache.cache` "
            "under the file name given to `compile`",
        )
    filename = code.co_filename
    definition = _find(code, snapshot)
    if definition is None:
        raise CompileError(
            f"{filename} was edited after `{code.co_name}` was imported from it, so its text is not what was imported",
            help="reload the module, or restart the program",
        )
    where = Location(filename, definition.lineno, text=snapshot.lines[definition.lineno - 1].rstrip("\r\n"))
    if isinstance(definition, ast.AsyncFunctionDef):
        raise TileSyntaxError("kernels and their helpers cannot be `async`", where)
    if _depth(definition) > MAX_NESTING:
        raise TileRecursionError(
            f"`{code.co_name}` nests statements or expressions more than {MAX_NESTING} deep",
            where,
            help="split it into several statements, or use a loop",
        )

    # An indented function parses as the body of an `if`, whatever its comments and strings do in the margin.
    header = ["if True:\n"] if definition.col_offset else []
    text = "".join(header + snapshot.lines[definition.lineno - 1 : definition.end_lineno])
    try:
        module = cst.parse_module(text.replace("\f", " " if header else "").rstrip() + "\n")
    except cst.ParserSyntaxError as error:
        raise TileSyntaxError(f"libcst cannot parse `{code.co_name}`: {error.message}", where) from None
    node = module.body[0].body.body[0] if header else module.body[0]  # type: ignore[union-attr]
    assert isinstance(node, cst.FunctionDef)
    positions = MetadataWrapper(module, unsafe_skip_copy=True).resolve(PositionProvider)
    return Parsed(node, filename, snapshot.lines, positions, definition.lineno - 1 - len(header))


def _find(code: CodeType, snapshot: source.Snapshot) -> ast.FunctionDef | ast.AsyncFunctionDef | None:
    """Return the definition that `code` was compiled from, if the snapshot still holds it."""
    try:
        definitions, codes = _index("".join(snapshot.lines))
    except (SyntaxError, ValueError, RecursionError):
        return None
    key = (code.co_name, code.co_firstlineno)
    rewritten = any(name.startswith("@py") for name in code.co_names + code.co_varnames)  # by pytest, for `assert`
    if snapshot.is_file and not rewritten and (key not in codes or _essence(codes[key]) != _essence(code)):
        return None
    return definitions.get(key)


@functools.lru_cache(maxsize=16)
def _index(
    text: str,
) -> tuple[dict[tuple[str, int], ast.FunctionDef | ast.AsyncFunctionDef], dict[tuple[str, int], CodeType]]:
    """The functions of a file, by name and first line."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the import has shown them already
        tree = ast.parse(text.removeprefix("\ufeff"))
        module = compile(tree, "", "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]
    definitions = {(f.name, min(n.lineno for n in [f, *f.decorator_list])): f for f in functions}
    return definitions, {(code.co_name, code.co_firstlineno): code for code in _nested_codes(module)}


def _nested_codes(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _nested_codes(constant)


def _essence(code: CodeType) -> object:
    constants = [_essence(each) if isinstance(each, CodeType) else repr(each) for each in code.co_consts]
    return code.co_code, code.co_names, code.co_varnames, constants


def _depth(root: ast.AST) -> int:
    level, depth = [root], 0
    while level:
        level, depth = [child for node in level for child in ast.iter_child_nodes(node)], depth + 1
    return depth
