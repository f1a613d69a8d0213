# kt emit: add --arg x,y,out=float32[1048576] --arg TILE=1024
import kt

Int = kt.Constant[int]


@kt.transpile
def add(x, y, out, TILE: Int):
    i = kt.bid(0)
    total = kt.load(x, (i,), (TILE,)) + kt.load(y, (i,), (TILE,))
    kt.store(out, (i,), total)
