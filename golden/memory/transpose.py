# kt emit: transpose --arg x,out=bfloat16[4096,4096] --arg TM,TN=64
# kt emit: transpose --stage ir --arg x,out=bfloat16[4096,4096] --arg TM,TN=64
from bench.kernels import transpose  # noqa: F401
