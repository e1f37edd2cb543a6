"""The Loader: it fits an order, a pool and a device together within the memory budget."""

from __future__ import annotations

import contextlib
import os
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ooc.algorithms.once import never_held
from ooc.errors import Error, MemoryBudgetError, Message, Option
from ooc.jobs.streaming import RowsOnDemand
from ooc.loading.arguments import at_least, class_labels, field_nodes, ranks, row_weights, subset
from ooc.loading.assembly import Recipe, field_of
from ooc.loading.augmenting import augmentations
from ooc.loading.batch import Batch
from ooc.loading.chunks import chunk_edges
from ooc.loading.devices import device_for
from ooc.loading.fields import Fields, RowType, row_bytes, value_names
from ooc.loading.order import Order
from ooc.loading.pool import Pool
from ooc.loading.prefetch import Prefetcher, ring_rows
from ooc.options import format_size
from ooc.warning import warn

# These two give the default window, and so decide the order of rows: they can never change.
_WINDOW_BYTES, _WINDOW_ROWS = 128 << 20, 1 << 20
_DEPTH = 2  # batches under way for each worker
_LOAD_STEPS = 4  # steps' worth of rows that one task decodes, if the budget has room


class Loader:
    """Batches of the fields in `data`: a dict of arrays, or a Table. See docs/loader.md.

    A batch depends on the data, the settings, the seed, the epoch and the step, and never on
    `workers`, `processes` or `memory`. The workers last until it is closed or dropped.
    """

    def __init__(
        self,
        data: Any,
        batch_size: int = 256,
        *,
        shuffle: bool = True,
        seed: int = 0,
        window: int | None = None,
        balance: Any = None,
        weights: Any = None,
        rows: Any = None,
        transform: Callable[..., Any] | Mapping[str, Any] | None = None,
        layout: Mapping[str, str] | None = None,
        max_lengths: Mapping[str, int] | None = None,
        pad: str = "max",
        rank: int | None = None,
        world_size: int | None = 1,
        last: str = "keep",
        workers: int | None = None,
        processes: bool = False,
        init: Callable[[int], Any] | None = None,
        retries: int = 0,
        device: Any = None,
        memory: int | str | None = None,
        temp_dir: Any = None,
    ) -> None:
        batch_size, seed = at_least(1, "batch_size", batch_size), at_least(0, "seed", seed)
        window = None if window is None else at_least(1, "window", window)
        workers = None if workers is None else at_least(0, "workers", workers)
        retries, (rank, world_size) = at_least(0, "retries", retries), ranks(rank, world_size)
        if last not in ("keep", "drop", "pad"):
            raise ValueError(f'last must be "keep", "drop" or "pad", not {last!r}')
        if pad not in ("max", "batch"):
            raise ValueError(f'pad must be "max" or "batch", not {pad!r}')
        if balance is not None and weights is not None:
            raise ValueError("give balance or weights, not both")
        if not shuffle and (balance is not None or weights is not None):
            raise ValueError(f"{'balance' if weights is None else 'weights'} needs shuffle=True")
        function = transform if callable(transform) else None
        steps = {} if function or transform is None else transform
        if not isinstance(steps, Mapping):
            raise TypeError('transform is a function, or steps by field as in {"x": [Mirror()]}')
        if max_lengths and not function:
            raise ValueError("max_lengths describes the results of a Python transform")
        nodes, destination = field_nodes(data), device_for(device)
        given = {"memory": memory, "temp_dir": temp_dir}
        options = {name: value for name, value in given.items() if value is not None}

        with contextlib.ExitStack() as resources:
            source = resources.enter_context(RowsOnDemand(list(nodes.values()), **options))
            nodes, length = dict(zip(nodes, source.nodes)), source.nodes[0].rows
            if any(node.rows != length for node in nodes.values()):
                lengths = ", ".join(f"{name} {node.rows}" for name, node in nodes.items())
                raise ValueError(f"the fields turned out to differ in length: {lengths}")
            fields = _native({name: field_of(node) for name, node in nodes.items()})
            budget, width = source.options.memory, max(1, row_bytes(fields))
            window = window or max(1, min(_WINDOW_ROWS, _WINDOW_BYTES // width))
            if not shuffle:  # the order is then the same for any window
                window = max(1, min(window, budget // 64 // (width + 64)))
            rows = subset(rows, length)
            labels = class_labels(balance, nodes, rows, length, **options)
            shares = row_weights(weights, nodes, rows, length, **options)
            if (streamed := never_held(source.nodes)) != list(source.nodes):
                warn(
                    "a function that may be random is used twice in the fields, so it has been run "
                    "once and every epoch gets the same values: to draw again, give it as transform"
                )
            order = Order(
                chunk_edges(streamed), rows, labels, shares, batch_size, shuffle, seed, window,
                rank, world_size, last,
            )  # fmt: skip
            recipe = Recipe(
                dict(zip(nodes, source.readers)), augmentations(steps, layout or {}, fields),
                function, init, seed, retries, min(batch_size, max(1, order.length)),
                min(_LOAD_STEPS * source.options.chunk_bytes, budget // 64), pad == "batch",
            )  # fmt: skip
            fields |= {name: steps.field for name, steps in recipe.augmentations.items()}
            counts = range(source.options.threads, 0, -1) if workers is None else [workers]
            workers = _fit(counts, source, order, recipe, fields)
            recipe.ring_rows = ring_rows(order, _DEPTH * workers)

            pool = Pool()
            resources.callback(pool.close)
            pool.start(recipe, workers, processes)
            if function and order.steps:
                first = 0 if rows is None else int(rows[0])
                fields = _native(pool.submit("probe", first, max_lengths or {}).result())
                _fit([workers], source, order, recipe, fields)
            if recipe.trims and order.steps and value_names(fields) == list(fields):
                raise ValueError(
                    'pad="batch" needs a field whose length varies: one in max_lengths, '
                    'or "x" with its lengths in "x__length"'
                )
            pool.expect(fields, recipe.batch_size)
            destination.prepare(fields, _batches_bytes(workers, recipe, fields))
            self._prefetcher = Prefetcher(
                order, recipe, pool, destination, fields, _DEPTH * workers
            )
            self._pool, self._steps, self._next_epoch = pool, order.steps, 0
            self._close = weakref.finalize(self, _release, resources.pop_all(), os.getpid())

    def __len__(self) -> int:
        """The steps of an epoch, which are the same on every rank."""
        return self._steps

    def __iter__(self) -> Iterator[Batch]:
        return self.epoch(self._next_epoch)

    def epoch(self, epoch: int, start: int = 0) -> Iterator[Batch]:
        """The batches of an epoch from step `start` on. Earlier ones are not made."""
        epoch, start = at_least(0, "epoch", epoch), at_least(0, "start", start)
        if start > len(self):
            raise ValueError(f"start is {start}, and an epoch has {len(self)} steps")
        self._check_usable()
        self._next_epoch = epoch + 1
        return self._batches(epoch, start)

    def _batches(self, epoch: int, start: int) -> Iterator[Batch]:
        ours = None
        try:
            for step in range(start, len(self)):
                self._check_usable()
                if ours != self._pool.round:  # at first, and if another loop took the workers
                    ours, batches = self._pool.restart(), self._prefetcher.batches(epoch, step)
                yield next(batches)
        finally:
            if ours == self._pool.round and os.getpid() == self._pool.pid:
                self._pool.stop()

    def _check_usable(self) -> None:
        if not self._close.alive:
            raise ValueError("the loader is closed")
        if os.getpid() != self._pool.pid:
            raise Error("a Loader does not survive a fork: make one in the process that uses it")

    def close(self) -> None:
        """End the workers and free the buffers. Batches that were handed out stay valid."""
        self._close()
        vars(self).pop("_prefetcher", None)

    def __enter__(self) -> Loader:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _release(resources: contextlib.ExitStack, owner: int) -> None:
    if os.getpid() == owner:  # a forked child must not end its parent's workers
        resources.close()


def _native(fields: Fields) -> Fields:
    return {name: RowType(f.shape, f.dtype.newbyteorder("=")) for name, f in fields.items()}


def _batches_bytes(workers: int, recipe: Recipe, fields: Fields) -> int:
    """Those under way, the one waited for, and the one that the loop still holds."""
    return (_DEPTH * workers + 2) * recipe.batch_size * (row_bytes(fields) + 9)


def _fit(counts: Any, source: RowsOnDemand, order: Order, recipe: Recipe, fields: Fields) -> int:
    """The first of these numbers of workers that the budget allows."""
    each = recipe.worker_bytes + (1 + recipe.trims) * recipe.batch_size * row_bytes(fields)
    for workers in counts:
        ring = ring_rows(order, _DEPTH * workers) * row_bytes(recipe.ring)
        needed = source.reserved + order.nbytes + ring + max(1, workers) * each
        needed += _batches_bytes(workers, recipe, fields)
        if needed <= source.options.memory:
            return workers
    problem = f"this loader does not fit in {format_size(source.options.memory)} of memory"
    enough = Option("memory", format_size(1.1 * needed).replace(" ", ""))
    advice = f". A lower batch_size or window (now {order.window} rows) needs less"
    raise MemoryBudgetError(Message(problem, ": it would run with ", enough, advice))
