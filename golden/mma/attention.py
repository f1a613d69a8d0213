# kt emit: attention --arg q,k,v,out=bfloat16[64,4096,128] --arg TM,TN,D=128 --arg CAUSAL=True
# archs: sm_80 sm_90
from bench.kernels import attention  # noqa: F401
