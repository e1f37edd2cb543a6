"""Other libraries' arrays and tables, with what they say of their values."""

from __future__ import annotations

import datetime
from typing import Any

import numpy as np

from ooc.functions.creation import check_device
from ooc.functions.handles import Columns
from ooc.functions.indexing import index
from ooc.functions.operands import as_node, to_node, unloaded
from ooc.graph.kinds import leaf
from ooc.meaning.attributes import PACKING, ZONE, Meaning, unapplied
from ooc.meaning.described import Described, stored
from ooc.storage import foreign
from ooc.storage.conventions import VALID
from ooc.storage.formats import json_attrs
from ooc.storage.live import is_instance

__all__ = ["asarray", "from_dlpack"]


def asarray(
    obj: Any, /, dtype: Any = None, *, chunklen: int | None = None, device: Any = None,
    copy: bool | None = None,
) -> Any:  # fmt: skip
    """A lazy Array on a NumPy, bcolz, h5py, Zarr or dask array, a list or a scalar.

    A ctable, a DataFrame or an Arrow stream gives a Table. With `chunklen`, a NumPy array is read
    in such chunks.
    """
    check_device(device)
    if is_instance(obj, "xarray", "DataArray"):
        obj = _from_data_array(obj, chunklen, copy)
    elif is_instance(obj, "pandas", "DataFrame"):
        obj = _from_data_frame(obj)
    elif _is_arrow_table(obj):
        from ooc.storage.tables.streams import from_stream  # pyarrow is optional

        obj = stored(from_stream(obj))
    elif not isinstance(obj, Described | np.ndarray) and (store := foreign.wrap(obj)) is not None:
        obj = stored(store)
    if isinstance(obj, Columns):
        return obj
    node = to_node(obj, dtype, chunklen, copy)
    if is_instance(obj, "pandas", "Series"):
        return _zoned(Described(node), obj.dtype, "the Series")
    if not isinstance(obj, Described):
        return Described(node)
    if node is obj._node:
        return obj._meaning_as(obj._meaning) if copy else obj
    obj._meaning.warn_if_packed()
    return Described(node, obj._meaning.of_grid())


def _is_arrow_table(obj: Any) -> bool:
    """A single column has the same interface, and NumPy's too."""
    if isinstance(obj, Columns) or not hasattr(type(obj), "__arrow_c_stream__"):
        return False
    return hasattr(obj, "columns") or not hasattr(type(obj), "__array__")


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Described:
    return asarray(x if isinstance(x, Described) else np.from_dlpack(x), device=device, copy=copy)


def as_value(obj: Any) -> Described:
    """As an operand is taken, but with its meaning."""
    value = obj if type(obj) is np.ndarray else asarray(obj)
    return value if isinstance(value, Described) else Described(as_node(value))


def as_columns(obj: Any) -> Columns:
    value = asarray(obj)
    if isinstance(value, Columns):
        return value
    if value.dtype.names is None:
        raise TypeError(f"a Table needs named columns, which {type(obj).__name__} does not have")
    fields = {name: Described(index(value._node, name)) for name in value.dtype.names}
    return Columns(fields, value.attrs)


def _from_data_array(labelled: Any, chunklen: int | None, copy: bool | None) -> Described:
    value = asarray(unloaded(labelled.variable, copy), chunklen=chunklen, copy=copy)
    meaning, keys = value._meaning, (*PACKING, *VALID, "units", "calendar")
    if attrs := json_attrs({key: labelled.attrs[key] for key in keys if key in labelled.attrs}):
        meaning = Meaning("the DataArray", attrs, packing=tuple(unapplied(attrs)))
    return Described(value._node, meaning._replace(dims=tuple(map(str, labelled.dims))))


def _from_data_frame(frame: Any) -> Columns:
    from ooc.storage.tables.columns import dataframe_columns  # pyarrow is optional
    from ooc.storage.tables.streams import series_source

    levels = enumerate(frame.index.names)
    dtypes = {str(level): frame.index.get_level_values(at).dtype for at, level in levels}
    dtypes |= {str(label): dtype for label, dtype in frame.dtypes.items()}
    columns = {
        name: _zoned(Described(leaf(rows)), dtypes[name], f"column {name!r}")
        for name, rows in dataframe_columns(frame, series_source).items()
    }
    return Columns(columns, frame.attrs)


def _zoned(values: Described, dtype: Any, name: str) -> Described:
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
