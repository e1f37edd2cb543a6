"""CSV files. Opening one reads it twice: to learn the types, then to unpack the values."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ooc.errors import FormatError, Message, Option
from ooc.storage.protocols import TableSource
from ooc.storage.tables.columns import pa, pc
from ooc.storage.tables.csv_cells import (
    MISSING,
    Profile,
    Reading,
    advice_on_odd_cells,
    may_look_typed,
)
from ooc.storage.tables.csv_layout import Layout
from ooc.storage.tables.csv_rows import could_mislead, is_label
from ooc.storage.tables.csv_text import Dialect, formulas
from ooc.storage.tables.output import SpooledOutput
from ooc.storage.tables.partitions import Key
from ooc.storage.tables.types import ZONE
from ooc.storage.tables.unpacking import TableFile
from ooc.warning import warn

_FAR_TIME = np.dtype("U29")


class _CellError(FormatError):
    column: str


class _CsvFile(TableFile):
    format = "csv"
    layout: Layout
    readings: dict[str, Reading]

    def settle(self, layout: Layout, readings: dict[str, Reading], rows: int) -> None:
        self.layout, self.readings, self.rows = layout, readings, rows
        self.dtypes = {name: reading.dtype for name, reading in readings.items()}
        self.overhead = 40 * layout.block_size

    def recipe(self) -> str:
        layout = self.layout
        return repr(
            (layout.encoding, layout.delimiter, layout.first_line, self.rows, self.readings)
        )

    def attrs_of(self, column: str) -> dict[str, Any]:
        return {ZONE: "UTC"} if self.readings[column].zoned else {}

    def batches(self, column: str) -> Iterator[dict[str, Any]]:
        for columns in self.layout.tables():
            batch = {}
            for name, cells in zip(self.layout.names, columns):
                try:
                    if name in self.readings:
                        batch[name] = self.readings[name].convert(cells)
                except pa.ArrowInvalid as error:
                    problem = f"{self.name}: column {name!r}: {error}. "
                    failure = _CellError(Message(problem, advice_on_odd_cells(name)))
                    failure.column = name
                    raise failure from None
            yield batch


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
    layout = Layout(file.path, path, _reading_codec(encoding), footer=skip_footer)
    layout.find_table(_check_marks(delimiter, decimal), skip_rows, header, names)
    given = _given_dtypes(dtypes, layout.names)
    chosen = file.choose(member, columns, layout.names)
    markers = MISSING if missing is None else [missing] if isinstance(missing, str) else missing
    profiles = {name: Profile(name, markers, date_format) for name in layout.names}
    cells = None
    for cells in layout.tables():
        layout.check_rows(cells)
        for profile, column in zip(profiles.values(), cells):
            profile.observe(column)
    rows = profiles[layout.names[0]].rows
    if cells:
        layout.check_last_row(cells, rows)

    # What the other columns show of the file's habits settles "1.234", and "NA" among text.
    marks = set().union(*(profile.marks for profile in profiles.values()))
    likely = {"1,234": min(marks)} if len(marks) == 1 else {}
    if layout.delimiter == ";" and likely:
        likely["1.234"] = min(marks)
    elif layout.delimiter != ";" and "," not in marks:  # no sign of a decimal comma
        likely["1.234"] = "."
    if missing is None:
        markers = [cell for p in profiles.values() if p.is_typed for cell in p.absent]
        markers = layout.never_quoted(set(markers))
    readings = {}
    for name in layout.names if chosen is None else chosen:
        profile = profiles[name]
        try:
            readings[name] = profile.reading(given.get(name), decimal, likely, markers)
        except ValueError as error:
            problem = Message(f"{path}: column {name!r} ", error.args[0])
            if name in given:
                raise FormatError(problem) from None
            layout.doubt(problem, "it is text")
            readings[name] = profile.reading(np.dtype(str), decimal, likely, markers)
        if name not in given and (reason := profile.surprise()):
            message = f"{path}: column {name!r} stays text, as {reason}; "
            warn(Message(message, Option("dtypes", {name: str}), " accepts that"))
    while chosen is None and len(readings) > 1 and not layout.literal:  # delimiters end the lines
        name = next(reversed(readings))
        if name != f"Unnamed: {len(readings) - 1}" or profiles[name].counts:
            break
        del readings[name]
    while True:
        file.settle(layout, readings, rows)
        try:
            if file.rows and readings:
                file.unpacked(next(iter(readings)))
            return TableSource(file.columns(), {})
        except _CellError as error:
            if error.column in given:
                raise
            layout.doubt(error.args[0], "it is text")
            text = profiles[error.column].reading(np.dtype(str), decimal, likely, markers)
            readings[error.column] = text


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

    def _survey(self) -> bool:
        """Sees to formulas, and tells whether a reader could doubt what the text means."""
        names, dialect, size = list(self.dtypes), self._dialect, self.options.chunk_bytes
        doubtful = could_mislead(names, dialect.delimiter)
        risky = pa.array(names).filter(formulas(pa.array(names))).to_pylist()[:1]
        texts = [name for name, dtype in self.dtypes.items() if dtype.kind in "SUM"]
        for batch in self.batches(size) if texts else ():
            for name in texts:
                if self.dtypes[name].kind == "M":
                    self._far.update([name] * _has_far_times(batch[name]))
                    continue
                cells = batch[name].cast("string")
                found = cells.filter(formulas(cells))
                risky += found[: not risky].to_pylist()
                if len(found) and dialect.escapes:
                    self._escaped.add(name)
                doubtful = doubtful or _could_mislead(name, dialect.text(cells))
        if risky and self.options.escape_formulas is None:
            problem = f"{self.target}: a spreadsheet would run text such as {risky[0][:40]!r}"
            on, off = Option("escape_formulas", True), Option("escape_formulas", False)
            warn(Message(problem, " as a formula: give ", on, " to make it inert, or ", off))
        return doubtful or bool(self._far)

    def encode(self) -> None:
        self._escaped, self._far = set[str](), set[str]()
        header = self._dialect.header(list(self.dtypes), self._survey())
        with open(self.staged, "w", encoding=self.options.encoding or "utf-8", newline="") as file:
            file.write(header)
            for batch in self.batches(self.options.chunk_bytes // 4):
                file.write(self._dialect.lines(list(batch.values())))

    def reopen(self) -> TableSource:
        file, names = _CsvFile(str(self.target)), list(self.dtypes)
        lines = 1 + sum(len(re.findall("\r\n?|\n", name)) for name in names)
        delimiter, decimal, _ = self._dialect
        layout = Layout(file.path, file.name, self._codec, delimiter, names, lines, literal=True)
        readings = {}
        for name, dtype in self.dtypes.items():
            if dtype.kind in "SU":
                width = dtype.itemsize // (4 if dtype.kind == "U" else 1)
                dtype = np.dtype(f"U{width + (name in self._escaped)}")
            readings[name] = Reading(_FAR_TIME if name in self._far else dtype, decimal=decimal)
        file.settle(layout, readings, self.rows)
        return TableSource(file.columns(), {})


def _has_far_times(times: Any) -> bool:
    """Those that Arrow writes and cannot parse, so that they are read back as text."""
    ends = pa.array(pc.min_max(times).values()).cast("string").drop_null().to_pylist()
    for end in ends:
        if end.startswith("<"):  # Arrow would write this complaint in place of the time
            raise pa.ArrowInvalid(f"a time lies over 32,000 years away: {end}")
    first = "1677-09-21 00:12:44" if times.type == pa.timestamp("ns") else ""
    return not all(re.match(r"\d{4}-", end) and end >= first for end in ends)


def _could_mislead(name: str, cells: Any) -> bool:
    """Whether text might pass for values, a header, a footer, or the parts of other columns."""
    if not len(cells):
        return False
    odd = pc.match_substring_regex(cells, r"[\t;|\r\n]|^[\s\pZ]|[\s\pZ]$")
    repeats = pc.equal(pc.utf8_trim(cells, "\ufeff"), name)
    return bool(
        odd.true_count or repeats.true_count or is_label(cells[-1].as_py()) or may_look_typed(cells)
    )


create_output = CsvOutput
