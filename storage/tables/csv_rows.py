"""The rows of a CSV file whose layout is known, as columns of text. Arrow parts the cells."""

from __future__ import annotations

import codecs
import collections
import io
import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, TextIO

import numpy as np

from ooc.errors import CorruptError, FormatError, Message, Option, require
from ooc.storage.tables.columns import pa, pc
from ooc.storage.tables.csv_plain import first_bytes

arrow_csv: Any = require("pyarrow.csv", "tables")
_LONGEST_ROW = 16 << 20
_CELL_ROOM = 8 << 10  # a block's bytes for each column at least, as each costs some calls
_COMPRESSIONS = {"gz": "gzip", "zst": "zstd"}


def compression_of(name: str) -> str | None:
    return _COMPRESSIONS.get(name.lower().rpartition(".")[2])


def count_lines(data: bytes) -> int:
    return data.count(b"\n") + data.count(b"\r") - data.count(b"\r\n")


def _matches(data: bytes, pattern: str) -> bool:
    return bool(pc.match_substring_regex(data, pattern).as_py())


def _is_well_quoted(data: bytes, delimiter: str) -> bool:
    """Whether all quotes pair up around cells, as programs write them. Faster than a pattern."""
    if b'"' not in data:
        return True
    text, may_adjoin = np.frombuffer(data, np.uint8), np.zeros(256, bool)
    may_adjoin[list(f'"\r\n{delimiter}'.encode())] = True
    quotes = np.flatnonzero(text == ord('"'))
    outside = np.concatenate([text.take(quotes[::2] - 1), text.take(quotes[1::2] + 1)])
    return not len(quotes) % 2 and bool(may_adjoin.take(outside).all())


