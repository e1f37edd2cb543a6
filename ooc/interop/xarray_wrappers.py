"""Where xarray has no hook for lazy arrays but dask's, ooc wraps the function that it calls.

A wrapper takes the original first, and hands it everything that is not an Array.
"""

from __future__ import annotations

import functools
import importlib.util
from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr
from xarray.core import accessor_dt, duck_array_ops, groupby, indexing, missing, nputils
from xarray.namedarray.parallelcompat import guess_chunkmanager

import ooc
from ooc.api.array import Array
from ooc.interop.flox import groupby_reduce, groupby_scan

_STREAMED = ("sum", "mean", "min", "max", "var", "std")


@functools.cache
def install() -> None:
    # xarray has moved this module, and does not export the class.
    rolling = type(xr.DataArray([0], dims="x").rolling(x=1))
    _wrap(rolling, "_array_reduce", _rolling_statistic)
    _wrap(rolling, "_counts", _rolling_counts)
    _wrap(duck_array_ops, "sliding_window_view", _windows)
    _wrap(missing, "push", _push)
    _wrap(indexing.ArrayApiIndexingAdapter, "_vindex_get", _pointwise)
    _wrap(xr.Dataset, "_isel_fancy", _isel)
    _wrap(nputils, "least_squares", _least_squares)
    for name in ("_get_date_field", "_round_field", "_strftime"):
        _wrap(accessor_dt, name, _of_times)
    for owner, name in [
        *((kind, "chunk") for kind in (xr.Variable, xr.Dataset)),
        (xr.Dataset, "interp"),
        (groupby.GroupBy, "_binary_op"),
        (xr.backends.api, "_chunk_ds"),
    ]:
        _wrap(owner, name, _chunking)
    if importlib.util.find_spec("flox"):
        _wrap(importlib.import_module("flox.xarray"), "groupby_reduce", groupby_reduce)
        _wrap(importlib.import_module("flox"), "groupby_scan", groupby_scan)


def _wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    if original := getattr(owner, name, None):  # one that xarray renames must not break the rest
        wrapped = functools.wraps(original)(lambda *a, **k: wrapper(original, *a, **k))
        setattr(owner, name, wrapped)


def _chunking(original: Any, self: Any, *args: Any, **options: Any) -> Any:
    """These ask for the default chunk manager. Where there is none, ooc's will do for its data."""
    held = getattr(self, "_original_obj", self)
    variables = getattr(held, "variables", None) or {None: getattr(held, "variable", held)}
    if any(isinstance(getattr(variable, "_data", None), Array) for variable in variables.values()):
        try:
            guess_chunkmanager(None)
        except (ImportError, ValueError):
            with xr.set_options(chunk_manager="ooc"):
                return original(self, *args, **options)
    return original(self, *args, **options)


def _streams(rolling: Any) -> bool:
    data = rolling.obj.variable._data
    return isinstance(data, Array) and data.dtype.kind in "biuf" and len(rolling.dim) == 1


def _rolled(rolling: Any, data: Array, min_count: int) -> Any:
    axis = rolling.obj.get_axis_num(rolling.dim[0])
    return ooc.rolling(data, rolling.window[0], axis, min_count, rolling.center[0])


def _labelled(like: Any, data: Array, keep_attrs: bool) -> Any:
    return xr.DataArray(data, like.coords, like.dims, like.name, like.attrs if keep_attrs else {})


def _rolling_statistic(original: Any, self: Any, **options: Any) -> Any:
    """xarray would reduce each window on its own, so that the work grew with its length."""
    name = (options["array_agg_func"] or options["rolling_agg_func"]).__name__.lstrip("_")
    usual = name in _STREAMED and options.get("skipna") is not False and "dtype" not in options
    if not (usual and _streams(self) and self.min_periods <= self.window[0]):
        return original(self, **options)
    statistic = getattr(_rolled(self, self.obj.data, self.min_periods), name)
    result = statistic(options["ddof"]) if "ddof" in options else statistic()
    return _labelled(self.obj, result, options["keep_attrs"])


def _rolling_counts(original: Any, self: Any, keep_attrs: bool) -> Any:
    if not _streams(self):
        return original(self, keep_attrs)
    counts = _rolled(self, self.obj.notnull().data, 0).sum()
    return _labelled(self.obj, counts.astype(int), keep_attrs)


def _windows(original: Any, array: Any, window_shape: Any, axis: Any = None, **options: Any) -> Any:
    if not isinstance(array, Array):
        return original(array, window_shape, axis, **options)
    return ooc.sliding_window_view(array, window_shape, axis)


def _latest(state: Any, x: Any) -> Any:
    return x if x == x else state


def _push(original: Any, array: Any, n: int | None, axis: int, **options: Any) -> Any:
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


def _pointwise(original: Any, self: Any, indexer: Any) -> Any:
    """xarray wants the points' axes first, where NumPy leaves adjacent ones in place."""
    if not isinstance(self.array, Array):
        return original(self, indexer)
    picks = [at for at, item in enumerate(indexer.tuple) if not isinstance(item, slice)]
    result = self.array[indexer.tuple]
    first = picks[0] if picks[-1] - picks[0] < len(picks) else 0
    count = indexer.tuple[picks[0]].ndim
    return ooc.moveaxis(result, range(first, first + count), range(count))


def _isel(original: Any, self: Any, indexers: Any, **options: Any) -> Any:
    """Masks decide the shape, and positions the labels. Neither can be lazy in xarray.

    They are loaded together and in place, since `where(drop=True)` uses each of them twice.
    """
    needed, indexers = [], dict(indexers)
    for dim, item in indexers.items():
        if isinstance(item, Array) and item.ndim == 1:
            item = indexers[dim] = xr.Variable([dim], item)
        item = getattr(item, "variable", item)
        if isinstance(getattr(item, "_data", None), Array) and (
            item.dtype == bool or any(dim in coord.dims for coord in self.coords.variables.values())
        ):
            needed.append(item)
    for item, values in zip(needed, ooc.evaluate([x.data for x in needed]) if needed else ()):
        item.data = np.asarray(values)
    return original(self, indexers, **options)


def _least_squares(original: Any, lhs: Any, rhs: Any, **options: Any) -> Any:
    """`polyfit`: xarray's own solver, on a block of series at a time."""
    if not isinstance(rhs, Array):
        return original(lhs, rhs, **options)

    def solve(series: np.ndarray) -> np.ndarray:
        return np.vstack(original(lhs, series.T, **options)).T

    terms = lhs.shape[1]
    series = rhs.reshape(len(rhs), -1).T
    fits = ooc.map_chunks(solve, series, dtype=float, row_shape=(terms + 1,)).T
    fits = fits.reshape(terms + 1, *rhs.shape[1:])
    return fits[:terms], fits[terms]


def _of_times(original: Any, values: Any, *options: Any) -> Any:
    """The `dt` accessor. Fields are floats if any time is NaT, which takes a pass to find out."""
    if not isinstance(values, Array):
        return original(values, *options)
    sample = original(
        np.array([0, "NaT"], values.dtype)[: 1 + bool(ooc.isnat(values).any())], *options
    )
    if sample.ndim > 1 or sample.dtype.hasobject:
        raise NotImplementedError(
            f"ooc has no lazy dt of {options[0]!r}: compute() the times first"
        )
    return ooc.map_chunks(
        lambda times: original(times, *options), values.ravel(), dtype=sample.dtype
    ).reshape(values.shape)
