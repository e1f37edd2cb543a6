"""Several columns as one, so that their rows move together.

The records' dtype is plain bytes, since NumPy copies one that has fields a field at a time.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ooc.graph.node import Node
from ooc.graph.rowwise import block


def opaque(fields: np.dtype) -> np.dtype:
    return np.dtype(f"V{fields.itemsize}")


def _pack(*arguments: Any) -> np.ndarray:
    *columns, fields = arguments
    records = np.empty(len(columns[0]), fields)
    for name, column in zip(fields.names, columns):
        records[name] = column
    return records.view(opaque(fields))


def _member(records: np.ndarray, fields: np.dtype, name: str) -> np.ndarray:
    return records.view(fields)[name]


def fields_of(columns: Sequence[Node]) -> np.dtype:
    return np.dtype([("", column.dtype, column.shape[1:]) for column in columns], align=True)


def packed(columns: Sequence[Node], fields: np.dtype | None = None) -> Node:
    fields = fields_of(columns) if fields is None else fields
    return block(_pack, columns, columns[0].shape[:1], opaque(fields), fields)


def unpacked(records: Node, fields: np.dtype) -> list[Node]:
    return [
        block(_member, [records], records.shape + kind.shape, kind.base, fields, name, copies=0)
        for name in fields.names or ()
        for kind in [fields[name]]
    ]
