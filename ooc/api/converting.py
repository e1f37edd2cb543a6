"""Copies in another format or layout: the values as they are, and all that says what they mean."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ooc.api.array import Array
from ooc.api.evaluation import evaluate
from ooc.api.faces import face
from ooc.api.namespace import FUNCTIONS
from ooc.api.table import Table
from ooc.errors import FormatError, Message, Option, exists_error
from ooc.jobs import evaluation
from ooc.meaning import datasets
from ooc.meaning.attributes import Meaning
from ooc.meaning.described import meanings, unwarned
from ooc.meaning.patterns import join, matches
from ooc.meaning.saving import appended_to, fitted
from ooc.options import resolve
from ooc.storage.conventions import UNLIMITED
from ooc.storage.formats import find_format, json_attrs, open_contents, open_group, open_store
from ooc.storage.protocols import Contents, Source, WriteOptions
from ooc.storage.tables.partitions import parts
from ooc.warning import warn

Files = Mapping[str, Mapping[str, Any]]  # the options of `open_store`, by path


def convert(
    source: Any,
    target: Any,
    *,
    members: Sequence[str] | str | None = None,
    dim: str | None = None,
    chunks: Any = None,
    decode: bool = False,
    **options: Any,
) -> None:
    """Copy a netCDF or HDF5 file or a Zarr group, with all that it holds, in one atomic write.

    `source` is a path, a pattern or a list. Files are joined along `dim`: by default the unlimited
    dimension, else "time". `members` names the variables or groups to keep, beside their
    coordinates. `chunks` maps dimensions to sides, with -1 for a whole axis. Other options are
    those of `evaluate`. Any other store is copied as the array or the table that it is.
    """
    target, options = os.fspath(target), {**options, "chunks": chunks} if chunks else options
    remote = resolve(options).write.storage_options
    files: dict[str, Any] = {}
    for given in [source] if isinstance(source, str | os.PathLike) else source:
        pattern = os.fsdecode(given)
        for path, own in parts(pattern, matches(pattern)).items():
            if path in files:
                raise ValueError(f"{path} is given twice, so it would overlap itself")
            files[path] = own | ({"storage_options": remote} if remote and "://" in path else {})
    if not files:
        raise ValueError("there is nothing to convert: the list of sources is empty")
    if "://" not in target and any("://" in path for path in files):
        options.pop("storage_options", None)
    members = [members] if isinstance(members, str) else members
    first, reading = next(iter(files.items()))
    is_asked = members is not None or dim is not None
    contents = None if is_asked else dataset_at(first, None, reading)
    if is_asked or (contents is not None and _suits_group(contents, target, options.get("format"))):
        copy_dataset(files, None, target, members, dim, decode, options)
    else:
        stores = {path: open_store(path, **reading) for path, reading in files.items()}
        copy_store(face(join(stores, decode, strict=True)), target, options)


def dataset_at(path: str, member: str | None, reading: Mapping[str, Any]) -> Contents | None:
    """An image is not one: its full level is copied, and the others are made again."""
    contents = open_contents(path, member, **reading)
    if contents is None or not contents.is_image:
        return contents
    if labels := [name for name in contents.groups if name.split("/")[-2:-1] == ["labels"]]:
        warn(f"only the image of {path} is copied: convert each of {', '.join(labels)} as a member")
    return None


def _suits_group(contents: Contents, target: str, format: str | None) -> bool:
    """A lone table, or a lone array whose axes have no names, is a store of its own."""
    stores = [*contents.stores.values()]
    is_lone = len(stores) == 1 and not (isinstance(stores[0], Source) and stores[0].dimensions())
    return find_format(target, format).nests and not (is_lone and len(contents) == 1)


def _contents(path: str, group: str | None, only: Any, reading: Mapping[str, Any]) -> Contents:
    if (found := open_contents(path, group, only, **reading)) is None:
        name = f"{path}::{group}" if group else path
        raise FormatError(f"{name} is not a group of arrays, as a netCDF file is")
    return found


def _existing(target: str, write: WriteOptions) -> Contents | None:
    """What is appended to. A refusal here saves opening all the sources first."""
    if not (write.append or write.overwrite or write.member) and os.path.lexists(target):
        raise exists_error(target)
    remote = {"storage_options": write.storage_options} if "://" in target else {}
    with suppress(FileNotFoundError):
        if write.append:
            return open_contents(target, write.member, format=write.format, **remote)
    return None


def _check_options(write: WriteOptions, first: datasets.Members) -> None:
    for name in ("dims", "region"):
        if getattr(write, name) is not None:
            raise ValueError(Message(Option(name), " is for one array, not for a whole dataset"))
    for name in ("chunks", "shards"):
        sides = getattr(write, name)
        sides = (sides,) if name == "chunks" and isinstance(sides, int) else sides
        if isinstance(sides, Sequence) and len(sides) not in [a.ndim for a in first.values()]:
            problem = f" has {len(sides)} sides, and no member has as many axes"
            raise ValueError(Message(Option(name), problem))
    for name in (write.column_attrs or {}).keys() - first.keys():
        raise ValueError(Message(Option("column_attrs"), f" names {name!r}, which is no member"))


def copy_dataset(
    files: Files,
    group: str | None,
    target: str,
    asked: Sequence[str] | None,
    dim: str | None,
    decode: bool,
    options: Mapping[str, Any],
) -> None:
    """All that lies in `group` of the files, or the members that are `asked` for."""
    settings = resolve(options)
    write, ((path, reading), *rest) = settings.write, files.items()
    existing, contents = _existing(target, write), _contents(path, group, None, reading)
    if not (format := find_format(target, write.format, existing=bool(existing))).nests:
        problem = f"{path} holds {len(contents)} arrays, and {format.name} has room for one"
        raise FormatError(f"{problem}: name a member, one of {', '.join(contents.stores)}")
    names = datasets.chosen(path, contents, asked)
    first = datasets.copyable(path, contents, names)
    _check_options(write, first)
    kept = [f"{name.strip('/')}/" for name in (*names, *(asked or ()))]
    groups = {
        name: open_group(path, f"{group or ''}/{name}", **reading)
        for name in contents.groups
        if not name or asked is None or any(at.startswith(f"{name}/") for at in kept)
    }
    unlimited = {name for found in groups.values() for name in found.unlimited}
    if rest or dim is not None or existing:
        dim = datasets.record_dimension(path, first, unlimited, dim)

    series = datasets.Series(path, first, dim)
    for at, own in rest:
        series.add(at, _contents(at, group, None if asked is None else first, own))
    members = series.joined(decode, target, datasets.arrays_in(existing) if existing else None)

    attrs = {
        name: Meaning(attrs=found.attrs, types=found.attr_types).stored(format, None)
        for name, found in groups.items()
    }
    attrs[""] |= {**(write.attrs or {}), UNLIMITED: sorted(unlimited | {dim or "time"})}
    if existing and write.attrs:
        warn(Message(f"{target} keeps its attributes, so ", Option("attrs"), " is ignored"))
    described = {
        name: ({} if existing else array._meaning.stored(format, None))
        | dict((write.column_attrs or {}).get(name, {}))
        for name, array in members.items()
    }
    write = write._replace(groups=attrs, column_attrs=described, attrs=None)
    nodes = {name: array._node for name, array in members.items()}
    extended = [s for s in existing.stores.values() if isinstance(s, Source)] if existing else []
    result = evaluation.Result(nodes, target, write, extended)
    evaluation.evaluate([result], settings, series.nbytes)


def copy_store(value: Array | Table, target: str, options: Mapping[str, Any]) -> None:
    value, write, options = unwarned(value), resolve(options).write, dict(options)
    old = appended_to(target, write)
    format = find_format(target, write.format, existing=old is not None)
    if old is not None:
        fitted(value, old, WriteOptions(), strict=True)
    attrs = value.attrs
    by_column = {name: meaning.attrs for name, meaning in meanings(value).items() if name}
    if isinstance(value, Table) and "tables" not in format.holds:
        records = functools.partial(_records, value.dtype)
        columns = [value[name] for name in value]
        value = FUNCTIONS["map_chunks"](records, *columns, dtype=value.dtype, row_shape=())
    elif isinstance(value, Array) and value.dtype.names and "records" not in format.holds:
        value = Table(value)
    if old is None and write.region is None:
        lost = [*attrs, *(f"{name}.{key}" for name in by_column for key in by_column[name])]
        lost = [name for name in lost if not name.rpartition(".")[2].startswith("ooc_")]
        if lost and not format.has_attrs:
            warn(f"{format.name} has no place for attributes: {', '.join(lost)}")
            attrs, by_column = {}, {}
        if given := write.column_attrs:
            added = {name: {**by_column.get(name, {}), **json_attrs(given[name])} for name in given}
            options["column_attrs"] = added
        options["attrs"] = attrs | dict(write.attrs or {}) or None
    evaluate(value, storage=target, **options)


def _records(dtype: np.dtype, *columns: np.ndarray) -> np.ndarray:
    records = np.empty(len(columns[0]), dtype)
    for name, rows in zip(dtype.names or (), columns):
        records[name] = rows
    return records
