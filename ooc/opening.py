"""Stores and other libraries' arrays, as Arrays and Tables."""

from __future__ import annotations

import datetime
import os
import re
import sys
from typing import Any

import numpy as np

import ooc
from ooc.algorithms.transposing import stored
from ooc.array import Array
from ooc.errors import CorruptError
from ooc.graph.kinds import leaf, scalar
from ooc.graph.node import Node
from ooc.kernels.snapshot import describe
from ooc.storage import live
from ooc.storage.formats import open_store
from ooc.storage.protocols import Source, TableSource
from ooc.table import Table


def from_store(store: Source | TableSource) -> Any:
    if isinstance(store, TableSource):
        return Table(
            {name: from_store(column) for name, column in store.columns.items()}, store.attrs
        )
    return Array(stored(store))


def open(path: Any, member: str | None = None, *, decode: bool = False, **options: Any) -> Any:
    """Open a stored array or table, reading only its metadata.

    `member` names one inside a container. A pattern such as "tas_*.nc" opens every match, joined
    along axis 0 in natural order. `decode` applies the attributes `scale_factor`, `add_offset`,
    `_FillValue` and `missing_value`. Other options are the format's: see docs/formats.md.
    """
    parts = [
        from_store(open_store(match, member, **options)) for match in _matches(os.fspath(path))
    ]
    if not isinstance(parts[0], Table):
        return _joined([_decoded(part) if decode else part for part in parts])
    if any(not isinstance(part, Table) or part.names != parts[0].names for part in parts):
        raise ValueError(f"the stores that match {path} do not all have the same columns")
    columns = {n: _joined([_decoded(p[n]) if decode else p[n] for p in parts]) for n in parts[0]}
    return Table(columns, parts[0].attrs)


def _matches(path: str) -> list[str]:
    if "://" in path or not re.search(r"[*?[]", path) or os.path.exists(path):
        return [path]
    import glob

    def natural(name: str) -> list[Any]:
        return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+)", name))]

    return sorted(sorted(glob.glob(path)), key=natural) or [path]


def _joined(parts: list[Array]) -> Array:
    return parts[0] if len(parts) == 1 else ooc.concat(parts)


def _decoded(raw: Array) -> Array:
    """The CF conventions' packing, undone by fused ops."""
    attrs = raw.attrs
    missing = [v for key in ("_FillValue", "missing_value") for v in np.ravel(attrs.get(key, []))]
    packed = "scale_factor" in attrs or "add_offset" in attrs
    if raw.dtype.kind not in "iuf" or not (missing or packed):
        return raw
    values = raw
    if raw.dtype.kind == "i" and attrs.get("_Unsigned") == "true":
        values = raw.astype(f"u{raw.itemsize}")
    values = values.astype(
        np.result_type(raw.dtype, np.float32 if raw.dtype.kind == "f" else float)
    )
    if packed:
        values = values * attrs.get("scale_factor", 1) + attrs.get("add_offset", 0)
    for value in missing:
        values = ooc.where(
            raw == value.astype(raw.dtype if raw.dtype.kind == "f" else value.dtype), np.nan, values
        )
    return values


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


def _is_from(obj: Any, module: str, name: str) -> bool:
    return isinstance(obj, getattr(sys.modules.get(module), name, ()))


def columns_of(obj: Any) -> tuple[dict[str, Array], dict[str, Any]]:
    """The columns and attributes of anything that can be a Table."""
    if _is_from(obj, "pandas", "DataFrame"):
        from ooc.storage.tables.columns import dataframe_columns

        return {name: asarray(column) for name, column in dataframe_columns(obj).items()}, {}
    value = obj if isinstance(obj, Table) else asarray(obj)
    names = value.dtype.names
    if names is None:
        raise TypeError(f"a Table needs named columns, which {type(obj).__name__} does not have")
    return {name: value[name] for name in names}, value.attrs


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
        if _is_from(obj, "xarray", "DataArray"):
            return asarray(obj.data, dtype, chunklen=chunklen, copy=copy)
        if isinstance(obj, Table) or _is_from(obj, "pandas", "DataFrame"):
            return Table(obj)
        if _is_from(obj, "dask.array", "Array"):
            from ooc.interop.dask import DaskSource

            obj = from_store(DaskSource(obj))
        elif type(obj) is not np.ndarray and (store := live.wrap(obj)) is not None:
            obj = from_store(store)
        elif isinstance(obj, list | tuple) and any(isinstance(item, Array) for item in obj):
            obj = ooc.stack(obj)
        else:
            return Array(_from_numpy(obj, dtype, chunklen, copy))
    if dtype is None or obj.dtype == dtype:
        return obj.copy() if copy else obj
    if copy is False:
        raise ValueError("a change of dtype needs a copy")
    return obj.astype(dtype)


def _from_numpy(obj: Any, dtype: Any, chunklen: int | None, copy: bool | None) -> Node:
    if _is_from(obj, "numpy.ma", "MaskedArray"):
        raise TypeError("ooc has no masked arrays: fill it first, as in x.filled(np.nan)")
    if isinstance(obj, datetime.date | datetime.timedelta) and not getattr(obj, "tzinfo", None):
        kind = np.datetime64 if isinstance(obj, datetime.date) else np.timedelta64
        obj = obj.asm8 if hasattr(obj, "asm8") else kind(obj)  # pandas has nanoseconds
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
