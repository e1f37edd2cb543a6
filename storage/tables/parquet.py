"""Parquet files."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ooc.errors import FormatError
from ooc.storage.formats import warn_ignored
from ooc.storage.protocols import TableSource
from ooc.storage.tables import types
from ooc.storage.tables.columns import pa, value_type
from ooc.storage.tables.output import SpooledOutput
from ooc.storage.tables.parquet_footer import MAGIC
from ooc.storage.tables.parquet_source import (
    ATTRS,
    COLUMN_ATTRS,
    RESERVED,
    ParquetFile,
    as_attrs,
    pq,
)
from ooc.storage.tables.partitions import Key
from ooc.storage.tables.unpacking import UnpackedColumn
from ooc.warning import warn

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


class _TypedColumn:
    """Turns a column's values into the Arrow type that they came from, or that attrs name."""

    def __init__(self, name: str, plain: Any, attrs: dict[str, Any], original: Any) -> None:
        declared = original.field if isinstance(original, UnpackedColumn) else None
        self._original = original if declared else None
        self._plain, self._attrs = pa.field(name, plain), attrs
        self._notes = dict(declared.metadata or {}) if declared else {}
        self._notes.pop(COLUMN_ATTRS, None)
        self.field = pa.field(name, types.named_type(attrs, plain))
        if declared and not pa.types.is_timestamp(plain):
            ordered = getattr(declared.type, "ordered", False)  # the order is not kept
            self.field = self.field.with_type(
                value_type(declared.type) if ordered else declared.type
            )
        elif declared and types.ZONE not in attrs:
            self.field = self.field.with_type(declared.type)
        self.field = self.field.with_nullable(not declared or declared.nullable)

    def described(self) -> Any:
        """The field, with the attributes that its type does not express."""
        zoned = getattr(self.field.type, "tz", None)
        implied = set(types.KEYS) - (set() if zoned else {types.ZONE})
        attrs = {key: value for key, value in self._attrs.items() if key not in implied}
        own = {COLUMN_ATTRS: json.dumps(attrs)} if attrs else {}
        # Other programs look for their notes where they put them.
        theirs = {
            key: value
            for key, value in self._notes.items()
            if key.startswith(RESERVED) or as_attrs({key: value}).items() <= attrs.items()
        }
        return self.field.with_metadata(theirs | own)

    def convert(self, array: Any, start: int) -> Any:
        """None if a value has no place in that type, which is then given up."""
        if self._original and len(array):
            array = self._original.exactly(start, len(array))
        else:
            array = types.with_nulls(array, self._attrs)
        if array.type == pa.timestamp("s"):  # Parquet holds ms: raise where Arrow 21 would wrap
            array.cast(pa.timestamp("ms"))
        try:
            return types.as_type(array, self.field.type)
        except (ValueError, pa.ArrowException):
            if self.field == self._plain:
                raise
            self.field = self._plain
            return None


class ParquetOutput(SpooledOutput):
    format, kinds = "Parquet", "biufSUMm"

    def is_store(self, path: Path) -> bool:
        if not path.is_file():
            return False
        with open(path, "rb") as file:
            return MAGIC.startswith(file.read(4))

    def begin(self) -> None:
        super().begin()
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

    def encode(self) -> None:
        attrs, columns = dict(self.options.attrs or {}), {}
        for name, array in next(self.batches(0, 1)).items():
            key = name if self.axes is None else None
            own = self.options.attrs_of(key)
            if key is None:
                own = {at: own[at] for at in types.KEYS if at in own}
                attrs = {at: value for at, value in attrs.items() if at not in own}
            columns[name] = _TypedColumn(name, array.type, own, self.originals.get(key))
        while not self._write(columns, attrs):
            pass

    def _inherited(self) -> dict[bytes, Any]:
        """What pandas, GeoParquet and others noted about a file holds for a copy of all of it."""
        copied = [self.originals.get(name) for name in self.dtypes]
        schemas = {id(s): s for s in (getattr(source, "file_schema", None) for source in copied)}
        schema = schemas.popitem()[1]
        if schemas or schema is None:
            return {}
        names = [source.field.name for source in copied if isinstance(source, UnpackedColumn)]
        return dict(schema.metadata or {}) if names == schema.names == list(self.dtypes) else {}

    def _write(self, columns: dict[str, _TypedColumn], attrs: dict[str, Any]) -> bool:
        """False if a column had to change its type, so that the file must be begun again."""
        options, start = self.options, 0
        metadata = self._inherited() | {ATTRS: json.dumps(attrs)}
        schema = pa.schema([column.described() for column in columns.values()], metadata)
        with pq.ParquetWriter(
            self.staged, schema, compression=self._codec, compression_level=self._level,
            write_page_checksum=options.checksum is not False,
        ) as writer:  # fmt: skip
            for batch in self.batches(8 * options.chunk_bytes, options.chunklen):
                arrays = [
                    column.convert(batch.pop(name), start) for name, column in columns.items()
                ]
                if any(array is None for array in arrays):
                    return False
                writer.write_table(pa.table(arrays, schema=schema), max(len(arrays[0]), 1))
                start += len(arrays[0])
                del arrays
        return True

    def reopen(self) -> TableSource:
        return ParquetFile(str(self.target)).settle(list(self.dtypes), self.dtypes)


create_output = ParquetOutput
