"""HDF5 and netCDF-4 through h5py."""

from ooc.storage.hdf5.output import Hdf5Output as create_output
from ooc.storage.hdf5.source import list_members, open_contents, open_group, open_store

__all__ = ["create_output", "list_members", "open_contents", "open_group", "open_store"]
