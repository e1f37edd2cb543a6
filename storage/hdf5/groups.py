"""A group of an HDF5 file, as netCDF sees it."""

from __future__ import annotations

from ooc.storage import containers
from ooc.storage.conventions import Group, Member
from ooc.storage.hdf5 import attributes, dimensions
from ooc.storage.hdf5.encoding import h5py
from ooc.storage.hdf5.files import opened
from ooc.storage.hdf5.source import is_table


def open_group(path: str, member: str | None) -> Group | None:
    """None if an array, a table or nothing is there."""
    name = "/" + "/".join(containers.member_path(member))
    with opened(path, path) as file:
        group = file.get(name)
        if not isinstance(group, h5py.Group) or is_table(group):
            return None
        members, unlimited = {}, set()
        for name, dataset in dimensions.datasets(group).items():
            if not dimensions.is_placeholder(dataset):
                names = dimensions.names(dataset)
                members[name.removeprefix("_nc4_non_coord_")] = Member(names, dataset.shape or ())
            if dimensions.is_foreign(dataset) and dataset.maxshape[:1] == (None,):
                unlimited.add(name)
        return Group(members, attributes.read_attrs(group), attributes.attr_types(group), unlimited)
