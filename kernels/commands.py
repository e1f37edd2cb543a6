"""Kernel calls that are repeated over consecutive rows without coming back to Python."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ooc.kernels.linking import Entry, generated


class Command(NamedTuple):
    """A kernel and its arguments, but for the rows."""

    entry: Entry
    arrays: tuple[np.ndarray, ...]
    numbers: bytes

    def __call__(self, start: int, stop: int) -> bool:
        return not self.entry(self.arrays, self.numbers, stop - start, start)


@generated
def _repeater() -> list[str]:
    from ooc.kernels.addressing import ByteKernel
    from ooc.kernels.values import INDEX

    code = ByteKernel()
    function, first, (table,) = code.function, code.first_row, code.arrays(1)
    step, count = code.number(table, INDEX), code.number(table + 8, INDEX)
    with (
        function.loop(first, first + code.rows, step) as row,
        function.loop(code.zero, count) as at,
    ):
        entry, *arguments = (code.number(table + (at * 3 + 2 + k) * 8, INDEX) for k in range(3))
        code.store(table, row, INDEX)
        code.store(table + 8, at, INDEX)
        function.fail_if(
            code.call_c(entry, "i32 (ptr, ptr, i64, i64)", *arguments, step, row) != 0, 1
        )
    return code.finish()


def repeat(commands: Sequence[Command], start: int, stop: int, step: int) -> tuple[int, int] | None:
    """Call them in turn for each `step` rows. If one fails, gives its first row and its index."""
    words = [step, len(commands)]
    for entry, arrays, numbers in commands:
        words += entry.address, id(arrays), ctypes.cast(numbers, ctypes.c_void_p).value or 0  # type: ignore[attr-defined,arg-type]
    table = np.array(words, np.int64)
    failed = _repeater()((table,), b"", stop - start, start)
    return (int(table[0]), int(table[1])) if failed else None
