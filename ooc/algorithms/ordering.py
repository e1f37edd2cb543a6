"""Stable sorting in memory, by way of NumPy's unstable sort, which is vectorised and far faster."""

from __future__ import annotations

import numpy as np

_SIGN = np.int64(-(2**63))


def sort_unstably(rows: np.ndarray) -> None:
    """NumPy 2.4's AVX-512 sort misorders negative float16. Its stable one is quicker on text."""
    rows.sort(stable=rows.dtype.char in "eSU")


def sort_in_place(rows: np.ndarray) -> None:
    """Along the last axis. Records are 1-D, and ordered by their key alone."""
    if rows.dtype.names:
        raw = rows.view(f"V{rows.itemsize}")  # or NumPy would copy field by field
        raw[...] = raw.take(_stable_order(rows["key"]))
    elif rows.dtype.kind == "f":  # of equal values, only zeros can be told apart
        negative = np.signbit(rows)[rows == 0]
        sort_unstably(rows)
        if negative.any():
            zeros = rows == 0
            rows[zeros], zeros[zeros.copy()] = 0, negative
            np.negative(rows, out=rows, where=zeros)
    else:
        rows.sort(stable=rows.dtype.kind == "c")


def sort_memory(rows: int, dtype: np.dtype) -> int:
    """The most that `sort_in_place` holds."""
    size = dtype.itemsize
    return rows * {"V": max(32, size + 8), "f": 3, "c": size // 2}.get(dtype.kind, 0)


def _ranks(keys: np.ndarray) -> np.ndarray:
    """Unsigned numbers from 0 that never fall as the keys rise, and are equal where those are."""
    if keys.dtype.kind == "f":
        ranks = np.add(keys, 0.0, dtype=np.float64).view(np.int64)  # the sum has no negative zero
        ranks ^= ranks >> 63 & ~_SIGN
    else:
        ranks = keys.astype(np.int64)
    if keys.dtype.kind == "u":
        ranks ^= _SIGN
    elif keys.dtype.kind in "fmM":
        ranks[np.isnan(keys)] = ~_SIGN
    ranks -= ranks.min()
    return ranks.view(np.uint64)


def _stable_order(keys: np.ndarray) -> np.ndarray:
    """Each key's leading bits and its position make one number, and no two of those are equal."""
    if keys.dtype.kind not in "iufmM" or keys.itemsize <= 2:  # NumPy sorts small ones by radix
        return np.argsort(keys, stable=True)
    packed, position_bits = _ranks(keys), len(keys).bit_length()
    lost_bits = max(0, int(packed.max()).bit_length() + position_bits - 64)
    packed >>= lost_bits
    packed <<= position_bits
    packed |= np.arange(len(keys), dtype=np.uint64)
    packed.sort()
    packed &= (1 << position_bits) - 1
    order = packed.view(np.int64)
    # The stable sort is quick on what is nearly in order.
    return order[np.argsort(keys[order], stable=True)] if lost_bits else order
