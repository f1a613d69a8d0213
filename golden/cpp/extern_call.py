# kt emit: shade --arg x,out=float32[1024]
import kt


@kt.extern(source="__device__ inline void split(float x, int& whole, float& rest) { whole = x, rest = x - whole; }")
def split(x: kt.float32) -> tuple[kt.int32, kt.float32]:
    raise NotImplementedError


@kt.ptx("ex2.approx.f32 %0, %1;")
def quick_exp2(x: kt.float32) -> kt.float32:
    raise NotImplementedError


@kt.transpile
def shade(x, out):
    _, rest = split(kt.load(x, (kt.bid(0),), (512,)))
    kt.store(out, (kt.bid(0),), quick_exp2(rest))
