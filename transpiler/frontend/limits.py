"""How large a kernel may be. Each limit stops a compilation that would take minutes, or crash a tool further on."""

from __future__ import annotations

import ast
from typing import Any

from kt._core.errors import Location, TileRecursionError, TileValueError
from kt.transpiler.ir.builder import builder
from kt.transpiler.ir.core import Block
from kt.transpiler.ir.types import TileType
from kt.transpiler.ops.composites import parts_of

MAX_CHARACTERS = 100_000  # of one function
MAX_SYNTAX_NODES = 20_000  # statements and expressions of one function: libcst takes a second for these
MAX_SYNTAX_DEPTH = 300  # libcst's parser overflows the stack some way beyond this
MAX_CALL_DEPTH = 1000
MAX_STEPS = 60_000  # statements run, expressions evaluated and operations made
MAX_ITEMS = 16_384  # of a tuple with those nested in it, or the characters of a string
MAX_LIST_ITEMS = 4096  # each is checked at every launch
MAX_REGION_DEPTH = 128  # a host compiler takes 256 levels of braces, and some regions need two
MAX_TOTAL_ELEMENTS = 1 << 25  # loops over registers are unrolled, so NVRTC's time grows with this

_SHORTEN = "use loops for what repeats, and pass tables as arrays"
_ITEMS_PER_STEP = 16  # that are counted or copied
_VISITS_PER_STEP = 4  # to items that are converted, compared or merged


def check_length(name: str, characters: int, where: Location) -> None:
    if characters > MAX_CHARACTERS:
        raise TileValueError(
            f"`{name}` is {characters:,} characters long, and the limit for one function is {MAX_CHARACTERS:,}",
            where,
            help=_SHORTEN,
        )


def check_syntax(name: str, root: ast.AST, where: Location) -> None:
    pending, count = [(root, 1)], 0
    while pending:
        node, depth = pending.pop()
        count += isinstance(node, ast.stmt | ast.expr | ast.pattern)
        if count > MAX_SYNTAX_NODES:
            raise TileValueError(
                f"`{name}` has more than {MAX_SYNTAX_NODES:,} statements and expressions, the limit for one function",
                where,
                help=_SHORTEN,
            )
        if depth > MAX_SYNTAX_DEPTH:
            raise TileRecursionError(
                f"`{name}` nests statements or expressions more than {MAX_SYNTAX_DEPTH} deep",
                where,
                help="split it into several statements, or use a loop",
            )
        # Python's tree has `a or b or c` as one node, where libcst and the front end nest.
        chain = node.values if isinstance(node, ast.BoolOp) else getattr(node, "ops", getattr(node, "generators", ()))
        pending += [(child, depth + max(1, len(chain))) for child in ast.iter_child_nodes(node)]


def step(count: float = 1) -> None:
    active = builder()
    active.count += count
    if active.count > MAX_STEPS:
        raise TileValueError(
            f"with helpers inlined and loops unrolled, the kernel takes more than {MAX_STEPS:,} steps to compile",
            help="loop over `range(...)`, which is not unrolled",
        )


def visit(items: int) -> None:
    """Count work that grows with a number of items, and that makes no operation."""
    step(items / _VISITS_PER_STEP)


def check_count(count: int) -> None:
    if count > MAX_ITEMS:
        raise TileValueError(
            f"this has at least {count:,} items, and a tuple, a dict or a string can have {MAX_ITEMS:,} at most",
            help="keep large data in a tile or an array",
        )


def check_items(item: Any) -> None:
    """Count a part once for each way to reach it, since everything that walks a tuple does."""
    pending, count = [item], 0
    while pending:
        each = pending.pop()
        if isinstance(each, str):
            count += len(each)
        elif parts := parts_of(each):
            count += len(parts)
            pending += parts
        check_count(count)
    step(count // _ITEMS_PER_STEP)


def check_body(body: Block) -> None:
    """Check the kernel as the passes will get it."""
    pending, elements = [(op, 0) for op in reversed(body.ops)], 0
    while pending:
        op, depth = pending.pop()
        elements += sum(value.type.size for value in op.results if isinstance(value.type, TileType))
        if elements > MAX_TOTAL_ELEMENTS:
            raise TileValueError(
                f"the kernel's tiles up to here have {elements:,} elements in all, and the limit is "
                f"{MAX_TOTAL_ELEMENTS:,}",
                op.location,
                help="use smaller tiles, or loop over `range(...)`, which is not unrolled",
            )
        if depth == MAX_REGION_DEPTH and op.blocks():
            raise TileRecursionError(
                f"run-time branches, loops and calls nest more than {MAX_REGION_DEPTH} deep here",
                op.location,
                help="each `elif` or `case` is a level; look values up in an array, or use a loop",
            )
        pending += [(inner, depth + 1) for block in reversed(op.blocks()) for inner in reversed(block.ops)]
