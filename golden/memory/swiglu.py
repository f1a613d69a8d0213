# kt emit: swiglu --arg gate,up,out=bfloat16[64,14336] --arg TILE=2048
from bench.kernels import swiglu  # noqa: F401
