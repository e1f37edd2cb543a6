"""Where the table is in a CSV file, and its cells as text."""

from __future__ import annotations

import collections
import csv
import io
import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TextIO

from ooc.errors import FormatError, Message, Option, require
from ooc.storage.tables.columns import pa, pc
from ooc.storage.tables.csv_cells import MISSING, looks_typed
from ooc.storage.tables.csv_rows import (
    DELIMITERS,
    HEAD_LINES,
    LONGEST_ROW,
    NOTE,
    QUOTED_HEADER,
    REMARK,
    TOTALS,
    blank_comments,
    distinct,
    filled,
    long_cells,
    records_of,
    usual_width,
)
from ooc.storage.tables.csv_text import needs_quotes
from ooc.warning import warn

arrow_csv: Any = require("pyarrow.csv", "tables")


@dataclass
class Layout:
    path: str
    name: str
    encoding: str
    delimiter: str = ","
    names: Sequence[str] = ()
    first_line: int = 0  # the lines above the data
    footer: int | None = None  # lines of text below it; None if the user did not say
    spare: int = 0  # cells after the last column, which a delimiter at the end of each line makes
    padded: bool = False  # whether a space follows each delimiter
    literal: bool = False  # whether it is laid out as ooc writes a table that could be misread

    @contextmanager
    def _opened(self) -> Iterator[TextIO]:
        try:
            with open(self.path, encoding=self.encoding, newline="") as file:
                yield file
        except UnicodeError as error:
            problem = f"{self.name} is not {self.encoding.removesuffix('-sig')} text ({error})"
            usual = ", such as 'cp1252' (Windows) or 'utf-16' (Excel's Unicode text)"
            raise FormatError(Message(problem, ": give its ", Option("encoding"), usual)) from None

    def _refuse(self, line: int, *problem: object) -> FormatError:
        return FormatError(Message(f"{self.name}, line {line}: ", *problem))

    def doubt(self, problem: str, outcome: str) -> None:
        """An error, unless the file asks to be taken as it stands."""
        if not self.literal:
            raise FormatError(problem)
        warn(Message(problem, f". Until then, {outcome}"))

    def _take_literally(self, lines: list[str], delimiter: str | None) -> bool:
        """A header that is all quoted, over rows that have only the quotes they need, is ooc's."""
        text = "".join(lines)
        if not (header := QUOTED_HEADER.match(text)):
            return False
        delimiter, rows = delimiter or header[1] or ",", text[header.end() :]
        cells = re.findall(r'"((?:[^"]|"")*+)(?:"|\Z)', rows)
        if not header[1]:  # one column does not show which sign was its delimiter
            cells = [cell for cell in cells if cell.isalnum()]
        quoted = pa.array(filter(None, cells), pa.string())
        records = records_of(lines, delimiter)[: -1 if len(lines) == HEAD_LINES else None]
        bare = re.sub(r'"[^"]*(?:"|\Z)', "", rows)
        if (
            not (records and delimiter.isascii())
            or needs_quotes(quoted, delimiter).false_count
            or any(len(row) != len(records[0][1]) for _, row in records)
            or set(bare) & set("\r\t;|") - {delimiter}
        ):
            return False
        self.first_line, names = records[0]
        self.delimiter, self.names, self.literal = delimiter, distinct(names, False), True
        return True

    def find_table(
        self,
        delimiter: str | None,
        skip_rows: int | None,
        header: bool | None,
        names: Sequence[str] | None,
    ) -> None:
        """Settle the delimiter, the header and the names from the first lines."""
        skipped = skip_rows or 0
        with self._opened() as file:
            lines = list(itertools.islice(file, skipped, skipped + HEAD_LINES))
        if (skipped, header, names) == (0, None, None) and self._take_literally(lines, delimiter):
            return
        if "".join(lines[:1]).count("\0") > 1:
            raise self._refuse(1, "this is not text, or needs an encoding such as 'utf-16'")
        if told := re.match(r"sep=(.)\1*\s*$", "".join(lines[:1])):
            delimiter = delimiter or told[1]
        if skip_rows is None and header is not False:
            lines = blank_comments(lines)
        self.delimiter = delimiter or self._find_delimiter(lines)
        records = records_of(lines, self.delimiter)
        if not records:
            raise FormatError(f"{self.name} is empty" + " after skip_rows" * bool(skipped))
        if skip_rows is None and header is not False:
            records = self._drop_titles(records)
        end, cells = records[0]
        below = [row for _, row in records[1:]]
        if header is None:
            self._check_header(skipped + end, cells, below)
        self.first_line = skipped + (0 if header is False else end)
        mark = re.escape(self.delimiter)
        starts = [re.findall(f"{mark}(.)", re.sub(r'"[^"]*"', '""', line)) for line in lines[end:]]
        after_marks = set(itertools.chain(*starts)) - {"\r", '"', self.delimiter}
        self.padded = after_marks <= {" "} and f"{self.delimiter} " in lines[end - 1]
        if below and all(filled(row) <= len(cells) < len(row) for row in below):
            self.spare = len(below[0]) - len(cells)
        if names is None:
            names = [""] * len(cells) if header is False else [cell.strip() for cell in cells]
        elif not filled(cells) <= len(names) <= len(cells) or len(set(names)) < len(names):
            raise ValueError(f"{self.name} has {len(cells)} columns: names needs one for each")
        self.names = distinct([*names, *[""] * (len(cells) - len(names))], header is False)
        if len(cells) == 1 and not delimiter:
            spaced = [row[0].split() for row in below]
            width = len(cells[0].split())
            if width > 1 and spaced and all(len(r) == width and looks_typed(r[-1]) for r in spaced):
                raise self._refuse(end, "spaces seem to part the columns: give the delimiter")

    @staticmethod
    def _find_delimiter(lines: Sequence[str]) -> str:
        def fit(delimiter: str) -> float:
            records = records_of(lines, delimiter)
            width, share = usual_width(records)
            return share if width > 1 else 0.001 * bool(records and len(records[0][1]) > 1)

        best = max(DELIMITERS, key=fit)
        return best if fit(best) else ","

    def _drop_titles(self, records: list[tuple[int, list[str]]]) -> list[tuple[int, list[str]]]:
        """Pass over lines above the header where that is beyond doubt, and else ask."""
        width = usual_width(records)[0]
        width = max(filled(row) for _, row in records if len(row) == width)
        start = next(at for at, (_, row) in enumerate(records) if filled(row) >= width)
        if not start:
            return records
        titles, (_, header), *below = [row for _, row in records[:start]], *records[start:]
        if all(REMARK.match(self.delimiter.join(row).strip(",;")) for row in titles):
            return records[start:]
        data = any(looks_typed(cell) for _, row in below for cell in row)
        named = all(cell not in ("", *MISSING) for cell in header[1:width])
        if data and named and not any(map(looks_typed, header)):
            return records[start:]
        if 2 * filled(titles[0]) > width and len(titles[0]) >= width:  # a header with gaps
            return records
        raise self._refuse(
            records[0][0],
            f"it has {filled(titles[0])} cells and the rows have {width}, parted by "
            f"{self.delimiter!r}. If it is a title, give ",
            Option("skip_rows", records[start - 1][0]),
            "; if it is the header, give ", Option("skip_rows", 0), " or the right delimiter",
        )  # fmt: skip

    def _check_header(self, line: int, cells: list[str], below: list[list[str]]) -> None:
        typed = [cell.strip() for cell in cells if looks_typed(cell)]
        numbers = [int(cell) for cell in typed if cell.isdecimal()]
        # Years and positions are common names.
        run = len(numbers) == len(typed) > 1 and all(
            b - a == 1 for a, b in itertools.pairwise(numbers)
        )
        if typed and not (run and (numbers[0] == 0 or 1800 < numbers[0] < 2200)):
            problem = f"{typed[0]!r} looks like a value, not a column's name: give "
            no, yes = Option("header", False), Option("header", True)
            raise self._refuse(line, problem, no, ", or ", yes, " if this is the header")
        gaps = "" in [cell.strip() for cell in cells[1 : max(map(filled, below[:1]), default=0)]]
        second = gaps and not any(map(looks_typed, below[0])) and all(below[0][: filled(cells)])
        if second and any(looks_typed(cell) for row in below[1:] for cell in row):
            problem = Message("the header seems to take two rows: give ", Option("skip_rows", line))
            raise self._refuse(line, problem, " to use the second, or ", Option("header", True))

    def _data_length(self) -> float:
        """The characters between the header and the footer."""
        if not self.footer:
            return float("inf")
        starts, length = collections.deque([0], maxlen=self.footer), 0
        with self._opened() as file:
            for line in itertools.islice(file, self.first_line, None):
                if line.replace(self.delimiter, "").strip():
                    starts.append(length)
                length += len(line)
        return starts[0]

    @property
    def block_size(self) -> int:
        return max(256 << 10, 2048 * len(self.names))

    def _blocks(self) -> Iterator[tuple[int, str]]:
        """Text that ends where a row does, with the number of the lines above it."""
        mark, space = f"\\x{{{ord(self.delimiter):x}}}", " *" * self.padded
        cell = rf'{space}(?:"(?:[^"]|"")*" *|[^"{" " * self.padded}{mark}\r\n][^{mark}\r\n]*|)'
        cells = rf"\A(?:{cell}[{mark}\r\n])*"
        whole, cut = rf"{cells}{cell}\z", rf'{cells}{space}"(?:[^"]|"")*\z'
        line, left = self.first_line, self._data_length()
        with self._opened() as file:
            collections.deque(itertools.islice(file, line), maxlen=0)
            text = ""
            while left > 0 and (more := file.read(self.block_size) + file.readline()):
                text += more[: int(min(left, len(more)))]
                left -= len(more)
                if '"' in text and not pc.match_substring_regex(text, whole).as_py():
                    if len(text) < LONGEST_ROW and pc.match_substring_regex(text, cut).as_py():
                        continue  # a line break within quotes
                    break
                yield line, text
                line += text.count("\n") + ("\r" in text and text.count("\r") - text.count("\r\n"))
                text = ""
        if text:
            raise self._find_fault(line, text)

    @long_cells()
    def _find_fault(self, line: int, text: str) -> FormatError:
        lines, width = io.StringIO(text, newline=""), len(self.names) + self.spare
        reader = csv.reader(
            lines, delimiter=self.delimiter, strict=True, skipinitialspace=self.padded
        )
        done = 0
        try:
            for row in reader:
                if filled(row) and (len(row) != width or filled(row) > len(self.names)):
                    return self._refuse(
                        line + done + 1,
                        f"{self.delimiter.join(row)[:60]!r} has {len(row)} cells, and the header "
                        f"has {len(self.names)}. Mend the line (quote text that holds "
                        f"{self.delimiter!r}), or give delimiter, skip_rows or skip_footer",
                    )
                done = reader.line_num
        except csv.Error:
            pass
        return self._refuse(line + done + 1, "a quote is not closed, or text follows its closing")

    def tables(self) -> Iterator[list[Any]]:
        """The cells of some rows at a time, by column. A cell with nothing in it is null."""
        names = [str(at) for at in range(len(self.names) + self.spare)]
        parse = arrow_csv.ParseOptions(
            delimiter=self.delimiter,
            newlines_in_values=True,
            invalid_row_handler=lambda row: (
                "error" if row.text.strip(f' \t"{self.delimiter}') else "skip"
            ),
        )
        convert = arrow_csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        )
        padding = re.compile(rf'("[^"]*")|(?<={re.escape(self.delimiter)}) +')
        for line, text in self._blocks():
            data = ("\n" + (padding.sub(r"\1", text) if self.padded else text) + "\n").encode()
            read = arrow_csv.ReadOptions(
                use_threads=False, block_size=len(data) + 1, column_names=names
            )
            try:
                table = arrow_csv.read_csv(pa.BufferReader(data), read, parse, convert)
            except pa.ArrowInvalid:
                raise self._find_fault(line, text) from None
            columns = [column.combine_chunks() for column in table.columns]
            columns = _without_empty_rows(columns, self.literal)
            for column in columns[len(self.names) :]:
                if pc.any(pc.not_equal(pc.utf8_trim_whitespace(column), "")).as_py():
                    raise self._find_fault(line, text)
            if len(columns[0]):
                yield columns[: len(self.names)]

    def never_quoted(self, words: Collection[str]) -> list[str]:
        """Writers quote a word such as NA where it is text, and does not mean missing."""
        words = set(words) - {""}
        for _, text in self._blocks() if words else ():
            words = {word for word in words if f'"{word}"' not in text}
        return sorted(words)

    def check_rows(self, columns: list[Any]) -> None:
        """Refuse the header of a second file that was joined to the first."""
        # A saved matrix has positions for names, which are likely values too.
        if len(self.names) > 1 and list(self.names[:2]) != ["0", "1"]:
            same = True
            for name, column in zip(self.names[:8], columns):
                same = pc.and_(same, pc.equal(pc.utf8_trim(column, " \ufeff"), name))
            if pc.any(same).as_py():
                self.doubt(
                    f"{self.name} repeats its header among the rows: remove it", "it is a row"
                )

    def check_last_row(self, columns: list[Any], rows: int) -> None:
        cells = [(column[-1].as_py() or "").strip() for column in columns]
        label = next(filter(None, cells), "")
        totals = TOTALS.match(label) and any(map(looks_typed, cells))
        note = NOTE.match(label) and filled(cells) == 1 < len(cells)
        if self.footer is None and (totals or note) and rows > 1:
            problem = f"{self.name}: the last row, {label!r}, looks like a total or a note: give "
            out, kept = Option("skip_footer", 1), Option("skip_footer", 0)
            message = Message(problem, out, " to leave it out, or ", kept, " to keep it")
            self.doubt(message, "it is kept")


def _without_empty_rows(columns: list[Any], literal: bool) -> list[Any]:
    """A quoted empty cell keeps its row: that is how writers mark a row of missing values."""
    empty = True
    for column in columns:
        blank = column.is_null() if literal else pc.utf8_is_space(column).fill_null(True)
        empty = pc.and_(empty, blank)
        if not pc.any(empty).as_py():
            return columns
    return [column.filter(pc.invert(empty)) for column in columns]
