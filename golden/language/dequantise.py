# kt emit: --arg packed,zeros=uint8[4096] --arg codes=float8_e4m3fn[8192]
#     --arg scales,out=bfloat16[8192] --arg TILE=2048
import kt


@kt.transpile
def dequantise(packed, zeros, codes, scales, out, TILE: kt.Constant[int]):
    i = kt.bid(0)
    nibbles = kt.unpack_from_bytes(kt.load(packed, i, TILE // 2), kt.uint4)
    weights = (nibbles.astype(kt.int32) - (zeros[i] & 15).astype(kt.int32)).astype(out.dtype) * scales[i]
    kt.store(out, i, weights + kt.load(codes, i, TILE).astype(out.dtype))
