"""Recognises other libraries' open objects, without importing those libraries."""

from __future__ import annotations

from typing import Any

from ooc.errors import FormatError
from ooc.storage.live import CarraySource, DaskSource, DatasetSource, is_instance
from ooc.storage.protocols import Source, TableSource


def wrap(obj: Any) -> Source | TableSource | None:
    """A source that reads through `obj`, or None if it is of no kind known here."""
    if is_instance(obj, "bcolz", "carray"):
        return CarraySource(obj, "carray")
    if is_instance(obj, "bcolz", "ctable"):
        columns: dict[str, Source] = {
            name: CarraySource(obj.cols[name], f"ctable::{name}") for name in obj.names
        }
        if len({column.shape[0] for column in columns.values()}) > 1:
            raise FormatError("the ctable's columns differ in length")
        return TableSource(columns, dict(obj.attrs.getall()))
    if is_instance(obj, "zarr", "Array"):
        from ooc.storage.zarr.metadata import attrs_of_live

        attrs = attrs_of_live(obj) if hasattr(obj, "metadata") else dict(obj.attrs)
        return DatasetSource(obj, "zarr.Array", obj.chunks, obj.dtype, attrs)
    if is_instance(obj, "dask.array", "Array"):
        return DaskSource(obj)
    if is_instance(obj, "h5py", "Dataset"):
        from ooc.storage.hdf5.source import wrap_dataset

        return wrap_dataset(obj)
    return None
