"""TIFF and BigTIFF, with the metadata of OME, ImageJ and GeoTIFF."""

from ooc.storage.tiff.output import TiffOutput as create_output
from ooc.storage.tiff.source import open_store

__all__ = ["create_output", "open_store"]
