"""The JSON documents of Zarr's two versions, with xarray's conventions.

ooc reads and writes them itself, so that an array can appear after its chunks.
"""

from __future__ import annotations

import base64
import json
import math
import os
import re
import struct
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ooc.errors import CorruptError
from ooc.storage.containers import COLUMNS
from ooc.storage.zarr.arrays import stored_dtype
from ooc.storage.zarr.location import Location, translated

KEYS = ("zarr.json", ".zarray", ".zgroup")
DIMENSIONS = "_ARRAY_DIMENSIONS"


class Node(NamedTuple):
    """An array or a group."""

    key: str
    document: dict[str, Any]  # without the attributes
    attrs: dict[str, Any]
    stamp: Hashable = None

    @property
    def version(self) -> int:
        return 3 if self.key == "zarr.json" else 2

    @property
    def is_array(self) -> bool:
        return "shape" in self.document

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
        return dict(json.loads(b"{}" if text is None else text))
    except (ValueError, TypeError) as error:
        raise CorruptError(f"{name} is not valid Zarr metadata: {error}") from None


def load(location: Location) -> Node | None:
    for key in KEYS:
        if stamp := location.stamp(key):
            document = parse(location.get(key), f"{location.path}/{key}")
            if key == "zarr.json":
                attrs = document.pop("attributes", None) or {}
            else:
                attrs = parse(location.get(".zattrs"), f"{location.path}/.zattrs")
            return Node(key, document, attrs, stamp)
    return None


def user_attrs(node: Node, dtype: np.dtype | None = None) -> dict[str, Any]:
    """Attributes as xarray shows them when it decodes nothing."""
    attrs = {key: value for key, value in node.attrs.items() if key not in (DIMENSIONS, COLUMNS)}
    if dtype is None or dtype.kind not in "iuf":
        return attrs
    fill = node.document.get("fill_value")
    if node.version == 2 and DIMENSIONS in node.attrs and fill is not None:
        attrs["_FillValue"] = float(fill) if dtype.kind == "f" else fill
    elif re.fullmatch("[A-Za-z0-9+/]{11}=", text := str(attrs.get("_FillValue"))):
        attrs["_FillValue"] = struct.unpack("<d", base64.b64decode(text))[0]
    return attrs


def with_attrs(node: Node, attrs: Mapping[str, Any]) -> Node:
    """The inverse of `user_attrs`, added to what `node` has."""
    document, attrs = dict(node.document), {**node.attrs, **attrs}
    kind, fill = stored_dtype(node.version, node.document).kind, attrs.get("_FillValue")
    if node.version == 3:
        if names := attrs.pop(DIMENSIONS, None):
            document["dimension_names"] = names
        if "dimension_names" in document and kind == "f" and isinstance(fill, int | float):
            attrs["_FillValue"] = base64.b64encode(struct.pack("<d", fill)).decode()
    elif DIMENSIONS in attrs and kind in "iuf" and isinstance(fill, int | float):
        dtype = stored_dtype(node.version, node.document)
        if kind == "f":
            document["fill_value"] = fill if math.isfinite(fill) else json.dumps(fill)
        elif np.iinfo(dtype).min <= fill <= np.iinfo(dtype).max and fill == int(fill):
            document["fill_value"] = int(fill)
    return Node(node.key, document, attrs)


def new_group(version: int, attrs: Mapping[str, Any]) -> Node:
    if version == 3:
        return Node("zarr.json", {"zarr_format": 3, "node_type": "group"}, dict(attrs))
    return Node(".zgroup", {"zarr_format": 2}, dict(attrs))


def consolidate(group: Location, version: int, prefix: str, nodes: Mapping[str, Node]) -> None:
    """Make a group's summary of its members, if it has one, list just `nodes` under `prefix`.

    xarray trusts the summary, and would decode new chunks by old metadata.
    """
    key = "zarr.json" if version == 3 else ".zmetadata"
    while True:
        with translated(group.path):
            found = group.kvstore.read(key).result()
        document = parse(found.value or None, f"{group.path}/{key}")
        summary = document.get("consolidated_metadata") if version == 3 else document
        if not summary:
            return
        entries = summary["metadata"]
        for stale in [name for name in entries if f"{name}/".startswith(f"{prefix}/")]:
            del entries[stale]
        for path, node in nodes.items():
            for name, entry in node.documents().items():
                entries[path if version == 3 else f"{path}/{name}"] = entry
        with translated(group.path):
            text = json.dumps(document, indent=2)
            written = group.kvstore.write(key, text, if_equal=found.stamp.generation).result()
        if written.generation:  # else the writer of another member came between
            return
