"""The arguments that SciPy's functions of images have in common."""

from __future__ import annotations

from types import ModuleType
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ooc.errors import require
from ooc.functions.handles import Lazy
from ooc.functions.operands import as_node
from ooc.graph.node import Node
from ooc.graph.rowwise import native

_PAD_MODES = {
    "reflect": "symmetric", "grid-mirror": "symmetric", "mirror": "reflect", "nearest": "edge",
    "constant": "constant", "grid-constant": "constant", "wrap": "wrap", "grid-wrap": "wrap",
}  # fmt: skip


def scipy() -> ModuleType:
    return require("scipy.ndimage", "images")


def _checked(dtype: np.dtype) -> np.dtype:
    if dtype.kind not in "biuf" or dtype.char in "eg":
        raise TypeError(f"ndimage takes bool, integers, float32 and float64, not {dtype}")
    return dtype


def as_image(value: Any) -> Node:
    x = native(as_node(value))
    if not x.ndim:
        raise ValueError("an image needs at least one axis")
    _checked(x.dtype)
    return x


def result_dtype(output: Any, default: Any) -> np.dtype:
    if isinstance(output, (np.ndarray, *Lazy)):
        raise TypeError("the result is lazy, so output can be a dtype but not an array")
    return _checked(np.dtype(default if output is None else output).newbyteorder("="))


def pad_mode(mode: Any) -> str:
    """What `numpy.pad` calls a mode of SciPy's."""
    if not isinstance(mode, str) or mode not in _PAD_MODES:
        raise RuntimeError(f"boundary mode {mode!r} is not one of {', '.join(_PAD_MODES)}")
    return _PAD_MODES[mode]


def chosen_axes(axes: Any, x: Node) -> tuple[int, ...]:
    return tuple(range(x.ndim)) if axes is None else normalize_axis_tuple(axes, x.ndim)


def for_each(value: Any, count: int) -> list[Any]:
    """An argument that is one value, or one for each axis."""
    if isinstance(value, str) or not np.iterable(value):
        return [value] * count
    if len(values := list(value)) != count:
        raise RuntimeError(f"a sequence argument must have {count} values, one for each axis")
    return values
