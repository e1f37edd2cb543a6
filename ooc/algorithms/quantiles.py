"""Exact quantiles: sort, then interpolate between two values as NumPy does."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ooc.algorithms.building import INDEX, apply, choice, mapped
from ooc.algorithms.ordering import sort_unstably
from ooc.algorithms.reductions import reduced
from ooc.algorithms.rows import reshaped
from ooc.algorithms.sorting import column_fits, sorted_along
from ooc.algorithms.views import moved
from ooc.graph.kinds import all_but
from ooc.graph.node import Limits, Node, power_of_two
from ooc.graph.rowwise import block, cast
from ooc.kernels.routine import Routine
from ooc.runtime.readers import Reader
from ooc.runtime.worker import Worker

_SHORT = 64  # up to this length a sorting network beats NumPy's sort of each series
_TILE_BYTES = 1 << 20


def _plotting_position(alpha: float, beta: float) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    return lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1


def _halfway(rank: np.ndarray) -> np.ndarray:
    return (np.floor(rank) + np.ceil(rank)) / 2


# The rank, counted from 0 and perhaps between two values, of quantile q among n values.
METHODS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "linear": lambda n, q: (n - 1) * q,
    "lower": lambda n, q: np.floor((n - 1) * q),
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "nearest": lambda n, q: np.rint((n - 1) * q),
    "midpoint": lambda n, q: _halfway((n - 1) * q),
    "inverted_cdf": lambda n, q: np.ceil(n * q - 1),
    "averaged_inverted_cdf": lambda n, q: (np.ceil(n * q - 1) + np.floor(n * q)) / 2,
    "closest_observation": lambda n, q: np.rint(n * q) - 1,
    "interpolated_inverted_cdf": _plotting_position(0, 1),
    "hazen": _plotting_position(0.5, 0.5),
    "weibull": _plotting_position(0, 0),
    "median_unbiased": _plotting_position(1 / 3, 1 / 3),
    "normal_unbiased": _plotting_position(3 / 8, 3 / 8),
}
_PICKING = ("lower", "higher", "nearest", "inverted_cdf", "closest_observation")


class Quantiles(NamedTuple):
    q: tuple[float, ...]
    method: str  # or "median", which takes the mean of the two values
    skip_nan: bool
    dtype: np.dtype

    def ranks(self, valid: np.ndarray) -> np.ndarray:
        rank = METHODS.get(self.method, METHODS["linear"])(valid, np.array(self.q))
        return np.clip(rank, 0, np.maximum(valid - 1, 0))

    def of(
        self, fetch: Callable[[np.ndarray], np.ndarray], valid: np.ndarray, length: int
    ) -> np.ndarray:
        """`valid` counts what is not NaN in each sorted series, and has a last axis of length 1."""
        rank = self.ranks(valid)
        below = np.floor(rank).astype(INDEX)
        low, weight = fetch(below), rank - below
        if self.method in _PICKING or self.dtype.kind in "biu":  # `q` is then 0 or 1
            result = low
        elif self.method == "median":
            result = np.mean([low, fetch(np.ceil(rank).astype(INDEX))], axis=0)
            result = np.where(weight == 0, low, result)
        else:
            high = fetch(np.minimum(below + 1, np.maximum(valid - 1, 0)))
            if low.dtype.kind in "iu":  # the difference could wrap
                low, high = low.astype(self.dtype), high.astype(self.dtype)
            gap = high - low
            result = np.where(weight < 0.5, low + gap * weight, high - gap * (1 - weight))
        result = result.astype(self.dtype)
        if self.dtype.kind in "fcmM":
            missing = valid == 0 if self.skip_nan else valid < length
            np.copyto(
                result,
                np.array("NaT" if self.dtype.kind in "mM" else np.nan, self.dtype),
                where=missing,
            )
        return result


def _at_ranks(ordered: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    return np.take_along_axis(ordered, ranks, -1)


def _rows_at(ordered: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    return ordered[ranks[0]].T


def _quantiles(rows: np.ndarray, wanted: Quantiles) -> np.ndarray:
    ordered, length = rows.copy(), rows.shape[-1]
    if len(wanted.q) == 1 and rows.dtype.char in "fdiIlL":
        # Only two ranks matter. NaN sorts last, and spreads through `min`.
        rank = int(wanted.ranks(np.array(length))[0])
        ordered.partition(rank)
        picked, following = ordered[..., rank, None], min(rank + 1, length - 1)
        after = ordered[..., following:].min(-1, keepdims=True)
        if not np.isnan(after).any():
            return wanted.of(lambda at: picked if at == rank else after, np.array([length]), length)
    sort_unstably(ordered)
    valid = np.count_nonzero(ordered == ordered, axis=-1, keepdims=True)
    return wanted.of(functools.partial(_at_ranks, ordered), valid, length)


@functools.cache
def _network(length: int) -> np.ndarray:
    """The pairs that Batcher's merge exchange compares, in order, to sort so many values."""
    pairs: list[tuple[int, int]] = []
    top = power_of_two(length - 1)
    for bit in (top >> shift for shift in range(top.bit_length())):
        limit, wanted, distance = top, 0, bit
        while distance:
            pairs += [(i, i + distance) for i in range(length - distance) if i & bit == wanted]
            limit, wanted, distance = limit >> 1, bit, limit - bit
    return np.array(pairs, INDEX).reshape(-1, 2)


