"""Dtypes, constants and the Array API's inspection functions."""

from __future__ import annotations

from typing import Any

import numpy as np

from ooc.functions.handles import Handle

__all__ = ["can_cast", "finfo", "iinfo", "result_type"]

FROM_NUMPY = [
    "bool", "complex64", "complex128", "e", "float16", "float32", "float64", "inf", "int8", "int16",
    "int32", "int64", "isdtype", "nan", "newaxis", "pi", "uint8", "uint16", "uint32", "uint64",
]  # fmt: skip


def _dtype(x: Any) -> Any:
    return x._node.dtype if isinstance(x, Handle) else x.dtype if isinstance(x, np.ndarray) else x


def result_type(*arrays_and_dtypes: Any) -> np.dtype:
    return np.result_type(*map(_dtype, arrays_and_dtypes))


def can_cast(from_: Any, to: Any, /, casting: Any = "safe") -> Any:
    return np.can_cast(_dtype(from_), to, casting)


def finfo(type: Any, /) -> Any:
    return np.finfo(_dtype(type))


def iinfo(type: Any, /) -> Any:
    return np.iinfo(_dtype(type))


class NamespaceInfo(np.__array_namespace_info__):  # type: ignore[misc]
    """NumPy's answers, but for the devices, which the standard now gives as a tuple."""

    def devices(self) -> Any:
        return tuple(super().devices())
