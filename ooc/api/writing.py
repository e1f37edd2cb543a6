"""Storing rows as they arrive."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, Self

from ooc.api.array import Array
from ooc.api.faces import face
from ooc.api.opening import from_store
from ooc.api.table import Table
from ooc.jobs.streaming import blocks
from ooc.meaning.described import by_column
from ooc.meaning.saving import appended_to, fitted, prepared
from ooc.meaning.wrapping import asarray
from ooc.options import resolve
from ooc.storage.writer import Writer


class writer:
    """`with ooc.writer(path) as w: w.append(rows)` publishes all the rows when the block ends.

    After an exception or a kill, the store is as it was at the last `flush`.
    """

    def __init__(self, path: Any, **options: Any) -> None:
        self._path = os.fspath(path) if "://" in str(path) else os.path.abspath(path)
        self._options, self._write = options, resolve(options).write
        self._writer = Writer(self._path, self._write)
        self._first = appended_to(self._path, self._write)  # later rows must agree with these
        self._started = self._first is not None

    def _agreeing(self, rows: Array | Table) -> Any:
        """The first rows bring their attributes, as in `save`."""
        if self._first is not None:
            return fitted(rows, self._first, self._write._replace(attrs=None))[0]
        if not self._started:
            self._first = rows
            self._writer.restart(prepared(rows, self._path, self._write, is_whole=False)[1])
        return rows

    def append(self, rows: Any) -> None:
        """Add the rows of an array, a Table, a mapping of columns or a structured array."""
        if isinstance(rows, Mapping) and any(isinstance(c, Array) for c in rows.values()):
            rows = Table(rows)
        elif hasattr(rows, "columns"):
            rows = face(asarray(rows))
        if not isinstance(rows, Array | Table):
            self._writer.append(rows)
            self._started = True
            return
        columns = by_column(self._agreeing(rows))
        nodes = [column._node for column in columns.values()]
        if not nodes[0].ndim:
            raise ValueError("cannot append a 0-d value: give an array of rows")
        started = False
        try:
            for block in blocks(nodes, **self._options):
                self._writer.append(block[0] if None in columns else dict(zip(columns, block)))
                started = True
        except BaseException:
            if started:  # part of these rows must never be published
                self._writer.abort()
            raise

    def flush(self) -> None:
        """Publish the rows so far."""
        self._writer.flush()

    def close(self) -> Array | Table | None:
        """Publish the rest, and give what is stored."""
        store = self._writer.close()
        return None if store is None else from_store(store)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self._writer.__exit__(*error)
