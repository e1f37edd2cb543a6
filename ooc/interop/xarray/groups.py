"""Keeps xarray's group-by lazy.

xarray hands every chunked array to flox, which loads all but dask's and Cubed's and has no hook
for others. So `patches` puts these wrappers around its functions.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import Any

import numpy as np
import pandas as pd
from xarray.groupers import BinGrouper, UniqueGrouper

import ooc
from ooc.algorithms.group_series import group_quantiles
from ooc.algorithms.grouping import scattered
from ooc.algorithms.quantiles import Quantiles
from ooc.algorithms.rows import iota
from ooc.api.array import Array
from ooc.functions.grouped import Numbered
from ooc.functions.within import running
from ooc.graph.kinds import leaf
from ooc.interop.xarray.variables import elementwise
from ooc.interop.xarray.wrappers import holds_arrays
from ooc.options import resolve

_IN_ONE_PASS = ("sum", "mean", "min", "max", "var", "std")
_KEYS_IN_MEMORY = 8  # in `chunk_bytes`; xarray holds several numbers for each such key


def _are_few(keys: Any) -> bool:
    return bool(keys.size * 8 <= _KEYS_IN_MEMORY * resolve({}).chunk_bytes)


def keyed(original: Any, self: Any) -> None:
    """xarray refuses lazy keys unless it is told their groups. So a pass finds those."""
    is_name = isinstance(self.group, str) and holds_arrays(self.obj)
    keys, grouper = self.obj[self.group] if is_name else self.group, self.grouper
    lacks_labels = isinstance(grouper, UniqueGrouper) and grouper.labels is None
    lacks_edges = isinstance(grouper, BinGrouper) and isinstance(grouper.bins, int)
    if not holds_arrays(keys):
        self.group = keys if is_name and "." in self.group else self.group
    elif lacks_labels and not _are_few(keys):
        labels = ooc.unique(keys.data).compute()
        self.group, self.grouper = keys, UniqueGrouper(labels=labels[labels == labels])
    elif lacks_edges and not _are_few(keys):
        ends = np.array(ooc.evaluate(ooc.nanmin(keys.data), ooc.nanmax(keys.data)))
        edges = pd.cut(ends, grouper.bins, right=grouper.right, retbins=True)[1]
        self.group, self.grouper = keys, dataclasses.replace(grouper, bins=edges)
    elif lacks_labels or lacks_edges or not isinstance(grouper, UniqueGrouper | BinGrouper):
        self.group = keys.copy(data=np.asarray(keys.data))
    original(self)


def grouped(original: Any, self: Any, obj: Any, *args: Any, **options: Any) -> None:
    """With lazy keys xarray would reorder the dimensions, and take `first` to change nothing."""
    original(self, obj, *args, **options)
    if holds_arrays(self.encoded.codes):
        self._obj, self.encoded.group_indices = obj, ([],)


def groupby_reduce(original: Any, array: Any, *by: Any, **options: Any) -> Any:
    if not isinstance(array, Array):
        if not (any(isinstance(keys, Array) for keys in by) and array.dtype.kind in "biufcmM"):
            return original(
                array, *(np.asarray(k) if isinstance(k, Array) else k for k in by), **options
            )
        array = ooc.asarray(array)
    is_mean = options["func"].removeprefix("nan") in ("mean", "median")
    reduce = _reduce_times if array.dtype.kind in "mM" and is_mean else _reduce
    return reduce(array, *by, **options)


def groupby_scan(original: Any, array: Any, *by: Any, **options: Any) -> Any:
    """The keys are xarray's codes, and run along the last axis."""
    if not isinstance(array, Array):
        return original(array, *by, **options)
    func, codes = options["func"], np.asarray(by[0])
    is_plain = len(by) == 1 and codes.shape == array.shape[-1:] and array.dtype.kind in "biufc"
    if func.removeprefix("nan") != "cumsum" or not is_plain:
        raise _lacking(f"such {func}")
    rows = ooc.moveaxis(array, -1, 0).astype(options.get("dtype") or array[..., :0].sum().dtype)
    rows = ooc.where(rows == rows, rows, 0) if func == "nancumsum" else rows
    found, places = np.unique(codes, return_inverse=True)
    in_turn = np.count_nonzero(np.diff(codes)) < len(found)  # then they can share their state
    groups = Numbered(leaf(places), iota(1 if in_turn else len(found)))
    sums = Array(running(groups, "cumsum", rows._node, False)).astype(rows.dtype)
    sums = ooc.moveaxis(sums, 0, -1)
    return sums if codes.min(initial=0) >= 0 else ooc.where(codes >= 0, sums, np.nan)


