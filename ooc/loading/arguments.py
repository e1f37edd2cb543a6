"""A Loader's arguments, checked and brought into one form."""

from __future__ import annotations

import operator
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

import ooc
from ooc.functions.operands import as_node
from ooc.graph.node import Node
from ooc.loading.fields import LENGTH, check_names
from ooc.warning import warn

_LAUNCHERS = [
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
]


def at_least(least: int, name: str, value: Any) -> int:
    if not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return operator.index(value)


def field_nodes(data: Any) -> dict[str, Node]:
    if not isinstance(data, Mapping):
        data = ooc.asarray(data)
        data = data if data.dtype.names is not None else {"x": data}
    table = ooc.Table(data)
    if not table.names:
        raise ValueError("a Loader needs at least one field")
    for name in table.names:
        if name + LENGTH in table:
            lengths = table[name + LENGTH]
            if table[name].ndim < 2 or lengths.ndim != 1 or lengths.dtype.kind not in "iu":
                raise ValueError(f"{name + LENGTH!r} must hold a length for each row of {name!r}")
    return {name: as_node(table[name]) for name in table.names}


def ranks(rank: int | None, world_size: int | None) -> tuple[int, int]:
    found = next((names for names in _LAUNCHERS if set(names) <= os.environ.keys()), None)
    if world_size is None:
        world_size = int(os.environ[found[1]]) if found else 1
    world_size = at_least(1, "world_size", world_size)
    if rank is None and world_size > 1:
        if found:
            rank = int(os.environ[found[0]])
        else:
            problem = "no rank is given or in the environment, so this loader serves rank 0"
            warn(f"world_size is {world_size}, but {problem}: give rank")
    rank = at_least(0, "rank", 0 if rank is None else rank)
    if rank >= world_size:
        raise ValueError(f"rank must be below world_size={world_size}, not {rank}")
    return rank, world_size


def subset(rows: Any, length: int) -> np.ndarray | None:
    if rows is None:
        return None
    rows = np.arange(*rows.indices(length)) if isinstance(rows, slice) else np.asarray(rows)
    if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "biu"):
        raise TypeError("rows must be a slice, a 1-D mask or row numbers")
    if rows.dtype == bool:
        if len(rows) != length:
            raise IndexError(f"rows is a mask of {len(rows)} for {length} rows")
        return np.flatnonzero(rows)
    if (outside := (rows < -length) | (rows >= length)).any():
        raise IndexError(f"row {rows[outside][0]} is out of bounds for {length} rows")
    return rows.astype(np.int64) % max(1, length)


def _for_each_row(
    option: str, given: Any, nodes: dict[str, Node], length: int, **options: Any
) -> np.ndarray:
    """From an array, or from the name of a field."""
    if isinstance(given, str):
        check_names(option, [given], nodes)
        given = ooc.Array(nodes[given])
    column = ooc.asarray(given)
    if column.shape == (None,):
        column = ooc.asarray(column.compute(**options))
    if column.shape != (length,):
        raise ValueError(f"{option} needs one value for each of {length} rows, not {column.shape}")
    return column.compute(**options)


def row_weights(
    weights: Any, nodes: dict[str, Node], rows: np.ndarray | None, length: int, **options: Any
) -> np.ndarray | None:
    """Scaled so that the largest is 1, and no sum of them overflows."""
    if weights is None:
        return None
    values = _for_each_row("weights", weights, nodes, length, **options)
    if values.dtype.kind not in "biuf":
        raise TypeError(f"weights must be numbers, not {values.dtype}")
    values = values[slice(None) if rows is None else rows].astype(np.float64)
    if len(wrong := np.flatnonzero(~np.isfinite(values) | (values < 0))):
        row = wrong[0] if rows is None else rows[wrong[0]]
        raise ValueError(
            f"weights must be finite and not negative: row {row} has {values[wrong[0]]}"
        )
    if len(values) and not values.any():
        raise ValueError("the weights of the rows are all zero")
    return values / values.max(initial=0)


def class_labels(
    balance: Any, nodes: dict[str, Node], rows: np.ndarray | None, length: int, **options: Any
) -> np.ndarray | None:
    if balance is None:
        return None
    values = _for_each_row("balance", balance, nodes, length, **options)
    values = values[slice(None) if rows is None else rows]
    if values.dtype.kind == "f" and len(fractions := values[np.abs(np.modf(values)[0]) > 0]):
        warn(
            f"balance takes class labels, not weights, so each of the {len(np.unique(values))} "
            f"distinct values, such as {fractions[0]}, comes equally often: give whole numbers, "
            "or use weights="
        )
    return values
