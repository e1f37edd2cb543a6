"""The loops of hash tables, written for each layout of their entries.

Entries are records that lie side by side, in the order in which their keys first came. An index has
the number of each from 1 on. Keys are equal if their bytes are. The low bits of a key's last word
are added to the hash of the rest, so small integers index directly, and never collide. As that
fills whole stretches of the index, a search goes on in strides, not to the next place.

Rows go in batches, through a loop for each stage. One loop would stall on every row: the CPU cannot
start an update before it knows the addresses of those before it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ooc.kernels.addressing import ByteKernel
from ooc.kernels.casts import cast
from ooc.kernels.reducers import Reducer, reducer
from ooc.kernels.values import INDEX, Value, Variable, where

NUMBER, _WORD = np.dtype(np.uint32), np.dtype(np.uint64)
_GOLDEN = 0x9E3779B97F4A7C15
_MOST_UNROLLED = 64  # bytes
_BATCH = 256
_CACHED = 512 << 10  # bytes of entries
Key = Sequence[Value]  # the address of each of its columns
# A loop over a batch. It gives a row, and the address of a number that the row keeps between loops.
Stage = Callable[[], contextlib.AbstractContextManager[tuple[Value, Value]]]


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
        self.last_place = (self.zero.like(1) << self.bits) - 1
        self._notes = self.reserve(INDEX, _BATCH)

    @contextlib.contextmanager
    def batches(self) -> Iterator[Stage]:
        with self.function.loop(self.zero, self.rows, _BATCH) as first:
            stop = where(self.rows < first + _BATCH, self.rows, first + _BATCH)

            @contextlib.contextmanager
            def stage() -> Iterator[tuple[Value, Value]]:
                with self.function.loop(first, stop) as row:
                    yield row, self._notes + (row - first) * 8

            yield stage

    def entry(self, number: Value) -> Value:
        return self.entries + (number - 1) * self.size

    def key_in(self, entry: Value) -> Key:
        return [entry + self.fields[f"key {at}"][1] for at in range(len(self.layout.keys))]

    def key_at(self, row: Value) -> Key:
        """In the columns that come first among the other arrays."""
        return [column + row * dtype.itemsize for column, dtype in zip(self.more, self.layout.keys)]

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

    def hashed(self, key: Key) -> Value:
        """Its low bits are the place in the index where the search for the key begins."""
        mixed, latest = (Variable(self.zero.convert(_WORD)) for _ in range(2))

        def mix(word: Value) -> Value:
            word = mixed.get() ^ word
            return (word ^ (word >> 32)) * _GOLDEN

        for (word,) in self.words(key):
            mixed.set(mix(latest.get()))
            latest.set(word)
        return ((mix(latest.get() >> self.bits.convert(_WORD)) >> 32) + latest.get()).convert(INDEX)

    def place(self, hashed: Value) -> Value:
        return self.index + (hashed & self.last_place) * NUMBER.itemsize

    def note_hashes(self, stage: Stage, key_of: Callable[[Value], Key]) -> None:
        """And ask early for the memory that the searches will want, if the cache may lack it."""
        with stage() as (row, note):
            self.store(note, self.hashed(key_of(row)), INDEX)
        with self.function.when(self.count.get() * self.size > _CACHED):
            with stage() as (_, note):
                self.prefetch(self.place(self.load(note, INDEX)), 1)
            with stage() as (_, note):
                likely = self.entry(self.number(self.place(self.load(note, INDEX)), NUMBER))
                self.prefetch(likely, 1)
                self.prefetch(likely + (self.size - 1), 1)

    def find(self, key: Key, hashed: Value) -> tuple[Value, Value]:
        """The number of the key's entry or 0, and the address in the index that has it."""
        function, at, number = self.function, Variable(hashed), Variable(self.zero)
        with function.until() as done:
            number.set(self.number(self.place(at.get()), NUMBER))
            with function.when(number.get() != 0):
                difference = Variable(self.zero.convert(_WORD))
                for ours, theirs in self.words(key, self.key_in(self.entry(number.get()))):
                    difference.set(difference.get() | (ours ^ theirs))
                with function.when(difference.get() != 0):
                    stride = (hashed.convert(_WORD) * _GOLDEN) >> 32
                    at.set(at.get() + (stride.convert(INDEX) | 1))
                    done.set(self.zero != 0)
        return number.get(), self.place(at.get())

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

    def new_entry(row: Value, place: Value) -> Value:
        entry = code.add(place)
        for source, target, dtype in zip(code.key_at(row), code.key_in(entry), layout.keys):
            code.copy(source, target, dtype.itemsize)
        for statistic, rule in code.reducers():
            start = [function.constant(field, field.dtype) for field in rule.start]
            code.store_state(entry, statistic, start)
        return entry

    with code.batches() as stage:
        with function.when(code.bits == 0), stage() as (row, note):
            code.store(note, new_entry(row, code.index), INDEX)
        with function.when(code.bits > 0):
            code.note_hashes(stage, code.key_at)
            with stage() as (row, note):
                for column, dtype in zip(code.more, layout.keys + layout.columns):
                    code.prefetch(column + (row + _BATCH) * dtype.itemsize, dtype.itemsize)
                number, place = code.find(code.key_at(row), code.load(note, INDEX))
                code.store(note, code.entry(number), INDEX)
                with function.when(number == 0):
                    code.store(note, new_entry(row, place), INDEX)
        with stage() as (row, note):
            entry, at = code.load(note, INDEX), code.first_row + row
            values = [code.load(c + row * t.itemsize, t) for c, t in zip(columns, layout.columns)]
            for statistic, rule in code.reducers():
                x = code.zero if statistic.column is None else values[statistic.column]
                after = rule.update(code.load_state(entry, statistic), cast(x, statistic.dtype), at)
                code.store_state(entry, statistic, after)
    return code.finish()


def add_entries(layout: EntryLayout) -> list[str]:
    """Each of some later entries is copied if its key is new, and else merged."""
    code = _Table(layout, 1)
    function, (later,) = code.function, code.more
    with code.batches() as stage:
        code.note_hashes(stage, lambda row: code.key_in(later + row * code.size))
        with stage() as (row, note):
            theirs = later + row * code.size
            number, place = code.find(code.key_in(theirs), code.load(note, INDEX))
            with function.when(number == 0):
                code.copy(theirs, code.add(place), code.size)
            with function.when(number != 0):
                ours = code.entry(number)
                for statistic, rule in code.reducers():
                    states = (code.load_state(entry, statistic) for entry in (ours, theirs))
                    code.store_state(ours, statistic, rule.merge(*states))
    return code.finish()


def find_rows(layout: EntryLayout) -> list[str]:
    """Given the columns of keys and `out`: the one state of each row's entry, or else 0."""
    code = _Table(layout, len(layout.keys) + 1)
    with code.batches() as stage:
        code.note_hashes(stage, code.key_at)
        with stage() as (row, note):
            number = code.find(code.key_at(row), code.load(note, INDEX))[0]
            answer = Variable(code.zero)
            with code.function.when(number != 0):
                answer.set(*code.load_state(code.entry(number), *layout.statistics))
            code.store(code.more[-1] + row * 8, answer.get(), INDEX)
    return code.finish()