def _lacking(func: str) -> NotImplementedError:
    return NotImplementedError(f"ooc has no {func} for flox: use xr.set_options(use_flox=False)")


def _reduce(
    array: Array, *by: Any, func: str, axis: Any, expected_groups: Any, fill_value: Any,
    min_count: int | None, dtype: Any, finalize_kwargs: Any, **ignored: Any,
) -> tuple[Any, ...]:  # fmt: skip
    """As flox's: the keys cover the last axes, and the groups replace those that are reduced."""
    keyed_axes = max(len(axis), *(keys.ndim for keys in by))
    kept, keyed = array.shape[:-keyed_axes], array.shape[-keyed_axes:]
    shape = (*keyed[: -len(axis)], *map(len, expected_groups))
    codes = _codes(by, expected_groups, keyed, shape)
    rows = ooc.moveaxis(array, range(-keyed_axes, 0), range(keyed_axes)).reshape(codes.size, *kept)
    groups = _Groups(rows, codes, math.prod(shape))

    result = groups.reduce(func, finalize_kwargs or {})
    if min_count and (min_count > 1 or func.removeprefix("nan") in ("sum", "prod", "count")):
        enough = groups.reduce("count", {}) >= min_count
    else:
        enough = ooc.expand_dims(groups.sizes > 0, tuple(range(1, rows.ndim)))
    if min_count or isinstance(codes, Array) or not np.all(groups.sizes):
        result = ooc.where(enough, result, _missing(fill_value, result.dtype))
    result = ooc.moveaxis(result, -1 - len(kept), -1)
    result = result.reshape(*result.shape[:-1], *shape)
    return result if dtype is None else result.astype(dtype), *expected_groups


def _missing(fill_value: Any, dtype: np.dtype) -> Any:
    """None, NaN and flox's own marker all stand for the dtype's missing value."""
    if np.isscalar(fill_value) and fill_value == fill_value:
        return fill_value
    return np.array("NaT" if dtype.kind in "mM" else "", dtype) if dtype.kind in "mMSU" else np.nan


def _reduce_times(times: Array, *by: Any, **options: Any) -> tuple[Any, ...]:
    """Such as the bounds of a time axis. Counted from the earliest, so that floats hold them."""
    ticks, missing = times.astype(np.int64), ooc.isnat(times)
    start = ooc.where(missing, np.iinfo(np.int64).max, ticks).min()
    offsets = ooc.where(missing, np.nan, ticks - start)
    options.update(dtype=None, fill_value=None)
    result, *groups = _reduce(offsets, *by, **options)
    found = (result.astype(np.int64) + start).astype(times.dtype)
    return ooc.where(ooc.isnan(result), np.array("NaT", times.dtype), found), *groups


def _codes(by: Any, labels: Any, keyed: tuple[int, ...], shape: tuple[int, ...]) -> Any:
    """Each element's place in `shape`, flattened. Those in no group get the place after the last.

    They are an Array if any key is one, and else NumPy's.
    """
    apart = shape[: -len(by)]
    codes: Any = np.arange(math.prod(apart)).reshape(apart + (1,) * (len(keyed) - len(apart)))
    inside: Any = True
    for keys, index in zip(by, labels):
        find = functools.partial(_places, index)
        places = elementwise(find, keys, np.int64) if isinstance(keys, Array) else find(keys)
        codes, inside = codes * len(index) + places, inside & (places >= 0)
    return np.broadcast_to(np.where(inside, codes, math.prod(shape)), keyed).ravel()


def _places(index: pd.Index, keys: Any) -> np.ndarray:
    return np.reshape(index.get_indexer(np.ravel(keys)), np.shape(keys))


