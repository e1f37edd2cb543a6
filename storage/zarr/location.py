"""A folder or an S3 prefix, as a key-value store."""

from __future__ import annotations

import functools
import os
import re
import shutil
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ooc.errors import Error, require
from ooc.storage.containers import file_stamp
from ooc.storage.temporary import TemporaryFolder

_S3_OPTIONS = ("endpoint_url", "region", "key", "secret", "token", "profile", "anon")
_UNREACHABLE = ("UNAVAILABLE", "PERMISSION_DENIED", "UNAUTHENTICATED", "ABORTED", "NOT_FOUND")
_Options = tuple[tuple[str, Any], ...]


@functools.cache
def _load() -> tuple[Any, int]:
    return require("tensorstore", "zarr"), os.getpid()


def tensorstore() -> Any:
    module, owner = _load()
    if owner != os.getpid():  # it would abort the process
        raise Error(
            "Zarr cannot be used in a process forked from one that has used it, as tensorstore "
            "does not allow that: use threads, or the 'spawn' or 'forkserver' start method"
        )
    return module


@contextmanager
def translated(name: str, otherwise: type[Exception] = OSError) -> Iterator[None]:
    """Sort tensorstore's failures, all of them ValueErrors, by their cause."""
    try:
        yield
    except ValueError as error:
        text = re.sub(r" \[(source locations|tensorstore_spec|os_error_code).*", "", str(error))
        if code := re.search(r"os_error_code='(\d+)'", str(error)):
            raise OSError(int(code[1]), text, name) from None
        remote = text.startswith(_UNREACHABLE) or "http_response_code" in str(error)
        raise (OSError if remote else otherwise)(f"{name}: {text}") from None


@functools.cache
def _key_folder(key: str, secret: str, token: str | None) -> TemporaryFolder:
    """tensorstore takes keys only from files. This folder is private, and goes with the process."""
    text = f"[default]\naws_access_key_id={key}\naws_secret_access_key={secret}\n"
    folder = TemporaryFolder()
    Path(folder.path, "keys").write_text(text + (f"aws_session_token={token}\n" if token else ""))
    return folder


def _credentials(options: dict[str, Any]) -> dict[str, str]:
    if options.get("anon"):
        return {"type": "anonymous"}
    if "key" in options:
        file = _key_folder(options["key"], options["secret"], options.get("token")).path + "/keys"
        files = {"credentials_file": file, "config_file": os.devnull}
        return {"type": "profile", "profile": "default", **files}
    if "profile" in options:
        return {"type": "profile", "profile": options["profile"]}
    if "AWS_ACCESS_KEY_ID" in os.environ:
        return {"type": "environment"}
    # Amazon's chain ends at the instance metadata service, which other providers have no use for.
    return {"type": "profile" if "endpoint_url" in options else "default"}


@functools.lru_cache(maxsize=32)
def _root(bucket: str | None, pairs: _Options) -> Any:
    spec: dict[str, Any] = {"driver": "file", "path": "/", "file_io_sync": False}
    if bucket is not None:
        options = dict(pairs)
        spec = {
            "driver": "s3",
            "bucket": bucket,
            "endpoint": options.get("endpoint_url", ""),
            "aws_region": options.get("region", ""),
            "aws_credentials": _credentials(options),
            "s3_request_retries": {"max_retries": 5, "initial_delay": "0.2s"},
        }
        spec = {key: value for key, value in spec.items() if value}
    return tensorstore().KvStore.open(spec).result()


@dataclass(frozen=True)
class Location:
    path: str  # absolute, or s3://bucket/prefix
    options: _Options = field(default=(), repr=False)

    @classmethod
    def of(cls, path: str, storage_options: Mapping[str, Any] | None) -> Location:
        if not path.startswith("s3://"):
            return cls(os.path.realpath(path))
        given = {key: value for key, value in (storage_options or {}).items() if value is not None}
        if unknown := set(given) - set(_S3_OPTIONS):
            raise ValueError(f"unknown storage_options {sorted(unknown)}: use {_S3_OPTIONS}")
        if ("key" in given) != ("secret" in given):
            raise ValueError("storage_options needs both of key and secret, or neither")
        env = os.environ.get
        options = {
            "endpoint_url": env("AWS_ENDPOINT_URL_S3") or env("AWS_ENDPOINT_URL"),
            "region": env("AWS_REGION") or env("AWS_DEFAULT_REGION"),
            **given,
        }
        return cls(path.rstrip("/"), tuple(sorted(pair for pair in options.items() if pair[1])))

    @property
    def remote(self) -> bool:
        return self.path.startswith("s3://")

    def join(self, *parts: str) -> Location:
        return replace(self, path="/".join([self.path, *parts]))

    def parent(self) -> Location | None:
        path = self.path.rpartition("/")[0]
        return None if path in ("", "s3:/") else replace(self, path=path)

    @property
    def kvstore(self) -> Any:
        tensorstore()
        bucket, _, prefix = self.path.removeprefix("s3://").partition("/")
        return _root(bucket if self.remote else None, self.options) + (prefix and prefix + "/")

    def get(self, key: str) -> bytes | None:
        if not self.remote:
            try:
                return Path(self.path, key).read_bytes()
            except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
                return None
        with translated(self.path):
            found = self.kvstore.read(key).result()
        return found.value if found.state == "value" else None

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
        with translated(self.path):
            found = self.kvstore.read(key, byte_range=slice(0, 0)).result()
        return found.stamp.generation if found.state == "value" else None
