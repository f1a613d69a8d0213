"""Reads architectures, dtypes and example values, in the spellings that people type."""

from __future__ import annotations

import ast
import difflib
import re
from collections.abc import Iterable
from typing import Any

import kt
from kt._dtypes import BY_NAME, DType
from kt._errors import LaunchError, SetupError
from kt.cli.status import UsageError
from kt.runtime import settings

_LIBRARY = re.compile(r"^(kt|ct|torch|np|numpy|jnp|cp|cupy|tl|ml_dtypes)\.")
_ARRAY = re.compile(r"([\w.]+)\s*\[(.*)\]")
_PARTITION = re.compile(r"([\w.]+\s*\[.*\])\s*/\s*\[(.*)\]")
_TYPED_SCALAR = re.compile(r"([\w.]+)\s*\((.*)\)")
_WORDS = {"true": True, "false": False, "none": None}

_ALIASES = {
    "bool_": ["bool", "i1"],
    "float16": ["f16", "fp16", "half"],
    "bfloat16": ["bf16"],
    "float32": ["f32", "fp32", "float"],
    "float64": ["f64", "fp64", "double"],
    "tfloat32": ["tf32"],
    "float8_e4m3fn": ["float8_e4m3", "e4m3", "f8e4m3", "f8e4m3fn", "fp8_e4m3"],
    "float8_e5m2": ["e5m2", "f8e5m2", "fp8_e5m2"],
    "int8": ["i8", "s8"],
    "int16": ["i16", "s16"],
    "int32": ["i32", "s32", "int"],
    "int64": ["i64", "s64", "long"],
    **{f"uint{bits}": [f"u{bits}"] for bits in (8, 16, 32, 64)},
}
_DTYPES = BY_NAME | {alias: BY_NAME[name] for name, aliases in _ALIASES.items() for alias in aliases}


def suggestion(word: str, choices: Iterable[str], plural: str) -> str:
    """Return help for a word that is not among the choices."""
    known = list(choices)
    close = difflib.get_close_matches(word, known, n=1)
    return f"did you mean `{close[0]}`?" if close else f"the {plural} are {', '.join(known)}"


def parse_arch(text: str) -> str:
    """Turn `sm90`, `9.0`, `sm_90a` and the like into `sm_90`."""
    try:
        return f"sm_{settings.parse_arch(text, what='--arch')}"
    except SetupError as error:
        raise UsageError(error.message, help=error.help) from None


def _find_dtype(text: str) -> DType | None:
    return _DTYPES.get(_LIBRARY.sub("", text.lower()))


def _parse_dtype(text: str) -> DType:
    dtype = _find_dtype(text)
    if dtype is None:
        raise UsageError(f"`{text}` is not a dtype", help=suggestion(text.lower(), BY_NAME, "dtypes"))
    return dtype


def _parse_shape(text: str) -> tuple[int, ...]:
    inner = text.strip(" ()").removesuffix(",")
    extents = [extent.strip() for extent in re.split("[,x]", inner)] if inner else []
    if not all(re.fullmatch(r"[0-9]+(_[0-9]+)*", extent) for extent in extents):
        raise UsageError(f"`[{text}]` is not a shape", help="give each extent as a whole number, as in [4096,4096]")
    return tuple(map(int, extents))


def _parse_typed_scalar(dtype: DType, text: str) -> Any:
    number = parse_value(text)
    if dtype.is_float:
        fits = isinstance(number, int | float)
    else:
        fits = isinstance(number, int) and dtype.limits[0] <= number <= dtype.limits[1]
    if not fits:
        raise UsageError(f"`{text}` is not a value of {dtype}")
    return dtype(number)


def parse_value(text: str) -> Any:
    """Read an array, a partition, a typed scalar, a dtype, a member of one of kt's enums, or a Python literal."""
    text = text.strip()
    if pieces := _PARTITION.fullmatch(text):
        try:
            return kt.partition(parse_value(pieces[1]), _parse_shape(pieces[2]))
        except LaunchError as error:
            raise UsageError(error.message) from None
    if array := _ARRAY.fullmatch(text):
        return kt.ArrayLike(_parse_dtype(array[1]), _parse_shape(array[2]))
    if scalar := _TYPED_SCALAR.fullmatch(text):
        return _parse_typed_scalar(_parse_dtype(scalar[1]), scalar[2])
    if dtype := _find_dtype(text):
        return dtype
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    for member in (*kt.PaddingMode, *kt.RoundingMode):
        if _LIBRARY.sub("", text) == f"{type(member).__name__}.{member.name}":
            return member
    if text.lower().lstrip("+-") in ("inf", "nan"):
        return float(text)
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        raise UsageError(
            f"cannot read the value `{text}`",
            help="write an array as float32[4096,4096], and anything else as in Python; a string needs its quotes",
        ) from None


def parse_assignments(texts: Iterable[str]) -> dict[str, Any]:
    """Read items of the form `NAME=VALUE` or `NAME,NAME=VALUE`."""
    values = {}
    for text in texts:
        targets, equals, value = text.partition("=")
        names = [name.strip() for name in targets.split(",")]
        if not (equals and all(name.isidentifier() for name in names)):
            raise UsageError(f"--arg takes NAME=VALUE, but got `{text}`", help="for example, --arg 'x=float32[64,64]'")
        for name in names:
            if name in values:
                raise UsageError(f"--arg gives `{name}` twice")
            try:
                values[name] = parse_value(value)
            except UsageError as error:
                raise UsageError(f"--arg {name}: {error.message}", help=error.help) from None
    return values
