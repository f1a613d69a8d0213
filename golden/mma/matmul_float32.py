# kt emit: matmul --arg a,b,c=float32[4096,4096] --arg TM,TN=128 --arg TK=16
from golden.mma.matmul import matmul  # noqa: F401
