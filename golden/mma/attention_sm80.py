# kt emit: attention --arch sm_80 --arg q,k,v,out=bfloat16[64,4096,64] --arg TM,TN,D=64 --arg CAUSAL=False
from golden.mma.attention import attention  # noqa: F401
