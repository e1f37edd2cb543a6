"""Writing formats that take their rows only in sequence."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ooc.errors import FormatError
from ooc.storage.protocols import Grid, Sink, Source, TableSource
from ooc.storage.staging import StagedOutput
from ooc.storage.tables.batches import in_pieces
from ooc.storage.tables.columns import pa, to_arrow, writable_dtype
from ooc.storage.tables.fields import declared_field
from ooc.storage.tables.sink import ColumnSink
from ooc.storage.tables.source import BATCH_BYTES, original_of


class _Matrix(Source):
    """The columns that a 2-D array was saved as, side by side again."""

    def __init__(self, columns: Sequence[Source], name: str) -> None:
        self._columns, self.name, self.attrs = columns, name, {}
        self.shape, self.dtype = (columns[0].shape[0], len(columns)), columns[0].dtype
        first, row_bytes = columns[0], len(columns) * self.dtype.itemsize
        self.chunklen = min(first.chunklen, max(8 * BATCH_BYTES // row_bytes, 1))
        self.read_overhead = first.chunklen * self.dtype.itemsize + first.read_overhead
        self.read_overhead += first.kept_bytes

    def read(self, start: int, stop: int, out: np.ndarray) -> None:
        for index, column in enumerate(self._columns):
            own = column.for_thread(1)
            for first in range(start, stop, self.chunklen):
                values = np.empty(min(self.chunklen, stop - first), self.dtype)
                own.read(first, first + len(values), values)
                out[first - start : first - start + len(values), index] = values

    def fingerprint(self) -> str:
        return self._columns[0].fingerprint()


class SpooledOutput(StagedOutput):
    """Collects the rows in `work_dir`, to encode them in order."""

    growable = True
    format: str
    kinds: str  # of the dtypes that the format can hold
    is_typed: bool  # whether it has Arrow's types, and so lists and nulls
    axes: int | None = None  # of the array that is saved; None for a table

    @abstractmethod
    def encode(self) -> None:
        """Write to `staged` all the `batches` that it does not have yet."""

    @abstractmethod
    def reopen(self) -> TableSource:
        """The published file, whose `rows` and `dtypes` are known."""

    def begin(self) -> None:
        if self.appending:
            raise FormatError(f"{self.format} files cannot be appended to safely: use bcolz")
        if self.options.member is not None:
            raise ValueError(f"a {self.format} file is one table, and has no members")
        self.dtypes: dict[str, np.dtype] = {}
        self._sinks: list[ColumnSink] = []
        self._is_cramped = False

    def add(
        self, column: str | None, shape: tuple[int, ...], dtype: np.dtype, grid: Grid = None
    ) -> Sink:
        what = "the array" if column is None else f"column {column!r}"
        stored = writable_dtype(dtype)
        if stored is None or dtype.kind not in self.kinds:
            raise FormatError(f"{self.format} cannot hold {what}, of {dtype}")
        most_axes = 2 if column is None else math.inf if self.is_typed else 1
        if not 0 < len(shape) <= most_axes or 0 in shape[1:]:
            raise FormatError(f"{self.format} cannot hold {what}, of shape {shape}")
        self.rows, self.axes = shape[0], len(shape) if column is None else None
        name = "value" if column is None else column
        names = map(str, range(shape[1])) if self.axes == 2 else [name]
        self.dtypes |= dict.fromkeys(names, stored)
        original = original_of(self.originals.get(column)) if self.axes != 2 else None
        is_text = dtype.kind == "U" and len(shape) == 1
        if not (is_text or (self.is_typed and declared_field(original))):
            original = None
        path = self.work_dir / f"{self.staged.name}-{len(self._sinks)}"
        self._sinks.append(ColumnSink(str(path), shape, dtype, original))
        return self._sinks[-1]

    def expect(self, memory: float) -> None:
        kept = sum(sink.original.kept_bytes for sink in self._sinks if sink.original)
        self._is_cramped = 2 * kept > memory

    def set_length(self, rows: int) -> None:
        self.rows = rows

    def rows_in(self, nbytes: int) -> int:
        return max(nbytes // sum(sink.row_bytes for sink in self._sinks), 1)

    def batches(self, start: int, stop: int, step: int, nbytes: float) -> Iterator[dict[str, Any]]:
        """Arrow arrays of `step` rows, or of fewer where those take more than `nbytes`."""
        exact = [self.is_typed and bool(declared_field(sink.original)) for sink in self._sinks]
        for first in range(start, stop, step):
            end = min(first + step, stop)
            if self.axes == 2:
                yield dict(zip(self.dtypes, map(to_arrow, self._sinks[0].values(first, end).T)))
                continue
            columns = [sink.arrays(first, end) for sink in self._sinks]
            for piece in in_pieces(columns, exact, nbytes):
                yield dict(zip(self.dtypes, piece))

    @contextmanager
    def refusing_values(self) -> Iterator[None]:
        try:
            yield
        except (UnicodeError, pa.ArrowInvalid) as error:
            encoding = f" in {self.options.encoding}" if self.options.encoding else ""
            raise FormatError(f"{self.target} cannot hold a value{encoding}: {error}") from None

    def publish(self) -> Source | TableSource:
        if not self.dtypes:
            raise FormatError(f"{self.format} cannot hold a table with no columns")
        for sink in self._sinks if self._is_cramped else ():
            sink.stage_original()
        with self.refusing_values():
            self.encode()
        self.swap_in()
        table = self.reopen()
        if self.axes is None:
            return table
        columns = list(table.columns.values())
        array = columns[0] if self.axes == 1 else _Matrix(columns, str(self.target))
        array.attrs = array.attrs | table.attrs
        return array
