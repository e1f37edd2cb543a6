"""Views for notebooks. They evaluate nothing, and every piece of text passes through `escape`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import TYPE_CHECKING, Any

from ooc.graph.kinds import Input
from ooc.graph.node import postorder
from ooc.options import format_size

if TYPE_CHECKING:
    from ooc.api.array import Array
    from ooc.api.table import Table
    from ooc.planning.report import Plan

_MOST_ROWS, _LONGEST_TEXT = 100, 2000
_STYLE = "text-align:left;vertical-align:top;white-space:pre-wrap"


def _row(cells: Iterable[Any], tag: str = "td") -> str:
    texts = (str(cell) for cell in cells)
    short = (text[:_LONGEST_TEXT] + "..." * (len(text) > _LONGEST_TEXT) for text in texts)
    return "<tr>" + "".join(f'<{tag} style="{_STYLE}">{escape(t)}</{tag}>' for t in short) + "</tr>"


def _grid(rows: Sequence[Iterable[Any]], head: Sequence[str] = ()) -> str:
    more = [[f"... {len(rows) - _MOST_ROWS:,} more"]] if len(rows) > _MOST_ROWS else []
    heading = f"<thead>{_row(head, 'th')}</thead>" if head else ""
    return (
        f"<table>{heading}<tbody>{''.join(map(_row, [*rows[:_MOST_ROWS], *more]))}</tbody></table>"
    )


def _view(title: str, summary: str, grid: str, attrs: Mapping[str, Any]) -> str:
    if attrs:
        listed = _grid(list(attrs.items()))
        grid += f"<details><summary>attributes ({len(attrs)})</summary>{listed}</details>"
    return f"<div><p><strong>{title}</strong> {escape(summary)}</p>{grid}</div>"


def _size(array: Array) -> str:
    return "depends on the data" if array.nbytes is None else format_size(array.nbytes)


def _origin(array: Array) -> str:
    nodes = postorder([array._node])
    inputs = [node.op.data for node in nodes if isinstance(node.op, Input)]
    names = list(dict.fromkeys(getattr(data, "name", "memory") for data in inputs))
    listed = ", ".join(names[:5]) + f" and {len(names) - 5:,} more" * (len(names) > 5)
    if isinstance(array._node.op, Input):
        return listed
    return f"a lazy expression of {listed}" if names else "a lazy expression"


def array_html(array: Array) -> str:
    facts = [("size", _size(array)), ("source", _origin(array))]
    if array.chunklen:
        facts.append(("rows in a chunk", f"{array.chunklen:,}"))
    return _view("ooc.Array", f"{array.shape} {array.dtype}", _grid(facts), array.attrs)


def table_html(table: Table) -> str:
    columns = {name: table[name] for name in table.names}
    rows = [(name, a.dtype, a.shape, _size(a), _origin(a)) for name, a in columns.items()]
    length = "an unknown number of" if table.shape[0] is None else f"{table.shape[0]:,}"
    grid = _grid(rows, ["column", "dtype", "shape", "size", "source"])
    return _view("ooc.Table", f"{length} rows, {len(rows):,} columns", grid, table.attrs)


def plan_html(plan: Plan) -> str:
    rows = [
        (number, summary, format_size(summary.bytes_read), format_size(summary.peak_memory))
        for number, summary in enumerate(plan.passes, 1)
    ]
    return _view("Plan", plan._totals(), _grid(rows, ["pass", "work", "reads", "peak memory"]), {})
