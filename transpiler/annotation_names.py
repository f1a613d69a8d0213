"""The names in annotations that Python does not evaluate. The front end looks them up, but no bytecode has them."""

from __future__ import annotations
import __future__

import ast
import functools
import typing
import warnings
from collections.abc import Iterable, Iterator
from types import CodeType
from typing import NamedTuple

from kt._core import forks


class Name(NamedTuple):
    text: str
    is_dotted: bool  # an attribute of it is taken


def in_code(code: CodeType, text: str) -> frozenset[Name]:
    """Return the names for a function or a class, and all within it, given the text of its file."""
    is_postponed = bool(code.co_flags & __future__.annotations.compiler_flag)
    return _by_definition(text, is_postponed).get((code.co_name, code.co_firstlineno), frozenset())


def in_values(annotations: Iterable[object]) -> Iterator[Name]:
    """Return the names in the strings among evaluated annotations."""
    for annotation in annotations:
        if isinstance(text := getattr(annotation, "__forward_arg__", annotation), str):
            yield from _in_expression(_parsed(f"({text})"), is_evaluated=False)
        else:
            yield from in_values(typing.get_args(annotation))


@functools.lru_cache(maxsize=256)
def _by_definition(text: str, is_postponed: bool) -> dict[tuple[str, int], frozenset[Name]]:
    found = {}
    for node in ast.walk(_parsed(text.removeprefix("\ufeff"))):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            first = min(each.lineno for each in (node, *node.decorator_list))
            found[node.name, first] = frozenset(_in_definition(node, is_postponed))
    return found


def _in_definition(definition: ast.AST, is_postponed: bool) -> Iterator[Name]:
    for node in ast.walk(definition):
        if annotation := getattr(node, "annotation", None) or getattr(node, "returns", None):
            yield from _in_expression(annotation, is_evaluated=not (is_postponed or isinstance(node, ast.AnnAssign)))


def _in_expression(expression: ast.AST, *, is_evaluated: bool) -> Iterator[Name]:
    dotted = {node.value for node in ast.walk(expression) if isinstance(node, ast.Attribute)}
    for node in ast.walk(expression):
        if isinstance(node, ast.Name) and not is_evaluated:
            yield Name(node.id, node in dotted)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield from in_values([node.value])


def _parsed(text: str) -> ast.AST:
    try:
        with forks.brief, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the import has shown them already
            return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):
        return ast.Pass()
