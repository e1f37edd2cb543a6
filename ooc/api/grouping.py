"""Statistics of groups of rows, and of moving windows."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ooc.algorithms.windows import MovingWindow
from ooc.api.array import Array
from ooc.api.faces import face
from ooc.errors import suggestion
from ooc.functions import within
from ooc.functions.grouped import Groups
from ooc.functions.handles import Columns
from ooc.functions.keys import as_key
from ooc.functions.operands import as_node
from ooc.functions.scans import as_floats, windowed
from ooc.graph.node import Node
from ooc.meaning.described import Described
from ooc.meaning.wrapping import as_columns, as_value
from ooc.storage.live import is_instance

STATISTICS = (
    "size", "count", "sum", "mean", "var", "std", "min", "max", "first", "last", "median",
    "quantile", "nunique", "argmin", "argmax",
)  # fmt: skip


def some_of(x: Described, values: Node) -> Array:
    """Values that mean what those of `x` do, as a time keeps its zone."""
    return Array(values, x._meaning.of_part())


def _several(keys: Any) -> Mapping[str, Any] | None:
    """By name. A list of numbers or of text is one key."""
    if isinstance(keys, Columns) or is_instance(keys, "pandas", "DataFrame"):
        return as_columns(keys)._columns
    if isinstance(keys, list | tuple) and keys and np.ndim(keys[0]):
        return {f"key_{at}": key for at, key in enumerate(keys)}
    return keys if isinstance(keys, Mapping) else None


class groupby:
    """Rows grouped along axis 0 by a 1-D array of keys, or by a list, mapping or Table of them.

    `keys` are the sorted distinct keys, with NaN last, and are a Table for several. `codes` gives
    each row's place among them. Reductions have a row for each key, and propagate NaN unless
    `skipna`. `shift`, `rolling` and the like have a row for each of the array's, in their order.
    """

    def __init__(self, x: Any, keys: Any) -> None:
        self._x, several = as_value(x), _several(keys)
        given = {name: as_value(key) for name, key in (several or {"": keys}).items()}
        if several == {} or not self._x.ndim or any(key.ndim != 1 for key in given.values()):
            raise ValueError("groupby needs 1-D keys, and an array with a row for each")
        for key in given.values():
            if len({key.shape[0], self._x.shape[0]} - {None}) > 1:
                raise ValueError(f"there are {key.shape[0]} keys for {self._x.shape[0]} rows")
        self._rows, self._groups = as_node(self._x), Groups(list(map(as_key, given.values())))
        found = {n: some_of(key, node) for (n, key), node in zip(given.items(), self._groups.keys)}
        self.keys: Any = face(Columns(found, {})) if several else found[""]
        self.codes = Array(self._groups.codes)

    def _picked(self, statistic: Callable[..., Node], *arguments: Any) -> Array:
        return some_of(self._x, statistic(self._rows, *arguments))

    def size(self) -> Array:
        """How many rows there are."""
        return Array(self._groups.size())

    def count(self, *, skipna: bool = False) -> Array:
        """How many values are not NaN. With `skipna`, empty text does not count either."""
        return Array(self._groups.count(self._rows, skipna))

    def sum(self, *, skipna: bool = False) -> Array:
        return Array(self._groups.sum(self._rows, skipna))

    def mean(self, *, skipna: bool = False) -> Array:
        return Array(self._groups.mean(self._rows, skipna))

    def var(self, ddof: float = 0, *, skipna: bool = False) -> Array:
        return Array(self._groups.var(self._rows, ddof, skipna))

    def std(self, ddof: float = 0, *, skipna: bool = False) -> Array:
        return Array(self._groups.std(self._rows, ddof, skipna))

    def min(self, *, skipna: bool = False) -> Array:
        return self._picked(self._groups.min, skipna)

    def max(self, *, skipna: bool = False) -> Array:
        return self._picked(self._groups.max, skipna)

    def first(self, *, skipna: bool = False) -> Array:
        return self._picked(self._groups.first, skipna)

    def last(self, *, skipna: bool = False) -> Array:
        return self._picked(self._groups.last, skipna)

    def median(self, *, skipna: bool = False) -> Array:
        return self._picked(self._groups.median, skipna)

    def quantile(self, q: Any, *, method: str = "linear", skipna: bool = False) -> Array:
        """As NumPy's, exactly. Several `q` are along a new first axis."""
        return self._picked(self._groups.quantile, q, method, skipna)

    def nunique(self, *, skipna: bool = False) -> Array:
        """How many distinct values there are. NaN is one, unless `skipna`."""
        return Array(self._groups.nunique(self._rows, skipna))

    def argmin(self, *, skipna: bool = False) -> Array:
        """The first row of the whole array that has the minimum, or -1 if all were skipped."""
        return Array(self._groups.argmin(self._rows, skipna))

    def argmax(self, *, skipna: bool = False) -> Array:
        """The first row of the whole array that has the maximum, or -1 if all were skipped."""
        return Array(self._groups.argmax(self._rows, skipna))

    def shift(self, periods: int = 1, *, fill_value: Any = None) -> Array:
        """The value so many rows earlier in the group, or a missing one: integers become floats."""
        return some_of(self._x, within.shifted(self._groups, self._rows, periods, fill_value))

    def diff(self, periods: int = 1) -> Array:
        return Array(self._rows) - Array(self.shift(periods)._node)

    def cumsum(self, *, skipna: bool = False) -> Array:
        """With `skipna` a NaN stays where it is, and the total goes on, as in pandas."""
        return Array(within.running(self._groups, "cumsum", self._rows, skipna))

    def cumprod(self, *, skipna: bool = False) -> Array:
        return Array(within.running(self._groups, "cumprod", self._rows, skipna))

    def cummin(self, *, skipna: bool = False) -> Array:
        return Array(within.running(self._groups, "cummin", self._rows, skipna))

    def cummax(self, *, skipna: bool = False) -> Array:
        return Array(within.running(self._groups, "cummax", self._rows, skipna))

    def ewm_mean(self, alpha: float) -> Array:
        """As `ooc.ewm_mean`, within each group."""
        return Array(within.smoothed(self._groups, self._rows, alpha))

    def rolling(self, window: Any, min_count: int | None = None, *, on: Any = None) -> rolling:
        """As `ooc.rolling`, within each group. `on` need only rise within each."""
        windows = rolling.__new__(rolling)
        windows._statistic = within.Windows(self._groups, self._rows, window, on, min_count)
        return windows


