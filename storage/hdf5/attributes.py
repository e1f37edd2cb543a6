"""JSON attributes in HDF5, in forms that netCDF's library also reads."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from ooc.errors import FormatError
from ooc.storage.containers import COLUMNS
from ooc.storage.conventions import NOTES, RANGES, TYPES, default_fill, representable
from ooc.storage.hdf5.dimensions import SET_ASIDE, is_scale
from ooc.storage.hdf5.encoding import DTYPE, h5py, own_attrs, recorded_dtype
from ooc.warning import warn

_JSON = "ooc_json"  # lists the attributes that HDF5 has no type for, and so holds as JSON text
_OWN_NAMES = {stored: key for key, stored in SET_ASIDE.items()}
_INTERNAL = {
    *(COLUMNS, DTYPE, _JSON, "DIMENSION_LIST", "REFERENCE_LIST"),
    *("_Netcdf4Dimid", "_Netcdf4Coordinates", "_NCProperties", "_nc3_strict"),
}
_MARKERS = ("_FillValue", "missing_value")


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.astype(float).tolist() if value.dtype.char == "g" else value.tolist())
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, str):  # h5py gives bytes that are not UTF-8 as surrogates
        return _plain(value.encode(errors="surrogateescape"))
    if isinstance(value, h5py.Empty):
        return "" if value.dtype.kind in "SO" else []
    if isinstance(value, complex):
        return [value.real, value.imag]
    if not isinstance(value, int | float):
        raise TypeError
    return value


def read_attrs(node: Any) -> dict[str, Any]:
    hidden = _INTERNAL | own_attrs(node) | (set(SET_ASIDE) if is_scale(node) else set())
    as_json, attrs = json.loads(node.attrs[_JSON]) if _JSON in node.attrs else (), {}
    for key in node.attrs:
        try:
            if key not in hidden:
                value, key = _plain(node.attrs[key]), _OWN_NAMES.get(key, key)
                single = isinstance(value, list) and len(value) == 1  # netCDF has no scalars
                attrs[key] = json.loads(value) if key in as_json else value[0] if single else value
        except (TypeError, OSError):
            pass  # references and opaque types mean nothing outside their file
    return attrs


def _is_native(value: Any) -> bool:
    if isinstance(value, list):
        kinds = set(map(type, value))
        return len(value) > 1 and kinds in ({int}, {float}, {str}) and all(map(_is_native, value))
    if isinstance(value, str):
        return not any(letter == "\0" or "\ud800" <= letter <= "\udfff" for letter in value)
    return type(value) is float or (type(value) is int and -(2**63) <= value < 2**63)


def attr_types(node: Any) -> dict[str, str]:
    """Those that Python's own numbers would lose."""
    types = {}
    for key in set(node.attrs) - _INTERNAL:
        with suppress(TypeError, OSError):
            dtype = getattr(node.attrs[key], "dtype", np.dtype(object))
            if dtype.kind in "iuf" and dtype.name not in ("int64", "float64"):
                types[key] = dtype.name
    return types


def fill_value(dataset: Any) -> float | None:
    """netCDF's readers assume its default even in a variable that was written with filling off."""
    if dataset.dtype.kind not in "iuf" or recorded_dtype(dataset) is not None:
        return None
    if fill := dataset.fillvalue.item():
        return float(fill) if dataset.dtype.kind == "f" else int(fill)
    assumed = "_NCProperties" in dataset.file.attrs and "_FillValue" not in dataset.attrs
    return default_fill(dataset.dtype) if assumed else None


def _typed(key: str, value: Any, recorded: str | None, data: np.dtype) -> np.ndarray | None:
    """Numbers in the type that they came in, or in the data's where CF asks for that."""
    numbers = value if isinstance(value, list) and len(value) > 1 else [value]
    if not all(type(number) in (int, float) for number in numbers):
        return None
    if key in _MARKERS and data.kind in "iuf":
        fits = all(representable(number, data) for number in numbers)
        with np.errstate(over="ignore"):
            return np.array(numbers, data if fits else float)
    alike = data.kind in "iuf" and all((type(n) is float) == (data.kind == "f") for n in numbers)
    dtype = np.dtype(recorded) if recorded else data if key in RANGES and alike else None
    if dtype is None or not all(representable(number, dtype) for number in numbers):
        return None
    with np.errstate(over="ignore"):
        cast = np.array(value, dtype)
    return cast if recorded or cast.tolist() == value else None


def write_attrs(node: Any, attrs: Mapping[str, Any], netcdf: bool) -> None:
    """Add to the attributes that `node` has."""
    if reserved := _INTERNAL & set(attrs):
        raise ValueError(f"HDF5 output reserves the attribute names {sorted(reserved)}")
    as_json = [key for key in json.loads(node.attrs.get(_JSON, "[]")) if key not in attrs]
    data, types = getattr(node, "dtype", np.dtype(object)), attrs.get(TYPES, {})
    own = own_attrs(node)
    for key, value in attrs.items():
        if key in own and str(value) != node.attrs[key].decode():
            warn(f"{node.name}: {key}={value!r} is dropped, as netCDF needs that for the type")
        if key in NOTES or key in own:
            continue
        if (typed := _typed(key, value, types.get(key), data)) is not None:
            value = typed
        elif not _is_native(value):
            as_json.append(key)
            value = json.dumps(value)
        elif netcdf and isinstance(value, str) and value and value.isascii():
            value = np.bytes_(value)  # NC_CHAR, since many programs cannot read NC_STRING
        try:
            node.attrs[key] = value
        except (OSError, RuntimeError) as error:
            if getattr(error, "errno", None):
                raise
            raise FormatError(f"HDF5 cannot hold the attribute {key!r}: {error}") from None
    if as_json or _JSON in node.attrs:
        node.attrs[_JSON] = json.dumps(as_json)
