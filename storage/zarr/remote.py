"""The objects of a remote store, in the place of files."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from ooc.errors import Error
from ooc.storage.chunks.files import DamageError, Files
from ooc.storage.zarr.location import Location


class Objects(Files):
    def __init__(self, location: Location) -> None:
        super().__init__()
        self._location = location
        self._versions: dict[str, Hashable] = {}

    def _key(self, path: str) -> str:
        return path[len(self._location.path) + 1 :]

    def version(self, path: str) -> Hashable:
        if path not in self._versions:
            self._versions[path] = self._location.stamp(self._key(path))
        return self._versions[path]

    def read(
        self, path: str, offset: int, size: int | None, into: memoryview, limit: int
    ) -> memoryview | None:
        if (size or 0) > limit:
            raise DamageError(f"it has {size} bytes, far more than its values")
        part = slice(offset, None if size is None or offset < 0 else offset + size)
        # A range past the object's end is damage.
        value, version = self._location.request(self._key(path), part)(DamageError)
        if self._versions.get(path, version) != version:
            raise Error(f"{path} was replaced while it was read")
        if version is None:
            return None
        contents = np.frombuffer(value, np.uint8)
        data = into[: len(contents)] if len(contents) <= len(into) else np.empty_like(contents).data
        np.copyto(np.asarray(data), contents)
        return data
