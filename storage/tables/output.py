"""Writing formats that take their rows only in sequence, by way of spools."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ooc.errors import FormatError
from ooc.storage.protocols import Grid, Sink, Source, TableSource
from ooc.storage.spool import Spool
from ooc.storage.staging import StagedOutput
from ooc.storage.tables.columns import pa, to_arrow, writable_dtype
from ooc.storage.tables.unpacking import STEP_BYTES


class _Matrix(Source):
    """The columns that a 2-D array was saved as, side by side again."""

    chunklen = 1

    def __init__(self, columns: Sequence[Source], name: str) -> None:
        self._columns, self.name, self.attrs = columns, name, {}
        self.shape, self.dtype = (columns[0].shape[0], len(columns)), columns[0].dtype
        self._step = max(STEP_BYTES // self.dtype.itemsize, 1)
        self.read_overhead = self._step * self.dtype.itemsize + columns[0].read_overhead

    def read(self, start: int, stop: int, out: np.ndarray) -> None:
        for first in range(start, stop, self._step):
            values = np.empty(min(self._step, stop - first), self.dtype)
            for index, column in enumerate(self._columns):
                column.read(first, first + len(values), values)
                out[first - start : first - start + len(values), index] = values

    def fingerprint(self) -> str:
        return self._columns[0].fingerprint()


class SpooledOutput(StagedOutput):
    """Collects the rows in `work_dir`, and encodes them in order when they are published."""

    growable = True
    format: str
    kinds: str  # of the dtypes that the format can hold
    axes: int | None = None  # of the array that is saved; None for a table

    @abstractmethod
    def encode(self) -> None:
        """Write `batches` to `staged`."""

    @abstractmethod
    def reopen(self) -> TableSource:
        """The published file, whose `rows` and `dtypes` are known."""

    def begin(self) -> None:
        if self.appending:
            raise FormatError(f"{self.format} files cannot be appended to safely: use bcolz")
        if self.options.member is not None:
            raise ValueError(f"a {self.format} file is one table, and has no members")
        self.dtypes: dict[str, np.dtype] = {}
        self._sinks: list[Spool] = []

    def add(
        self, column: str | None, shape: tuple[int, ...], dtype: np.dtype, grid: Grid = None
    ) -> Sink:
        what = "the array" if column is None else f"column {column!r}"
        stored = writable_dtype(dtype)
        if stored is None or dtype.kind not in self.kinds:
            raise FormatError(f"{self.format} cannot hold {what}, of {dtype}")
        if not 0 < len(shape) <= (2 if column is None else 1) or 0 in shape[1:]:
            raise FormatError(f"{self.format} cannot hold {what}, of shape {shape}")
        names = map(str, range(shape[1])) if shape[1:] else ["value" if column is None else column]
        self.dtypes |= dict.fromkeys(names, stored)
        self.rows, self.axes = shape[0], len(shape) if column is None else None
        path = self.work_dir / f"{self.staged.name}-{len(self._sinks)}"
        self._sinks.append(Spool(path, shape, dtype))
        if not self.dry:
            path.touch()
        return self._sinks[-1]

    def set_length(self, rows: int) -> None:
        self.rows = rows

    def batches(self, nbytes: int, rows: int | None = None) -> Iterator[dict[str, Any]]:
        """Arrow arrays of `rows`, or else about `nbytes` in all. One batch comes even if empty."""
        step = rows or max(nbytes // sum(sink.row_bytes for sink in self._sinks), 1)
        for start in range(0, max(self.rows, 1), step):
            arrays: list[Any] = []
            for sink in self._sinks:
                block = sink.rows(start, min(start + step, self.rows))
                block = block.astype(writable_dtype(block.dtype), copy=False)
                arrays += map(to_arrow, block.T if block.ndim > 1 else [block])
            yield dict(zip(self.dtypes, arrays))

    def publish(self) -> Source | TableSource:
        if not self.dtypes:
            raise FormatError(f"{self.format} cannot hold a table with no columns")
        try:
            self.encode()
        except (UnicodeError, pa.ArrowInvalid) as error:
            encoding = f" in {self.options.encoding}" if self.options.encoding else ""
            raise FormatError(f"{self.target} cannot hold a value{encoding}: {error}") from None
        self.swap_in()
        table = self.reopen()
        if self.axes is None:
            return table
        columns = list(table.columns.values())
        array = columns[0] if self.axes == 1 else _Matrix(columns, str(self.target))
        array.attrs = array.attrs | table.attrs
        return array
