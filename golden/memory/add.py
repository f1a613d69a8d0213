# kt emit: add --arg x,y,out=float32[1048576] --arg TILE=1024
from bench.kernels import add  # noqa: F401
