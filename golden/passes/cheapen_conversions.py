# kt emit: --stage ir --arg words=int32[4096] --arg scales,out=bfloat16[32768]
import kt


@kt.transpile
def dequantise(words, scales, out):
    shifts = kt.arange(8, dtype=kt.int32) * 4
    nibbles = (kt.load(words, kt.bid(0), 256)[:, None] >> shifts) & 15
    weights = (nibbles - 8).astype(kt.float32) * scales[kt.bid(0)]
    kt.store(out, kt.bid(0), weights.astype(out.dtype).reshape((2048,)))
