"""What single rows of a CSV file look like: titles, headers, totals and notes."""

from __future__ import annotations

import collections
import csv
import re
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ooc.storage.tables.csv_cells import looks_typed

DELIMITERS = "\t;|,"  # the rarer in ordinary text, the more it means when every row has it
HEAD_LINES, LONGEST_ROW = 200, 16 << 20
REMARK = re.compile(r"#|sep=.$")
TOTALS = re.compile(r"(grand |sub)?totals?\b\W*$|(sum|summe|gesamt|average|mean)\W*$", re.I)
NOTE = re.compile(r"(source|notes?|exported|generated)\b|[#*©]", re.I)
_QUOTED = r'"(?:[^"]|"")+"'
QUOTED_HEADER = re.compile(rf'{_QUOTED}(?:([^"\r\n\w]){_QUOTED}(?:\1{_QUOTED})*)?\n')
_limiting = threading.Lock()


@contextmanager
def long_cells() -> Iterator[None]:
    """Python's limit on a cell belongs to the whole process, so it is raised only meanwhile."""
    with _limiting:
        limit = csv.field_size_limit(sys.maxsize)
        try:
            yield
        finally:
            csv.field_size_limit(limit)


def filled(row: Sequence[str]) -> int:
    """The number of cells up to the last that holds anything."""
    return max((at + 1 for at, cell in enumerate(row) if cell.strip()), default=0)


@long_cells()
def records_of(lines: Sequence[str], delimiter: str) -> list[tuple[int, list[str]]]:
    """Rows that are not empty, each with the number of lines up to its end."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " ")
    return [(reader.line_num, row) for row in reader if filled(row)]


def blank_comments(lines: list[str]) -> list[str]:
    """Leading lines with "#" are comments if a header follows; else the last may be the header."""
    count = next((at for at, line in enumerate(lines) if line.strip()[:1] not in "#"), 0)
    typed = [any(map(looks_typed, re.split(f"[{DELIMITERS}]", line))) for line in lines[count:]]
    return ["\n"] * count + lines[count:] if any(typed) and not typed[0] else lines


def could_mislead(names: Sequence[str], delimiter: str) -> bool:
    """Whether a reader might take this header for something else, unless all of it is quoted."""
    if list(names) == list(map(str, range(len(names)))) and len(names) > 1:  # a matrix
        return delimiter not in DELIMITERS
    odd = re.compile(rf"[{DELIMITERS}\r\n]|^(?:\W|sep=|Unnamed: )" + r"|\s" * (len(names) == 1))
    return delimiter not in DELIMITERS or any(odd.search(n) or looks_typed(n) for n in names)


def is_label(cell: str) -> bool:
    """Whether a last row that begins so looks like a total or a note."""
    return bool(TOTALS.match(cell.strip()) or NOTE.match(cell.strip()))


def usual_width(records: Sequence[tuple[int, list[str]]]) -> tuple[int, float]:
    """The commonest number of cells (of equals, the latest), and the share of rows that have it."""
    counts = collections.Counter(len(row) for _, row in reversed(records))
    width, count = counts.most_common(1)[0] if counts else (0, 0)
    return width, count / max(len(records), 1)


def distinct(names: Sequence[str], positions: bool) -> list[str]:
    """Names for the nameless and the repeated, as pandas gives them."""
    taken: dict[str, None] = {}
    given = set(names)
    for at, name in enumerate(names):
        stem, count = name or (str(at) if positions else f"Unnamed: {at}"), 0
        name = stem
        while name in taken or (count and name in given):
            count += 1
            name = f"{stem}.{count}"
        taken[name] = None
    return list(taken)