class _Groups:
    """Rows by their codes. Those with the code `count` belong to no group."""

    def __init__(self, rows: Array, codes: Any, count: int) -> None:
        self.rows, self.codes, self.count = rows, codes, count
        self.by_code = Numbered(ooc.asarray(codes)._node, iota(count + 1))

    @functools.cached_property
    def sizes(self) -> Any:
        if isinstance(self.codes, Array):
            return self._scatter("sum", ooc.ones_like(self.codes))
        return np.bincount(self.codes, minlength=self.count)[: self.count]

    def _scatter(self, name: str, x: Array) -> Array:
        return Array(scattered(name, self.by_code.codes, x._node, self.count + 1))[:-1]

    def reduce(self, func: str, options: dict[str, Any]) -> Array:
        """A row for each group, after an axis for quantiles if there are several."""
        name = func.removeprefix("nan")
        if name == "count":
            return Array(self.by_code.count(self.rows._node))[:-1]
        if name in _IN_ONE_PASS:
            statistic = getattr(self.by_code, name)
            return Array(statistic(self.rows._node, skipna=name != func, **options))[:-1]
        if name in ("any", "all"):
            hits = self._scatter("sum", (self.rows.astype(bool) == (name == "any")).astype(int))
            return hits > 0 if name == "any" else hits == 0
        if name in ("first", "last"):
            return self._end(name, skipna=name != func and self.rows.dtype.kind in "fcmM")
        if isinstance(self.codes, Array) and _are_few(self.codes):
            self.codes = self.codes.compute()
        is_known = not isinstance(self.codes, Array)
        if name in ("median", "quantile") and is_known and self.rows.dtype.kind in "iuf":
            return self._quantiles(name, name != func, **options)
        return self._each(func, options)

    def _end(self, name: str, skipna: bool) -> Array:
        rows, extreme = self.rows, "min" if name == "first" else "max"
        if skipna and rows.dtype.char in "fd":
            return self._scatter(name, rows)
        if not (skipna or isinstance(self.codes, Array)):
            ends = np.zeros(self.count + 1, np.int64)
            codes = self.codes if name == "first" else self.codes[::-1]
            found, firsts = np.unique(codes, return_index=True)
            ends[found] = firsts if name == "first" else len(codes) - 1 - firsts
            return rows[ends[:-1]]
        places = ooc.expand_dims(ooc.arange(len(rows)), tuple(range(1, rows.ndim)))
        nowhere = len(rows) if name == "first" else -1
        places = self._scatter(
            extreme, ooc.where(rows == rows, places, nowhere) if skipna else places
        )
        values = ooc.take_along_axis(rows, places.clip(0, len(rows) - 1), axis=0)
        return (
            ooc.where(places == nowhere, _missing(None, rows.dtype), values) if skipna else values
        )

    def _quantiles(self, name: str, skipna: bool, q: Any = 0.5, method: str = "linear") -> Array:
        sample = np.zeros((1, 1), self.rows.dtype)
        dtype = (np.median(sample, 0) if name == "median" else np.quantile(sample, q, 0)).dtype
        method = "median" if name == "median" else method
        wanted = Quantiles(tuple(np.ravel(q).tolist()), method, skipna, dtype)
        result = Array(group_quantiles(self.codes, self.rows._node, self.count, wanted))
        return ooc.moveaxis(result, 1, 0) if np.ndim(q) else result[:, 0]

    def _each(self, func: str, options: dict[str, Any]) -> Array:
        """One selection for each group. An empty one that is known borrows a row."""
        masks = (self.codes == code for code in range(self.count))
        members = (
            m if isinstance(m, Array) else np.flatnonzero(m) if m.any() else [0] for m in masks
        )
        parts = [reduce_rows(func, self.rows[which], options) for which in members]
        return ooc.stack(parts, axis=parts[0].ndim - self.rows.ndim + 1)


def reduce_rows(func: str, rows: Array, options: dict[str, Any]) -> Array:
    if func in ("nanfirst", "nanlast"):
        codes = np.zeros(len(rows), np.int64)
        return _Groups(rows, codes, 1).reduce(func, options)[0]
    if "arg" in func or not hasattr(ooc, func):
        raise _lacking(func)
    return getattr(ooc, func)(rows, axis=0, **options)