class TableGroups:
    """What `Table.groupby` gives. `groups["price"]` is the `ooc.groupby` of that column."""

    def __init__(self, table: Columns, by: Sequence[str]) -> None:
        self._table, self._keys = table, {name: table[name] for name in by}
        for name, key in self._keys.items():
            as_key(key._node, f"the key {name!r}")

    def __getitem__(self, name: str) -> groupby:
        (first, *others) = self._keys.values()
        return groupby(self._table[name], self._keys if others else first)

    def agg(self, /, **wanted: tuple[Any, ...]) -> Any:
        """A Table of the sorted keys and each `name=(column, statistic)`, skipping missing values.

        A third item is the `q` of "quantile", or the `ddof` of "var" and "std".
        """
        columns = dict(groupby(next(iter(self._keys.values())), self._keys).keys._columns)
        for name, request in wanted.items():
            if name in columns:
                raise ValueError(f"{name!r} is a key, and so cannot name a statistic")
            columns[name] = self._statistic(name, request)
        return face(Columns(columns, {}))

    def _statistic(self, name: str, request: Any) -> Array:
        if not isinstance(request, tuple | list) or len(request) not in (2, 3):
            raise TypeError(f'give {name} as (column, statistic), such as ("price", "mean")')
        column, statistic, *number = request
        if statistic not in STATISTICS:
            known = suggestion(str(statistic), STATISTICS) or f": there are {', '.join(STATISTICS)}"
            raise ValueError(f"there is no statistic {statistic!r}{known}")
        if statistic == "quantile" and not (number and isinstance(number[0], int | float)):
            raise TypeError(f'give {name} with one q, as in ({column!r}, "quantile", 0.9)')
        if number and statistic not in ("quantile", "var", "std"):
            raise TypeError(f"{statistic} takes no number, but {name} gives {number[0]!r}")
        options = {} if statistic == "size" else {"skipna": True}
        return getattr(self[column], statistic)(*number, **options)


class rolling:
    """Statistics of a moving window, as pandas': the same length, and NaN values are skipped.

    A window with fewer than `min_count` values (by default, the whole window) gives NaN. With the
    rows' rising times as `on`, the window is a length of time, and one value is enough.
    """

    def __init__(
        self, x: Any, /, window: Any, axis: int = 0, min_count: int | None = None,
        center: bool = False, *, on: Any = None,
    ) -> None:  # fmt: skip
        values = as_floats(x, "rolling")
        axis = normalize_axis_index(axis, values.ndim)
        if on is not None:
            if axis or center:
                raise ValueError("a window of time runs along axis 0, and ends at its row")
            self._statistic: Callable[[str, int], Node] = within.Windows(
                None, values, window, on, min_count
            )
            return
        length, needed = within.by_rows(window, min_count)
        settings = length, (length - 1) // 2 * bool(center), needed
        self._statistic = functools.partial(_of_rows, values, settings, axis)

    def sum(self) -> Array:
        return Array(self._statistic("sum", 0))

    def mean(self) -> Array:
        return Array(self._statistic("mean", 0))

    def min(self) -> Array:
        return Array(self._statistic("min", 0))

    def max(self) -> Array:
        return Array(self._statistic("max", 0))

    def var(self, ddof: int = 0) -> Array:
        return Array(self._statistic("var", ddof))

    def std(self, ddof: int = 0) -> Array:
        return Array(self._statistic("std", ddof))


def _of_rows(x: Node, settings: tuple[int, int, int], axis: int, name: str, ddof: int) -> Node:
    return windowed(x, MovingWindow(name, *settings, ddof), axis)
