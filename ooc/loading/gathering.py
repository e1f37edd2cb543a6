"""Any rows of the fields, with their row-wise arithmetic done on just those rows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ooc.algorithms.joining import Concat
from ooc.algorithms.rows import Slice
from ooc.loading.samples import SampleSource
from ooc.runtime.program import Blocks, Computed, Program, Read, Step, Task
from ooc.runtime.readers import Reader, Slot
from ooc.runtime.worker import Worker


def origin(reader: Reader) -> Reader:
    """The same for all cursors on one store."""
    return getattr(reader, "chunked", reader)


def _function(reader: Reader) -> SampleSource | None:
    source = getattr(origin(reader), "source", None)
    return source if isinstance(source, SampleSource) else None


def feeds(fields: Iterable[Reader]) -> list[Reader]:
    """What is decoded a window at a time: all but arrays in memory and sample functions.

    These are the inputs of the fields' arithmetic, unless its results take less room.
    """

    def below(reader: Reader, inputs: bool) -> Iterator[Reader]:
        calls_python = any(_function(other) for other, _ in reader.walk())
        if isinstance(reader, Computed) and (inputs or calls_python):
            for other in reader.inputs:
                yield from below(other, inputs)
        elif not (calls_python or isinstance(reader, Slot)):
            yield reader

    fields = list(fields)
    choices = [{origin(r): r for f in fields for r in below(f, inputs)} for inputs in (True, False)]
    return list(min(choices, key=lambda found: sum(r.row_bytes for r in found)).values())


def gather_memory(reader: Reader, rows: int, held: Iterable[Reader]) -> int:
    if origin(reader) in held:
        return 0
    if isinstance(reader, Computed):
        own = reader.program.memory(rows, aligned=True)
        return own + sum(gather_memory(other, rows, held) for other in reader.inputs)
    if isinstance(reader, Slice | Concat) and any(_function(other) for other, _ in reader.walk()):
        return rows * reader.row_bytes + max(gather_memory(r, rows, ()) for r in reader.inputs)
    return rows * reader.row_bytes if _function(reader) else reader.gather_memory(rows)


class _Given(Step):
    def __init__(self, block: np.ndarray) -> None:
        self.block = block

    def run(self, task: Task, *blocks: np.ndarray) -> Blocks:
        return (self.block,)


class Gathering:
    """For one batch. Unlike `Reader.gather`, it calls a function for no row but those wanted."""

    def __init__(self, worker: Worker, retries: int) -> None:
        self.worker, self.retries = worker, retries
        self._samples: dict[Any, np.ndarray] = {}  # which the columns of a table share

    def each(self, rows: np.ndarray) -> Iterator[int]:
        for row in rows.tolist():
            self.worker.check()
            yield row

    def gather(self, reader: Reader, rows: np.ndarray, held: dict[Reader, Any]) -> np.ndarray:
        """`held` has these rows of some readers already."""
        if origin(reader) in held:
            return held[origin(reader)]
        if source := _function(reader):
            if (key := (source, rows.tobytes())) not in self._samples:
                self._samples[key] = reader.empty(len(rows), self.worker)
                source.take(self.each(rows), self._samples[key], self.retries)
            return self._samples[key]
        if isinstance(reader, Computed):
            lines = [
                line._replace(step=_Given(self.gather(line.step.reader, rows, held)))
                if isinstance(line.step, Read)
                else line
                for line in reader.program.lines
            ]
            program = Program(lines, reader.program.row_bytes)
            with np.errstate(all="ignore"):
                return program.run(Task(0, len(rows), self.worker))[reader.result]
        if isinstance(reader, Slice):
            return self.gather(reader.rows, reader.first + rows * reader.step, {})
        if isinstance(reader, Concat):
            out = reader.empty(len(rows), self.worker)
            parts = np.searchsorted(reader.starts, rows, "right") - 1
            for part in np.unique(parts):
                inside = rows[parts == part] - reader.starts[part]
                out[parts == part] = self.gather(reader.inputs[part], inside, {})
            return out
        with np.errstate(all="ignore"):
            return reader.gather(rows, self.worker)
