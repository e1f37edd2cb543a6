"""Stable sorting in memory, by way of NumPy's unstable sort, which is vectorised and far faster."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

ORDER_BYTES = 32  # that `stable_order` holds for each key
_SIGN = np.int64(-(2**63))
_MOST_DIGITS = 8  # for more, comparing whole keys is quicker


def sort_unstably(rows: np.ndarray) -> None:
    """NumPy 2.4's AVX-512 sort misorders negative float16. Its stable one is quicker on text."""
    rows.sort(stable=rows.dtype.char in "eSU")


def sort_in_place(rows: np.ndarray) -> None:
    """Along the last axis. Records are 1-D, and ordered by their key alone."""
    if rows.dtype.names:
        raw = rows.view(f"V{rows.itemsize}")  # or NumPy would copy field by field
        raw[...] = raw.take(stable_order(rows["key"]))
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
    return rows * {"V": max(ORDER_BYTES, size + 8), "f": 3, "c": size // 2}.get(dtype.kind, 0)


def _ranks(keys: np.ndarray, descending: bool = False) -> np.ndarray:
    """Unsigned numbers that rise with the keys or against them, and are greatest for NaN."""
    if keys.dtype.kind == "f":
        ranks = np.add(keys, 0.0, dtype=np.float64).view(np.int64)  # the sum has no negative zero
        ranks ^= ranks >> 63 & ~_SIGN
    else:
        ranks = keys.astype(np.int64)
    ranks ^= (0 if keys.dtype.kind == "u" else _SIGN) ^ -descending
    if keys.dtype.kind in "fmM":
        ranks[np.isnan(keys)] = -1
    return ranks.view(np.uint64)


def _units(keys: np.ndarray, descending: bool) -> np.ndarray:
    """For each key, a row of unsigned numbers that is in the wanted order."""
    kind, size = keys.dtype.kind, keys.itemsize
    if kind in "fmM":
        return _ranks(keys, descending)[:, None]
    units = keys[:, None].view(f"u{ {'U': 4, 'S': 1}.get(kind, size) }")
    units = units ^ (1 << 8 * size - 1) if kind == "i" else units
    return ~units if descending else units


def combined_dtype(dtypes: Sequence[np.dtype]) -> np.dtype:
    size = sum([8 if dtype.kind == "f" else dtype.itemsize for dtype in dtypes])
    return np.dtype(np.uint64 if size <= 8 else f"S{size + -size % 8}")


def combined_key(columns: Sequence[np.ndarray], descending: Sequence[bool] = ()) -> np.ndarray:
    """One key that sorts as these do in turn, with NaN last either way. They are not complex."""
    dtype = combined_dtype([column.dtype for column in columns])
    out, end = np.zeros((len(columns[0]), dtype.itemsize), np.uint8), dtype.itemsize
    for at in reversed(range(len(columns))):
        units = _units(columns[at], bool(descending) and descending[at])
        start = end - units.shape[1] * units.itemsize
        out[:, start:end].view(units.dtype.newbyteorder(">"))[...] = units
        end = start
    return out.view(dtype.newbyteorder(">"))[:, 0].astype(dtype, copy=False)


def _order_of_digits(digits: np.ndarray) -> np.ndarray:
    """A digit and its position make one number, and no two of those are equal. Spoils `digits`."""
    position_bits = len(digits).bit_length()
    digits <<= position_bits
    digits |= np.arange(len(digits), dtype=np.uint64)
    digits.sort()
    digits &= (1 << position_bits) - 1
    return digits.view(np.int64)


def _order_of_text(keys: np.ndarray) -> np.ndarray:
    """A radix sort on only the bytes that vary, as many at a time as fit beside a position."""
    table, varying = keys[:, None].view(np.uint8), list[np.ndarray]()
    for words in keys[:, None].view(np.uint32).T:
        changes = np.bitwise_or.reduce(words) ^ np.bitwise_and.reduce(words)
        varying.append(changes.reshape(1).view(np.uint8) != 0)
    places = np.arange(keys.itemsize)
    if keys.dtype.kind == "U" and np.little_endian:
        places ^= 3
    places, each = (
        places[np.concatenate(varying)[places]][::-1],
        8 - (len(keys).bit_length() + 7) // 8,
    )
    if len(places) > each * _MOST_DIGITS:
        return np.argsort(keys, stable=True)
    order = None
    for first in range(0, len(places), each):
        digits = np.zeros(len(keys), "<u8")
        for byte, place in enumerate(places[first : first + each]):
            digits.view(np.uint8)[byte::8] = table[:, place]
        if order is None:
            order = _order_of_digits(digits)
        else:
            digits = digits.take(order)
            order = order.take(_order_of_digits(digits))
    return np.arange(len(keys)) if order is None else order


def stable_order(keys: np.ndarray) -> np.ndarray:
    """As `argsort`, of keys that are not empty."""
    if keys.dtype.kind in "SU" and not keys.itemsize % 4:
        return _order_of_text(keys)
    if keys.dtype.kind not in "iufmM" or keys.itemsize <= 2:  # NumPy sorts small ones by radix
        return np.argsort(keys, stable=True)
    ranks = _ranks(keys)
    ranks -= ranks.min()
    lost_bits = max(0, int(ranks.max()).bit_length() + len(keys).bit_length() - 64)
    ranks >>= lost_bits
    order = _order_of_digits(ranks)
    # The stable sort is quick on what is nearly in order.
    return order[np.argsort(keys[order], stable=True)] if lost_bits else order
