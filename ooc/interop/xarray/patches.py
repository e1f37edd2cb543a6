"""Everything that ooc changes in xarray and flox, which have no hook for these operations.

`apply` runs once, when xarray first meets an Array. Other kinds of data pass through unchanged.
"""

from __future__ import annotations

import functools
import importlib.util
import inspect
import pkgutil
from collections.abc import Callable
from typing import Any, NamedTuple

import xarray as xr

from ooc.interop.xarray import fitting, groups, layouts, saving, times
from ooc.interop.xarray import wrappers as lazy
from ooc.warning import warn


class Patch(NamedTuple):
    target: str
    wrapper: Callable[..., Any]  # takes the original first, and then its arguments
    methods: str  # those of DataArray and Dataset that rely on it


_GROUPING = "groupby groupby_bins resample"
_WRITERS = "xarray.backends." + ("writers" if hasattr(xr.backends, "writers") else "api")
# fmt: off
PATCHES = [
    Patch("xarray.computation.rolling.DataArrayRolling._array_reduce", lazy.rolled, "rolling"),
    Patch("xarray.computation.rolling.DataArrayRolling._counts", lazy.rolled_counts, "rolling"),
    Patch("xarray.core.missing.push", lazy.push, "ffill bfill"),
    Patch("xarray.core.indexing.ArrayApiIndexingAdapter._vindex_get", lazy.points, "isel"),
    Patch("xarray.Dataset._isel_fancy", lazy.isel, "isel"),
    Patch("xarray.Dataset.polyfit", fitting.polyfit, "polyfit"),
    Patch("xarray.core.nputils.least_squares", fitting.least_squares, "polyfit"),
    Patch("xarray.core.accessor_dt._get_date_field", times.of_times, "dt"),
    Patch("xarray.core.accessor_dt._round_field", times.of_times, "dt"),
    Patch("xarray.core.accessor_dt._strftime", times.of_times, "dt"),
    Patch("xarray.computation.computation._calc_idxminmax", times.extreme_label, "idxmin idxmax"),
    Patch("xarray.core.groupby.ResolvedGrouper.__post_init__", groups.keyed, _GROUPING),
    Patch("xarray.core.groupby.GroupBy.__init__", groups.grouped, _GROUPING),
    Patch("flox.xarray.groupby_reduce", groups.groupby_reduce, _GROUPING),
    Patch("flox.groupby_scan", groups.groupby_scan, _GROUPING),
    Patch("xarray.core.groupby.GroupBy._binary_op", layouts.by_ooc, _GROUPING),
    Patch("xarray.Dataset.interp", layouts.by_ooc, "interp"),
    Patch("xarray.Variable.chunk", layouts.chunk, "chunk"),
    Patch("xarray.Dataset.chunk", layouts.chunk, "chunk"),
    Patch("xarray.backends.api._chunk_ds", layouts.chunk, "chunk"),
    Patch("xarray.Dataset.to_zarr", saving.to_zarr, "to_zarr"),
    Patch("xarray.DataArray.to_zarr", saving.to_zarr, "to_zarr"),
    Patch("xarray.DataTree.to_zarr", saving.to_zarr, "to_zarr"),
    Patch(f"{_WRITERS}.to_netcdf", saving.to_netcdf, "to_netcdf"),  # also of `save_mfdataset`
    Patch("xarray.DataTree.to_netcdf", saving.to_netcdf, "to_netcdf"),
]
# fmt: on


@functools.cache
def apply() -> None:
    for patch in PATCHES:
        is_installed = importlib.util.find_spec(patch.target.partition(".")[0])
        if not is_installed or _wrap(patch.target, patch.wrapper):
            continue
        for kind in (xr.DataArray, xr.Dataset):
            for name in patch.methods.split():
                if hasattr(kind, name):
                    setattr(kind, name, _Unpatched(kind, name, patch.target))


def _wrap(target: str, wrapper: Callable[..., Any]) -> bool:
    """False if the target is gone, or lacks a parameter that the wrapper names."""
    path, _, name = target.rpartition(".")
    try:
        owner = pkgutil.resolve_name(path)
        original = getattr(owner, name)
    except (ImportError, AttributeError):
        return False
    theirs = list(inspect.signature(original).parameters)
    for at, ours in enumerate(list(inspect.signature(wrapper).parameters.values())[1:]):
        if ours.kind is ours.POSITIONAL_OR_KEYWORD and theirs[at : at + 1] != [ours.name]:
            return False
        if ours.kind is ours.KEYWORD_ONLY and ours.name not in theirs:
            return False
    setattr(owner, name, functools.wraps(original)(lambda *a, **k: wrapper(original, *a, **k)))
    return True


class _Unpatched:
    """A method or accessor whose patch does not fit. It warns if it is used on Arrays."""

    def __init__(self, kind: type, name: str, target: str) -> None:
        self.original = inspect.getattr_static(kind, name)
        self.problem = (
            f"{name} may fail or load its data whole: ooc does not know this version of {target}. "
            "Upgrade ooc, or compute() the data first"
        )

    def __get__(self, labelled: Any, kind: type) -> Any:
        if lazy.holds_arrays(labelled):
            warn(self.problem)
        return self.original.__get__(labelled, kind)
