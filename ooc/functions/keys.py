"""Keys as the algorithms take them, and the values that mark what is missing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ooc.algorithms.building import INDEX, apply, constant
from ooc.algorithms.grouping import distinct_by_sorting
from ooc.algorithms.joining import concatenated
from ooc.algorithms.taking import searched
from ooc.algorithms.text import coded, spelled
from ooc.functions.deferring import defers, later
from ooc.functions.elementwise import add, astype, not_equal, pointwise, present, where
from ooc.functions.indexing import take_valid
from ooc.functions.operands import as_node
from ooc.graph.node import Node
from ooc.graph.rowwise import native


class PlainKeys(NamedTuple):
    """They are in the order of what they stand for, and are equal only where their bytes are."""

    columns: Sequence[Node]
    restore: Callable[[Node], Node]


def plain(*columns: Node) -> PlainKeys:
    """For columns of one dtype, whose lengths are known, and that are compared with each other."""
    dtype, columns = columns[0].dtype, tuple(map(native, columns))
    if found := coded(*columns):
        words = found.words
        return PlainKeys(found.codes, lambda at: later(_spell, [at], at.shape, dtype, words, dtype))
    if columns[0].dtype.char in "FDGg":
        values = distinct_by_sorting(concatenated(columns), True)
        places = [later(_places, [values, x], x.shape, INDEX) for x in columns]
        return PlainKeys(places, lambda at: astype(take_valid(values, at, 0), dtype))
    if columns[0].dtype.kind == "f":  # one zero, and one NaN
        columns = tuple(where(present(x), add(x, 0), np.nan) for x in columns)
    return PlainKeys(columns, lambda keys: astype(keys, dtype))


def plain_each(keys: Sequence[Node]) -> list[Node]:
    return [plain(key).columns[0] for key in keys]


def _spell(words: Any, dtype: np.dtype, codes: Node) -> Node:
    return spelled(codes, words, dtype)


def _places(values: Node, x: Node) -> Node:
    if not x.rows:
        return constant(0, x.shape, INDEX)
    # Complex NaNs are not all in the same place of the order.
    return apply("minimum", searched(values, x, "left"), values.rows - 1)


def as_key(x: Any, what: str = "a key") -> Node:
    node = as_node(x)
    if node.ndim != 1:
        raise ValueError(f"{what} must be 1-D, not of shape {node.shape}")
    if node.dtype.kind == "V":
        raise TypeError(f"{what} cannot be a structured array: give each of its fields")
    return node


def missing_value(dtype: np.dtype) -> np.ndarray:
    """NaN, NaT or empty text. Other dtypes have none, and give zero."""
    if dtype.kind in "fcmM":
        return np.array("NaT" if dtype.kind in "mM" else np.nan, dtype)
    return np.zeros((), dtype)


def is_there(x: Node) -> Node:
    """Where values are not missing."""
    return not_equal(x, missing_value(x.dtype)) if x.dtype.kind in "SU" else present(x)


def _exactly(values: np.ndarray, dtype: np.dtype, what: str) -> np.ndarray:
    result = values.astype(dtype)
    changed = (result.astype(values.dtype) != values) & (values == values)
    if values.dtype.kind in "iu" and values.itemsize == 8:  # the largest would round up, and back
        changed |= values == np.iinfo(values.dtype).max
    if changed.any():
        raise ValueError(f"{what} has {values[changed][0]}, which {dtype} cannot hold exactly")
    return result


@defers
def exactly(x: Node, dtype: np.dtype, what: str) -> Node:
    """As a wider dtype. A value that this would change is an error, as it streams."""
    x, old = native(x), x.dtype
    may_change = old.kind in "mM" or (old.kind in "iu" and dtype.kind in "fc" and old.itemsize == 8)
    if x.dtype == dtype or not may_change:
        return astype(x, dtype)
    return pointwise(_exactly, x, dtype, dtype, what)


def nullable(x: Node, what: str) -> Node:
    """In a dtype that has a missing value."""
    if x.dtype.kind == "V":
        raise TypeError(f"{what} is structured, and so has no missing value")
    return exactly(x, np.dtype(float), what) if x.dtype.kind in "biu" else x
