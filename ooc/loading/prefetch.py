"""One run through an epoch: it keeps a bounded number of batches under way, in order."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np

from ooc.loading.assembly import Recipe
from ooc.loading.batch import Batch
from ooc.loading.devices import Host, Values
from ooc.loading.fields import LENGTH, Fields, trimmed, value_names
from ooc.loading.order import Order
from ooc.loading.pool import Pool

_INDEX, _MASK = 0, 1  # keys that no field can have


class _Window(NamedTuple):
    start: int
    stop: int
    rows: np.ndarray
    loads: list[Future]


@dataclasses.dataclass
class _Pending:
    made: Future
    values: Values
    sent: Callable[[], Values] | None = None


def ring_rows(order: Order, depth: int) -> int:
    """Room for the window in use, the next one, and the batches under way."""
    rows = max(1, min(order.length, 2 * order.widest + (depth + 1) * order.batch_size))
    return rows + -rows % order.batch_size


@dataclasses.dataclass
class Prefetcher:
    order: Order
    recipe: Recipe
    pool: Pool
    device: Host
    fields: Fields  # of a batch
    depth: int  # batches under way, beside the one that is waited for

    def batches(self, epoch: int, start: int) -> Iterator[Batch]:
        pending: collections.deque[_Pending] = collections.deque()
        for step, rows, loads in self._steps(epoch, start):
            pending.append(self._submit(epoch, step, rows, loads))
            if len(pending) > self.depth:
                yield self._next(pending)
        while pending:
            yield self._next(pending)

    def _steps(self, epoch: int, start: int) -> Iterator[tuple[int, np.ndarray, list[Future]]]:
        """Each step's rows, and the loads that it waits for.

        The next window's loads are spread over this one's steps, so batches come evenly.
        """
        size = self.order.batch_size
        upcoming = self.order.windows(epoch, start * size)
        windows: collections.deque[_Window] = collections.deque()
        due: collections.deque[tuple[float, _Window, tuple[Any, ...]]] = collections.deque()
        for step in range(start, self.order.steps):
            low, high = step * size, min((step + 1) * size, self.order.length)
            while (not windows or windows[-1].start < high) and (found := next(upcoming, None)):
                window = _Window(found[0], found[0] + len(found[1]), found[1], [])
                loads = list(self._loads(window))
                begin = windows[-1].start if windows else window.start
                times = np.linspace(begin, (begin + window.start) / 2, len(loads))
                due.extend((time, window, load) for time, load in zip(times, loads))
                windows.append(window)
            while due and due[0][0] < high:
                _, window, load = due.popleft()
                window.loads.append(self.pool.submit("load", *load))
            while windows[0].stop <= low:
                windows.popleft()
            used = [window for window in windows if window.start < high]
            rows = np.concatenate([w.rows[max(0, low - w.start) : high - w.start] for w in used])
            yield step, rows, [load for window in used for load in window.loads]

    def _loads(self, window: _Window) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Tasks that fill the window's part of the ring. None splits the widest field's chunks."""
        if self.recipe.feeds:
            places = window.rows.argsort()
            rows = window.rows[places]
            chunks = self.order.edges.searchsorted(rows, "right")
        for number, feed in enumerate(self.recipe.feeds):
            cuts = np.unique(chunks.searchsorted(chunks[:: self.recipe.load_rows(feed)]))
            for first, end in zip(cuts, [*cuts[1:], len(rows)]):
                yield number, rows[first:end], window.start + places[first:end]

    def _submit(self, epoch: int, step: int, rows: np.ndarray, loads: list[Future]) -> _Pending:
        empty, count = self.device.empty, len(rows)
        values = {name: empty((count, *f.shape), f.dtype) for name, f in self.fields.items()}
        out = {name: np.asarray(value) for name, value in values.items()}
        mask = np.arange(count) < self.order.real - step * self.order.batch_size
        for key, column in ((_INDEX, rows), (_MASK, mask)):
            values[key] = empty((count,), column.dtype)
            np.asarray(values[key])[:] = column
        return _Pending(self.pool.submit("batch", epoch, step, rows, out=out, after=loads), values)

    def _send(self, pending: _Pending) -> Callable[[], Values]:
        longest: dict[str, int] = pending.made.result()
        shorter = {name: trimmed(pending.values[name], n) for name, n in longest.items()}
        return self.device.send(pending.values | shorter)

    def _next(self, pending: collections.deque[_Pending]) -> Batch:
        current = pending.popleft()
        values = (current.sent or self._send(current))()
        if pending and pending[0].made.done() and not pending[0].made.exception():
            pending[0].sent = self._send(pending[0])  # while this one trains
        batch = Batch({name: values[name] for name in value_names(self.fields)})
        batch.index, batch.mask = values[_INDEX], values[_MASK]
        batch.lengths = {name: values[name + LENGTH] for name in batch if name + LENGTH in values}
        return batch
