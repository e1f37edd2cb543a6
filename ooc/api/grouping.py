"""Statistics of groups of rows, and of moving windows."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ooc.algorithms.windows import MovingWindow
from ooc.api.array import Array
from ooc.api.namespace import FUNCTIONS
from ooc.functions.elementwise import without_nan
from ooc.functions.groups import combined
from ooc.functions.indexing import take_valid
from ooc.functions.operands import as_node
from ooc.functions.scans import as_floats, windowed
from ooc.functions.searching import unique

where, ones_like = FUNCTIONS["where"], FUNCTIONS["ones_like"]


class groupby:
    """Rows grouped along axis 0 by a 1-D array of keys.

    `keys` are the sorted distinct keys, with NaN last, and `codes` gives each row's place among
    them. Reductions have a row for each key, and propagate NaN unless `skipna`.
    """

    def __init__(self, x: Any, keys: Any) -> None:
        self._x, keys = Array(as_node(x)), as_node(keys)
        if keys.ndim != 1 or not self._x.ndim:
            raise ValueError("groupby needs 1-D keys, and an array with a row for each")
        if len({keys.shape[0], self._x.shape[0]} - {None}) > 1:
            raise ValueError(f"there are {keys.shape[0]} keys for {self._x.shape[0]} rows")
        self.keys, self.codes = map(Array, unique(keys, return_inverse=True))

    def _combine(self, name: str, x: Array) -> Array:
        return Array(combined(name, x._node, self.codes._node, self.keys._node))

    def _divisor(self, skipna: bool) -> Array:
        if skipna and self._x.dtype.kind in "fcmM":
            return self._combine("sum", self._x == self._x)
        return self._combine("sum", ones_like(self.codes))[(..., *[None] * (self._x.ndim - 1))]

    def _total(self, x: Array, skipna: bool) -> Array:
        if skipna and x.dtype.kind == "m":
            x = where(x == x, x, np.zeros((), x.dtype))
        return self._combine("sum", Array(without_nan(x._node, 0)) if skipna else x)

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
        squares = abs(self._x - take_valid(self._wide_mean(skipna)._node, self.codes._node, 0)) ** 2
        squares = where(self._x == self._x, squares, 0) if skipna else squares
        freedom = self._divisor(skipna) - ddof
        return where(freedom > 0, self._combine("sum", squares) / freedom, np.nan)

    def var(self, ddof: float = 0, *, skipna: bool = False) -> Array:
        return self._like(np.var, self._wide_var(ddof, skipna))

    def std(self, ddof: float = 0, *, skipna: bool = False) -> Array:
        return self._like(np.var, self._wide_var(ddof, skipna) ** 0.5)


class rolling:
    """Statistics of a moving window, as pandas': the same length, and NaN values are skipped.

    A window with fewer than `min_count` values (by default, the whole window) gives NaN.
    """

    def __init__(
        self, x: Any, /, window: int, axis: int = 0, min_count: int | None = None,
        center: bool = False,
    ) -> None:  # fmt: skip
        self._x, length = as_floats(x, "rolling"), operator.index(window)
        self._axis = normalize_axis_index(axis, self._x.ndim)
        needed = length if min_count is None else operator.index(min_count)
        if length < 1 or not 0 <= needed <= length:
            raise ValueError("window must be at least 1, and min_count between 0 and the window")
        self._window = length, (length - 1) // 2 * bool(center), needed

    def _statistic(self, name: str, ddof: int = 0) -> Array:
        return Array(windowed(self._x, MovingWindow(name, *self._window, ddof), self._axis))

    def sum(self) -> Array:
        return self._statistic("sum")

    def mean(self) -> Array:
        return self._statistic("mean")

    def min(self) -> Array:
        return self._statistic("min")

    def max(self) -> Array:
        return self._statistic("max")

    def var(self, ddof: int = 0) -> Array:
        return self._statistic("var", ddof)

    def std(self, ddof: int = 0) -> Array:
        return self._statistic("std", ddof)
