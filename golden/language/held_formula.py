# kt emit: --arg x,out=float32[64,64,256]
import kt


@kt.transpile
def pool(x: kt.In, out: kt.Out):
    """Sum each pixel with the two to its right."""
    pixel = kt.bid(0) * 16 + kt.arange(16, dtype=kt.int32)[:, None]
    channel = kt.arange(256, dtype=kt.int32)[None, :]
    y, column = pixel // x.shape[1], pixel % x.shape[1]
    total = kt.zeros((16, 256), kt.float32)
    for step in range(3):
        total += kt.gather(x, (y, column + step, channel))
    kt.scatter(out, (y, column, channel), total)
