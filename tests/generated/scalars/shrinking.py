"""Cuts a program down to what it needs in order to fail."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from pathlib import Path

from generated.scalars.programs import Fault, Program, faults

_PER_COMPILATION = 16
_MAX_COMPILATIONS = 60


def shrunk(fault: Fault, model: str, folder: Path) -> Fault:
    tried: set[str] = set()
    for _ in range(_MAX_COMPILATIONS):
        batch: list[Program] = []
        for source in sorted(set(_smaller(fault.program.source)) - tried, key=lambda text: (len(text), text)):
            tried.add(source)
            if (candidate := Program(source, fault.program.inputs)).expected:
                batch.append(candidate)
            if len(batch) == _PER_COMPILATION:
                break
        if not batch:
            break
        fault = next((each for each in faults(batch, model, folder) if each.kind == fault.kind), fault)
    return fault


def _smaller(source: str) -> Iterator[str]:
    """Each text that lacks a run of statements, has a block in its statement's place, or an operand in its user's."""
    tree = ast.parse(source)
    for node in list(ast.walk(tree)):
        for field, old in ast.iter_fields(node):
            if field in ("annotation", "returns", "func", "target", "targets") or not old:
                continue
            for new in _replacements(old, keeps_last=node is tree):
                if new or field == "orelse":
                    setattr(node, field, new)
                    yield ast.unparse(tree) + "\n"
            setattr(node, field, old)


def _replacements(old: object, *, keeps_last: bool) -> Iterator[object]:
    if isinstance(old, ast.expr):
        yield from _operands(old)
    elif isinstance(old, list):
        count = len(old) - keeps_last
        for place, item in enumerate(old[:count]):
            if isinstance(item, ast.stmt):
                yield from (old[:place] + old[end:] for end in (place + 1, count))
                yield old[place:]
                if not isinstance(item, ast.FunctionDef):
                    blocks = (getattr(item, name, []) for name in ("body", "orelse"))
                    yield from (old[:place] + block + old[place + 1 :] for block in blocks)
            elif isinstance(item, ast.expr):
                yield from ([*old[:place], inner, *old[place + 1 :]] for inner in _operands(item))


def _operands(node: ast.expr) -> Iterator[ast.expr]:
    if not isinstance(node, ast.Attribute | ast.Subscript):
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.expr) and child is not getattr(node, "func", None):
                yield child
                yield from _operands(child)
