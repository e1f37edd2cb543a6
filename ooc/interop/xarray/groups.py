"""Keeps xarray's group-by lazy where flox is installed.

xarray hands every chunked array to flox, which loads all but dask's and Cubed's and has no hook
for others. So `patches` puts these wrappers around its functions.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

import ooc
from ooc.api.array import Array

_IN_ONE_PASS = ("sum", "mean", "min", "max", "var", "std")


def groupby_reduce(original: Any, array: Any, *by: Any, **options: Any) -> Any:
    if isinstance(array, Array):
        is_mean = options["func"].removeprefix("nan") in ("mean", "median")
        reduce = _reduce_times if array.dtype.kind in "mM" and is_mean else _reduce
        return reduce(array, *map(np.asarray, by), **options)
    return original(array, *(k.compute() if isinstance(k, Array) else k for k in by), **options)


def groupby_scan(original: Any, array: Any, *by: Any, **options: Any) -> Any:
    if isinstance(array, Array):
        raise _lacking(options["func"])
    return original(array, *by, **options)


def _lacking(func: str) -> NotImplementedError:
    return NotImplementedError(f"ooc has no {func} for flox: use xr.set_options(use_flox=False)")


def _reduce(
    array: Array, *by: np.ndarray, func: str, axis: Any, expected_groups: Any, fill_value: Any,
    min_count: int | None, dtype: Any, finalize_kwargs: Any, **ignored: Any,
) -> tuple[Any, ...]:  # fmt: skip
    """As flox's: the keys cover the last axes, and the groups take their place."""
    shape = tuple(map(len, expected_groups))
    count, codes = math.prod(shape), _codes(by, expected_groups)
    if len(axis) != codes.ndim:
        raise NotImplementedError("ooc reduces groups over all the dimensions of their keys")
    found = np.isin(np.arange(count), codes)
    kept, codes = array.shape[: -len(axis)], np.broadcast_to(codes, array.shape[-len(axis) :])
    rows = ooc.moveaxis(array, axis, tuple(range(len(axis)))).reshape(codes.size, *kept)
    groups = ooc.groupby(rows, ooc.ravel(codes))
    groups.keys, groups.codes = ooc.arange(count + 1), ooc.ravel(codes)  # known without a pass

    name, options = func.removeprefix("nan"), finalize_kwargs or {}
    if name == "count":
        result = groups.count()[:count]
    elif name in _IN_ONE_PASS:
        result = getattr(groups, name)(skipna=name != func, **options)[:count]
    else:
        members = (np.flatnonzero(codes == code) if found[code] else [0] for code in range(count))
        parts = [reduce_rows(func, rows[numbers], options) for numbers in members]
        result = ooc.stack(parts, axis=parts[0].ndim - len(kept))
    result = ooc.moveaxis(result, -1 - len(kept), -1)
    if result.dtype.kind in "mM" and (fill_value is None or fill_value != fill_value):
        fill_value = np.array("NaT", result.dtype)
    fill_value = np.nan if fill_value is None else fill_value
    if min_count:
        result = ooc.where(
            ooc.moveaxis(groups.count()[:count], 0, -1) < min_count, fill_value, result
        )
    elif not found.all():
        result = ooc.where(found, result, fill_value)
    result = result.reshape(*result.shape[:-1], *shape)
    return result if dtype is None else result.astype(dtype), *expected_groups


def _reduce_times(times: Array, *by: np.ndarray, **options: Any) -> tuple[Any, ...]:
    """Such as the bounds of a time axis. Counted from the earliest, so that floats hold them."""
    ticks, missing = times.astype(np.int64), ooc.isnat(times)
    start = ooc.where(missing, np.iinfo(np.int64).max, ticks).min()
    offsets = ooc.where(missing, np.nan, ticks - start)
    options.update(dtype=None, fill_value=None)
    result, *groups = _reduce(offsets, *by, **options)
    found = (result.astype(np.int64) + start).astype(times.dtype)
    return ooc.where(ooc.isnan(result), np.array("NaT", times.dtype), found), *groups


def _codes(by: tuple[np.ndarray, ...], labels: Any) -> np.ndarray:
    """The number of each element's group. Those in none are in an extra one, the last."""
    shape = tuple(map(len, labels))
    places = [index.get_indexer(k.ravel()).reshape(k.shape) for index, k in zip(labels, by)]
    outside = functools.reduce(np.logical_or, [place < 0 for place in places])
    return np.where(outside, math.prod(shape), np.ravel_multi_index(places, shape, "clip"))


def reduce_rows(func: str, rows: Array, options: dict[str, Any]) -> Array:
    if func.removeprefix("nan") in ("first", "last"):
        rows = rows[::-1] if func.endswith("last") else rows
        if not func.startswith("nan"):
            return rows[0]
        return ooc.take_along_axis(rows, ooc.argmax(rows == rows, axis=0, keepdims=True), axis=0)[0]
    if "arg" in func or not hasattr(ooc, func):
        raise _lacking(func)
    return getattr(ooc, func)(rows, axis=0, **options)
