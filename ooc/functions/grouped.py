"""Statistics with a row for each group.

Those of 1-D values share one pass and one hash table. Values with more axes are far larger than
their keys, so a first pass numbers the groups, and rows then go straight to their group's place.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ooc.algorithms.aggregating import aggregated, distinct_keys
from ooc.algorithms.building import INDEX, constant
from ooc.algorithms.group_series import counted_quantile
from ooc.algorithms.grouping import scattered
from ooc.algorithms.matching import matched
from ooc.algorithms.quantiles import Quantiles
from ooc.algorithms.reductions import Reduction
from ooc.algorithms.rows import iota
from ooc.functions.creation import ones_like
from ooc.functions.deferring import defers, later
from ooc.functions.elementwise import (
    Term,
    add,
    astype,
    by_parts,
    divide,
    equal,
    inexact,
    not_equal,
    present,
    sqrt,
    subtract,
    where,
    without_nan,
)
from ooc.functions.indexing import index, take_along_axis, take_valid
from ooc.functions.joining import stack
from ooc.functions.keys import is_there, missing_value, plain, plain_each
from ooc.functions.manipulation import broadcast_to, ravel, reshape
from ooc.graph.kinds import deferred, leaf
from ooc.graph.node import Limits, Node
from ooc.graph.rowwise import native

_NOWHERE = 2**63 - 1  # a position after all others
_MOST_DENSE_BYTES = 1 << 20


def _same_rows(*nodes: Node) -> None:
    for node in nodes[1:]:
        if node.rows != nodes[0].rows:
            raise ValueError(f"there are {node.rows} keys for {nodes[0].rows} rows")


def _key(at: int, *keys: Node) -> Node:
    _same_rows(*keys)
    return plain(keys[at]).restore(distinct_keys(plain_each(keys))[at])


def _hashed(name: str, dtype: np.dtype, x: Node, *keys: Node) -> Node:
    _same_rows(x, *keys)
    return aggregated(plain_each(keys), name, dtype, None if name == "count" else native(x))


def _codes(*keys: Node) -> Node:
    _same_rows(*keys)
    columns = plain_each(keys)
    return later(_match, [*distinct_keys(columns), *columns], keys[0].shape, INDEX)


def _match(*nodes: Node) -> Node:
    table, keys = nodes[: len(nodes) // 2], nodes[len(nodes) // 2 :]
    return matched(table, iota(table[0].rows), keys)


@defers
def _scattered(name: str, x: Node, codes: Node, keys: Node) -> Node:
    _same_rows(x, codes)
    return scattered(name, codes, x, keys.rows)


def _possible_values(key: Node) -> int | None:
    """How many there are from 0 on, if that is sure."""
    if isinstance(op := key.op, Reduction) and op.name in ("argmin", "argmax"):
        return math.prod([key.args[0].shape[axis] for axis in op.axes])
    return {"?": 2, "B": 256}.get(key.dtype.char)


def _as_computed(node: Node, limits: Limits, values: Any) -> Node:
    """A value that an earlier phase computes shares a pass with the keys."""
    return leaf(values[0]) if values else constant(0, node.shape, node.dtype)


def upright(column: Node, like: Node) -> Node:
    """A 1-D array, to broadcast along the rows of another."""
    return index(column, (slice(None), *[None] * (like.ndim - 1))) if like.ndim > 1 else column


@defers
def _row_numbers(x: Node) -> Node:
    return upright(iota(x.rows), x)


def _each_element(x: Node, key: Node | None = None) -> Node:
    """The key of each element's row, or else the number of its column."""
    own = upright(key, x) if key else reshape(iota(math.prod(x.shape[1:])), x.shape[1:])
    return ravel(broadcast_to(own, x.shape))


def _in_rows(result: Node, x: Node, keys: Node) -> Node:
    return reshape(result, (keys.rows, *x.shape[1:]))


def _like(function: Callable[..., Any], x: Node, result: Node) -> Node:
    return astype(result, function(np.ones(1, x.dtype), keepdims=True).dtype)


def _is_real(x: Node) -> bool:
    return x.dtype.kind in "biuf" and x.dtype.char != "g"


