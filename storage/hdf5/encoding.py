"""NumPy's types in HDF5, in forms that netCDF's library also reads."""

from __future__ import annotations

from typing import Any

import numpy as np

from ooc.errors import FormatError, require
from ooc.storage.chunks.grid import new_chunks
from ooc.storage.chunks.strings import OBJECT_BYTES
from ooc.storage.containers import Tiling
from ooc.storage.formats import cast_exactly
from ooc.storage.protocols import WriteOptions

h5py: Any = require("h5py", "hdf5")
DTYPE = "ooc_dtype"  # for times, stored as int64, and text, stored as UTF-8 at 4 bytes a letter
_CF_UNITS = {
    "D": "days", "h": "hours", "m": "minutes", "s": "seconds",
    "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds",
}  # fmt: skip


def cf_attrs(dtype: np.dtype) -> dict[str, str]:
    """What tells netCDF's readers that integers stand for this type. xarray reads "dtype"."""
    if dtype.kind == "b":
        return {"dtype": "bool"}
    if dtype.kind not in "Mm":
        return {}
    unit, count = np.datetime_data(dtype)
    if unit not in _CF_UNITS or count != 1:
        return {}
    if dtype.kind == "M":
        return {"units": f"{_CF_UNITS[unit]} since 1970-01-01", "calendar": "proleptic_gregorian"}
    return {"units": _CF_UNITS[unit], "dtype": str(np.result_type(dtype, "m8[s]"))}


def recorded_dtype(node: Any) -> np.dtype | None:
    """The type that a dataset's integers or bytes stand for.

    In netCDF it is HDF5's comment: xarray would show an attribute, and copy it to other units.
    """
    if DTYPE in node.attrs:
        return np.dtype(str(node.attrs[DTYPE]))
    if (saved := _commented_dtype(node)) is None:
        return None
    meant = _in_cf_unit(saved)
    # Another program may since have given the integers another meaning.
    return meant if _has_attrs(node, cf_attrs(meant)) else None


def _commented_dtype(node: Any) -> np.dtype | None:
    if not (isinstance(node, h5py.Dataset) and node.name and node.dtype.kind in "iS"):
        return None
    key, _, text = node.file.id.get_comment(node.name.encode()).partition(b"=")
    return np.dtype(text.decode()) if key == DTYPE.encode() else None


def _has_attrs(node: Any, expected: dict[str, str]) -> bool:
    return all(np.array_equal(node.attrs.get(k, b""), v.encode()) for k, v in expected.items())


def own_attrs(node: Any) -> set[str]:
    """Those of `cf_attrs` that a dataset has. They describe its integers, and not its values."""
    if (meant := recorded_dtype(node)) is None:
        return set()
    return set(cf_attrs(meant)) if _has_attrs(node, cf_attrs(meant)) else set()


def _in_cf_unit(dtype: np.dtype) -> np.dtype:
    """The coarsest that holds these times, if there is one."""
    if dtype.kind not in "Mm":
        return dtype
    units = (np.dtype(f"{dtype.kind}8[{unit}]") for unit in _CF_UNITS)
    return next((unit for unit in units if np.can_cast(dtype, unit)), dtype)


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
    plain: np.dtype = np.lib.format.drop_metadata(stored)
    meant = recorded_dtype(dataset)
    if meant is not None and meant.kind + stored.kind in ("US", "Mi", "mi", "bi"):
        meant = _commented_dtype(dataset) or meant  # such as months, which netCDF holds as days
        return meant if meant.itemsize == stored.itemsize else plain
    return plain


def in_saved_unit(held: np.ndarray, dtype: np.dtype, name: str) -> np.ndarray:
    try:
        return cast_exactly(held, dtype)
    except TypeError:
        raise FormatError(
            f"{name} was saved as {dtype}, and another program has added finer times: "
            "read it with xarray's own engine"
        ) from None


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
    if netcdf:
        stand_ins["b"] = np.int8
        dtype = dtype.newbyteorder("=") if dtype.kind in "Mm" else dtype
    stored = stand_ins.get(dtype.kind, dtype)
    dataset = file.create_dataset(name, shape, stored, track_order=True, **layout)
    if dtype.kind in stand_ins and netcdf:
        file.id.set_comment(name.encode(), f"{DTYPE}={dtype.str}".encode())
        for key, text in cf_attrs(_in_cf_unit(dtype)).items():
            dataset.attrs[key] = np.bytes_(text)
    elif dtype.kind in stand_ins:
        dataset.attrs[DTYPE] = dtype.str
    return dataset
