"""Views for notebooks. They compute no expression, and all text passes through `escape`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

from ooc.display.thumbnail import thumbnail
from ooc.functions.handles import Columns
from ooc.graph.kinds import Input, source_in
from ooc.graph.node import postorder
from ooc.meaning.described import Described
from ooc.options import format_size

_MOST_ROWS, _LONGEST_TEXT = 100, 2000
_STYLE = "text-align:left;vertical-align:top;white-space:pre-wrap"


def _row(cells: Iterable[Any], tag: str = "td") -> str:
    texts = (str(cell) for cell in cells)
    short = (text[:_LONGEST_TEXT] + "..." * (len(text) > _LONGEST_TEXT) for text in texts)
    return "<tr>" + "".join(f'<{tag} style="{_STYLE}">{escape(t)}</{tag}>' for t in short) + "</tr>"


def grid(rows: Sequence[Iterable[Any]], head: Sequence[str] = ()) -> str:
    more = [[f"... {len(rows) - _MOST_ROWS:,} more"]] if len(rows) > _MOST_ROWS else []
    heading = f"<thead>{_row(head, 'th')}</thead>" if head else ""
    return (
        f"<table>{heading}<tbody>{''.join(map(_row, [*rows[:_MOST_ROWS], *more]))}</tbody></table>"
    )


def view(title: str, summary: str, body: str, attrs: Mapping[str, Any]) -> str:
    if attrs:
        listed = grid(list(attrs.items()))
        body += f"<details><summary>attributes ({len(attrs)})</summary>{listed}</details>"
    return f"<div><p><strong>{title}</strong> {escape(summary)}</p>{body}</div>"


def _size(array: Described) -> str:
    return "depends on the data" if None in array.shape else format_size(array._node.nbytes)


def _origin(array: Described) -> str:
    nodes = postorder([array._node])
    inputs = [node.op.data for node in nodes if isinstance(node.op, Input)]
    names = list(dict.fromkeys(getattr(data, "name", "memory") for data in inputs))
    listed = ", ".join(names[:5]) + f" and {len(names) - 5:,} more" * (len(names) > 5)
    if isinstance(array._node.op, Input):
        return listed
    return f"a lazy expression of {listed}" if names else "a lazy expression"


def array_html(array: Described) -> str:
    facts = [("size", _size(array)), ("source", _origin(array))]
    if source := source_in(array._node):
        facts.append(("rows in a chunk", f"{source.chunklen:,}"))
    return view(
        "ooc.Array", f"{array.shape} {array.dtype}", grid(facts) + thumbnail(array), array.attrs
    )


def table_html(table: Columns, length: int | None) -> str:
    columns = {name: table[name] for name in table.names}
    rows = [(name, a.dtype, a.shape, _size(a), _origin(a)) for name, a in columns.items()]
    count = "an unknown number of" if length is None else f"{length:,}"
    body = grid(rows, ["column", "dtype", "shape", "size", "source"])
    return view("ooc.Table", f"{count} rows, {len(rows):,} columns", body, table.attrs)
