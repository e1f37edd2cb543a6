"""Lock files, which say who is using a folder and let others tell when that process has died."""

from __future__ import annotations

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import FileIO

from ooc.storage import system
from ooc.storage.system import StrPath


def _host() -> bytes:
    return b"ooc " + socket.gethostname().encode()


def claim(file: FileIO) -> bool:
    """Take a lock file that is open for appending, until it is closed. False if another has it.

    Where the file system has no locks, the first living process to sign the file has it.
    """
    locked, fd = system.try_lock(file.fileno()), file.fileno()
    if locked is False or (locked is None and _first_living(fd)):
        return False
    signature = b"%s %s %d\n" % (_host(), os.urandom(8).hex().encode(), os.getpid())
    if locked:
        with suppress(OSError):  # a full disk must not stop a clean-up
            file.truncate(0)
            file.write(signature)
        return True
    file.write(signature)
    return _first_living(fd) == signature


def _first_living(fd: int) -> bytes | None:
    """Of the signatures. A process of another machine is taken to be alive."""
    for line in os.pread(fd, 1 << 16, 0).splitlines(keepends=True):
        if not line.startswith(_host() + b" "):
            return line
        with suppress(ProcessLookupError, ValueError):
            with suppress(PermissionError):
                os.kill(int(line.split()[-1]), 0)
            return line
    return None


@contextmanager
def if_abandoned(path: StrPath) -> Iterator[bool]:
    """Whether this user's process on this machine left the lock file behind. It is then held.

    Other machines are left alone, since a network file system may keep their locks from us.
    """
    with open(os.open(path, os.O_RDWR | os.O_NOFOLLOW), "r+b", buffering=0) as file:
        facts = os.fstat(file.fileno())
        yield (
            facts.st_uid == os.geteuid()
            and os.pread(file.fileno(), 512, 0).startswith(_host() + b" ")
            and bool(system.try_lock(file.fileno()))
            and os.path.samestat(facts, os.stat(path))
        )
