"""Combining rows by group, and counting into bins."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from ooc.algorithms.building import INDEX, constant
from ooc.algorithms.grouping import counted, scattered
from ooc.functions import reductions
from ooc.functions.deferring import defers
from ooc.functions.elementwise import (
    astype,
    by_parts,
    divide,
    equal,
    not_equal,
    subtract,
    where,
)
from ooc.functions.indexing import along, index
from ooc.functions.joining import diff
from ooc.functions.manipulation import broadcast_to, ravel
from ooc.functions.operands import as_node, computed, to_node
from ooc.functions.searching import searchsorted
from ooc.graph.kinds import deferred, leaf
from ooc.graph.node import Limits, Node
from ooc.graph.rowwise import native

__all__ = ["bincount", "histogram"]


@defers
def combined(name: str, x: Node, codes: Node, keys: Node) -> Node:
    """The sum, min or max for each key, through the few dtypes that the algorithm takes."""
    if x.shape[0] != codes.shape[0]:
        raise ValueError(f"there are {codes.shape[0]} keys for {x.shape[0]} rows")
    x, kind = native(x), x.dtype.kind
    if kind == "c" and name == "sum":
        return by_parts(lambda part: combined(name, part, codes, keys), x)
    if kind == "m" or (kind == "M" and name != "sum"):
        ticks = combined(name, astype(x, INDEX), codes, keys)
        missing = combined("max", not_equal(x, x), codes, keys)
        return where(missing, np.array("NaT", x.dtype), astype(ticks, x.dtype))
    if kind not in "biuf" or x.dtype.char == "g":
        raise TypeError(f"there is no group {name} of dtype {x.dtype}")
    wide = (
        np.float32 if x.dtype.char in "ef" else {"f": np.float64, "u": np.uint64}.get(kind, INDEX)
    )
    result = scattered(name, codes, astype(x, wide), keys.rows)
    return result if name == "sum" else astype(result, x.dtype)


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


def _edges_measured(node: Node, limits: Limits, values: Any) -> Node:
    ends = np.array(values or (0, 1), node.args[0].dtype)
    return leaf(np.histogram_bin_edges(ends, node.rows - 1))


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
    known = np.histogram_bin_edges(np.empty(0, x.dtype), np.asarray(bins)[()], range)
    edges, count = as_node(known), len(known) - 1
    if range is None and not np.ndim(bins) and x.size:
        needs = [reductions.min(x), reductions.max(x)]
        edges = deferred(_edges_measured, needs, [], known.shape, known.dtype)
    flat = ravel(x)
    # Code 0 and the last code collect what falls outside, NaN included.
    codes = subtract(searchsorted(edges, flat, "right"), equal(flat, index(edges, -1)))
    weights = None if weights is None else ravel(broadcast_to(weights, x.shape))
    counts = along(_tally(codes, weights, count + 2), 0, 1, -1)
    counts = astype(counts, INDEX if weights is None else weights.dtype)
    if density:
        counts = divide(divide(counts, astype(diff(edges), float)), reductions.sum(counts))
    return counts, edges
