"""Finding the arrays and tables of an HDF5 file."""

from __future__ import annotations

import json
import os
from collections.abc import Container
from functools import partial
from typing import Any

import numpy as np

from ooc.errors import Error, FormatError
from ooc.storage import containers
from ooc.storage.containers import COLUMNS, file_stamp
from ooc.storage.conventions import Group, Member
from ooc.storage.formats import pick_member
from ooc.storage.hdf5 import attributes, dimensions, encoding
from ooc.storage.hdf5.catalogue import Catalogue, catalogued
from ooc.storage.hdf5.dataset import Hdf5Source, library_chunks
from ooc.storage.hdf5.encoding import h5py
from ooc.storage.hdf5.files import opened, virtual_files
from ooc.storage.live import DatasetSource
from ooc.storage.protocols import Contents, Source, TableSource

_HIDDEN = "_nc4_non_coord_"  # netCDF's prefix for a variable that is named like a dimension


def is_table(node: Any) -> bool:
    return isinstance(node, h5py.Group) and COLUMNS in h5py.AttributeManager(node)


def _is_array(node: Any) -> bool:
    return isinstance(node, h5py.Dataset) and not dimensions.is_placeholder(node)


def members(group: Any) -> list[str]:
    found: list[str] = []

    def visit(name: str, node: Any) -> None:
        if is_table(node) or (_is_array(node) and not is_table(node.parent)):
            found.append(name.replace(_HIDDEN, ""))

    group.visititems(visit)
    return found


def list_members(path: str) -> list[str]:
    with opened(os.path.realpath(path), path) as file:
        return [] if is_table(file) else members(file)


def _plain_group(file: Any, member: str | None) -> Any:
    group = file.get("/" + "/".join(containers.member_path(member)))
    return group if isinstance(group, h5py.Group) and not is_table(group) else None


def open_group(path: str, member: str | None) -> Group | None:
    """As netCDF sees it. None if an array, a table or nothing is there."""
    with opened(path, path) as file:
        if (group := _plain_group(file, member)) is None:
            return None
        arrays, unlimited = {}, set()
        for name, dataset in dimensions.datasets(group).items():
            if _is_array(dataset):
                names = dimensions.names(dataset)
                arrays[name.removeprefix(_HIDDEN)] = Member(names, dataset.shape or ())
            if dimensions.is_scale(dataset) and dataset.maxshape[:1] == (None,):
                unlimited.add(name)
        return Group(arrays, attributes.read_attrs(group), attributes.attr_types(group), unlimited)


def _find(catalogue: Catalogue, group: Any, parts: list[str]) -> Any:
    hidden = "/".join([*parts[:-1], _HIDDEN + parts[-1]])
    for name in (hidden, "/".join(parts)):
        if name in group and (node := catalogue.get(group, name)) is not None:
            return node
    link = group.get(name, getlink=True) if name in group else None
    if isinstance(link, h5py.ExternalLink):
        raise Error(f"{group.file.filename}::{name} lies in {link.filename}, which does not open")
    return group[name] if isinstance(link, h5py.HardLink) else None  # to say why it is unreadable


def open_store(path: str, member: str | None = None) -> Source | TableSource:
    real = os.path.realpath(path)
    stamp = file_stamp(real)
    with catalogued(real, path) as catalogue:
        node = file = catalogue.file
        if (parts := containers.member_path(member)) and not is_table(file):
            node = _find(catalogue, file, parts)
            if not (isinstance(node, h5py.Group) or _is_array(node)):
                raise containers.no_such_member(path, member, members(file))
        if isinstance(node, h5py.Group) and not is_table(node):
            node = _find(catalogue, node, containers.only_member(path, members(node)).split("/"))
        if node.id.fileno != catalogue.fileno:  # an external link
            return open_store(node.file.filename, node.name)
        if not is_table(node):
            return Hdf5Source(real, path, node, stamp)
        names, attrs = json.loads(node.attrs[COLUMNS]), attributes.read_attrs(node)
        table = containers.open_table(
            path, names, lambda stored: Hdf5Source(real, path, node[stored], stamp), attrs
        )
        column = member if parts and is_table(file) else None
    return pick_member(table, column, path)


def open_contents(path: str, member: str | None, only: Container[str] | None) -> Contents | None:
    real = os.path.realpath(path)
    stamp, contents = file_stamp(real), Contents()

    def open_member(identifier: Any, name: str) -> Source | TableSource:
        if isinstance(identifier, h5py.h5d.DatasetID) and identifier.fileno == own:
            return Hdf5Source(real, path, catalogue.entry(identifier), stamp)
        return open_store(path, f"{member or ''}/{name}")  # a table, or a link to another file

    def visit(group: Any, prefix: str, around: list[Any]) -> None:
        contents.groups.append(prefix.removesuffix("/"))
        for stored in group:
            name = prefix + stored.removeprefix(_HIDDEN)
            try:
                identifier = h5py.h5o.open(group.id, stored.encode())
            except KeyError as error:
                problem = f"{path}::{name} is a link to nothing, or damaged: {error}"
                contents.refused[name] = FormatError(problem)
                continue
            if isinstance(identifier, h5py.h5g.GroupID):
                if not is_table(inner := h5py.Group(identifier)):
                    if identifier not in around:  # links can form a loop
                        visit(inner, f"{name}/", [*around, identifier])
                    continue
            elif not isinstance(identifier, h5py.h5d.DatasetID):
                continue  # a named type
            elif identifier.fileno == own and not _is_array(catalogue.entry(identifier)):
                continue
            if only is None or name in only:
                contents.add(name, partial(open_member, identifier, name))

    with catalogued(real, path) as catalogue:
        own, top = catalogue.fileno, _plain_group(catalogue.file, member)
        if top is None:
            return None
        visit(top, "", [top.id])
    return contents


def wrap_dataset(dataset: Any) -> Source:
    """By path where that gives the same values, since h5py's objects cannot be pickled."""
    file, name = dataset.file, f"{dataset.file.filename}::{dataset.name}"
    if file.mode == "r" and file.driver == "sec2" and dataset.name:
        path = os.path.realpath(file.filename)
        if (stamp := file_stamp(path)) and stamp[0] == os.fstat(file.id.get_vfd_handle()).st_ino:
            return Hdf5Source(path, file.filename, dataset, stamp)
    if not encoding.has_variable_strings(dataset):  # which DatasetSource refuses, unread
        encoding.presented_dtype(dataset, name)  # for its refusals
    if dataset.dtype.shape:
        raise FormatError(f"{name} has a subarray type: open it by its path")
    if dataset.is_virtual:
        virtual_files(dataset, name)
    dtype = np.lib.format.drop_metadata(dataset.dtype)
    chunks = library_chunks(dataset)
    return DatasetSource(dataset, name, chunks, dtype, attributes.read_attrs(dataset))
