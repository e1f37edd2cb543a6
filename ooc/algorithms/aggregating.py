"""Statistics for each distinct key, in one pass.

A thread hashes the rows of a step into entries: a key, and a state for each statistic. The entries
of the steps merge into one table, in order. If that outgrows the budget, it and all later entries
go to temporary space as they are. They are then sorted, stably, unless their keys came in order.
They merge in the same order as in memory, so the bits are the same.

Keys are 1-D, and are equal where their bytes are.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ooc.algorithms.building import INDEX, apply, constant, mapped
from ooc.algorithms.filtering import positions
from ooc.algorithms.hashing import INDEX_BYTES, MOST_ENTRIES, HashTable, index_size
from ooc.algorithms.joining import concatenated
from ooc.algorithms.ordering import ORDER_BYTES, combined_key, stable_order
from ooc.algorithms.records import opaque, unpacked
from ooc.algorithms.reductions import reduced
from ooc.algorithms.rows import sliced
from ooc.algorithms.sorting import sortable, sorted_by
from ooc.graph.kinds import Collect, State, deferred, leaf, pooled, staged
from ooc.graph.node import Limits, Node, make
from ooc.graph.rowwise import block
from ooc.kernels.hashing import NUMBER, EntryLayout, Statistic
from ooc.kernels.kernel import finish_state
from ooc.kernels.reducers import reducer
from ooc.runtime.readers import Chunked, Reader, spans
from ooc.runtime.worker import Worker

_BANDS = 8  # that the table may take, with all that growing and sorting it needs
_GROWTH = 24  # large, since room that stays untouched costs nothing
_NEARLY_ALL = 0.95
_ASSUMED = 12  # for `explain`: a number of groups that is typical, and that always fits


class Aggregate(Collect):
    """Its arguments are the keys, and then the columns of values. Its table has `room` entries."""

    layout: EntryLayout
    entry: np.dtype
    room: int = 0

    def label(self) -> str:
        return " ".join(["group", *(statistic.name for statistic in self.layout.statistics)])

    @property
    def _bytes_each(self) -> int:
        """Growing holds two tables, and sorting a copy of the keys and then one of the entries."""
        return 2 * self.entry.itemsize + max(2 * INDEX_BYTES, ORDER_BYTES + 8)

    def rewrite(self, node: Node, limits: Limits) -> Node:
        room = min(limits.band(self._bytes_each) * _BANDS, node.args[0].rows, MOST_ENTRIES)
        return make(dataclasses.replace(self, room=room), node.args, node.shape, node.dtype)

    def state_bytes(self, node: Node) -> int:
        return self.room * self._bytes_each

    def workspace(self, node: Node, rows: int) -> int:
        return rows * (INDEX_BYTES + sum([arg.row_bytes for arg in node.args]))

    def partial(self, first_row: int, empty: Callable[..., np.ndarray], *blocks: np.ndarray) -> Any:
        rows, tried = len(blocks[0]), -(-len(blocks[0]) // 8)
        places = empty((index_size(rows),), NUMBER)
        places.fill(0)
        table = HashTable.within(empty((rows,), self.entry), places)
        table.add_rows(self.layout, first_row, *[block[:tried] for block in blocks])
        if table.filled > _NEARLY_ALL * tried:  # so looking for the others' keys would not pay
            table = table._replace(places=places[:1])
        table.add_rows(self.layout, first_row + tried, *[block[tried:] for block in blocks])
        return table.held.copy() if 8 * table.filled < rows else table.held  # to free the buffer

    def start(self) -> State:
        return list(HashTable.within(np.empty(0, self.entry)))

    def absorb(self, state: State, rows: np.ndarray) -> bool:
        table = HashTable(*state[:3])
        if (needed := int(table.filled) + len(rows)) > self.room:
            return False
        if needed > min(len(table.entries), len(table.places) // 2):
            entries, earlier = table.entries, self.release(state)
            if needed > len(entries):
                entries = np.empty(min(self.room, _GROWTH * needed), self.entry)
            places = np.zeros(index_size(min(self.room, 3 * needed)), NUMBER)
            table = HashTable.within(entries, places)
            table.add_entries(self.layout, earlier)  # which may well copy each onto itself
            state[:3] = table
        table.add_entries(self.layout, rows)
        return True

    def release(self, state: State) -> np.ndarray:
        entries = HashTable(*state[:3]).held
        state[:3] = self.start()
        return entries

    def finish(self, state: State) -> np.ndarray:
        entries, fields = self.release(state), self.layout.dtype
        keys = [entries.view(fields)[name] for name in fields.names[: len(self.layout.keys)]]  # type: ignore[index]
        return entries.take(stable_order(combined_key(keys))) if len(entries) else entries


class MergedEntries(Chunked):
    """One entry for each key, from sorted ones. `firsts` has where each key begins, and the end."""

    def __init__(self, node: Node, inputs: list[Reader], layout: EntryLayout, step: int) -> None:
        super().__init__(node, inputs, step)
        self.layout, self.step = layout, step

    def fill(self, start: int, stop: int, out: np.ndarray, worker: Worker) -> None:
        (entries, firsts), table = self.inputs, HashTable.within(out)
        first, end = (int(firsts.read(at, at + 1, worker)[0]) for at in (start, stop))
        for span in spans(first, end, self.step):
            worker.check()
            table.add_entries(self.layout, entries.read(*span, worker))

    def workspace(self) -> int:
        entries, firsts = self.inputs
        return self.chunklen * INDEX_BYTES + entries.memory(self.step) + firsts.memory(1)


def _in_order(node: Node, limits: Limits, values: Any, layout: EntryLayout) -> Node:
    """The entries that were collected, with one for each key."""
    collected = node.args[0]
    if values is None:
        return leaf(np.zeros(min(_ASSUMED, collected.args[0].rows), node.dtype))
    entries = leaf(values[0])
    if isinstance(values[0], np.ndarray):
        return entries
    # Keys in no order mostly show it in one step, which saves them a pass.
    return _checked(entries, min(entries.rows, limits.step(entries) + 1), layout)


def _key(entries: Node, layout: EntryLayout) -> Node:
    return sortable(unpacked(entries, layout.dtype)[: len(layout.keys)])


def _to_previous(comparison: str, entries: Node, layout: EntryLayout) -> Node:
    later, earlier = (_key(sliced(entries, first, entries.rows - 1), layout) for first in (1, 0))
    return apply(comparison, later, earlier)


def _checked(entries: Node, rows: int, layout: EntryLayout) -> Node:
    """Asks whether a key falls within the first rows."""
    falls = reduced("max", _to_previous("less", sliced(entries, 0, rows), layout), (0,), ())
    return deferred(_sort_if_falling, [falls], [entries], (None,), entries.dtype, layout, rows)


def _sort_if_falling(
    node: Node, limits: Limits, values: Any, layout: EntryLayout, checked: int
) -> Node:
    entries, edge = node.args[1], constant(True, (1,), bool)
    if values is None or values[0]:
        entries = staged(sorted_by(_key(entries, layout), entries))
    elif checked < entries.rows:
        return _checked(entries, entries.rows, layout)
    firsts = positions(concatenated([edge, _to_previous("not_equal", entries, layout), edge]))
    return deferred(_merge_sorted, [], [entries, firsts], (None,), node.dtype, layout)


def _merge_sorted(node: Node, limits: Limits, values: Any, layout: EntryLayout) -> Node:
    ordered, firsts = node.args
    shape, step = (firsts.rows - 1,), limits.step(ordered)
    return mapped(MergedEntries, node.args, shape, node.dtype, layout, step)


def _finish(*arguments: Any) -> np.ndarray:
    *state, statistic = arguments
    return finish_state(statistic.name, statistic.dtype, list(map(np.ascontiguousarray, state)))


def _part(node: Node, limits: Limits, values: Any, layout: EntryLayout, part: Any) -> Node:
    (entries,), fields = node.args, layout.dtype
    members = dict(zip(fields.names or (), unpacked(entries, fields)))
    if not isinstance(part, Statistic):
        return members[f"key {part}"]
    state = [members[name] for name in layout.fields(part)]
    if len(state) == 1:
        return state[0]
    return block(_finish, state, entries.shape, node.dtype, part, copies=1 + len(state))


def _one_table(keys: Sequence[Node], nodes: Sequence[Node]) -> list[Node]:
    columns = list(dict.fromkeys(x for node in nodes for x in node.args[len(keys) :]))

    def part(node: Node) -> Statistic | int:
        wanted, own = node.op.part, node.args[len(keys) :]  # type: ignore[attr-defined]
        return wanted._replace(column=columns.index(own[0])) if own else wanted

    parts = list(map(part, nodes))
    statistics = tuple(each for each in parts if isinstance(each, Statistic))
    layout = EntryLayout(tuple(k.dtype for k in keys), tuple(x.dtype for x in columns), statistics)
    entry = opaque(layout.dtype)
    op = Aggregate(layout, entry)
    entries = deferred(
        _in_order, [make(op, (*keys, *columns), (1,), entry)], [], (None,), entry, layout
    )
    return [
        deferred(_part, [], [entries], (None,), node.dtype, layout, each)
        for node, each in zip(nodes, parts)
    ]


def distinct_keys(keys: Sequence[Node]) -> list[Node]:
    """The columns of the distinct keys, in order, with NaN last."""
    return [pooled(_one_table, keys, [], (None,), key.dtype, at) for at, key in enumerate(keys)]


def aggregated(keys: Sequence[Node], name: str, dtype: Any = INDEX, x: Node | None = None) -> Node:
    """For each distinct key, the reducer of that name over the 1-D `x`, cast to `dtype`."""
    statistic = Statistic(name, np.dtype(dtype), None)
    result = reducer(name, statistic.dtype).dtype
    return pooled(_one_table, keys, [] if x is None else [x], (None,), result, statistic)
