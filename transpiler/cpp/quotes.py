"""Shows a Python statement above the C++ that it became, where that takes more than one line.

    const int row = blockIdx.x;                       one line speaks for itself

    // scale.py:7: ys = alpha * xs + ys               a group is a paragraph, under its Python
    #pragma unroll
    for (int i = 0; i < Row::kRegisters; ++i) {
      ys[i] = alpha * xs[i] + ys[i];
    }

A statement whose work is spread out, as an MMA and the wait for it are, is quoted where its work starts.
"""

from __future__ import annotations

import itertools
import re
from collections import Counter
from dataclasses import replace

from kt.transpiler.cpp import INDENT, WIDTH, Comment, Compound, Line, Node, Trace, walk

_LONG_BLOCK = 8  # statements; a blank line follows a longer one


def with_quotes(nodes: list[Node], depth: int = 0, outside: frozenset[Trace] = frozenset()) -> list[Node]:
    """`outside` has the statements that the enclosing blocks have quoted."""
    room = WIDTH - len(INDENT) * depth
    inside = [_traces(node, room) for node in nodes]
    to_come = Counter(trace for traces in inside for trace in traces)
    result: list[Node] = []
    quoted, begun = set(outside), set[Trace | None]()
    paragraph: Trace | None = None  # the statement that the last lines belong to, if they stand apart
    lead = 0  # where the comments, declarations and pragmas that lead up to the next statement start
    for node, traces in zip(nodes, inside, strict=True):
        trace = node.trace
        # What little is left of a statement that began in a nested block, such as a last wait, is not worth it.
        if trace and trace.text and trace not in quoted and to_come[trace] > _targets(trace) + (trace in begun):
            quoted.add(trace)
            paragraph = trace
            comments = [place + 1 for place in range(lead, len(result)) if isinstance(result[place], Comment)]
            result.insert(max(comments, default=lead), _quote(trace, room))
            result[lead:] = [Line(), *(each for each in result[lead:] if each != Line())]
        elif paragraph and trace != paragraph and (trace or isinstance(node, Compound)):
            paragraph = None
            result.insert(lead, Line())
        if isinstance(node, Compound):
            result.append(_nested(node, depth + 1, frozenset(quoted)))
            result += [Line()] * (len(traces) > _LONG_BLOCK)
        else:
            result.append(node)
        if trace or isinstance(node, Compound):
            lead = len(result)
        to_come.subtract(traces)
        begun.update(traces)
    return result


def _targets(trace: Trace) -> int:
    """`i, j = ...` may take a line for each name, and still read as its Python does."""
    names = re.match(r"\w+(, \w+)+ = ", trace.text)
    return names[0].count(",") + 1 if names else 1


def _traces(node: Node, room: int) -> list[Trace | None]:
    """The trace of each statement in a node; twice for one that does not fit on a line."""
    return [each.trace for each in walk([node]) for _ in range(1 + (isinstance(each, Line) and len(each.text) > room))]


def _nested(node: Compound, depth: int, quoted: frozenset[Trace]) -> Compound:
    branches = [replace(branch, body=with_quotes(branch.body, depth, quoted)) for branch in node.branches()]
    for branch, following in itertools.pairwise(branches):
        branch.otherwise = following
    return branches[0]


def _quote(trace: Trace, room: int) -> Comment:
    text, room = f"{trace.file}:{trace.line}: {trace.text}", max(room, WIDTH // 2) - len("// ")
    return Comment(text if len(text) <= room else f"{text[: room - 3].rstrip()}...")