class Lines(NamedTuple):
    offset: int  # in bytes of UTF-8, from the first row on
    data: bytes  # whole rows, after a line end that is not the file's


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
    block_size: int = 256 << 10

    @contextmanager
    def _noticing_damage(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError as error:
            problem = f"{self.name} is not {self.encoding.removesuffix('-sig')} text ({error})"
            usual = ", such as 'cp1252' (Windows) or 'utf-16' (Excel's Unicode text)"
            raise FormatError(Message(problem, ": give its ", Option("encoding"), usual)) from None
        except OSError as error:
            if error.errno or not compression_of(self.name):
                raise
            raise CorruptError(f"{self.name} cannot be decompressed: {error}") from None

    @contextmanager
    def _bytes(self) -> Iterator[Any]:
        with self._noticing_damage(), open(self.path, "rb") as file:
            codec = compression_of(self.name)
            yield pa.CompressedInputStream(file, codec) if codec else file

    @contextmanager
    def lines(self, skipped: int, encoding: str | None = None) -> Iterator[TextIO]:
        with (
            self._bytes() as raw,
            io.TextIOWrapper(raw, encoding or self.encoding, newline="") as file,
        ):
            collections.deque(itertools.islice(file, skipped), maxlen=0)
            yield file

    def refuse(self, line: int, *problem: object) -> FormatError:
        return FormatError(Message(f"{self.name}, line {line}: ", *problem))

    def _data_length(self) -> float:
        """The bytes of UTF-8 between the header and the footer."""
        if not self.footer:
            return float("inf")
        starts, length = collections.deque([0], maxlen=self.footer), 0
        with self.lines(self.first_line) as file:
            for line in file:
                if line.replace(self.delimiter, "").strip():
                    starts.append(length)
                length += len(line.encode())
        return starts[0]

    def _utf8(self) -> Iterator[bytes]:
        """All below the header, in pieces. What is UTF-8 already is checked when it is parsed."""
        size = max(self.block_size, _CELL_ROOM * len(self.names))
        if self.encoding != "utf-8-sig":
            with self.lines(self.first_line) as text:
                yield from map(str.encode, iter(lambda: text.read(size), ""))
            return
        with self.lines(0, "utf-8") as text:
            above = sum(len(line.encode()) for line in itertools.islice(text, self.first_line))
        with self._bytes() as file:
            file.read(above)
            first = file.read(size)
            yield first if above else first.removeprefix(codecs.BOM_UTF8)
            yield from iter(lambda: file.read(size), b"")

    def _line_at(self, offset: int) -> int:
        line, last = self.first_line + 1, b""
        for piece in self._utf8():
            line += count_lines(last + piece[:offset]) - count_lines(last)
            if (offset := offset - len(piece)) <= 0:
                break
            last = piece[-1:]
        return line

    def blocks(self) -> Iterator[Lines]:
        """The quotes are checked here, as Arrow lets a stray one swallow the rows after it."""
        mark, space = f"\\x{{{ord(self.delimiter):x}}}", " *" * self.padded
        cell = rf'{space}(?:"(?:[^"]|"")*" *|[^"{" " * self.padded}{mark}\r\n][^{mark}\r\n]*|)'
        cells = rf"\A(?:{cell}[{mark}\r\n])*"
        whole, cut = rf"{cells}\z", rf'{cells}{space}"(?:[^"]|"")*\z'
        offset, waiting = 0, list[Any]()
        for piece in self._before_footer():
            last = piece.rfind(b"\n")
            end = max(last, piece.rfind(b"\r", last + 1, -1)) + 1  # never within a CRLF
            data = b"".join([b"\n", *waiting, memoryview(piece)[:end]]) if end else b""
            if end and (_is_well_quoted(data, self.delimiter) or _matches(data, whole)):
                if data != b"\n\n":
                    yield Lines(offset, data)
                offset, waiting = offset + len(data) - 1, [piece[end:]]
                continue
            waiting.append(piece)
            if len(data) > _LONGEST_ROW or (end and not _matches(data, cut)):
                break
        if data := b"".join(waiting):
            sound = pc.extract_regex(data, f"(?P<sound>{cells})")["sound"].as_py()
            problem = "a quote is not closed, or text follows its closing"
            raise self.refuse(self._line_at(offset + len(sound)), problem)

    def _before_footer(self) -> Iterator[bytes]:
        left = self._data_length()
        for piece in self._utf8():
            yield piece[: int(min(left, len(piece)))]
            if (left := left - len(piece)) <= 0:
                break
        yield b"\n"

    def _parse(self, block: Lines) -> list[Any]:
        data = block.data
        if self.padded:
            mark = re.escape(self.delimiter.encode())
            data = re.sub(rb'("[^"]*")|(?<=%s) +' % mark, rb"\1", data)
        names, ragged = [str(at) for at in range(len(self.names) + self.spare)], []

        def on_ragged(row: Any) -> str:
            if not row.text.strip(f' \t"{self.delimiter}'):
                return "skip"
            ragged.append(row)
            return "error"

        read = arrow_csv.ReadOptions(use_threads=False, block_size=len(data), column_names=names)
        parse = arrow_csv.ParseOptions(
            delimiter=self.delimiter, newlines_in_values=b'"' in data, invalid_row_handler=on_ragged
        )
        convert = arrow_csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        )
        if not data.isascii():
            with self._noticing_damage():
                data.decode()
        try:
            table = arrow_csv.read_csv(pa.BufferReader(data), read, parse, convert)
        except pa.ArrowInvalid:
            row = ragged[0]
            found = re.search(rb"(?<![^\r\n])%s(?![^\r\n])" % re.escape(row.text.encode()), data)
            above = count_lines(data[1 : found.start() if found else 0])
            raise self.refuse(
                self._line_at(block.offset) + above,
                f"{row.text[:60]!r} has {row.actual_columns} cells, and the header has "
                f"{len(self.names)}. Mend the line (quote text that holds {self.delimiter!r}), "
                "or give delimiter, skip_rows or skip_footer",
            ) from None
        return [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns]

    def cells(self, block: Lines) -> list[Any]:
        """By column. A cell with nothing in it is null."""
        columns = self._without_empty_rows(self._parse(block))
        for column in columns[len(self.names) :]:
            if extra := column.filter(pc.not_equal(pc.utf8_trim_whitespace(column), "")):
                problem = f"the cell {extra[0].as_py()[:60]!r} lies beyond the header's last"
                raise FormatError(f"{self.name}: {problem}. Mend its line, or the header")
        return columns[: len(self.names)]

    def _without_empty_rows(self, columns: list[Any]) -> list[Any]:
        """A quoted empty cell keeps its row: that is how writers mark a row of missing values."""
        empty: Any = True
        if not columns[0].null_count and (first_bytes(columns[0]) - 33 < 94).all():
            return columns  # all begin with a sign of ASCII that is no space
        for column in columns:
            blank = column.is_null() if self.literal else pc.utf8_is_space(column).fill_null(True)
            empty = pc.and_(empty, blank)
            if not empty.true_count:
                return columns
        return [column.filter(pc.invert(empty)) for column in columns]

    def never_quoted(self, words: Collection[str]) -> list[str]:
        """Writers quote a word such as NA where it is text, and does not mean missing."""
        words = set(words) - {""}
        for _, data in self.blocks() if words else ():
            if b'"' in data:
                words = {word for word in words if f'"{word}"'.encode() not in data}
        return sorted(words)
