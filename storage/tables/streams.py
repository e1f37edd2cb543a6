"""Tables from and to other libraries, through Arrow's C stream interface."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ooc.errors import FormatError
from ooc.storage.live import is_instance
from ooc.storage.protocols import Source, TableSource
from ooc.storage.tables import types
from ooc.storage.tables.batches import Batches, BatchFile, in_pieces
from ooc.storage.tables.columns import (
    as_text,
    distinct,
    element_type,
    find_dtype,
    find_row_shape,
    flattened,
    pa,
    series_array,
    series_values,
    size_of,
    text_kind,
    to_arrow_rows,
    value_type,
    writable_dtype,
)
from ooc.storage.tables.fields import TypedColumn, declared_field
from ooc.storage.tables.source import BATCH_BYTES, ArrowTable, Scan, batch_rows, original_of

_IN_MEMORY = (("pyarrow", "Table"), ("pyarrow", "RecordBatch"), ("polars", "DataFrame"))
_UNEQUAL = "the columns turned out to differ in length"
_WITHOUT_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


class _HeldTable(ArrowTable):
    format = "arrow"

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._batches: dict[str, Batches] = {}
        self._identity = os.urandom(16).hex()

    def add(self, name: str, kind: Any, batches: Batches) -> None:
        self.rows, self._batches[name] = batches.rows, batches
        label, element = f"{self.name}::{name}", element_type(kind)
        shape = self.row_shapes[name] = find_row_shape(label, kind, batches.scan(0, self.rows))

        def values() -> Iterator[Any]:
            return (flattened(array, shape, label) for array in batches.scan(0, self.rows))

        nulls = sum(array.null_count for array in values()) > 0
        dtype = self.dtypes[name] = find_dtype(label, element, values(), nulls)
        self.column_attrs[name] = types.attrs_of(label, element, dtype, nulls, values())
        if dtype.kind == "U":
            self.weights[name] = 8 + sum(map(size_of, batches)) // max(self.rows, 1)

    def scan(self, column: str, places: int = 1) -> Scan:
        return self._batches[column].scan

    def fingerprint(self) -> str:
        return self._identity

    def check(self) -> None:
        for batches in self._batches.values():
            batches.check()


def from_stream(obj: Any) -> TableSource:
    """A table that is in memory stays where it is. Any other stream is staged, as it comes once."""
    file = None if any(is_instance(obj, *kind) for kind in _IN_MEMORY) else BatchFile()
    table = _HeldTable(type(obj).__name__)
    with pa.RecordBatchReader.from_stream(obj) as reader:
        schema = reader.schema
        columns = [Batches(file) for _ in schema]
        for batch in reader:
            for batches, array in zip(columns, batch.columns):
                batches.append(array)
    for name, field, batches in zip(distinct(schema.names), schema, columns):
        table.add(name, field.type, batches)
        table.column_attrs[name] = types.as_attrs(field.metadata or {}) | table.column_attrs[name]
        table.fields[name] = field.with_type(_without_views(field.type))
    attrs = types.json_object((schema.metadata or {}).get(types.ATTRS, "{}"))
    return TableSource(table.columns(), attrs)


def _without_views(kind: Any) -> Any:
    """Arrow can neither make nor write a dictionary of them."""
    if pa.types.is_dictionary(kind) and kind.value_type in _WITHOUT_VIEWS:
        return pa.dictionary(kind.index_type, _WITHOUT_VIEWS[kind.value_type], kind.ordered)
    return kind


def series_source(series: Any, name: str) -> Source | np.ndarray:
    """Text and categories of text stay in Arrow's form."""
    if isinstance(series.dtype, np.dtype) and not series.dtype.hasobject:
        return np.asarray(series)
    array = series_array(series, name)
    if text_kind(value_type(array.type)) != "U":
        return series_values(array, name)
    table, batches = _HeldTable("pandas"), Batches(None)
    batches.append(array)
    table.add(name, array.type, batches)
    return table.columns()[name]


class Outgoing(NamedTuple):
    dtype: np.dtype
    row_shape: tuple[int, ...]
    attrs: Mapping[str, Any]
    source: Source | None  # if the column is only read


class OutgoingTable:
    """The columns of `computed` are the engine's to give. The others give their own rows."""

    def __init__(self, columns: Mapping[str, Outgoing], attrs: Mapping[str, Any]) -> None:
        self._typed: dict[str, TypedColumn] = {}
        self._originals = {}
        for name, (dtype, row_shape, own, source) in columns.items():
            original = original_of(source)
            if original and (declared_field(original) or (dtype.kind == "U" and not row_shape)):
                self._originals[name] = original
            self._typed[name] = TypedColumn(name, dtype, row_shape, own, original)
        self.computed = [name for name in columns if name not in self._originals]
        fields = [column.described() for column in self._typed.values()]
        self.schema = pa.schema(fields, {types.ATTRS: json.dumps(attrs)} if attrs else None)

    def reader(self, blocks: Iterable[Sequence[tuple[np.ndarray, Any]]]) -> Any:
        """Each block has the rows of the computed columns, and the words if they are codes."""
        return pa.RecordBatchReader.from_batches(self.schema, self._batches(blocks))

    def _batches(self, blocks: Iterable[Sequence[tuple[np.ndarray, Any]]]) -> Iterator[Any]:
        originals = {name: column.for_thread(1) for name, column in self._originals.items()}
        start, lengths = 0, {column.shape[0] for column in originals.values()}
        for rows, arrays in self._computed(blocks):
            if any(start + rows > length for length in lengths):
                raise ValueError(_UNEQUAL)
            arrays |= {name: c.arrays(start, start + rows) for name, c in originals.items()}
            exact = [bool(declared_field(originals.get(name))) for name in self._typed]
            for piece in in_pieces([arrays[name] for name in self._typed], exact, 16 * BATCH_BYTES):
                yield pa.record_batch(list(map(self._converted, self._typed, piece)), self.schema)
            start += rows
        if lengths - {start}:
            raise ValueError(_UNEQUAL)

    def _computed(
        self, blocks: Iterable[Sequence[tuple[np.ndarray, Any]]]
    ) -> Iterator[tuple[int, dict[str, Iterable[Any]]]]:
        if self.computed:
            for block in blocks:
                yield len(block[0][0]), {n: [as_arrow(*b)] for n, b in zip(self.computed, block)}
        elif originals := self._originals.values():
            rows = min(column.shape[0] for column in originals)
            step = batch_rows(max(c.table.weights.get(c.column, 8) for c in originals))
            yield from ((min(step, rows - start), {}) for start in range(0, rows, step))

    def _converted(self, name: str, array: Any) -> Any:
        kind = self._typed[name].field.type
        if (converted := self._typed[name].convert(array)) is None:
            raise FormatError(f"column {name!r} has values that its type, {kind}, cannot hold")
        return converted


def as_arrow(values: np.ndarray, words: Any) -> Any:
    if words:
        return words.to_arrow(values)
    return to_arrow_rows(values.astype(writable_dtype(values.dtype), copy=False))


def text_series(source: Source | None, blocks: Iterable[Sequence[tuple[np.ndarray, Any]]]) -> Any:
    """A text column for pandas: from its source if that holds Arrow's text, else from `blocks`."""
    arrays: Iterable[Any] = (as_arrow(*block) for (block,) in blocks)
    if original := original_of(source):
        arrays = original.arrays(0, original.shape[0])
    text = pa.chunked_array([as_text(array, "U") for array in arrays], pa.large_string())
    return text.to_pandas().array
