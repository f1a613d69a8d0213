"""Kernels made from text, for source that is too long, too odd or too repetitive to write out."""

import textwrap

import numpy as np

from language.modules import import_text
from support import poisoned


def kernel_from(path, body, parameters="out, n", *, block=None, above=""):
    decorator = "@kt.transpile" if block is None else f"@kt.transpile(block={block})"
    header = f"# A test.\nimport math\nimport kt\nfrom kt import simt\n{above}\n{decorator}\ndef kernel({parameters}):"
    return import_text(path, f"{header}\n{textwrap.indent(textwrap.dedent(body), '    ')}\n").kernel


def emitted(kernel):
    """The C++ of a kernel with the usual parameters."""
    return kernel.emit(np.zeros(4, np.int32), 3, arch="sm_90", standalone=False)


def result_of(kernel, n):
    out = poisoned(1, "int32")
    kernel[1](out, n)
    return out[0]
