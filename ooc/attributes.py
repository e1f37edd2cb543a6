"""The attributes that say what stored values mean, and how they follow those values."""

from __future__ import annotations

import itertools
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ooc.array import Array
from ooc.storage.formats import Format, find_format
from ooc.storage.protocols import Source, TableSource, WriteOptions

if TYPE_CHECKING:
    from ooc.table import Table

PACKING = ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")


def kept_attrs(store: Array | Source | TableSource, decode: bool) -> dict[str, Any]:
    """Without those that decoding applies."""
    return {key: value for key, value in store.attrs.items() if not (decode and key in PACKING)}


def unapplied(attrs: Mapping[str, Any]) -> list[str]:
    """Those by which the stored values are not the ones meant. A fill value of NaN is harmless."""
    return [key for key in PACKING if str(attrs.get(key, "nan")).lower() != "nan"]


def disagreement(described: Mapping[str, Mapping[str, Any]]) -> str | None:
    """Why the first store's attributes would give another's values the wrong meaning."""
    (first, ours), *others = described.items()
    for (name, theirs), key in itertools.product(others, (*PACKING, "units", "calendar")):
        wanted, found = ours.get(key), theirs.get(key)
        unsaid = found is None and key not in ("scale_factor", "add_offset", "_Unsigned")
        if unsaid or found != found or found == wanted:  # NaN needs no attribute to be missing
            continue
        problem = f"{first} has {key} {wanted!r} and {name} has {found!r}"
        if key in PACKING:
            return f"{problem}: they only go together once unpacked, with decode=True"
        if wanted is not None:
            return f"{problem}: their values do not go together"
    return None


def dimensions(array: Array) -> list[str] | None:
    """The names that its store gives the axes."""
    return array._origin.source.dimensions() if array._origin else None


def dimension_attrs(value: Array | Table, format: Format) -> dict[str, Any]:
    """Those names, as an output of this format takes them."""
    names = format.name == "zarr" and isinstance(value, Array) and dimensions(value)
    return {"_ARRAY_DIMENSIONS": names} if names else {}


def column_attrs(value: Array | Table) -> dict[str, dict[str, Any]]:
    names = [] if isinstance(value, Array) else value.names
    return {name: found for name in names if (found := value[name].attrs)}


def with_own_attrs(options: WriteOptions, value: Array | Table, path: Any) -> WriteOptions:
    """A new store gets the attributes of what is saved, unless others are given."""
    if options.append or not (format := find_format(os.fspath(path), options.format)).has_attrs:
        return options
    if options.column_attrs is None:
        options = options._replace(column_attrs=column_attrs(value) or None)
    attrs = value.attrs if options.attrs is None else options.attrs
    return options._replace(attrs={**dimension_attrs(value, format), **attrs} or options.attrs)
