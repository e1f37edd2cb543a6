"""Many reads or writes of one file in a single call, since each would cost a turn of the GIL."""

from __future__ import annotations

import functools

import numpy as np

from ooc.kernels.linking import Entry, link


@functools.cache
def _entry(call: str) -> Entry:
    def write_modules() -> list[str]:
        from ooc.kernels.addressing import ByteKernel
        from ooc.kernels.values import INDEX, Variable

        code = ByteKernel()
        (data, offsets, sizes), (fd,) = code.arrays(3), code.numbers(1)
        place = Variable(data)
        with code.function.loop(code.zero, code.rows) as at:
            offset, size = (code.number(column + at * 8, INDEX) for column in (offsets, sizes))
            done = code.call_c(call, "i64 (i32, ptr, i64, i64)", fd, place.get(), size, offset)
            code.function.fail_if(done != size, 1)
            place.set(place.get() + size)
        return code.finish()

    return link(f"transfer {call}", write_modules)


def transfer(call: str, fd: int, data: np.ndarray, offsets: np.ndarray, sizes: np.ndarray) -> bool:
    """`pread` or `pwrite` these int64 ranges, which lie end to end in the contiguous `data`.

    False if one fell short. Repeating them one at a time then tells why.
    """
    return not _entry(call)((data, offsets, sizes), fd.to_bytes(8, "little"), len(offsets), 0)
