"""CSV files. Opening one reads it twice: to learn the types, then to unpack the values."""

from __future__ import annotations

import codecs
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ooc.errors import FormatError, Message, Option
from ooc.storage.protocols import TableSource
from ooc.storage.tables import csv_layout
from ooc.storage.tables.columns import pa
from ooc.storage.tables.csv_cells import MISSING, Profile, Reading, advice_on_odd_cells
from ooc.storage.tables.csv_rows import Rows, count_lines
from ooc.storage.tables.csv_text import Dialect, formulas, misleads, names_mislead
from ooc.storage.tables.output import SpooledOutput
from ooc.storage.tables.partitions import Key
from ooc.storage.tables.types import ZONE
from ooc.storage.tables.unpacking import TableFile
from ooc.warning import warn


class _CsvFile(TableFile):
    format = "csv"

    def settle(self, rows: Rows, readings: dict[str, Reading], length: int) -> None:
        self._rows, self._readings, self.rows = rows, readings, length
        self.dtypes = {name: reading.dtype for name, reading in readings.items()}
        self.column_attrs = {name: {ZONE: "UTC"} if r.zoned else {} for name, r in readings.items()}
        self.overhead = 40 * rows.block_size

    def recipe(self) -> str:
        rows = self._rows
        return repr((rows.encoding, rows.delimiter, rows.first_line, self.rows, self._readings))

    def batches(self, column: str) -> Iterator[dict[str, Any]]:
        for columns in self._rows.batches():
            cells = dict(zip(self._rows.names, columns))
            yield {name: self._convert(name, cells[name]) for name in self._readings}

    def _convert(self, name: str, cells: Any) -> Any:
        try:
            return self._readings[name].convert(cells)
        except pa.ArrowInvalid as error:
            problem = f"{self.name}: column {name!r}: {error}. "
            raise FormatError(Message(problem, advice_on_odd_cells(name))) from None


def _check_marks(delimiter: str | None, decimal: str | None) -> str | None:
    delimiter = "\t" if delimiter in ("\\t", "tab") else delimiter  # as typed in a shell
    if delimiter is not None and not re.fullmatch(r'[^"\r\n\w\x80-\U0010ffff]', delimiter):
        raise ValueError(f"delimiter must be one ASCII sign or a tab, not {delimiter!r}")
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}")
    return delimiter


def _reading_codec(encoding: str | None) -> str:
    try:
        name = codecs.lookup(encoding or "utf-8").name
    except LookupError as error:
        raise ValueError(str(error)) from None
    return "utf-8-sig" if name == "utf-8" else name


def _given_dtypes(dtypes: Any, names: Sequence[str]) -> dict[str, np.dtype]:
    if not isinstance(dtypes, Mapping):
        dtypes = {} if dtypes is None else dict.fromkeys(names, dtypes)
    given = {name: np.dtype(dtype) for name, dtype in dtypes.items()}
    for name, dtype in given.items():
        if name not in names or dtype.kind not in "biufMU":
            raise ValueError(
                f"dtypes has {name!r}: {dtype}, but takes numbers, bool, datetime64 and str, "
                f"for the columns {', '.join(names)}"
            )
    return given


def open_store(
    path: str,
    member: str | None = None,
    *,
    delimiter: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    skip_rows: int | None = None,
    skip_footer: int | None = None,
    header: bool | None = None,
    names: Sequence[str] | None = None,
    columns: Sequence[str] | None = None,
    dtypes: Any = None,
    missing: str | Sequence[str] | None = None,
    date_format: str | None = None,
    partition: Mapping[str, Key] | None = None,
) -> TableSource:
    if min(skip_rows or 0, skip_footer or 0) < 0:
        raise ValueError("skip_rows and skip_footer must not be negative")
    file = _CsvFile(path, partition)
    rows = Rows(file.path, path, _reading_codec(encoding), footer=skip_footer)
    csv_layout.find_table(rows, _check_marks(delimiter, decimal), skip_rows, header, names)
    given = _given_dtypes(dtypes, rows.names)
    chosen = file.choose(member, columns, rows.names)
    markers = MISSING if missing is None else [missing] if isinstance(missing, str) else missing
    profiles = {name: Profile(name, markers, date_format) for name in rows.names}
    length = _observe(rows, profiles.values())
    likely = _likely_decimals(rows.delimiter, profiles.values())
    if missing is None:  # NA among text is missing only if it stands for missing values elsewhere
        markers = rows.never_quoted({c for p in profiles.values() if p.is_typed for c in p.absent})
    if chosen is None:
        chosen = list(rows.names)
        while chosen[-1] == f"Unnamed: {len(chosen) - 1}" and chosen[1:] and not rows.literal:
            if profiles[chosen[-1]].counts:
                break
            chosen.pop()  # a delimiter at the end of each line made it
    readings = {}
    for name in chosen:
        profile = profiles[name]
        try:
            readings[name] = profile.reading(given.get(name), decimal, likely, markers)
        except ValueError as error:
            problem = Message(f"{path}: column {name!r} ", error.args[0])
            if name in given:
                raise FormatError(problem) from None
            csv_layout.doubt(rows, problem, "it is text")
            readings[name] = profile.reading(np.dtype(str), decimal, likely, markers)
        if name not in given and (reason := profile.surprise()):
            message = f"{path}: column {name!r} stays text, as {reason}; "
            warn(Message(message, Option("dtypes", {name: str}), " accepts that"))
    file.settle(rows, readings, length)
    if length and chosen:
        file.unpacked(chosen[0])  # all columns, so that a bad cell is found now
    return TableSource(file.columns(), {})


