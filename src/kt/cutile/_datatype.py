"""Stands for `cuda.tile._datatype`: the dtypes, and the questions that programs ask of them."""

from __future__ import annotations

from kt._core import dtypes
from kt._core.dtypes import DType as DType

globals().update(dtypes.BY_NAME)

default_int_type = dtypes.int32
default_float_type = dtypes.float32


def is_boolean(dtype: DType) -> bool:
    return dtype.is_bool


def is_integral(dtype: DType) -> bool:
    return dtype.is_integer and not dtype.restricted


def is_float(dtype: DType) -> bool:
    return dtype.is_float


def is_restricted_float(dtype: DType) -> bool:
    return dtype.is_float and dtype.restricted


def is_unrestricted_float(dtype: DType) -> bool:
    return dtype.is_float and not dtype.restricted


def is_numeric(dtype: DType) -> bool:
    return dtype.is_float or not dtype.restricted


def is_arithmetic(dtype: DType) -> bool:
    return not dtype.restricted


def is_signed(dtype: DType) -> bool:
    return dtype.signed
