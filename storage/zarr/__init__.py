"""Zarr v2 and v3 in a folder or on S3."""

from ooc.storage.zarr.groups import open_group
from ooc.storage.zarr.output import create_output
from ooc.storage.zarr.source import list_members, open_contents, open_store

__all__ = ["create_output", "list_members", "open_contents", "open_group", "open_store"]
