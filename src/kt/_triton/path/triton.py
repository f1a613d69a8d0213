"""What `import triton` finds under `kt run --triton`. It puts the real Triton in its own place, with kt's launches."""

import os
import sys

_path = sys.path[:]
del sys.modules[__name__]
sys.path[:] = [each for each in _path if os.path.abspath(each) != os.path.dirname(os.path.abspath(__file__))]
try:
    __import__("triton")
finally:
    sys.path[:] = _path  # multiprocessing gives its children this path in place of their own

from kt._triton import takeover  # noqa: E402

takeover.install()
