"""Storing rows as they arrive."""

from __future__ import annotations

import math
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self

import numpy as np

from ooc.storage import formats
from ooc.storage.joining import write_joined
from ooc.storage.protocols import Output, Sink, Source, TableSource, WriteOptions
from ooc.storage.spool import Spool
from ooc.storage.staging import StagedOutput

_Schema = dict[str | None, tuple[tuple[int, ...], np.dtype]]  # row shape and dtype, by column
_MOST_PIECES = 512  # of a chunk, held apart: each costs far more than a small row does
_STEP_BYTES = 1 << 20


class _Feeder:
    """Hands a sink rows in order, when their number is not known."""

    def __init__(self, sink: Sink) -> None:
        self.sink, self.rows, self._pieces = sink, 0, list[np.ndarray]()

    def append(self, rows: np.ndarray) -> None:
        write_joined(self.sink, sys.maxsize, self._pieces, self.rows, np.ascontiguousarray(rows))
        self.rows += len(rows)
        if len(self._pieces) > 2 * _MOST_PIECES:
            self._pieces[1:] = [self._held()]

    def _held(self) -> np.ndarray:
        return np.concatenate(self._pieces[1::2], dtype=self._pieces[1].dtype)

    def drain(self) -> None:
        if self._pieces:
            self.sink.write(int(self._pieces[0]), self._held())

    def copy_to(self, sink: Sink) -> None:
        """From the spool, for a format that must be told the number of rows before it takes any."""
        assert isinstance(self.sink, Spool)
        copy, step = _Feeder(sink), max(_STEP_BYTES // (self.sink.row_bytes or 1), 1)
        for start in range(0, self.rows, step):
            copy.append(self.sink.rows(start, min(start + step, self.rows)))
        copy.drain()


class Writer:
    """Takes blocks of rows, and publishes them on `flush` and `close`. It holds the path's lock.

    A block is an array, or for a table a structured array or a mapping of columns. Unless there
    is a store to append to, the first block sets the row shape and dtype; with no block at all,
    nothing is stored. After a failure, or `abort`, the store is as it was last published.
    """

    _output: Output | None = None  # None once closed

    def __init__(self, path: str | os.PathLike[str], options: WriteOptions) -> None:
        self._path = os.fspath(path) if "://" in str(path) else os.path.abspath(path)
        if options.region is not None:
            raise ValueError("a writer takes rows in order, and no region: give that to save")
        self._options = options._replace(resume=False)
        self._mutex = threading.RLock()
        self._columns: dict[str | None, _Feeder] = {}  # of the rows not yet published
        self._schema: _Schema = {}
        self._published: Source | TableSource | None = None
        self._output = formats.create_output(self._path, self._options)
        with self._aborting():
            if options.append:
                self._adopt_schema()

    def restart(self, options: WriteOptions) -> None:
        """Take other options, if no rows have come yet."""
        options = options._replace(resume=False)
        with self._mutex, self._aborting() as output:
            if not self._schema and repr(options) != repr(self._options):
                output.close()
                self._options, self._output = options, None
                self._output = formats.create_output(self._path, options)

    def _adopt_schema(self) -> None:
        if isinstance(self._output, StagedOutput) and not self._output.appending:
            return
        options = self._options
        remote = {"storage_options": options.storage_options} if "://" in self._path else {}
        with suppress(FileNotFoundError, KeyError):  # a new object or member
            store = formats.open_store(self._path, options.member, format=options.format, **remote)
            columns = store.columns.items() if isinstance(store, TableSource) else [(None, store)]
            self._schema = {name: (source.shape[1:], source.dtype) for name, source in columns}

    @contextmanager
    def _aborting(self) -> Iterator[Output]:
        if self._output is None:
            raise ValueError(f"the writer of {self._path} is closed")
        try:
            yield self._output
        except BaseException:
            self.abort()
            raise

    def append(self, rows: Any) -> None:
        """Add a block of rows. One that does not fit is refused, and the writer stays usable."""
        with self._mutex:
            blocks = self._conform(rows)
            with self._aborting():
                self._schema = {name: (b.shape[1:], b.dtype) for name, b in blocks.items()}
                self._open_columns()
                for name, block in blocks.items():
                    self._columns[name].append(block)

    def _conform(self, rows: Any) -> dict[str | None, np.ndarray]:
        given: dict[Any, Any] = {None: rows}
        if hasattr(rows, "keys"):
            given = {name: rows[name] for name in rows}
            if not all(isinstance(name, str) for name in given):
                raise TypeError("column names must be strings")
        elif (names := getattr(getattr(rows, "dtype", None), "names", None)) and self._is_table():
            given = {name: rows[name] for name in names}
        if self._schema and given.keys() != self._schema.keys():
            got, held = (
                "an array" if None in s else f"columns {list(s)}" for s in (given, self._schema)
            )
            raise ValueError(f"cannot append {got} to {self._path}, which holds {held}")
        blocks = {name: self._conform_column(name, given[name]) for name in self._schema or given}
        if len({len(block) for block in blocks.values()}) != 1:
            raise ValueError("a table needs at least one column, and all of one length")
        return blocks

    def _is_table(self) -> bool:
        if self._schema:
            return None not in self._schema
        return "tables" in formats.find_format(self._path, self._options.format).holds

    def _conform_column(self, name: str | None, values: Any) -> np.ndarray:
        block = np.asarray(values)
        label = self._path if name is None else f"{self._path}::{name}"
        if block.dtype.hasobject:
            raise TypeError(f"cannot store Python objects in {label}: give the rows a NumPy dtype")
        row_shape, dtype = self._schema.get(name, (block.shape[1:], block.dtype))
        if not hasattr(values, "dtype") and {block.dtype.kind, dtype.kind} <= set("biuf"):
            with np.errstate(all="ignore"):  # Python's numbers have no width, only values
                cast = block.astype(dtype)
                back = cast.astype(block.dtype)
            if all(np.array_equal(values, block, equal_nan=True) for values in (cast, back)):
                block = cast
        formats.check_rows(label, block.shape, block.dtype, row_shape, dtype)
        return formats.cast_exactly(block, dtype)

    def _open_columns(self) -> None:
        if self._columns:
            return
        output = self._output
        assert output
        if self._published is not None:
            said: dict[str, Any] = dict.fromkeys(("attrs", *formats.IMAGE_OPTIONS))
            options = self._options._replace(overwrite=False, append=True, **said)
            if isinstance(output, StagedOutput):
                output.start(options)  # which keeps the lock
            else:
                output.close()
                output = self._output = formats.create_output(self._path, options)
        for number, (name, (row_shape, dtype)) in enumerate(self._schema.items()):
            if output.growable:
                sink = output.add(name, (0, *row_shape), dtype)
            else:
                (path := output.work_dir / f"rows-{number}").touch()
                sink = Spool(path, (0, *row_shape), dtype)
            self._columns[name] = _Feeder(sink)
        output.expect(math.inf)

    def flush(self) -> Source | TableSource | None:
        """Publish the rows so far, and return the store."""
        with self._mutex, self._aborting() as output:
            if self._published is None:
                self._open_columns()  # an append of no rows may still bring attributes
            if not self._columns:
                return self._published
            for column in self._columns.values():
                column.drain()
            rows = column.rows
            if output.growable:
                output.set_length(rows)
            else:
                sinks = [output.add(n, (rows, *s), dtype) for n, (s, dtype) in self._schema.items()]
                for sink, column in zip(sinks, self._columns.values()):
                    column.copy_to(sink)
            self._published, self._columns = output.publish(), {}
            return self._published

    def close(self) -> Source | TableSource | None:
        """Publish the rows, release the lock, and return the store."""
        with self._mutex:
            if self._output is not None:
                self.flush()
                self.abort()
            return self._published

    def abort(self) -> None:
        """Drop the rows that were not published, and release the lock."""
        output, self._output = self._output, None
        if output is not None:
            output.close()

    __del__ = abort

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None:
            self.close()
        else:
            self.abort()
