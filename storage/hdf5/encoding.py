"""NumPy's types in HDF5, in forms that netCDF's library also reads."""

from __future__ import annotations

from typing import Any

import numpy as np

from ooc.errors import FormatError, require

h5py: Any = require("h5py", "hdf5")
DTYPE = "ooc_dtype"  # for times, stored as int64, and text, stored as UTF-8 at 4 bytes a letter


def presented_dtype(dataset: Any, name: str) -> np.dtype:
    """The axes of a subarray type become the last axes of the array."""
    stored = dataset.dtype.base
    if stored.hasobject or dataset.shape is None:
        raise FormatError(f"{name}: only values of fixed size are supported, not {stored}")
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
