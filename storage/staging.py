"""How every local format is written: locked, staged beside its target, published by a rename.

While `a.bcolz` is written, the folder `.a.bcolz.ooc` beside it holds:

    lock        locked by the living writer; whoever gets the lock owns everything here
    new-*       the file or folder being built, named apart from that of any other write
    work/       the engine's temporary data
    resumable   present while `new-*` and `work` are fit to be picked up by `resume`
    journal     present while a change of several steps is under way
    old         the replaced store, for an instant, on file systems with no atomic exchange

What a killed writer left goes with the next write to that folder, unless it can be resumed
or has a journal.
"""

from __future__ import annotations

import errno
import functools
import glob
import itertools
import os
import stat
import threading
import time
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from io import FileIO
from pathlib import Path

from ooc.errors import Error, exists_error
from ooc.storage import journal, locks, system
from ooc.storage.protocols import Output, Source, WriteOptions
from ooc.storage.system import StrPath
from ooc.warning import warn

_LONGEST_NAME = 240  # bytes; leaves room for the staging folder's affixes
_COPIED_BYTES = 256 << 10  # at once
_PATIENCE = 10  # seconds that a reader waits for another process to finish what is in its journal
MOST_LINKED = 1024  # unchanged files of a store, so that it can be swapped whole
_held: set[_Lock] = set()
_sealing = threading.Lock()


class _Lock:
    """Ownership of a staging folder, which exists for as long as someone has use for it."""

    def __init__(self, folder: Path, target: Path) -> None:
        self.path = folder / "lock"
        self.sealed = False  # whether what is staged has begun to move into the store
        while True:
            try:
                with suppress(FileExistsError):
                    os.mkdir(folder)
            except OSError as error:
                raise OSError(error.errno, error.strerror, str(target.parent)) from None
            if folder.is_symlink():  # cleaning up would empty some other folder
                raise FileExistsError(errno.EEXIST, "A link is in the way", str(folder))
            # The last owner may be removing the folder, and the file that was just locked.
            with suppress(FileNotFoundError):
                self.file = FileIO(self.path, "a+")
                try:
                    if not locks.claim(self.file):
                        raise Error(f"{target} is being written by another writer: see {self.path}")
                    if os.path.samestat(os.fstat(self.file.fileno()), os.stat(self.path)):
                        _held.add(self)
                        return
                finally:
                    if self not in _held:
                        self.file.close()

    def release(self) -> None:
        _held.discard(self)
        with self.file, suppress(OSError):
            os.unlink(self.path)
        with suppress(OSError):  # it stays if work is kept in it, and on NFS while a file is open
            os.rmdir(self.path.parent)


def _disown_locks() -> None:
    """A forked child must neither keep its parent's locks alive nor clean up after it."""
    while _held:
        _held.pop().file.close()
    if _sealing.locked():
        _sealing.release()


os.register_at_fork(after_in_child=_disown_locks)


def _staging_folder(target: Path) -> Path:
    name = os.fsencode(target.name)
    if len(name) > _LONGEST_NAME:
        import hashlib

        name = hashlib.sha256(name).hexdigest().encode()
    return target.parent / f".{os.fsdecode(name)}.ooc"


def _is_between_renames(folder: Path, target: Path) -> bool:
    exists = os.path.lexists
    return exists(folder / "old") and any(folder.glob("new-*")) and not exists(target)


def _restore(folder: Path, target: Path) -> None:
    if _is_between_renames(folder, target):
        os.rename(folder / "old", target)
    journal.replay(folder, target)


def recover(path: StrPath) -> None:
    """Finish or undo a write that died between two of the steps that publish it."""
    target = Path(os.path.realpath(path))
    folder, deadline = _staging_folder(target), time.monotonic() + _PATIENCE
    while (folder / journal.NAME).exists() or _is_between_renames(folder, target):
        try:
            lock = _Lock(folder, target)
        except (Error, OSError):  # the writer lives, or this user may only read
            if time.monotonic() > deadline:
                raise
            time.sleep(0.01)
            continue
        try:
            _restore(folder, target)
        finally:
            lock.release()
        return


def _dispose(folder: Path) -> None:
    """Remove the staging folder of a write that will not go on, unless it holds work to keep."""
    names = os.listdir(folder)
    if "work" in names and not {"old", "resumable", journal.NAME}.intersection(names):
        for name in sorted(names, key=lambda name: name == "lock"):
            remove(folder / name)
        os.rmdir(folder)


