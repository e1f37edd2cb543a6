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
_CODECS = {codec: codec for codec in ("lz4", "zstd", "snappy", "gzip", "brotli", "none")}
_CODECS["zlib"] = "gzip"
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
        if len(set(schema.names)) < len(schema.names):
            raise FormatError(f"{path} has two columns of one name")
        if names is None:  # an index that pandas found no name for is not data
            names = [name for name in schema.names if not re.match(r"__index_level_\d+__", name)]
        if unknown := [name for name in names if name not in schema.names]:
            raise KeyError(f"{path} has no column {unknown[0]!r}; it has {', '.join(schema.names)}")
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
        for name in names:
            kind, arrays = schema.field(name).type, (batch[name] for batch in self.batches(name))
            if known and known[name].kind in "SU":
                self.dtypes[name] = known[name]
            else:
                self.dtypes[name] = find_dtype(f"{path}::{name}", kind, arrays, name in nulls)

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        if not _has_magic(self.path):
            raise FormatError(f"{self.name} is not a Parquet file")
        settings = {"buffer_size": 64 << 10, "pre_buffer": False}
        try:
            with pq.ParquetFile(self.path, page_checksum_verification=True, **settings) as file:
                yield file
        except (OSError, pa.ArrowInvalid) as error:
            if getattr(error, "errno", None):
                raise
            raise CorruptError(f"{self.name}: {error}") from None

    def batches(self, column: str) -> Iterator[dict[str, Any]]:
        step = self._steps.get(column, 1)
        if column in self.dtypes:  # a dictionary can hide how long the values are
            step = min(step, max(_STEP_BYTES // self.dtypes[column].itemsize, 1))
        with self._opened() as file:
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
        schema = first.schema.with_metadata({_ATTRS: json.dumps(options.attrs or {})})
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
