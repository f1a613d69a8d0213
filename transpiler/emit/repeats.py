"""Turns a long run of statements that a pass has cloned into one lambda, which each copy calls.

    {                                          const auto compute_p = [&](int j, Tile& p) { ...softmax... };
      const int j = 0;                         {
      Tile p; ...softmax...          =>          const int j = 0;
    }                                            Tile p; compute_p(j, p);
    for (int j = 1; j < n; ++j) {              }
      Tile p; ...softmax...                    for (int j = 1; j < n; ++j) {
    }                                            Tile p; compute_p(j, p);
                                               }

It works on the C++ once that is written, and only on copies whose text is the same. So the IR that was verified is the
IR that is emitted, a copy that its own bounds have simplified stays apart, and each parameter stands for the one
variable of its name: no two can alias, whichever values share a variable.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable

from kt.transpiler import cpp
from kt.transpiler.analysis.effects import has_side_effect
from kt.transpiler.emit.emitter import Emitter, Passage
from kt.transpiler.ir.control import Call, Versions, WarpSpecialize, escapes
from kt.transpiler.ir.core import Block, Op, Value
from kt.transpiler.ir.types import ArrayType, TileType

_FEWEST_LINES = 16  # a shorter run reads better in place
_NAME = re.compile(r'"(?:\\.|[^"\\])*"|/\*.*?\*/|(?<![\w.:])([A-Za-z_]\w*)')

Run = list[Passage]  # neighbours in one block


def share_repeats(out: Emitter) -> None:
    clones: defaultdict[object, list[Passage]] = defaultdict(list)
    for passage in out.passages.values():
        clones[tuple((op.statement, *(value.origin for value in op.results)) for op in passage.step)].append(passage)
    twins = {each: group for group in clones.values() if len(group) > 1 for each in group if _can_move(out, each)}
    done: set[Op] = set()
    for first in sorted(twins, key=lambda passage: passage.start):
        later = [each for each in twins[first] if each.start >= first.start and each.step[0] not in done]
        if first not in later:
            continue
        heads = [first, *(each for each in later if each is not first and _are_alike([first, each], twins))]
        runs = [[each] for each in heads]
        while len(following := [each for run in runs if (each := run[-1].following)]) == len(runs) > 1:
            if any(each in heads or each.step[0] in done for each in following) or not _are_alike(following, twins):
                break
            for run, each in zip(runs, following, strict=True):
                run.append(each)
        if len(runs) > 1 and len(cpp.code_of(_nodes(runs[0]))) >= _FEWEST_LINES and _share(out, runs):
            done.update(each for run in runs for op in _ops(run) for each in op.walk())


def _can_move(out: Emitter, passage: Passage) -> bool:
    """Whether it only computes. Waits, releases and stores stay where a reader can follow their order."""
    ops = [each for op in passage.step for each in op.walk()]
    values = [value for op in ops for value in (*op.operands(), *op.results)]
    return (
        all(isinstance(value.type, TileType | ArrayType) for value in values)
        and not any(map(has_side_effect, ops))
        and not any(map(escapes, passage.step))
        and not _is_in_helper(out, passage.step[0])
    )


def _is_in_helper(out: Emitter, op: Op) -> bool:
    """A helper is another C++ function, whose variables may have the same names as the kernel's."""
    return any(isinstance(outer, Call) for outer in out.plan.enclosing[op])


def _are_alike(passages: list[Passage], twins: dict[Passage, list[Passage]]) -> bool:
    first = passages[0]
    if not all(each in twins and twins[each] is twins[first] for each in passages):
        return False
    return all(cpp.code_of(each.nodes) == cpp.code_of(first.nodes) for each in passages[1:])


def _ops(run: Run) -> list[Op]:
    return [op for passage in run for op in passage.step]


def _nodes(run: Run) -> list[cpp.Node]:
    return [node for passage in run for node in passage.nodes]


def _place(node: cpp.Node, home: list[cpp.Node]) -> int:
    return next(place for place, each in enumerate(home) if each is node)


def _names_in(nodes: Iterable[cpp.Node]) -> set[str]:
    texts = (
        n.header if isinstance(n, cpp.Compound) else n.text for n in cpp.walk(nodes) if not isinstance(n, cpp.Comment)
    )
    return {name for text in texts for name in _NAME.findall(text)}


def _anchor(out: Emitter, runs: list[Run]) -> Passage | None:
    """What holds the first copy, in the innermost block that holds them all."""
    paths = [(*out.plan.enclosing[run[0].step[0]], run[0].step[0]) for run in runs]

    def blocks(depth: int) -> set[Block | None]:
        return {out.plan.block_of[path[depth]] if depth < len(path) else None for path in paths}

    depth = 0
    while len(blocks(depth + 1)) == 1 and None not in blocks(depth + 1):
        depth += 1
    is_one_function = not any(isinstance(op, Versions | WarpSpecialize) for path in paths for op in path[depth:])
    return out.passages.get(paths[0][depth]) if is_one_function else None


