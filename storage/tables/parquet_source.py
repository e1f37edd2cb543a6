"""Reading a Parquet file in place."""

from __future__ import annotations

import functools
import itertools
import math
import re
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from ooc.errors import CorruptError, Error, FormatError, require
from ooc.storage.protocols import Statistics, TableSource
from ooc.storage.tables import types
from ooc.storage.tables.columns import (
    as_text,
    distinct,
    element_type,
    find_dtype,
    find_row_shape,
    flattened,
    pa,
    size_of,
    text_kind,
    value_type,
)
from ooc.storage.tables.parquet_footer import (
    ColumnChunk,
    RowGroup,
    bounds_of,
    has_checksum,
    read_footer,
)
from ooc.storage.tables.parquet_scan import GroupScan, RowGroups
from ooc.storage.tables.partitions import Key
from ooc.storage.tables.source import BATCH_BYTES, BATCH_ROWS, Scan, TableFile, batch_rows
from ooc.storage.tables.types import json_object
from ooc.storage.tables.words import split
from ooc.warning import warn

pq: Any = require("pyarrow.parquet", "tables")
_UNNAMED = re.compile(r"__index_level_\d+__")
_SIGNS_OF_DAMAGE = (OSError, pa.ArrowException, ValueError, LookupError, TypeError, AttributeError)
_USUAL_PAGE, _LARGEST_PAGE = 1 << 20, 8 << 20  # the metadata does not say
_FIRST_ROWS = 1 << 13  # of text whose length is yet unknown, as a dictionary can hide it
_NUMBERS = {"INT32": "<i4", "INT64": "<i8", "FLOAT": "<f4", "DOUBLE": "<f8"}
_UNITS = {"milli": "ms", "micro": "us", "nano": "ns"}
_STRINGS = (pa.string(), pa.large_string(), pa.string_view())
# Scans share a reader, and so a descriptor, for as long as any of them lasts.
_readers: weakref.WeakValueDictionary[Any, Any] = weakref.WeakValueDictionary()


class _Leaf(NamedTuple):
    """A column as the file stores it."""

    number: int
    physical_type: str
    unit: str | None  # of times


@functools.lru_cache(maxsize=8)
def _metadata(path: str, stamp: Any) -> Any:
    return pq.read_metadata(path)


