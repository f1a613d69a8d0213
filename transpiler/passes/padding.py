"""Gives the default padding its meaning. Later passes see only masks and selections, and zeros in what a load pads."""

from __future__ import annotations

from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ops.combiners import Sweep
from kt.transpiler.ops.gather import Indexed
from kt.transpiler.padding.absence import skip_absent_elements
from kt.transpiler.padding.reports import report_padding


def resolve_padding(kernel: KernelIR) -> None:
    skip_absent_elements(kernel)
    if kernel.options.checked:
        report_padding(kernel)
    for op in kernel.body.walk():
        if isinstance(op, Sweep):
            op.fillers = ()
        elif isinstance(op, Indexed):
            op.starts = ()
