"""The `dt` accessor, and labels that are Python objects, such as cftime's dates."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

import ooc
from ooc.api.array import Array
from ooc.interop.xarray.variables import elementwise
from ooc.interop.xarray.wrappers import holds_arrays


def of_times(original: Any, values: Any, *options: Any) -> Any:
    """Fields are floats if any time is NaT, which takes a pass to find out."""
    if not isinstance(values, Array):
        return original(values, *options)

    def field(times: np.ndarray) -> np.ndarray:
        return np.asarray(original(times.ravel(), *options)).reshape(-1, *times.shape)

    ends = ooc.evaluate(values.min(), values.max()) if values.size else [0]  # NaT if any is
    sample = field(np.array([0, *ends], values.dtype))
    if not sample.dtype.hasobject:
        parts = [
            elementwise(lambda times, at=at: field(times)[at], values, sample.dtype)
            for at in range(len(sample))
        ]
        return ooc.stack(parts) if len(parts) > 1 else parts[0]  # the ISO calendar has three
    if all(isinstance(value, str) for value in sample[0]):
        return _text(field, values, np.array(ends, values.dtype))
    return original(np.asarray(values), *options)  # only NumPy can hold objects


def _text(field: Callable[[np.ndarray], np.ndarray], times: Array, ends: np.ndarray) -> Array:
    """As wide as on any day of the years at the ends, which have all months and weekdays."""
    days = np.arange(1, 367).astype("m8[D]") - np.array([[1], [43_201]], "m8[s]")
    years = ends.astype("M8[Y]")[:, None, None]
    trials = np.concatenate([ends, (years + days).astype(times.dtype).ravel()])
    width = max(map(len, field(trials)[0]))

    def text(block: np.ndarray) -> np.ndarray:
        found = field(block)[0].astype(str)
        if np.strings.str_len(found).max(initial=0) > width:
            raise ValueError("this format gives text of no fixed width: compute() the times first")
        return found

    return elementwise(text, times, f"U{width}")


def extreme_label(original: Any, *, array: Any, dim: Any, **options: Any) -> Any:
    """`idxmax` and `idxmin`. Arrays hold no objects, so such labels are looked up at once."""
    dim = array.dims[0] if dim is None and array.ndim == 1 else dim
    if not (holds_arrays(array) and dim in array.dims and dim in array.coords):
        return original(array=array, dim=dim, **options)
    if array.ndim == 1:  # xarray cannot index with a lazy scalar
        return extreme_label(original, array=array.expand_dims("_"), dim=dim, **options)[0]
    labels = array[dim].values
    if labels.dtype.kind not in "OT":
        return original(array=array, dim=dim, **options)
    numbered = array.drop_vars(dim).assign_coords({dim: np.arange(len(labels))})
    places = original(array=numbered, dim=dim, **options | {"fill_value": -1}).compute()
    found: xr.DataArray = places.copy(data=labels[places.values])
    return found.where(places >= 0, options["fill_value"])
