# kt emit: swiglu --arg gate,up,out=bfloat16[64,14336] --arg TILE=2048
import kt

Int = kt.Constant[int]


@kt.transpile
def swiglu(gate, up, out, TILE: Int):
    """Addresses by gather and scatter, as kernels ported from Triton do."""
    columns = kt.bid(1) * TILE + kt.arange(TILE, dtype=kt.int32)
    where = (kt.bid(0), columns)
    g = kt.gather(gate, where).astype(kt.float32)
    u = kt.gather(up, where).astype(kt.float32)
    kt.scatter(out, where, (g / (1.0 + kt.exp(-g)) * u).astype(out.dtype))
