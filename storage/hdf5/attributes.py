"""JSON attributes in HDF5, in forms that netCDF's library also reads."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from ooc.storage.containers import COLUMNS
from ooc.storage.hdf5.encoding import DTYPE, h5py

_JSON = "ooc_json"  # lists the attributes that HDF5 has no type for, and so holds as JSON text
_SCALE_ATTRS = {"CLASS", "NAME"}
_INTERNAL = {
    *(COLUMNS, DTYPE, _JSON, "DIMENSION_LIST", "REFERENCE_LIST"),
    *("_Netcdf4Dimid", "_Netcdf4Coordinates", "_NCProperties", "_nc3_strict"),
}
_OF_THE_DATAS_TYPE = ("_FillValue", "missing_value")


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.astype(float).tolist() if value.dtype.char == "g" else value.tolist())
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, str):  # h5py gives bytes that are not UTF-8 as surrogates
        value = value.encode(errors="surrogateescape")
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, h5py.Empty):
        return "" if value.dtype.kind in "SO" else []
    if isinstance(value, complex):
        return [value.real, value.imag]
    if not isinstance(value, int | float):
        raise TypeError
    return value


def read_attrs(node: Any) -> dict[str, Any]:
    hidden = _INTERNAL | (_SCALE_ATTRS if getattr(node, "is_scale", False) else set())
    as_json, attrs = json.loads(node.attrs.get(_JSON, "[]")), {}
    for key in node.attrs:
        try:
            if key not in hidden:
                value = _plain(node.attrs[key])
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


def write_attrs(node: Any, attrs: Mapping[str, Any]) -> None:
    """Add to the attributes that `node` has."""
    if reserved := _INTERNAL & set(attrs):
        raise ValueError(f"HDF5 output reserves the attribute names {sorted(reserved)}")
    as_json = [key for key in json.loads(node.attrs.get(_JSON, "[]")) if key not in attrs]
    dtype = getattr(node, "dtype", np.dtype(object))
    for key, value in attrs.items():
        if key in _OF_THE_DATAS_TYPE and dtype.kind in "iuf" and type(value) in (int, float):
            with np.errstate(all="ignore"):
                cast = np.array([value]).astype(dtype)
            value = cast if dtype.kind == "f" or cast.item() == value else float(value)
        elif not _is_native(value):
            as_json.append(key)
            value = json.dumps(value)
        node.attrs[key] = value
    if as_json or _JSON in node.attrs:
        node.attrs[_JSON] = json.dumps(as_json)
