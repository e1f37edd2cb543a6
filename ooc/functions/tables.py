"""Sorts and joins of tables, a column at a time.

The columns that an evaluation wants of such a table move together, as records. No other is read.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ooc.algorithms.aggregating import aggregated, distinct_keys
from ooc.algorithms.building import INDEX, apply, constant
from ooc.algorithms.filtering import positions
from ooc.algorithms.joining import concatenated
from ooc.algorithms.matching import latest, matched
from ooc.algorithms.records import fields_of, opaque, packed, unpacked
from ooc.algorithms.rows import iota, sliced
from ooc.algorithms.scans import accumulated
from ooc.algorithms.sorting import sortable, sorted_by
from ooc.algorithms.taking import searched, taken
from ooc.algorithms.text import coded, spelled
from ooc.functions import reductions
from ooc.functions.deferring import later
from ooc.functions.elementwise import Term, astype, where
from ooc.functions.grouped import upright
from ooc.functions.keys import as_key, exactly, is_there, missing_value, nullable, plain, plain_each
from ooc.functions.operands import as_node
from ooc.graph.kinds import deferred, known_value, leaf, pooled, staged
from ooc.graph.node import Limits, Node
from ooc.graph.rowwise import block

Nodes = Mapping[str, Node]


@dataclasses.dataclass(frozen=True)
class _Move:
    """`function(records, a record of missing values, *others, *parameters)` moves the columns."""

    function: Callable[..., Node]
    parameters: tuple[Any, ...] = ()

    def __call__(self, others: Sequence[Node], nodes: Sequence[Node]) -> list[Node]:
        texts = [coded(node.args[-1]) for node in nodes]  # whose code for empty text is 0
        columns = [text.codes[0] if text else node.args[-1] for node, text in zip(nodes, texts)]
        _check_lengths(columns)
        fields = fields_of(columns)
        blank = np.zeros(1, fields)
        for name, column in zip(fields.names or (), columns):
            blank[name] = missing_value(column.dtype)
        records, blank_record = packed(columns), leaf(blank.view(opaque(fields)))
        moved = unpacked(self.function(records, blank_record, *others, *self.parameters), fields)
        return [
            spelled(x, text.words, node.dtype) if text else x
            for x, node, text in zip(moved, nodes, texts)
        ]

    def of(self, x: Node, others: Sequence[Node], rows: int | None) -> Node:
        return pooled(self, others, [x], (rows, *x.shape[1:]), x.dtype)


def _check_lengths(columns: Sequence[Node]) -> None:
    if len(lengths := {column.rows for column in columns}) > 1:
        raise ValueError(f"the columns turned out to differ in length: {sorted(lengths)}")


def _sort(records: Node, blank: Node, *arguments: Any) -> Node:
    *keys, descending = arguments
    _check_lengths([records, *keys])
    parts: list[tuple[Node, bool]] = []
    for key, comparable, down in zip(keys, plain_each(keys), descending):
        if key.dtype.char in ("FDGg" if down else "SU"):  # other missing values go last anyway
            parts.append((is_there(key), True))
        parts.append((comparable, down))
    key = parts[0][0] if parts == [(parts[0][0], False)] else sortable(*zip(*parts))
    return sorted_by(key, records) if records.rows > 1 else records


def sorted_columns(columns: Nodes, by: Sequence[str], descending: Sequence[bool]) -> Nodes:
    keys = [as_key(columns[name], f"the key {name!r}") for name in by]
    move = _Move(_sort, (tuple(descending),))
    return {name: move.of(x, keys, x.shape[0]) for name, x in columns.items()}


def _comparable(left: Nodes, right: Nodes, name: str) -> tuple[Node, Node]:
    """A key of both tables, in one dtype."""
    what = f"the key {name!r}"
    ours, theirs = as_key(left[name], what), as_key(right[name], what)
    kinds = {ours.dtype.kind, theirs.dtype.kind}
    if len(kinds) > 1 and not (kinds <= set("biufc") or kinds == set("SU")):
        raise ValueError(f"{what} is {ours.dtype} on the left and {theirs.dtype} on the right")
    dtype = np.result_type(ours.dtype, theirs.dtype)
    return exactly(ours, dtype, what), exactly(theirs, dtype, what)


def _both(left: Nodes, right: Nodes, names: Sequence[str]) -> list[Node]:
    """The left keys, and then the right ones."""
    return [key for side in zip(*(_comparable(left, right, n) for n in names)) for key in side]


def _halves(keys: Sequence[Node]) -> tuple[Sequence[Node], Sequence[Node]]:
    return keys[: len(keys) // 2], keys[len(keys) // 2 :]


def _plain_sides(keys: Sequence[Node]) -> tuple[Sequence[Node], Sequence[Node]]:
    for side in _halves(keys):
        _check_lengths(side)
    ours, theirs = zip(*(plain(*pair).columns for pair in zip(*_halves(keys))))
    return ours, theirs


def _join_rows(keeps_all: bool, side: int, *keys: Node) -> Node:
    """For each row of a join: the left row (side 0), or the right one from 1 on and 0 for none."""
    ours, theirs = _plain_sides(keys)
    firsts, sizes = (
        aggregated(theirs, "min", INDEX, iota(theirs[0].rows)),
        aggregated(theirs, "count"),
    )
    args = [firsts, sizes, *distinct_keys(theirs), *ours, *theirs]
    return deferred(_pair_rows, [], args, (None,), INDEX, keeps_all, side)


def _pair_rows(node: Node, limits: Limits, values: Any, keeps_all: bool, side: int) -> Node:
    firsts, sizes, *keys = node.args
    table, (ours, theirs) = keys[: len(keys) // 3], _halves(keys[len(keys) // 3 :])
    if sizes.rows == theirs[0].rows or values is None or not ours[0].rows:  # one match at most
        found = matched(table, apply("add", firsts, 1), ours)
        if keeps_all or not found.rows:
            return found if side else iota(found.rows)
        kept = positions(apply("greater", found, 0))
        return later(_in_order, [found, kept], (None,), INDEX) if side else kept
    counts = apply("maximum", matched(table, sizes, ours), int(keeps_all))
    starts = apply("add", apply("subtract", accumulated(np.add, sizes), sizes), 1)
    by_key = sorted_by(sortable(theirs), apply("add", iota(theirs[0].rows), 1))
    args = [staged(counts), matched(table, staged(starts), ours), by_key]
    return deferred(_repeat_rows, [reductions.sum(args[0])], args, (None,), INDEX, side)


def _repeat_rows(node: Node, limits: Limits, values: Any, side: int) -> Node:
    """Each left row goes with `counts` right ones, which lie from `starts` on in `by_key`."""
    _, counts, starts, by_key = node.args
    rows, ends = (
        iota(int(values[0]) if values else counts.rows),
        staged(accumulated(np.add, counts)),
    )
    if not rows.rows:
        return rows
    owners = staged(searched(ends, rows, "right", in_order=True))
    if not side:
        return owners
    places = Term(_in_order((Term(starts) - ends + counts).node, owners)) + rows
    return taken(concatenated([constant(0, (1,), INDEX), by_key]), places.node)


def _in_order(x: Node, rows: Node) -> Node:
    if not rows.rows:
        return leaf(np.empty((0, *x.shape[1:]), x.dtype))
    return x if rows is iota(x.rows) else taken(x, rows, in_order=True)


def _left_column(x: Node, key: Node, rows: Node) -> Node:
    _check_lengths([x, key])
    return _in_order(x, rows)


def _take(records: Node, blank: Node, key: Node, rows: Node) -> Node:
    _check_lengths([records, key])
    return taken(concatenated([blank, records]), rows) if rows.rows else _in_order(records, rows)


def joined(left: Nodes, right: Nodes, on: Sequence[str], how: str) -> tuple[Nodes, Nodes]:
    """The columns of each side, without the right one's keys."""
    if how not in ("inner", "left"):
        raise ValueError(f"how must be 'inner' or 'left', not {how!r}")
    keys, keeps_all = _both(left, right, on), how == "left"
    ours, theirs = (later(_join_rows, keys, (None,), INDEX, keeps_all, side) for side in (0, 1))
    others = _nullable(right, on) if keeps_all else {n: x for n, x in right.items() if n not in on}
    return {
        name: later(_left_column, [x, keys[0], ours], (None, *x.shape[1:]), x.dtype)
        for name, x in left.items()
    }, {name: _Move(_take).of(x, [keys[-1], theirs], None) for name, x in others.items()}


