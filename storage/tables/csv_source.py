"""A CSV file's values. Opening parses it once, on all threads, and stages what it finds.

A block of plain numbers or times is staged as values, and any other as its cells, which are
converted once the column's type is known. Only a column whose values turn out to be text, or the
like, is parsed again.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

from ooc.errors import FormatError, Message
from ooc.storage import system
from ooc.storage.formats import DEFAULTS
from ooc.storage.tables import csv_layout
from ooc.storage.tables.batches import STAGING, Batches, BatchFile
from ooc.storage.tables.columns import pa
from ooc.storage.tables.csv_cells import Profile, Reading, Survey, advice_on_odd_cells, looks_typed
from ooc.storage.tables.csv_rows import Lines, Rows
from ooc.storage.tables.source import Scan, TableFile
from ooc.storage.tables.types import ZONE

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_MOST_THREADS = 8  # beyond which they would wait for Python
_BLOCK_BYTES = 4 << 20


def _in_order(function: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
    """`map` on threads, which takes only a few items ahead. The earliest failure is raised."""
    threads = min(DEFAULTS.get({}).get("threads") or system.usable_cores(), _MOST_THREADS)
    waiting: collections.deque[Future[_Result]] = collections.deque()
    with ThreadPoolExecutor(threads, "ooc") as pool:
        items = iter(items)
        while True:
            try:
                waiting.append(pool.submit(function, next(items)))
            except StopIteration:
                break
            except FormatError:
                for future in waiting:
                    future.result()
                raise
            if len(waiting) > threads + 1:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


class _Staged(NamedTuple):
    rows: int
    type: Any  # a dictionary, for cells
    place: tuple[int, int]


class CsvFile(TableFile):
    format = "csv"

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._surveyed: dict[str, list[_Staged]] = {}
        self._batches: dict[str, Batches] = {}

    def __getstate__(self) -> dict[str, Any]:
        self.stage()  # once here, instead of once for every copy
        return vars(self)

    def _put(self, array: Any) -> _Staged:
        return _Staged(len(array), array.type, self._file.add(array))

    def survey(
        self, rows: Rows, profiles: Mapping[str, Profile], wanted: Collection[str],
        typed: Collection[str],
    ) -> None:  # fmt: skip
        """Show every cell to its column's profile. The user has `typed` some columns already."""
        self._file, self._surveyed, self.rows = BatchFile(), {name: [] for name in wanted}, 0
        rows.block_size = _BLOCK_BYTES
        named = [not looks_typed(name) for name in rows.names[:8]]

        def survey(block: Lines) -> tuple[list[Any], dict[str, Survey], dict[str, _Staged]]:
            columns = rows.cells(block)
            pairs = zip(rows.names, columns) if len(columns[0]) else ()
            surveys = {name: profiles[name].survey(c, name not in typed) for name, c in pairs}
            return columns, surveys, {n: self._put(surveys[n].array) for n in wanted if surveys}

        for columns, surveys, staged in _in_order(survey, rows.blocks()):
            if not surveys:
                continue
            plain = (not pa.types.is_dictionary(found.array.type) for found in surveys.values())
            if not any(is_plain and is_named for is_plain, is_named in zip(plain, named)):
                csv_layout.check_repeats(rows, columns)
            for name, found in surveys.items():
                profiles[name].add(found)
            for name, block in staged.items():
                self._surveyed[name].append(block)
            self.rows, last = self.rows + len(columns[0]), columns
        if self.rows > 1:
            csv_layout.check_last_row(rows, last)
        super().check()

    def settle(self, rows: Rows, readings: dict[str, Reading], weights: dict[str, int]) -> None:
        self._rows, self._readings, self.weights = rows, readings, weights
        self.dtypes = {name: reading.dtype for name, reading in readings.items()}
        self.column_attrs = {name: {ZONE: "UTC"} if r.zoned else {} for name, r in readings.items()}

    def fingerprint(self) -> str:
        rows = self._rows
        recipe = rows.encoding, rows.delimiter, rows.first_line, self.rows, self._readings
        return super().fingerprint() + repr(recipe)

    def _is_staged(self) -> bool:
        return bool(self._batches) and next(iter(self._batches.values())).is_here

    def check(self) -> None:
        if not self._is_staged():
            super().check()

    def scan(self, column: str, places: int = 1) -> Scan:
        self.stage()
        return self._batches[column].scanner()

    def scan_bytes(self, column: str) -> int:
        return self._batches[column].largest if self._batches else _BLOCK_BYTES // len(self.dtypes)

    def stage(self) -> None:
        if self._is_staged():
            return
        with STAGING:
            if self._is_staged():
                return
            surveyed, self._surveyed = self._surveyed, {}
            self._file = self._file if surveyed else BatchFile()
            batches = {name: Batches(self._file) for name in self._readings}
            usable = [n for n in batches if n in surveyed and self._are_usable(n, surveyed[n])]
            blocks = [(name, block) for name in usable for block in surveyed[name]]
            due = [at for at, pair in enumerate(blocks) if not self._is_final(*pair)]
            for at, block in zip(due, _in_order(self._finish, [blocks[at] for at in due])):
                blocks[at] = blocks[at][0], block
            blocks += self._parse_again([name for name in batches if name not in usable])
            for name, block in blocks:
                batches[name].adopt(block.rows, block.place)
            self._batches = batches

    def _are_usable(self, name: str, blocks: list[_Staged]) -> bool:
        """Whether those that were taken for plain values are what the cells turned out to mean."""
        reading = self._readings[name]
        is_usual = reading.dtype.kind in "ifM" and not reading.date_format
        return is_usual or all(pa.types.is_dictionary(block.type) for block in blocks)

    def _is_final(self, name: str, block: _Staged) -> bool:
        reading = self._readings[name]
        if pa.types.is_dictionary(block.type):
            return reading.dtype.kind == "U" and not reading.missing
        return reading.dtype.kind != "M" or block.type == reading.time_type

    def _finish(self, pair: tuple[str, _Staged]) -> _Staged:
        return self._put(self._convert(pair[0], self._file.load(*pair[1].place)))

    def _parse_again(self, names: list[str]) -> Iterator[tuple[str, _Staged]]:
        def parse(block: Lines) -> list[tuple[str, _Staged]]:
            cells = dict(zip(self._rows.names, self._rows.cells(block)))
            return [(n, self._put(self._convert(n, cells[n].dictionary_encode()))) for n in names]

        if names:
            super().check()
            try:
                for blocks in _in_order(parse, self._rows.blocks()):
                    yield from blocks
            finally:
                super().check()

    def _convert(self, name: str, array: Any) -> Any:
        reading = self._readings[name]
        try:
            if not pa.types.is_dictionary(array.type):  # times, of a coarser unit
                seconds = array.cast(pa.timestamp("s")) if array.type == pa.date32() else array
                return seconds.cast(reading.time_type)
            values = reading.convert(array.dictionary)
        except pa.ArrowInvalid as error:
            problem = f"{self.name}: column {name!r}: {error}. "
            raise FormatError(Message(problem, advice_on_odd_cells(name))) from None
        if reading.dtype.kind == "U":
            return pa.DictionaryArray.from_arrays(array.indices, values.fill_null(""))
        return values.take(array.indices)
