"""bcolz arrays and tables, and BLZ's: read, written and appended to without the bcolz package."""

from ooc.storage.bcolz.source import open_store, salvage
from ooc.storage.protocols import Output, WriteOptions

__all__ = ["create_output", "open_store", "salvage"]


def create_output(path: str, options: WriteOptions, dry: bool) -> Output:
    from ooc.storage.bcolz.output import BcolzOutput  # jobs that only read start sooner

    return BcolzOutput(path, options, dry)
