"""What the text in a CSV column means. Every cell has a say, and doubt is an error."""

from __future__ import annotations

import collections
import functools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np

from ooc.errors import Message, Option
from ooc.storage.tables.columns import pa, pc
from ooc.storage.tables.csv_plain import Plain, first_bytes, plain_numbers, plain_times

MISSING = ["NA", "N/A", "n/a", "NaN", "nan", "-nan", "NAN", "NaT", "NULL", "null", "None", "<NA>"]
MISSING += ["#N/A", "\\N"]
_SPACERS = " '\u00a0\u202f\u2009\u2019"  # between thousands, whatever the decimal mark
_SIGN, _POWER = "[-+\u2212]?", r"(?:[eE][-+]?\d+)?"
_DAY, _CLOCK = r"\d{4}-\d\d-\d\d", r"[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,9})?)?"


def _decimal(mark: str, other: str) -> str:
    # One kind of separator throughout, so that the comma of 15 000,125 is a decimal mark.
    groups = "|".join(rf"(?:[{signs}]\d{{3}})+" for signs in (other, _SPACERS))
    grouped = rf"[1-9]\d{{0,2}}(?:{groups})(?:[{mark}]\d*)?"
    return rf"{_SIGN}(?:(?:\d+[{mark}]\d*|[{mark}]\d+){_POWER}|{grouped})"


# A cell is of the first kind that it matches.
_KINDS = {
    "integer": rf"{_SIGN}(?:0|[1-9]\d*|[1-9]\d{{0,2}}(?:[{_SPACERS}]\d{{3}})+)",
    "code": r"0\d+(?:[.,]\d+)?",
    "1.234": rf"{_SIGN}[1-9]\d{{0,2}}\.\d{{3}}",
    "1,234": rf"{_SIGN}[1-9]\d{{0,2}},\d{{3}}",
    ".": _decimal(".", ","),
    ",": _decimal(",", "."),
    "real": rf"{_SIGN}(?:\d+[eE][-+]?\d+|(?i:inf|infinity))",
    "day": _DAY,
    "time": _DAY + _CLOCK,
    "zoned": rf"{_DAY}{_CLOCK} ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?)",
    "boolean": "(?i:true|false)",
    "sign": "#[A-Z/0]+[!?]|[-?.*_\u2013\u2014]+",  # spreadsheets' errors, and dashes for nothing
    "amount": r"[-+(]?(?:[$€£¥] ?[-+(]?\d[\d.,]*|\d[\d.,]*[ \xa0]?[$€£¥%])\)?",
    "figure": "[^A-Za-z]+",
    "word": "(?s:.*)",
}
_NUMBERS = {"integer", "1.234", "1,234", ".", ",", "real"}
_TIMES = {"day", "time", "zoned"}
_TYPED = re.compile("|".join(_KINDS[kind] for kind in (*_NUMBERS, *_TIMES, "code")), re.ASCII)
_PATTERNS = {kind: re.compile(pattern, re.ASCII) for kind, pattern in _KINDS.items()}
_LETTERED = pa.array(["true", "false", "inf", "infinity"])  # all others that begin so are words
_SAMPLE = 8
_DAYS = ["%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d.%m.%Y", "%Y/%m/%d", "%Y.%m.%d"]
_DAYS += ["%d %b %Y", "%d-%b-%Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%Y-%m-%d"]
_DAYS += ["%d/%m/%y", "%m/%d/%y", "%d-%b-%y"]
_CLOCKS = ("", " %H:%M:%S", " %H:%M", " %H:%M:%S.%f", " %I:%M:%S %p", " %I:%M %p", "T%H:%M:%S")
_WRITTEN_DAY = re.compile(r"\w{1,9}[-/. ]\w{1,9},?[-/. ]\d{1,4}\b", re.ASCII)


def looks_typed(cell: str) -> bool:
    return bool(_TYPED.fullmatch(cell.strip()) or _first_formats(cell.strip()))


def _kind_of(cell: str) -> str:
    return next(kind for kind, pattern in _PATTERNS.items() if pattern.fullmatch(cell))


def _first_formats(cell: str) -> list[str]:
    return [day for day in _DAYS if _parse(cell, day)] if _WRITTEN_DAY.match(cell) else []


def _parse(cell: str, day: str) -> datetime | None:
    """Python's parser, since Arrow's takes 31 February for a day in March."""
    for clock in _clocks(day, cell.count(":"), cell[-1:] in "Mm"):
        try:
            found = datetime.strptime(cell, day + clock)
            return found.astimezone(UTC).replace(tzinfo=None) if found.tzinfo else found
        except ValueError:
            pass
    return None


