"""Opening HDF5 files, each only for a moment: any number can be in use, and none stays locked."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ooc.errors import CorruptError, Error, FormatError
from ooc.storage.containers import NoMemberError
from ooc.storage.hdf5.encoding import h5py

LIBRARY_BYTES = 2 << 20  # the cache of an open file's metadata
_MOST_NESTED = 16  # virtual datasets


def _open(path: str, attempts: int = 5) -> Any:
    """HDF5 shares a file within a process, and insists on its first opener's way of locking."""
    try:
        return h5py.File(path, "r", rdcc_nbytes=0)
    except OSError as error:
        if "locking" not in str(error) and "lock file" not in str(error):
            raise
        if isinstance(error, BlockingIOError):
            if attempts:  # ooc's own writer has the lock for only a moment
                time.sleep(0.02)
                return _open(path, attempts - 1)
            raise BlockingIOError(
                error.errno, "The file is open for writing elsewhere", path
            ) from None
        for locking in (False, True, "best-effort"):
            with suppress(OSError):
                return h5py.File(path, "r", rdcc_nbytes=0, locking=locking)
        raise


@contextmanager
def opened(path: str, name: str) -> Iterator[Any]:
    """Damage makes h5py raise errors of many kinds, which here become ooc's."""
    try:
        with _open(path) as file:
            yield file
    except (Error, NoMemberError, FileExistsError):
        raise
    except (OSError, RuntimeError, LookupError, ValueError, TypeError, OverflowError) as error:
        if getattr(error, "filename", None):  # not h5py's, which name none
            raise
        if (code := getattr(error, "errno", None)) and "file read failed" not in str(error):
            raise OSError(code, os.strerror(code), path) from None
        if os.path.isdir(path) or not h5py.is_hdf5(path):
            raise FormatError(f"{name} is not an HDF5 or netCDF-4 file") from None
        raise CorruptError(f"{name} is damaged: {error}") from None


def limit_cache(file: Any) -> None:
    """HDF5 counts its index of chunks as stored, and holds it at ten times that size."""
    config = file.id.get_mdc_config()
    config.set_initial_size = True
    config.min_size = config.initial_size = config.max_size = LIBRARY_BYTES // 16
    file.id.set_mdc_config(config)


def virtual_files(dataset: Any, name: str, depth: int = 0) -> set[str]:
    """The files that a virtual dataset draws on. HDF5 would make up the values of a missing one."""
    if depth > _MOST_NESTED:
        raise CorruptError(f"{name} is a virtual dataset that draws on itself")
    found, own = set(), os.path.abspath(dataset.file.filename)
    creation = dataset.id.get_create_plist()
    pairs = {
        (creation.get_virtual_filename(at), creation.get_virtual_dsetname(at))
        for at in range(creation.get_virtual_count())
    }
    for filename, member in sorted(pairs):
        if "%b" in (filename + member).replace("%%", ""):  # stands for as many as there are
            continue
        filename, member = filename.replace("%%", "%"), member.replace("%%", "%")
        path = own if filename == "." else _search(filename, os.path.dirname(own))
        if path is None:
            raise Error(f"{name} takes values from {filename}, which is missing")
        with opened(path, path) as file:
            if not isinstance(source := file.get(member), h5py.Dataset):
                raise Error(f"{name} takes values from {filename}::{member}, which is missing")
            found |= {path} | (
                virtual_files(source, name, depth + 1) if source.is_virtual else set()
            )
    return found


def _search(filename: str, folder: str) -> str | None:
    """Where HDF5 looks, in its order."""
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", folder).split(":")
    bare = os.path.basename(filename) if os.path.isabs(filename) else filename
    places = [filename] * (bare != filename)
    places += [os.path.join(at, bare) for at in (*filter(None, prefixes), folder, os.getcwd())]
    return next(filter(os.path.isfile, places), None)
