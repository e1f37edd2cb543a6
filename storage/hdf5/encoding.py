"""NumPy's types in HDF5, in forms that netCDF's library also reads."""

from __future__ import annotations

from typing import Any

import numpy as np

from ooc.errors import FormatError, require
from ooc.storage.chunks.grid import new_chunks
from ooc.storage.chunks.strings import OBJECT_BYTES
from ooc.storage.containers import Tiling
from ooc.storage.protocols import WriteOptions

h5py: Any = require("h5py", "hdf5")
DTYPE = "ooc_dtype"  # for times, stored as int64, and text, stored as UTF-8 at 4 bytes a letter


def has_variable_strings(dataset: Any) -> bool:
    return dataset.dtype.kind == "O" and h5py.check_string_dtype(dataset.dtype) is not None


def _longest(dataset: Any, name: str) -> int:
    shape, texts = dataset.shape, dataset.asstr("utf-8")
    try:
        if not shape:
            return len(texts[()]) or 1
        chunks = dataset.chunks or new_chunks(shape, OBJECT_BYTES, WriteOptions())
        tiling = Tiling(chunks, shape, OBJECT_BYTES)
        tiles = (texts[region].flat for region, _ in tiling.cut((0,) * len(shape), shape))
        return max([len(dataset.fillvalue or ""), 1, *(max(map(len, tile)) for tile in tiles)])
    except UnicodeError as error:
        raise FormatError(f"{name} has a string that is not UTF-8: {error}") from None


def decoded(stored: np.ndarray) -> np.ndarray:
    """Text from bytes. Among objects, a 0 is a string that was never written."""
    if stored.dtype.hasobject:
        stored = np.where(stored == 0, b"", stored).astype(bytes)
    return np.strings.decode(stored, "utf-8")


def presented_dtype(dataset: Any, name: str) -> np.dtype:
    """The axes of a subarray type become the last axes of the array."""
    stored = dataset.dtype.base
    if has_variable_strings(dataset) and dataset.shape is not None:
        return np.dtype(f"U{_longest(dataset, name)}")
    if stored.hasobject or dataset.shape is None:
        raise FormatError(f"{name}: only strings and values of fixed size are read, not {stored}")
    if DTYPE in dataset.attrs:
        meant = np.dtype(str(dataset.attrs[DTYPE]))
        if (meant.kind + stored.kind, meant.itemsize) in [
            (kinds, stored.itemsize) for kinds in ("US", "Mi", "mi")
        ]:
            return meant
    plain: np.dtype = np.lib.format.drop_metadata(stored)
    return plain


def create_dataset(
    file: Any, name: str, shape: tuple[int, ...], dtype: np.dtype, netcdf: bool, layout: Any
) -> Any:
    parts = [dtype[field].base for field in dtype.names or ()]
    if dtype.hasobject or not dtype.itemsize or any(part.kind in "UMm" for part in parts):
        raise FormatError(f"HDF5 cannot hold {dtype}; save records as a Table")
    if netcdf and (dtype.kind in "cV" or dtype.char in "eg"):
        way = "convert it to float32" if dtype.char == "e" else "use .h5, Zarr or bcolz"
        raise FormatError(f"netCDF cannot hold {dtype}: {way}")
    stand_ins = {"U": h5py.string_dtype("utf-8", dtype.itemsize), "M": np.int64, "m": np.int64}
    stored = stand_ins.get(dtype.kind, dtype)
    dataset = file.create_dataset(name, shape, stored, track_order=True, **layout)
    if dtype.kind in stand_ins:
        dataset.attrs[DTYPE] = dtype.str
    return dataset
