"""Parquet files."""

from __future__ import annotations

import json
import math
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ooc.errors import FormatError
from ooc.storage.formats import warn_ignored
from ooc.storage.protocols import TableSource
from ooc.storage.tables import types
from ooc.storage.tables.columns import pa
from ooc.storage.tables.fields import TypedColumn, declared_field
from ooc.storage.tables.output import SpooledOutput
from ooc.storage.tables.parquet_footer import MAGIC
from ooc.storage.tables.parquet_source import ParquetFile, pq
from ooc.storage.tables.partitions import Key
from ooc.warning import warn

_GROUP_CHUNKS = 8  # a row group is so many times `chunk_bytes`
_COPIES = 4  # of a row group, while it is encoded
_SHARE = 8  # of the budget, the most that encoding may take from a pass
_CODECS = {codec: codec for codec in ("lz4", "zstd", "snappy", "gzip", "brotli", "none")}
_CODECS["zlib"] = "gzip"


def open_store(
    path: str,
    member: str | None = None,
    *,
    columns: Sequence[str] | None = None,
    partition: Mapping[str, Key] | None = None,
) -> TableSource:
    if Path(path).is_dir():
        raise FormatError(f"{path} is a folder, and not of Parquet files alone: give a pattern")
    file = ParquetFile(path, partition)
    return file.settle(file.choose(member, columns, file.fields), {})


class ParquetOutput(SpooledOutput):
    """A row group is written, by the thread that completes it, as soon as it is due.

    All wait for `publish` if the write might have to begin again, or the budget is too small.
    """

    format, kinds, is_typed = "Parquet", "biufSUMm", True
    _writer: Any = None

    def is_store(self, path: Path) -> bool:
        if not path.is_file():
            return False
        with open(path, "rb") as file:
            return MAGIC.startswith(file.read(4))

    def begin(self) -> None:
        super().begin()
        self._columns: dict[str, TypedColumn] = {}
        self._written, self._encoding = 0, threading.Lock()
        if self.options.codec not in (None, *_CODECS):
            raise ValueError(f"unknown codec for Parquet: choose from {', '.join(_CODECS)}")
        self._codec, self._level = _CODECS[self.options.codec or "lz4"], self.options.level
        if self._level is not None and self._codec in ("snappy", "none"):
            warn_ignored(self.target, ["level"], f"the codec {self._codec} has no levels")
            self._level = None
        elif self._level is not None and self._level > (
            most := pa.Codec.maximum_compression_level(self._codec)
        ):
            warn(f"{self.target}: the levels of {self._codec} end at {most}, which is used")
            self._level = most

    def _type_columns(self) -> None:
        self._attrs = dict(self.options.attrs or {})
        for at, (name, dtype) in enumerate(self.dtypes.items()):
            own = self.options.attrs_of(name if self.axes is None else None)
            if self.axes is not None:
                keys = [key for key in types.KEYS if key != types.ZONE or dtype.kind == "M"]
                own = {key: own[key] for key in keys if key in own}
                self._attrs = {key: value for key, value in self._attrs.items() if key not in own}
            sink = self._sinks[at if self.axes is None else 0]
            row_shape = sink.row_shape if self.axes is None else ()
            self._columns[name] = TypedColumn(name, dtype, row_shape, own, sink.original)
        self._step = self.options.chunklen or self.rows_in(_GROUP_CHUNKS * self.options.chunk_bytes)

    def expect(self, memory: float) -> None:
        super().expect(memory)
        if not self._sinks:
            return
        self._type_columns()
        rows = min(self._step, self.rows or self._step)
        overhead = _COPIES * rows * sum(sink.row_bytes for sink in self._sinks)
        overhead += sum(sink.original.kept_bytes for sink in self._sinks if sink.original)
        may_restart = self.options.resume or any(c.may_change for c in self._columns.values())
        if not may_restart and _SHARE * overhead <= memory:
            for sink in self._sinks:
                sink.on_rows, sink.write_overhead = self._write_due, overhead

    def _write_due(self) -> None:
        if not self._encoding.acquire(blocking=False):
            return
        # After a failure the lock stays taken, so that no other thread goes on with the file.
        while (ready := min(sink.ready for sink in self._sinks)) >= self._written + self._step:
            with self.refusing_values():
                if not self._write(ready - ready % self._step):
                    raise FormatError(f"{self.target}: a column's type cannot hold its values")
            for sink in self._sinks:
                sink.drop_before(self._written)
        self._encoding.release()

    def encode(self) -> None:
        if not self._columns:
            self._type_columns()
        while not self._write(self.rows):
            self._close_writer()
        self._writer.close()

    def _inherited(self) -> dict[bytes, Any]:
        """What pandas, GeoParquet and others noted about a file holds for a copy of all of it."""
        copied = [sink.original for sink in self._sinks if sink.original]
        if len({column.table for column in copied}) != 1 or copied[0].table.schema is None:
            return {}
        schema, names = copied[0].table.schema, [declared_field(c).name for c in copied]
        return dict(schema.metadata or {}) if names == schema.names == list(self.dtypes) else {}

    def _write(self, stop: int) -> bool:
        """False if a column had to change its type, so that the file must be begun again."""
        options, columns = self.options, self._columns
        if self._writer is None:
            metadata = self._inherited() | {types.ATTRS: json.dumps(self._attrs)}
            self._schema = pa.schema([c.described() for c in columns.values()], metadata)
            self._writer = pq.ParquetWriter(
                self.staged, self._schema, compression=self._codec, compression_level=self._level,
                write_page_checksum=options.checksum is not False,
            )  # fmt: skip
        most_bytes = math.inf if options.chunklen else 2 * _GROUP_CHUNKS * options.chunk_bytes
        for batch in self.batches(self._written, stop, self._step, most_bytes):
            arrays = [column.convert(batch.pop(name)) for name, column in columns.items()]
            if any(array is None for array in arrays):
                return False
            for array in arrays:
                if getattr(array.type, "unit", "") == "s" and pa.types.is_timestamp(array.type):
                    array.cast(pa.timestamp("ms"))  # as Parquet holds it: Arrow 21 would wrap
            self._writer.write_table(pa.table(arrays, schema=self._schema), len(arrays[0]))
            del arrays, array
        self._written = stop
        return True

    def _close_writer(self) -> None:
        writer, self._writer, self._written = self._writer, None, 0
        with suppress(OSError, pa.ArrowException):  # the file is of no more use
            if writer is not None:
                writer.close()

    def close(self) -> None:
        self._close_writer()
        super().close()

    def reopen(self) -> TableSource:
        return ParquetFile(str(self.target)).settle(list(self.dtypes), self.dtypes)


create_output = ParquetOutput
