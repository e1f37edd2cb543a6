"""Stores, as Arrays and Tables."""

from __future__ import annotations

import os
from typing import Any

from ooc.api.faces import face
from ooc.errors import CorruptError
from ooc.meaning.described import stored
from ooc.meaning.patterns import join, matches
from ooc.storage.formats import open_store
from ooc.storage.protocols import Source, TableSource
from ooc.storage.tables.partitions import parts as with_partitions


def from_store(store: Source | TableSource) -> Any:
    return face(stored(store))


def open(
    path: Any,
    member: str | None = None,
    *,
    decode: bool = False,
    decode_times: bool = False,
    stack: bool = False,
    **options: Any,
) -> Any:
    """Open a stored array or table, reading only its metadata.

    `member` names one inside a container. A pattern such as "tas_*.nc" opens every match, joined
    in natural order along axis 0, or with `stack` a new one. `decode` applies the CF conventions'
    packing and missing values, and `decode_times` makes their times datetime64. Other options are
    the format's: see docs/formats.md.
    """
    found = with_partitions(pattern := os.fspath(path), matches(pattern))
    stores = {at: open_store(at, member, **options, **extra) for at, extra in found.items()}
    return face(join(stores, decode, stack, decode_times=decode_times))


def verify(path: Any, member: str | None = None, **options: Any) -> Any:
    """Read a whole store, and raise CorruptError listing any damage.

    The result counts the chunks that were `checked` against a checksum, and those `unchecked`.
    """
    from ooc.storage import verify

    report = verify.verify(path, member, **options)
    if report.damage:
        raise CorruptError("\n".join(report.damage))
    return report
