# kt emit: --arg x_ptr,y_ptr=bfloat16[64,4000] --arg stride,n=4000 --arg BLOCK=4096 --arg num_warps=8
import triton
import triton.language as tl


@triton.jit
def softmax(x_ptr, y_ptr, stride, n, BLOCK: tl.constexpr):
    start, cols = tl.program_id(0) * stride, tl.arange(0, BLOCK)
    x = tl.load(x_ptr + start + cols, mask=cols < n, other=-float("inf")).to(tl.float32)
    weights = tl.exp(x - tl.max(x))
    total = tl.sum(weights)
    tl.store(y_ptr + start + cols, weights / total, mask=cols < n)
