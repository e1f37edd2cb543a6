"""Named columns of equal length."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ooc.api.array import Array, warn_of_loading
from ooc.api.dispatch import call_function
from ooc.api.evaluation import evaluate
from ooc.api.exporting import arrow_reader, outgoing, to_pandas
from ooc.api.faces import face
from ooc.api.grouping import TableGroups, some_of
from ooc.display.html import table_html
from ooc.errors import printable, suggestion
from ooc.functions import tables
from ooc.functions.handles import Columns
from ooc.graph.node import Node
from ooc.meaning.wrapping import as_columns, as_value, asarray


class Table(Columns):
    """Maps names to Arrays. `t["price"]` is a column, `t[["a", "b"]]` some, `t[mask]` rows."""

    def __init__(self, columns: Any, attrs: Mapping[str, Any] | None = None) -> None:
        """From a mapping of columns, a structured array, a DataFrame or a bcolz ctable."""
        if not isinstance(columns, Mapping):
            found = as_columns(columns)
            columns, attrs = found._columns, found.attrs if attrs is None else attrs
        super().__init__({}, attrs or {})
        for name, column in columns.items():
            self[name] = column

    def keys(self) -> list[str]:
        return self.names

    @property
    def dtype(self) -> np.dtype:
        return np.dtype([(name, a.dtype, a.shape[1:]) for name, a in self._columns.items()])

    @property
    def shape(self) -> tuple[int | None]:
        lengths = [column.shape[0] for column in self._columns.values()]
        return (next((n for n in lengths if n is not None), None if lengths else 0),)

    def __len__(self) -> int:
        if self.shape[0] is None:
            raise TypeError("the length depends on the data: compute or save the table first")
        return self.shape[0]

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __contains__(self, name: object) -> bool:
        return name in self._columns

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            if key not in self._columns:
                raise KeyError(f"there is no column {key!r}{suggestion(key, self.names)}")
            return self._columns[key]
        if isinstance(key, list) and key and all(isinstance(name, str) for name in key):
            return Table({name: self[name] for name in key}, self.attrs)
        if isinstance(key, int | np.integer):
            raise TypeError(f"take a table's row as a table, with t[[{key}]]")
        if not isinstance(key, slice):
            key = face(asarray(key if isinstance(key, Array) or len(key) else np.empty(0, int)))
            if not isinstance(key, Array) or key.ndim != 1:
                raise IndexError("a table's rows are chosen by a slice, a 1-D mask or positions")
        return Table({name: column[key] for name, column in self._columns.items()}, self.attrs)

    def __setitem__(self, name: str, column: Any) -> None:
        """Add or replace a column of this Table. No store changes."""
        column = face(as_value(column)).copy()
        if not isinstance(name, str) or not name:
            raise TypeError(f"a column's name must be text, not {name!r}")
        if not column.ndim:
            raise ValueError(f"column {name!r} is 0-d")
        ours = self.shape[0] if self._columns else None
        if len({ours, column.shape[0]} - {None}) > 1:
            raise ValueError(f"column {name!r} has {column.shape[0]} rows, and the others {ours}")
        self._columns[name] = column

    def _named(self, names: str | Sequence[str], what: str) -> list[str]:
        """One column's name or several, as a list."""
        found = [names] if isinstance(names, str) else names
        if not (isinstance(found, list | tuple) and all(isinstance(name, str) for name in found)):
            raise TypeError(f"{what} must be the name of a column, or a list of such names")
        if not found or len(self[list(found)].names) < len(found):
            raise ValueError(f"{what} must name at least one column, and each only once")
        return list(found)

    def _nodes(self) -> dict[str, Node]:
        return {name: column._node for name, column in self._columns.items()}

    def _moved(self, nodes: Mapping[str, Node]) -> dict[str, Array]:
        return {name: some_of(self[name], node) for name, node in nodes.items()}

    def _beside(self, ours: dict[str, Array], theirs: dict[str, Array], suffix: str) -> Table:
        for name, column in theirs.items():
            if (new := name + suffix * (name in self)) in ours or (new != name and new in theirs):
                raise ValueError(f"two columns would be named {new!r}: give another suffix")
            ours[new] = column
        return Table(ours, self.attrs)

    def groupby(self, by: str | Sequence[str]) -> TableGroups:
        """The rows by the values of some columns. End it with `agg`, or take a column."""
        return TableGroups(Table(self._columns), self._named(by, "by"))

    def sort(self, by: str | Sequence[str], descending: bool | Sequence[bool] = False) -> Table:
        """By each column in turn. It is stable, and missing values go last either way."""
        names = self._named(by, "by")
        ways = np.asarray(descending)
        if ways.dtype != bool or ways.shape not in ((), (len(names),)):
            raise ValueError(f"descending must be True, False, or one for each of {names}")
        ways = np.broadcast_to(ways, len(names))
        nodes = tables.sorted_columns(self._nodes(), names, ways.tolist())
        return Table(self._moved(nodes), self.attrs)

    def join(
        self, other: Any, on: str | Sequence[str], how: str = "inner", suffix: str = "_right"
    ) -> Table:
        """Each row with each of the other table's that has equal keys, in this table's order.

        A "left" join keeps rows that have none. The other's integers are then floats, to hold NaN.
        """
        other = Table(other)
        names = other._named(self._named(on, "on"), "on")
        ours, theirs = tables.joined(self._nodes(), other._nodes(), names, how)
        return self._beside(self._moved(ours), other._moved(theirs), suffix)

    def join_asof(
        self, other: Any, on: str, by: str | Sequence[str] | None = None, tolerance: Any = None,
        suffix: str = "_right",
    ) -> Table:  # fmt: skip
        """Each row with the other table's last that is not later in `on`, and has equal `by`.

        Both tables are sorted by `on`. A row that is more than `tolerance` earlier does not count.
        """
        other = Table(other)
        keys = [] if by is None else self._named(by, "by")
        other._named(self._named([on, *keys], "on and by"), "on and by")
        theirs = tables.joined_as_of(self._nodes(), other._nodes(), on, keys, tolerance)
        return self._beside(dict(self._columns), other._moved(theirs), suffix)

    def compute(self, **options: Any) -> np.ndarray:
        """The rows as a structured array."""
        return evaluate(self, **options)

    def save(self, path: Any, **options: Any) -> Table:
        """Stream the columns to `path`, and give the stored table."""
        return evaluate(self, storage=[path], **options)

    def to_pandas(self, **options: Any) -> Any:
        """Evaluate into a DataFrame. A column with more axes holds an array in each cell."""
        return to_pandas(self, options)

    def __arrow_c_schema__(self) -> Any:
        return outgoing(self).schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        """The rows for Polars, DuckDB or pyarrow, computed as they are asked for."""
        return arrow_reader(self).__arrow_c_stream__(requested_schema)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        warn_of_loading([column._node for column in self._columns.values()])
        return np.asarray(self.compute(), dtype)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        """NumPy would otherwise load the whole table."""
        return call_function(function, args, kwargs)

    def __repr__(self) -> str:
        columns = ", ".join(f"{printable(name)}: {self.dtype[name]}" for name in self.names)
        return f"ooc.Table(rows={self.shape[0]}, columns={{{columns}}})"

    def _repr_html_(self) -> str:
        return table_html(self, self.shape[0])


face.register(Columns, lambda columns: Table(columns._columns, columns.attrs))