def _share(out: Emitter, runs: list[Run]) -> bool:
    first, nodes = runs[0], _nodes(runs[0])
    if (anchor := _anchor(out, runs)) is None:
        return False
    captured = {name for name, time in anchor.scope.items() if time < first[0].start}
    # What the run declares for the code after it is now declared by each caller.
    needed = {
        name
        for run in runs
        for name in _names_in(run[0].home[_place(_nodes(run)[-1], run[0].home) + 1 :])
        if run[0].start <= run[0].scope.get(name, -1) < run[-1].end
    }
    moved = [node for node in nodes if isinstance(node, cpp.Line) and not needed.isdisjoint(node.declares)]
    results = [name for line in moved for name in line.declares]
    types, *others = (_parameters(out, run, captured, results) for run in runs)
    if types is None or any(each != types for each in others) or not needed.issubset(results):
        return False

    named = [value for op in _ops(first) for value in op.results if value.name and isinstance(value.type, TileType)]
    chief = max(
        reversed(named), key=lambda value: (out.variables[value].name in results, value.tile.size), default=None
    )
    name = out.names.global_(f"compute_{chief.name}" if chief else "compute")
    trace = next(node.trace for node in cpp.walk(nodes) if node.trace)._replace(text="")
    body: list[cpp.Node] = []
    for node in nodes:
        if not (isinstance(node, cpp.Line) and any(node is line for line in moved)):
            body.append(node)
        elif node.assignment:
            body.append(cpp.Line(node.assignment, node.trace))
    parameters = ", ".join(f"{type} {parameter}" for parameter, type in types.items())
    out.include("ptx/base")
    function = cpp.Compound(f"const auto {name} = [&]({parameters}) KT_INLINED", body, trace, footer=";")
    lines = [node.trace.line for node in cpp.walk(nodes) if node.trace and node.trace.file == trace.file]
    span = "-".join(map(str, sorted({min(lines), max(lines)})))
    own = {name for node in cpp.walk(nodes) if isinstance(node, cpp.Line) for name in node.declares}
    variables = (out.variables[v].name for op in _ops(first) for v in op.results if v not in out.plan.inlined)
    changed = ", ".join(f"`{each}`" for each in dict.fromkeys(variables) if each in captured and each not in own)
    text = f"{trace.file}:{span}, which the code below runs in {len(runs)} places."
    comment = cpp.Comment(f"{text} It also changes {changed}." if changed else text)

    # It stands right above the first copy, or the loop or branch that holds that, and so below their variables.
    below = nodes[0] if anchor is first[0] else anchor.nodes[-1]
    place = _place(below, anchor.home)
    while place and isinstance(above := anchor.home[place - 1], cpp.Line) and above.text.startswith("#pragma"):
        place -= 1
    anchor.home[place:place] = [cpp.Line(), comment, function, cpp.Line()]
    for run in runs:
        home, place = run[0].home, _place(_nodes(run)[0], run[0].home)
        declarations = [cpp.Line(f"{types[result].removesuffix('&')} {result};") for result in results]
        call = cpp.Line(f"{cpp.call(name, *types)};", trace)
        home[place : place + len(_nodes(run))] = [cpp.Line(), *declarations, call, cpp.Line()]
    return True


def _parameters(out: Emitter, run: Run, captured: set[str], results: list[str]) -> dict[str, str] | None:
    """The type of each variable that the lambda cannot capture, or None if one of them has no type to write."""
    nested = (each for op in _ops(run) for each in op.walk())
    ops = [op for op in nested if not out.plan.is_inlined(op) and not _is_in_helper(out, op)]
    read = {out.variables[value].name: value for op in ops for value in out.plan.reads(op)}
    written = {out.variables[value].name for op in ops for value in (*op.results, *(to for to, _ in op.merges()))}
    values = read | {out.variables[value].name: value for op in _ops(run) for value in op.results}
    scope, start = run[0].scope, run[0].start
    inputs = [name for name in _names_in(_nodes(run)) - captured if scope.get(name, start) < start]
    types = {}
    for name in (*sorted(inputs, key=scope.__getitem__), *results):
        if name not in values or not _has_own_type(out, values[name]):
            return None
        types[name] = _parameter_type(out, values[name], name in written)
    return types


def _has_own_type(out: Emitter, value: Value) -> bool:
    """A formula would need an `auto` parameter, and NVRTC before 13.2 takes such a lambda for host code."""
    return isinstance(value.type, TileType) and value not in out.plan.formulas and value not in out.unsigned_counters


def _parameter_type(out: Emitter, value: Value, is_written: bool) -> str:
    type = out.value_type(value)
    return f"{type}&" if is_written else f"const {type}&" if value.is_distributed else type
