# kt emit: matmul --arg a,b,c=float16[4096,4096] --arg M,N,K,a_stride,b_stride,c_stride=4096
#     --arg BM=128 --arg BN=256 --arg BK=64
import triton
import triton.language as tl


@triton.jit
def matmul(a, b, c, M, N, K, a_stride, b_stride, c_stride, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)
    cols = tl.program_id(1) * BN + tl.arange(0, BN)
    depth = tl.arange(0, BK)
    a_ptrs = a + (rows[:, None] * a_stride + depth[None, :])
    b_ptrs = b + (depth[:, None] * b_stride + cols[None, :])
    acc = tl.zeros((BM, BN), tl.float32)
    for k in range(tl.cdiv(K, BK)):
        left = tl.load(a_ptrs, mask=(rows[:, None] < M) & (depth[None, :] < K - k * BK), other=0.0)
        right = tl.load(b_ptrs, mask=(depth[:, None] < K - k * BK) & (cols[None, :] < N), other=0.0)
        acc = tl.dot(left, right, acc)
        a_ptrs += BK
        b_ptrs += BK * b_stride
    tl.store(c + (rows[:, None] * c_stride + cols[None, :]), acc, mask=(rows[:, None] < M) & (cols[None, :] < N))
