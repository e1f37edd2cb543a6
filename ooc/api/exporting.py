"""A Table's rows as other libraries hold them."""

from __future__ import annotations

from typing import Any

from ooc.api.evaluation import evaluate
from ooc.errors import require
from ooc.functions.handles import Columns
from ooc.graph.kinds import source_in
from ooc.jobs.streaming import coded_blocks
from ooc.meaning.attributes import ZONE
from ooc.storage.formats import DEFAULTS, json_attrs

_WIDE_TEXT = 256  # bytes; NumPy's arrays of such text may take far more room than pandas' do


def outgoing(table: Columns) -> Any:
    from ooc.storage.tables import streams  # pyarrow is optional

    columns = {
        name: streams.Outgoing(x.dtype, x.shape[1:], x.attrs, source_in(x._node))
        for name, x in table._columns.items()
    }
    return streams.OutgoingTable(columns, json_attrs(table.attrs))


def arrow_reader(table: Columns) -> Any:
    """Others read it on their own threads, which know nothing of `ooc.config`."""
    stream = outgoing(table)
    nodes = [table[name]._node for name in stream.computed]
    return stream.reader(coded_blocks(nodes, **DEFAULTS.get({})))


def _text(column: Any, options: dict[str, Any]) -> Any:
    from ooc.storage.tables.streams import text_series  # pyarrow is optional

    return text_series(source_in(column._node), coded_blocks([column._node], **options))


def to_pandas(table: Columns, options: dict[str, Any]) -> Any:
    pandas = require("pandas", "tables")
    columns = table._columns
    wide = {
        name
        for name, x in columns.items()
        if x.dtype.kind == "U" and x.ndim == 1 and x.dtype.itemsize > _WIDE_TEXT
    }
    names = [name for name in columns if name not in wide]
    data: dict[str, Any] = {}
    for name, values in zip(names, evaluate([columns[name] for name in names], **options)):
        values = values.astype(values.dtype.newbyteorder("="), copy=False)
        data[name] = values if values.ndim == 1 else list(values)
        if (
            values.ndim == 1
            and values.dtype.kind == "M"
            and (zone := columns[name].attrs.get(ZONE))
        ):
            data[name] = pandas.Series(values).dt.tz_localize("UTC").dt.tz_convert(zone).array
    data |= {name: _text(columns[name], options) for name in wide}
    frame = pandas.DataFrame({name: data[name] for name in columns}, copy=False)
    frame.attrs = table.attrs
    return frame
