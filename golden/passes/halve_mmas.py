# kt emit: --stage ir --arg a,b=float8_e4m3fn[256,256] --arg c=float32[256,256]
import kt


@kt.transpile
def f(a, b, c):
    acc = kt.zeros((256, 128), kt.float32)
    for k in range(2):
        acc = kt.mma(kt.load(a, (0, k), (256, 128)), kt.load(b, (0, k), (128, 128)).T, acc)
    kt.store(c, (0, 0), acc)
