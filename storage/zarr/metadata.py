"""The JSON documents of Zarr's two versions, with xarray's conventions.

ooc reads and writes them itself, so that an array can appear after its chunks.
"""

from __future__ import annotations

import base64
import json
import os
import re
import struct
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ooc.errors import CorruptError
from ooc.storage.containers import COLUMNS
from ooc.storage.conventions import DIMENSIONS, NOTES, RANGES, representable, stored_fill
from ooc.storage.staging import recover
from ooc.storage.zarr.layout import stored_dtype
from ooc.storage.zarr.location import KEYS, Location

_SPELT = "ooc_nonfinite"  # lists other attributes than these in which "NaN" stands for a number
_NUMERIC = ("_FillValue", "missing_value", "scale_factor", "add_offset", *RANGES)
_ASIDE = "ooc_FillValue"  # holds one for which xarray would refuse the whole group
_LOADED_AT_ONCE = 32
_NONFINITE = ("NaN", "Infinity", "-Infinity")


class ZarrNode(NamedTuple):
    """An array or a group."""

    key: str
    document: dict[str, Any]  # without the attributes
    attrs: dict[str, Any]
    stamp: Hashable = None
    width: int = 0  # in letters, to which strings of variable length are padded

    @property
    def version(self) -> int:
        return 3 if self.key == "zarr.json" else 2

    @property
    def is_array(self) -> bool:
        kind = self.document.get("node_type")
        return self.key == ".zarray" or kind == "array" or "shape" in self.document

    @property
    def is_table(self) -> bool:
        return not self.is_array and COLUMNS in self.attrs

    @property
    def dimensions(self) -> list[str] | None:
        return self.document.get("dimension_names") or self.attrs.get(DIMENSIONS)

    def documents(self) -> dict[str, Any]:
        """By key, with the one that makes the node exist last."""
        if self.version == 3:
            return {self.key: {**self.document, "attributes": self.attrs}}
        return {".zattrs": self.attrs, self.key: self.document}

    def store(self, location: Location) -> None:
        for key, document in self.documents().items():
            text = json.dumps(document, indent=2) + "\n"
            if location.remote:  # S3 tells versions apart by content, so random blanks mark ours
                text += "".join(" \t"[byte & 1] for byte in os.urandom(64))
            location.put(key, text.encode())


def parse(text: bytes | None, name: str) -> dict[str, Any]:
    try:
        document = json.loads(b"{}" if text is None else text)
    except (ValueError, RecursionError) as error:
        raise CorruptError(f"{name} is not valid Zarr metadata: {error}") from None
    if not isinstance(document, dict):
        raise CorruptError(f"{name} is not valid Zarr metadata: it is not a JSON object")
    return document


def load(location: Location) -> ZarrNode | None:
    if location.remote:
        return _load_remote(location)
    recover(location.path)
    for key in KEYS:
        if stamp := location.stamp(key):
            return _node(location, key, location.get(key), stamp, lambda: location.get(".zattrs"))
    return None


def _load_remote(location: Location) -> ZarrNode | None:
    """In one round trip. A bucket that may not be listed forbids the keys that it lacks."""
    answers, refusal = {key: location.request(key) for key in (*KEYS, ".zattrs")}, None
    for key in KEYS:
        try:
            text, stamp = answers[key]()
        except PermissionError as error:
            refusal = refusal or error
            continue
        if stamp:
            return _node(location, key, text, stamp, lambda: answers[".zattrs"]()[0] or None)
    if refusal:
        raise refusal
    return None


def load_all(locations: Sequence[Location]) -> list[ZarrNode | None]:
    if not (locations and locations[0].remote):
        return list(map(load, locations))
    with ThreadPoolExecutor(_LOADED_AT_ONCE) as pool:
        return list(pool.map(load, locations))


