"""The loops of hash tables, written for each layout of their entries.

Entries are records that lie side by side, in the order in which their keys first came. An index,
probed linearly, has the number of each from 1 on. Keys are equal if their bytes are. They are
hashed by multiplying with the golden ratio, under which a range of small integers hardly ever
collides, so that it costs what direct indexing does.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ooc.kernels.addressing import ByteKernel
from ooc.kernels.casts import cast
from ooc.kernels.reducers import Reducer, reducer
from ooc.kernels.values import INDEX, Value, Variable, where

NUMBER, _WORD = np.dtype(np.uint32), np.dtype(np.uint64)
_GOLDEN = 0x9E3779B97F4A7C15
_MOST_UNROLLED = 64  # bytes
_BATCH = 128  # entries whose memory is asked for at once
Key = Sequence[Value]  # the address of each of its columns


class Statistic(NamedTuple):
    """A reducer over a dtype, and the column of values that is cast to that. Some take none."""

    name: str
    dtype: np.dtype
    column: int | None


class EntryLayout(NamedTuple):
    keys: tuple[np.dtype, ...]
    columns: tuple[np.dtype, ...] = ()
    statistics: tuple[Statistic, ...] = ()

    def fields(self, statistic: Statistic) -> list[str]:
        count = len(reducer(statistic.name, statistic.dtype).start)
        return [f"state {self.statistics.index(statistic)} {at}" for at in range(count)]

    @property
    def dtype(self) -> np.dtype:
        fields = [(f"key {at}", dtype) for at, dtype in enumerate(self.keys)]
        for statistic in self.statistics:
            start = reducer(statistic.name, statistic.dtype).start
            fields += zip(self.fields(statistic), [field.dtype for field in start])
        return np.dtype(fields, align=True)


class _Table(ByteKernel):
    """Its arrays start with the index, the entries and their count. The index has 2**`bits`."""

    def __init__(self, layout: EntryLayout, more_arrays: int) -> None:
        super().__init__()
        self.layout, self.size = layout, layout.dtype.itemsize
        self.fields: Any = layout.dtype.fields
        self.index, self.entries, self.counter, *self.more = self.arrays(3 + more_arrays)
        (self.bits,) = self.numbers(1)
        self.count = Variable(self.load(self.counter, INDEX))

    def entry(self, number: Value) -> Value:
        return self.entries + (number - 1) * self.size

    def key_in(self, entry: Value) -> Key:
        return [entry + self.fields[f"key {at}"][1] for at in range(len(self.layout.keys))]

    def key_at(self, columns: Sequence[Value], row: Value) -> Key:
        return [column + row * dtype.itemsize for column, dtype in zip(columns, self.layout.keys)]

    def pieces(self, size: int) -> Iterator[tuple[Value | int, np.dtype]]:
        """Offsets and integer types that cover so many bytes."""
        at = size - size % 8 if size > _MOST_UNROLLED else 0
        if at:
            with self.function.loop(self.zero, self.zero.like(at), 8) as offset:
                yield offset, _WORD
        for width in 8, 4, 2, 1:
            while size - at >= width:
                yield at, np.dtype(f"u{width}")
                at += width

    def words(self, *keys: Key) -> Iterator[list[Value]]:
        for dtype, *columns in zip(self.layout.keys, *keys):
            for offset, piece in self.pieces(dtype.itemsize):
                yield [self.load(column + offset, piece).convert(_WORD) for column in columns]

    def copy(self, source: Value, target: Value, size: int) -> None:
        for offset, piece in self.pieces(size):
            self.store(target + offset, self.load(source + offset, piece), piece)

    def home(self, key: Key) -> Value:
        """The place in the index where the search for a key begins."""
        hashed = Variable(self.zero.convert(_WORD))
        for (word,) in self.words(key):
            mixed = hashed.get() ^ word
            hashed.set((mixed ^ (mixed >> 32)) * _GOLDEN)
        return (hashed.get() >> (64 - self.bits).convert(_WORD)).convert(INDEX)

    def find(self, key: Key, home: Value) -> tuple[Value, Value]:
        """The number of the key's entry or 0, and the address in the index that has it."""
        function, last = self.function, (self.zero.like(1) << self.bits) - 1
        place, number = Variable(home), Variable(self.zero)
        with function.until() as done:
            number.set(self.number(self.index + place.get() * 4, NUMBER))
            with function.when(number.get() != 0):
                difference = Variable(self.zero.convert(_WORD))
                for ours, theirs in self.words(key, self.key_in(self.entry(number.get()))):
                    difference.set(difference.get() | (ours ^ theirs))
                with function.when(difference.get() != 0):
                    place.set((place.get() + 1) & last)
                    done.set(self.zero != 0)
        return number.get(), self.index + place.get() * 4

    def add(self, address: Value) -> Value:
        """A new entry, whose number goes to this address in the index."""
        self.count.set(self.count.get() + 1)
        self.store(address, self.count.get(), NUMBER)
        return self.entry(self.count.get())

    def reducers(self) -> Iterator[tuple[Statistic, Reducer]]:
        return ((each, reducer(each.name, each.dtype)) for each in self.layout.statistics)

    def load_state(self, entry: Value, statistic: Statistic) -> list[Value]:
        fields = [self.fields[name] for name in self.layout.fields(statistic)]
        return [self.load(entry + offset, dtype) for dtype, offset in fields]

    def store_state(self, entry: Value, statistic: Statistic, state: Sequence[Value]) -> None:
        for name, value in zip(self.layout.fields(statistic), state):
            self.store(entry + self.fields[name][1], value, value.dtype)

    def finish(self) -> list[str]:
        self.store(self.counter, self.count.get(), INDEX)
        return super().finish()


