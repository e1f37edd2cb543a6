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


class Hook(NamedTuple):
    target: str
    wrapper: Callable[..., Any]  # takes the original first, and then its arguments
    methods: str  # those of DataArray and Dataset that rely on it


_GROUPING = "groupby groupby_bins resample"
_WRITERS = "xarray.backends." + ("writers" if hasattr(xr.backends, "writers") else "api")
# fmt: off
PATCHES = [
    Hook("xarray.computation.rolling.DataArrayRolling._array_reduce", lazy.rolled, "rolling"),
    Hook("xarray.computation.rolling.DataArrayRolling._counts", lazy.rolled_counts, "rolling"),
    Hook("xarray.core.missing.push", lazy.push, "ffill bfill"),
    Hook("xarray.core.indexing.ArrayApiIndexingAdapter._vindex_get", lazy.points, "isel"),
    Hook("xarray.Dataset._isel_fancy", lazy.isel, "isel"),
    Hook("xarray.Dataset.polyfit", fitting.polyfit, "polyfit"),
    Hook("xarray.core.nputils.least_squares", fitting.least_squares, "polyfit"),
    Hook("xarray.core.accessor_dt._get_date_field", times.of_times, "dt"),
    Hook("xarray.core.accessor_dt._round_field", times.of_times, "dt"),
    Hook("xarray.core.accessor_dt._strftime", times.of_times, "dt"),
    Hook("xarray.computation.computation._calc_idxminmax", times.extreme_label, "idxmin idxmax"),
    Hook("xarray.core.groupby.ResolvedGrouper.__post_init__", groups.keyed, _GROUPING),
    Hook("xarray.core.groupby.GroupBy.__init__", groups.grouped, _GROUPING),
    Hook("flox.xarray.groupby_reduce", groups.groupby_reduce, _GROUPING),
    Hook("flox.groupby_scan", groups.groupby_scan, _GROUPING),
    Hook("xarray.core.groupby.GroupBy._binary_op", layouts.by_ooc, _GROUPING),
    Hook("xarray.Dataset.interp", layouts.by_ooc, "interp"),
    Hook("xarray.Variable.chunk", layouts.chunk, "chunk"),
    Hook("xarray.Dataset.chunk", layouts.chunk, "chunk"),
    Hook("xarray.backends.api._chunk_ds", layouts.chunk, "chunk"),
    Hook("xarray.Dataset.to_zarr", saving.to_zarr, "to_zarr"),
    Hook("xarray.DataArray.to_zarr", saving.to_zarr, "to_zarr"),
    Hook("xarray.DataTree.to_zarr", saving.to_zarr, "to_zarr"),
    Hook(f"{_WRITERS}.to_netcdf", saving.to_netcdf, "to_netcdf"),  # also of `save_mfdataset`
    Hook("xarray.DataTree.to_netcdf", saving.to_netcdf, "to_netcdf"),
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
