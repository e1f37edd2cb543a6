"""Assemblers in freshly started interpreters, and the memory that they share with this one."""

from __future__ import annotations

import errno
import functools
import io
import mmap
import os
import pickle
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import cloudpickle

from ooc.errors import Error
from ooc.loading.assembly import Assembler, Recipe, carve, field_of
from ooc.loading.fields import Columns
from ooc.options import format_size
from ooc.runtime.readers import spans
from ooc.storage.scratch import Scratch
from ooc.storage.staging import write_at

_POLL_SECONDS = 0.25
_SERVE = """import sys
sys.path[:] = sys.argv[3:]
from ooc.loading.processes import serve
serve(int(sys.argv[1]), int(sys.argv[2]))"""


class Segment(NamedTuple):
    fd: int  # which workers inherit under the same number
    offset: int
    size: int

    def map(self, access: int = mmap.ACCESS_WRITE) -> mmap.mmap:
        return mmap.mmap(self.fd, self.size, access=access, offset=self.offset)


class SharedMemory:
    """A file without a name, so that not even a kill can leave it behind."""

    def __init__(self) -> None:
        self._folder = "/dev/shm" if os.path.isdir("/dev/shm") else tempfile.gettempdir()
        self.file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        self.size = 0

    def allocate(self, *sizes: int) -> list[Segment]:
        sizes = tuple(size + -size % mmap.ALLOCATIONGRANULARITY for size in sizes)
        needed, free = self.size + sum(sizes), self.size + shutil.disk_usage(self._folder).free
        if needed > free:
            raise OSError(
                errno.ENOSPC,
                f"processes=True needs at least {format_size(needed)} of shared memory, and "
                f"{self._folder} has {format_size(free)}: enlarge it (docker run --shm-size), "
                "or lower window, batch_size or workers",
            )
        for start, stop in spans(self.size, needed, 1 << 20):  # a hole could crash a worker later
            write_at(self.file.fileno(), memoryview(bytes(stop - start)), start)
        regions = []
        for size in sizes:
            regions.append(Segment(self.file.fileno(), self.size, size))
            self.size += size
        return regions


def _inherited(shape: tuple[int, ...], dtype: Any, fd: int) -> Scratch:
    scratch = Scratch(shape, dtype)
    scratch._fd = fd
    return scratch


class Parcel:
    """A Recipe in shared memory. Workers map its arrays copy-on-write, so there is one copy."""

    def __init__(self, recipe: Recipe, shared: SharedMemory) -> None:
        self.fds = fds = [shared.file.fileno()]

        class Pickler(cloudpickle.Pickler):
            def reducer_override(self, value: Any) -> Any:
                if isinstance(value, Scratch):  # its file has no name either
                    fds.append(value._fd)
                    return _inherited, (value.shape, value.dtype, value._fd)
                return super().reducer_override(value)

        stream, arrays = io.BytesIO(), list[pickle.PickleBuffer]()
        try:
            Pickler(stream, 5, buffer_callback=arrays.append).dump(recipe)
        except (TypeError, pickle.PicklingError) as error:
            error.add_note("processes=True must copy the functions: open files and locks in init")
            raise
        parts = [stream.getbuffer(), *(array.raw() for array in arrays)]
        (self.region,) = shared.allocate(sum(len(part) + 64 for part in parts))
        self.spans, at = [], 0
        for part in parts:
            write_at(self.region.fd, part, self.region.offset + at)
            self.spans.append((at, at + len(part)))
            at += len(part) + -len(part) % 64

    def open(self) -> Recipe:
        memory = memoryview(self.region.map(mmap.ACCESS_COPY))
        text, *arrays = (memory[start:stop] for start, stop in self.spans)
        return pickle.loads(text, buffers=arrays)


class Remote:
    """Stands for an Assembler in another process. Only row numbers and errors cross the socket."""

    def __init__(self, parcel: Parcel, ring: Segment) -> None:
        self._setup: Any = parcel, ring
        ours, theirs = socket.socketpair()
        with ours, theirs:
            arguments = [theirs.fileno(), os.getpid(), *sys.path, os.getcwd()]
            self.process = subprocess.Popen(
                [sys.executable, "-u", "-c", _SERVE, *map(str, arguments)],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno(), *parcel.fds],
                start_new_session=True,  # Ctrl-C is for the parent, which may choose to carry on
            )
            self.connection = Connection(ours.detach())

    def write_to(self, region: Segment) -> None:
        """Name the buffer in which it makes batches."""
        self._region, self._buffer = region, region.map()

    def close(self) -> None:
        """The process then exits."""
        self.connection.close()
        vars(self).pop("_buffer", None)

    def call(self, method: str, *args: Any, out: Columns | None = None) -> Any:
        fields = {name: field_of(column) for name, column in (out or {}).items()}
        layout = (fields, len(next(iter(out.values())))) if out else None
        try:
            self.connection.send((self._setup, method, args, layout and (self._region, *layout)))
            self._setup = None
            while not self.connection.poll(_POLL_SECONDS):
                if self.process.poll() is not None:  # its own children may hold the socket open
                    raise EOFError
            result, failure = self.connection.recv()
        except (EOFError, OSError):
            status = self.process.wait()
            end = (
                f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
            )
            raise Error(f"the loader's worker process {self.process.pid} {end}") from None
        if failure:
            raise _rebuilt(*failure)
        if out and layout:
            for name, column in carve(self._buffer, *layout).items():
                out[name][...] = column
        return result


def _rebuilt(pickled: bytes, summary: str, trace: str) -> BaseException:
    try:
        error = pickle.loads(pickled)
    except Exception:  # many exceptions do not survive a copy
        error = Error(summary)
    error.add_note(f"in a worker process:\n{trace}")
    return error


def _failure(error: BaseException) -> tuple[bytes, str, str]:
    try:
        pickled = cloudpickle.dumps(error)
    except Exception:
        pickled = b""
    summary = "".join(traceback.format_exception_only(error)).rstrip()
    return pickled, summary, "".join(traceback.format_exception(error)).rstrip()


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(_POLL_SECONDS)
    os._exit(1)


def serve(fd: int, parent: int) -> None:
    """The life of a worker process."""
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    connection, mapped = Connection(fd), functools.cache(Segment.map)
    try:
        while True:
            setup, method, args, layout = connection.recv()
            reply: Any
            try:
                if setup:
                    assembler = Assembler(setup[0].open(), setup[1].map())
                out = layout and carve(mapped(layout[0]), *layout[1:])
                reply = assembler.call(method, *args, out=out), None
            except BaseException as error:
                reply = None, _failure(error)
            connection.send(reply)
    except (EOFError, ConnectionError):
        pass
