"""Every call that differs between Linux and macOS."""

from __future__ import annotations

import ctypes
import errno
import fcntl
import functools
import math
import mmap
import os
import resource
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

StrPath = str | os.PathLike[str]

_LINUX = sys.platform == "linux"
_libc = ctypes.CDLL(None, use_errno=True)
_AT_FDCWD = -100
_EXCHANGE = 2  # Linux's RENAME_EXCHANGE, and macOS's RENAME_SWAP
_UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP)
_FEW_FILES = 64  # beyond this, one flush of the file system beats a flush per file
MOST_AT_ONCE = 1 << 20  # bytes; the largest pipe that Linux gives to any user
_PROBE_EVERY = 16  # read-ahead hints; a probe of uncached data splits its read in two
_CGROUPS, _OWN_CGROUPS = "/sys/fs/cgroup", "/proc/self/cgroup"


def _text(path: str) -> str:
    try:
        with open(path) as file:
            return file.read()
    except OSError:
        return ""


def _cgroup_limits(controller: str, *names: str) -> Iterator[list[int]]:
    """The numbers in the files `names`, for each enclosing cgroup that sets them."""
    for line in _text(_OWN_CGROUPS).splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        parts = group.rstrip("/").split("/")
        for depth in range(len(parts)):
            folder = "/".join([_CGROUPS, controllers, *parts[: depth + 1]])
            words = [word for name in names for word in _text(f"{folder}/{name}").split()]
            if words and all(word.isdigit() for word in words):  # no limit is "max" or -1
                yield [int(word) for word in words]