def _node(
    location: Location,
    key: str,
    text: bytes | None,
    stamp: Hashable,
    get_attrs: Callable[[], bytes | None],
) -> ZarrNode:
    document = parse(text, name := f"{location.path}/{key}")
    if key == "zarr.json":
        attrs = document.pop("attributes", None)
    else:
        attrs = parse(get_attrs(), name := f"{location.path}/.zattrs")
    if not isinstance(attrs, dict | None):
        raise CorruptError(f"{name}: its attributes are not a JSON object")
    if key == ".zarray" and not document.get("dimension_separator"):
        document |= {"dimension_separator": "/"} if _is_nested(location, document) else {}
    node = ZarrNode(key, document, attrs or {}, stamp)
    lists = [(node.dimensions or [], str | None)]
    lists += [(node.attrs.get(listed, []), str) for listed in (COLUMNS, _SPELT)]
    for names, kind in lists:
        if not isinstance(names, list) or not all(isinstance(n, kind) for n in names):
            raise CorruptError(f"{name}: {names!r:.80} is not a list of names")
    return node


def _is_nested(location: Location, document: dict[str, Any]) -> bool:
    """Before 2.8, zarr-python could nest chunks in folders and did not record that."""
    if not location.remote:
        return os.path.isdir(f"{location.path}/0")
    shape = document.get("shape")
    with suppress(PermissionError):  # for what is not there
        if isinstance(shape, list) and len(shape) > 1:
            return bool(location.stamp("/".join("0" * len(shape))))
    return False


def summary_of(document: dict[str, Any], version: int, name: str) -> dict[str, Any] | None:
    """The consolidated metadata in `zarr.json` or `.zmetadata`, with its entries as "metadata"."""
    summary = document.get("consolidated_metadata") if version == 3 else document
    if summary and not (isinstance(summary, dict) and isinstance(summary.get("metadata"), dict)):
        raise CorruptError(f"{name}: its consolidated metadata is damaged")
    return summary or None


def children(location: Location, group: ZarrNode) -> dict[str, ZarrNode]:
    """The arrays and groups that lie directly in a group."""
    names = _summarised(location, group) if location.remote else None
    names = location.children() if names is None else names
    nodes = load_all([location.join(name) for name in names])
    return {name: node for name, node in zip(names, nodes) if node}


def _summarised(location: Location, group: ZarrNode) -> list[str] | None:
    """By the nearest consolidated metadata, since listing a bucket names every chunk."""
    at, node = location, group
    with suppress(PermissionError):  # for what is not there, or lies outside the store
        while True:
            text = None if node.version == 3 else at.get(".zmetadata")
            document = node.document if node.version == 3 else parse(text, f"{at.path}/.zmetadata")
            if summary := summary_of(document, node.version, at.path):
                prefix = f"{location.path}/"[len(at.path) + 1 :]
                inner = [
                    key[len(prefix) :] for key in summary["metadata"] if key.startswith(prefix)
                ]
                names = {key.partition("/")[0] for key in inner if node.version == 3 or "/" in key}
                return sorted(names - {"", ".", ".."})
            if not ((parent := at.parent()) and (outer := load(parent))):
                break
            at, node = parent, outer
    return None


def _strict(value: Any) -> Any:
    """JSON has no NaN or infinity, so Zarr spells them as text."""
    return json.loads(json.dumps(value), parse_constant=str)


def _numeric(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_numeric, value))
    if isinstance(value, dict):
        return {key: _numeric(item) for key, item in value.items()}
    return float(value) if value in _NONFINITE else value


def user_attrs(node: ZarrNode, dtype: np.dtype | None = None) -> dict[str, Any]:
    """Attributes as xarray shows them when it decodes nothing."""
    is_number = dtype is not None and dtype.kind in "iuf"
    spelt = {*node.attrs.get(_SPELT, ()), *(_NUMERIC if is_number else ())}
    attrs = {
        key: _numeric(value) if key in spelt else value
        for key, value in node.attrs.items()
        if key not in (DIMENSIONS, COLUMNS, _SPELT) and not key.lower().startswith("_nczarr")
    }
    if _ASIDE in attrs:
        attrs["_FillValue"] = (_numeric if is_number else _strict)(attrs.pop(_ASIDE))
    if "missing_value" in node.attrs.get(_SPELT, ()) and attrs.get("missing_value", 0) is None:
        attrs["missing_value"] = float("nan")
    if dtype is None or not is_number:
        return attrs
    fill = _numeric(node.document.get("fill_value"))
    if node.version == 2 and DIMENSIONS in node.attrs and representable(fill, dtype):
        attrs["_FillValue"] = float(fill) if dtype.kind == "f" else fill
    elif re.fullmatch("[A-Za-z0-9+/]{11}=", text := str(attrs.get("_FillValue"))):
        attrs["_FillValue"] = struct.unpack("<d", base64.b64decode(text))[0]
    return attrs


