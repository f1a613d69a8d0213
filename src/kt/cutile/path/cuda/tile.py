"""What `import cuda.tile` finds while this folder is on the path. It puts kt in its own place."""

import sys

import kt.cutile

del sys.modules[__name__]
kt.cutile.install()
