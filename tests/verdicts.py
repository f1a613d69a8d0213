"""NVRTC's verdict on a kernel that runs on the CPU, where nothing else would show what only the host's compiler takes.

NVRTC's front end reads every kernel, and reports every error and warning in its C++. The optimiser and ptxas take five
to a hundred times as long, and add only whether the architecture has the instructions in kt's headers. So they get a
kernel only if it is the first in this process to call one of kt's functions there, or to use a header of PTX with a
dtype, or if it has `wgmma`, which ptxas may serialise. `KT_TEST_PTXAS=all` gives them every kernel.
"""

import functools
import itertools
import os
import re

from kt import templates
from kt.runtime.cuda import nvrtc

_CALL = re.compile(r"\bkt::[a-z][\w:]*(?=[(<])")
_DTYPE = re.compile(r"\b(?:u?int(?:8|16|64)_t|b?float\d\w*|double)\b")
_assembled = set()


def nvrtc_output(program):
    """Return what NVRTC makes of a program, of which only the log is sure to be there."""
    return _compile(program.source, program.target)


@functools.lru_cache(maxsize=64)  # a test often launches one kernel on several inputs
def _compile(source, target):
    headers, flags = templates.headers(source), nvrtc.flags(target)
    primitives = [name for name in headers if "/ptx/" in name]
    pairs = itertools.product(primitives, {"float", *_DTYPE.findall(source)})
    uses = {(target, use) for use in (*_CALL.findall(source), *pairs)}
    is_new = not uses <= _assembled or re.search(r"\basm\b", source) or any("wgmma" in name for name in headers)
    if not is_new and os.environ.get("KT_TEST_PTXAS") != "all" and nvrtc.release() >= (13, 0):
        flags = [*nvrtc.flags(target.replace("sm_", "compute_")), "--fdevice-syntax-only"]
    output = nvrtc.compile_source(source, "k.cu", headers, flags)
    _assembled.update(uses)
    return output
