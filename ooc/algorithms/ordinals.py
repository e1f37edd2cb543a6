"""Values as unsigned numbers, and rows as strings of bytes, that sort as the originals do."""

from __future__ import annotations

import math

import numpy as np

from ooc.algorithms.rows import iota
from ooc.graph.node import Node, Shape
from ooc.graph.rowwise import block


def _words(values: np.ndarray) -> np.ndarray:
    """Complex numbers and text are compared part by part."""
    parts = {"c": values.real.dtype, "U": np.dtype("u4"), "S": np.dtype("u1")}
    return np.ascontiguousarray(values).view(parts.get(values.dtype.kind, values.dtype))


def _turned(bits: np.ndarray, negative: np.ndarray | bool = False) -> np.ndarray:
    """With the top bit flipped, or all bits where `negative`."""
    top = bits.dtype.type(1 << 8 * bits.itemsize - 1)
    return np.where(negative, ~bits, bits ^ top)


def ordinals(values: np.ndarray) -> np.ndarray:
    """Of native real numbers or times. The two zeros are one, and NaN and NaT come last."""
    unsigned, kind = np.dtype(f"u{values.itemsize}"), values.dtype.kind
    if kind == "f":
        bits = np.where(values == values, values + 0, abs(values.dtype.type("nan"))).view(unsigned)
        return _turned(bits, values < 0)
    bits = values.view(unsigned)
    return bits if kind in "bu" else _turned(bits) - unsigned.type(kind in "mM")


def _from_ordinals(bits: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if dtype.kind == "f":
        return _turned(bits, bits >> 8 * bits.itemsize - 1 == 0).view(dtype)
    if dtype.kind in "bu":
        return bits.view(dtype)
    return _turned(bits + bits.dtype.type(dtype.kind in "mM")).view(dtype)


def _row_keys(rows: np.ndarray, positions: np.ndarray | None = None) -> np.ndarray:
    table = rows.reshape(len(rows), math.prod(rows.shape[1:]))
    parts = [ordinals(_words(table))]
    if positions is not None:
        parts.append((positions * (table != table).any(1))[:, None])
    keys = np.hstack([part.astype(part.dtype.newbyteorder(">")).view(np.uint8) for part in parts])
    return keys.view(f"S{keys.shape[1]}")


def row_keys(x: Node) -> Node:
    """Equal for equal rows. A row with NaN equals no other, so its key ends in its position."""
    args = [x, iota(x.rows)] if x.dtype.kind in "fcmM" else [x]
    return block(_row_keys, args, x.shape[:1], f"S{x.row_bytes + 8 * len(args[1:])}", copies=5)


def _rows(keys: np.ndarray, row_shape: Shape, dtype: np.dtype) -> np.ndarray:
    word, nbytes = _words(np.empty(1, dtype)).dtype, math.prod(row_shape) * dtype.itemsize
    table = np.ascontiguousarray(keys).view(np.uint8).reshape(len(keys), keys.itemsize)
    bits = table[:, :nbytes].view(f">u{word.itemsize}").astype(f"u{word.itemsize}")
    return _from_ordinals(bits, word).view(dtype)


def rows_of(keys: Node, row_shape: Shape, dtype: np.dtype) -> Node:
    return block(_rows, [keys], (keys.rows, *row_shape), dtype, row_shape, dtype, copies=5)
