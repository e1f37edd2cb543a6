"""Temporary folders. What a killed process left goes when the next one is made in that place."""

from __future__ import annotations

import glob
import os
import shutil
import tempfile
import weakref
from contextlib import suppress
from io import FileIO

from ooc.storage import locks
from ooc.storage.system import StrPath


def _discard(folder: str, owner: int, held: FileIO | _Root) -> None:
    """`held` is the root's lock, or the root that must last until now."""
    if isinstance(held, FileIO):
        held.close()
    if os.getpid() == owner:  # a forked child must not clean up after its parent
        shutil.rmtree(folder, ignore_errors=True)


class _Root:
    """Holds all of a process's folders in one place, so that they cost one lock."""

    def __init__(self, parent: str) -> None:
        for lock in glob.glob(os.path.join(glob.escape(parent), "ooc-*", "owner")):
            with suppress(OSError), locks.if_abandoned(lock) as abandoned:
                if abandoned:
                    shutil.rmtree(os.path.dirname(lock))
        self.path = tempfile.mkdtemp(prefix="ooc-", dir=parent)
        file = FileIO(os.path.join(self.path, "owner"), "a+")
        weakref.finalize(self, _discard, self.path, os.getpid(), file)
        locks.claim(file)


_roots: weakref.WeakValueDictionary[tuple[str, int], _Root] = weakref.WeakValueDictionary()


class TemporaryFolder:
    """A new private folder at `path`, which lasts until this is closed or dropped."""

    def __init__(self, parent: StrPath | None = None) -> None:
        key = os.path.abspath(parent or tempfile.gettempdir()), os.getpid()
        root = _roots.get(key)
        if root is None or not os.path.isdir(root.path):
            root = _roots[key] = _Root(key[0])
        self.path = tempfile.mkdtemp(dir=root.path)
        self.close = weakref.finalize(self, _discard, self.path, os.getpid(), root)

    def __enter__(self) -> str:
        return self.path

    def __exit__(self, *_: object) -> None:
        self.close()
