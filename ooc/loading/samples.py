"""A user's Python function of a row number, as a source like any other."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from ooc.api.array import Array
from ooc.api.table import Table
from ooc.graph.kinds import leaf
from ooc.kernels.snapshot import describe
from ooc.loading.fields import Fields, Samples, fields_of
from ooc.runtime.readers import RowSource

_ONLY = "sample"  # the field of a function that gives plain arrays


def attempt(function: Callable[[int], Any], row: int, retries: int = 0) -> Any:
    """`function(row)`, whose last exception is raised with a note of the row."""
    for left in range(retries, -1, -1):
        try:
            return function(row)
        except Exception as error:
            if not left:
                error.add_note(f"while loading row {row}")
                raise


class SampleSource(RowSource):
    """A table's fields are one record, so that all its columns share one call for each row."""

    chunklen = 1

    def __init__(
        self, function: Callable[[int], Any], length: int, fields: Fields, named: bool
    ) -> None:
        self.function, self.named, self.attrs = function, named, {}
        self.name = f"{getattr(function, '__name__', type(function).__name__)}(row)"
        self.shape, self.dtype = (length,), np.dtype([(n, t, s) for n, (s, t) in fields.items()])
        if not named:
            self.shape, self.dtype = (length, *fields[_ONLY].shape), fields[_ONLY].dtype

    def read(self, start: int, stop: int, out: np.ndarray) -> None:
        self.take(range(start, stop), out)

    def take(self, rows: Iterable[int], out: np.ndarray, retries: int = 0) -> None:
        samples = Samples(
            {n: out[n] for n in out.dtype.names or ()} if self.named else {_ONLY: out}
        )
        for at, row in enumerate(rows):
            sample = attempt(self.function, row, retries)
            samples.put(at, sample if self.named else {_ONLY: sample}, row)

    def fingerprint(self) -> str:
        return describe((self.function, self.shape, self.dtype))


def from_function(
    function: Callable[[int], Any],
    length: int,
    *,
    like: Any = None,
    max_lengths: Mapping[str, int] | None = None,
) -> Any:
    """A lazy Array whose row `i` is `function(i)`, or a Table if that gives a dict.

    Every sample has the shapes and dtypes of `like`, which is `function(0)` unless given.
    `max_lengths` names the fields whose axis 0 varies, and the length that each is padded to.
    """
    length = operator.index(length)
    if not callable(function):
        raise TypeError(f"from_function needs a function, not {type(function).__name__}")
    if length < (like is None):
        raise ValueError(f"length must be at least 1, or 0 with like=, not {length}")
    sample = attempt(function, 0) if like is None else like
    named = isinstance(sample, Mapping)
    if max_lengths and not named:
        raise TypeError("max_lengths needs a function that gives a dict")
    fields = attempt(
        lambda _: fields_of(sample if named else {_ONLY: sample}, max_lengths or {}), 0
    )
    rows = Array(leaf(SampleSource(function, length, fields, named)))
    return Table(rows) if named else rows