def _observe(rows: Rows, profiles: Collection[Profile]) -> int:
    """Show every cell to its column's profile, and count the rows."""
    length = 0
    for columns in rows.batches():
        csv_layout.check_repeats(rows, columns)
        for profile, cells in zip(profiles, columns):
            profile.observe(cells)
        length += len(columns[0])
    if length > 1:
        csv_layout.check_last_row(rows, columns)
    return length


def _likely_decimals(delimiter: str, profiles: Collection[Profile]) -> dict[str, str]:
    """The decimal mark for cells such as 1.234 and 1,234, as far as the other columns show it."""
    marks = set().union(*(profile.marks for profile in profiles))
    likely = {"1,234": min(marks)} if len(marks) == 1 else {}
    if delimiter == ";" and likely:
        likely["1.234"] = min(marks)
    elif delimiter != ";" and "," not in marks:
        likely["1.234"] = "."
    return likely


class CsvOutput(SpooledOutput):
    format, kinds = "CSV", "biufSUM"

    def is_store(self, path: Path) -> bool:
        if not path.is_file():
            return False
        with open(path, "rb") as file:
            head = file.read(1024)
        if b"\0" not in head or head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            return True
        text = head.decode(_reading_codec(self.options.encoding), "replace")  # cells may hold NUL
        return bool(re.match("[^\0\ufffd]+\n", text)) and "\ufffd" not in text[:-1]

    def begin(self) -> None:
        super().begin()
        options = self.options
        decimal = options.decimal or "."
        usual = "\t" if self.target.suffix.lower() == ".tsv" else ",;"[decimal == ","]
        delimiter = _check_marks(options.delimiter, options.decimal) or usual
        self._dialect = Dialect(delimiter, decimal, bool(options.escape_formulas))
        self._codec = _reading_codec(options.encoding)
        if options.attrs or options.column_attrs:
            warn(f"{self.target}: CSV holds no attributes, so they are left out")

    def _texts(self) -> Iterator[tuple[str, Any]]:
        """The cells of the text columns, some at a time."""
        names = [name for name, dtype in self.dtypes.items() if dtype.kind in "SU"]
        for batch in self.batches(self.options.chunk_bytes) if names else ():
            yield from ((name, batch[name].cast("string")) for name in names)

    def encode(self) -> None:
        names, dialect = list(self.dtypes), self._dialect
        doubtful = names_mislead(names, dialect.delimiter)
        risky = pa.array(names).filter(formulas(pa.array(names)))
        for name, cells in self._texts():
            doubtful = doubtful or misleads(name, dialect.text(cells))
            risky = risky or cells.filter(formulas(cells))
        if risky and self.options.escape_formulas is None:
            problem = f"{self.target}: a spreadsheet would run text such as {str(risky[0])[:40]!r}"
            on, off = Option("escape_formulas", True), Option("escape_formulas", False)
            warn(Message(problem, " as a formula: give ", on, " to make it inert, or ", off))
        self._grown = bool(risky) and dialect.escapes  # by an apostrophe
        with open(self.staged, "w", encoding=self.options.encoding or "utf-8", newline="") as file:
            file.write(dialect.header(names, doubtful))
            for batch in self.batches(self.options.chunk_bytes // 4):
                file.write(dialect.lines(list(batch.values())))

    def reopen(self) -> TableSource:
        file, names = _CsvFile(str(self.target)), list(self.dtypes)
        delimiter, decimal, _ = self._dialect
        lines = 1 + sum(map(count_lines, names))
        rows = Rows(file.path, file.name, self._codec, delimiter, names, lines, literal=True)
        readings = {}
        for name, dtype in self.dtypes.items():
            if dtype.kind in "SU":
                dtype = np.dtype(f"U{dtype.itemsize // dtype.alignment + self._grown}")
            readings[name] = Reading(dtype, decimal=decimal)
        file.settle(rows, readings, self.rows)
        return TableSource(file.columns(), {})


create_output = CsvOutput
