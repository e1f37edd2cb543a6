"""HDF5 and netCDF-4 through h5py."""

from ooc.storage.hdf5.output import create_output
from ooc.storage.hdf5.source import open_store

__all__ = ["create_output", "open_store"]
