"""Which row comes where in an epoch. It knows chunks only by their edges, and reads nothing.

The rows of one chunk form a piece. Pieces are dealt to ranks and then to windows, like cards, so
that each hand has one from every part of the array. A window's rows are then shuffled.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np

from ooc.loading.randomness import Stream, generator


@dataclasses.dataclass
class Order:
    edges: np.ndarray
    rows: np.ndarray | None  # None for all of them
    labels: np.ndarray | None  # one for each of those rows, to balance by
    weights: np.ndarray | None  # or one for each, to sample by
    batch_size: int
    shuffle: bool
    seed: int
    window: int
    rank: int
    world_size: int
    last: str

    def __post_init__(self) -> None:
        self.count = int(self.edges[-1]) if self.rows is None else len(self.rows)
        share, extra = divmod(self.count, self.world_size)
        self._first = self.rank * share + min(self.rank, extra)
        self.real = share + (self.rank < extra)  # places after these are padding
        self.length = (
            share - share % self.batch_size if self.last == "drop" else share + bool(extra)
        )
        self.length += -self.length % self.batch_size if self.last == "pad" else 0
        self.steps = -(-self.length // self.batch_size)
        self._piece = int(np.diff(self.edges).max(initial=1))
        self.widest = max(self.window, self._piece) + self._piece + self.batch_size  # of a window

    @property
    def nbytes(self) -> int:
        """An estimate of its index arrays at their peak."""
        listed = self.count * any(x is not None for x in (self.rows, self.labels, self.weights))
        return 64 * (len(self.edges) + listed + min(self.widest, self.count))

    def windows(self, epoch: int, first: int) -> Iterator[tuple[int, np.ndarray]]:
        """The rows from place `first` on, a window at a time, each with its first place."""
        rng = generator(self.seed, Stream.ORDER, epoch)
        rows = self.rows
        if self.labels is not None:
            rows = _balanced(np.arange(self.count) if rows is None else rows, self.labels, rng)
        elif self.weights is not None and self.count:
            rows = _weighted(np.arange(self.count) if rows is None else rows, self.weights, rng)
        elif rows is not None and self.shuffle:
            rows = np.sort(rows)
        start = 0
        for starts, sizes in self._hands(rows, rng):
            stop = start + int(sizes.sum())
            end = self.length if stop == self.real else min(stop, self.length)
            if max(first, start) < end:
                places = np.repeat(starts - (sizes.cumsum() - sizes), sizes)
                places += np.arange(stop - start)
                if self.shuffle:
                    generator(self.seed, Stream.WINDOW, epoch, self.rank, start).shuffle(places)
                elif start < stop < end:  # padding must not depend on the window either
                    places = np.pad(places, (0, end - stop), "edge")
                places = np.resize(places, end - start)  # pads by repeating, or with 0 if empty
                places = places[max(0, first - start) :]
                yield max(first, start), places if rows is None else rows[places]
            start = stop

    def _hands(
        self, rows: np.ndarray | None, rng: np.random.Generator
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each window of this rank, the starts and sizes of its pieces of `rows`."""
        if not self.real or (self.shuffle and self.count <= self.window):
            places = rng.permutation(self.count)[self._first : self._first + self.real]
            yield places, np.ones_like(places)
            return
        starts = self.edges[:-1]
        if rows is not None:
            starts = np.flatnonzero(np.diff(self.edges.searchsorted(rows, "right"), prepend=-1))
            begins = np.repeat(starts, np.diff(starts, append=self.count))
            # A row that is listed many times could make a piece of any size.
            starts = np.flatnonzero((np.arange(self.count) - begins) % self._piece == 0)
        sizes = np.diff(starts, append=self.count)
        if self.shuffle:
            starts, sizes = _dealt(starts, sizes, self.world_size, rng)
        before = sizes.cumsum() - sizes - self._first
        low, high = before.clip(0, self.real), (before + sizes).clip(0, self.real)
        starts, sizes = (starts + low - before)[low < high], (high - low)[low < high]
        hands = min(len(starts), -(-self.real // self.window))
        if self.shuffle:
            starts, sizes = _dealt(starts, sizes, hands, rng)
        hand = (sizes.cumsum() - sizes) * hands // self.real
        cuts = np.flatnonzero(np.diff(hand, prepend=-1, append=hands))
        for begin, end in itertools.pairwise(cuts):
            yield starts[begin:end], sizes[begin:end]


def _dealt(
    starts: np.ndarray, sizes: np.ndarray, hands: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The pieces hand after hand, where every `hands` neighbours go to different hands."""
    rounds = np.tile(np.arange(hands), (-(-len(starts) // hands), 1))
    hand = rng.permuted(rounds, axis=1).ravel()[: len(starts)]
    order = starts.argsort(kind="stable")[hand.argsort(kind="stable")]
    return starts[order], sizes[order]


def _balanced(rows: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """As many rows again, with an equal share of each class. None repeats before all have come."""
    _, codes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    quotas = len(rows) // len(counts) + (rng.permutation(len(counts)) < len(rows) % len(counts))
    by_class = rows[np.lexsort((rng.random(len(rows)), codes))]
    code = np.repeat(np.arange(len(counts)), quotas)
    lap, at = np.divmod(np.arange(len(rows)) - (quotas.cumsum() - quotas)[code], counts[code])
    drawn = by_class[(counts.cumsum() - counts)[code] + at]
    return drawn[np.lexsort((drawn, lap))]  # laps apart, so that a rare class reaches every window


def _weighted(rows: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """As many rows again. Each comes as often as its weight asks, rounded up or down at random."""
    order = rng.permutation(len(rows))  # or neighbours would be rounded by a fixed pattern
    ends = weights[order].cumsum()
    ends = np.floor(ends / ends[-1] * len(rows) + rng.random()).clip(max=len(rows))
    counts = np.diff(ends.astype(np.int64), prepend=0)
    drawn = np.repeat(rows[order], counts)
    lap = np.arange(len(rows)) - np.repeat(counts.cumsum() - counts, counts)
    return drawn[np.lexsort((drawn, lap))]  # laps apart, so that a heavy row reaches every window
