"""Sorting, searching and sets."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ooc.algorithms.building import INDEX
from ooc.algorithms.grouping import counted, distinct_by_sorting, scattered
from ooc.algorithms.ordinals import row_keys, rows_of
from ooc.algorithms.rows import iota
from ooc.algorithms.sorting import sorted_along
from ooc.algorithms.taking import searched
from ooc.algorithms.text import coded, is_padded, mapped_text, may_be_compact, spelled
from ooc.functions import elementwise
from ooc.functions.creation import full
from ooc.functions.deferring import defers
from ooc.functions.elementwise import Term, astype, clip, equal, not_equal, present, subtract
from ooc.functions.grouped import Groups
from ooc.functions.indexing import along, flat_positions, take, take_valid
from ooc.functions.manipulation import flip, moveaxis, ravel, reshape
from ooc.functions.operands import as_node
from ooc.functions.scans import cumsum
from ooc.graph.kinds import known_value
from ooc.graph.node import Node
from ooc.graph.rowwise import native

__all__ = [
    "argsort", "digitize", "flatnonzero", "isin", "nonzero", "searchsorted", "sort", "unique",
    "unique_all", "unique_counts", "unique_inverse", "unique_values", "where",
]  # fmt: skip


def orderable(x: Any) -> Node:
    node = as_node(x)
    if node.dtype.kind == "V":
        raise TypeError("ooc does not order structured arrays: use one field, or a Table's column")
    return native(node)


@defers
def _sorted(x: Any, axis: int | None, descending: bool, positions: bool) -> Node:
    original = as_node(x).dtype
    x = orderable(ravel(x) if axis is None else x)
    axis = normalize_axis_index(axis or 0, x.ndim)
    if not x.size:
        return astype(x, INDEX if positions else original)
    if found := coded(x):
        result = _sorted(found.codes[0], axis, descending, positions)
        return result if positions else spelled(result, found.words, original)
    if descending:  # flipped twice, so that equal values keep their order
        result = flip(_sorted(flip(x, axis), axis, False, positions), axis)
        return subtract(x.shape[axis] - 1, result) if positions else astype(result, original)
    return astype(sorted_along(x, axis, positions), INDEX if positions else original)


def sort(
    x: Any, /, axis: int | None = -1, kind: Any = None, *, descending: bool = False,
    stable: Any = True,
) -> Node:  # fmt: skip
    """Always stable, with NaN last."""
    return _sorted(x, axis, descending, False)


def argsort(
    x: Any, /, axis: int | None = -1, kind: Any = None, *, descending: bool = False,
    stable: Any = True,
) -> Node:  # fmt: skip
    """Always stable, with NaN last."""
    return _sorted(x, axis, descending, True)


def where(condition: Any, x: Any = None, y: Any = None, /) -> Any:
    if x is None and y is None:
        return nonzero(condition)
    if x is None or y is None:
        raise ValueError("either both or neither of x and y should be given")
    return elementwise.where(condition, x, y)


def flatnonzero(x: Any, /) -> Node:
    return flat_positions(as_node(x))


@defers
def nonzero(x: Any, /) -> tuple[Node, ...]:
    x = as_node(x)
    if not x.ndim:
        raise ValueError("Calling nonzero on 0d arrays is not allowed.")
    rest, found = Term(flat_positions(x)), []
    for length in x.shape[:0:-1]:
        found.append(rest % max(length, 1))
        rest = rest // max(length, 1)
    return tuple(as_node(at) for at in (rest, *reversed(found)))


@defers
def searchsorted(x1: Any, x2: Any, /, side: str = "left", sorter: Any = None) -> Node:
    haystack, needles = orderable(x1), orderable(x2)
    if haystack.ndim != 1:
        raise ValueError("the sorted array must be 1-D")
    if side not in ("left", "right"):
        raise ValueError(f"side must be 'left' or 'right', not {side!r}")
    if not (haystack.size and needles.size):
        return full(needles.shape, 0)
    haystack = haystack if sorter is None else take(haystack, sorter)
    if (is_padded(haystack) or is_padded(needles)) and (found := coded(haystack, needles)):
        haystack, needles = found.codes
    dtype = np.result_type(haystack.dtype, needles.dtype)
    return searched(astype(haystack, dtype), astype(needles, dtype), side)


def digitize(x: Any, bins: Any, right: bool = False) -> Node:
    bins, side = np.asarray(bins), "left" if right else "right"
    np.digitize([], bins)  # NumPy's checks
    if len(bins) > 1 and bins[0] > bins[-1]:
        return subtract(len(bins), searchsorted(bins[::-1], x, side))
    return searchsorted(bins, x, side)


def _is_among(known: np.ndarray, invert: bool, values: np.ndarray) -> np.ndarray:
    return (known.take(known.searchsorted(values), mode="clip") == values) ^ invert


@defers
def isin(
    element: Any, test_elements: Any, /, assume_unique: bool = False, invert: bool = False
) -> Node:
    x, tests = orderable(element), orderable(ravel(test_elements))
    if tests.dtype.kind == "U" and tests.size and may_be_compact(x):
        if (values := known_value(tests)) is not None:
            among = functools.partial(_is_among, np.unique(values), bool(invert))
            return mapped_text(among, x, np.dtype(bool))
        x, tests = found.codes if (found := coded(x, tests)) else (x, tests)
    known = sort(tests)
    if not known.size:
        return full(x.shape, bool(invert))
    nearest = take_valid(known, clip(searchsorted(known, x), max=known.rows - 1), 0)
    return not_equal(nearest, x) if invert else equal(nearest, x)


class UniqueAll(NamedTuple):
    values: Node
    indices: Node
    inverse_indices: Node
    counts: Node


class UniqueCounts(NamedTuple):
    values: Node
    counts: Node


class UniqueInverse(NamedTuple):
    values: Node
    inverse_indices: Node


@defers
def _unique(x: Any, equal_nan: bool) -> UniqueAll:
    x, dtype = orderable(x), as_node(x).dtype
    flat = ravel(x)
    if not equal_nan and dtype.kind in "fcmM":  # each NaN is then a value of its own
        values = distinct_by_sorting(flat, False)
        return UniqueAll(astype(values, dtype), *_occurrences(values, flat, x.shape))
    groups = Groups([flat])
    firsts, codes = groups.min(iota(flat.rows)), reshape(groups.codes, x.shape)
    return UniqueAll(astype(groups.keys[0], dtype), firsts, codes, groups.size())


@defers
def _occurrences(values: Node, flat: Node, shape: Any) -> tuple[Node, ...]:
    codes = searchsorted(values, flat)
    if flat.dtype.kind == "c":  # the one kind whose NaNs are not all in the same place of the order
        codes = clip(codes, max=values.rows - 1)
    else:
        codes = where(present(flat), codes, Term(codes) + cumsum(not_equal(flat, flat)) - 1)
    firsts = scattered("min", codes, iota(flat.rows), values.rows)
    return firsts, reshape(codes, shape), counted(codes, values.rows)


@defers
def _rows_of(keys: Node, row_shape: Any, dtype: np.dtype) -> Node:
    return rows_of(keys, row_shape, dtype)


@defers
def _unique_slices(x: Any, axis: Any) -> UniqueAll:
    """As in NumPy, a slice with NaN in it equals no other."""
    rows = orderable(moveaxis(x, axis, 0))
    if rows.dtype.char in "gG":
        raise TypeError(f"unique takes no axis for dtype {rows.dtype}")
    if not rows.size:
        found = _unique(full(rows.rows, 0), True)
        return found._replace(values=along(as_node(x), axis, 1))
    found = _unique(row_keys(rows), True)
    values = _rows_of(found.values, rows.shape[1:], rows.dtype)
    return found._replace(values=astype(moveaxis(values, 0, axis), as_node(x).dtype))


def unique(
    x: Any, /, return_index: bool = False, return_inverse: bool = False,
    return_counts: bool = False, axis: int | None = None, *, equal_nan: bool = True,
) -> Any:  # fmt: skip
    axis = None if axis is None else normalize_axis_index(axis, as_node(x).ndim)
    by_slices = axis is not None and as_node(x).ndim > 1
    values, *rest = _unique_slices(x, axis) if by_slices else _unique(x, equal_nan)
    wanted = [a for a, asked in zip(rest, (return_index, return_inverse, return_counts)) if asked]
    return (values, *wanted) if wanted else values


def unique_all(x: Any, /) -> UniqueAll:
    return _unique(x, False)


def unique_counts(x: Any, /) -> UniqueCounts:
    return UniqueCounts(*unique(x, return_counts=True, equal_nan=False))


def unique_inverse(x: Any, /) -> UniqueInverse:
    return UniqueInverse(*unique(x, return_inverse=True, equal_nan=False))


def unique_values(x: Any, /) -> Node:
    return unique(x, equal_nan=False)
