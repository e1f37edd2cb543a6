"""Reading a whole store to find all of its damage."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ooc.errors import CorruptError, Error
from ooc.storage.chunks.grid import cells
from ooc.storage.formats import find_format, open_store
from ooc.storage.protocols import Source, TableSource
from ooc.storage.system import usable_memory
from ooc.storage.tables.partitions import data_set

_STEP_BYTES = 1 << 20


@dataclass
class Report:
    """Counts are of chunks; where a format has none, of pieces of about 1 MiB."""

    checked: int = 0  # read, and right by their checksums
    unchecked: int = 0  # read, but with no checksum that ooc knows of
    damage: list[str] = field(default_factory=list)  # each names the file, and the rows if known


def verify(path: str | os.PathLike[str], member: str | None = None, **options: Any) -> Report:
    """Read everything. Damage is listed; a path that is no store raises, as in `open_store`."""
    report, path = Report(), os.fspath(path)
    for source in (s for at in data_set(path) or [path] for s in _sources(at, member, options)):
        for finding in [source] if isinstance(source, CorruptError) else _audit(source):
            if isinstance(finding, CorruptError):
                report.damage.append(str(finding))
            elif finding:
                report.checked += 1
            else:
                report.unchecked += 1
    report.damage = list(dict.fromkeys(report.damage))
    return report


def _sources(path: str, member: str | None, options: Any) -> list[Source | CorruptError]:
    try:
        store = open_store(path, member, **options)
        return list(store.columns.values()) if isinstance(store, TableSource) else [store]
    except CorruptError as error:  # a table's other columns can still be looked at
        module = find_format(path, options.get("format"), existing=True).load()
        return [error, *(module.salvage(path) if hasattr(module, "salvage") else ())]


def _audit(source: Source) -> Iterator[bool | CorruptError]:
    if source.read_overhead > usable_memory():
        raise Error(f"{source.name} has chunks of {source.chunk_shape}, too large for this machine")
    return source.audit() or _read_through(source)


def _read_through(source: Source) -> Iterator[bool | CorruptError]:
    shape, step = source.shape or (1,), list(source.chunk_shape or (1,))
    if source.flat or step[0] == 1:
        step[0] = max(_STEP_BYTES // max(math.prod(step[1:]) * source.dtype.itemsize, 1), 1)
    for index, box, _ in cells((0,) * len(shape), shape, step):
        out = np.empty([cut.stop for cut in box], source.dtype)
        try:
            source.read_box(tuple(map(math.prod, zip(index, step))), out)
            yield False
        except CorruptError as damage:
            yield damage
