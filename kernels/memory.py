"""How generated code reaches memory: strided elements, and the fields of NumPy arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ooc.kernels.values import BOOL, INDEX, Function, Value

_BYTE = np.dtype(np.uint8)
_DATA, _SHAPE, _STRIDES = 0, 2, 3  # words after the object header in NumPy's PyArrayObject


def offset(function: Function, pointer: str, nbytes: Value | int) -> str:
    amount = nbytes if isinstance(nbytes, Value) else f"i64 {nbytes}"
    return function.let(f"getelementptr i8, ptr {pointer}, {amount}")


def _lane_addresses(function: Function, pointer: str, stride: Value, lanes: int) -> list[str]:
    return [offset(function, pointer, stride * lane) for lane in range(lanes)]


def load(
    function: Function, pointer: str, dtype: np.dtype, lanes: int = 1, stride: Value | None = None
) -> Value:
    """Elements that are adjacent, or `stride` bytes apart."""
    if dtype == BOOL:
        return load(function, pointer, _BYTE, lanes, stride) != 0
    result = Value(function, "poison", dtype, lanes)
    if stride is None or lanes == 1:
        return result.derive(f"load {result.type}, ptr {pointer}, align 1")
    for lane, address in enumerate(_lane_addresses(function, pointer, stride, lanes)):
        element = load(function, address, dtype)
        result = result.derive(f"insertelement {result}, {element}, i32 {lane}")
    return result


def store(value: Value, pointer: str, stride: Value | None = None) -> None:
    value = value.convert(_BYTE) if value.dtype == BOOL else value
    if stride is None or value.lanes == 1:
        value.function.do(f"store {value}, ptr {pointer}, align 1")
    else:
        for lane, address in enumerate(
            _lane_addresses(value.function, pointer, stride, value.lanes)
        ):
            store(value.pick([lane]), address)


def record_type(dtypes: Sequence[np.dtype]) -> np.dtype:
    """What stands for a tuple. It is laid out as LLVM lays out the one that numba returns."""
    return np.dtype([("", dtype) for dtype in dtypes], align=True)


def _fields(dtype: np.dtype) -> list[tuple[Any, ...]]:
    """The dtype and the offset of each. A plain number is its own only field."""
    return list((dtype.fields or {"": (dtype, 0)}).values())


def field_types(dtype: np.dtype) -> list[np.dtype]:
    return [field for field, _ in _fields(dtype)]


def _record_stride(function: Function, dtype: np.dtype, stride: Value | None) -> Value | None:
    return function.constant(dtype.itemsize, INDEX) if stride is None and dtype.names else stride


def load_fields(
    function: Function, pointer: str, dtype: np.dtype, lanes: int = 1, stride: Value | None = None
) -> list[Value]:
    stride = _record_stride(function, dtype, stride)
    places = [(offset(function, pointer, at), field) for field, at in _fields(dtype)]
    return [load(function, place, field, lanes, stride) for place, field in places]


def store_fields(
    values: Sequence[Value], pointer: str, dtype: np.dtype, stride: Value | None = None
) -> None:
    function = values[0].function
    for value, (_, at) in zip(values, _fields(dtype), strict=True):
        store(value, offset(function, pointer, at), _record_stride(function, dtype, stride))


def reserve(function: Function, dtype: np.dtype, lanes: int) -> str:
    # One spare element: NumPy takes its slow path for arrays that touch.
    return function.alloca(f"[{dtype.itemsize * (lanes + 1)} x i8]")


def spill(value: Value) -> str:
    """The address of a copy on the stack."""
    pointer = reserve(value.function, value.dtype, value.lanes)
    store(value, pointer)
    return pointer


def word(function: Function, pointer: str, index: int) -> Value:
    return load(function, offset(function, pointer, 8 * index), INDEX)


class ArrayArgument:
    """An item of the tuple `%arrays`, which every kernel receives as it is.

    Reading it as C extensions do saves a microsecond or two under the GIL for each operand.
    """

    def __init__(self, function: Function, index: int) -> None:
        self._function = function
        self._object = self._follow("%arrays", tuple.__basicsize__ + 8 * index)
        self.data = self._field(_DATA)

    def _follow(self, pointer: str, nbytes: int) -> str:
        return self._function.let(f"load ptr, ptr {offset(self._function, pointer, nbytes)}")

    def _field(self, index: int) -> str:
        return self._follow(self._object, object.__basicsize__ + 8 * index)

    def length(self, axis: int) -> Value:
        return word(self._function, self._field(_SHAPE), axis)

    def stride(self, axis: int) -> Value:
        return word(self._function, self._field(_STRIDES), axis)
