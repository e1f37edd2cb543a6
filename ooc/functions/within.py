"""Functions of the rows so far within each group, and windows and buckets by time."""

from __future__ import annotations

import dataclasses
import functools
import operator
from typing import Any

import numpy as np

from ooc.algorithms.building import INDEX, constant
from ooc.algorithms.within import Delayed, Keyed, Running, Sliding
from ooc.functions.deferring import defers, later
from ooc.functions.elementwise import Term, add, astype, by_parts, present, where
from ooc.functions.grouped import Groups
from ooc.functions.keys import as_key, exactly, missing_value, nullable
from ooc.functions.manipulation import flip
from ooc.functions.operands import as_node
from ooc.functions.scans import as_floats
from ooc.graph.kinds import known_value
from ooc.graph.node import Node, make

__all__ = ["time_bucket"]


def _keyed(
    kind: type[Keyed], settings: tuple[Any, ...], keys: Node, x: Node, *others: Node
) -> Node:
    for other in others:
        if other.rows != x.rows:
            raise ValueError(f"there are {other.rows} keys or times for {x.rows} rows")
    if not x.size:
        return x
    op = kind(keys.rows, *settings)
    if isinstance(op, Delayed):  # the rest of a longer ring would never be used
        op = dataclasses.replace(op, periods=min(op.periods, x.rows))
    return make(op, (x, *others), x.shape, x.dtype)


def _within(
    kind: type[Keyed], settings: tuple[Any, ...], keys: Node, x: Node, *others: Node
) -> Node:
    return later(_keyed, [keys, x, *others], x.shape, x.dtype, kind, settings)


def running(groups: Groups, name: str, x: Node, skipna: bool) -> Node:
    """`cumsum`, `cumprod`, `cummin` or `cummax`."""
    if x.dtype.kind == "c" and name == "cumsum" and not skipna:
        return by_parts(functools.partial(running, groups, name), x, False)
    if x.dtype.kind not in "biuf" or x.dtype.char == "g":
        raise TypeError(f"there is no group {name} of dtype {x.dtype}")
    rows = astype(x, {"f": float, "u": np.uint64}.get(x.dtype.kind, INDEX))
    result = _within(Running, (name, bool(skipna)), groups.keys[0], rows, groups.codes)
    is_extreme = name in ("cummin", "cummax")
    return astype(result, x.dtype if is_extreme else np.cumsum(np.ones(1, x.dtype)).dtype)


def smoothed(groups: Groups, x: Node, alpha: float) -> Node:
    if not 0 < alpha <= 1:
        raise ValueError("alpha must satisfy: 0 < alpha <= 1")
    x, settings = as_floats(x, "ewm_mean"), ("ewm_mean", True, float(alpha))
    result = _within(Running, settings, groups.keys[0], astype(x, float), groups.codes)
    return astype(result, x.dtype)


def shifted(groups: Groups, x: Node, periods: int, fill_value: Any) -> Node:
    periods = operator.index(periods)
    if fill_value is None:
        x = nullable(x, "what is shifted")
        fill = missing_value(x.dtype)
    else:
        if (given := known_value(as_node(fill_value))) is None or given.ndim:
            raise TypeError("fill_value must be one value that is at hand")
        x = exactly(x, where(True, x, fill_value).dtype, "what is shifted")
        fill = given.astype(x.dtype)
    if not periods:
        return x
    rows, codes = (x, groups.codes) if periods > 0 else (flip(x, 0), flip(groups.codes, 0))
    result = _within(Delayed, (abs(periods), fill.tobytes()), groups.keys[0], rows, codes)
    return result if periods > 0 else flip(result, 0)


def _in_ticks(times: Node, length: Any, what: str) -> tuple[Node, int]:
    """The times in a unit that a length of time is a whole number of, and that number."""
    value = known_value(as_node(length))
    kinds = {"M": "m", "m": "m", "i": "iu", "u": "iu"}.get(times.dtype.kind)
    if kinds is None:
        raise TypeError(f"times must be datetime64, timedelta64 or integers, not {times.dtype}")
    if value is None or value.ndim or value.dtype.kind not in kinds:
        wanted = 'a timedelta, such as np.timedelta64(5, "m")' if kinds == "m" else "an integer"
        raise TypeError(f"for times of {times.dtype}, {what} must be {wanted}, not {length!r}")
    if kinds == "m":
        times = exactly(times, add(times, value).dtype, "the array of times")
        value = value.astype((np.zeros((), times.dtype) - np.zeros((), times.dtype)).dtype)
    if (ticks := int(value.astype(INDEX))) < 1:
        raise ValueError(f"{what} must be positive, not {length!r}")
    return times, ticks


@defers
def _one_group(x: Node) -> Node:
    return constant(0, x.shape[:1], INDEX)


class Windows:
    """The last `window` rows of each row's group, or those up to that long before it in `on`."""

    def __init__(
        self, groups: Groups | None, x: Node, window: Any, on: Any, min_count: int | None
    ) -> None:
        self._x = as_floats(x, "rolling")
        self._keys = groups.keys[0] if groups else constant(0, (1,), INDEX)
        self._columns = [groups.codes if groups else _one_group(x)]
        if on is None:
            self._span, self._min_count = by_rows(window, min_count)
            return
        times, self._span = _in_ticks(as_key(on, "on"), window, "the window")
        self._columns.append(astype(times, INDEX))
        self._min_count = 1 if min_count is None else operator.index(min_count)
        if self._min_count < 0:
            raise ValueError("min_count must not be negative")
        if len({times.shape[0], x.shape[0]} - {None}) > 1:
            raise ValueError(f"there are {times.shape[0]} times for {x.shape[0]} rows")

    def __call__(self, name: str, ddof: int) -> Node:
        settings, rows = (name, self._span, self._min_count, ddof), astype(self._x, float)
        return astype(_within(Sliding, settings, self._keys, rows, *self._columns), self._x.dtype)


def by_rows(window: Any, min_count: int | None) -> tuple[int, int]:
    """The length of a window, and how many values it needs."""
    if isinstance(window, np.timedelta64) or hasattr(window, "total_seconds"):
        raise TypeError("a window of time needs the rows' times: give them as on=")
    length = operator.index(window)
    needed = length if min_count is None else operator.index(min_count)
    if length < 1 or not 0 <= needed <= length:
        raise ValueError("window must be at least 1, and min_count between 0 and the window")
    return length, needed


def time_bucket(x: Any, /, width: Any, origin: Any = None) -> Node:
    """The start of the bucket that each time is in. One starts at `origin`, by default zero."""
    times = as_node(x)
    if origin is not None:
        start = np.asarray(known_value(as_node(origin)))
        if start.ndim or (start.dtype.kind == "M") != (times.dtype.kind == "M") or start != start:
            raise TypeError(f"origin must be one time like the others, not {origin!r}")
        times = exactly(times, np.result_type(times.dtype, start.dtype), "the array of times")
    times, ticks = _in_ticks(times, width, "the width")
    offset = 0 if origin is None else int(start.astype(times.dtype).astype(INDEX)) % ticks
    buckets = astype((Term(astype(times, INDEX)) - offset) // ticks * ticks + offset, times.dtype)
    return where(present(times), buckets, times) if times.dtype.kind in "mM" else buckets
