"""Making the whole chunks that a Sink takes out of blocks of any length."""

from __future__ import annotations

import numpy as np

from ooc.storage.protocols import Sink


def write_joined(
    sink: Sink, length: int, pieces: list[np.ndarray], start: int, rows: np.ndarray
) -> None:
    """Write the chunks that C-contiguous `rows` fill or complete, and keep the rest in `pieces`.

    `length` is the number of all new rows. `pieces` has a first row and then the rows, for each
    part of a chunk so far, in order.
    """
    size, phase, stop = sink.chunklen, sink.phase, start + len(rows)
    first = min(stop, start + -(start + phase) % size) if start else 0
    last = stop if stop == length else max(first, stop - (stop + phase) % size)
    if first > start:
        pieces += [np.array(start), rows[: first - start].copy()]
        begins = max(0, start - (start + phase) % size)
        ends_chunk = first == length or (first + phase) % size == 0
        at = 2 * sum(int(row) < begins for row in pieces[::2]) if ends_chunk else 0
        if ends_chunk and pieces[at] == begins:
            sink.write(begins, np.concatenate(pieces[at + 1 :: 2], dtype=rows.dtype))
            del pieces[at:]
    if last > first:
        sink.write(first, rows[first - start : last - start])
    if stop > last:
        pieces += [np.array(last), rows[last - start :].copy()]