@functools.cache
def _clocks(day: str, colons: int, half_days: bool) -> list[str]:
    fitting = [c for c in _CLOCKS if c.count(":") == colons and ("%p" in c) == half_days]
    return [""] if re.search("%[HIM]", day) or not fitting else fitting


class Reading(NamedTuple):
    """How a column's cells become values."""

    dtype: np.dtype
    missing: Sequence[str] = ()
    decimal: str = "."
    date_format: str | None = None
    zoned: bool = False
    truths: bool = False  # true and false, as numbers since some are missing

    @property
    def time_type(self) -> Any:
        if (unit := np.datetime_data(self.dtype)[0]) not in ("s", "ms", "us", "ns"):
            return pa.date32() if unit == "D" else pa.timestamp("s")
        return pa.timestamp(unit, "UTC" if self.zoned else None)

    def convert(self, cells: Any) -> Any:
        if self.dtype.kind in "iuf" and self.decimal == "." and not self.missing:
            with suppress(pa.ArrowInvalid):  # most numbers need no tidying
                return cells.cast(pa.from_numpy_dtype(self.dtype))
        trimmed, kind = pc.utf8_trim_whitespace(cells), self.dtype.kind
        absent = pc.is_in(trimmed, pa.array([*self.missing, *[""] * (kind != "U")], pa.string()))
        cells = pc.if_else(absent, None, cells if kind == "U" else trimmed)
        if kind == "U":
            return cells
        if kind == "b" or self.truths:
            return pc.equal(pc.utf8_lower(cells), "true")
        if kind == "M":
            return self._times(cells)
        kind = pa.from_numpy_dtype(self.dtype)
        if self.decimal == ".":
            with suppress(pa.ArrowInvalid):  # thousands separators, or a sign that Arrow lacks
                return cells.cast(kind)
        other = "," if self.decimal == "." else "."
        cells = pc.replace_substring_regex(cells, rf"^\+|[{other}{_SPACERS}]", "")
        return pc.replace_substring(pc.replace_substring(cells, ",", "."), "\u2212", "-").cast(kind)

    def _times(self, cells: Any) -> Any:
        if self.date_format:
            encoded = cells.dictionary_encode()
            times = [_parse(cell, self.date_format) for cell in encoded.dictionary.to_pylist()]
            return pa.array(times, pa.timestamp("us")).take(encoded.indices)
        if getattr(kind := self.time_type, "tz", None):
            cells = pc.replace_substring_regex(
                pc.replace_substring(cells, "UTC", "Z"), " ([Z+-])", r"\1"
            )
        if getattr(kind, "unit", None) == "ns":  # some versions of Arrow wrap around
            for end in filter(None, pc.min_max(cells).as_py().values()):
                if not "1677-09-21" <= end < "2262-04-12":
                    raise pa.ArrowInvalid(f"{end!r} lies beyond the years of nanoseconds")
        return cells.cast(kind)


def advice_on_odd_cells(column: str) -> Message:
    marker = Message("If it means no value, name it in ", Option("missing"))
    return Message(marker, "; or give ", Option("dtypes", {column: str}), " for text")


class Found(NamedTuple):
    """The cells of one kind in a block."""

    kind: str
    cells: int
    example: tuple[int, str]  # its row, and the cell
    telling: list[str]  # among them all that could decide the type


class Survey(NamedTuple):
    """What one block of a column holds."""

    array: Any  # the values, if they are plain. Else the cells, with a dictionary
    nbytes: int  # of the cells
    width: int
    absent: set[str]
    values: Any  # the distinct ones that are not absent; only some, if they are plain
    found: list[Found]


def _by_kind(values: Any) -> Iterator[tuple[str, np.ndarray]]:
    """The positions of the values of each kind that occurs."""
    lettered = pc.is_in(pc.ascii_lower(values), _LETTERED).to_numpy(zero_copy_only=False)
    is_word = ((first_bytes(values) | 32) - ord("a") < 26) & ~lettered
    left = np.flatnonzero(~is_word)
    for kind, pattern in _KINDS.items():
        if kind == "word" or not len(left):
            break
        hit = pc.match_substring_regex(values.take(left), rf"\A(?:{pattern})\z")
        if (hit := hit.to_numpy(zero_copy_only=False)).any():
            yield kind, left[hit]
            left = left[~hit]
    is_word[left] = True
    if is_word.any():
        yield "word", np.flatnonzero(is_word)