@functools.lru_cache(maxsize=256)
def _reclaim(parent: Path) -> None:
    """Remove what killed writers left in a folder. Once is enough, and listing it may be slow."""
    for lock in glob.glob(os.path.join(glob.escape(str(parent)), ".*.ooc", "lock")):
        folder = Path(lock).parent
        with suppress(OSError), locks.if_abandoned(lock) as abandoned:
            if abandoned and not folder.is_symlink():
                _dispose(folder)


def abandon_writes() -> None:
    """Clean up for a process that is about to exit, and cannot wait for its other threads."""
    _sealing.acquire()  # for good: nothing half removed may be published
    for lock in list(_held):
        with suppress(OSError):
            if not lock.sealed:
                _dispose(lock.path.parent)


def remove(path: StrPath) -> None:
    """Delete a file or a whole folder, if it is there. Links are not followed."""
    with suppress(FileNotFoundError):
        if stat.S_ISDIR(os.lstat(path).st_mode):
            for name in os.listdir(path):
                remove(os.path.join(path, name))
            os.rmdir(path)
        else:
            os.unlink(path)


def write_at(fd: int, data: bytes | memoryview, offset: int) -> None:
    """Write all of the bytes `data`, which one call need not do."""
    while (done := os.pwrite(fd, data, offset)) < len(data):
        data, offset = data[done:], offset + done


def copy_range(source: int, target: int, start: int, stop: int, shift: int = 0) -> None:
    """Copy a range of one open file to the same place in another, or `shift` bytes further."""
    for at in range(start, stop, _COPIED_BYTES):
        write_at(target, os.pread(source, min(_COPIED_BYTES, stop - at), at), at + shift)


def write_file(path: StrPath, data: bytes | memoryview) -> None:
    """Create or replace a staged file. A repeat that stalls midway leaves the first one whole."""
    try:
        fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
    except FileExistsError:
        write_file(partial := f"{path}.{os.urandom(8).hex()}", data)
        os.rename(partial, path)
        return
    try:
        write_at(fd, data, 0)
    finally:
        os.close(fd)