def add_rows(layout: EntryLayout) -> list[str]:
    """Given the columns of keys and then those of values, each row updates the entry of its key.

    With an index of one place, each row gets an entry of its own.
    """
    code = _Table(layout, len(layout.keys) + len(layout.columns))
    function, columns = code.function, code.more[len(layout.keys) :]
    with function.loop(code.zero, code.rows) as row:
        key = code.key_at(code.more, row)
        number, address = Variable(code.zero), Variable(code.index)
        with function.when(code.bits > 0):
            for variable, found in zip((number, address), code.find(key, code.home(key))):
                variable.set(found)
        entry = Variable(code.entry(number.get()))
        with function.when(number.get() == 0):
            entry.set(new := code.add(address.get()))
            for source, target, dtype in zip(key, code.key_in(new), layout.keys):
                code.copy(source, target, dtype.itemsize)
            for statistic, rule in code.reducers():
                start = [function.constant(field, field.dtype) for field in rule.start]
                code.store_state(new, statistic, start)
        values = [code.load(c + row * t.itemsize, t) for c, t in zip(columns, layout.columns)]
        for statistic, rule in code.reducers():
            x = code.zero if statistic.column is None else values[statistic.column]
            before, at = code.load_state(entry.get(), statistic), code.first_row + row
            after = rule.update(before, cast(x, statistic.dtype), at)
            code.store_state(entry.get(), statistic, after)
    return code.finish()


def add_entries(layout: EntryLayout) -> list[str]:
    """Each of some later entries is copied if its key is new, and else merged."""
    code = _Table(layout, 1)
    function, (later,) = code.function, code.more
    homes = code.reserve(INDEX, _BATCH)

    @contextlib.contextmanager
    def batch(first: Value) -> Iterator[tuple[Value, Value]]:
        with function.loop(
            first, where(code.rows < first + _BATCH, code.rows, first + _BATCH)
        ) as at:
            yield later + at * code.size, homes + (at - first) * 8

    with function.loop(code.zero, code.rows, _BATCH) as first:
        with batch(first) as (theirs, noted):
            code.store(noted, home := code.home(code.key_in(theirs)), INDEX)
            code.prefetch(code.index + home * 4, 1)
        with batch(first) as (theirs, noted):
            likely = code.entry(code.number(code.index + code.load(noted, INDEX) * 4, NUMBER))
            code.prefetch(likely, 1)
            code.prefetch(likely + (code.size - 1), 1)
        with batch(first) as (theirs, noted):
            number, address = code.find(code.key_in(theirs), code.load(noted, INDEX))
            with function.when(number == 0):
                code.copy(theirs, code.add(address), code.size)
            with function.when(number != 0):
                ours = code.entry(number)
                for statistic, rule in code.reducers():
                    states = (code.load_state(entry, statistic) for entry in (ours, theirs))
                    code.store_state(ours, statistic, rule.merge(*states))
    return code.finish()


def find_rows(layout: EntryLayout) -> list[str]:
    """Given the columns of keys and `out`: the one state of each row's entry, or else 0."""
    code = _Table(layout, len(layout.keys) + 1)
    with code.function.loop(code.zero, code.rows) as row:
        key = code.key_at(code.more, row)
        number, answer = code.find(key, code.home(key))[0], Variable(code.zero)
        with code.function.when(number != 0):
            answer.set(*code.load_state(code.entry(number), *layout.statistics))
        code.store(code.more[-1] + row * 8, answer.get(), INDEX)
    return code.finish()
