"""The attributes that say what stored values mean, and how they follow those values."""

from __future__ import annotations

import itertools
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ooc.array import Array
from ooc.storage.formats import find_format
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


def with_own_attrs(options: WriteOptions, value: Array | Table, path: Any) -> WriteOptions:
    """A new store gets the attributes of what is saved, unless others are given."""
    if options.append or not (format := find_format(os.fspath(path), options.format)).has_attrs:
        return options
    attrs, by_column = value.attrs if options.attrs is None else options.attrs, options.column_attrs
    if not isinstance(value, Array):
        own = {name: found for name in value if (found := value[name].attrs)}
        by_column = own or None if by_column is None else by_column
    elif format.name == "zarr" and (names := dimensions(value)):
        attrs = {"_ARRAY_DIMENSIONS": names, **attrs}
    return options._replace(attrs=attrs or options.attrs, column_attrs=by_column)