@Routine
def _sort_columns(table: np.ndarray, pairs: np.ndarray, out: np.ndarray, valid: np.ndarray) -> None:
    """Each comparison is a vector loop along two rows. NaN goes last, as infinity."""
    for i in range(len(table)):
        row, copy = table[i], out[i]
        for j in range(len(valid)):
            valid[j] += row[j] == row[j]
            copy[j] = row[j] if row[j] == row[j] else np.inf
    for pair in range(len(pairs)):
        low, high = out[pairs[pair, 0]], out[pairs[pair, 1]]
        for j in range(len(valid)):
            a, b = low[j], high[j]
            low[j], high[j] = (a if a < b else b), (b if a < b else a)


def quantiles_down(table: np.ndarray, wanted: Quantiles) -> np.ndarray:
    """A row of quantiles for each column. Short columns are sorted side by side, in the cache."""
    length, width = table.shape
    if length > _SHORT or table.dtype not in (np.float32, np.float64):
        return _quantiles(table.T, wanted)
    out, step = np.empty((width, len(wanted.q)), wanted.dtype), _TILE_BYTES // (8 * length)
    for at in range(0, width, step):
        tile = np.ascontiguousarray(table[:, at : at + step])
        ordered, valid = np.empty_like(tile), np.zeros(tile.shape[1], INDEX)
        _sort_columns(tile, _network(length), ordered, valid)
        if (valid == valid[0]).all():  # then so are the ranks
            found = wanted.of(functools.partial(_rows_at, ordered), valid[:1, None], length)
        else:
            found = wanted.of(functools.partial(_at_ranks, ordered.T), valid[:, None], length)
        out[at : at + step] = found
    return out


def along_last_axis(x: Node, wanted: Quantiles) -> Node:
    shape = (*x.shape[:-1], len(wanted.q))
    copies = 2 + 96 * len(wanted.q) // (x.shape[-1] * x.dtype.itemsize)
    kept = all_but(x.ndim, x.ndim - 1)
    return block(_quantiles, [x], shape, wanted.dtype, wanted, copies=copies, kept=kept)


class Ranks(Reader):
    """A row for each column of a sorted table, of which it reads only the rows that it needs.

    To skip NaN, it has each column's count of other values as a second input.
    """

    coverage = 0.0

    def __init__(self, node: Node, inputs: list[Reader], wanted: Quantiles) -> None:
        super().__init__(node, inputs)
        self.wanted = wanted

    def read(self, start: int, stop: int, worker: Worker) -> np.ndarray:
        ordered, length = self.inputs[0], self.inputs[0].shape[0]

        def fetch(ranks: np.ndarray) -> np.ndarray:
            values = np.empty(ranks.shape, ordered.dtype)
            for rank in np.unique(ranks).tolist():
                row = ordered.read(rank, rank + 1, worker).reshape(-1, 1)[start:stop]
                np.copyto(values, row, where=ranks == rank)
            return values

        if len(self.inputs) > 1:
            valid = self.inputs[1].read(start, stop, worker)[:, None]
        else:  # it only matters whether there is a NaN, and that would be last
            last = fetch(np.full((stop - start, 1), length - 1))
            valid = length - (last != last)
        return self.wanted.of(fetch, valid, length)

    def memory(self, rows: int, aligned: bool = False) -> int:
        return 96 * rows * self.shape[1] + self.inputs[0].memory(1)


def _choose_quantiles(node: Node, limits: Limits, wanted: Quantiles) -> Node:
    (x,) = node.args
    if column_fits(x, limits):
        return along_last_axis(moved(x, 0, -1), wanted)
    x = reshaped(x, (x.rows, math.prod(x.shape[1:])))
    inputs = [sorted_along(x if x.shape[1] > 1 else reshaped(x, (x.rows,)), 0)]
    if wanted.skip_nan and x.dtype.kind in "fcmM":
        inputs.append(reduced("sum", cast(apply("equal", x, x), INDEX), (0,), x.shape[1:]))
    ranks = mapped(Ranks, inputs, (x.shape[1], len(wanted.q)), node.dtype, wanted)
    return reshaped(ranks, node.shape)


def down_columns(x: Node, wanted: Quantiles) -> Node:
    """Along axis 0 of two or more. The result has the other axes, and then one for `q`."""
    shape, kept = (*x.shape[1:], len(wanted.q)), (*range(1, x.ndim), None)
    return choice(_choose_quantiles, [x], shape, wanted.dtype, wanted, kept=(kept,))