@functools.cache
def _cpu_quotas() -> list[int]:
    limits = _cgroup_limits("cpu", "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return [math.ceil(quota / period) for quota, period in limits]


def usable_cores() -> int:
    """Cores that this process may keep busy, given its affinity and its container."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return min([cores, *_cpu_quotas()])


@functools.cache
def _machine_memory() -> int:
    names = "memory.max", "memory.high", "memory.limit_in_bytes"  # past `high`, a process crawls
    limits = [limit for name in names for limit in _cgroup_limits("memory", name)]
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *(limit[0] for limit in limits)])


def usable_memory() -> int:
    """Bytes that this process may use, given the machine, its container and `ulimit -v`."""
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    return _machine_memory() if limit == resource.RLIM_INFINITY else min(limit, _machine_memory())


def release_freed_memory() -> None:
    """glibc keeps what each thread has freed, for that thread alone."""
    if trim := getattr(_libc, "malloc_trim", None):
        trim(0)


def peak_rss() -> int:
    """The most bytes that this process has had resident."""
    if _LINUX:  # where getrusage would count the peak of the process that started this one
        return int(_text("/proc/self/status").partition("VmHWM:")[2].split()[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


@functools.cache
def boot_id() -> str:
    """Text that changes when the machine restarts, and so may have lost unflushed writes."""
    if _LINUX:
        return _text("/proc/sys/kernel/random/boot_id")
    value = ctypes.create_string_buffer(64)
    size = ctypes.c_size_t(len(value))
    _libc.sysctlbyname(b"kern.bootsessionuuid", value, ctypes.byref(size), None, ctypes.c_size_t())
    return value.value.decode()


@contextmanager
def if_supported(*codes: int) -> Iterator[None]:
    """Pass over a call that this file system lacks, as network and FAT-like ones lack several."""
    try:
        yield
    except OSError as error:
        if error.errno not in (*_UNSUPPORTED, *codes):
            raise


def try_lock(fd: int) -> bool | None:
    """Lock a file against other processes and threads, until it is closed or its owner dies.

    None where the file system has no locks.
    """
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        return None
    return True


def exchange(first: StrPath, second: StrPath) -> bool:
    """Swap two paths atomically. False, with nothing done, where the file system cannot."""
    one, other = os.fsencode(first), os.fsencode(second)
    if hasattr(_libc, "renameat2"):
        failed = _libc.renameat2(_AT_FDCWD, one, _AT_FDCWD, other, _EXCHANGE)
    elif hasattr(_libc, "renamex_np"):
        failed = _libc.renamex_np(one, other, _EXCHANGE)
    else:
        return False
    code = ctypes.get_errno()
    if failed and code not in _UNSUPPORTED:
        raise OSError(code, os.strerror(code), os.fspath(second))
    return not failed


def write_at_once(fd: int, changes: Sequence[tuple[int, bytes]]) -> bool:
    """Put bytes at several offsets of a file, so that a kill leaves all or none. False for none.

    One call reads them from a pipe into a map of the file, and looks for no signal meanwhile. A
    rehearsal with the bytes that are there brings the pages in, and shows that it can be done.
    """
    with ExitStack() as stack:
        try:
            for end in (pipe := os.pipe()):
                stack.callback(os.close, end)
            os.set_blocking(pipe[1], False)
            if sys.platform == "linux":
                with suppress(OSError):
                    fcntl.fcntl(pipe[1], fcntl.F_SETPIPE_SZ, MOST_AT_ONCE)
            whole = stack.enter_context(memoryview(stack.enter_context(mmap.mmap(fd, 0))))
            places = [stack.enter_context(whole[at : at + len(new)]) for at, new in changes]
            old = b"".join(os.pread(fd, len(new), at) for at, new in changes)
            if not os.write(pipe[1], old) == len(old) == os.readv(pipe[0], places):
                return False
        except OSError:
            return False
        contents = b"".join(new for _, new in changes)
        if os.write(pipe[1], contents) != len(contents):
            return False
        if os.readv(pipe[0], places) != len(contents):
            raise OSError(errno.EIO, "A file was changed only in part")
    return True


def flush(paths: Sequence[StrPath]) -> None:
    """Return once these files and folders, all of one file system, are on the device."""
    if _LINUX and len(paths) > _FEW_FILES:
        with if_supported(), descriptor(paths[0]) as fd:
            if _libc.syncfs(fd):
                code = ctypes.get_errno()
                raise OSError(code, os.strerror(code), os.fspath(paths[0]))
            return
    for path in paths:
        refusals = (errno.EACCES, errno.EPERM, errno.EBADF) if os.path.isdir(path) else ()
        with if_supported(*refusals), descriptor(path) as fd:
            os.fsync(fd)
            if sys.platform == "darwin" and path is paths[-1]:
                with suppress(OSError):  # network file systems lack it
                    fcntl.fcntl(fd, fcntl.F_FULLFSYNC)  # fsync stops at the drive's cache


@contextmanager
def descriptor(path: StrPath, flags: int = os.O_RDONLY) -> Iterator[int]:
    fd = os.open(path, flags)
    try:
        yield fd
    finally:
        os.close(fd)


class ReadAhead:
    """Starts loading parts of one store into the page cache. Does nothing on macOS."""

    _hints = _hits = 0  # threads may race on these: at worst a hint is lost

    def is_needed(self) -> bool:
        """False for most hints while probes keep finding the data cached."""
        self._hints += 1
        return self._hits < 2 or self._hints % _PROBE_EVERY == 1

    def start(self, path: StrPath, offset: int = 0, size: int = 0) -> None:
        if sys.platform != "linux":
            return
        with suppress(OSError):  # the read that follows reports it
            fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                if self._hints % _PROBE_EVERY == 1:
                    hits, self._hits = self._hits, 0
                    with suppress(OSError):  # not cached, or the file system cannot tell
                        os.preadv(fd, (bytearray(1),), offset + size // 2, os.RWF_NOWAIT)
                        self._hits = hits + 1
                os.posix_fadvise(fd, offset, size, os.POSIX_FADV_WILLNEED)
            finally:
                os.close(fd)


_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's options for mallopt
_recyclers: list[None] = []
_recycling_lock = threading.Lock()


@contextmanager
def recycling_memory() -> Iterator[None]:
    """Let malloc reuse large blocks meanwhile, where the environment has told it not to.

    dask starts its workers so. Blosc then maps its scratch for each chunk, at half the speed.
    """
    trim = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if not (trim.isdigit() and hasattr(_libc, "mallopt")) or "MALLOC_MMAP_THRESHOLD_" in os.environ:
        yield
        return
    with _recycling_lock:
        _recyclers.append(None)
        _libc.mallopt(_TRIM_THRESHOLD, 64 << 20)  # the most that glibc itself would choose
        _libc.mallopt(_MMAP_THRESHOLD, 32 << 20)
    try:
        yield
    finally:
        with _recycling_lock:
            _recyclers.pop()
            if not _recyclers:
                _libc.mallopt(_TRIM_THRESHOLD, int(trim))
                _libc.mallopt(_MMAP_THRESHOLD, 128 << 10)
