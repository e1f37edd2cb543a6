"""Finding the arrays and tables of an HDF5 file."""

from __future__ import annotations

import json
import os
from typing import Any

import numpy as np

from ooc.errors import Error, FormatError
from ooc.storage import containers
from ooc.storage.containers import COLUMNS, file_stamp
from ooc.storage.conventions import Group, Member
from ooc.storage.formats import pick_member
from ooc.storage.hdf5 import attributes, dimensions, encoding
from ooc.storage.hdf5.dataset import Hdf5Source, library_chunks
from ooc.storage.hdf5.encoding import h5py
from ooc.storage.hdf5.files import opened, virtual_files
from ooc.storage.live import DatasetSource
from ooc.storage.protocols import Source, TableSource

_HIDDEN = "_nc4_non_coord_"  # netCDF's prefix for a variable that is named like a dimension


def is_table(node: Any) -> bool:
    return isinstance(node, h5py.Group) and COLUMNS in node.attrs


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


def open_group(path: str, member: str | None) -> Group | None:
    """As netCDF sees it. None if an array, a table or nothing is there."""
    with opened(path, path) as file:
        group = file.get("/" + "/".join(containers.member_path(member)))
        if not isinstance(group, h5py.Group) or is_table(group):
            return None
        arrays, unlimited = {}, set()
        for name, dataset in dimensions.datasets(group).items():
            if _is_array(dataset):
                names = dimensions.names(dataset)
                arrays[name.removeprefix(_HIDDEN)] = Member(names, dataset.shape or ())
            if dimensions.is_scale(dataset) and dataset.maxshape[:1] == (None,):
                unlimited.add(name)
        return Group(arrays, attributes.read_attrs(group), attributes.attr_types(group), unlimited)


def _find(group: Any, parts: list[str]) -> Any:
    hidden = "/".join([*parts[:-1], _HIDDEN + parts[-1]])
    for name in (hidden, "/".join(parts)):
        if (node := group.get(name)) is not None:
            return node
    link = group.get(name, getlink=True) if name in group else None
    if isinstance(link, h5py.ExternalLink):
        raise Error(f"{group.file.filename}::{name} lies in {link.filename}, which does not open")
    return group[name] if isinstance(link, h5py.HardLink) else None  # to say why it is unreadable


def open_store(path: str, member: str | None = None) -> Source | TableSource:
    real = os.path.realpath(path)
    stamp = file_stamp(real)
    with opened(real, path) as file:
        node = file
        if (parts := containers.member_path(member)) and not is_table(file):
            node = _find(file, parts)
            if not (isinstance(node, h5py.Group) or _is_array(node)):
                raise containers.no_such_member(path, member, members(file))
        if isinstance(node, h5py.Group) and not is_table(node):
            node = _find(node, containers.only_member(path, members(node)).split("/"))
        if node.file != file:  # an external link
            return open_store(node.file.filename, node.name)
        if not is_table(node):
            return Hdf5Source(real, path, node, stamp)
        names, attrs = json.loads(node.attrs[COLUMNS]), attributes.read_attrs(node)
        table = containers.open_table(
            path, names, lambda stored: Hdf5Source(real, path, node[stored], stamp), attrs
        )
        column = member if parts and is_table(file) else None
    return pick_member(table, column, path)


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