def _nullable(columns: Nodes, but: Sequence[str]) -> Nodes:
    return {
        name: nullable(x, f"column {name!r}, which needs NaN where no row matches,")
        for name, x in columns.items()
        if name not in but
    }


def _if_rising(times: np.ndarray, before: np.ndarray, what: str) -> np.ndarray:
    if not (times >= before).all():
        raise ValueError(f"{what} must be sorted, with none missing: see Table.sort")
    return times


def _rising(what: str, times: Node) -> Node:
    """The times, checked as they stream."""
    if not times.rows:
        return times
    before = concatenated([sliced(times, 0, 1), sliced(times, 0, times.rows - 1)])
    return block(_if_rising, [times, before], times.shape, times.dtype, what)


def _slots(side: int, *keys: Node) -> Node:
    """The number of each row's key among the right ones, from 1 on. Side 2 is a row for each."""
    sides = _plain_sides(keys)
    table = distinct_keys(sides[1])
    if side == 2:
        return aggregated(sides[1], "count")
    return later(_number, [*table, *sides[side]], sides[side][0].shape, INDEX)


def _number(*nodes: Node) -> Node:
    table, keys = _halves(nodes)
    return matched(table, apply("add", iota(table[0].rows), 1), keys)


def _latest(records: Node, blank: Node, times: Node, their_times: Node, *slots: Node) -> Node:
    ours, theirs, groups = slots or (
        constant(1, (n,), INDEX) for n in (times.rows, records.rows, 1)
    )
    _check_lengths([times, ours])
    _check_lengths([records, their_times, theirs])
    if not times.rows:
        return _in_order(records, times)
    return latest(records, blank, (ours, times), (theirs, their_times), groups.rows)


