"""Sorting, searching and sets."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ooc.algorithms.building import INDEX
from ooc.algorithms.grouping import counted, distinct, scattered
from ooc.algorithms.rows import iota
from ooc.algorithms.sorting import sorted_along
from ooc.algorithms.taking import searched
from ooc.api.array import Array
from ooc.api.opening import as_array, as_node
from ooc.functions.creation import full
from ooc.functions.deferring import defers
from ooc.functions.elementwise import where
from ooc.functions.indexing import flat_positions, take, take_valid
from ooc.functions.manipulation import flip, ravel
from ooc.graph.rowwise import native

__all__ = [
    "argsort", "digitize", "flatnonzero", "isin", "nonzero", "searchsorted", "sort", "unique",
    "unique_all", "unique_counts", "unique_inverse", "unique_values",
]  # fmt: skip


def orderable(x: Any) -> Array:
    node = as_node(x)
    if node.dtype.kind == "V":
        raise TypeError("ooc does not order structured arrays: use one field, or a Table's column")
    return Array(native(node))


@defers
def _sorted(x: Any, axis: int | None, descending: bool, positions: bool) -> Array:
    original = as_array(x).dtype
    x = orderable(ravel(x) if axis is None else x)
    axis = normalize_axis_index(axis or 0, x.ndim)
    if not x.size:
        return x.astype(INDEX if positions else original)
    if descending:  # flipped twice, so that equal values keep their order
        result = flip(_sorted(flip(x, axis), axis, False, positions), axis)
        return x.shape[axis] - 1 - result if positions else result.astype(original)
    return Array(sorted_along(x._node, axis, positions)).astype(INDEX if positions else original)


def sort(
    x: Any,
    /,
    axis: int | None = -1,
    kind: Any = None,
    *,
    descending: bool = False,
    stable: Any = True,
) -> Array:
    """Always stable, with NaN last."""
    return _sorted(x, axis, descending, False)


def argsort(
    x: Any,
    /,
    axis: int | None = -1,
    kind: Any = None,
    *,
    descending: bool = False,
    stable: Any = True,
) -> Array:
    """Always stable, with NaN last."""
    return _sorted(x, axis, descending, True)


def flatnonzero(x: Any, /) -> Array:
    return flat_positions(as_array(x))


@defers
def nonzero(x: Any, /) -> tuple[Array, ...]:
    x = as_array(x)
    if not x.ndim:
        raise ValueError("Calling nonzero on 0d arrays is not allowed.")
    rest, found = flat_positions(x), []
    for length in x.shape[:0:-1]:
        found.append(rest % max(length, 1))
        rest = rest // max(length, 1)
    return rest, *reversed(found)


@defers
def searchsorted(x1: Any, x2: Any, /, side: str = "left", sorter: Any = None) -> Array:
    haystack, needles = orderable(x1), orderable(x2)
    if haystack.ndim != 1:
        raise ValueError("the sorted array must be 1-D")
    if side not in ("left", "right"):
        raise ValueError(f"side must be 'left' or 'right', not {side!r}")
    if not (haystack.size and needles.size):
        return full(needles.shape, 0)
    haystack = haystack if sorter is None else take(haystack, sorter)
    dtype = np.result_type(haystack.dtype, needles.dtype)
    return Array(searched(haystack.astype(dtype)._node, needles.astype(dtype)._node, side))


def digitize(x: Any, bins: Any, right: bool = False) -> Array:
    bins, side = np.asarray(bins), "left" if right else "right"
    np.digitize([], bins)  # NumPy's checks
    if len(bins) > 1 and bins[0] > bins[-1]:
        return len(bins) - searchsorted(bins[::-1], x, side)
    return searchsorted(bins, x, side)


@defers
def isin(
    element: Any, test_elements: Any, /, assume_unique: bool = False, invert: bool = False
) -> Array:
    x, known = orderable(element), orderable(sort(test_elements, None))
    if not known.size:
        return full(x.shape, bool(invert))
    nearest = take_valid(known, searchsorted(known, x).clip(max=len(known) - 1), 0)
    return nearest != x if invert else nearest == x


class UniqueAll(NamedTuple):
    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCounts(NamedTuple):
    values: Array
    counts: Array


class UniqueInverse(NamedTuple):
    values: Array
    inverse_indices: Array


@defers
def _unique(x: Any, equal_nan: bool) -> UniqueAll:
    x, dtype = orderable(x), as_array(x).dtype
    flat = ravel(x)
    values = Array(distinct(flat._node, equal_nan))
    return UniqueAll(values.astype(dtype), *_occurrences(values, flat, x.shape, equal_nan))


@defers
def _occurrences(values: Array, flat: Array, shape: Any, equal_nan: bool) -> tuple[Array, ...]:
    codes = searchsorted(values, flat)
    if flat.dtype.kind == "c":  # the one kind whose NaNs are not all in the same place of the order
        codes = codes.clip(max=len(values) - 1)
    if not equal_nan and flat.dtype.kind in "fmM":
        codes = where(flat == flat, codes, codes + (flat != flat).cumsum() - 1)
    firsts = Array(scattered("min", codes._node, iota(len(flat)), len(values)))
    return firsts, codes.reshape(shape), Array(counted(codes._node, len(values)))


def unique(
    x: Any, /, return_index: bool = False, return_inverse: bool = False,
    return_counts: bool = False, *, equal_nan: bool = True,
) -> Any:  # fmt: skip
    values, *rest = _unique(x, equal_nan)
    wanted = [a for a, asked in zip(rest, (return_index, return_inverse, return_counts)) if asked]
    return (values, *wanted) if wanted else values


def unique_all(x: Any, /) -> UniqueAll:
    return _unique(x, False)


def unique_counts(x: Any, /) -> UniqueCounts:
    return UniqueCounts(*unique(x, return_counts=True, equal_nan=False))


def unique_inverse(x: Any, /) -> UniqueInverse:
    return UniqueInverse(*unique(x, return_inverse=True, equal_nan=False))


def unique_values(x: Any, /) -> Array:
    return unique(x, equal_nan=False)
