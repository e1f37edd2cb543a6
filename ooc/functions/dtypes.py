"""Dtypes, constants and the Array API's inspection functions."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy import (
    bool,
    complex64,
    complex128,
    e,
    float16,
    float32,
    float64,
    inf,
    int8,
    int16,
    int32,
    int64,
    isdtype,
    nan,
    newaxis,
    pi,
    uint8,
    uint16,
    uint32,
    uint64,
)  # fmt: skip

from ooc.api.array import Array

__all__ = [
    "bool", "can_cast", "complex64", "complex128", "e", "finfo", "float16", "float32", "float64",
    "iinfo", "inf", "int8", "int16", "int32", "int64", "isdtype", "nan", "newaxis", "pi",
    "result_type", "uint8", "uint16", "uint32", "uint64",
]  # fmt: skip


def _dtype(x: Any) -> Any:
    return x.dtype if isinstance(x, Array | np.ndarray) else x


def result_type(*arrays_and_dtypes: Any) -> np.dtype:
    return np.result_type(*map(_dtype, arrays_and_dtypes))


def can_cast(from_: Any, to: Any, /, casting: Any = "safe") -> Any:
    return np.can_cast(_dtype(from_), to, casting)


def finfo(type: Any, /) -> Any:
    return np.finfo(_dtype(type))


def iinfo(type: Any, /) -> Any:
    return np.iinfo(_dtype(type))
