"""Parquet files."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ooc.errors import CorruptError, FormatError, require
from ooc.storage.protocols import TableSource, WriteOptions
from ooc.storage.tables.columns import find_dtype, pa
from ooc.storage.tables.spool import SpooledOutput, TableFile

pq: Any = require("pyarrow.parquet", "tables")
_ATTRS = b"PANDAS_ATTRS"  # where pandas keeps `DataFrame.attrs`
_COLUMN_ATTRS = b"ooc_attrs"  # as JSON, since a field's metadata holds only text
_CODECS = {codec: codec for codec in ("lz4", "zstd", "snappy", "gzip", "brotli", "none")}
_CODECS["zlib"] = "gzip"
_UNNAMED = re.compile(r"__index_level_\d+__")
_STEP_BYTES = 512 << 10
_LARGEST_PAGE = 8 << 20  # the metadata does not say; the usual writers stop at 1 MiB


def _has_magic(path: str | Path) -> bool:
    with open(path, "rb") as file:
        return b"PAR1".startswith(file.read(4))


class _ParquetFile(TableFile):
    format = "parquet"

    def __init__(
        self, path: str, names: Sequence[str] | None, known: dict[str, np.dtype] | None = None
    ) -> None:
        super().__init__(path)
        with self._opened() as file:
            schema, footer = file.schema_arrow, file.metadata
            self.attrs = json.loads((schema.metadata or {}).get(_ATTRS, "{}"))
        self._metadata = {field.name: field.metadata or {} for field in schema}
        if len(set(schema.names)) < len(schema.names):
            raise FormatError(f"{path} has two columns of one name")
        indexes = (schema.pandas_metadata or {}).get("index_columns", [])
        self._ranges = {  # pandas stores an evenly spaced index as its bounds alone
            str(index["name"]): range(index["start"], index["stop"], index["step"])
            for index in indexes
            if isinstance(index, dict) and index["name"] not in (None, *schema.names)
        }
        self._ranges = {k: rows for k, rows in self._ranges.items() if len(rows) == footer.num_rows}
        kinds = dict(zip(schema.names, schema.types)) | dict.fromkeys(self._ranges, pa.int64())
        if names is None:  # row numbers that pandas found no name for are not data
            names = [n for n in kinds if not (_UNNAMED.match(n) and pa.types.is_integer(kinds[n]))]
        if unknown := [name for name in names if name not in kinds]:
            raise KeyError(f"{path} has no column {unknown[0]!r}; it has {', '.join(kinds)}")
        self.rows, self._steps, nulls, largest = footer.num_rows, dict[str, int](), set(), 0
        for group in map(footer.row_group, range(footer.num_row_groups)):
            for chunk in map(group.column, range(group.num_columns)):
                name, facts, size = (
                    chunk.path_in_schema,
                    chunk.statistics,
                    chunk.total_uncompressed_size,
                )
                if facts is None or not facts.has_null_count or facts.null_count:
                    nulls.add(name)
                step = max(_STEP_BYTES * max(group.num_rows, 1) // max(size, 1), 1)
                self._steps[name] = min(self._steps.get(name, 1 << 13), step)
                largest = max(largest, size)
        # A page as stored, decompressed and the dictionary, then a batch in several forms.
        self.overhead = 3 * min(largest, _LARGEST_PAGE) + 2 * footer.serialized_size + (4 << 20)
        self.dtypes = {}
        # Spark's and Hive's times reach beyond the years of nanoseconds, where Arrow wraps around.
        self._far = {leaf.path for leaf in footer.schema if leaf.physical_type == "INT96"}
        self._far = {name for name in self._far.intersection(names) if self._exceeds_ns(name)}
        kinds |= dict.fromkeys(self._far, pa.timestamp("us"))
        for name in names:
            kind, arrays = kinds[name], (batch[name] for batch in self.batches(name))
            if known and known[name].kind in "SU":
                self.dtypes[name] = known[name]
            else:
                self.dtypes[name] = find_dtype(f"{path}::{name}", kind, arrays, name in nulls)

    def attrs_of(self, column: str) -> dict[str, Any]:
        metadata = self._metadata.get(column, {})
        return json.loads(metadata.get(_COLUMN_ATTRS, "{}")) | {
            key.decode(errors="replace"): value.decode(errors="replace")
            for key, value in metadata.items()
            if not key.startswith((_COLUMN_ATTRS, b"ARROW:", b"PARQUET:"))
        }

    def _exceeds_ns(self, name: str) -> bool:
        times = (batch[name].cast("int64").fill_null(0).to_numpy() for batch in self.batches(name))
        return any(np.abs(microseconds).max(initial=0) >= 2**63 // 1000 for microseconds in times)

    @contextmanager
    def _opened(self, unit: str = "ns") -> Iterator[Any]:
        if not _has_magic(self.path):
            raise FormatError(f"{self.name} is not a Parquet file")
        settings = {
            "buffer_size": 64 << 10,
            "pre_buffer": False,
            "coerce_int96_timestamp_unit": unit,
        }
        try:
            with pq.ParquetFile(self.path, page_checksum_verification=True, **settings) as file:
                yield file
        except (OSError, pa.ArrowInvalid) as error:
            if getattr(error, "errno", None):
                raise
            raise CorruptError(f"{self.name}: {error}") from None

    def batches(self, column: str) -> Iterator[dict[str, Any]]:
        if (rows := self._ranges.get(column)) is not None:
            for start in range(0, len(rows), step := _STEP_BYTES // 8):
                part = rows[start : start + step]
                yield {column: pa.array(np.arange(part.start, part.stop, part.step))}
            return
        step = self._steps.get(column, 1)
        if column in self.dtypes:  # a dictionary can hide how long the values are
            step = min(step, max(_STEP_BYTES // self.dtypes[column].itemsize, 1))
        with self._opened("us" if column in self._far else "ns") as file:
            for group in range(file.num_row_groups):  # one reader of all keeps what it has read
                for batch in file.iter_batches(step, [group], [column], use_threads=False):
                    yield {column: batch.column(column)}


def open_store(
    path: str, member: str | None = None, *, columns: Sequence[str] | None = None
) -> TableSource:
    if Path(path).is_dir():
        raise FormatError(f"{path} is a folder: open its Parquet files one by one, or as a glob")
    file = _ParquetFile(path, columns if member is None else [member])
    return TableSource(file.columns(), file.attrs)


class ParquetOutput(SpooledOutput):
    format, kinds = "Parquet", "biufSUMm"

    def is_store(self, path: Path) -> bool:
        return path.is_file() and _has_magic(path)

    def begin(self) -> None:
        super().begin()
        if self.options.codec not in (None, *_CODECS):
            raise ValueError(f"unknown codec for Parquet: choose from {', '.join(_CODECS)}")
        self._codec = _CODECS[self.options.codec or "lz4"]

    def encode(self) -> None:
        options = self.options
        groups = self.batches(8 * options.chunk_bytes, options.chunklen)
        first = next(groups)
        fields = [
            field.with_metadata({_COLUMN_ATTRS: json.dumps(attrs)} if attrs else {})
            for field, attrs in zip(first.schema, map(options.attrs_of, first.column_names))
        ]
        schema = pa.schema(fields, {_ATTRS: json.dumps(options.attrs or {})})
        level = options.level if self._codec not in ("snappy", "none") else None
        settings = {"compression": self._codec, "compression_level": level}
        with pq.ParquetWriter(self.staged, schema, write_page_checksum=True, **settings) as writer:
            writer.write_table(first, max(len(first), 1))
            del first
            for group in groups:
                writer.write_table(group, len(group))

    def reopen(self) -> TableSource:
        file = _ParquetFile(str(self.target), list(self.dtypes), self.dtypes)
        return TableSource(file.columns(), file.attrs)


def create_output(path: str, options: WriteOptions) -> ParquetOutput:
    return ParquetOutput(path, options)
