"""Reductions of an array of any size to about one value for each pixel."""

from __future__ import annotations

import numpy as np

from ooc.algorithms.grouping import scattered
from ooc.algorithms.rows import iota
from ooc.functions import reductions
from ooc.functions.elementwise import Term, apply_ufunc, astype, where
from ooc.functions.manipulation import reshape
from ooc.functions.operands import as_node
from ooc.functions.padding import pad
from ooc.graph.node import Node


def finite(x: Term, otherwise: float) -> Node:
    if not x.node.size:
        raise ValueError(f"there is nothing to plot: the shape is {x.node.shape}")
    values = astype(x, np.float64)
    return where(apply_ufunc("isfinite", values), values, otherwise)


def totals(x: Term) -> list[Node]:
    """What a mean is made of."""
    return [finite(x, 0), astype(np.isfinite(x), np.float64)]


def mean(total: np.ndarray, count: np.ndarray) -> np.ndarray:
    return total / np.where(count > 0, count, np.nan)


def bin_width(length: int, bins: int) -> int:
    return -(-length // bins)


def binned_rows(name: str, x: Node, bins: int) -> Node:
    """Reduces runs of rows as groups, since one run of a long array would not fit in memory."""
    width = bin_width(x.rows, bins)
    return scattered(name, as_node(Term(iota(x.rows)) // width), x, bin_width(x.rows, width))


def binned_columns(x: Node, bins: int) -> Node:
    width = bin_width(x.shape[-1], bins)
    if spare := -x.shape[-1] % width:
        x = pad(x, [(0, 0)] * (x.ndim - 1) + [(0, spare)])
    return reductions.sum(reshape(x, (*x.shape[:-1], -1, width)), -1)
