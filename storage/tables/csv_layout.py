"""Where the table is in a CSV file: its delimiter, its header, and the rows that are not data."""

from __future__ import annotations

import collections
import csv
import itertools
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from ooc.errors import FormatError, Message, Option
from ooc.storage.tables.columns import distinct, pa, pc
from ooc.storage.tables.csv_cells import MISSING, looks_typed
from ooc.storage.tables.csv_rows import Rows
from ooc.warning import warn

DELIMITERS = "\t;|,"  # the rarer in ordinary text, the more it means when every row has it
TOTALS = r"(grand |sub)?totals?\b\W*$|(sum|summe|gesamt|average|mean)\W*$"
NOTE = r"(source|notes?|exported|generated)\b|[#*©]"
_HEAD_LINES = 200
_QUOTED = r'"(?:[^"]|"")+"'
_QUOTED_HEADER = re.compile(rf'{_QUOTED}(?:([^"\r\n\w]){_QUOTED}(?:\1{_QUOTED})*)?\n')


class _Record(NamedTuple):
    end: int  # the number of its last line
    cells: list[str]


def _filled(cells: Sequence[str]) -> int:
    """The number of cells up to the last that holds anything."""
    return max((at + 1 for at, cell in enumerate(cells) if cell.strip()), default=0)


def _records(lines: Sequence[str], delimiter: str) -> list[_Record]:
    """The rows that are not empty, up to one with a cell too long for Python's reader."""
    reader, found = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " "), []
    with suppress(csv.Error):
        for cells in filter(_filled, reader):
            found.append(_Record(reader.line_num, cells))
    return found


def _usual_width(records: Sequence[_Record]) -> tuple[int, float]:
    """The commonest number of cells (of equals, the latest), and the share of rows that have it."""
    counts = collections.Counter(len(record.cells) for record in reversed(records))
    width, count = counts.most_common(1)[0] if counts else (0, 0)
    return width, count / max(len(records), 1)


def find_table(
    rows: Rows,
    delimiter: str | None,
    skip_rows: int | None,
    header: bool | None,
    names: Sequence[str] | None,
) -> None:
    """Settle the fields of `rows` from the first lines."""
    skipped, may_have_titles = skip_rows or 0, skip_rows is None and header is not False
    with rows.lines(skipped) as file:
        lines = list(itertools.islice(file, _HEAD_LINES))
    if (skipped, header, names) == (0, None, None) and _take_literally(rows, lines, delimiter):
        return
    if "".join(lines[:1]).count("\0") > 1:
        raise rows.refuse(1, "this is not text, or needs an encoding such as 'utf-16'")
    if told := re.match(r"sep=(.)\1*\s*$", "".join(lines[:1])):
        delimiter = delimiter or told[1]
    lines = _blank_comments(lines) if may_have_titles else lines
    rows.delimiter = delimiter or _find_delimiter(lines)
    if not (records := _records(lines, rows.delimiter)):
        raise FormatError(f"{rows.name} is empty" + " after skip_rows" * bool(skipped))
    (end, cells), *rest = _drop_titles(rows, records) if may_have_titles else records
    below = [record.cells for record in rest]
    if header is None:
        _check_header(rows, skipped + end, cells, below)
    if len(cells) == 1 and not delimiter and _is_spaced(cells[0], below):
        raise rows.refuse(end, "spaces seem to part the columns: give the delimiter")
    rows.first_line = skipped + (0 if header is False else end)
    rows.padded = _is_padded(lines[end - 1], lines[end:], rows.delimiter)
    if below and all(_filled(row) <= len(cells) < len(row) for row in below):
        rows.spare = len(below[0]) - len(cells)
    if names is None:
        names = [str(at) if header is False else cell.strip() for at, cell in enumerate(cells)]
    elif not _filled(cells) <= len(names) <= len(cells) or len(set(names)) < len(names):
        raise ValueError(f"{rows.name} has {len(cells)} columns: names needs one for each")
    rows.names = distinct([*names, *[""] * (len(cells) - len(names))])


def needs_quotes(text: Any, delimiter: str, decimal: str = ".") -> Any:
    """Quotes also guard other delimiters, spaces at the ends, and words that mean missing."""
    others = "" if decimal == "," else ","
    signs = rf'^[\s\pZ]|[\s\pZ]$|["\r\n\t;|{others}\x{{{ord(delimiter):x}}}]'
    return pc.or_(pc.match_substring_regex(text, signs), pc.is_in(text, pa.array(MISSING)))


def _take_literally(rows: Rows, lines: list[str], delimiter: str | None) -> bool:
    """A header that is all quoted, over rows that have only the quotes they need, is ooc's."""
    text = "".join(lines)
    if not (header := _QUOTED_HEADER.match(text)):
        return False
    delimiter, below = delimiter or header[1] or ",", text[header.end() :]
    quoted = [cell for cell in re.findall(r'"((?:[^"]|"")*+)(?:"|\Z)', below) if cell]
    if not header[1]:  # one column does not show which sign was its delimiter
        quoted = [cell for cell in quoted if cell.isalnum()]
    bare = re.sub(r'"[^"]*(?:"|\Z)', "", below)
    records = _records(lines, delimiter)[: -1 if len(lines) == _HEAD_LINES else None]
    if (
        not delimiter.isascii()
        or needs_quotes(pa.array(quoted, pa.string()), delimiter).false_count
        or _usual_width(records)[1] < 1
        or set(bare) & set("\r\t;|") - {delimiter}
    ):
        return False
    rows.first_line, rows.names = records[0].end, distinct(records[0].cells)
    rows.delimiter, rows.literal = delimiter, True
    return True


