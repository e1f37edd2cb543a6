"""The rows of a CSV file whose layout is known, as columns of text. Arrow parts the cells."""

from __future__ import annotations

import collections
import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TextIO

from ooc.errors import FormatError, Message, Option, require
from ooc.storage.tables.columns import pa, pc

arrow_csv: Any = require("pyarrow.csv", "tables")
_LONGEST_ROW = 16 << 20


def count_lines(text: str) -> int:
    return text.count("\n") + ("\r" in text and text.count("\r") - text.count("\r\n"))


@dataclass
class Rows:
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
    def lines(self, skipped: int) -> Iterator[TextIO]:
        try:
            with open(self.path, encoding=self.encoding, newline="") as file:
                collections.deque(itertools.islice(file, skipped), maxlen=0)
                yield file
        except UnicodeError as error:
            problem = f"{self.name} is not {self.encoding.removesuffix('-sig')} text ({error})"
            usual = ", such as 'cp1252' (Windows) or 'utf-16' (Excel's Unicode text)"
            raise FormatError(Message(problem, ": give its ", Option("encoding"), usual)) from None

    def refuse(self, line: int, *problem: object) -> FormatError:
        return FormatError(Message(f"{self.name}, line {line}: ", *problem))

    @property
    def block_size(self) -> int:
        return max(256 << 10, 2048 * len(self.names))

    def _data_length(self) -> float:
        """The characters between the header and the footer."""
        if not self.footer:
            return float("inf")
        starts, length = collections.deque([0], maxlen=self.footer), 0
        with self.lines(self.first_line) as file:
            for line in file:
                if line.replace(self.delimiter, "").strip():
                    starts.append(length)
                length += len(line)
        return starts[0]

    def _blocks(self) -> Iterator[tuple[int, str]]:
        """Text that ends where a row does, with the number of the lines above it.

        The quotes are checked here, since Arrow lets a stray one swallow the rows that follow.
        """
        mark, space = f"\\x{{{ord(self.delimiter):x}}}", " *" * self.padded
        cell = rf'{space}(?:"(?:[^"]|"")*" *|[^"{" " * self.padded}{mark}\r\n][^{mark}\r\n]*|)'
        cells = rf"\A(?:{cell}[{mark}\r\n])*"
        whole, cut = rf"{cells}{cell}\z", rf'{cells}{space}"(?:[^"]|"")*\z'
        line, left, text = self.first_line, self._data_length(), ""
        with self.lines(line) as file:
            while left > 0 and (more := file.read(self.block_size) + file.readline()):
                text += more[: int(min(left, len(more)))]
                left -= len(more)
                if '"' not in text or pc.match_substring_regex(text, whole).as_py():
                    yield line, text
                    line, text = line + count_lines(text), ""
                elif len(text) > _LONGEST_ROW or not pc.match_substring_regex(text, cut).as_py():
                    break
        if text:
            line += count_lines(pc.extract_regex(text, f"(?P<sound>{cells})")["sound"].as_py())
            raise self.refuse(line + 1, "a quote is not closed, or text follows its closing")

    def _parse(self, line: int, text: str) -> list[Any]:
        if self.padded:
            text = re.sub(rf'("[^"]*")|(?<={re.escape(self.delimiter)}) +', r"\1", text)
        names, ragged = [str(at) for at in range(len(self.names) + self.spare)], []

        def on_ragged(row: Any) -> str:
            if not row.text.strip(f' \t"{self.delimiter}'):
                return "skip"
            ragged.append(row)
            return "error"

        data = f"\n{text}\n".encode()
        read = arrow_csv.ReadOptions(use_threads=False, block_size=len(data), column_names=names)
        parse = arrow_csv.ParseOptions(
            delimiter=self.delimiter, newlines_in_values=True, invalid_row_handler=on_ragged
        )
        convert = arrow_csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        )
        try:
            table = arrow_csv.read_csv(pa.BufferReader(data), read, parse, convert)
        except pa.ArrowInvalid:
            row = ragged[0]
            found = re.search(rf"(?<![^\r\n]){re.escape(row.text)}(?![^\r\n])", text)
            raise self.refuse(
                line + count_lines(text[: found.start() if found else 0]) + 1,
                f"{row.text[:60]!r} has {row.actual_columns} cells, and the header has "
                f"{len(self.names)}. Mend the line (quote text that holds {self.delimiter!r}), "
                "or give delimiter, skip_rows or skip_footer",
            ) from None
        return [column.combine_chunks() for column in table.columns]

    def batches(self) -> Iterator[list[Any]]:
        """The cells of some rows at a time, by column. A cell with nothing in it is null."""
        for line, text in self._blocks():
            columns = self._without_empty_rows(self._parse(line, text))
            for column in columns[len(self.names) :]:
                if extra := column.filter(pc.not_equal(pc.utf8_trim_whitespace(column), "")):
                    problem = f"the cell {extra[0].as_py()[:60]!r} lies beyond the header's last"
                    raise FormatError(f"{self.name}: {problem}. Mend its line, or the header")
            if len(columns[0]):
                yield columns[: len(self.names)]

    def _without_empty_rows(self, columns: list[Any]) -> list[Any]:
        """A quoted empty cell keeps its row: that is how writers mark a row of missing values."""
        empty: Any = True
        for column in columns:
            blank = column.is_null() if self.literal else pc.utf8_is_space(column).fill_null(True)
            empty = pc.and_(empty, blank)
            if not empty.true_count:
                return columns
        return [column.filter(pc.invert(empty)) for column in columns]

    def never_quoted(self, words: Collection[str]) -> list[str]:
        """Writers quote a word such as NA where it is text, and does not mean missing."""
        words = set(words) - {""}
        for _, text in self._blocks() if words else ():
            words = {word for word in words if f'"{word}"' not in text}
        return sorted(words)
