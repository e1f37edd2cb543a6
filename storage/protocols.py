"""What every format gives the engine: a Source to read rows from, an Output to write them to."""

from __future__ import annotations

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from operator import add, le
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ooc.errors import CorruptError, FormatError
from ooc.storage.conventions import DIMENSIONS

Corner = tuple[int, ...]  # the first position of a box
Grid = tuple[int, ...] | None  # a chunk shape
# A chunk shape as a user gives it, by axis or by dimension: -1 is the whole axis, None is ours.
Sides = Sequence[int | None] | Mapping[str, int | None]

# Where a thread sets this, remote sources join it, instead of making a request to check each read.
# That thread must then `check` them before anything that it read is used for good.
UNCHECKED: ContextVar[set[Source] | None] = ContextVar("unchecked", default=None)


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
    attr_types: Mapping[str, str] = {}  # of the numbers in `attrs`, where the store records them
    fill_value: float | None = None  # what unwritten numbers read as, unless that is 0
    variable_strings = False  # whether its text is stored so, and `dtype` is that of the longest
    chunklen: int  # rows that are decoded together; 1 where any range costs only its own bytes
    flat: bool = False  # whether any box costs only its own bytes, as nothing is decoded
    is_remote = False  # whether a read mostly waits, so that many should be under way at once
    is_image = False  # whether its format is one for pictures
    read_overhead: int = 0  # bytes that one call of `read` or `read_box` may hold beside `out`
    band = 0  # rows that one thread should read in order, if more than a chunk
    kept_bytes = 0  # that `for_thread` holds between reads, for each of its places

    @functools.cached_property
    def chunk_shape(self) -> tuple[int, ...]:
        """The box that is decoded together. If `flat`, the smallest that is worth a read."""
        return (self.chunklen, *self.shape[1:])[: len(self.shape)]

    @abstractmethod
    def read(self, start: int, stop: int, out: np.ndarray) -> None:
        """Fill the C-contiguous `out` with a range of whole chunks (the last may be short)."""

    def for_thread(self, places: int) -> Source:
        """The same, for one thread that reads on from where any of `places` reads ended."""
        return self

    def read_box(self, corner: Corner, out: np.ndarray) -> None:
        """Fill the C-contiguous `out` with the box of its shape at `corner`, however aligned."""
        columns = tuple(slice(at, at + n) for at, n in zip(corner[1:], out.shape[1:]))
        start, stop, size = corner[0], corner[0] + len(out), self.chunklen
        row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        size = max(size, (1 << 20) // max(1, row_bytes)) if size == 1 else size
        for first in range(start - start % size, stop, size):
            end = min(first + size, self.shape[0])
            rows = np.empty((end - first, *self.shape[1:]), self.dtype)
            self.read(first, end, rows)
            rows = rows[max(0, start - first) : stop - first]
            at = max(0, first - start)
            out[at : at + len(rows)] = rows[:, *columns]

    @abstractmethod
    def fingerprint(self) -> str:
        """Text that changes whenever the values do. It reads no values and names no machine."""

    def statistics(self, first: int, stop: int) -> Statistics | None:
        """What is recorded about chunks `first` to `stop`, without decoding them."""
        return None

    def bounds(self) -> Statistics | None:
        """As `statistics` of all chunks, but they may be wider than the values, with more NaN."""
        return self.statistics(0, -(-self.shape[0] // self.chunklen))

    def prefetch(self, corner: Corner, shape: tuple[int, ...]) -> None:  # noqa: B027
        """A hint that this box is read next. Returns at once."""

    def check(self) -> None:  # noqa: B027
        """Raise if this process cannot see the store, or it was replaced since opening."""

    def audit(self) -> Iterator[bool | CorruptError] | None:
        """For each chunk, whether a checksum covered it, or its damage. None if it cannot tell."""
        return None

    def dimensions(self) -> list[str] | None:
        """The names of the axes, if the store names them all."""
        return None

    def coarser(self) -> list[Source]:
        """The same image at each lower resolution that the store has."""
        return []

    def describe(self) -> dict[str, Any]:
        """Facts for `ooc info` that are particular to the format, as JSON values."""
        return {}


class TextFunction(NamedTuple):
    """Treats each string on its own, and fails for none."""

    function: Callable[[np.ndarray], np.ndarray]
    width: int  # of its argument's dtype, beyond which NumPy cuts some results short
    dtype: np.dtype  # of its result


class TextSource(Source):
    """Stores each string at its own length, or once. Its `words` are those of tables/words.py."""

    is_padded: bool  # whether `dtype` is far wider than most of the strings

    @abstractmethod
    def mapped(self, function: TextFunction) -> Source:
        """The function's results. Where those are text, it is a TextSource again."""

    @abstractmethod
    def vocabulary(self) -> Iterator[Any]:
        """Arrays in which every string occurs, from which to make `words`."""

    @abstractmethod
    def codes(self, words: Any) -> Source:
        """The place of each string among them."""

    @abstractmethod
    def take(self, rows: np.ndarray, out: np.ndarray) -> None:
        """Fill `out` with these rows, which never fall."""


class BoxSource(Source):
    """Reads any box. It holds nothing open, so each read must prove that it met the same store."""

    @abstractmethod
    def _read_box(self, corner: Corner, out: np.ndarray) -> None:
        """`out` is not empty, and shape () comes as one row."""

    def set_grid(self, chunks: tuple[int, ...]) -> None:
        self.chunklen = chunks[0] if self.shape else 1
        self.chunk_shape = (self.chunklen, *map(min, chunks[1:], self.shape[1:]))[: len(self.shape)]

    def read(self, start: int, stop: int, out: np.ndarray) -> None:
        shape = (stop - start, *self.shape[1:])
        if out.shape != shape or out.dtype != self.dtype:
            check_destination(out, math.prod(shape) * self.dtype.itemsize)
            out = np.ndarray(shape, self.dtype, out.reshape(-1).view(np.uint8))
        self.read_box((start, *[0] * len(shape[1:])), out)

    def read_box(self, corner: Corner, out: np.ndarray) -> None:
        if not self.shape:
            corner, out = (0,), out.reshape(-1)
        shape = self.shape or (1,)
        fits = len(corner) == out.ndim == len(shape) and out.dtype == self.dtype
        if not (fits and min(corner) >= 0 and all(map(le, map(add, corner, out.shape), shape))):
            raise ValueError(f"{self.name} has no box of {out.dtype}{out.shape} at {corner}")
        try:
            if out.size:
                self._read_box(corner, out)
        except Exception:
            self.check()  # as replacement explains a failure best
            raise
        if self.is_remote and (unchecked := UNCHECKED.get()) is not None:
            unchecked.add(self)
        else:
            self.check()


def check_destination(out: np.ndarray, nbytes: int) -> None:
    """Guard a read that fills `out` through its address."""
    if out.nbytes != nbytes or not (out.flags.c_contiguous and out.flags.writeable):
        raise ValueError(f"a read needs {nbytes} writable, contiguous bytes")


class TableSource(NamedTuple):
    """Named columns of equal length."""

    columns: dict[str, Source]
    attrs: dict[str, Any]


class Contents:
    """All that lies in a group, at any depth, by its path from there."""

    def __init__(self) -> None:
        self.stores: dict[str, Source | TableSource] = {}
        self.refused: dict[str, FormatError] = {}  # one member of an odd type hides no other
        self.groups: list[str] = []  # each before those in it, and so "" first
        self.is_image = False  # whether they are the levels of one, and any labels

    def __len__(self) -> int:
        return len(self.stores) + len(self.refused)

    def add(self, name: str, open_member: Callable[[], Source | TableSource]) -> None:
        try:
            self.stores[name] = open_member()
        except FormatError as error:
            self.refused[name] = error.with_traceback(None)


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
    checksum: bool | None = None
    attrs: Mapping[str, Any] | None = None
    storage_options: Mapping[str, Any] | None = None  # endpoint and credentials of object stores
    zarr_format: int | None = None  # 2 or 3
    shards: int | Sides | None = None  # of one file of a Zarr array; a number is its rows
    delimiter: str | None = None  # this and the next three are for CSV
    encoding: str | None = None
    decimal: str | None = None
    escape_formulas: bool | None = None
    column_attrs: Mapping[str, Mapping[str, Any]] | None = None  # of a new table's columns
    chunks: Sides | None = None
    dims: Sequence[str] | None = None
    levels: int | None = None  # this and the next three are for images
    scale: Sequence[float] | Mapping[str, float] | None = None
    unit: str | None = None
    downsample: str | None = None
    region: Any = None  # slices, as an index or by dimension
    # For a dataset, the attributes of each group by its path, with "" for the top. The columns are
    # then its members: their names are paths, and their shapes may differ.
    groups: Mapping[str, Mapping[str, Any]] | None = None

    @property
    def updates(self) -> bool:
        """Whether the values go into a store that keeps its others."""
        return self.append or self.region is not None

    @property
    def names_codec(self) -> bool:
        """Whether the user has said anything of how to compress."""
        return (self.codec, self.level, self.byte_shuffle) != (None, None, None)

    def attrs_of(self, column: str | None) -> dict[str, Any]:
        """The attributes of the array, or of one column."""
        found = self.attrs if column is None else (self.column_attrs or {}).get(column)
        return dict(found or {}) | ({} if self.dims is None else {DIMENSIONS: list(self.dims)})


class Sink(ABC):
    """Takes the rows of one array, unseen by readers until its Output is published."""

    chunklen: int  # 1 where any range can be written on its own
    chunk_shape: tuple[int, ...] | None = None  # if its chunks also cut the trailing axes
    flat: bool = False  # whether `write_box` takes any box, as nothing is encoded
    phase: int = 0  # rows of the first chunk that lie before the new ones
    phases: Mapping[int, int] = {}  # the same along each axis of `chunk_shape`, for a region
    write_overhead: int = 0  # bytes that one call of `write` may hold beside `rows`
    shared: bool = True  # whether a pickled copy can write from another process
    needs_rows = True  # False where the output takes them from their source by itself
    takes_codes = False  # whether it has `expect_codes`

    @abstractmethod
    def write(self, start: int, rows: np.ndarray) -> None:
        """Store C-contiguous `rows`, of the dtype given to `Output.add`, from new row `start` on.

        Both ends are chunk boundaries (`(phase + row) % chunklen == 0`) or ends of the new rows.
        Calls come from any thread and in any order, and repeating one is harmless.
        """

    def write_box(self, corner: Corner, block: np.ndarray) -> None:
        """As `write`, for a C-contiguous box. Needs `flat`, or `chunk_shape`.

        Unless `flat`, every side of the box lies on a chunk boundary or on an edge of the values.
        """
        raise NotImplementedError

    def expect_codes(self, words: Any) -> None:
        """Say, before any write, that text will come as its int32 codes among these words."""
        raise NotImplementedError

    def check(self) -> None:  # noqa: B027
        """Raise if this process cannot see where the rows go."""


class Output(ABC):
    """One write to one path, from taking its lock to publishing or giving up."""

    work_dir: Path  # private to this write; with `resume`, it outlives an interruption
    dry: bool  # whether it is only planned with: `add` then writes nothing, and `close` follows
    growable: bool = False  # whether `add` may be given 0 rows, and `set_length` the real number

    @abstractmethod
    def add(
        self, column: str | None, shape: tuple[int, ...], dtype: np.dtype, grid: Grid = None
    ) -> Sink:
        """Declare the array (`column` is None), or each column of a table in order.

        `grid` is the chunk shape that suits the inputs. A new store takes it if its format can.
        When resuming, rows that the interrupted write stored are still there.
        """

    def expect(self, memory: float) -> None:  # noqa: B027
        """Optionally say, between the last `add` and the first write, what the job's budget is."""

    def copies(self) -> Iterator[tuple[Source, Sink]]:
        """What is made from the values once they are written, such as the top of a pyramid.

        Each is given once, and must be copied before the next. `publish` does any that are left.
        """
        return iter(())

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