class StagedOutput(Output):
    """Base of the local formats' outputs.

    A subclass builds a file or folder at `staged`, and its `publish` calls `swap_in`. One that
    stages only some files of a folder calls `merge_in`. One that appends in place calls `seal`
    instead, and then orders its own renames with `flush`.
    """

    target: Path  # absolute, with links resolved
    staged: Path  # not created here; when resuming, it is as the interrupted write left it
    exists: bool  # whether a store is at `target`
    appending: bool  # `append` was asked for, and there is a store to append to
    updating: bool  # it is `appending`, or writes a region
    durable: bool
    originals: Mapping[str | None, Source] = {}  # by column, the stored arrays that are only copied

    def __init__(self, path: StrPath, options: WriteOptions, dry: bool) -> None:
        self.target, self.dry = Path(os.path.realpath(path)), dry
        self._folder = _staging_folder(self.target)
        self.work_dir = self._folder / "work"
        self._resumable = self._folder / "resumable"
        if dry:
            self.staged = self._folder / "new"
            self._inspect(options)
            return
        self._lock = _Lock(self._folder, self.target)
        self._started = False
        try:
            _restore(self._folder, self.target)
            self.start(options)
            _reclaim(self.target.parent)
        except BaseException:
            self.close()
            raise

    @abstractmethod
    def is_store(self, path: Path) -> bool:
        """Whether the existing `path` is of this format, even if damaged: it may be replaced."""

    def begin(self) -> None:
        """Check `options` and set up the state of one write. It may read, but writes nothing."""

    def _inspect(self, options: WriteOptions) -> None:
        self.options = options
        self.exists = self._check_target()
        self.appending = options.append and self.exists
        self.updating = self.appending or options.region is not None
        if self.updating and not self.exists:
            raise FileNotFoundError(errno.ENOENT, "A region needs a store", str(self.target))
        self.durable = self.exists if options.durable is None else options.durable
        self.begin()

    def start(self, options: WriteOptions) -> None:
        """Begin a write. Calling this after `publish` begins another under the same lock."""
        self._lock.sealed = False
        self._inspect(options)
        if not (options.resume and self._can_resume()):
            self.reset()
        self._started = True

    def _check_target(self) -> bool:
        if not os.path.lexists(self.target):
            return False
        if not (self.options.overwrite or self.options.updates or self.adds_member()):
            raise exists_error(self.target)
        if self.target.is_dir() and not os.listdir(self.target):
            return False
        if not self.is_store(self.target):
            raise FileExistsError(
                f"{self.target} exists and is not a store of this format, so it is left alone"
            )
        if not os.access(self.target, os.W_OK):
            raise PermissionError(errno.EACCES, "The store is read-only", str(self.target))
        return True

    def adds_member(self) -> bool:
        """Whether this write adds to a container, which may then exist without `overwrite`."""
        return False

    def resume_key(self) -> str:
        """All that staged rows depend on beside their values."""
        layout = self.options._replace(
            format=None, overwrite=False, durable=None, attrs=None, storage_options=None
        )
        # After a restart, files that were never flushed may be there and hold anything.
        return repr((type(self).__name__, tuple(layout), self.appending, system.boot_id()))

    def _can_resume(self) -> bool:
        if not self._resumable.exists():
            return False
        name, _, key = self._resumable.read_bytes().partition(b"\n")
        if key == self.resume_key().encode():
            self.staged = self._folder / name.decode()
            return True
        message = f"{self.target}: starting over, as the output changed or the machine restarted"
        warn(message)
        return False

    def _clear(self) -> None:
        remove(self._resumable)  # first, so that half-removed work is never picked up
        _restore(self._folder, self.target)
        for name in os.listdir(self._folder):
            if name != "lock":
                remove(self._folder / name)

    def reset(self) -> None:
        self._clear()
        os.mkdir(self.work_dir)
        # A cluster's task may outlive its write, and must then find no other's files by this name.
        self.staged = self._folder / f"new-{os.urandom(8).hex()}"
        if self.options.resume:
            write_file(self._resumable, f"{self.staged.name}\n{self.resume_key()}".encode())

    def flush(self, *paths: StrPath) -> None:
        """If the write is durable, put these files and folders on the device before going on."""
        if self.durable and paths:
            system.flush(paths)

    def seal(self) -> None:
        """Flush all that is staged, and stop offering it to `resume`: it is about to move."""
        if self.durable:
            inside = os.walk(self.staged)
            found = [f"{at}/{name}" for at, folders, files in inside for name in folders + files]
            self.flush(self.staged, *found)
        with _sealing:
            self._lock.sealed = True
        remove(self._resumable)

    def swap_in(self) -> None:
        """Make `staged` the target, in one step."""
        replacing = self._check_target()  # again: other programs do not take the lock
        self.seal()
        if replacing:
            with system.if_supported(errno.EPERM, errno.EACCES):
                os.chmod(self.staged, stat.S_IMODE(os.stat(self.target).st_mode))
        if not (replacing and self.target.is_dir()):
            os.rename(self.staged, self.target)
        elif not system.exchange(self.staged, self.target):
            os.rename(self.target, self._folder / "old")
            os.rename(self.staged, self.target)
        self.flush(self.target.parent)

    def merge_in(self, metadata: Sequence[str]) -> None:
        """Put the staged files in the place of their namesakes in the target, all or none.

        Readers notice the change by the `metadata` among them. A store of few files is swapped for
        one that has links to the others. A larger one has no metadata until the rest has moved.
        """
        if self._link_rest():
            self.swap_in()
        else:
            self.move_in(metadata, hide=True)

    def _link_rest(self) -> bool:
        own = set(journal.files_in(self.staged))
        most = MOST_LINKED + len(own)
        keys = list(itertools.islice(journal.files_in(self.target), most + 1))
        if len(keys) > most or any((self.target / key).is_symlink() for key in keys):
            return False
        if any(key.endswith(".ooc/lock") for key in keys):  # a member's writer is staging in there
            return False
        remove(self._resumable)  # the links would pass for finished work
        linked = []
        try:
            for key in sorted(set(keys) - own):
                os.makedirs((self.staged / key).parent, exist_ok=True)
                os.link(self.target / key, self.staged / key)
                linked.append(key)
        except OSError:  # not every file system has links
            for key in linked:
                os.unlink(self.staged / key)
            return False
        return True

    def move_in(self, metadata: Sequence[str], hide: bool) -> None:
        """Move the staged files one by one. If this is interrupted, the next to open it goes on."""
        self.seal()
        journal.begin_moves(self.staged, self.target, metadata, hide, self.durable)
        journal.replay(self._folder, self.target)

    def close(self) -> None:
        if self.dry or self._lock not in _held:
            return
        try:
            # A write that was refused at the start leaves another's resumable work alone.
            keep = self._resumable.exists() and (not self._started or self.options.resume)
            if not keep:
                self._clear()
        except OSError:
            pass  # it must not hide the write's own outcome; the next writer clears what is left
        finally:
            self._lock.release()
