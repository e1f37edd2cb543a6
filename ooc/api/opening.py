"""Stores and other libraries' arrays, as Arrays and Tables."""

from __future__ import annotations

import datetime
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

import ooc
from ooc.api.array import Array
from ooc.api.table import Table
from ooc.errors import CorruptError, Error, Message, Option
from ooc.graph.kinds import leaf, scalar
from ooc.graph.node import Node
from ooc.kernels.snapshot import describe
from ooc.meaning.patterns import joined, matches
from ooc.storage import live
from ooc.storage.conventions import VALID
from ooc.storage.formats import json_attrs, open_store
from ooc.storage.live import is_instance
from ooc.storage.protocols import Source, TableSource
from ooc.storage.tables.partitions import parts as with_partitions
from ooc.values.attributes import PACKING, ZONE, Meaning, unapplied
from ooc.warning import warn

_HORIZONTAL = {"lat", "latitude", "lon", "longitude", "rlat", "rlon", "x", "y", "south_north"}


def from_store(store: Source | TableSource) -> Any:
    if isinstance(store, TableSource):
        return Table(
            {name: from_store(column) for name, column in store.columns.items()}, store.attrs
        )
    return Array(leaf(store))._meaning_as(Meaning.of(store))


def open(
    path: Any,
    member: str | None = None,
    *,
    decode: bool = False,
    stack: bool = False,
    **options: Any,
) -> Any:
    """Open a stored array or table, reading only its metadata.

    `member` names one inside a container. A pattern such as "tas_*.nc" opens every match, joined
    in natural order along axis 0, or with `stack` a new one. `decode` applies the CF conventions'
    packing and missing values. Other options are the format's: see docs/formats.md.
    """
    found = with_partitions(pattern := os.fspath(path), matches(pattern))
    stores = {at: open_store(at, member, **options, **extra) for at, extra in found.items()}
    return join(stores, decode, stack)


def join(
    stores: Mapping[str, Source | TableSource],
    decode: bool,
    stack: bool = False,
    strict: bool = False,
) -> Any:
    """The stores, by path, as one Array or Table."""
    parts = {path: from_store(store) for path, store in stores.items()}
    first = next(iter(parts))
    names = getattr(parts[first], "names", ())
    for path, part in parts.items():
        if odd := set(getattr(part, "names", ())) ^ set(names):
            raise ValueError(f"{first} and {path} do not have the same columns: see {min(odd)!r}")
    if isinstance(parts[first], Array):
        if len(parts) > 1 and not stack:
            _check_continued(parts)
        return joined(parts, decode, stack, strict)
    columns = {
        name: joined(
            {f"{path}::{name}": t[name] for path, t in parts.items()}, decode, stack, strict
        )
        for name in names
    }
    return Table(columns, parts[first].attrs)


def _check_continued(parts: Mapping[str, Array]) -> None:
    """Files that each hold one map have no axis of time to be joined along. Tiles do continue."""
    (path, first), (other, _), *_ = parts.items()
    dimension = next(iter(first._meaning.dims), None) or ""
    if first.ndim < 2 or dimension.lower() not in _HORIZONTAL:
        return
    problem = f"the matches would be joined along {dimension!r}"
    remedy = Message(": if each is one map, give ", Option("stack", True), " for a new axis")
    try:
        ours, theirs = (from_store(open_store(at, dimension)).compute() for at in (path, other))
    except (KeyError, Error):
        warn(Message(problem, remedy))
        return
    if np.array_equal(ours, theirs):
        problem += f", though {path} and {other} cover the same range"
        raise ValueError(Message(problem, remedy))


class _ChunkedMemory(Source):
    """A NumPy array that is read as if it were stored in chunks."""

    name = "memory"

    def __init__(self, array: np.ndarray, chunklen: int) -> None:
        self.array, self.chunklen, self.attrs = array, chunklen, {}
        self.shape, self.dtype = array.shape, array.dtype

    def read(self, start: int, stop: int, out: np.ndarray) -> None:
        out[...] = self.array[start:stop]

    def fingerprint(self) -> str:
        return describe(self.array)


def columns_of(obj: Any) -> tuple[dict[str, Array], dict[str, Any]]:
    """The columns and attributes of anything that can be a Table."""
    if is_instance(obj, "pandas", "DataFrame"):
        from ooc.storage.tables.columns import dataframe_columns

        dtypes = {
            str(level): obj.index.get_level_values(at).dtype
            for at, level in enumerate(obj.index.names)
        }
        dtypes |= {str(label): dtype for label, dtype in obj.dtypes.items()}
        columns = dataframe_columns(obj).items()
        return {
            n: _zoned(asarray(rows), dtypes[n], f"column {n!r}") for n, rows in columns
        }, obj.attrs
    value = obj if isinstance(obj, Table) else asarray(obj)
    names = value.dtype.names
    if names is None:
        raise TypeError(f"a Table needs named columns, which {type(obj).__name__} does not have")
    return {name: value[name] for name in names}, value.attrs


def _zoned(values: Array, dtype: Any, name: str) -> Array:
    """pandas says whether times have a zone, where NumPy leaves it open."""
    if values.dtype.kind != "M":
        return values
    zone = getattr(getattr(dtype, "pyarrow_dtype", dtype), "tz", None)
    return values._meaning_as(Meaning(name, {} if zone is None else {ZONE: _zone_name(zone)}))


