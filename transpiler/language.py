"""The names that kernels are written with."""

from kt.transpiler.ops.arithmetic import abs_ as abs
from kt.transpiler.ops.arithmetic import add, cdiv, divmod, floordiv, maximum, minimum, mod, mul, negative, sub, truediv
from kt.transpiler.ops.casts import astype
from kt.transpiler.ops.enums import PaddingMode, RoundingMode
from kt.transpiler.ops.factories import arange, full, ones, zeros
from kt.transpiler.ops.gather import gather, scatter
from kt.transpiler.ops.grid import bid, num_blocks
from kt.transpiler.ops.logic import (
    bitwise_and,
    bitwise_lshift,
    bitwise_not,
    bitwise_or,
    bitwise_rshift,
    bitwise_xor,
    equal,
    greater,
    greater_equal,
    less,
    less_equal,
    not_equal,
    where,
)
from kt.transpiler.ops.math import (
    atan2,
    ceil,
    cos,
    cosh,
    exp,
    exp2,
    floor,
    isnan,
    log,
    log2,
    rsqrt,
    sin,
    sinh,
    sqrt,
    tan,
    tanh,
)
from kt.transpiler.ops.math import pow_ as pow
from kt.transpiler.ops.memory import load, num_tiles, store
from kt.transpiler.ops.printing import assert_, printf
from kt.transpiler.ops.printing import print_ as print
from kt.transpiler.ops.reduce import max_ as max
from kt.transpiler.ops.reduce import min_ as min
from kt.transpiler.ops.reduce import prod
from kt.transpiler.ops.reduce import sum_ as sum
from kt.transpiler.ops.shapes import broadcast_to, expand_dims, permute, reshape, transpose
from kt.transpiler.ops.static import ensure_constant, static_assert, static_eval, static_exception, static_iter
from kt.transpiler.ops.tile_class import Tile
from kt.transpiler.products.functions import matmul, mma

__all__ = [
    "PaddingMode", "RoundingMode", "Tile", "abs", "add", "arange", "astype", "atan2", "bid", "bitwise_and",
    "bitwise_lshift", "bitwise_not", "bitwise_or", "bitwise_rshift", "bitwise_xor", "broadcast_to", "cdiv", "ceil",
    "cos", "cosh", "divmod", "equal", "exp", "exp2", "expand_dims", "floor", "floordiv", "full", "gather", "greater",
    "greater_equal", "isnan", "less", "less_equal", "load", "log", "log2", "max", "maximum", "min", "minimum", "mod",
    "mul", "negative", "not_equal", "num_blocks", "num_tiles", "ones", "permute", "pow", "prod", "reshape", "rsqrt",
    "scatter", "sin", "sinh", "sqrt", "store", "sub", "sum", "tan", "tanh", "transpose", "truediv", "where", "zeros",
"mma", "matmul", "assert_", "printf", "print", "ensure_constant", "static_assert", "static_eval", "static_exception", "static_iter",
]  # fmt: skip
