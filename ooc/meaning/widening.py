"""An append that the store's types cannot hold becomes a new store, of the old rows and the new."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ooc.errors import Error
from ooc.functions.elementwise import astype
from ooc.functions.handles import Columns
from ooc.functions.joining import concat
from ooc.graph.kinds import source_in
from ooc.jobs.evaluation import Result
from ooc.meaning.agreeing import of_one_type
from ooc.meaning.attributes import PACKING
from ooc.meaning.described import Described, by_column, stored
from ooc.meaning.saving import appended_to
from ooc.storage.chunks.codecs import CODECS
from ooc.storage.formats import find_format, is_lossless, json_attrs
from ooc.storage.protocols import Source, WriteOptions

_MOST_GROWTH = 8  # of a chunk's bytes, beyond which it gets fewer rows

_NOTES = ("ooc_nulls", "ooc_type")  # which are true of a column if they are of any of its rows


def _holding(old: Source, new: Described, in_table: bool) -> np.dtype | None:
    """The type for both. An array keeps its kind, so that a stray float cannot change it."""
    if new.shape[1:] != old.shape[1:] or not (new.shape and old.shape) or old.variable_strings:
        return None
    if is_lossless(new.dtype, old.dtype):
        return old.dtype
    kinds = {old.dtype.kind, new.dtype.kind}
    is_alike = len(kinds) == 1 or (in_table and kinds <= set("biuf"))
    if not is_alike or "V" in kinds or old.attrs.keys() & PACKING or old.fill_value:
        return None
    dtype = np.result_type(old.dtype, new.dtype)
    return dtype if dtype.kind in kinds | {"i"} else None  # int64 and uint64 have no common type


def _sources(store: Described | Columns | None) -> dict[Any, Any]:
    columns = {} if store is None else by_column(store)
    return {name: source_in(column._node) for name, column in columns.items()}


def _state(sources: dict[Any, Source]) -> list[Any]:
    return [(name, s.shape, s.attrs, s.fingerprint()) for name, s in sources.items()]


class _Unchanged(NamedTuple):
    """Rows that another writer appends before the lock is taken would be lost."""

    path: str
    options: WriteOptions
    state: list[Any]

    def check(self) -> None:
        if _state(_sources(appended_to(self.path, self.options))) != self.state:
            raise Error(f"{self.path} was changed by another writer just now: append again")


def widened(value: Described | Columns, path: Any, options: WriteOptions) -> Result | None:
    """None where a plain append will do, or is to give the refusal."""
    if path is None or not options.append or "://" in (path := os.fspath(path)):
        return None
    if (store := appended_to(path, options)) is None:
        return None
    olds, news, in_table = _sources(store), by_column(value), isinstance(store, Columns)
    format = find_format(path, options.format, existing=True)
    # An array in a container may share its axes with others, and a Zarr table takes no append.
    if olds.keys() != news.keys() or (format.nests and not (in_table and format.name == "hdf5")):
        return None
    dtypes = {name: _holding(old, news[name], in_table) for name, old in olds.items()}
    wider = {name for name, dtype in dtypes.items() if dtype is None or dtype != olds[name].dtype}
    if not wider or any(dtype is None for dtype in dtypes.values()):
        return None
    columns, attrs = {}, {}
    for name, old in olds.items():
        parts = of_one_type([(old.name, stored(old)), ("what is appended", news[name])])
        columns[name] = astype(concat(parts), dtypes[name])
        notes = {key: said for key, said in news[name].attrs.items() if key in _NOTES}
        attrs[name] = notes | old.attrs if format.has_attrs else {}
        if name in wider:
            attrs[name].pop("ooc_width", None)
    write = options._replace(
        append=False, overwrite=True, format=format.name,
        attrs=attrs.pop(None, store.attrs) | json_attrs(options.attrs or {}) or None,
        column_attrs=attrs or None,
        **_options_like([(olds[name], columns[name].dtype) for name in olds], format.name),
    )  # fmt: skip
    return Result(columns, path, write, [_Unchanged(path, options, _state(olds))])


def _options_like(columns: Sequence[tuple[Source, np.dtype]], format: str) -> dict[str, Any]:
    """Those that give a copy of these columns, in wider types, the layout that they have now."""
    options: dict[str, Any] = dict.fromkeys(("chunklen", "chunks", "codec", "level"))
    growth = max(dtype.itemsize / source.dtype.itemsize for source, dtype in columns)
    lengths = {source.chunklen for source, _ in columns}
    if len(lengths) == 1 and growth <= _MOST_GROWTH and format != "npy":
        options["chunklen"] = lengths.pop()
    if format == "bcolz":
        facts = columns[0][0].describe()
        options |= {key: facts.get(key) for key in ("codec", "level")}
        options["byte_shuffle"] = ("none", "byte", "bit").index(facts.get("shuffle", "byte"))
        return options
    for name, settings in next((s.coding.coders for s, _ in columns if hasattr(s, "coding")), ()):
        if words := CODECS[name].offered.get(format):
            options["codec"] = settings.get("cname", words[0])
            options["level"] = settings.get("clevel", settings.get("level"))
    return options
