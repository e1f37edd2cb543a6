"""Reading a whole store to find all of its damage."""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ooc.errors import CorruptError
from ooc.storage.bcolz.source import BcolzSource, open_columns
from ooc.storage.formats import open_store
from ooc.storage.protocols import Source, TableSource

_STEP_BYTES = 1 << 20


@dataclass
class Report:
    """Counts are of chunks; where a format has none, of pieces of about 1 MiB."""

    checked: int = 0  # read, and right by their checksums
    unchecked: int = 0  # read, but with no checksum that ooc knows of
    damage: list[str] = field(default_factory=list)  # each names the file, and the rows if known


def verify(path: str | os.PathLike[str], member: str | None = None, **options: Any) -> Report:
    """Read everything. Damage is listed; a path that is no store raises, as in `open_store`."""
    report = Report()
    sources: list[Source | CorruptError]
    try:
        store = open_store(path, member, **options)
        sources = list(store.columns.values()) if isinstance(store, TableSource) else [store]
    except CorruptError as error:  # a table's other columns can still be looked at
        sources = [error, *open_columns(os.fspath(path))]
    for source in sources:
        for finding in [source] if isinstance(source, CorruptError) else _audit(source):
            if isinstance(finding, CorruptError):
                report.damage.append(str(finding))
            elif finding:
                report.checked += 1
            else:
                report.unchecked += 1
    report.damage = list(dict.fromkeys(report.damage))
    return report


def _audit(source: Source) -> Iterator[bool | CorruptError]:
    if isinstance(source, BcolzSource):
        yield from source.audit()
        return
    for part in _column_tiles(source):
        rows, row_shape = part.shape[0] if part.shape else 1, part.shape[1:]
        row_bytes = max(math.prod(row_shape) * part.dtype.itemsize, 1)
        step = part.chunklen if part.chunklen > 1 else max(_STEP_BYTES // row_bytes, 1)
        out = np.empty((min(step, rows), *row_shape), part.dtype)
        for start in range(0, rows if out.size else 0, step):
            stop = min(start + step, rows)
            try:
                part.read(start, stop, out[: stop - start])
                yield False
            except CorruptError as damage:
                yield damage


def _column_tiles(source: Source) -> Iterator[Source]:
    """The source in strips one chunk wide, since chunks of whole rows might not fit in memory."""
    if source.column_chunks is None:
        yield source
        return
    cuts = [
        [slice(at, min(at + step, length)) for at in range(0, length, step)]
        for length, step in zip(source.shape[1:], source.column_chunks)
    ]
    yield from map(source.narrow, itertools.product(*cuts))