def joined_as_of(left: Nodes, right: Nodes, on: str, by: Sequence[str], tolerance: Any) -> Nodes:
    """The right table's other columns, with a row for each of the left one's."""
    times = _comparable(left, right, on)
    kind = times[0].dtype.kind
    if kind not in "iufmM" or times[0].dtype.char == "g":
        raise TypeError(f"{on!r} must hold times or numbers, not {times[0].dtype}")
    others = []
    for side, column in zip(("left", "right"), times):
        checked = later(
            _rising, [column], column.shape, column.dtype, f"{on!r} in the {side} table"
        )
        others.append(astype(checked, {"f": float, "u": np.uint64}.get(kind, INDEX)))
    if by:
        keys = _both(left, right, by)
        others += [later(_slots, keys, (None,), INDEX, side) for side in range(3)]

    def move(x: Node) -> Node:
        return _Move(_latest).of(x, others, times[0].shape[0])

    columns = {name: move(x) for name, x in _nullable(right, [on, *by]).items()}
    if tolerance is None:
        return columns
    most = known_value(as_node(tolerance))
    if most is None or most.ndim or most.dtype.kind not in ("m" if kind in "mM" else "iuf"):
        raise TypeError(f"a tolerance of {tolerance!r} does not suit {times[0].dtype}")
    if not most >= np.zeros_like(most):
        raise ValueError(f"tolerance must not be negative, as {tolerance!r} is")
    gap = Term(times[0]) - move(times[1])
    near = (gap <= most) & (gap >= np.zeros_like(most))  # a gap too large for its dtype wraps
    return {
        name: where(upright(near.node, x), x, missing_value(x.dtype)) for name, x in columns.items()
    }
