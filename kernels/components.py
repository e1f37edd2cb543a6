"""The loops that find and measure the objects in a tile. They work on runs along its last axis.

Sets are trees in an array `parent`. The root of each is its lowest member.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ooc.kernels.routine import Routine


def _root(parent: np.ndarray, member: int) -> int:
    while parent[member] != member:
        parent[member] = parent[parent[member]]
        member = parent[member]
    return member


def _unite(parent: np.ndarray, one: int, other: Any) -> None:
    one, other = _root(parent, one), _root(parent, other)
    parent[max(one, other)] = min(one, other)


def _number_sets(parent: np.ndarray, members: int) -> None:
    """Replace each member's parent by the number of its set, from 0 in the order of the roots."""
    sets = 0
    for member in range(members):
        is_root = parent[member] == member
        parent[member] = sets if is_root else parent[parent[member]]
        sets += is_root


def _next_line(place: np.ndarray, shape: np.ndarray) -> None:
    for axis in range(len(shape) - 2, -1, -1):
        place[axis] += 1
        if place[axis] < shape[axis]:
            return
        place[axis] = 0


@Routine
def find_runs(mask: np.ndarray, joined: bool, edges: np.ndarray, firsts: np.ndarray) -> None:
    """`edges` gets the start and stop of each run, and `firsts` the first run of each line.

    Unless neighbours in a line are `joined`, each pixel is a run.
    """
    count, length = 0, mask.shape[1]
    for line in range(len(mask)):
        firsts[line], start, before = count // 2, line * length, False
        if joined:
            for at in range(length):
                now = mask[line, at]
                edges[np.uint64(count)] = start + at
                count += now != before
                before = now
            edges[count] = start + length
            count += before
        else:
            for at in range(length):
                edges[count], edges[count + 1] = start + at, start + at + 1
                count += 2 * mask[line, at]
    firsts[len(mask)] = count // 2


@Routine
def join_runs(
    runs: np.ndarray, firsts: np.ndarray, shape: np.ndarray, neighbours: np.ndarray,
    place: np.ndarray, pieces: np.ndarray,
) -> None:  # fmt: skip
    """`pieces` gets the number of each run's object. `place` is zeros, one for each axis.

    A row of `neighbours` is the offset of an earlier line, and whether a pixel touches the one to
    the left, in the middle and to the right there.
    """
    last = len(shape) - 1
    for run in range(len(runs)):
        pieces[run] = run
    for line in range(len(firsts) - 1):
        for k in range(len(neighbours) if firsts[line] < firsts[line + 1] else 0):
            other, exists = 0, True
            for axis in range(last):
                at = place[axis] + neighbours[k, axis]
                other, exists = other * shape[axis] + at, exists and 0 <= at < shape[axis]
            if not exists:
                continue
            first, end, distance = firsts[other], firsts[other + 1], (line - other) * shape[last]
            for run in range(firsts[line], firsts[line + 1]):
                start, stop = runs[run, 0] - distance, runs[run, 1] - distance
                while first < end and runs[first, 1] < start:
                    first += 1
                for near in range(first, end):
                    if runs[near, 0] > stop:
                        break
                    for side in range(-1, 2):
                        meets = start + side < runs[near, 1] and runs[near, 0] < stop + side
                        if meets and neighbours[k, last + 1 + side]:
                            _unite(pieces, run, near)
                            break
        _next_line(place, shape)
    _number_sets(pieces, len(runs))


@Routine
def paint_runs(runs: np.ndarray, labels: np.ndarray, out: np.ndarray) -> None:
    for run in range(len(runs)):
        label = labels[run]
        for at in range(np.uint64(runs[run, 0]), np.uint64(runs[run, 1])):
            out[at] = label


@Routine
def join_pieces(
    pixels: np.ndarray, pieces: np.ndarray, ranks: np.ndarray, parent: np.ndarray, last: np.ndarray
) -> None:
    """Unites the pieces that have a pixel in common. The `pixels` are in order.

    A piece's rank counts the pieces met before it, and is -1 until then. `last` carries that count,
    the last pixel and the rank of its piece to the next call.
    """
    met, pixel, rank = last[0], last[1], last[2]
    for at in range(len(pixels)):
        piece = pieces[at]
        if ranks[piece] < 0:
            ranks[piece] = parent[met] = met
            met += 1
        if pixels[at] == pixel:
            _unite(parent, rank, np.int64(ranks[piece]))
        pixel, rank = pixels[at], ranks[piece]
    last[0], last[1], last[2] = met, pixel, rank


@Routine
def number_pieces(ranks: np.ndarray, parent: np.ndarray) -> None:
    """Replaces each rank by a label."""
    _number_sets(parent, len(parent))
    for piece in range(len(ranks)):
        ranks[piece] = parent[ranks[piece]] + 1


@Routine
def list_objects(
    labels: np.ndarray, slots: np.ndarray, found: np.ndarray, runs: np.ndarray, counts: np.ndarray
) -> None:
    """`found` gets each label but 0, and `runs` the start, stop and object of each run of one.

    `slots` is a hash table of -1, whose length is a power of two. `counts` gets the numbers of
    objects and of runs, or stays as it is if `found` is too short.
    """
    objects, count, length, wrap = 0, 0, labels.shape[1], len(slots) - 1
    for line in range(len(labels)):
        row, stop = labels[line], 0
        while stop < length:
            start, label = stop, row[stop]
            while stop < length and row[np.uint64(stop)] == label:
                stop += 1
            if label == 0:
                continue
            slot = (np.int64(label) * -0x61C8864680B583EB >> 32) & wrap
            while slots[slot] >= 0 and found[slots[slot]] != label:
                slot = (slot + 1) & wrap
            if slots[slot] < 0:
                if objects == len(found):
                    return
                slots[slot], found[objects] = objects, label
                objects += 1
            runs[count, 0], runs[count, 1] = line * length + start, line * length + stop
            runs[count, 2] = slots[slot]
            count += 1
    counts[0], counts[1] = objects, count


@Routine
def measure_shapes(
    runs: np.ndarray, shape: np.ndarray, place: np.ndarray, sizes: np.ndarray, moments: np.ndarray,
    starts: np.ndarray, stops: np.ndarray,
) -> None:  # fmt: skip
    """The last three have a column for each axis. `place` is zeros, one for each too."""
    ndim, offset = len(shape), 0
    for run in range(len(runs)):
        start, size, row = runs[run, 0], runs[run, 1] - runs[run, 0], runs[run, 2]
        while start >= offset + shape[-1]:
            offset += shape[-1]
            _next_line(place, shape)
        place[-1] = start - offset
        sizes[row] += size
        for axis in range(ndim):
            side = size if axis == ndim - 1 else 1
            moments[row, axis] += size * (place[axis] + (side - 1) / 2)
            starts[row, axis] = min(starts[row, axis], place[axis])
            stops[row, axis] = max(stops[row, axis], place[axis] + side)


@Routine
def measure_values(
    runs: np.ndarray, image: np.ndarray, totals: np.ndarray, lows: np.ndarray, highs: np.ndarray
) -> None:
    """Objects are numbered in the order of their first runs."""
    met = 0
    for run in range(len(runs)):
        row = runs[run, 2]
        if row == met:
            lows[row] = highs[row] = image[runs[run, 0]]
            met += 1
        total, low, high = 0.0, lows[row], highs[row]
        for at in range(runs[run, 0], runs[run, 1]):
            x = image[at]
            total += x
            low = x if (x != x) | (x < low) else low
            high = x if (x != x) | (x > high) else high
        totals[row] += total
        lows[row], highs[row] = low, high
