"""The model's numbers: Python's, with the language's promotion, wrapping and rounding.

They are all sized. The generator casts each unsized result, unless it is too small for its width to matter.
"""

import math
import operator
from fractions import Fraction

import ml_dtypes
import numpy as np

from generated.tiles.tiles import UNSIZED_FLOAT

BOOL, INTEGER, FLOAT, COMPLEX = range(4)


class DType:
    """Calling one casts."""

    def __init__(self, name):
        self.name, self.dtype = name, np.dtype(name.removesuffix("_"))
        self.bits = 8 * self.dtype.itemsize
        self.kind = {"b": BOOL, "i": INTEGER, "u": INTEGER, "c": COMPLEX}.get(self.dtype.kind, FLOAT)
        self.is_unsigned = self.dtype.kind == "u"
        if self.kind == INTEGER:
            self.least, self.most = int(np.iinfo(self.dtype).min), int(np.iinfo(self.dtype).max)
        if self.kind == FLOAT:
            info = ml_dtypes.finfo(self.dtype)
            self.digits, self.least_exponent, self.most = info.nmant + 1, info.minexp + 1, float(info.max)

    def __repr__(self):
        return f"kt.{self.name}"

    def __call__(self, x):
        return Scalar(self, self.held(x.value if isinstance(x, Scalar) else x))

    def held(self, x):
        if self.kind == INTEGER:
            if isinstance(x, float):
                return 0 if math.isnan(x) else int(min(max(x, self.least), self.most))
            return (x - self.least) % (1 << self.bits) + self.least
        if self.kind == COMPLEX:
            return complex(*map(PARTS[self].held, (x.real, x.imag)))
        return self._rounded(x) if self.kind == FLOAT else x != 0

    def _rounded(self, x):
        if self.bits == 64 or x == 0 or not math.isfinite(x):
            return float(x)
        exponent = max(math.frexp(x)[1], self.least_exponent) - self.digits
        units = Fraction(x, 1 << exponent) if isinstance(x, int) and exponent > 0 else math.ldexp(x, -exponent)
        return math.copysign(size if (size := abs(round(units)) * 2.0**exponent) <= self.most else math.inf, x)


SIGNED = int8, int16, int32, int64 = [DType(f"int{bits}") for bits in (8, 16, 32, 64)]
UNSIGNED = uint8, uint16, uint32, uint64 = [DType(f"uint{bits}") for bits in (8, 16, 32, 64)]
FLOATS = float16, bfloat16, float32, float64 = [DType(name) for name in ("float16", "bfloat16", "float32", "float64")]
COMPLEXES = complex64, complex128 = [DType("complex64"), DType("complex128")]
bool_ = DType("bool_")
INTEGERS = SIGNED + UNSIGNED
REALS = [bool_, *INTEGERS, *FLOATS]
PARTS = {complex64: float32, complex128: float64}
OF_NUMPY = {each.dtype: each for each in REALS + COMPLEXES}


def unsized_float():
    return OF_NUMPY[UNSIZED_FLOAT.get()]


def with_32_bits(dtype):
    """The dtype in which a total is held."""
    return dtype if dtype.bits >= 32 else float32 if dtype.kind == FLOAT else uint32 if dtype.is_unsigned else int32


def promoted(a, b):
    """The dtype in which two others meet, or None."""
    if COMPLEX in (a.kind, b.kind):
        return complex128 if {a, b} & {float64, complex128} else complex64
    if a is b or a.kind != b.kind:
        return a if a.kind > b.kind else b
    if a.is_unsigned != b.is_unsigned:
        return None
    return float32 if a.bits == b.bits else a if a.bits > b.bits else b


def common(x, y):
    """A literal takes the dtype of a number of its own kind or above."""
    if isinstance(x, Scalar) and isinstance(y, Scalar):
        return promoted(x.dtype, y.dtype)
    typed, literal = (x.dtype, y) if isinstance(x, Scalar) else (y.dtype, x)
    own = {bool: bool_, int: int32, float: unsized_float(), complex: complex64}[type(literal)]
    return typed if own.kind <= typed.kind else promoted(typed, own)


def _binary(function, computes_in=lambda dtype: int32 if dtype is bool_ else dtype, gives=None):
    """A 16-bit float meets a literal or an integer in float32. For two such floats, that changes no result."""

    def apply(x, y):
        dtype = computes_in(common(x, y))
        wide = with_32_bits(dtype) if dtype.kind == FLOAT else dtype
        result = function(wide(x).value, wide(y).value, wide)
        return gives(result) if gives else dtype(wide(result))

    return apply


def _plain(function, **options):
    return _binary(lambda a, b, dtype: function(a, b), **options)


def _power(a, b, dtype):
    if dtype.kind == COMPLEX:
        return math.prod([a] * int(b.real))
    return pow(a, b, 1 << dtype.bits) if b >= 0 else a ** (b % 2) if abs(a) == 1 else 0


def _choosing(choose):
    return _plain(lambda a, b: b if a != a else a if b != b else choose(a, b))


minimum, maximum = _choosing(min), _choosing(max)  # of warps and atomics, where NaN loses
builtin_min, builtin_max = _plain(min), _plain(max)
cdiv = _plain(lambda a, b: -(-a // b) if b else 0)


class Scalar:
    __slots__ = ("dtype", "value")

    def __init__(self, dtype, value):
        self.dtype, self.value = dtype, value

    def __repr__(self):
        return f"{self.dtype}({self.value})"

    def __bool__(self):
        return bool(self.value)

    def __index__(self):
        return operator.index(self.value)

    def __neg__(self):
        return (int32 if self.dtype is bool_ else self.dtype)(-self.value)

    def __abs__(self):
        return self.dtype(abs(self.value))

    def __invert__(self):
        return self.dtype(not self.value if self.dtype is bool_ else ~self.value)

    @property
    def real(self):
        return PARTS[self.dtype](self.value.real)

    @property
    def imag(self):
        return PARTS[self.dtype](self.value.imag)

    def conjugate(self):
        return self.dtype(self.value.conjugate())


_ARITHMETIC = {
    **{name: _plain(getattr(operator, name)) for name in ("add", "sub", "mul")},
    **{name: _plain(getattr(operator, f"__{name}__"), computes_in=lambda d: d) for name in ("and", "or", "xor")},
    "truediv": _plain(operator.truediv, computes_in=lambda dtype: dtype if dtype.kind >= FLOAT else unsized_float()),
    "floordiv": _plain(lambda a, b: a // b if b else 0),
    "mod": _plain(lambda a, b: a % b if b else 0),
    "pow": _binary(_power),
    "lshift": _binary(lambda a, b, dtype: a << b if 0 <= b < dtype.bits else 0),
    "rshift": _binary(lambda a, b, dtype: a >> (b if 0 <= b < dtype.bits else dtype.bits)),
}
for _name, _function in _ARITHMETIC.items():
    setattr(Scalar, f"__{_name}__", _function)
    setattr(Scalar, f"__r{_name}__", lambda x, y, function=_function: function(y, x))
for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    setattr(Scalar, f"__{_name}__", _plain(getattr(operator, _name), gives=bool_))
