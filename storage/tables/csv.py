"""CSV files."""

from __future__ import annotations

import codecs
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ooc.errors import FormatError, Message, Option
from ooc.storage.protocols import TableSource
from ooc.storage.tables import csv_layout
from ooc.storage.tables.columns import pa, to_arrow
from ooc.storage.tables.csv_cells import MISSING, Profile, Reading
from ooc.storage.tables.csv_rows import Rows, compression_of, count_lines
from ooc.storage.tables.csv_source import CsvFile
from ooc.storage.tables.csv_text import Dialect, formulas, misleads, names_mislead
from ooc.storage.tables.output import SpooledOutput
from ooc.storage.tables.partitions import Key
from ooc.storage.tables.types import ZONE, named_type
from ooc.warning import warn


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
    file = CsvFile(path, partition)
    rows = Rows(file.path, path, _reading_codec(encoding), footer=skip_footer)
    csv_layout.find_table(rows, _check_marks(delimiter, decimal), skip_rows, header, names)
    given = _given_dtypes(dtypes, rows.names)
    chosen = file.choose(member, columns, rows.names)
    markers = MISSING if missing is None else [missing] if isinstance(missing, str) else missing
    profiles = {name: Profile(name, markers, date_format) for name in rows.names}
    file.survey(rows, profiles, rows.names if chosen is None else chosen, given)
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
    weights = {name: 8 + profiles[name].nbytes // max(file.rows, 1) for name in chosen}
    file.settle(rows, readings, weights)
    file.stage()  # so that a bad cell is found now
    return TableSource(file.columns(), {})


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
    format, kinds, is_typed = "CSV", "biufSUM", False

    def is_store(self, path: Path) -> bool:
        if not path.is_file():
            return False
        with open(path, "rb") as file:
            head = file.read(1024)
        if (codec := compression_of(path.name)) and head:
            with suppress(OSError), pa.input_stream(path, codec) as stream:
                head = stream.read(1024)
        if b"\0" not in head or head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            return True
        text = head.decode(_reading_codec(self.options.encoding), "replace")  # cells may hold NUL
        return bool(re.match("[^\0\ufffd]+\n", text)) and "\ufffd" not in text[:-1]

    def begin(self) -> None:
        super().begin()
        options = self.options
        decimal = options.decimal or "."
        is_tabbed = re.search(r"\.tsv(\.gz|\.zst)?$", self.target.name.lower())
        usual = "\t" if is_tabbed else ",;"[decimal == ","]
        delimiter = _check_marks(options.delimiter, options.decimal) or usual
        self._dialect = Dialect(delimiter, decimal, bool(options.escape_formulas))
        self._codec = _reading_codec(options.encoding)
        said = [options.attrs, *(options.column_attrs or {}).values()]
        if any(set(attrs or ()) - {ZONE} for attrs in said):
            warn(f"{self.target}: CSV holds no attributes, so they are left out")

    def _texts(self) -> Iterator[tuple[str, Any]]:
        """The cells of the text columns, some at a time."""
        names = [name for name, dtype in self.dtypes.items() if dtype.kind in "SU"]
        for batch in self._batches(self.options.chunk_bytes) if names else ():
            yield from ((name, batch[name].cast("string")) for name in names)

    def _batches(self, nbytes: int) -> Iterator[dict[str, Any]]:
        return self.batches(0, self.rows, self.rows_in(nbytes), 2 * nbytes)

    def _zoned(self, name: str, array: Any) -> Any:
        attrs = self.options.attrs_of(name if self.axes is None else None)
        return array.cast(named_type({ZONE: attrs.get(ZONE)}, array.type))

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
        encode = codecs.getincrementalencoder(self.options.encoding or "utf-8")().encode
        with pa.output_stream(self.staged, compression_of(self.target.name)) as file:
            file.write(encode(dialect.header(names, doubtful)))
            for batch in self._batches(self.options.chunk_bytes // 4):
                file.write(encode(dialect.lines([self._zoned(*pair) for pair in batch.items()])))

    def reopen(self) -> TableSource:
        file, names = CsvFile(str(self.target)), list(self.dtypes)
        delimiter, decimal, _ = self._dialect
        lines = 1 + sum(count_lines(name.encode()) for name in names)
        rows = Rows(file.path, file.name, self._codec, delimiter, names, lines, literal=True)
        readings = {}
        for name, dtype in self.dtypes.items():
            zoned = dtype.kind == "M" and self._zoned(name, to_arrow(np.empty(0, dtype))).type
            if dtype.kind in "SU":
                dtype = np.dtype(f"U{dtype.itemsize // dtype.alignment + self._grown}")
            readings[name] = Reading(dtype, decimal=decimal, zoned=bool(getattr(zoned, "tz", None)))
        weights = [sink.row_bytes for sink in self._sinks] * (len(names) // len(self._sinks))
        file.rows = self.rows
        file.settle(rows, readings, dict(zip(names, weights)))
        return TableSource(file.columns(), {})


create_output = CsvOutput
