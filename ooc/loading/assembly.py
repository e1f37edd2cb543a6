"""What a worker does, be it a thread or a process: decode chunks, and make batches.

Each decoded row goes straight to its place in the epoch, in a ring that all workers share. A batch
is then a slice of the ring.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from ooc.loading.augmenting import Augmentation
from ooc.loading.fields import LENGTH, Columns, Fields, RowType, Samples, fields_of, pack
from ooc.loading.randomness import Stream, generator
from ooc.loading.samples import attempt
from ooc.runtime.program import Computed
from ooc.runtime.readers import Reader, Slot, spans
from ooc.runtime.worker import Crew, StoppedError, Worker

_ALIGNMENT = 64
_FEW_RUNS = 16  # so many ranges of rows are read as such, which saves gathering's copy


def field_of(like: Any) -> RowType:
    return RowType(like.shape[1:], like.dtype)


def carved_bytes(fields: Fields, rows: int) -> int:
    return _ALIGNMENT + sum(_padded(rows * field.nbytes) for field in fields.values())


def carve(memory: Any, fields: Fields, rows: int) -> Columns:
    """Columns in `memory`, after a first few bytes that are left free."""
    columns, offset = {}, _ALIGNMENT
    for name, field in fields.items():
        columns[name] = np.ndarray((rows, *field.shape), field.dtype, memory, offset)
        offset += _padded(rows * field.nbytes)
    return columns


def _padded(nbytes: int) -> int:
    return nbytes + -nbytes % _ALIGNMENT


def _origin(reader: Reader) -> Reader:
    """The same for all cursors on one store."""
    return getattr(reader, "chunked", reader)


def _feeds(fields: Iterable[Reader]) -> list[Reader]:
    """What is decoded a window at a time: all but arrays in memory and sample functions.

    These are the inputs of the fields' arithmetic, unless its results take less room.
    """
    inputs, results = list[Reader](), list[Reader]()
    for field in fields:
        below = field.inputs if isinstance(field, Computed) else [field]
        inputs += below
        results += below if field.picks else [field]
    choices = [
        {_origin(r): r for r in readers if not (r.picks or isinstance(r, Slot))}.values()
        for readers in (inputs, results)
    ]
    return list(min(choices, key=lambda feeds: sum(feed.row_bytes for feed in feeds)))


@dataclasses.dataclass
class Recipe:
    """All that a worker needs to know. It is pickled once for processes."""

    readers: dict[str, Reader]
    augmentations: dict[str, Augmentation]
    transform: Callable[..., Any] | None
    init: Callable[[int], Any] | None
    seed: int
    retries: int
    batch_size: int
    load_bytes: int  # decoded by one task
    trims: bool  # whether variable-length fields are cut to each batch's longest row
    ring_rows: int = 0  # whole batches, so that none wraps around

    def __post_init__(self) -> None:
        self.feeds = _feeds(self.readers.values())
        self.ring: Fields = {_origin(feed): field_of(feed) for feed in self.feeds}

    def load_rows(self, feed: Reader) -> int:
        return max(1, min(feed.shape[0], self.load_bytes // (feed.row_bytes + 16)))

    def _batch_bytes(self, reader: Reader) -> int:
        if _origin(reader) in self.ring:
            return 0
        if isinstance(reader, Computed):
            own = reader.program.memory(self.batch_size, aligned=True)
            return own + sum(map(self._batch_bytes, reader.inputs))
        return reader.gather_memory(self.batch_size)

    @property
    def worker_bytes(self) -> int:
        batch = sum(map(self._batch_bytes, self.readers.values()))
        loads = [feed.gather_memory(self.load_rows(feed)) for feed in self.feeds]
        pinned = sum(feed.memory(1) for feed in self.feeds)
        codec = max(reader.read_overhead() for reader in self.readers.values())
        return batch + max(loads, default=0) + pinned + codec


class Assembler(Worker):
    """The first byte of `memory` is set while the work in hand is not wanted. The ring follows."""

    def __init__(self, recipe: Recipe, memory: Any) -> None:
        super().__init__(Crew(), recipe.worker_bytes)
        self.recipe, self.memory = recipe, memory
        self.ring = carve(memory, recipe.ring, recipe.ring_rows)
        self._picked: dict[Any, np.ndarray] = {}

    def check(self) -> None:
        if self.memory[0]:
            raise StoppedError

    def pick(self, source: Any, rows: np.ndarray, retries: int = 0) -> np.ndarray:
        """The columns of a table share one call for each row of a batch."""
        if (key := (source, rows.tobytes())) not in self._picked:
            self._picked[key] = super().pick(source, rows, self.recipe.retries)
        return self._picked[key]

    def call(self, method: str, *args: Any, out: Columns | None = None) -> Any:
        self.next_step()
        return getattr(self, method)(*args, *([] if out is None else [out]))

    def start(self, worker_id: int) -> None:
        if self.recipe.init:
            self.recipe.init(worker_id)

    def load(self, number: int, rows: np.ndarray, places: np.ndarray) -> None:
        """Put ascending rows of one feed into the ring."""
        feed = self.recipe.feeds[number]
        ring, places = self.ring[_origin(feed)], places % self.recipe.ring_rows
        starts = np.flatnonzero(np.diff(rows, prepend=-2) != 1).tolist()
        in_runs, step = len(starts) <= _FEW_RUNS, self.recipe.load_rows(feed)
        cuts = [*(starts if in_runs else [0]), len(rows)]
        with np.errstate(all="ignore"):
            for first, end in itertools.pairwise(cuts):
                for low, high in spans(0, end - first, step):
                    self.check()
                    part = rows[first + low : first + high]
                    ring[places[first + low : first + high]] = (
                        feed.read(int(part[0]), int(part[-1]) + 1, self)
                        if in_runs
                        else feed.gather(part, self)
                    )

    def probe(self, row: int, max_lengths: Mapping[str, int]) -> Fields:
        """The fields that the Python transform gives."""
        columns = self._gather(np.array([row]), {})
        sample = self._transformed(Samples(columns), 0, 0, row)
        known = {n: columns[n].shape[1] for n in columns if n + LENGTH in columns}
        known = {n: known[n] for n in known if isinstance(sample, Mapping) and n in sample}
        return attempt(lambda _: fields_of(sample, {**known, **max_lengths}), row)

    def batch(self, epoch: int, step: int, rows: np.ndarray, out: Columns) -> dict[str, int]:
        """Gives the length that each field was cut to, if any."""
        self._fill(epoch, step, rows, out)
        return pack(out) if self.recipe.trims else {}

    def _fill(self, epoch: int, step: int, rows: np.ndarray, out: Columns) -> None:
        recipe = self.recipe
        at = step * recipe.batch_size % recipe.ring_rows
        columns = self._gather(
            rows, {r: ring[at : at + len(rows)] for r, ring in self.ring.items()}
        )
        if recipe.transform:
            samples, results = Samples(columns), Samples(out)
            for at, row in enumerate(rows.tolist()):
                self.check()
                results.put(at, self._transformed(samples, at, epoch, row), row)
            return
        for name, column in columns.items():
            if augmentation := recipe.augmentations.get(name):
                augmentation.apply(column, out[name], self, rows, recipe.seed, epoch, step)
            else:
                out[name][...] = column

    def _gather(self, rows: np.ndarray, held: Columns) -> Columns:
        try:
            with np.errstate(all="ignore"):
                return {n: self._column(r, rows, held) for n, r in self.recipe.readers.items()}
        finally:
            self._picked.clear()

    def _column(self, reader: Reader, rows: np.ndarray, held: Columns) -> np.ndarray:
        """Arithmetic is done on just these rows. `held` has them of the feeds."""
        if _origin(reader) in held:
            return held[_origin(reader)]
        if isinstance(reader, Computed):
            inputs = (self._column(other, rows, held) for other in reader.inputs)
            return reader.of(inputs, len(rows), self)
        return reader.gather(rows, self)

    def _transformed(self, samples: Samples, at: int, epoch: int, row: int) -> Any:
        transform, seed = self.recipe.transform, self.recipe.seed
        assert transform

        def from_scratch(row: int) -> Any:  # so that a retry leaves no trace in the result
            return transform(samples.get(at), generator(seed, Stream.TRANSFORM, epoch, row))

        return attempt(from_scratch, row, self.recipe.retries)