def _blank_comments(lines: list[str]) -> list[str]:
    """Leading lines with "#" are comments if a header follows; else the last may be the header."""
    count = next((at for at, line in enumerate(lines) if line.strip()[:1] not in "#"), 0)
    typed = [any(map(looks_typed, re.split(f"[{DELIMITERS}]", line))) for line in lines[count:]]
    return ["\n"] * count + lines[count:] if any(typed) and not typed[0] else lines


def _find_delimiter(lines: Sequence[str]) -> str:
    def fit(delimiter: str) -> float:
        records = _records(lines, delimiter)
        width, share = _usual_width(records)
        return share if width > 1 else 0.001 * bool(records and len(records[0].cells) > 1)

    best = max(DELIMITERS, key=fit)
    return best if fit(best) else ","


def _is_spaced(header: str, below: list[list[str]]) -> bool:
    width, spaced = len(header.split()), [row[0].split() for row in below]
    return (
        width > 1 and bool(spaced) and all(len(r) == width and looks_typed(r[-1]) for r in spaced)
    )


def _is_padded(header: str, lines: list[str], delimiter: str) -> bool:
    bare = "\n".join(re.sub(r'"[^"]*"', '""', line) for line in lines)
    after_marks = set(re.findall(f"{re.escape(delimiter)}(.)", bare))
    return f"{delimiter} " in header and after_marks <= {" ", "\r", '"', delimiter}


def _drop_titles(rows: Rows, records: list[_Record]) -> list[_Record]:
    """Pass over lines above the header where that is beyond doubt, and else ask."""
    cells, usual = [record.cells for record in records], _usual_width(records)[0]
    width = max(_filled(row) for row in cells if len(row) == usual)
    start = next(at for at, row in enumerate(cells) if _filled(row) >= width)
    titles, (header, *below) = cells[:start], cells[start:]
    if all(re.match("#|sep=.$", rows.delimiter.join(row).strip(",;")) for row in titles):
        return records[start:]
    data = any(looks_typed(cell) for row in below for cell in row)
    named = all(cell not in ("", *MISSING) for cell in header[1:width])
    if data and named and not any(map(looks_typed, header)):
        return records[start:]
    if 2 * _filled(titles[0]) > width and len(titles[0]) >= width:  # a header with gaps
        return records
    raise rows.refuse(
        records[0].end,
        f"it has {_filled(titles[0])} cells and the rows have {width}, parted by "
        f"{rows.delimiter!r}. If it is a title, give ", Option("skip_rows", records[start - 1].end),
        "; if it is the header, give ", Option("skip_rows", 0), " or the right delimiter",
    )  # fmt: skip


def _check_header(rows: Rows, line: int, cells: list[str], below: list[list[str]]) -> None:
    typed = [cell.strip() for cell in cells if looks_typed(cell)]
    numbers = [int(cell) for cell in typed if cell.isdecimal()]
    steps = {b - a for a, b in itertools.pairwise(numbers)}
    is_run = len(numbers) == len(typed) and steps == {1}
    if typed and not (is_run and (numbers[0] == 0 or 1800 < numbers[0] < 2200)):  # places or years
        problem = f"{typed[0]!r} looks like a value, not a column's name: give "
        no, yes = Option("header", False), Option("header", True)
        raise rows.refuse(line, problem, no, ", or ", yes, " if this is the header")
    gaps = "" in [cell.strip() for cell in cells[1 : max(map(_filled, below[:1]), default=0)]]
    second = gaps and not any(map(looks_typed, below[0])) and all(below[0][: _filled(cells)])
    if second and any(looks_typed(cell) for row in below[1:] for cell in row):
        problem = Message("the header seems to take two rows: give ", Option("skip_rows", line))
        raise rows.refuse(line, problem, " to use the second, or ", Option("header", True))


def doubt(rows: Rows, problem: str, outcome: str) -> None:
    """An error, unless the file asks to be taken as it stands."""
    if not rows.literal:
        raise FormatError(problem)
    warn(Message(problem, f". Until then, {outcome}"))


def check_repeats(rows: Rows, columns: list[Any]) -> None:
    """Refuse the header of a second file that was joined to the first."""
    if len(rows.names) > 1 and list(rows.names[:2]) != ["0", "1"]:  # a matrix may hold its names
        same: Any = True
        for name, column in zip(rows.names[:8], columns):
            same = pc.and_(same, pc.equal(pc.utf8_trim(column, " \ufeff"), name))
            if not same.true_count:
                return
        doubt(rows, f"{rows.name} repeats its header among the rows: remove it", "it is a row")


def check_last_row(rows: Rows, columns: list[Any]) -> None:
    cells = [(column[-1].as_py() or "").strip() for column in columns]
    label = next(filter(None, cells), "")
    totals = re.match(TOTALS, label, re.I) and any(map(looks_typed, cells))
    note = re.match(NOTE, label, re.I) and _filled(cells) == 1 < len(cells)
    if rows.footer is None and (totals or note):
        problem = f"{rows.name}: the last row, {label!r}, looks like a total or a note: give "
        out, kept = Option("skip_footer", 1), Option("skip_footer", 0)
        advice = Message(out, " to leave it out, or ", kept, " to keep it")
        doubt(rows, Message(problem, advice), "it is kept")
