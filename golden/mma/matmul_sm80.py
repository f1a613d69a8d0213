# kt emit: matmul --arch sm_80 --arg a,b,c=bfloat16[4096,4096] --arg TM,TN=128 --arg TK=32
from bench.kernels import matmul  # noqa: F401
