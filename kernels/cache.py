"""Compiled code on disk, per user and keyed on content. Any trouble with it is only a miss."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import sys
import threading

import numpy as np

SHARDS, SHARD_BYTES = 256, 1 << 20  # each shard is trimmed on its own, so no write scans them all

# LLVM's global state allows one compilation at a time, and no fork in the middle of one.
COMPILING = threading.RLock()
os.register_at_fork(
    before=COMPILING.acquire,
    after_in_parent=COMPILING.release,
    after_in_child=COMPILING._at_fork_reinit,  # type: ignore[attr-defined]
)


def directory() -> str:
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.environ.get("OOC_CACHE_DIR") or os.path.join(base, "ooc")


@functools.cache
def _environment() -> bytes:
    """All that compiled code depends on beside its key: libraries, CPU and the generator."""
    import llvmlite

    from ooc.kernels import native

    facts = hashlib.sha256(
        f"{sys.version}{np.__version__}{llvmlite.__version__}{native.cpu()}".encode()
    )
    for folder, _, names in sorted(os.walk(os.path.dirname(__file__))):
        for name in sorted(name for name in names if name.endswith(".py")):
            with open(os.path.join(folder, name), "rb") as file:
                facts.update(file.read())
    return facts.digest()


def digest(key: str) -> str:
    return hashlib.sha256(_environment() + key.encode()).hexdigest()


def _path(key: str) -> str:
    name = digest(key)
    return os.path.join(directory(), f"{int(name, 16) % SHARDS:02x}", name)


def _checksum(path: str, content: bytes) -> bytes:
    return hashlib.sha256(os.path.basename(path).encode() + content).digest()


def read(key: str) -> bytes | None:
    path = _path(key)
    try:
        with open(path, "rb") as file:
            if os.fstat(file.fileno()).st_uid != os.geteuid():  # never run another user's code
                return None
            checksum, content = file.read(32), file.read()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return content if checksum == _checksum(path, content) else None


def write(key: str, content: bytes) -> None:
    path = _path(key)
    with contextlib.suppress(OSError):
        os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
        partial = f"{path}.{os.getpid()}"
        with open(partial, "wb") as file:
            file.write(_checksum(path, content) + content)
        os.replace(partial, path)
        room = SHARD_BYTES
        for entry in sorted(os.scandir(os.path.dirname(path)), key=lambda e: -e.stat().st_mtime_ns):
            room -= entry.stat().st_size
            if room < 0:
                os.remove(entry.path)
