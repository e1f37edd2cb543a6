"""Reading a Parquet file."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ooc.errors import CorruptError, FormatError, require
from ooc.storage.protocols import TableSource
from ooc.storage.tables import types
from ooc.storage.tables.columns import distinct, find_dtype, pa, text_kind, value_type
from ooc.storage.tables.parquet_footer import ColumnChunk, RowGroup, has_checksum, read_footer
from ooc.storage.tables.partitions import Key
from ooc.storage.tables.unpacking import TableFile
from ooc.warning import warn

pq: Any = require("pyarrow.parquet", "tables")
ATTRS = b"PANDAS_ATTRS"  # where pandas keeps `DataFrame.attrs`
COLUMN_ATTRS = b"ooc_attrs"  # as JSON, since a field's metadata holds only text
RESERVED = (b"ARROW:", b"PARQUET:")  # keys of a field's metadata that are not attributes
_UNNAMED = re.compile(r"__index_level_\d+__")
_STEP_BYTES = 512 << 10
_SIGNS_OF_DAMAGE = (OSError, pa.ArrowException, ValueError, LookupError, TypeError, AttributeError)
_LARGEST_PAGE = 8 << 20  # the metadata does not say; the usual writers stop at 1 MiB


def _json_object(text: bytes | str) -> dict[str, Any]:
    if not isinstance(found := json.loads(text) or {}, dict):
        raise ValueError(f"attributes are {found!r}, not an object")
    return found


class ParquetFile(TableFile):
    format = "parquet"

    def __init__(self, path: str, partition: Mapping[str, Key] | None = None) -> None:
        super().__init__(path, partition)
        claimed, groups = read_footer(self.path, path)
        self._group_rows = [group.rows for group in groups]
        self.rows, self.dtypes = sum(self._group_rows), {}
        self._steps: dict[str, int] = {}
        self._nulls: dict[str, bool | None] = {}  # None where the footer does not say
        self._int96 = set[str]()
        self._pages: dict[str, list[int]] = {}  # the first of each row group
        with self._opened() as file:
            self._read_schema(file.schema_arrow)
            self._read_chunks(file.schema, groups)
            self.overhead += 2 * file.metadata.serialized_size
        if claimed != self.rows:
            problem = f"its footer counts {claimed} rows, but its row groups hold {self.rows}"
            warn(f"{path}: {problem}, which are read")

    def settle(self, names: Sequence[str] | None, known: Mapping[str, np.dtype]) -> TableSource:
        """`known` has the types that were just written, which saves measuring the text."""
        if names is None:  # row numbers that pandas found no name for are not data
            names = [
                name
                for name, field in self.fields.items()
                if not (_UNNAMED.match(name) and pa.types.is_integer(field.type))
            ]
        for name in names:
            if name in self._int96 and self._exceeds_ns(name):
                self.fields[name] = self.fields[name].with_type(pa.timestamp("us"))
            with self._noticing_damage():
                self._find_type(name, known.get(name))
        return TableSource(self.columns(), self.attrs)

    def _read_schema(self, schema: Any) -> None:
        if len(set(schema.names)) < len(schema.names):
            raise FormatError(f"{self.name} has two columns of one name")
        self.schema = schema
        self.attrs = _json_object((schema.metadata or {}).get(ATTRS, "{}"))
        self._ranges: dict[str, range] = {}  # pandas stores only the bounds of such an index
        for index in (schema.pandas_metadata or {}).get("index_columns", []):
            if isinstance(index, dict) and index["name"] not in (None, *schema.names):
                rows = range(index["start"], index["stop"], index["step"])
                self._ranges |= {str(index["name"]): rows} if len(rows) == self.rows else {}
        fields = [*schema, *(pa.field(name, pa.int64()) for name in self._ranges)]
        # A file that was made from a CSV often has a first column with no name.
        self._shown = dict(zip(names := [f.name for f in fields], distinct(names)))
        self.fields = dict(zip(self._shown.values(), fields))
        self.column_attrs = {name: as_attrs(f.metadata or {}) for name, f in self.fields.items()}

    def _read_chunks(self, leaves: Any, groups: list[RowGroup]) -> None:
        largest = 0
        for at, leaf in enumerate(leaves):
            if leaf.path != leaf.name:  # part of a nested column
                continue
            name = self._shown[leaf.name]
            self._int96.update([name] * (leaf.physical_type == "INT96"))
            chunks: list[ColumnChunk] = [group.chunks[at] for group in groups]
            for rows, chunk in zip(self._group_rows, chunks):
                if rows < 0 or (chunk.values != rows and not leaf.max_repetition_level):
                    raise ValueError(f"{name} has {chunk.values} values for {rows} rows")
                step = max(_STEP_BYTES * max(rows, 1) // max(chunk.nbytes, 1), 1)
                self._steps[name] = min(self._steps.get(name, 1 << 13), step)
                largest = max(largest, chunk.nbytes)
            self._pages[name] = [chunk.first_page for chunk in chunks if chunk.values]
            counts = {chunk.nulls for chunk in chunks if leaf.max_definition_level}
            self._nulls[name] = any(counts) or (None if None in counts else False)
        # A page as stored, decompressed and the dictionary, then a batch in several forms.
        self.overhead = 3 * min(largest, _LARGEST_PAGE) + (4 << 20)

    def _find_type(self, name: str, known: np.dtype | None) -> None:
        kind, label = self.fields[name].type, f"{self.name}::{name}"
        nulls = self._nulls.get(name, False)
        if known is None or known.kind not in "SU":
            known = find_dtype(label, kind, self._arrays(name), nulls is not False)
        self.dtypes[name] = known
        widened = known.kind == "f" and not pa.types.is_floating(value_type(kind))
        attrs = types.type_attrs(kind, known, bool(nulls) or widened)
        if known.kind == "S" and types.WIDTH not in attrs:
            lengths = types.padded_lengths(self._arrays(name))
            if len(lengths) == 1:
                attrs[types.WIDTH] = lengths.pop()
            elif lengths:
                problem = "NumPy drops the zero bytes that end some of its values"
                warn(f"{label}: {problem}; only a copy to Parquet keeps them")
        self.column_attrs[name] |= attrs

    def checksums(self, column: str) -> list[bool]:
        return [has_checksum(self.path, max(page, 0)) for page in self._pages.get(column, ())]

    def _exceeds_ns(self, name: str) -> bool:
        """Spark's and Hive's times reach beyond the years of nanoseconds, where Arrow wraps."""
        times = (array.cast("int64").fill_null(0).to_numpy() for array in self._arrays(name, "us"))
        return any(np.abs(microseconds).max(initial=0) >= 2**63 // 1000 for microseconds in times)

    @contextmanager
    def _opened(self, unit: str = "ns") -> Iterator[Any]:
        with self._noticing_damage(), pq.ParquetFile(
            self.path, buffer_size=64 << 10, pre_buffer=False, page_checksum_verification=True,
            coerce_int96_timestamp_unit=unit, arrow_extensions_enabled=True,
        ) as file:  # fmt: skip
            yield file

    @contextmanager
    def _noticing_damage(self) -> Iterator[None]:
        """What fails meanwhile is the file's fault, unless the operating system says otherwise."""
        try:
            yield
        except pa.ArrowNotImplementedError as error:
            raise FormatError(f"{self.name}: {error}") from None
        except MemoryError as error:
            problem = f"a page is damaged, or too large for this machine: {error}"
            raise CorruptError(f"{self.name}: {problem}") from None
        except _SIGNS_OF_DAMAGE as error:
            if getattr(error, "errno", None):
                raise
            raise CorruptError(f"{self.name}: {str(error).strip()}") from None

    def batches(self, column: str) -> Iterator[dict[str, Any]]:
        return ({column: array} for array in self._arrays(column))

    def _arrays(self, column: str, int96_unit: str | None = None) -> Iterator[Any]:
        if (rows := self._ranges.get(column)) is not None:
            for start in range(0, len(rows), step := _STEP_BYTES // 8):
                part = rows[start : start + step]
                yield pa.array(np.arange(part.start, part.stop, part.step))
            return
        step, dtype = self._steps.get(column, 1), self.dtypes.get(column)
        if dtype is not None:  # a dictionary can hide how long the values are
            step = min(step, max(_STEP_BYTES // dtype.itemsize, 1))
        stored, kind = self.fields[column].name, self.fields[column].type
        with self._opened(int96_unit or getattr(kind, "unit", "ns")) as file:
            for group, left in enumerate(self._group_rows):  # a reader of all keeps what it read
                for batch in file.iter_batches(step, [group], [stored], use_threads=False):
                    array = batch.column(stored)
                    if pa.types.is_dictionary(array.type):
                        array = array.dictionary_decode()
                    if text_kind(array.type) == "U":
                        array.validate(full=True)
                    if array.null_count and dtype is not None and dtype.kind in "biu":
                        raise ValueError(f"{column} has nulls, which the footer denies")
                    left -= len(array)
                    yield array
                if left:
                    raise ValueError(f"{column} lacks {left} rows of row group {group}")


def as_attrs(metadata: dict[bytes, bytes]) -> dict[str, Any]:
    return _json_object(metadata.get(COLUMN_ATTRS, "{}")) | {
        key.decode(errors="replace"): value.decode(errors="replace")
        for key, value in metadata.items()
        if not key.startswith((COLUMN_ATTRS, *RESERVED))
    }
