"""A folder, or a prefix of a bucket or a web server, as a key-value store."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ooc.errors import FormatError
from ooc.storage.containers import file_stamp
from ooc.storage.zarr.connection import Settings, connect, settle, tensorstore, translated

KEYS = ("zarr.json", ".zarray", ".zgroup")  # any of which makes an array or a group exist
_TIMEOUT = 600  # seconds for a read, with its retries


@dataclass(frozen=True)
class Location:
    path: str  # absolute, or an address without secrets
    options: Settings = field(default=(), repr=False)

    @classmethod
    def of(cls, path: str, storage_options: Mapping[str, Any] | None) -> Location:
        return cls(*settle(path, storage_options)) if "://" in path else cls(os.path.realpath(path))

    @property
    def remote(self) -> bool:
        return "://" in self.path

    @property
    def can_list(self) -> bool:
        return not self.path.startswith("http")

    def join(self, *parts: str) -> Location:
        return replace(self, path="/".join([self.path, *parts]))

    def parent(self) -> Location | None:
        path = self.path.rpartition("/")[0]
        return None if not path or path.endswith(":/") else replace(self, path=path)

    @property
    def kvstore(self) -> Any:
        tensorstore()
        scheme, _, rest = self.path.partition("://")
        host, _, prefix = rest.partition("/")
        return connect(scheme, host, self.options) + (prefix and prefix + "/")

    def request(self, key: str, part: slice | None = None) -> Callable[..., tuple[bytes, Hashable]]:
        """Ask a remote store for a value. The function awaits it, and gives it with its stamp."""
        with translated(self.path):
            pending = self.kvstore.read(key, byte_range=part)

        def answer(if_unfit: type[Exception] = OSError) -> tuple[bytes, Hashable]:
            try:
                with translated(f"{self.path}/{key}", if_unfit):
                    found = pending.result(dict(self.options).get("timeout", _TIMEOUT))
            finally:
                pending.cancel()
            return found.value, found.stamp.generation if found.state == "value" else None

        return answer

    def get(self, key: str) -> bytes | None:
        if not self.remote:
            try:
                return Path(self.path, key).read_bytes()
            except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
                return None
        value, stamp = self.request(key)()
        return value if stamp else None

    def put(self, key: str, value: bytes | None) -> None:
        """Replace one value atomically, or delete it."""
        path = Path(self.path, key)
        if self.remote:
            with translated(self.path):
                self.kvstore.write(key, value).result()
        elif value is None:
            path.unlink(missing_ok=True)
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            new = path.with_name(f".{path.name}.{os.urandom(8).hex()}")
            try:
                new.write_bytes(value)
                new.replace(path)
            finally:
                new.unlink(missing_ok=True)

    def revise(self, key: str, change: Callable[[bytes | None], bytes | None]) -> None:
        """Put what `change` makes of a value, unless that is None. A folder must be locked."""
        if not self.remote:
            if value := change(self.get(key)):
                self.put(key, value)
            return
        with translated(self.path):
            while True:
                found = self.kvstore.read(key).result()
                if not (value := change(found.value or None)):
                    return
                if (
                    self.kvstore.write(key, value, if_equal=found.stamp.generation)
                    .result()
                    .generation
                ):
                    return  # else the writer of another member came between

    def listing(self) -> list[str]:
        if not self.remote:
            files = (f"{at}/{name}" for at, _, names in os.walk(self.path) for name in names)
            return sorted(path[len(self.path) + 1 :] for path in files)
        with translated(self.path):
            return sorted(key.decode() for key in self.kvstore.list().result())

    def children(self) -> list[str]:
        if not self.can_list:
            raise FormatError(
                f"{self.path} has no consolidated metadata, and a web server does not list its "
                "members: name one"
            )
        if self.remote:
            return sorted({key.partition("/")[0] for key in self.listing() if "/" in key})
        return sorted(os.listdir(self.path))

    def clear(self) -> None:
        if not self.remote:
            shutil.rmtree(self.path)
            return
        with translated(self.path):
            self.kvstore.delete_range(tensorstore().KvStore.KeyRange()).result()

    def stamp(self, key: str) -> Hashable:
        """Changes when the value does; None if there is none."""
        if not self.remote:
            return file_stamp(f"{self.path}/{key}")
        # A web server may mark what it compresses otherwise, so ask as `metadata.load` does.
        return self.request(key, None if key in KEYS and not self.can_list else slice(0, 0))()[1]
