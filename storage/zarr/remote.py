"""The objects of a remote store, in the place of files.

Requests start before their answers are needed, so that one thread has several under way.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from ooc.errors import Error
from ooc.storage.chunks.files import DamageError, Files
from ooc.storage.zarr.location import Location

_Range = tuple[str, int, int | None]  # a path, an offset and a size
_Answer = Callable[..., tuple[bytes, Hashable]]


class Objects(Files):
    def __init__(self, location: Location) -> None:
        super().__init__()
        self._location = location
        self._versions: dict[str, Hashable] = {}
        self._under_way: dict[_Range, _Answer] = {}

    def _request(self, path: str, offset: int, size: int | None) -> _Answer:
        part = slice(offset, None if size is None or offset < 0 else offset + size)
        return self._location.request(path[len(self._location.path) + 1 :], part)

    def ask_version(self, path: str, offset: int, size: int) -> None:
        """Start the request that `version` needs, as one for bytes that may be read next."""
        if path not in self._versions and (path, offset, size) not in self._under_way:
            self._under_way[path, offset, size] = self._request(path, offset, size)

    def version(self, path: str) -> Hashable:
        if path not in self._versions:
            asked = [answer for key, answer in self._under_way.items() if key[0] == path]
            answer = asked[0] if asked else self._request(path, 0, 0)
            self._versions[path] = answer(DamageError)[1]
        return self._versions[path]

    def read_together(self, extents: Sequence[Any], into: memoryview) -> list[memoryview | None]:
        """Only starts the requests. `read` awaits each."""
        room = len(into) // len(extents)
        ranges = [extent[:3] for extent in extents if extent and (extent.size or 0) <= room]
        self._under_way = {wanted: self._request(*wanted) for wanted in ranges}
        return [None] * len(extents)

    def read(
        self, path: str, offset: int, size: int | None, into: memoryview, limit: int
    ) -> memoryview | None:
        if (size or 0) > limit:
            raise DamageError(f"it has {size} bytes, far more than its values")
        wanted = path, offset, size
        answer = self._under_way.pop(wanted, None) or self._request(*wanted)
        value, version = answer(DamageError)  # a range past the object's end is damage
        if self._versions.get(path, version) != version:
            raise Error(f"{path} was replaced while it was read")
        if version is None:
            return None
        contents = np.frombuffer(value, np.uint8)
        data = into[: len(contents)] if len(contents) <= len(into) else np.empty_like(contents).data
        np.copyto(np.asarray(data), contents)
        return data
