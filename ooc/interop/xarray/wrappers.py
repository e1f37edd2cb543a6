"""Lazy forms of xarray's functions, which `patches` puts in their place.

A wrapper takes the original first, and hands it everything that is not an Array.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import xarray as xr

import ooc
from ooc.api.array import Array

_STREAMED = ("sum", "mean", "min", "max", "var", "std")


def holds_arrays(labelled: Any) -> bool:
    """Of a Variable, a DataArray, a Dataset, a DataTree or the groups of one. It loads nothing."""
    if isinstance(labelled, xr.DataTree):
        return any(holds_arrays(node.dataset) for node in labelled.subtree)
    held = getattr(labelled, "_original_obj", labelled)
    if isinstance(held, xr.Dataset):
        return any(map(holds_arrays, held.variables.values()))
    return isinstance(getattr(getattr(held, "variable", held), "_data", None), Array)


def _streams(rolling: Any) -> bool:
    return holds_arrays(rolling.obj) and rolling.obj.dtype.kind in "biuf" and len(rolling.dim) == 1


def _windows(rolling: Any, data: Array, min_count: int) -> Any:
    axis = rolling.obj.get_axis_num(rolling.dim[0])
    return ooc.rolling(data, rolling.window[0], axis, min_count, rolling.center[0])


def _labelled(like: Any, data: Array, keep_attrs: bool) -> Any:
    return xr.DataArray(data, like.coords, like.dims, like.name, like.attrs if keep_attrs else {})


def rolled(original: Any, self: Any, **options: Any) -> Any:
    """xarray would reduce each window on its own, so that the work grew with its length."""
    name = (options["array_agg_func"] or options["rolling_agg_func"]).__name__.lstrip("_")
    usual = name in _STREAMED and options.get("skipna") is not False and "dtype" not in options
    if not (usual and _streams(self) and self.min_periods <= self.window[0]):
        return original(self, **options)
    statistic = getattr(_windows(self, self.obj.data, self.min_periods), name)
    result = statistic(options["ddof"]) if "ddof" in options else statistic()
    return _labelled(self.obj, result, options["keep_attrs"])


def rolled_counts(original: Any, self: Any, keep_attrs: bool) -> Any:
    if not _streams(self):
        return original(self, keep_attrs)
    counts = _windows(self, self.obj.notnull().data, 0).sum()
    return _labelled(self.obj, counts.astype(int), keep_attrs)


def _latest(state: Any, x: Any) -> Any:
    return x if x == x else state


def push(original: Any, array: Any, n: int | None, axis: int, **options: Any) -> Any:
    """`ffill` by at most `n` places, and `bfill` of the flipped array."""
    if not isinstance(array, Array):
        return original(array, n, axis, **options)
    if array.dtype.kind not in "fcmM":
        return array
    nothing, length = np.array(None, array.dtype), array.shape[axis]
    at = ooc.expand_dims(ooc.arange(length), tuple(range(1, array.ndim - axis)))
    latest = np.maximum.accumulate(ooc.where(array == array, at, 0), axis)
    if axis:
        filled = ooc.take_along_axis(array, latest, axis)
    else:
        filled = ooc.scan(_latest, array, nothing).astype(array.dtype)
    return filled if n is None or n >= length else ooc.where(at - latest <= n, filled, nothing)


def points(original: Any, self: Any, indexer: Any) -> Any:
    """xarray wants the points' axes first, where NumPy leaves adjacent ones in place."""
    if not isinstance(self.array, Array):
        return original(self, indexer)
    picks = [at for at, item in enumerate(indexer.tuple) if not isinstance(item, slice)]
    result = self.array[indexer.tuple]
    first = picks[0] if picks[-1] - picks[0] < len(picks) else 0
    count = indexer.tuple[picks[0]].ndim
    return ooc.moveaxis(result, range(first, first + count), range(count))


def isel(original: Any, self: Any, indexers: Any, **options: Any) -> Any:
    """Masks decide the shape, and positions the labels. Neither can be lazy in xarray.

    They are loaded together and in place, since `where(drop=True)` uses each of them twice.
    """
    needed, indexers = [], dict(indexers)
    for dim, item in indexers.items():
        if isinstance(item, Array) and item.ndim == 1:
            item = indexers[dim] = xr.Variable([dim], item)
        item = getattr(item, "variable", item)
        has_labels = any(dim in coord.dims for coord in self.coords.variables.values())
        if holds_arrays(item) and (item.dtype == bool or has_labels or not item.ndim):
            needed.append(item)
    for item, values in zip(needed, ooc.evaluate([x.data for x in needed]) if needed else ()):
        item.data = np.asarray(values)
    return original(self, indexers, **options)
