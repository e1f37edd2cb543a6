"""Changes to a store that take several steps, written down first so that they can be finished.

The journal is a JSON file in the staging folder. Whoever next gets the lock calls `replay`.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ooc.errors import Error
from ooc.storage import system

NAME = "journal"


class Patch(NamedTuple):
    """Bytes of a file that change in place."""

    offset: int
    old: bytes
    new: bytes


def _begin(folder: Path, durable: bool, **contents: Any) -> None:
    draft = folder / f"{NAME}-draft"
    draft.write_text(json.dumps({"durable": durable, **contents}))
    system.flush([draft] * durable)
    os.rename(draft, folder / NAME)
    system.flush([folder, folder.parent] * durable)


def begin_moves(staged: Path, target: Path, last: Sequence[str], hide: bool, durable: bool) -> None:
    """Promise to move all files of `staged` into `target`, and the metadata files `last` last.

    With `hide`, the old metadata goes first, so that nobody opens the store half changed.
    """
    stamps = {key: _stamp(target / key) for key in last}
    _begin(staged.parent, durable, staged=staged.name, last=stamps, hide=hide)


def begin_patches(folder: Path, size: int, patches: Sequence[Patch], durable: bool) -> None:
    """Note that a file of `size` bytes is about to grow, and then to be patched."""
    listed = [(offset, old.hex(), new.hex()) for offset, old, new in patches]
    _begin(folder, durable, size=size, patches=listed)


def replay(folder: Path, target: Path) -> None:
    """Bring `target` to the old or the new contents, if a journal says that it may have neither."""
    if not (path := folder / NAME).exists():
        return
    entry = json.loads(path.read_text())
    if "staged" in entry and target.is_dir():
        _move(folder / entry["staged"], target, entry["last"], entry["hide"], entry["durable"])
    elif "patches" in entry and target.is_file():
        patches = [Patch(at, *map(bytes.fromhex, both)) for at, *both in entry["patches"]]
        _mend(target, entry["size"], patches)
    os.unlink(path)
    system.flush([folder] * entry["durable"])


def _stamp(path: Path) -> list[int] | None:
    return [(status := path.stat()).st_size, status.st_mtime_ns] if path.exists() else None


def files_in(folder: Path) -> Iterator[str]:
    """Relative paths at any depth, found only as they are asked for. Links are not followed."""
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from (f"{entry.name}/{inner}" for inner in files_in(Path(entry.path)))
            else:
                yield entry.name


def move_files(staged: Path, target: Path, keys: Sequence[str], durable: bool) -> None:
    folders = {target / folder for key in keys for folder in Path(key).parents}
    for folder in folders:
        os.makedirs(folder, exist_ok=True)
    for key in keys:
        os.rename(staged / key, target / key)
    system.flush([*folders] * durable)


def _move(staged: Path, target: Path, last: dict[str, Any], hide: bool, durable: bool) -> None:
    waiting = [key for key in last if (staged / key).exists()]
    if any(_stamp(target / key) not in (last[key], None) for key in waiting):
        raise Error(
            f"{target} was changed by another program while an interrupted write to it was "
            f"unfinished. The files that it lacks are in {staged}: remove {staged.parent} to go on"
        )
    if hide:
        for key in waiting:
            (target / key).unlink(missing_ok=True)
        system.flush([(target / key).parent for key in waiting] * durable)
    move_files(staged, target, [key for key in files_in(staged) if key not in last], durable)
    move_files(staged, target, waiting, durable)


def _mend(target: Path, size: int, patches: Sequence[Patch]) -> None:
    """Only a loss of power leaves some patches made. Other bytes are another program's doing."""
    with system.descriptor(target, os.O_RDWR) as fd:
        found = b"".join(os.pread(fd, len(patch.old), patch.offset) for patch in patches)
        old, new = b"".join(p.old for p in patches), b"".join(p.new for p in patches)
        if found == new or len(found) != len(old) or not system.try_lock(fd):
            return
        if found == old:
            os.ftruncate(fd, size)
        elif all(byte in both for byte, both in zip(found, zip(old, new))):
            for patch in patches:
                os.pwrite(fd, patch.new, patch.offset)
            os.fsync(fd)
