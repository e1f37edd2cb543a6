"""`ooc.fft`: NumPy's transforms along any axes, of whole series at a time."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ooc.algorithms.cores import of_series
from ooc.algorithms.rows import iota
from ooc.functions.creation import check_device, zeros
from ooc.functions.deferring import defers
from ooc.functions.elementwise import Term, astype, where
from ooc.functions.indexing import along
from ooc.functions.joining import roll
from ooc.functions.operands import as_node
from ooc.graph.node import Node

__all__ = ["fftfreq", "fftshift", "ifftshift", "rfftfreq"]  # and each that `_public` names

_TO_HALF, _FROM_HALF = ("rfft", "ihfft"), ("irfft", "hfft")  # of a spectrum that is symmetric
_SMALL_PRIMES = 2 * 3 * 5 * 7 * 11


def _transform_block(rows: np.ndarray, axis: int, name: str, n: int, norm: Any) -> np.ndarray:
    transform, is_inverse = getattr(np.fft, name), name[0] == "i"
    if rows.dtype.char not in "fF" or norm == "ortho" or (norm == "forward") != is_inverse:
        return transform(rows, n, axis, norm)
    # NumPy works in single precision only if it has to scale, and is then several times as fast.
    result = transform(rows, n, axis, "backward" if is_inverse else "forward")
    result = np.ascontiguousarray(result)
    result.view(np.float32)[...] *= n
    return result


@defers
def _transform(name: str, a: Any, n: int | None, axis: int, norm: Any) -> Node:
    x = as_node(a)
    axis = normalize_axis_index(axis, x.ndim)
    dtype = getattr(np.fft, name)(np.ones(2, x.dtype), norm=norm).dtype  # with NumPy's checks
    if n is None:
        n = 2 * (x.shape[axis] - 1) if name in _FROM_HALF else x.shape[axis]
    if (n := operator.index(n)) < 1:
        raise ValueError(f"Invalid number of FFT data points ({n}) specified.")
    x = along(x, axis, n // 2 + 1 if name in _FROM_HALF else n)
    length = n // 2 + 1 if name in _TO_HALF else n
    if not x.size:
        return zeros((*x.shape[:axis], length, *x.shape[axis + 1 :]), dtype)
    # A length with a large prime factor is done as a convolution of more than twice that.
    copies = 12 if pow(_SMALL_PRIMES, n.bit_length(), n) else 2
    return of_series(name, _transform_block, x, axis, length, dtype, name, n, norm, copies=copies)


@defers
def _transform_axes(name: str, a: Any, s: Any, axes: Any, norm: Any) -> Node:
    """`name` is the transform of the last axis. The others are complex, in NumPy's order."""
    x = as_node(a)
    if axes is None:
        axes = range(x.ndim) if s is None else range(-len(s), 0)
    if s is not None and len(s) != len(axes):
        raise ValueError("Shape and axes have different lengths.")
    axes = [normalize_axis_index(axis, x.ndim) for axis in axes]
    lengths = [x.shape[at] if n == -1 else n for n, at in zip(s or [None] * len(axes), axes)]
    names = ["ifft" if name[0] == "i" else "fft"] * (len(axes) - 1) + [name]
    if not axes and "rfft" in name:
        raise ValueError(f"{name}n needs at least one axis")
    transforms = list(zip(names, lengths, axes))
    for each, n, axis in transforms if name == "irfft" else reversed(transforms):
        x = _transform(each, x, n, axis, norm)
    return x


def _public(name: str, function: Callable[..., Node]) -> Callable[..., Node]:
    __all__.append(name)
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`numpy.fft.{name}`, lazily."
    return function


def _of_one_axis(name: str) -> Callable[..., Node]:
    def function(a: Any, /, n: int | None = None, axis: int = -1, norm: str | None = None) -> Node:
        return _transform(name, a, n, axis, norm)

    return _public(name, function)


def _of_axes(name: str, suffix: str, default: Sequence[int] | None) -> Callable[..., Node]:
    def function(a: Any, /, s: Any = None, axes: Any = default, norm: str | None = None) -> Node:
        return _transform_axes(name, a, None if s is None else list(s), axes, norm)

    return _public(name + suffix, function)


fft, ifft, rfft, irfft, hfft, ihfft = map(
    _of_one_axis, ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
)
_SEVERAL = ("fft", "ifft", "rfft", "irfft")
fft2, ifft2, rfft2, irfft2 = (_of_axes(name, "2", (-2, -1)) for name in _SEVERAL)
fftn, ifftn, rfftn, irfftn = (_of_axes(name, "n", None) for name in _SEVERAL)


def _frequencies(cycles: Node, n: int, d: Any, device: Any, dtype: Any) -> Node:
    check_device(device)
    values = Term(cycles) * (1.0 / (n * d))
    return as_node(values) if dtype is None else astype(values, dtype, casting="same_kind")


def _points(n: Any) -> int:
    if not isinstance(n, int | np.integer) or n < 1:
        raise ValueError(f"n should be a positive integer, not {n!r}")
    return int(n)


def fftfreq(n: int, d: Any = 1.0, device: Any = None, *, dtype: Any = None) -> Node:
    at = Term(iota(n := _points(n)))
    return _frequencies(where(at < (n + 1) // 2, at, at - n), n, d, device, dtype)


def rfftfreq(n: int, d: Any = 1.0, device: Any = None, *, dtype: Any = None) -> Node:
    return _frequencies(iota(_points(n) // 2 + 1), n, d, device, dtype)


@defers
def _shifted(x: Any, axes: Any, sign: int) -> Node:
    x = as_node(x)
    axes = range(x.ndim) if axes is None else normalize_axis_tuple(axes, x.ndim, None, True)
    return roll(x, [sign * (x.shape[axis] // 2) for axis in axes], axes)


def fftshift(x: Any, /, axes: Any = None) -> Node:
    return _shifted(x, axes, 1)


def ifftshift(x: Any, /, axes: Any = None) -> Node:
    return _shifted(x, axes, -1)