def _zone_name(zone: Any) -> str:
    """As Arrow has it: "Europe/Paris", or "+01:00"."""
    if isinstance(zone, datetime.timezone):
        return "UTC" if zone == datetime.UTC else datetime.time(tzinfo=zone).isoformat()[8:]
    return zone if isinstance(zone, str) else getattr(zone, "key", getattr(zone, "zone", "UTC"))


def _from_data_array(labelled: Any, dtype: Any, chunklen: int | None, copy: bool | None) -> Array:
    """One that xarray has not loaded stays unloaded."""
    variable = labelled.variable
    if not (variable._in_memory or variable.chunks or variable.dtype.kind in "OT" or copy):
        variable = variable.chunk(
            variable.encoding.get("preferred_chunks", {}), chunked_array_type="ooc"
        )
    array = asarray(variable.data, None, chunklen=chunklen, copy=copy)
    keys = (*PACKING, *VALID, "units", "calendar")
    if attrs := json_attrs({key: labelled.attrs[key] for key in keys if key in labelled.attrs}):
        array = array._meaning_as(Meaning("the DataArray", attrs, packing=tuple(unapplied(attrs))))
    result: Array = asarray(array, dtype, copy=False if copy is False else None)
    return result._meaning_as(result._meaning._replace(dims=tuple(map(str, labelled.dims))))


def asarray(
    obj: Any,
    /,
    dtype: Any = None,
    *,
    chunklen: int | None = None,
    device: Any = None,
    copy: bool | None = None,
) -> Any:
    """A lazy Array on a NumPy, bcolz, h5py, Zarr or dask array, a list or a scalar.

    A ctable or DataFrame gives a Table. With `chunklen`, a NumPy array is read in such chunks.
    """
    if device not in (None, "cpu"):
        raise ValueError(f'the only device is "cpu", not {device!r}')
    if not isinstance(obj, Array):
        if is_instance(obj, "xarray", "DataArray"):
            return _from_data_array(obj, dtype, chunklen, copy)
        if isinstance(obj, Table) or is_instance(obj, "pandas", "DataFrame"):
            return Table(obj)
        if is_instance(obj, "dask.array", "Array"):
            from ooc.jobs.dask import DaskSource

            obj = from_store(DaskSource(obj))
        elif type(obj) is not np.ndarray and (store := live.wrap(obj)) is not None:
            if is_instance(obj, "zarr", "Array") and hasattr(obj, "metadata"):
                from ooc.storage.zarr.metadata import attrs_of_live

                store.attrs = attrs_of_live(obj)  # type: ignore[misc]
            obj = from_store(store)
        elif isinstance(obj, list | tuple) and any(isinstance(item, Array) for item in obj):
            obj = ooc.stack(obj)
        elif is_instance(obj, "pandas", "Series"):
            return _zoned(Array(_from_numpy(obj, dtype, chunklen, copy)), obj.dtype, "the Series")
        else:
            return Array(_from_numpy(obj, dtype, chunklen, copy))
    if dtype is None or obj.dtype == dtype:
        return obj.copy() if copy else obj
    if copy is False:
        raise ValueError("a change of dtype needs a copy")
    return obj.astype(dtype)


def _from_numpy(obj: Any, dtype: Any, chunklen: int | None, copy: bool | None) -> Node:
    if is_instance(obj, "numpy.ma", "MaskedArray"):
        raise TypeError("ooc has no masked arrays: fill it first, as in x.filled(np.nan)")
    if is_instance(obj, "pandas", "Series") and (
        not isinstance(obj.dtype, np.dtype) or obj.dtype.hasobject
    ):
        from ooc.storage.tables.columns import series_values

        obj = series_values(obj, "the Series")
    if isinstance(obj, datetime.date | datetime.timedelta) and not getattr(obj, "tzinfo", None):
        kind = np.datetime64 if isinstance(obj, datetime.date) else np.timedelta64
        obj = obj.asm8 if hasattr(obj, "asm8") else kind(obj)  # pandas has nanoseconds
    if is_instance(obj, "netCDF4", "Variable") and np.ma.is_masked(obj := obj[...]):
        obj = obj.astype(obj.dtype if obj.dtype.kind == "f" else float).filled(np.nan)
        if np.dtype(dtype).kind not in "fc":
            raise ValueError(f"the netCDF4 variable has missing values, which {dtype} cannot mark")
    array = np.asarray(obj, dtype, copy=copy)
    if array.dtype.hasobject:
        raise TypeError(
            f"ooc cannot compute with Python objects, as this {type(obj).__name__} holds"
        )
    if not array.ndim:
        return scalar(array)
    if chunklen is not None and chunklen < 1:
        raise ValueError(f"chunklen must be at least 1, not {chunklen}")
    return leaf(array if chunklen is None else _ChunkedMemory(array, chunklen))


def as_array(obj: Any) -> Array:
    """An operand. A small NumPy one is copied, since loops often refill the same buffer."""
    if type(obj) is Array:
        obj._meaning.warn_if_packed()
        return obj
    array = asarray(obj, copy=(type(obj) is np.ndarray and obj.nbytes <= 1 << 20) or None)
    if not isinstance(array, Array):
        raise TypeError('a Table is not an array: take a column, as in t["name"]')
    return array


def as_node(obj: Any) -> Node:
    return as_array(obj)._node


def verify(path: Any, member: str | None = None, **options: Any) -> Any:
    """Read a whole store, and raise CorruptError listing any damage.

    The result counts the chunks that were `checked` against a checksum, and those `unchecked`.
    """
    from ooc.storage import verify

    report = verify.verify(path, member, **options)
    if report.damage:
        raise CorruptError("\n".join(report.damage))
    return report
