"""Combining rows by group, and counting into bins."""

from __future__ import annotations

import math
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
    add,
    astype,
    clip,
    divide,
    equal,
    multiply,
    subtract,
    where,
)
from ooc.functions.grouped import Numbered
from ooc.functions.indexing import along, index, unstack
from ooc.functions.joining import diff
from ooc.functions.manipulation import broadcast_to, ravel, reshape
from ooc.functions.operands import as_node, computed, to_node
from ooc.functions.searching import searchsorted
from ooc.graph.kinds import deferred, leaf
from ooc.graph.node import Limits, Node

__all__ = ["bincount", "histogram", "histogram2d", "histogramdd"]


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


def _binned(x: Node, bins: Any, range: Any) -> tuple[Node, Node]:
    if isinstance(bins, str):
        raise TypeError("give bins as a number or as edges: ooc has no rules to estimate them")
    x = astype(x, np.uint8) if x.dtype == bool else x
    if range is not None:
        range = tuple(map(computed, range))
    if (bins := np.asarray(bins)).ndim:
        return _given_bins(x, bins, range)
    return _equal_bins(x, operator.index(bins), range)


@defers
def histogram(
    x: Any, /, bins: Any = 10, range: Any = None, density: bool | None = None, weights: Any = None
) -> tuple[Node, Node]:
    """The counts and the edges. Without `range` or edges, a first pass finds the extremes."""
    x = as_node(x)
    if weights is not None and as_node(weights).shape != x.shape:
        raise ValueError("weights should have the same shape as a.")
    edges, codes = _binned(ravel(x), bins, range)
    weights = None if weights is None else ravel(broadcast_to(weights, x.shape))
    counts = along(_tally(codes, weights, edges.rows + 1), 0, 1, -1)
    counts = astype(counts, INDEX if weights is None else weights.dtype)
    if density:
        counts = divide(divide(counts, astype(diff(edges), float)), reductions.sum(counts))
    return counts, edges


@defers
def _joint_histogram(
    columns: list[Node], bins: Any, ranges: Any, density: Any, weights: Any
) -> tuple[Node, ...]:
    """The counts, and then the edges along each axis."""
    shapes = {x.shape for x in (*columns, *([] if weights is None else [as_node(weights)]))}
    if len(shapes) != 1 or len(shapes.pop()) != 1:
        raise ValueError("the coordinates and any weights must be 1-D, and have the same length")
    bins = bins if np.iterable(bins) and not isinstance(bins, str) else [bins] * len(columns)
    ranges = [None] * len(columns) if ranges is None else ranges
    if not len(bins) == len(ranges) == len(columns):
        raise ValueError(f"bins and range must each have an entry for all {len(columns)} axes")
    common, edges, cells = np.result_type(*(x.dtype for x in columns)), [], as_node(0)
    for x, own, ends in zip(columns, bins, ranges):
        # NumPy spaces these edges in the dtype of the range, whatever that of the values.
        dtype = common if ends is None or np.ndim(own) else float
        found, codes = _binned(astype(x, dtype), own, ends)
        edges.append(found)
        cells = add(multiply(cells, found.rows + 1), codes)
    shape = [found.rows + 1 for found in edges]  # with a bin for what falls outside, at both ends
    weights = None if weights is None else astype(weights, float, casting="safe")
    counts = reshape(astype(_tally(cells, weights, math.prod(shape)), float), shape)
    counts = index(counts, (slice(1, -1),) * len(shape))
    if density:
        total = reductions.sum(counts)
        for axis, found in enumerate(edges):
            counts = divide(counts, reshape(diff(found), (-1, *[1] * (len(shape) - 1 - axis))))
        counts = divide(counts, total)
    return counts, *edges


def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: bool | None = None, weights: Any = None
) -> tuple[Node, list[Node]]:
    """`sample` has a row for each point, or is a list with an array for each coordinate."""
    if isinstance(sample, list | tuple) and len(sample) and np.ndim(sample[0]):
        columns = list(map(as_node, sample))
    else:
        points = as_node(sample)
        columns = list(unstack(points, axis=1)) if points.ndim > 1 else [points]
    counts, *edges = _joint_histogram(columns, bins, range, density, weights)
    return counts, edges


def histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: bool | None = None,
    weights: Any = None,
) -> tuple[Node, ...]:  # fmt: skip
    if hasattr(bins, "__len__") and len(bins) != 2:  # the same edges for both
        bins = [np.asarray(bins)] * 2
    return _joint_histogram([as_node(x), as_node(y)], bins, range, density, weights)
