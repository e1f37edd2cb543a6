"""HDF5 and netCDF-4 through h5py."""

from ooc.storage.hdf5.groups import open_group
from ooc.storage.hdf5.output import create_output
from ooc.storage.hdf5.source import open_store

__all__ = ["create_output", "open_group", "open_store"]
