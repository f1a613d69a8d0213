"""`triton.language.extra`: CUDA's math library and intrinsics, and the GPU's own registers.

Each function is a few overloads, chosen by the exact dtypes of the operands. A signature such as "fi>f" has a letter of
`_DTYPES` for each operand and for the result.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from kt._core.dtypes import DType, bool_, float32, float64, int32, int64, uint32, uint64
from kt._core.errors import TileTypeError
from kt._core.target import WARP
from kt.transpiler import cpp, language
from kt.transpiler.ir.builder import build, builder
from kt.transpiler.ir.core import Value
from kt.transpiler.ops import special
from kt.transpiler.ops.casts import apply
from kt.transpiler.ops.elementwise import Elementwise, Function
from kt.transpiler.ops.grid import ReadRegister
from kt.transpiler.simt import bits
from kt.transpiler.triton.names import NAMES, provides
from kt.transpiler.triton.numbers import converted, tensor

if TYPE_CHECKING:
    from kt.transpiler.emit.emitter import Emitter

_DTYPES = {"b": bool_, "i": int32, "I": uint32, "l": int64, "L": uint64, "f": float32, "d": float64}
_OVERLOADS: dict[str, dict[tuple[DType, ...], tuple[Callable[..., Any], DType]]] = {}


def _call(name: str, *operands: Any) -> Value:
    values, overloads = [tensor(each, f"each operand of `{name}`") for each in operands], _OVERLOADS[name]
    given = tuple(value.dtype for value in values)
    if given not in overloads:
        *wanted, got = (f"({', '.join(map(str, dtypes))})" for dtypes in (*overloads, given))
        raise TileTypeError(f"libdevice's `{name}` takes {' or '.join(wanted)}, not {got}", help="cast with `.to`")
    function, result = overloads[given]
    return converted(function(*values), result)


def _overload(name: str, signatures: str, function: Callable[..., Any] | str) -> None:
    """`function` is one of kt's, or the name of one in C++."""
    for signature in signatures.split():
        *operands, result = (_DTYPES[letter] for letter in signature.replace(">", ""))
        compute = functools.partial(apply, _in_cpp(name, function), result) if isinstance(function, str) else function
        _OVERLOADS.setdefault(name, {})[tuple(operands)] = compute, result
    provides(f"extra.{name}")(lambda *operands: _call(name, *operands))


def _in_cpp(name: str, spelt: str) -> Function:
    def to_cpp(out: Emitter, op: Elementwise, *inputs: cpp.Expr) -> cpp.Expr:
        out.include("ptx/libdevice")
        call = cpp.call(f"::{spelt}", *inputs)
        return cpp.cast(op.dtype.cpp, call) if op.dtype.is_integer else call  # CUDA's may be unsigned

    return Function(name, to_cpp, is_costly=True)


def _of_floats(signature: str, names: str) -> None:
    """Functions for both widths. Those that kt has keep what its passes know of them."""
    for name in names.split():
        own = getattr(language, name, None) if name != "round" else None  # C's rounds a tie away from zero
        _overload(name, signature, own or f"{name}f")
        _overload(name, signature.replace("f", "d"), own or name)


_of_floats("f>f", "abs ceil floor trunc rint round logb sqrt cbrt rcbrt rsqrt")
_of_floats("f>f", "exp exp2 exp10 expm1 log log2 log10 log1p")
_of_floats("f>f", "sin cos tan sinpi cospi asin acos atan sinh cosh tanh asinh acosh atanh lgamma tgamma")
_of_floats("f>f", "erf erfc erfcx erfinv erfcinv normcdf normcdfinv j0 j1 y0 y1 cyl_bessel_i0 cyl_bessel_i1")
_of_floats("ff>f", "atan2 copysign fdim fmod hypot rhypot nextafter pow")
_of_floats("fff>f", "fma norm3d rnorm3d")
_of_floats("ffff>f", "norm4d rnorm4d")
_of_floats("fi>f", "ldexp pow")
_of_floats("if>f", "jn yn")
_of_floats("f>i", "ilogb")
_of_floats("f>l", "llrint llround")
_of_floats("f>b", "isnan isinf")
for _name in ("exp2", "rsqrt"):  # Triton's libdevice takes subnormal floats as zero, which makes these one instruction
    _overload(_name, "f>f", functools.partial(getattr(language, _name), flush_to_zero=True))