def attrs_of_live(array: Any) -> dict[str, Any]:
    """Those of zarr-python's Array, with the names of its axes."""
    names, fill = getattr(array.metadata, "dimension_names", None), array.fill_value
    document = {"fill_value": np.asarray(fill).item(), "dimension_names": list(names or ())}
    node = ZarrNode(KEYS[array.metadata.zarr_format == 2], document, dict(array.attrs))
    return user_attrs(node, array.dtype) | {DIMENSIONS: node.dimensions}


def fill_value(node: ZarrNode, dtype: np.dtype) -> Any:
    fill = _numeric(node.document.get("fill_value"))
    return fill if fill and representable(fill, dtype) else None


def with_dimensions(node: ZarrNode, names: list[str]) -> ZarrNode:
    if node.version == 3:
        return node._replace(document=node.document | {"dimension_names": names})
    return node._replace(attrs=node.attrs | {DIMENSIONS: names})


def _with_strict(node: ZarrNode, attrs: Mapping[str, Any], known: tuple[str, ...] = ()) -> ZarrNode:
    given = {key: value for key, value in attrs.items() if key not in NOTES}
    spelt = [key for key in node.attrs.get(_SPELT, ()) if key not in given]
    spelt += [key for key, value in given.items() if key not in known and _strict(value) != value]
    kept = {key: value for key, value in node.attrs.items() if key != _SPELT}
    return node._replace(attrs=kept | _strict(given) | ({_SPELT: spelt} if spelt else {}))


def with_attrs(node: ZarrNode, attrs: Mapping[str, Any], new: bool) -> ZarrNode:
    """The inverse of `user_attrs`, added to what the array has."""
    dtype, marker = stored_dtype(node.version, node.document), attrs.get("_FillValue")
    node = _with_strict(node, attrs, _NUMERIC if dtype.kind in "iuf" else ())
    is_named = node.dimensions is not None or node.document.get("dimension_names") == []  # scalars
    if is_named and (missing := attrs.get("missing_value")) != missing:
        # xarray would take "NaN" for text, and fail to write it again.
        node.attrs.update(
            {"missing_value": None, _SPELT: [*node.attrs.get(_SPELT, ()), "missing_value"]}
        )
    if node.version == 3 and is_named and "_FillValue" in attrs:
        node.attrs.pop(_ASIDE, None)
        if not representable(marker, dtype):
            node.attrs[_ASIDE] = node.attrs.pop("_FillValue")
        elif dtype.kind == "f":
            node.attrs["_FillValue"] = base64.b64encode(struct.pack("<d", marker)).decode()
    # To xarray the fill value of version 2 is the `_FillValue`.
    is_marker = node.version == 2 and is_named
    fill = stored_fill({"_FillValue": marker} if is_marker else attrs, dtype)
    if fill is not None and (new or is_marker):
        with np.errstate(over="ignore"):
            fill = _strict(dtype.type(fill).item())
        node = node._replace(document=node.document | {"fill_value": fill})
    return node


def new_group(version: int, attrs: Mapping[str, Any]) -> ZarrNode:
    if version == 3:
        return _with_strict(
            ZarrNode("zarr.json", {"zarr_format": 3, "node_type": "group"}, {}), attrs
        )
    return _with_strict(ZarrNode(".zgroup", {"zarr_format": 2}, {}), attrs)
