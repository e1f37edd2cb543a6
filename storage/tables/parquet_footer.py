"""What a Parquet footer says of its row groups.

pyarrow's objects for column chunks abort the process when the footer is damaged, so ooc reads the
footer itself. It is a `FileMetaData` of the format's parquet.thrift, in Thrift's compact protocol.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ooc.errors import CorruptError, FormatError

MAGIC = b"PAR1"
_TRUE, _FALSE, _BYTE, _DOUBLE, _BINARY, _LIST, _SET, _STRUCT = 1, 2, 3, 7, 8, 9, 10, 12
_INTEGERS = (4, 5, 6)
_DICTIONARY_PAGE = 2
_DICTIONARIES, _LEVELS = {2, 8}, {3, 4}  # encodings


class ColumnChunk(NamedTuple):
    values: int
    nbytes: int  # uncompressed
    nulls: int | None  # None if not recorded
    first_page: int  # of data; its offset
    bounds: tuple[bytes, bytes] | None  # the least and greatest value, if they may be numbers
    is_coded: bool  # whether every page of data holds positions in the dictionary


class RowGroup(NamedTuple):
    rows: int
    chunks: list[ColumnChunk]  # one for each leaf of the schema


class _Thrift:
    def __init__(self, data: bytes) -> None:
        self.data, self.at = data, 0

    def byte(self) -> int:
        self.at += 1
        return self.data[self.at - 1]

    def unsigned(self) -> int:
        number = 0
        for shift in range(0, 70, 7):
            number |= ((byte := self.byte()) & 127) << shift
            if byte < 128:
                return number
        raise ValueError("a number has too many digits")

    def value(self, kind: int, depth: int) -> Any:
        """Numbers, lists, up to 8 bytes, and structures as dicts by field number. Else None."""
        if kind in _INTEGERS:
            number = self.unsigned()
            return (number >> 1) ^ -(number & 1)
        if kind == _STRUCT:
            fields, number = {}, 0
            while header := self.byte():
                number = number + (header >> 4) if header >> 4 else self.value(_INTEGERS[0], 0)
                if header & 15 not in (_TRUE, _FALSE):  # which the header holds
                    fields[number] = self.value(header & 15, depth + 1)
            return _chunk(fields) if depth == 2 else fields
        if kind in (_LIST, _SET):
            header = self.byte()
            count = self.unsigned() if header >> 4 == 15 else header >> 4
            if count > len(self.data) - self.at:
                raise ValueError("a list is longer than the footer")
            return [self.value(header & 15, depth) for _ in range(count)]
        if kind not in (_TRUE, _FALSE, _BYTE, _DOUBLE, _BINARY):
            raise ValueError(f"no field has the type {kind}")
        size = self.unsigned() if kind == _BINARY else 8 if kind == _DOUBLE else 1
        self.at += size
        return self.data[self.at - size : self.at] if size <= 8 else None


def _chunk(fields: dict[int, Any]) -> Any:
    """A `ColumnChunk` is cut down at once, as a footer may have a great many."""
    facts = fields.get(3)
    if not (isinstance(facts, dict) and {5, 6, 9} <= facts.keys()):
        return None
    statistics = facts.get(12, {})
    bounds = statistics.get(6), statistics.get(5)
    # Without counts of pages, a plain dictionary cannot be told from plain data.
    counted = {pages[2] for pages in facts.get(13, ()) if pages[1] != _DICTIONARY_PAGE}
    encodings = counted or set(facts.get(2, ())) - _LEVELS
    return ColumnChunk(
        int(facts[5]), int(facts[6]), statistics.get(3), int(facts[9]),
        bounds if set(map(type, bounds)) == {bytes} else None,
        bool(encodings) and encodings <= _DICTIONARIES,
    )  # fmt: skip


def bounds_of(chunks: Sequence[ColumnChunk], stored: np.dtype) -> tuple[np.ndarray, ...]:
    """Which chunks have bounds, and those, as numbers of the column's physical type."""
    sizes, none = [stored.itemsize] * 2, (bytes(stored.itemsize),) * 2
    known = np.array([[*map(len, chunk.bounds or ())] == sizes for chunk in chunks], bool)
    pairs = (chunk.bounds if has and chunk.bounds else none for chunk, has in zip(chunks, known))
    data = b"".join(map(b"".join, pairs))
    low, high = np.frombuffer(data, stored).reshape(-1, 2).T
    return known & (low <= high), low, high  # some writers let NaN in


def has_checksum(path: str, page: int) -> bool:
    """Whether the `PageHeader` at this offset holds a CRC, as its fourth field."""
    with open(path, "rb") as file:
        file.seek(page)
        header = _Thrift(file.read(32))
    with suppress(IndexError, ValueError):
        for _ in range(3):
            header.value(header.byte() & 15, 0)
        return header.byte() >> 4 == 1
    return False


def read_footer(path: str, name: str) -> tuple[int, list[RowGroup]]:
    """The number of rows that the file claims, and its row groups."""
    with open(path, "rb") as file:
        head, size = file.read(4), file.seek(0, os.SEEK_END)
        file.seek(max(0, size - 8))
        length, tail = int.from_bytes(file.read(4), "little"), file.read(4)
        if head == tail == b"PARE":
            raise FormatError(f"{name} is encrypted")
        if not MAGIC.startswith(head) and tail != MAGIC:
            raise FormatError(f"{name} is not a Parquet file")
        if tail != MAGIC or length > size - 12:
            raise CorruptError(f"{name} is cut short, or its end is damaged")
        file.seek(size - 8 - length)
        data = file.read(length)
    try:
        fields = _Thrift(data).value(_STRUCT, 0)
        groups = [RowGroup(int(group[3]), list(group[1])) for group in fields[4]]
        if not all(type(chunk) is ColumnChunk for group in groups for chunk in group.chunks):
            raise ValueError("a column chunk is not described")
        return int(fields[3]), groups
    except (LookupError, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise CorruptError(f"{name}: the footer is damaged ({error!r})") from None
