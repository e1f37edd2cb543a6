"""Stores and other libraries' arrays, as Arrays and Tables."""

from __future__ import annotations

import datetime
import functools
import os
import re
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

import ooc
from ooc.algorithms.transposing import stored
from ooc.array import Array
from ooc.attributes import disagreement, kept_attrs
from ooc.errors import CorruptError, FormatError
from ooc.graph.kinds import leaf, scalar
from ooc.graph.node import Node
from ooc.kernels.snapshot import describe
from ooc.storage import live
from ooc.storage.formats import cast_exactly, open_store
from ooc.storage.live import is_instance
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
    paths = matches(os.fspath(path))
    return join({match: open_store(match, member, **options) for match in paths}, decode)


def matches(path: str) -> list[str]:
    if "://" in path or not re.search(r"[*?[]", path) or os.path.exists(path):
        return [path]
    import glob

    def natural(name: str) -> list[Any]:
        return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+)", name))]

    return sorted(sorted(glob.glob(path)), key=natural) or [path]


def join(stores: Mapping[str, Source | TableSource], decode: bool) -> Any:
    """The stores, by path, as one Array or Table."""
    parts = {path: from_store(store) for path, store in stores.items()}
    first = next(iter(parts))
    names = getattr(parts[first], "names", None)
    for path, part in parts.items():
        if getattr(part, "names", None) != names:
            raise ValueError(f"{first} and {path} do not have the same columns")
    if names is None:
        return _joined(parts, decode)
    columns = {
        name: _joined({f"{path}::{name}": table[name] for path, table in parts.items()}, decode)
        for name in names
    }
    return Table(columns, parts[first].attrs)


def _joined(parts: dict[str, Array], decode: bool) -> Array:
    # A CSV with no rows has no types to speak of.
    parts = {name: a for name, a in parts.items() if a.shape[:1] != (0,)} or parts
    if problem := disagreement({name: kept_attrs(a, decode) for name, a in parts.items()}):
        warnings.warn(problem, stacklevel=4)
    _check_kinds(parts)
    first = next(iter(parts.values()))
    joined = _concatenated([_decoded(part) if decode else part for part in parts.values()])
    if first._origin and not problem:
        joined._origin = first._origin._replace(attrs=kept_attrs(first, decode))
    return joined


def _concatenated(arrays: list[Array]) -> Array:
    if len(arrays) == 1:
        return arrays[0]
    dtype = np.result_type(*(a.dtype for a in arrays))
    exactly = functools.partial(cast_exactly, dtype=dtype)
    risky = [a.dtype != dtype and a.dtype.kind in "iuMm" and a.itemsize == 8 for a in arrays]
    return ooc.concat(
        [ooc.map_chunks(exactly, a, dtype=dtype) if risk else a for a, risk in zip(arrays, risky)]
    )


def _check_kinds(parts: Mapping[str, Array]) -> None:
    """NumPy would turn the numbers of one part into text, to go with another's."""
    kinds = {re.sub("[biufc]", "n", a.dtype.kind): (name, a.dtype) for name, a in parts.items()}
    if len(kinds) > 1:
        held = " and ".join(f"{name} holds {dtype}" for name, dtype in kinds.values())
        raise ValueError(f"{held}, so they cannot be joined. For CSV files, give dtypes")


def _decoded(raw: Array) -> Array:
    """The CF conventions' packing, undone by fused ops."""
    attrs = raw.attrs
    if raw.dtype.kind not in "iuf":
        return raw
    unsigned = raw.dtype.kind == "i" and str(attrs.get("_Unsigned")).lower() == "true"
    whole = values = raw.astype(f"u{raw.itemsize}") if unsigned else raw
    missing = [v for key in ("_FillValue", "missing_value") for v in _numbers(attrs, key)]
    if missing or "scale_factor" in attrs or "add_offset" in attrs:
        values = values.astype(np.result_type(raw.dtype, "f4" if raw.dtype.kind == "f" else "f8"))
    for factor in _numbers(attrs, "scale_factor"):
        values = values * factor
    for offset in _numbers(attrs, "add_offset"):
        values = values + offset
    for marker in missing:  # a Python number is compared in the precision of stored floats
        values = ooc.where((raw if marker < 0 else whole) == marker, np.nan, values)
    return values


def _numbers(attrs: Mapping[str, Any], key: str) -> list[float]:
    """Some writers give them as text, and JSON has no other way to spell NaN."""
    try:
        return [v if type(v) is int else float(v) for v in np.ravel(attrs.get(key, [])).tolist()]
    except (TypeError, ValueError):
        raise FormatError(f"cannot decode: {key} is {attrs[key]!r}, not a number") from None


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

        return {name: asarray(rows) for name, rows in dataframe_columns(obj).items()}, obj.attrs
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
        if is_instance(obj, "xarray", "DataArray"):
            return asarray(obj.data, dtype, chunklen=chunklen, copy=copy)
        if isinstance(obj, Table) or is_instance(obj, "pandas", "DataFrame"):
            return Table(obj)
        if is_instance(obj, "dask.array", "Array"):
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
