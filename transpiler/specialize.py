"""Compiles a kernel for no more alignment than its accesses can use, so that one program serves more calls.

    y[i] += values[k] * x[columns[k]]    =>    the same C++ for arrays of any address and length

What an array cannot use is taken out of the signature, and the front end runs on the rest. So no pass can rely on a
fact that a launch does not test, and an access that is overlooked here costs only speed.
"""

from __future__ import annotations

from types import FunctionType

from kt._core.abi import Options, Reads, Signature, Width
from kt.transpiler.frontend.dialect import Dialect
from kt.transpiler.frontend.translate import translate
from kt.transpiler.ir.kernel import KernelIR
from kt.transpiler.ir.types import ArrayType


def specialize(function: FunctionType, signature: Signature, options: Options, reads: Reads) -> KernelIR:
    """Most thread kernels move single elements and most others move tiles, so one translation is usually enough."""
    guess = signature.without_alignment() if options.block else signature
    dialect = _dialect(options.dialect)
    kernel = translate(function, guess, options, reads, dialect)
    widths = _widths(kernel)
    if (needed := signature.for_widths(widths)).alignment != guess.alignment:
        kernel = translate(function, needed, options, reads, dialect)
    kernel.widths = widths
    return kernel


def _dialect(name: str) -> Dialect:
    if name == "triton":
        from kt.transpiler.triton.dialect import Triton  # kt's own kernels need not wait for its import

        return Triton()
    return Dialect()


def _widths(kernel: KernelIR) -> tuple[Width, ...]:
    widths = dict.fromkeys(kernel.vector_arguments, Width.VECTORS)
    for op in kernel.body.walk():
        for array in op.operands() if op.moves_tiles else ():
            if isinstance(array.type, ArrayType):
                widths.update(dict.fromkeys(array.type.arguments, Width.TILES))
    return tuple(widths.get(index, Width.ELEMENTS) for index in range(len(kernel.signature.arguments)))
