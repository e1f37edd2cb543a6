"""For each row, what another table has under its key: the same key, or the latest before it.

Either is looked up as the rows stream, if the other table's keys fit the budget. If not, the rows
are sorted by key, answered in one sweep, and sorted back.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ooc.algorithms.building import INDEX, choice, constant, mapped
from ooc.algorithms.hashing import MOST_ENTRIES, HashTable, index_size
from ooc.algorithms.joining import concatenated
from ooc.algorithms.records import fields_of, packed, unpacked
from ooc.algorithms.rows import sliced
from ooc.algorithms.sorting import Strides, sortable, sorted_pairs
from ooc.algorithms.taking import in_sorted_order, searched, taken
from ooc.graph.kinds import Ordered, State, resident, row_cost, staged
from ooc.graph.node import Limits, Node, make, power_of_two
from ooc.graph.rowwise import block
from ooc.kernels.hashing import NUMBER, EntryLayout, Statistic
from ooc.kernels.routine import Routine
from ooc.runtime.readers import Chunked, Reader
from ooc.runtime.worker import Worker


def _if_agreeing(
    keys: np.ndarray, found: np.ndarray, answers: np.ndarray, blank: np.ndarray, part: np.dtype
) -> np.ndarray:
    return np.where(keys.astype(part) == found.astype(part), answers, blank)


def _by_sorting(table: Node, answers: Node, blank: Node, keys: Node, part: np.dtype) -> Node:
    """The answer for the last key of the sorted `table` up to each, if they agree as `part`."""
    table = staged(table)
    columns = [concatenated([sliced(table, 0, 1), table]), concatenated([blank, answers])]

    def answer(ordered: Node) -> Node:
        rows = taken(packed(columns), searched(table, ordered, "right", True), in_order=True)
        args = [ordered, *unpacked(rows, fields_of(columns))]
        return block(
            _if_agreeing, args, ordered.shape, answers.dtype, part, whole=[blank], copies=3
        )

    return in_sorted_order(answer, keys)


def _index(entries: np.ndarray, layout: EntryLayout) -> np.ndarray:
    places = np.zeros(index_size(len(entries), sparse=True), NUMBER)
    HashTable.within(np.empty_like(entries), places).add_entries(layout, entries)
    return places


def _look_up(*arguments: Any) -> np.ndarray:
    *keys, entries, places, layout = arguments
    return HashTable(entries, places[0], np.array(len(entries))).find_rows(layout, *keys)


def _choose_match(node: Node, limits: Limits) -> Node:
    answers, *others = node.args
    table, keys = others[: len(others) // 2], others[len(others) // 2 :]
    layout = EntryLayout(tuple(key.dtype for key in keys), (), (Statistic("sum", INDEX, None),))
    entries, shape = packed([*table, answers], layout.dtype), (1, index_size(answers.rows, True))
    copies = 2 + entries.nbytes // (shape[1] * NUMBER.itemsize)
    places = block(_index, [], shape, NUMBER, layout, whole=[entries], copies=copies)
    if entries.nbytes + places.nbytes <= 4 * limits.band_bytes and answers.rows <= MOST_ENTRIES:
        return block(_look_up, keys, node.shape, INDEX, layout, whole=[entries, places], copies=2)
    ordered = sortable(table)
    blank = constant(0, (1,), INDEX)
    return _by_sorting(ordered, answers, blank, sortable(keys), ordered.dtype)


def matched(table: Sequence[Node], answers: Node, keys: Sequence[Node]) -> Node:
    """The int64 answer for each key, or 0 if the sorted, distinct ones of `table` lack it."""
    shape = keys[0].shape
    if not (answers.rows and shape[0]):
        return constant(0, shape, INDEX)
    cost = max(map(row_cost, keys))
    return choice(_choose_match, [answers, *table, *keys], shape, INDEX, cost=cost)


class LatestBefore(Ordered):
    """Given blocks of slots and of records: the latest record of each slot before each block."""

    def label(self) -> str:
        return "latest rows"

    def streamed(self, node: Node) -> tuple[bool, ...]:
        return True, True, False

    def start(self) -> State:
        return []

    def advance(self, carry: State, out: np.ndarray, *blocks: np.ndarray) -> None:
        slots, records, blank = blocks
        if not carry:
            carry.append(blank.repeat(out.shape[1]))
        for before, own_slots, own_records in zip(out, slots, records):
            before[...], last = carry[0], np.full(len(before), -1)
            np.maximum.at(last, own_slots, np.arange(len(own_slots)))
            carry[0][last >= 0] = own_records[last[last >= 0]]

    def workspace(self, node: Node, rows: int) -> int:
        return 2 * node.row_bytes + 3 * node.args[0].row_bytes


@Routine
def _follow(
    slots: np.ndarray, times: np.ndarray, their_slots: np.ndarray, their_times: np.ndarray,
    latest: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    """Their rows are numbered after the slots, for which `latest` starts with their own numbers."""
    j = 0
    for i in range(len(times)):
        while j < len(their_times) and their_times[j] <= times[i]:
            latest[their_slots[j]] = len(latest) + j
            j += 1
        out[i] = latest[slots[i]]


class AsOf(Chunked):
    """Any rows can be answered on their own, from the state before a block of the other table.

    `fences` has the first time of each block.
    """

    def __init__(self, node: Node, inputs: list[Reader], size: int) -> None:
        super().__init__(node, inputs, 2 * size)
        self.size, self.band = size, max(self.band, inputs[0].band, inputs[1].band)

    def fill(self, start: int, stop: int, out: np.ndarray, worker: Worker) -> None:
        slots, times = (worker.contiguous(r.read(start, stop, worker)) for r in self.inputs[:2])
        *theirs, states, starts = self.inputs[2:]
        fences, at = starts.read(1, starts.shape[0], worker), 0
        while at < len(out):
            worker.check()
            number = int(fences.searchsorted(times[at], "right"))
            end = int(times.searchsorted(fences[number])) if number < len(fences) else len(out)
            span = number * self.size, min((number + 1) * self.size, theirs[0].shape[0])
            their_slots, their_times, records = (reader.read(*span, worker) for reader in theirs)
            (before,), found = states.read(number, number + 1, worker), np.empty(end - at, INDEX)
            theirs_in_order = map(worker.contiguous, (their_slots, their_times))
            _follow(slots[at:end], times[at:end], *theirs_in_order, np.arange(len(before)), found)
            both = self.empty(len(before) + len(records), worker)
            np.concatenate([before, records], out=both).take(found, 0, out[at:end], "clip")
            at = end

    def workspace(self) -> int:
        ours = sum([r.memory(self.chunklen, True) + 12 * self.chunklen for r in self.inputs[:2]])
        theirs = sum([reader.memory(self.size, True) for reader in self.inputs[2:5]])
        return ours + theirs + self.size * (2 * self.row_bytes + 20)

    def prefetch(self, start: int, stop: int) -> None:
        for reader in self.inputs[:2]:
            reader.prefetch(start, stop)


def _choose_latest(node: Node, limits: Limits, groups: int) -> Node:
    records, blank, slots, times, their_slots, their_times = node.args
    if 4 * groups * (records.row_bytes + 16) > limits.band_bytes:
        table, answers = sorted_pairs(sortable([their_slots, their_times]), records)
        return _by_sorting(table, answers, blank, sortable([slots, times]), np.dtype("S8"))
    size = max(limits.rows_per_step(records.row_bytes + 16), power_of_two(4 * groups + 3))
    blocks, theirs = (
        -(-records.rows // size),
        list(map(staged, (their_slots, their_times, records))),
    )
    strides = [mapped(Strides, [x], (blocks, size), x.dtype) for x in theirs[::2]]
    states = make(LatestBefore(), (*strides, blank), (blocks, groups + 1), records.dtype)
    inputs = [slots, times, *theirs, states, resident(sliced(theirs[1], 0, blocks, size))]
    return mapped(AsOf, inputs, node.shape, node.dtype, size)


def latest(
    records: Node, blank: Node, ours: Sequence[Node], theirs: Sequence[Node], groups: int
) -> Node:
    """For each of our rows, the last of their records that has its slot and is not later.

    Each side is int64 slots up to `groups`, and rising times. Slot 0 is ours alone.
    """
    if not records.rows:
        return taken(blank, constant(0, ours[0].shape, INDEX), in_order=True)
    args = [records, blank, *ours, *theirs]
    return choice(_choose_latest, args, ours[0].shape, records.dtype, groups)
