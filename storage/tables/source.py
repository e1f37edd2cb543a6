"""Tables that give Arrow's arrays, and their columns as sources."""

from __future__ import annotations

import copy
import hashlib
import math
import os
import pickle
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, Self

import numpy as np

from ooc.errors import CorruptError, Error, FormatError
from ooc.storage.containers import file_stamp
from ooc.storage.protocols import Source, Statistics, TextFunction, TextSource, check_destination
from ooc.storage.tables.columns import flattened, pa, to_numpy, to_unicode
from ooc.storage.tables.partitions import Constant, Key
from ooc.storage.tables.words import PIECE_BYTES, Words, applied, clipped, split

Scan = Callable[[int, int], Iterator[Any]]  # from a range of rows to the arrays that make it up
BATCH_BYTES, BATCH_ROWS = 512 << 10, 1 << 16  # the most that is decoded at once
_PADDED_BYTES, _PADDED_FACTOR = 256, 16


def batch_rows(row_bytes: float) -> int:
    """A power of two, so that chunks, batches and steps line up."""
    return 1 << int(min(max(BATCH_BYTES // max(row_bytes, 1), 1), BATCH_ROWS)).bit_length() - 1


class ArrowTable(ABC):
    format: str
    rows: int
    schema: Any = None  # Arrow's, if the table declares one
    group_rows = 0  # of the largest part that can only be decoded from its start

    def __init__(self, name: str) -> None:
        self.name = name
        self.dtypes: dict[str, np.dtype] = {}
        self.row_shapes: dict[str, tuple[int, ...]] = {}  # of the columns that hold lists
        self.weights: dict[str, int] = {}  # the bytes in a row of text, as Arrow holds it
        self.fields: dict[str, Any] = {}  # of `schema`, by the names that the columns get
        self.column_attrs: dict[str, dict[str, Any]] = {}

    @abstractmethod
    def scan(self, column: str, places: int = 1) -> Scan:
        """For one thread. It goes on cheaply from where any of its last `places` ranges ended."""

    @abstractmethod
    def fingerprint(self) -> str: ...

    def scan_bytes(self, column: str) -> int:
        """What a scan holds for each place."""
        return 0

    def vocabulary(self, column: str) -> Iterator[Any]:
        """Arrays that hold every value of a text column, and perhaps others."""
        return (split(array)[0] for array in self.scan(column)(0, self.rows))

    def may_have_unused_words(self, column: str) -> bool:
        """Whether its dictionaries can hold text that no row has, and that is too long."""
        return True

    def bounds(
        self, column: str, test: Callable[[Any], np.ndarray] | None = None
    ) -> tuple[np.ndarray, Statistics] | None:
        """Where each row group ends, and the bounds of its values, or of a `test` of its words."""
        return None

    def columns(self) -> dict[str, Source]:
        def is_text(name: str) -> bool:
            return self.dtypes[name].kind == "U" and not self.row_shapes.get(name)

        return {n: (TextColumn if is_text(n) else ArrowColumn)(self, n) for n in self.dtypes}

    def checksums(self, column: str) -> list[bool]:
        """For each stored part of a column, whether it has any."""
        return [False]

    def check(self) -> None:  # noqa: B027
        """Raise if the rows are no longer to be had."""


class TableFile(ArrowTable):
    def __init__(self, path: str, partition: Mapping[str, Key] | None = None) -> None:
        super().__init__(path)
        self.path = os.path.realpath(path)
        self._partition, self._chosen = dict(partition or {}), list[str]()
        self.stamp = file_stamp(self.path)

    def fingerprint(self) -> str:
        return repr(self.stamp and self.stamp[1:])

    def choose(self, member: str | None, columns: Any, stored: Collection[str]) -> list[str] | None:
        """The stored columns that are asked for, if any are named. Those go before a folder's."""
        names = columns if member is None else member
        if names is None:
            return None
        self._chosen = list(dict.fromkeys([names] if isinstance(names, str) else names))
        self._partition = {k: key for k, key in self._partition.items() if k not in stored}
        if unknown := [n for n in self._chosen if n not in stored and n not in self._partition]:
            known = ", ".join([*stored, *self._partition])
            raise KeyError(f"{self.name} has no column {unknown[0]!r}; it has {known}")
        self._partition = {k: key for k, key in self._partition.items() if k in self._chosen}
        return [name for name in self._chosen if name in stored]

    def columns(self) -> dict[str, Source]:
        found = super().columns()
        for name, key in self._partition.items():
            found.setdefault(name, Constant(f"{self.name}::{name}", key, self.rows))
        return {name: found[name] for name in self._chosen or found}

    def check(self) -> None:
        if file_stamp(self.path) != self.stamp:
            raise Error(f"{self.name} was replaced or removed since it was opened, or is not here")


class ArrowColumn(Source):
    def __init__(self, table: ArrowTable, column: str) -> None:
        self.table, self.column = table, column
        self.name, self.attrs = f"{table.name}::{column}", dict(table.column_attrs[column])
        self.shape = (table.rows, *table.row_shapes.get(column, ()))
        self.dtype = table.dtypes[column]
        self.kept_bytes = table.scan_bytes(column)
        self._scan: Scan | None = None
        row_bytes = math.prod(self.shape[1:]) * max(self.dtype.itemsize, 8)
        self._cut(batch_rows(row_bytes), 4 * row_bytes)

    def _cut(self, chunklen: int, row_overhead: int) -> None:
        table = self.table
        self.chunklen = min(chunklen, table.group_rows or chunklen)
        self.band = max(self.chunklen, min(table.group_rows, table.rows // 4))
        self.read_overhead = min(self.chunklen, table.rows) * row_overhead

    def for_thread(self, places: int) -> Self:
        own = copy.copy(self)
        own._scan = self.table.scan(self.column, places)
        return own

    def arrays(self, start: int, stop: int) -> Iterator[Any]:
        """The rows as the table has them: there a null differs from NaN and from empty text."""
        return (self._scan or self.table.scan(self.column))(start, stop)

    def read(self, start: int, stop: int, out: np.ndarray) -> None:
        check_destination(out, (stop - start) * math.prod(self.shape[1:]) * self.dtype.itemsize)
        flat, at = out.reshape(-1), 0
        for array in self.arrays(start, stop):
            for first in range(0, len(array), self.chunklen):
                values = flattened(array.slice(first, self.chunklen), self.shape[1:], self.name)
                if values.null_count and self.dtype.kind in "biu":
                    raise CorruptError(f"{self.name} has nulls, which its metadata denies")
                is_plain = pa.types.is_integer(values.type) and not values.null_count
                flat[at : at + len(values)] = (
                    values.to_numpy() if is_plain else to_numpy(values, self.dtype)
                )
                at += len(values)

    def bounds(self) -> Statistics | None:
        return self._by_chunk(self.table.bounds(self.column))

    def _by_chunk(self, found: tuple[np.ndarray, Statistics] | None) -> Statistics | None:
        """A chunk has the bounds of all the row groups that it touches."""
        if found is None or not self.shape[0]:
            return None
        ends, (known, low, high, nans) = found
        edges = np.append(np.arange(0, self.shape[0], self.chunklen), self.shape[0])
        begins, lasts = (ends.searchsorted(rows, "right") for rows in (edges[:-1], edges[1:] - 1))

        def over_groups(combine: np.ufunc, values: np.ndarray) -> np.ndarray:
            return combine(combine.reduceat(values, begins), values[lasts])

        combines = np.logical_and, np.fmin, np.fmax, np.maximum
        return Statistics(*map(over_groups, combines, (known, low, high, nans)))

    def audit(self) -> Iterator[bool | CorruptError]:
        try:
            if sum(map(len, self.arrays(0, self.shape[0]))):
                yield from self.table.checksums(self.column)
        except CorruptError as damage:
            yield damage

    def check(self) -> None:
        self.table.check()

    def fingerprint(self) -> str:
        return repr((self.column, self.dtype, self.table.fingerprint()))

    def describe(self) -> dict[str, Any]:
        return {"format": self.table.format}


class TextColumn(ArrowColumn, TextSource):
    """Text after some `functions`, or its codes among `words`.

    These are worked out once for each word of a dictionary, and else for each value at about its
    own length.
    """

    def __init__(self, table: ArrowTable, column: str) -> None:
        super().__init__(table, column)
        self.functions: tuple[TextFunction, ...] = ()
        self.words: Words | None = None
        self._weight = table.weights[column]
        self._last: tuple[Any, np.ndarray] | None = None
        self.kept_bytes += min(self.kept_bytes, PIECE_BYTES)
        self._give(self.dtype)

    def _give(self, dtype: np.dtype) -> None:
        self.dtype, weight = dtype, self._weight
        self.is_padded = dtype.itemsize > max(_PADDED_BYTES, _PADDED_FACTOR * weight)
        self._cut(batch_rows(max(dtype.itemsize, weight) // 2), 3 * (dtype.itemsize + weight) + 32)
        self.read_overhead += 4 * min(PIECE_BYTES, self.read_overhead) * bool(self.functions)

    @property
    def is_as_stored(self) -> bool:
        return not self.functions and self.words is None

    def mapped(self, function: TextFunction) -> Source:
        new = copy.copy(self)
        new.functions = (*self.functions, function)
        new._give(function.dtype)
        return new

    def codes(self, words: Words) -> Source:
        new = copy.copy(self)
        new.words = words
        new._give(np.dtype(np.int32))
        if (rows := 1 << (len(words) // 4).bit_length()) > new.chunklen:
            new.read_overhead = new.read_overhead // new.chunklen * rows
            new.chunklen, new.band = rows, max(rows, new.band)
        new.read_overhead += words.nbytes + 48 * len(words)  # Arrow's hash table
        return new

    def vocabulary(self) -> Iterator[Any]:
        return map(self._applied, self.table.vocabulary(self.column))

    def _applied(self, words: Any) -> Any:
        if self.table.may_have_unused_words(self.column):
            words = clipped(words, self.table.dtypes[self.column].itemsize // 4)
        return applied(words, self.functions)

    def _converted(self, words: Any) -> np.ndarray:
        try:
            values = self._applied(words)
            if self.words is not None:
                return self.words.codes(values)
            if self.dtype.kind == "U":
                return to_unicode(values, self.dtype.itemsize // 4)
            return values
        except ValueError:
            raise FormatError(f"{self.name} holds text that its dictionaries lack") from None

    def _remembered(self, words: Any) -> np.ndarray:
        """The batches of a row group all bring its dictionary. One thread's copy keeps the last."""
        if self._last and self._last[0].equals(words):
            return self._last[1]
        values = self._converted(words)
        if self._scan and words.nbytes + values.nbytes <= PIECE_BYTES:
            self._last = words, values
        return values

    def _fill(self, arrays: Iterator[Any], out: np.ndarray) -> None:
        pieces = list(map(split, arrays))
        values = self._remembered(pa.concat_arrays([words for words, _ in pieces]))
        for words, numbers in pieces:
            if numbers is None:
                out[: len(words)] = values[: len(words)]
            else:
                values.take(numbers, 0, out[: len(numbers)], "clip")
            values, out = values[len(words) :], out[len(words if numbers is None else numbers) :]

    def read(self, start: int, stop: int, out: np.ndarray) -> None:
        check_destination(out, (stop - start) * self.dtype.itemsize)
        scan = self._scan or self.table.scan(self.column)
        for first in range(start, stop, self.chunklen):
            end = min(first + self.chunklen, stop)
            self._fill(scan(first, end), out[first - start : end - start])

    def take(self, rows: np.ndarray, out: np.ndarray) -> None:
        scan, span, at = self._scan or self.table.scan(self.column), batch_rows(self._weight), 0

        def picked(wanted: np.ndarray) -> Iterator[Any]:
            first = int(wanted[0])
            for array in scan(first, int(wanted[-1]) + 1):
                low, high = wanted.searchsorted([first, first + len(array)])
                is_coded = pa.types.is_dictionary(array.type)
                yield (array if is_coded else split(array)[0]).take(wanted[low:high] - first)
                first += len(array)

        while at < len(rows):
            end = min(at + self.chunklen, int(rows.searchsorted(rows[at] + span)))
            self._fill(picked(rows[at:end]), out[at:end])
            at = end

    def bounds(self) -> Statistics | None:
        if self.dtype.kind != "b":
            return None
        return self._by_chunk(self.table.bounds(self.column, self._converted))

    def fingerprint(self) -> str:
        recipe = pickle.dumps((self.functions, self.words and self.words.array))
        return super().fingerprint() + hashlib.sha256(recipe).hexdigest()


def original_of(source: Source | None) -> ArrowColumn | None:
    """The column, if the source gives it as it is stored."""
    is_column = isinstance(source, ArrowColumn) and getattr(source, "is_as_stored", True)
    return source if is_column else None  # type: ignore[return-value]
