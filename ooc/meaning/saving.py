"""What is done to an Array or Table, and to its options, so that it is stored with its meaning."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from ooc.errors import CorruptError, FormatError
from ooc.functions.handles import Columns
from ooc.meaning.agreeing import conformed, differences
from ooc.meaning.attributes import PACKING, ZONE, Meaning
from ooc.meaning.described import Described, by_column, meanings, stored, warn_of_zones
from ooc.meaning.images import as_image
from ooc.storage.conventions import DIMENSIONS
from ooc.storage.formats import Format, find_format, json_attrs, open_store
from ooc.storage.protocols import WriteOptions
from ooc.warning import warn


def prepared(
    value: Any, path: Any, options: WriteOptions, is_whole: bool = True
) -> tuple[Any, WriteOptions]:
    """A new store takes the value's attributes, and appended rows take the store's.

    Unless the value `is_whole`, more rows follow it, and so its axes stay in their order.
    """
    if path is None:
        return value, options
    if isinstance(value, Described) and isinstance(attrs := options.attrs, Mapping):
        names = attrs.get(DIMENSIONS, [None] * value.ndim)
        if not isinstance(names, list | tuple | np.ndarray) or len(names) != value.ndim:
            warn(f"{DIMENSIONS} is left out, as {names!r} does not name each of {value.ndim} axes")
            options = options._replace(attrs={k: v for k, v in attrs.items() if k != DIMENSIONS})
    if (old := appended_to(path, options)) is None:
        if options.region is not None:  # the output says what is missing
            return value, options
        format = find_format(os.fspath(path), options.format)
        if isinstance(value, Described):
            value, options = as_image(value, os.fspath(path), format, options, is_whole)
        if isinstance(value, Described) and format.has_attrs and "arrays" not in format.holds:
            value = _as_columns(value)
        return value, _with_own_attrs(options, value, format)
    return fitted(value, old, options)


def _as_columns(array: Described) -> Described | Columns:
    """Parquet holds only tables, and the attributes of a table are not its columns'."""
    if array.ndim == 1 and array.attrs and not array.dtype.names:
        return Columns({"value": array}, array.attrs)
    array._meaning.warn_if_packed("its columns will not have them")
    return array


def appended_to(path: Any, options: WriteOptions) -> Described | Columns | None:
    path = os.fspath(path)
    remote = {"storage_options": options.storage_options} if "://" in path else {}
    with contextlib.suppress(FileNotFoundError, KeyError, FormatError, CorruptError):
        # Writing sees to those. It also refuses CSV, which would be read whole to be opened.
        if options.updates and find_format(path, options.format, existing=True).appends:
            return stored(open_store(path, options.member, format=options.format, **remote))
    return None


def fitted(
    value: Any, old: Described | Columns, options: WriteOptions, strict: bool = False
) -> tuple[Any, WriteOptions]:
    """Rows that are to follow those of `old`. Attributes that are given describe the new rows."""
    if isinstance(value, Described) and isinstance(old, Described):
        value, attrs = _fitted(value, old, options.attrs, strict)
        return value, options._replace(attrs=attrs)
    if isinstance(value, Columns) and isinstance(old, Columns):
        given, columns = options.column_attrs or {}, by_column(value)
        for name in filter(old.names.__contains__, value.names):
            columns[name] = _fitted(value[name], old[name], given.get(name), strict)[0]
        value = Columns(columns, value.attrs)
    return value, options


def _fitted(
    rows: Described, old: Described, given: Mapping[str, Any] | None, strict: bool
) -> tuple[Described, Mapping[str, Any] | None]:
    if rows.shape[:1] == (0,) or rows.ndim != old.ndim:
        return rows, given
    meaning, said = rows._meaning, json_attrs(given or {})
    attrs = {**meaning.attrs, **said}
    origin = meaning.origin or ("what is appended" if said else "")
    if not meaning.origin:  # computed rows claim no more than is said
        attrs = old.attrs | said
    rows = rows._meaning_as(meaning._replace(origin=origin, attrs=attrs))
    found = list(differences(old, rows))
    if strict and found:
        raise ValueError(found[0].message)
    for at, difference in enumerate(found):
        if difference.key in said and said[difference.key] != meaning.attrs.get(difference.key):
            warn(f"{difference.message}. The attrs given apply to the old rows too")
            found[at] = difference._replace(key="")
        elif difference.key == ZONE and ZONE not in old.attrs:  # it may hold UTC without saying so
            found[at] = difference._replace(kind="doubtful")
    found = [difference for difference in found if difference.key]
    converted = {d.key for d in found if d.kind == "convertible"} & {*PACKING, "units"}
    if given and converted:
        given = {k: v for k, v in given.items() if k not in (*converted, "calendar")}
    return conformed(old, rows, found), given


def _with_own_attrs(options: WriteOptions, value: Any, format: Format) -> WriteOptions:
    """A new store gets the attributes of the Array or Table, unless others are given."""
    own = meanings(value)
    if not format.has_attrs:
        for meaning in own.values():
            meaning.warn_if_packed(f"{format.name} has no place for them")
        if format.name != "csv":
            warn_of_zones(value, format.name)
            return options
        zones = {name: {ZONE: m.attrs[ZONE]} for name, m in own.items() if ZONE in m.attrs}
        if None in zones:  # which CSV shows in each time's offset
            return options._replace(attrs=options.attrs or zones[None])
        return options._replace(column_attrs=options.column_attrs or zones or None)  # type: ignore[arg-type]
    if not isinstance(options.attrs, Mapping | None):
        return options  # the output says why not
    if None in own:
        return options._replace(attrs=own[None].stored(format, options.attrs) or options.attrs)
    if (given := options.column_attrs) is None or (given and isinstance(given, Mapping)):
        columns = {
            name: meaning._replace(dims=()).stored(format, (given or {}).get(name))
            for name, meaning in own.items()
            if name
        }
        options = options._replace(column_attrs={k: v for k, v in columns.items() if v} or None)
    return options._replace(
        attrs=Meaning(attrs=value.attrs).stored(format, options.attrs) or options.attrs
    )
