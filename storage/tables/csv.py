"""CSV files. Opening one reads it twice: to learn the types, then to unpack the values."""

from __future__ import annotations

import codecs
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ooc.errors import FormatError
from ooc.storage.protocols import TableSource, WriteOptions
from ooc.storage.tables.columns import pa, pc
from ooc.storage.tables.csv_cells import MISSING, Profile, Reading
from ooc.storage.tables.csv_layout import Layout
from ooc.storage.tables.spool import SpooledOutput, TableFile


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

    def batches(self, column: str) -> Iterator[dict[str, Any]]:
        for columns in self.layout.tables():
            batch = {}
            for name, cells in zip(self.layout.names, columns):
                try:
                    if name in self.readings:
                        batch[name] = self.readings[name].convert(cells)
                except pa.ArrowInvalid as error:
                    problem = f"{error}. Name it in missing, or give dtypes={{{name!r}: str}}"
                    raise FormatError(f"{self.name}: column {name!r}: {problem}") from None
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
) -> TableSource:
    if min(skip_rows or 0, skip_footer or 0) < 0:
        raise ValueError("skip_rows and skip_footer must not be negative")
    file = _CsvFile(path)
    layout = Layout(file.path, path, _reading_codec(encoding), footer=skip_footer)
    layout.find_table(_check_marks(delimiter, decimal), skip_rows, header, names)
    given = _given_dtypes(dtypes, layout.names)
    chosen = [member] if member is not None else layout.names if columns is None else columns
    if unknown := [name for name in chosen if name not in layout.names]:
        raise KeyError(f"{path} has no column {unknown[0]!r}; it has {', '.join(layout.names)}")
    markers = MISSING if missing is None else [missing] if isinstance(missing, str) else missing
    profiles = {name: Profile(markers, date_format) for name in layout.names}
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
    for name in chosen:
        try:
            readings[name] = profiles[name].reading(given.get(name), decimal, likely, markers)
        except ValueError as error:
            problem = str(error).replace("{name:", f"{{{name!r}:")
            raise FormatError(f"{path}: column {name!r} {problem}") from None
        if name not in given and (reason := profiles[name].surprise()):
            message = f"{path}: column {name!r} stays text, as {reason}"
            warnings.warn(f"{message}; dtypes={{{name!r}: str}} accepts that", stacklevel=2)
    while chosen is layout.names and len(readings) > 1:  # delimiters at the ends of lines
        name = next(reversed(readings))
        if name != f"Unnamed: {len(readings) - 1}" or profiles[name].counts:
            break
        del readings[name]
    file.settle(layout, readings, rows)
    if file.rows and readings:
        file.unpacked(next(iter(readings)))
    return TableSource(file.columns(), {})


class CsvOutput(SpooledOutput):
    format, kinds = "CSV", "biufSUM"

    def is_store(self, path: Path) -> bool:
        if not path.is_file():
            return False
        with open(path, "rb") as file:
            head = file.read(1024)
        return b"\0" not in head or head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))

    def begin(self) -> None:
        super().begin()
        options = self.options
        self._decimal = options.decimal or "."
        usual = "\t" if self.target.suffix.lower() == ".tsv" else ",;"[self._decimal == ","]
        self._delimiter = _check_marks(options.delimiter, options.decimal) or usual
        self._codec = _reading_codec(options.encoding)
        if options.attrs or options.column_attrs:
            warnings.warn(
                f"{self.target}: CSV holds no attributes, so they are left out", stacklevel=2
            )

    def _cells(self, array: Any) -> Any:
        if pa.types.is_floating(array.type):
            text = array.cast("float32" if array.type.bit_width == 16 else array.type).cast(
                "string"
            )
            text = pc.replace_substring_regex(text, r"^(-?\d+)$", r"\1.0")  # so that it stays float
            if self._delimiter == ";" or self._decimal == ",":  # 1.234 could be taken for 1234
                text = pc.replace_substring_regex(text, r"\.\d{3}$", r"\00")
            text = pc.replace_substring(text, ".", self._decimal)
            text = pc.if_else(pc.is_nan(array), "", text)
        else:
            text = array.cast("string")
        return self._quoted(text.fill_null(""))

    def _quoted(self, text: Any) -> Any:
        """Quotes also guard other delimiters, spaces at the ends, and words that mean missing."""
        signs = rf'^\s|\s$|["\r\n\t,;|\x{{{ord(self._delimiter):x}}}]'
        if self._decimal == "," != self._delimiter:
            signs = signs.replace(",", "")
        risky = pc.or_(pc.match_substring_regex(text, signs), pc.is_in(text, pa.array(MISSING)))
        if not pc.any(risky).as_py():
            return text
        inner = pc.replace_substring(text, '"', '""')
        return pc.if_else(risky, pc.binary_join_element_wise('"', inner, '"', ""), text)

    def encode(self) -> None:
        mark = self._delimiter
        empty = mark * (len(self.dtypes) - 1)  # readers would pass over this as a blank line
        encoding = self.options.encoding or "utf-8"
        try:
            with open(self.staged, "w", encoding=encoding, newline="") as file:
                file.write(mark.join(self._quoted(pa.array(list(self.dtypes))).to_pylist()) + "\n")
                for table in self.batches(self.options.chunk_bytes // 4):
                    lines = pc.binary_join_element_wise(*map(self._cells, table.columns), mark)
                    lines = pc.if_else(pc.equal(lines, empty), '""' + empty, lines)
                    file.writelines(line + "\n" for line in lines.to_pylist())
        except (UnicodeError, pa.ArrowInvalid) as error:
            raise FormatError(f"{self.target} cannot be written in {encoding}: {error}") from None

    def reopen(self) -> TableSource:
        file, names = _CsvFile(str(self.target)), list(self.dtypes)
        lines = 1 + sum(len(re.findall("\r\n?|\n", name)) for name in names)
        layout = Layout(file.path, file.name, self._codec, self._delimiter, names, lines)
        readings = {}
        for name, dtype in self.dtypes.items():
            read_as = np.dtype(f"U{dtype.itemsize}") if dtype.kind == "S" else dtype
            readings[name] = Reading(read_as, decimal=self._decimal)
        file.settle(layout, readings, self.rows)
        return TableSource(file.columns(), {})


def create_output(path: str, options: WriteOptions) -> CsvOutput:
    return CsvOutput(path, options)
