# kt emit: persistent_matmul --arg a,b,c=bfloat16[4096,4096] --arg TM=128 --arg TN=256 --arg TK=64
from bench.kernels import persistent_matmul  # noqa: F401
