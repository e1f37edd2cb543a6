"""`ooc convert`: the values as they are, and the attributes that say what they mean."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

import ooc
from ooc.cli.job import Invocation, split_member
from ooc.meaning.described import meanings, unwarned
from ooc.meaning.saving import appended_to, fitted
from ooc.storage.formats import find_format, json_attrs
from ooc.storage.protocols import WriteOptions
from ooc.warning import warn


def convert(source: str, target: str, settings: dict[str, Any]) -> None:
    job, (path, member) = Invocation(settings, [target]), split_member(target)
    value = unwarned(job.join(job.open_stores(source), strict=True))
    where = {key: settings[key] for key in ("format", "append", "storage_options")}
    old = appended_to(path, WriteOptions(member=member or settings["member"], **where))
    format = find_format(path, settings["format"], existing=old is not None)
    if old is not None:
        fitted(value, old, WriteOptions(), strict=True)
    attrs = value.attrs
    by_column = {name: meaning.attrs for name, meaning in meanings(value).items() if name}
    if isinstance(value, ooc.Table) and "tables" not in format.holds:
        records = functools.partial(_records, value.dtype)
        columns = [value[name] for name in value]
        value = ooc.map_chunks(records, *columns, dtype=value.dtype, row_shape=())
    elif isinstance(value, ooc.Array) and value.dtype.names and "records" not in format.holds:
        value = ooc.Table(value)
    if old is None:
        lost = [*attrs, *(f"{name}.{key}" for name in by_column for key in by_column[name])]
        lost = [name for name in lost if not name.rpartition(".")[2].startswith("ooc_")]
        if lost and not format.has_attrs:
            warn(f"{format.name} has no place for attributes: {', '.join(lost)}")
            attrs, by_column = {}, {}
        if given := job.writing.get("column_attrs"):
            added = {name: {**by_column.get(name, {}), **json_attrs(given[name])} for name in given}
            job.writing["column_attrs"] = added
        job.writing["attrs"] = attrs | job.writing.get("attrs", {}) or None
    job.deliver(value)


def _records(dtype: np.dtype, *columns: np.ndarray) -> np.ndarray:
    records = np.empty(len(columns[0]), dtype)
    for name, rows in zip(dtype.names or (), columns):
        records[name] = rows
    return records
