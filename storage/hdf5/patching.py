"""Changing a member of a large file without copying the others, and yet all at once.

HDF5 works on a sparse copy, which has holes for the values that the write leaves alone. What it
adds to that is then added to the file, past the end that the superblock records, where no reader
looks. The few bytes that it changed are last changed in the file, by one system call.
"""

from __future__ import annotations

import array
import fcntl
import math
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ooc.storage import journal, system
from ooc.storage.hdf5.encoding import h5py
from ooc.storage.journal import Patch
from ooc.storage.staging import copy_range

WORTH_SKIPPING = 4 << 20  # bytes; a smaller file is copied sooner than it is patched
_SMALL_CHUNK = 4 << 10  # and so is such a chunk sooner than it is listed
_STEP, _SECTOR = 1 << 20, 256  # bytes that are compared at once, and patched together


def untouched(file: Any, changing: Sequence[Any], appending: bool) -> np.ndarray:
    """The start and stop of each range of values that a write to these datasets leaves alone."""
    found = array.array("q")

    def visit(_: str, node: Any) -> None:
        if not isinstance(node, h5py.Dataset) or (node in changing and not appending):
            return
        if not node.chunks:
            if node.id.get_storage_size() and (start := node.id.get_offset()) is not None:
                found.extend((start, start + node.id.get_storage_size()))
        elif math.prod(node.chunks) * node.dtype.itemsize >= _SMALL_CHUNK:
            last = node.shape[0] - node.chunks[0] if node in changing else math.inf

            def note(chunk: Any) -> None:
                if chunk.chunk_offset[0] <= last:  # an append rewrites those that are not full
                    found.extend((chunk.byte_offset, chunk.byte_offset + chunk.size))

            node.id.chunk_iter(note)

    size = os.path.getsize(file.filename)
    # Releases of HDF5 disagree on whether offsets count the user's block.
    if (
        size > WORTH_SKIPPING
        and not file.userblock_size
        and hasattr(h5py.h5d.DatasetID, "chunk_iter")
    ):
        file.visititems(visit)
    holes = np.frombuffer(found, np.int64).reshape(-1, 2)
    holes = holes[np.argsort(holes[:, 0])]
    is_sound = (np.diff(holes.ravel(), prepend=0, append=size) >= 0).all()
    return holes if is_sound and 2 * np.diff(holes).sum() > size else holes[:0]


class SparseCopy:
    """Of the file `target`, at `staged`, without the byte ranges `holes`."""

    def __init__(self, target: Path, staged: Path, holes: np.ndarray) -> None:
        self._target, self._staged, self._size = target, staged, os.path.getsize(target)
        edges = np.concatenate([[0], holes.ravel(), [self._size]]).reshape(-1, 2)
        self._kept = edges[edges[:, 0] < edges[:, 1]]
        self._holes = np.concatenate([[0], self._kept.ravel(), [self._size]]).reshape(-1, 2)
        self.is_sparse = bool(len(holes))
        staged.touch()
        os.truncate(staged, self._size)
        self._copy(self._kept)

    def _copy(self, byte_ranges: np.ndarray) -> None:
        with (
            system.descriptor(self._target) as old,
            system.descriptor(self._staged, os.O_WRONLY) as new,
        ):
            for start, stop in byte_ranges.tolist():
                copy_range(old, new, start, stop)

    def complete(self) -> None:
        """Fill the holes, so that the copy can replace the file."""
        size = os.path.getsize(self._staged)
        self._copy(np.minimum(self._holes, size))

    def _patches(self, old: int, new: int) -> Iterator[Patch]:
        for start, stop in self._kept.tolist():
            for at in range(start, stop, _STEP):
                before, after = (os.pread(fd, min(_STEP, stop - at), at) for fd in (old, new))
                if before == after:
                    continue
                differs = np.frombuffer(before, np.uint8) != np.frombuffer(after, np.uint8)
                sectors = np.logical_or.reduceat(differs, np.arange(0, len(differs), _SECTOR))
                edges = np.flatnonzero(np.diff(sectors, prepend=False, append=False)) * _SECTOR
                for low, high in edges.reshape(-1, 2).tolist():
                    yield Patch(at + low, before[low:high], after[low:high])

    def patch(self, durable: bool) -> bool:
        """Make the file like the copy. False, with the file as it was, unless that is safe."""
        added = os.path.getsize(self._staged) - self._size
        if not (self.is_sparse and 0 <= added < self._size) or _has_other_users(self._target):
            return False
        folder = self._staged.parent
        with (
            system.descriptor(self._target, os.O_RDWR) as fd,
            system.descriptor(self._staged) as new,
        ):
            patches, room = [], system.MOST_AT_ONCE
            for patch in self._patches(fd, new):
                patches.append(patch)
                if (room := room - len(patch.new)) < 0:
                    return False
            if not (patches and system.try_lock(fd)):  # HDF5 locks a file for as long as it is open
                return False
            fcntl.flock(fd, fcntl.LOCK_SH)  # readers may come and go until the last step
            journal.begin_patches(folder, self._size, patches, durable)
            copy_range(new, fd, self._size, self._size + added)
            system.flush([self._target] * durable)
            changes = [(patch.offset, patch.new) for patch in patches]
            is_done = bool(system.try_lock(fd)) and system.write_at_once(fd, changes)
            with suppress(OSError):  # the kernel's clock is too coarse to tell these steps apart
                os.utime(fd, ns=(time.time_ns(),) * 2)
        system.flush([self._target] * (durable and is_done))
        journal.replay(folder, self._target)
        return is_done


def _has_other_users(path: Path) -> bool:
    """Another name for the file must keep the old contents, as must h5py opened without a lock."""
    status = os.stat(path)
    for handle in h5py.h5f.get_obj_ids(types=h5py.h5f.OBJ_FILE):
        with suppress(OSError, ValueError, RuntimeError):
            if os.path.samestat(os.stat(handle.name), status):
                return True
    return status.st_nlink > 1