class ParquetFile(TableFile):
    format = "parquet"

    def __init__(self, path: str, partition: Mapping[str, Key] | None = None) -> None:
        super().__init__(path, partition)
        claimed, groups = read_footer(self.path, path)
        self._starts = [0, *itertools.accumulate(group.rows for group in groups)]
        self.rows, self.group_rows = self._starts[-1], max([0, *(group.rows for group in groups)])
        self._chunks: dict[str, list[ColumnChunk]] = {}
        self._leaves: dict[str, _Leaf] = {}
        self._nulls: dict[str, bool | None] = {}  # None where the footer does not say
        self._groups: dict[str, RowGroups] = {}
        with self._noticing_damage(), pq.ParquetFile(
            self.path, arrow_extensions_enabled=True
        ) as file:  # fmt: skip
            self._read_schema(file.schema_arrow)
            self._read_chunks(file.schema, groups)
        if claimed != self.rows:
            problem = f"its footer counts {claimed} rows, but its row groups hold {self.rows}"
            warn(f"{path}: {problem}, which are read")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_groups": {}}

    def settle(self, names: Sequence[str] | None, known: Mapping[str, np.dtype]) -> TableSource:
        """`known` has the types that were just written, which saves measuring the text."""
        if names is None:  # row numbers that pandas found no name for are not data
            names = [
                name
                for name, field in self.fields.items()
                if not (_UNNAMED.match(name) and pa.types.is_integer(field.type))
            ]
        for name in names:
            with self._noticing_damage():
                if self._physical(name) == "INT96" and self._exceeds_ns(name):
                    self.fields[name] = self.fields[name].with_type(pa.timestamp("us"))
                self._find_type(name, known.get(name))
        return TableSource(self.columns(), self.attrs)

    def _read_schema(self, schema: Any) -> None:
        if len(set(schema.names)) < len(schema.names):
            raise FormatError(f"{self.name} has two columns of one name")
        self.schema = schema
        self.attrs = json_object((schema.metadata or {}).get(types.ATTRS, "{}"))
        self._ranges: dict[str, range] = {}  # pandas stores only the bounds of such an index
        for index in (schema.pandas_metadata or {}).get("index_columns", []):
            if isinstance(index, dict) and index["name"] not in (None, *schema.names):
                rows = range(index["start"], index["stop"], index["step"])
                self._ranges |= {str(index["name"]): rows} if len(rows) == self.rows else {}
        fields = [*schema, *(pa.field(name, pa.int64()) for name in self._ranges)]
        # A file that was made from a CSV often has a first column with no name.
        self.fields = dict(zip(distinct([field.name for field in fields]), fields))
        self.column_attrs = {n: types.as_attrs(f.metadata or {}) for n, f in self.fields.items()}

    def _read_chunks(self, leaves: Any, groups: list[RowGroup]) -> None:
        at = 0
        for name, field in zip(self.fields, self.schema):
            first, at = at, at + _count_leaves(field.type)
            if at - first != 1:
                continue
            leaf, chunks = leaves.column(first), [group.chunks[first] for group in groups]
            for (rows, _), chunk in zip(groups, chunks):
                if rows < 0 or (chunk.values != rows and not leaf.max_repetition_level):
                    raise ValueError(f"{name} has {chunk.values} values for {rows} rows")
            unit = re.search("(milli|micro|nano)seconds", str(leaf.logical_type))
            self._leaves[name] = _Leaf(first, leaf.physical_type, unit and _UNITS[unit[1]])
            self._chunks[name] = chunks
            largest = max([0, *(chunk.nbytes for chunk in chunks)])
            self.weights[name] = 8 + largest // max(self.group_rows, 1)
            counts = {chunk.nulls for chunk in chunks if leaf.max_definition_level}
            self._nulls[name] = any(counts) or (None if None in counts else False)

    def _physical(self, name: str) -> str | None:
        return self._leaves[name].physical_type if name in self._leaves else None

    def _find_type(self, name: str, known: np.dtype | None) -> None:
        declared, label = self.fields[name].type, f"{self.name}::{name}"
        kind, nulls = element_type(declared), self._nulls.get(name, False)
        find_dtype(label, kind, (), False)  # for its refusal, before anything is read
        shape = self.row_shapes[name] = find_row_shape(label, declared, self._all(name))
        if shape:  # the footer counts values, so it shows most lists that are uneven or null
            is_even = sum(c.values for c in self._chunks[name]) == self.rows * math.prod(shape)
            for array in itertools.islice(self._all(name), 1 if is_even else None):
                nulls = flattened(array, shape, label).null_count > 0 or nulls

        def values() -> Iterator[Any]:
            return (flattened(array, shape, label) for array in self._all(name))

        if known is not None and known.kind in "SU":
            dtype = known
        elif declared in _STRINGS:
            dtype = find_dtype(label, kind, self.vocabulary(name), True)
        elif nulls and pa.types.is_integer(kind) and self._is_small(name):
            dtype = np.dtype(float)
        else:
            dtype = find_dtype(label, kind, values(), nulls is not False)
        self.dtypes[name] = dtype
        self.column_attrs[name] |= types.attrs_of(label, kind, dtype, bool(nulls), values())

    def _is_small(self, name: str) -> bool:
        """Whether float64 holds all its integers, as the footer shows."""
        known, *bounds = self._extremes(name) or [np.array(False)]
        return bool(known.all() and np.abs(np.array(bounds, float)).max() < 2**53)

    def _exceeds_ns(self, name: str) -> bool:
        """Spark's and Hive's times reach beyond the years of nanoseconds, where Arrow wraps."""
        if not pa.types.is_timestamp(self.fields[name].type):
            raise FormatError(f"{self.name}::{name} has lists of INT96 times: open other columns")
        times = (array.cast("int64").fill_null(0).to_numpy() for array in self._all(name, "us"))
        return any(np.abs(microseconds).max(initial=0) >= 2**63 // 1000 for microseconds in times)

    def scan(self, column: str, places: int = 1) -> Scan:
        if (rows := self._ranges.get(column)) is not None:
            return functools.partial(_counted, rows)
        if column not in self._groups:
            decode = functools.partial(ParquetFile._decode, weakref.proxy(self), column)
            self._groups[column] = RowGroups(self._starts, decode)
        return GroupScan(self._groups[column], places)

    def scan_bytes(self, column: str) -> int:
        """A page as stored and decompressed, the dictionary, and a batch with its levels."""
        largest = max([0, *(chunk.nbytes for chunk in self._chunks.get(column, ()))])
        page = max(_USUAL_PAGE, min(1024 * self.weights.get(column, 0), _LARGEST_PAGE))
        row_bytes = self._row_bytes(column)
        batch = min(self.group_rows, batch_rows(row_bytes)) * row_bytes
        return 3 * min(largest, page) + 2 * batch + (128 << 10)

    def vocabulary(self, column: str) -> Iterator[Any]:
        for group in range(len(self._starts) - 1):
            if (words := self._dictionary(column, group)) is not None:
                yield words
            else:
                yield from (split(array)[0] for array in self._decode(column, group))

    def _is_coded(self, column: str, group: int) -> bool:
        return self.fields[column].type in _STRINGS and self._chunks[column][group].is_coded

    def _dictionary(self, column: str, group: int) -> Any:
        """All the text of a row group, if one page holds it. Arrow gives that with any row."""
        if self._is_coded(column, group):
            for array in self._decode(column, group, 1):
                return as_text(array.dictionary, "U")
        return None

    def _extremes(self, column: str) -> tuple[np.ndarray, ...] | None:
        kind = self.fields[column].type
        is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind)
        if not (is_number or pa.types.is_temporal(kind)) or self._physical(column) not in _NUMBERS:
            return None
        stored = _NUMBERS[self._leaves[column].physical_type]
        stored = stored.replace("i", "u") if pa.types.is_unsigned_integer(kind) else stored
        known, *bounds = bounds_of(self._chunks[column], np.dtype(stored))
        if unit := self._leaves[column].unit:  # which Arrow may have changed
            letter = "m" if pa.types.is_time(kind) else "M"
            bounds = [bound.astype(f"{letter}8[{unit}]") for bound in bounds]
        return None if pa.types.is_date(kind) and stored != "<i4" else (known, *bounds)

    def may_have_unused_words(self, column: str) -> bool:
        return self.fields[column].type not in _STRINGS

    def bounds(
        self, column: str, test: Callable[[Any], np.ndarray] | None = None
    ) -> tuple[np.ndarray, Statistics] | None:
        chunks, dtype = self._chunks.get(column, []), self.dtypes[column]
        if test is not None:
            known, low, high = np.zeros((3, len(chunks)), bool)
            of_null = test(pa.array([""], pa.large_string()))
            for group, chunk in enumerate(chunks):
                if (words := self._dictionary(column, group)) is not None:
                    found = np.append(test(words), of_null[: chunk.nulls != 0])
                    known[group], low[group], high[group] = True, found.all(), found.any()
            nans = np.zeros(len(chunks), bool)
        elif bounds := self._extremes(column):
            known, (low, high) = bounds[0], (bound.astype(dtype) for bound in bounds[1:])
            # The footer counts no NaN, and a stored time may have NaT's number.
            has_nulls = np.array([chunk.nulls != 0 for chunk in chunks], bool)
            nans = (has_nulls & (dtype.kind in "Mm")) | (dtype.kind == "f")
            known = known & (low == low)
        else:
            return None
        filled = np.diff(self._starts) > 0
        ends = np.array(self._starts[1:])
        return ends[filled], Statistics(known[filled], low[filled], high[filled], nans[filled])

    def checksums(self, column: str) -> list[bool]:
        pages = [chunk.first_page for chunk in self._chunks.get(column, ()) if chunk.values]
        return [has_checksum(self.path, max(page, 0)) for page in pages]

    @contextmanager
    def _noticing_damage(self) -> Iterator[None]:
        """What fails meanwhile is the file's fault, unless the operating system says otherwise."""
        try:
            yield
        except Error:
            raise
        except pa.ArrowNotImplementedError as error:
            raise FormatError(f"{self.name}: {error}") from None
        except MemoryError as error:
            problem = f"a page is damaged, or too large for this machine: {error}"
            raise CorruptError(f"{self.name}: {problem}") from None
        except _SIGNS_OF_DAMAGE as error:
            self.check()  # as replacement explains a failure best
            if getattr(error, "errno", None):
                raise
            raise CorruptError(f"{self.name}: {str(error).strip()}") from None

    def _reader(self, rows: int, coded: bool, unit: str) -> Any:
        """Arrow keeps the length of batches in the reader, so each length has its own."""
        key = self.path, self.stamp, rows, coded, unit
        if (file := _readers.get(key)) is None:
            leaves = self._leaves.items()
            text = [leaf.number for name, leaf in leaves if self.fields[name].type in _STRINGS]
            file = pq.ParquetFile(
                self.path, metadata=_metadata(self.path, self.stamp), buffer_size=64 << 10,
                pre_buffer=False, page_checksum_verification=True, arrow_extensions_enabled=True,
                coerce_int96_timestamp_unit=unit, read_dictionary=text if coded else None,
            )  # fmt: skip
            self.check()
            _readers[key] = file
        return file

    def _row_bytes(self, column: str) -> int:
        values = sum(chunk.values for chunk in self._chunks.get(column, ())) // max(self.rows, 1)
        is_text = text_kind(value_type(element_type(self.fields[column].type)))
        return max(8 * values, self.weights.get(column, 0) if is_text else 8)

    def _all(self, column: str, int96_unit: str | None = None) -> Iterator[Any]:
        for group in range(len(self._starts) - 1):
            yield from self._decode(column, group, int96_unit=int96_unit)

    def _decode(
        self, column: str, group: int, rows: int | None = None, int96_unit: str | None = None
    ) -> Iterator[Any]:
        field, left = self.fields[column], self._starts[group + 1] - self._starts[group]
        if not left:
            return
        coded, measuring = self._is_coded(column, group), column not in self.dtypes
        rows = rows or (BATCH_ROWS if coded else batch_rows(self._row_bytes(column)))
        rows = min(rows, _FIRST_ROWS) if measuring else rows
        is_int96 = self._physical(column) == "INT96"
        with self._noticing_damage():
            file = self._reader(rows, coded, int96_unit or (field.type.unit if is_int96 else "ns"))
            for batch in file.iter_batches(rows, [group], [field.name], use_threads=False):
                array, left = batch.column(field.name), left - len(batch)
                if left < 0:
                    break
                _validate(array, measuring)
                if measuring:
                    self.weights[column] = max(self.weights[column], _weight(array, rows))
                self.check()
                yield array
            if left:
                raise ValueError(f"{column} lacks {left} rows of row group {group}")


def _count_leaves(kind: Any) -> int:
    kind = getattr(kind, "storage_type", kind)
    return sum(_count_leaves(kind.field(at).type) for at in range(kind.num_fields)) or 1


def _weight(array: Any, rows: int) -> int:
    return 0 if pa.types.is_dictionary(array.type) else size_of(array) // rows


def _validate(array: Any, text_too: bool) -> None:
    """Arrow checks neither the positions in a dictionary nor the UTF-8 of what it decodes."""
    if text_too:
        array.validate(full=True)
    elif pa.types.is_dictionary(array.type) and array.null_count < len(array):
        codes = (array.indices.drop_null() if array.null_count else array.indices).to_numpy()
        if codes.view(f"u{codes.itemsize}").max() >= len(array.dictionary):
            raise ValueError("a page refers to a value that its dictionary lacks")


def _counted(rows: range, start: int, stop: int) -> Iterator[Any]:
    for first in range(start, stop, step := BATCH_BYTES // 8):
        part = rows[first : min(first + step, stop)]
        yield pa.array(np.arange(part.start, part.stop, part.step))
