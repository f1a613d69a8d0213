# kt emit: rms_norm --arg x,out=bfloat16[64,8192] --arg weight=bfloat16[8192] --arg COLS=8192
from bench.kernels import rms_norm  # noqa: F401