_overload("nearbyint", "f>f d>d", language.round)
_overload("remainder", "ff>f dd>d", special.remainder)
_overload("scalbn", "fi>f di>d", language.ldexp)
_overload("finitef", "f>b", language.isfinite)
_overload("isfinited", "d>b", language.isfinite)
_overload("signbit", "f>i d>i", lambda x: language.less(language.copysign(1.0, x), 0))

for _name in ("sinf", "cosf", "tanf", "expf", "exp10f", "logf", "log2f", "log10f"):
    _overload(f"fast_{_name}", "f>f", f"__{_name}")
_overload("fast_powf", "ff>f", "__powf")
_overload("fast_dividef", "ff>f", "__fdividef")
_overload("saturatef", "f>f", "__saturatef")
_overload("rsqrt_rn", "f>f", "__frsqrt_rn")
_overload("rcp64h", "d>d", "kt::rcp64h")

for _mode in ("rn", "rz", "rd", "ru"):
    _overload(f"double2float_{_mode}", "d>f", f"__double2float_{_mode}")
    for _float, _f in (("float", "f"), ("double", "d")):
        for _name, _count in {"add": 2, "sub": 2, "mul": 2, "div": 2, "rcp": 1, "sqrt": 1}.items():
            _overload(f"{_name}_{_mode}", f"{_f * _count}>{_f}", f"__{_f}{_name}_{_mode}")
        _overload(f"fma_{_mode}", f"{_f * 3}>{_f}", f"__fma{'f' * (_f == 'f')}_{_mode}")
        for _integer, _i in {"int": "i", "uint": "I", "ll": "l", "ull": "L"}.items():
            # Triton takes every integer result as signed.
            _overload(f"{_float}2{_integer}_{_mode}", f"{_f}>{_i.lower()}", f"__{_float}2{_integer}_{_mode}")
            _overload(f"{_integer}2{_float}_{_mode}", f"{_i}>{_f}", f"__{_integer}2{_float}_{_mode}")

for _name, _signature in {
    "int_as_float": "i>f",
    "uint_as_float": "I>f",
    "longlong_as_double": "l>d",
    "float_as_int": "f>i",
    "float_as_uint": "f>i",
    "double_as_longlong": "d>l",
}.items():
    _overload(_name, _signature, functools.partial(language.bitcast, dtype=_DTYPES[_signature[-1]]))
_overload("double2hiint", "d>i", "__double2hiint")
_overload("double2loint", "d>i", "__double2loint")
_overload("hiloint2double", "ii>d", "__hiloint2double")

for _name in ("clz", "popc", "ffs"):
    _overload(_name, "i>i l>i", getattr(bits, _name))
_overload("abs", "i>i l>l", language.abs)
_overload("brev", "i>i l>l", bits.brev)
_overload("byte_perm", "iii>i", bits.byte_perm)
_overload("mulhi", "ii>i II>I ll>l LL>L", bits.mul_hi)
for _name, _signature in {"mul24": "ii>i", "hadd": "ii>i", "rhadd": "ii>i", "sad": "iiI>i"}.items():
    _overload(_name, _signature, f"__{_name}")
    _overload(_name, _signature.upper(), f"__u{_name}")


@provides("extra.smid")
def smid() -> Value:
    return build(ReadRegister("smid", int32))


@provides("extra.globaltimer")
def globaltimer() -> Value:
    return build(ReadRegister("globaltimer", int64))


@provides("extra.num_warps")
def num_warps() -> int:
    """What the launch asked for. kt may run the kernel on another number."""
    return builder().kernel.options.num_worker_warps or 4


@provides("extra.num_threads")
def num_threads() -> int:
    return WARP * num_warps()


NAMES["extra.gdc_wait"] = language.grid_dependency_control_wait
NAMES["extra.gdc_launch_dependents"] = language.grid_dependency_control_launch_dependents
