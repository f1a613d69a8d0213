# kt emit: persistent_matmul --arg a,b,c=bfloat16[4096,4096] --arg TM=128 --arg TN=256 --arg TK=64
import kt

Int = kt.Constant[int]
ZERO = kt.PaddingMode.ZERO


def grouped_order(index, tiles_m, tiles_n, group=16):
    """Walk the output in bands of rows, so that neighbouring blocks share operands in L2."""
    band, within = index // (group * tiles_n), index % (group * tiles_n)
    rows = min(tiles_m - band * group, group)
    return band * group + within % rows, within // rows


def output_tile(a, b, c, index, TM, TN, TK):
    m, n = grouped_order(index, kt.cdiv(c.shape[0], TM), kt.cdiv(c.shape[1], TN))
    acc = kt.zeros((TM, TN), kt.float32)
    for k in range(kt.cdiv(a.shape[1], TK)):
        lhs = kt.load(a, (m, k), (TM, TK), padding_mode=ZERO)
        rhs = kt.load(b, (k, n), (TK, TN), padding_mode=ZERO)
        acc = kt.mma(lhs, rhs, acc)
    kt.store(c, (m, n), acc.astype(c.dtype))


@kt.transpile
def matmul(a, b, c, TM: Int, TN: Int, TK: Int):
    output_tile(a, b, c, kt.bid(0), TM, TN, TK)


@kt.transpile
def persistent_matmul(a, b, c, TM: Int, TN: Int, TK: Int):
    tiles = kt.cdiv(c.shape[0], TM) * kt.cdiv(c.shape[1], TN)
    for index in range(kt.bid(0), tiles, kt.num_blocks(0)):
        output_tile(a, b, c, index, TM, TN, TK)
