# kt emit: transpose --arg x,out=bfloat16[4096,4096] --arg TM,TN=64
# kt emit: transpose --stage ir --arg x,out=bfloat16[4096,4096] --arg TM,TN=64
import kt

Int = kt.Constant[int]


@kt.transpile
def transpose(x, out, TM: Int, TN: Int):
    i, j = kt.bid(0), kt.bid(1)
    kt.store(out, (j, i), kt.transpose(kt.load(x, (i, j), (TM, TN))))
