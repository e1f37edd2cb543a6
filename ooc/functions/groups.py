"""Group-by, and counting into bins."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from ooc.algorithms.building import INDEX, constant
from ooc.algorithms.grouping import counted, scattered
from ooc.api.array import Array
from ooc.api.opening import as_array, asarray
from ooc.functions.creation import ones_like
from ooc.functions.deferring import defers
from ooc.functions.elementwise import apply_ufunc, from_parts, where
from ooc.functions.indexing import take_valid
from ooc.functions.manipulation import broadcast_to, ravel
from ooc.functions.reductions import without_nan
from ooc.functions.searching import searchsorted, unique
from ooc.graph.kinds import deferred, leaf
from ooc.graph.node import Limits, Node
from ooc.graph.rowwise import native

__all__ = ["bincount", "groupby", "histogram"]


@defers
def _combine(name: str, x: Array, codes: Array, keys: Array) -> Array:
    """The sum, min or max for each key, through the few dtypes that the algorithm takes."""
    if x.shape[0] != codes.shape[0]:
        raise ValueError(f"there are {codes.shape[0]} keys for {x.shape[0]} rows")
    x, kind = Array(native(x._node)), x.dtype.kind
    if kind == "c" and name == "sum":
        return from_parts(*(_combine(name, part, codes, keys) for part in (x.real, x.imag)))
    if kind == "m" or (kind == "M" and name != "sum"):
        ticks, missing = (
            _combine(name, x.astype(INDEX), codes, keys),
            _combine("max", x != x, codes, keys),
        )
        return where(missing, np.array("NaT", x.dtype), ticks.astype(x.dtype))
    if kind not in "biuf" or x.dtype.char == "g":
        raise TypeError(f"there is no group {name} of dtype {x.dtype}")
    wide = (
        np.float32 if x.dtype.char in "ef" else {"f": np.float64, "u": np.uint64}.get(kind, INDEX)
    )
    result = Array(scattered(name, codes._node, x.astype(wide)._node, len(keys)))
    return result if name == "sum" else result.astype(x.dtype)


class groupby:
    """Rows grouped along axis 0 by a 1-D array of keys.

    `keys` are the sorted distinct keys, with NaN last, and `codes` gives each row's place among
    them. Reductions have a row for each key, and propagate NaN unless `skipna`.
    """

    def __init__(self, x: Any, keys: Any) -> None:
        self._x, keys = as_array(x).copy(), as_array(keys)
        if keys.ndim != 1 or not self._x.ndim:
            raise ValueError("groupby needs 1-D keys, and an array with a row for each")
        if len({keys.shape[0], self._x.shape[0]} - {None}) > 1:
            raise ValueError(f"there are {keys.shape[0]} keys for {self._x.shape[0]} rows")
        self.keys, self.codes = unique(keys, return_inverse=True)

    def _combine(self, name: str, x: Array) -> Array:
        return _combine(name, x, self.codes, self.keys)

    def _divisor(self, skipna: bool) -> Array:
        if skipna and self._x.dtype.kind in "fcmM":
            return self._combine("sum", self._x == self._x)
        return self._combine("sum", ones_like(self.codes))[(..., *[None] * (self._x.ndim - 1))]

    def _total(self, x: Array, skipna: bool) -> Array:
        if skipna and x.dtype.kind == "m":
            x = where(x == x, x, np.zeros((), x.dtype))
        return self._combine("sum", without_nan(x, 0) if skipna else x)

    def _wide_mean(self, skipna: bool) -> Array:
        x = self._x.astype(np.float64) if self._x.dtype.kind in "biu" else self._x
        return self._total(x, skipna) / self._divisor(skipna)

    def _like(self, function: Any, result: Array) -> Array:
        return result.astype(function(np.ones(1, self._x.dtype), keepdims=True).dtype)

    def count(self) -> Array:
        """How many values are not NaN."""
        x = self._x
        return self._combine("sum", x == x if x.dtype.kind in "fcmM" else ones_like(x, bool))

    def sum(self, *, skipna: bool = False) -> Array:
        return self._like(np.sum, self._total(self._x, skipna))

    def mean(self, *, skipna: bool = False) -> Array:
        return self._like(np.mean, self._wide_mean(skipna))

    def _extreme(self, name: str, skipna: bool) -> Array:
        x, sign = self._x, 1 if name == "min" else -1
        if not (skipna and x.dtype.kind in "fmM"):
            return self._combine(name, x)
        is_time = x.dtype.kind != "f"
        loser, missing = (sign * (2**63 - 1), "NaT") if is_time else (sign * np.inf, np.nan)
        result = self._combine(name, where(x == x, x, np.array(loser).astype(x.dtype)))
        return where(self.count() > 0, result, np.array(missing, x.dtype))

    def min(self, *, skipna: bool = False) -> Array:
        return self._extreme("min", skipna)

    def max(self, *, skipna: bool = False) -> Array:
        return self._extreme("max", skipna)

    def _wide_var(self, ddof: float, skipna: bool) -> Array:
        squares = abs(self._x - take_valid(self._wide_mean(skipna), self.codes, 0)) ** 2
        squares = where(self._x == self._x, squares, 0) if skipna else squares
        freedom = self._divisor(skipna) - ddof
        return where(freedom > 0, self._combine("sum", squares) / freedom, np.nan)

    def var(self, ddof: float = 0, *, skipna: bool = False) -> Array:
        return self._like(np.var, self._wide_var(ddof, skipna))

    def std(self, ddof: float = 0, *, skipna: bool = False) -> Array:
        return self._like(np.var, apply_ufunc("sqrt", self._wide_var(ddof, skipna)))


def _tally(codes: Array, weights: Array | None, bins: int) -> Array:
    if weights is None:
        return Array(counted(codes._node, bins))
    return _combine("sum", weights, codes, Array(constant(0, (bins,), INDEX)))


@defers
def bincount(x: Any, /, weights: Any = None, minlength: int = 0) -> Array:
    x = as_array(x)
    if x.ndim != 1 or (weights is not None and as_array(weights).shape != x.shape):
        raise ValueError("bincount needs a 1-D array, and weights of the same length")
    if operator.index(minlength) < 0:
        raise ValueError("'minlength' must not be negative")
    if not x.size:
        return asarray(np.bincount(np.empty(0, int), minlength=minlength))
    x = x.astype(INDEX, casting="same_kind")
    others = [x] if weights is None else [x, as_array(weights).astype(np.float64, casting="safe")]
    needs, nodes = [x.min()._node, x.max()._node], [other._node for other in others]
    return Array(deferred(_count_measured, needs, nodes, (None,), others[-1].dtype, minlength))


def _count_measured(node: Node, limits: Limits, values: Any, minlength: int) -> Node:
    low, high = map(int, values or (0, 0))
    if low < 0:
        raise ValueError("bincount needs values that are not negative")
    x, weights, *_ = *map(Array, node.args[2:]), None
    return _tally(x, weights, max(high + 1, minlength))._node


def _edges_measured(node: Node, limits: Limits, values: Any) -> Node:
    ends = np.array(values or (0, 1), node.args[0].dtype)
    return leaf(np.histogram_bin_edges(ends, node.rows - 1))


@defers
def histogram(
    x: Any, /, bins: Any = 10, range: Any = None, density: bool | None = None, weights: Any = None
) -> tuple[Array, Array]:
    """The counts and the edges. Without `range` or edges, a first pass finds the extremes."""
    x = as_array(x)
    if isinstance(bins, str):
        raise TypeError("give bins as a number or as edges: ooc has no rules to estimate them")
    if weights is not None and as_array(weights).shape != x.shape:
        raise ValueError("weights should have the same shape as a.")
    x = x.astype(np.uint8) if x.dtype == bool else x
    if range is not None:
        range = tuple(end.compute() if isinstance(end, Array) else end for end in range)
    known = np.histogram_bin_edges(np.empty(0, x.dtype), np.asarray(bins)[()], range)
    edges, count = as_array(known), len(known) - 1
    if range is None and not np.ndim(bins) and x.size:
        needs = [x.min()._node, x.max()._node]
        edges = Array(deferred(_edges_measured, needs, [], known.shape, known.dtype))
    flat = ravel(x)
    # Code 0 and the last code collect what falls outside, NaN included.
    codes = searchsorted(edges, flat, "right") - (flat == edges[-1])
    weights = None if weights is None else ravel(broadcast_to(weights, x.shape))
    counts = _tally(codes, weights, count + 2)[1:-1].astype(
        INDEX if weights is None else weights.dtype
    )
    if density:
        counts = counts / (edges[1:] - edges[:-1]).astype(float) / counts.sum()
    return counts, edges
