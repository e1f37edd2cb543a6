"""What every format gives the engine: a Source to read rows from, an Output to write them to."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from ooc.kernels.commands import Command


class Statistics(NamedTuple):
    """One entry per chunk. `low` and `high` leave out NaN and NaT, unless nothing else is there."""

    known: np.ndarray  # False where a chunk has none; its other entries mean nothing
    low: np.ndarray
    high: np.ndarray
    nans: np.ndarray


class Source(ABC):
    """A stored array as it was when opened. Safe under threads and fork, and picklable."""

    name: str  # for messages and plans
    shape: tuple[int, ...]
    dtype: np.dtype
    attrs: dict[str, Any]
    chunklen: int  # rows that are decoded together; 1 where any range costs only its own bytes
    column_chunks: tuple[int, ...] | None = None  # if chunks also cut the trailing axes
    read_overhead: int = 0  # bytes that one call of `read` may hold beside `out`

    @abstractmethod
    def read(self, start: int, stop: int, out: np.ndarray) -> None:
        """Fill the C-contiguous `out` with a range of whole chunks (the last may be short)."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Text that changes whenever the values do. It reads no values and names no machine."""

    def narrow(self, columns: tuple[slice, ...]) -> Source:
        """`self[:, *columns]` for unit-step slices; needed where `column_chunks` is set."""
        raise NotImplementedError

    def command(self, out: np.ndarray) -> Command | None:
        """Generated code that does what `read` does for `len(out)` rows, or gives up."""
        return None

    def statistics(self, first: int, stop: int) -> Statistics | None:
        """What is recorded about chunks `first` to `stop`, without decoding them."""
        return None

    def prefetch(self, start: int, stop: int) -> None:  # noqa: B027
        """A hint that these rows are read next. Returns at once."""

    def check(self) -> None:  # noqa: B027
        """Raise if this process cannot see the store, or it was replaced since opening."""

    def dimensions(self) -> list[str] | None:
        """The names of the axes, if the store names them all."""
        return None

    def describe(self) -> dict[str, Any]:
        """Facts for `ooc info` that are particular to the format, as JSON values."""
        return {}


def check_destination(out: np.ndarray, nbytes: int) -> None:
    """Guard a read that fills `out` through its address."""
    if out.nbytes != nbytes or not (out.flags.c_contiguous and out.flags.writeable):
        raise ValueError(f"a read needs {nbytes} writable, contiguous bytes")


class TableSource(NamedTuple):
    """Named columns of equal length."""

    columns: dict[str, Source]
    attrs: dict[str, Any]


class WriteOptions(NamedTuple):
    """The options of `ooc.evaluate` that concern one output. None leaves it to the format."""

    format: str | None = None
    member: str | None = None
    overwrite: bool = False
    append: bool = False
    durable: bool | None = None
    resume: bool = False
    chunklen: int | None = None
    chunk_bytes: int = 1 << 20  # sizes the chunks when `chunklen` is None
    codec: str | None = None
    level: int | None = None
    byte_shuffle: bool | None = None
    attrs: Mapping[str, Any] | None = None
    storage_options: Mapping[str, Any] | None = None  # endpoint and credentials of object stores
    zarr_format: int | None = None  # 2 or 3
    shards: int | None = None  # rows in one file of a sharded Zarr array
    delimiter: str | None = None  # this and the next two are for CSV
    encoding: str | None = None
    decimal: str | None = None
    column_attrs: Mapping[str, Mapping[str, Any]] | None = None  # of a new table's columns

    def attrs_of(self, column: str | None) -> dict[str, Any]:
        """The attributes of the array, or of one column."""
        found = self.attrs if column is None else (self.column_attrs or {}).get(column)
        return dict(found or {})


class Sink(ABC):
    """Takes the rows of one array, unseen by readers until its Output is published."""

    chunklen: int  # 1 where any range can be written on its own
    phase: int = 0  # rows that the first chunk already holds, when appending
    write_overhead: int = 0  # bytes that one call of `write` may hold beside `rows`
    shared: bool = True  # whether a pickled copy can write from another process

    @abstractmethod
    def write(self, start: int, rows: np.ndarray) -> None:
        """Store C-contiguous `rows`, of the dtype given to `Output.add`, from new row `start` on.

        Both ends are chunk boundaries (`(phase + row) % chunklen == 0`) or ends of the new rows.
        Calls come from any thread and in any order, and repeating one is harmless.
        """

    def command(self, rows: np.ndarray) -> Command | None:
        """Generated code that does what `write` does, or gives up."""
        return None

    def check(self) -> None:  # noqa: B027
        """Raise if this process cannot see where the rows go."""


class Output(ABC):
    """One write to one path, from taking its lock to publishing or giving up."""

    work_dir: Path  # private to this write; with `resume`, it outlives an interruption
    growable: bool = False  # whether `add` may be given 0 rows, and `set_length` the real number

    @abstractmethod
    def add(self, column: str | None, shape: tuple[int, ...], dtype: np.dtype) -> Sink:
        """Declare the array (`column` is None), or each column of a table in order.

        When resuming, rows that the interrupted write stored are still there.
        """

    def set_length(self, rows: int) -> None:
        """Say, before `publish`, how many new rows there turned out to be. Needs `growable`."""
        raise NotImplementedError

    @abstractmethod
    def reset(self) -> None:
        """Forget all that an interrupted write left, `work_dir`'s contents too. Precedes `add`."""

    @abstractmethod
    def publish(self) -> Source | TableSource:
        """Make the rows visible, all at once, and open the result before others can replace it."""

    @abstractmethod
    def close(self) -> None:
        """Release the lock and remove what is left, except unpublished work under `resume`."""
