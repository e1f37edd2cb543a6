"""Combining rows by group, and counting into bins."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from ooc.algorithms.building import INDEX, constant
from ooc.algorithms.grouping import counted
from ooc.algorithms.rows import iota
from ooc.functions import reductions
from ooc.functions.deferring import defers
from ooc.functions.elementwise import (
    Term,
    astype,
    clip,
    divide,
    equal,
    subtract,
    where,
)
from ooc.functions.grouped import Numbered
from ooc.functions.indexing import along, index
from ooc.functions.joining import diff
from ooc.functions.manipulation import broadcast_to, ravel
from ooc.functions.operands import as_node, computed, to_node
from ooc.functions.searching import searchsorted
from ooc.graph.kinds import deferred, leaf
from ooc.graph.node import Limits, Node

__all__ = ["bincount", "histogram"]


def combined(name: str, x: Node, codes: Node, keys: Node) -> Node:
    """The sum, min or max for each key, of the rows whose code is its place."""
    return Numbered(codes, keys).combined(name, x)


def _tally(codes: Node, weights: Node | None, bins: int) -> Node:
    if weights is None:
        return counted(codes, bins)
    return combined("sum", weights, codes, constant(0, (bins,), INDEX))


@defers
def bincount(x: Any, /, weights: Any = None, minlength: int = 0) -> Node:
    x = as_node(x)
    if x.ndim != 1 or (weights is not None and as_node(weights).shape != x.shape):
        raise ValueError("bincount needs a 1-D array, and weights of the same length")
    if operator.index(minlength) < 0:
        raise ValueError("'minlength' must not be negative")
    if not x.size:
        return to_node(np.bincount(np.empty(0, int), minlength=minlength))
    x = astype(x, INDEX, casting="same_kind")
    others = [x] if weights is None else [x, astype(as_node(weights), np.float64, casting="safe")]
    needs = [reductions.min(x), reductions.max(x)]
    return deferred(_count_measured, needs, others, (None,), others[-1].dtype, minlength)


def _count_measured(node: Node, limits: Limits, values: Any, minlength: int) -> Node:
    low, high = map(int, values or (0, 0))
    if low < 0:
        raise ValueError("bincount needs values that are not negative")
    x, weights, *_ = *node.args[2:], None
    return _tally(x, weights, max(high + 1, minlength))


def _edge(at: Any, first: Any, last: Any, count: int) -> Any:
    """Of equal bins, rounded as by `np.linspace`. For arrays and for Terms."""
    return at * ((last - first) / count) + first


def _checked_ends(ends: np.ndarray, count: int, dtype: np.dtype) -> Node:
    """Edges run together first where they are largest."""
    for at in np.arange(min(count, 64) + 1), np.arange(max(0, count - 64), count + 1):
        edges = _edge(at.astype(ends.dtype), ends[0], ends[1], count).astype(dtype)
        if (edges[1:] <= edges[:-1]).any():
            raise ValueError(f"Too many bins for data range. Cannot create {count} of finite size.")
    return leaf(ends)


def _ends_measured(node: Node, limits: Limits, values: Any, count: int) -> Node:
    ends = np.histogram_bin_edges(np.array(values or (0, 1), node.args[0].dtype), 1)
    return _checked_ends(ends, count, node.dtype)


def _equal_bins(x: Node, count: int, range: Any) -> tuple[Node, Node]:
    """As `_given_bins`. Both follow from the two ends, so the edges need no memory."""
    if count < 1:
        raise ValueError("`bins` must be positive, when an integer")
    dtype = np.histogram_bin_edges(np.empty(0, x.dtype), 1, range).dtype
    if range is None and x.size:
        needs = [reductions.min(x), reductions.max(x)]
        ends = deferred(_ends_measured, needs, [], (2,), dtype, count)
    else:
        low, high = (0, 1) if range is None else range
        low, high = (low - 0.5, high + 0.5) if low == high else (low, high)
        ends = _checked_ends(np.linspace(low, high, 2), count, dtype)
    first, last, values = Term(index(ends, 0)), Term(index(ends, 1)), Term(astype(x, dtype))

    def edge(at: Any) -> Term:
        inner = _edge(Term(astype(at, ends.dtype)), first, last, count)
        return Term(astype(where(equal(at, count), last, inner), dtype))

    inside = (values >= edge(0)) & (values <= edge(count))
    share = (Term(astype(values, float)) - first) / (Term(astype(last, float)) - first)
    near = Term(astype(clip(where(inside, share * count, 0), 0, count - 1), INDEX))
    codes = near + 1 - (values < edge(near)) + ((values >= edge(near + 1)) & (near < count - 1))
    return as_node(edge(iota(count + 1))), where(inside, codes, 0)


def _given_bins(x: Node, bins: Any, range: Any) -> tuple[Node, Node]:
    """The edges, and each value's bin from 1 on. What falls outside gets 0 or the bin after all."""
    edges = as_node(np.histogram_bin_edges(np.empty(0, x.dtype), bins, range))
    return edges, subtract(searchsorted(edges, x, "right"), equal(x, index(edges, -1)))


@defers
def histogram(
    x: Any, /, bins: Any = 10, range: Any = None, density: bool | None = None, weights: Any = None
) -> tuple[Node, Node]:
    """The counts and the edges. Without `range` or edges, a first pass finds the extremes."""
    x = as_node(x)
    if isinstance(bins, str):
        raise TypeError("give bins as a number or as edges: ooc has no rules to estimate them")
    if weights is not None and as_node(weights).shape != x.shape:
        raise ValueError("weights should have the same shape as a.")
    x = astype(x, np.uint8) if x.dtype == bool else x
    if range is not None:
        range = tuple(map(computed, range))
    if (bins := np.asarray(bins)).ndim:
        edges, codes = _given_bins(ravel(x), bins, range)
    else:
        edges, codes = _equal_bins(ravel(x), operator.index(bins), range)
    weights = None if weights is None else ravel(broadcast_to(weights, x.shape))
    counts = along(_tally(codes, weights, edges.rows + 1), 0, 1, -1)
    counts = astype(counts, INDEX if weights is None else weights.dtype)
    if density:
        counts = divide(divide(counts, astype(diff(edges), float)), reductions.sum(counts))
    return counts, edges
