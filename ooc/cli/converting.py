"""`ooc convert`: the values, and the attributes that say what they mean."""

from __future__ import annotations

import contextlib
import functools
import warnings
from typing import Any

import numpy as np

import ooc
from ooc.attributes import column_attrs, dimension_attrs, disagreement, kept_attrs
from ooc.cli.job import Job, split_member
from ooc.storage.formats import find_format, json_attrs, open_store
from ooc.storage.protocols import Source, TableSource

Store = Source | TableSource


def convert(source: str, target: str, settings: dict[str, Any]) -> None:
    job, decode = Job(settings, [target]), settings["decode"]
    stores, old = job.open_stores(source), _appended_to(target, settings)
    first = next(iter(stores.values()))
    described = {f"the target {target}": _attrs_by_column(old, False)} if old else {}
    described |= {path: _attrs_by_column(store, decode) for path, store in stores.items()}
    for column in _attrs_by_column(first, decode):
        if problem := disagreement({at: each.get(column, {}) for at, each in described.items()}):
            raise ValueError(problem if column is None else f"column {column!r}: {problem}")
    value, path = job.join(stores), split_member(target)[0]
    format = find_format(path, settings["format"], existing=bool(old))
    attrs, by_column = value.attrs, column_attrs(value)
    if isinstance(value, ooc.Table) and format.name == "npy":
        records = functools.partial(_records, value.dtype)
        columns = [value[name] for name in value]
        value = ooc.map_chunks(records, *columns, dtype=value.dtype, row_shape=())
    elif isinstance(value, ooc.Array) and value.dtype.names and format.name not in ("npy", "hdf5"):
        value = ooc.Table(value)
    if not old:
        attrs = dimension_attrs(value, format) | attrs
        lost = [*attrs, *(f"{name}.{key}" for name in by_column for key in by_column[name])]
        if lost and not format.has_attrs:
            problem = f"{format.name} has no place for attributes: {', '.join(lost)}"
            warnings.warn(problem, stacklevel=1)
            attrs, by_column = {}, {}
        for name, given in job.writing.get("column_attrs", {}).items():
            by_column[name] = by_column.get(name, {}) | json_attrs(given)
        job.writing["attrs"] = attrs | job.writing.get("attrs", {}) or None
        job.writing["column_attrs"] = by_column or None
    job.deliver(value)


def _appended_to(target: str, settings: dict[str, Any]) -> Store | None:
    path, member = split_member(target)
    remote = {"storage_options": settings["storage_options"]} if "://" in path else {}
    with contextlib.suppress(FileNotFoundError, KeyError, ooc.FormatError):  # writing sees to those
        if settings["append"]:
            member = member or settings["member"]
            return open_store(path, member, format=settings["format"], **remote)
    return None


def _attrs_by_column(store: Store, decode: bool) -> dict[str | None, dict[str, Any]]:
    if isinstance(store, Source):
        return {None: kept_attrs(store, decode)}
    return {name: kept_attrs(column, decode) for name, column in store.columns.items()}


def _records(dtype: np.dtype, *columns: np.ndarray) -> np.ndarray:
    records = np.empty(len(columns[0]), dtype)
    for name, rows in zip(dtype.names or (), columns):
        records[name] = rows
    return records
