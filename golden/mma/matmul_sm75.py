# kt emit: matmul --arch sm_75 --arg a,b,c=float16[4096,4096] --arg TM,TN=128 --arg TK=32
from golden.mma.matmul import matmul  # noqa: F401
