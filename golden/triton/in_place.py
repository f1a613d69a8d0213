# kt emit: --arg x_ptr=float32[64,8192] --arg stride,n=8192 --arg factor=0.5 --arg BLOCK=1024
import triton
import triton.language as tl


@triton.jit
def scale_rows(x_ptr, stride, n, factor, BLOCK: tl.constexpr):
    x_ptr += tl.program_id(0).to(tl.int64) * stride
    for first in range(0, n, BLOCK):
        cols = first + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + cols, mask=cols < n)
        tl.store(x_ptr + cols, x * factor, mask=cols < n)
