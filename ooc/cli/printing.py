"""Results as text. Of a large one only the ends are computed, as NumPy would show them."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import click
import numpy as np

import ooc
from ooc.display.summary import summarise
from ooc.errors import printable
from ooc.jobs.streaming import blocks

_MOST_VALUES, _EDGE_VALUES = 1000, 3  # NumPy's
_MOST_ROWS, _EDGE_ROWS = 60, 5  # pandas'


def aligned(rows: Sequence[Sequence[str]], justify: Callable[[str, int], str]) -> list[str]:
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return ["  ".join(map(justify, row, widths)).rstrip() for row in cells]


def is_plain(value: Any) -> bool:
    """Whether it is a number, a shape or a dtype, which need no computing."""
    items = value if type(value) is tuple else [value]
    plain = int | float | complex | np.generic | np.dtype | np.finfo | np.iinfo | None
    return value is not None and all(isinstance(item, plain) for item in items)


def show(results: list[Any], everything: bool, options: dict[str, Any]) -> None:
    if everything:
        for result in results:
            _stream(result, options)
        return
    parts = [(a, isinstance(r, ooc.Table)) for r in results for a in _arrays(r)]
    summaries = iter(
        summarise([(a, _rows if in_table else _corners) for a, in_table in parts], options)
    )
    for result in results:
        if isinstance(result, ooc.Table):
            click.echo(_table_text({name: next(summaries) for name in result.names}))
        else:
            click.echo(_array_text(*next(summaries)))


def _arrays(result: Any) -> list[ooc.Array]:
    return [result[name] for name in result.names] if isinstance(result, ooc.Table) else [result]


def _ends(x: ooc.Array, axis: int, edge: int) -> list[ooc.Array]:
    """Both ends, with one spare item in whose place "..." is printed."""
    if x.shape[axis] <= 2 * edge + 1:
        return [x]
    before = (slice(None),) * axis
    return [x[(*before, slice(edge + 1))], x[(*before, slice(-edge, None))]]


def _narrowed(x: ooc.Array) -> ooc.Array:
    for axis in range(1, x.ndim):
        x = ooc.concat(_ends(x, axis, _EDGE_VALUES), axis=axis)
    if x.size > _MOST_VALUES**2:
        raise ValueError(f"{x.ndim} axes are too many to print even their ends: take a slice")
    return x


def _corners(x: ooc.Array) -> list[ooc.Array]:
    return [x] if x.size <= _MOST_VALUES else list(map(_narrowed, _ends(x, 0, _EDGE_VALUES)))


def _rows(x: ooc.Array) -> list[ooc.Array]:
    return list(map(_narrowed, [x] if len(x) <= _MOST_ROWS else _ends(x, 0, _EDGE_ROWS)))


def _array_text(shape: tuple[int, ...], parts: list[np.ndarray]) -> str:
    if not shape:
        return _cell(parts[0][()])
    large = math.prod(shape) > _MOST_VALUES
    values = np.concatenate(parts)
    return np.array2string(values, threshold=0 if large else None, edgeitems=_EDGE_VALUES)


def _cell(value: Any, whole: bool = False) -> str:
    if not isinstance(value, np.ndarray):
        return printable(str(value))
    cells = [_cell(item, whole) for item in value]
    if len(cells) > 2 * _EDGE_VALUES and not whole:
        cells[_EDGE_VALUES] = "..."
    return f"[{' '.join(cells)}]"


def _table_text(columns: dict[str, tuple[tuple[int, ...], list[np.ndarray]]]) -> str:
    lengths = {shape[0] for shape, _ in columns.values()}
    if len(lengths) > 1:
        raise ValueError(f"the columns turned out to differ in length: {sorted(lengths)}")
    rows = [list(map(_cell, row)) for row in zip(*(np.concatenate(p) for _, p in columns.values()))]
    if (length := max(lengths, default=0)) > _MOST_ROWS:
        rows[_EDGE_ROWS] = ["..."] * len(columns)
    return "\n".join(
        [*aligned([list(columns), *rows], str.rjust), f"[{length:,} row{'s' * (length != 1)}]"]
    )


def _stream(result: Any, options: dict[str, Any]) -> None:
    """A line for each row, with tabs between its values, each in full precision."""
    is_table = isinstance(result, ooc.Table)
    if is_table:
        click.echo("\t".join(map(printable, result.names)))
    nodes = [(a if a.ndim else a[None])._node for a in _arrays(result)]
    for block in blocks(nodes, **options) if nodes else ():
        rows = zip(*block) if is_table else (np.ravel(row) for row in block[0])
        sys.stdout.write("".join("\t".join(_cell(v, True) for v in row) + "\n" for row in rows))
        sys.stdout.flush()
