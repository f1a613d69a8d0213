# kt emit: softmax --arg x,out=bfloat16[64,4096] --arg COLS=4096
from bench.kernels import softmax  # noqa: F401