class Groups:
    """Rows that agree in all the 1-D `columns`. Results are in the order of the distinct `keys`."""

    def __init__(self, columns: Sequence[Node]) -> None:
        self.columns = columns
        self.keys = [later(_key, columns, (None,), x.dtype, at) for at, x in enumerate(columns)]
        self.codes = later(_codes, columns, columns[0].shape, INDEX)

    def _hashes(self, x: Node) -> bool:
        return x.ndim == 1

    def _reduced(self, name: str, x: Node, dtype: Any, result: Any = None) -> Node:
        """The reducer of that name, over `x` as `dtype`."""
        args = [x, *self.columns]
        return later(_hashed, args, (None,), result or dtype, name, np.dtype(dtype))

    def combined(self, name: str, x: Node, skipna: bool = False) -> Node:
        """The min, max or sum, the last in 64 bits, through the few dtypes that algorithms take."""
        kind = x.dtype.kind
        if kind == "c" and name == "sum":
            return by_parts(self._sum_of_part, without_nan(x, 0) if skipna else x)
        if kind == "m" and name == "sum":
            total = astype(self.combined(name, where(present(x), astype(x, INDEX), 0)), x.dtype)
            spoilt = self.combined("max", not_equal(x, x))
            return total if skipna else where(spoilt, missing_value(x.dtype), total)
        if kind in "mM" and name != "sum":
            turn = int((name == "min") == skipna)  # NaT is the least integer, and so wraps around
            ticks = self.combined(name, subtract(astype(x, INDEX), turn))
            return astype(add(ticks, turn), x.dtype)
        if not _is_real(x):
            raise TypeError(f"there is no group {name} of dtype {x.dtype}")
        wide, skipna = {"f": float, "u": np.uint64}.get(kind, INDEX), skipna and kind == "f"
        if self._hashes(x):
            result = self._reduced("nan" * skipna + name, x, wide)
        else:
            loser = {"sum": 0, "min": np.inf, "max": -np.inf}[name]
            rows = without_nan(x, loser) if skipna else x
            rows = astype(rows, np.float32 if x.dtype.char in "ef" else wide)
            result = self._of_rows(name, rows)
            result = where(self.count(x), result, np.nan) if skipna and loser else result
        return result if name == "sum" else astype(result, native(x).dtype)

    def _of_rows(self, name: str, x: Node) -> Node:
        """Keys that can only be small numbers are their own places, so one pass does."""
        key, *others = self.columns
        places = None if others or None in x.shape[1:] else _possible_values(key)
        if not places or places * x.row_bytes > _MOST_DENSE_BYTES:
            return _scattered(name, x, self.codes, self.keys[0])
        dense = _scattered(name, x, astype(key, INDEX), iota(places))
        dense = deferred(_as_computed, [dense], [], dense.shape, dense.dtype)
        return take_valid(dense, astype(self.keys[0], INDEX), 0)

    def _sum_of_part(self, part: Node) -> Node:
        return self.combined("sum", part)

    def size(self) -> Node:
        return self._reduced("count", self.columns[0], INDEX)

    def count(self, x: Node, skipna: bool = False) -> Node:
        """Of what is not NaN. With `skipna`, empty text does not count either."""
        if x.dtype.kind not in ("fcmMSU" if skipna else "fcmM"):
            if self._hashes(x):
                return self._reduced("count", x, INDEX)
            return self.combined("sum", ones_like(x, bool))
        if self._hashes(x) and x.dtype.char in "efdmM":
            return self._reduced("nancount", x, x.dtype.newbyteorder("="), INDEX)
        return self.combined("sum", is_there(x))

    def _divisor(self, x: Node, skipna: bool) -> Node:
        return self.count(x) if skipna and x.dtype.kind in "fcmM" else upright(self.size(), x)

    def _wide_mean(self, x: Node, skipna: bool) -> Node:
        total = self.combined("sum", astype(x, float) if x.dtype.kind in "biu" else x, skipna)
        return divide(total, self._divisor(x, skipna))

    def sum(self, x: Node, skipna: bool = False) -> Node:
        return _like(np.sum, x, self.combined("sum", x, skipna))

    def mean(self, x: Node, skipna: bool = False) -> Node:
        return _like(np.mean, x, self._wide_mean(x, skipna))

    def _squares(self, x: Node, skipna: bool) -> Node:
        """Of the deviations from the mean."""
        if self._hashes(x) and _is_real(x):
            return self._reduced("nansquares" if skipna else "squares", x, float)
        squares = abs(Term(x) - take_valid(self._wide_mean(x, skipna), self.codes, 0)) ** 2
        return self.combined("sum", where(present(x), squares, 0) if skipna else squares.node)

    def _wide_var(self, x: Node, ddof: float, skipna: bool) -> Node:
        inexact(x)  # which refuses what is not a number
        freedom = Term(self._divisor(x, skipna)) - ddof
        return where(freedom > 0, divide(self._squares(x, skipna), freedom), np.nan)

    def var(self, x: Node, ddof: float = 0, skipna: bool = False) -> Node:
        return _like(np.var, x, self._wide_var(x, ddof, skipna))

    def std(self, x: Node, ddof: float = 0, skipna: bool = False) -> Node:
        return _like(np.var, x, sqrt(self._wide_var(x, ddof, skipna)))

    def min(self, x: Node, skipna: bool = False) -> Node:
        if x.dtype.kind in "SU":
            return self._from_tally(x, lambda groups, values, _: groups.first(values, skipna))
        return self.combined("min", x, skipna)

    def max(self, x: Node, skipna: bool = False) -> Node:
        if x.dtype.kind in "SU":
            return self._from_tally(x, lambda groups, values, _: groups.last(values))
        return self.combined("max", x, skipna)

    def _position(self, name: str, where_: Node) -> Node:
        """The least or greatest number of a row where that is true, or -1."""
        nowhere = _NOWHERE if name == "min" else -1
        found = self.combined(name, where(where_, _row_numbers(where_), nowhere))
        return where(equal(found, _NOWHERE), -1, found)

    def _end(self, name: str, x: Node, skipna: bool) -> Node:
        skipna, extreme = skipna and x.dtype.kind in "fcmMSU", "min" if name == "first" else "max"
        if self._hashes(x) and (_is_real(x) or x.dtype.kind in "mM"):
            dtype = native(x).dtype
            return astype(self._reduced("nan" * skipna + name, x, dtype), dtype)
        if not skipna:
            return take_valid(x, self.combined(extreme, _row_numbers(self.columns[0])), 0)
        at = Term(self._position(extreme, is_there(x)))
        valid = where(at < 0, 0, at)
        found = take_valid(x, valid, 0) if x.ndim == 1 else take_along_axis(x, valid, 0)
        return where(at < 0, missing_value(x.dtype), found)

    def first(self, x: Node, skipna: bool = False) -> Node:
        return self._end("first", x, skipna)

    def last(self, x: Node, skipna: bool = False) -> Node:
        return self._end("last", x, skipna)

    def _arg(self, name: str, x: Node, skipna: bool) -> Node:
        if self._hashes(x) and _is_real(x):
            skipna = skipna and x.dtype.kind == "f"
            found = self._reduced(f"{'nan' * skipna}arg{name}", x, native(x).dtype, INDEX)
            return where(equal(found, _NOWHERE), -1, found)
        best = Term(take_valid(getattr(self, name)(x, skipna), self.codes, 0)) == x
        return self._position(
            "min", (best & is_there(x) if skipna else best | not_equal(x, x)).node
        )

    def argmin(self, x: Node, skipna: bool = False) -> Node:
        return self._arg("min", x, skipna)

    def argmax(self, x: Node, skipna: bool = False) -> Node:
        return self._arg("max", x, skipna)

    def _from_tally(self, x: Node, statistic: Callable[[Groups, Node, Node], Node]) -> Node:
        """`statistic` gets the distinct values of each group, in order, and how often each came."""
        if x.ndim > 1:
            columns = [later(_each_element, [x, key], (None,), key.dtype) for key in self.columns]
            elements = Groups([*columns, later(_each_element, [x], (None,), INDEX)])
            result = elements._from_tally(ravel(x), statistic)
            return later(_in_rows, [result, x, self.keys[0]], (None, *x.shape[1:]), result.dtype)
        tally = Groups([*self.columns, x])
        return statistic(Groups(tally.keys[:-1]), tally.keys[-1], tally.size())

    def nunique(self, x: Node, skipna: bool = False) -> Node:
        return self._from_tally(
            x, lambda groups, values, _: groups.count(values, True) if skipna else groups.size()
        )

    def _order_statistic(self, x: Node, wanted: Quantiles) -> Node:
        def statistic(groups: Groups, values: Node, counts: Node) -> Node:
            valid = groups.sum(where(present(values), counts, 0))
            args = [native(values), counts, groups.sum(counts), valid]
            return later(counted_quantile, args, (None,), wanted.dtype, wanted)

        return self._from_tally(x, statistic)

    def median(self, x: Node, skipna: bool = False) -> Node:
        if x.dtype.kind == "M":
            return self.quantile(x, 0.5, "linear", skipna)
        dtype = np.median(np.zeros((1, 1), native(x).dtype), 0).dtype
        return self._order_statistic(x, Quantiles((0.5,), "median", skipna, dtype))

    def quantile(self, x: Node, q: Any, method: Any = "linear", skipna: bool = False) -> Node:
        # NumPy checks the arguments and chooses the dtype.
        dtype = np.quantile(np.zeros((1, 1), native(x).dtype), q, 0, method=method).dtype
        if np.ndim(q) > 1 or not np.size(q):
            raise ValueError("q must be a number, or a sequence of them")
        each = (Quantiles((float(one),), method, skipna, dtype) for one in np.ravel(q))
        parts = [self._order_statistic(x, wanted) for wanted in each]
        return stack(parts) if np.ndim(q) else parts[0]


class Numbered(Groups):
    """Groups whose int64 codes are at hand, and whose keys may include some that no row has.

    `combined` and the statistics up to `max` have a row for each key.
    """

    def __init__(self, codes: Node, keys: Node) -> None:
        self.columns, self.keys, self.codes = [codes], [keys], codes

    def _hashes(self, x: Node) -> bool:
        return False

    def _of_rows(self, name: str, x: Node) -> Node:
        return _scattered(name, x, self.codes, self.keys[0])

    def size(self) -> Node:
        return self.combined("sum", ones_like(self.codes))