def _telling(kind: str, values: Any, positions: np.ndarray) -> list[str]:
    """Long integers, a number with a fraction, and the finest time."""
    if kind not in ("integer", ".", ",", "time", "zoned"):
        return []
    values = values.take(positions)
    if kind in _TIMES:
        digits = pc.binary_length(pc.replace_substring_regex(values, r"^[^.]*\.?(\d*).*", r"\1"))
        return [values[int(digits.to_numpy().argmax())].as_py()]
    broken = pc.match_substring(values, kind)
    long = pc.and_not(pc.greater(pc.binary_length(values), 15), broken)
    return [*values.filter(long).to_pylist(), *values.filter(broken)[:1].to_pylist()]


class Profile:
    """All that the choice of a column's type depends on, gathered a block at a time."""

    def __init__(self, name: str, missing: Collection[str], date_format: str | None) -> None:
        self.name = name
        self._missing = pa.array(["", *missing], pa.string())
        self._hides_missing = any(map(looks_typed, missing))
        self.rows, self.nbytes, self.width, self.absent = 0, 0, 1, set[str]()
        self.counts: collections.Counter[str] = collections.Counter()
        self._examples: dict[str, tuple[int, str]] = {}  # the first row and cell of each kind
        self._low = self._high = self._subsecond = 0
        self._inexact: str | None = None
        self._fractions, self._proven = False, set[str]()
        self._given_format = date_format
        self._formats: list[str] | None = None  # of dates; those that every cell so far fits
        self._clock, self._undated = False, ""

    def survey(self, cells: Any, may_be_plain: bool) -> Survey:
        """Threads may do this for any blocks at once. `add` then takes them in order."""
        return (may_be_plain and self._survey_plain(cells)) or self._survey_each(cells)

    def _survey_plain(self, cells: Any) -> Survey | None:
        """Most columns hold one kind of cell, as a program wrote it, and need no patterns."""
        absent, nbytes = {""} if cells.null_count else set(), cells.nbytes
        first = next((cell for cell in cells[:_SAMPLE].to_pylist() if cell), "")
        if first[:1].isalpha() and first not in self._missing.to_pylist():
            return None
        plain = None if self._hides_missing else self._as_plain(cells)
        if not plain and (marked := pc.is_in(cells, self._missing)).true_count:
            absent.update(cells.filter(marked).unique().to_pylist())
            plain = self._as_plain(pc.if_else(marked, None, cells))
        elif self._hides_missing:
            plain = self._as_plain(cells)
        if not plain:
            return None
        found, (array, width, _) = plain
        return Survey(array, nbytes, width, absent, pa.array(found.telling, pa.string()), [found])

    def _as_plain(self, cells: Any) -> tuple[Found, Plain] | None:
        rows: Any = range(min(len(cells), _SAMPLE))
        if cells.null_count:
            rows = pc.indices_nonzero(cells.is_valid())[:_SAMPLE].to_pylist()
        examples: dict[str, tuple[int, str]] = {}
        for row in rows:
            examples.setdefault(_kind_of(cell := cells[row].as_py()), (row, cell))
        kinds, plain = set(examples), None
        if kinds == {kind := "integer"} and not self._given_format:
            plain = plain_numbers(cells, pa.int64())
        elif len(kinds) == 1 and (kind := min(kinds)) in _TIMES and not self._given_format:
            plain = plain_times(cells, kind)
        # Once a point is proven to be the decimal mark, other numbers have nothing to add.
        if not plain and kinds and kinds <= _NUMBERS and (kind := ".") in {*kinds, *self._proven}:
            plain = plain_numbers(cells, pa.float64())
        if not plain:
            return None
        example = examples.get(kind) or self._examples[kind]
        telling = [example[1], *filter(None, (cells[int(row)].as_py() for row in plain.telling))]
        return Found(kind, len(cells) - cells.null_count, example, telling), plain

    def _survey_each(self, cells: Any) -> Survey:
        coded = cells.dictionary_encode()
        raw, numbers = coded.dictionary, coded.indices.fill_null(len(coded.dictionary)).to_numpy()
        counts, values = np.bincount(numbers, minlength=len(raw)), pc.utf8_trim_whitespace(raw)
        is_absent = pc.is_in(values, self._missing)
        absent = {*values.filter(is_absent).to_pylist(), *[""][: cells.null_count]}
        widths = pc.utf8_length(raw.filter(pc.or_(pc.invert(is_absent), pc.not_equal(raw, values))))
        present = np.flatnonzero(~is_absent.to_numpy(zero_copy_only=False))
        values, found = values.take(present), []
        for kind, hits in _by_kind(values):
            first = int(np.argmax(numbers == present[hits[0]])), values[int(hits[0])].as_py()
            count = int(counts[present[hits]].sum())
            found.append(Found(kind, count, first, _telling(kind, values, hits)))
        return Survey(coded, cells.nbytes, pc.max(widths).as_py() or 0, absent, values, found)

    def add(self, survey: Survey) -> None:
        self.absent |= survey.absent
        self.width, self.nbytes = max(self.width, survey.width), self.nbytes + survey.nbytes
        if len(survey.values) and self._formats != []:
            self._try_dates(survey.values)
        for kind, cells, (row, cell), telling in survey.found:
            self.counts[kind] += cells
            self._examples.setdefault(kind, (self.rows + row + 1, cell))
            for cell in telling:
                self._measure(kind, cell)
        self._proven = {"."} & set(self.counts) if self._fractions else set()
        self.rows += len(survey.array)

    def _measure(self, kind: str, cell: str) -> None:
        if kind in (".", ",") and kind in cell:
            self._fractions = True
        elif kind in ("integer", ".", ","):  # the like of 1,234,567 is whole too
            value = int(re.sub(r"[^-\d]", "", cell.replace("\u2212", "-"))[:300])
            self._low, self._high = min(self._low, value), max(self._high, value)
            self._inexact = self._inexact or (cell if float(value) != value else None)
        elif fraction := re.search(r"\.(\d+)", cell):
            self._subsecond = max(self._subsecond, len(fraction[1]))

    def _try_dates(self, values: Any) -> None:
        if self._formats is None:
            first, given = values[0].as_py(), self._given_format or ""
            told = bool(given and _parse(first, given))
            iso = re.fullmatch("|".join(_KINDS[kind] for kind in _TIMES), first)
            if iso and (not told or given.startswith("%Y-%m-%d")):
                self._formats = []  # Arrow reads these far faster
            else:
                self._formats = [given] if told else _first_formats(first)
        for cell in values.to_pylist() if self._formats else ():
            parsed = {day: time for day in self._formats if (time := _parse(cell, day))}
            self._formats = list(parsed)
            if not parsed:
                self._undated = cell
                return
            time = next(iter(parsed.values()))
            self._clock = self._clock or ":" in cell or time.time() != datetime.min.time()
            self._subsecond = max(self._subsecond, 6 * bool(time.microsecond))

    @property
    def is_typed(self) -> bool:
        kinds = set(self.counts)
        return bool(kinds) and (kinds <= _NUMBERS or kinds <= _TIMES or kinds == {"boolean"})

    @property
    def marks(self) -> set[str]:
        """The decimal marks that this column proves the file to use."""
        return {".", ","} & set(self.counts) if self.is_typed else set()

    def _example(self, kinds: Collection[str]) -> str:
        row, cell = min(self._examples[kind] for kind in kinds if kind in self._examples)
        return f"{cell[:60]!r} (row {row})"

    def reading(
        self,
        dtype: np.dtype | None,
        decimal: str | None,
        likely_decimal: Mapping[str, str],
        text_missing: Collection[str],
    ) -> Reading:
        """Raises ValueError, which names the option that would settle the matter."""
        kinds, absent = set(self.counts), sorted(self.absent)
        wanted = dtype.kind if dtype is not None else ""
        if wanted != "U":
            if wanted in "M" and (self._formats or (kinds and kinds <= _TIMES)):
                found = self._time_reading()._replace(missing=absent)
                return found._replace(dtype=dtype) if dtype and dtype != "M8" else found
            if dtype is not None and wanted == "M" and not kinds:
                return Reading(np.dtype("M8[D]") if dtype == "M8" else dtype, absent)
            if kinds == {"boolean"} and wanted in "bf" and not (absent and wanted == "b"):
                return Reading(dtype or np.dtype(float if absent else bool), absent, truths=True)
            if wanted in "iuf" and kinds <= (_NUMBERS | {"code"} if wanted else _NUMBERS):
                mark = self._decimal_mark(decimal, likely_decimal)
                return Reading(self._number_type(dtype, mark), absent, mark)
            if dtype is not None:
                odd = self._example(kinds - _NUMBERS or kinds) if kinds else "nothing"
                raise ValueError(f"holds {odd}, or a missing value, which is not {dtype}")
            self._refuse_mixture()
        kept = [len(cell) for cell in absent if cell not in text_missing]
        width = max(self.width, *kept, dtype.itemsize // 4 if dtype else 1)
        return Reading(np.dtype(f"U{width}"), [cell for cell in absent if cell in text_missing])

    def _refuse_mixture(self) -> None:
        """Flawed numbers or times must not pass for text, though codes often look like them."""
        kinds = set(self.counts)
        advice = advice_on_odd_cells(self.name)
        if self._undated:
            problem = f"holds dates, but also {self._undated!r}. "
            raise ValueError(Message(problem, advice, ", or a ", Option("date_format")))
        families = (_NUMBERS, _TIMES, {"boolean"})
        family = max(families, key=lambda family: sum(self.counts[kind] for kind in family))
        typed, odd = sum(self.counts[kind] for kind in family), kinds - family
        others = sum(self.counts[kind] for kind in odd - {"sign"})
        if not typed or typed < others or kinds == {"integer", "code"}:
            return
        if others == 1 and min(self._examples[kind][0] for kind in odd) == 1 and typed > 1:
            advice = Message(
                "If that row is part of the header, give skip_rows and names. ", advice
            )
        elif kinds & family <= {"integer", "boolean"} and odd <= {"word", "code"}:
            return
        problem = f"holds {self._example(family)} but also {self._example(odd)}. "
        raise ValueError(Message(problem, advice))

    def surprise(self) -> str | None:
        """Why a column that one would take for numbers is text, if it is."""
        if set(self.counts) == {"amount"}:
            return "its numbers carry a unit"
        if "word" in self.counts and 2 * self.counts["integer"] > self.counts.total():
            return f"it holds {self._example({'word'})} among integers, which missing could name"
        return None

    def _decimal_mark(self, given: str | None, likely: Mapping[str, str]) -> str:
        proven = {".", ","} & set(self.counts)
        if len(proven | {given} - {None}) > 1:
            against = Option("decimal", given) if given else self._example({"."})
            wrong = self._example(proven - {given or "."})
            as_text = Option("dtypes", {self.name: str})
            raise ValueError(Message(f"holds {wrong}, at odds with ", against, ". Give ", as_text))
        if mark := given or next(iter(proven), None):
            return mark
        doubtful = sorted({"1.234", "1,234"} & set(self.counts))
        if unsettled := [kind for kind in doubtful if kind not in likely]:
            problem = f"holds {self._example(unsettled)}, which can be read two ways: give "
            raise ValueError(Message(problem, Option("decimal", "."), ' or ","'))
        return likely[doubtful[0]] if doubtful else "."

    def _number_type(self, dtype: np.dtype | None, mark: str) -> np.dtype:
        real = {"real", f"1{mark}234"} & set(self.counts) or self._fractions
        if dtype is not None:
            if dtype.kind != "f" and (self.absent or real):
                raise ValueError(f"has missing values or decimals, which {dtype} cannot hold")
            return dtype
        if self.counts and not real and not self.absent:
            for whole in (np.int64, np.uint64):
                if np.iinfo(whole).min <= self._low and self._high <= np.iinfo(whole).max:
                    return np.dtype(whole)
        if self._inexact:
            problem = (
                f"needs float64 (for missing values, decimals or size), in which {self._inexact} "
                "would lose digits: give "
            )
            as_text, as_float = (Option("dtypes", {self.name: kind}) for kind in (str, float))
            raise ValueError(Message(problem, as_text, ", or ", as_float, " to accept that"))
        return np.dtype(float)

    def _time_reading(self) -> Reading:
        unit = ("s", "ms", "us", "ns")[-(-self._subsecond // 3)]
        if not self._formats:
            if "zoned" in self.counts and len(self.counts) > 1:
                both = f"{self._example({'zoned'})} and {self._example({'day', 'time'})}"
                raise ValueError(f"holds times with and without a zone, {both}: give dtypes")
            unit = "D" if set(self.counts) == {"day"} else unit
            return Reading(np.dtype(f"M8[{unit}]"), zoned="zoned" in self.counts)
        meanings = {day.replace("%B", "%b") for day in self._formats}  # May is both
        if self._formats != [self._given_format] and (len(meanings) > 1 or "%y" in min(meanings)):
            problem = f"holds dates such as {self._example(self.counts)}, whose order or century is"
            first, others = self._formats[0], [f' or "{day}"' for day in self._formats[1:]]
            advice = Message("give ", Option("date_format", first), *others)
            raise ValueError(Message(problem, " unclear: ", advice))
        dtype, day = np.dtype(f"M8[{unit if self._clock else 'D'}]"), self._formats[0]
        return Reading(dtype, date_format=day, zoned="%z" in day)
