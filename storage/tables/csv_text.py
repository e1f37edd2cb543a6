"""Values as the lines of a CSV file."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ooc.storage.tables.columns import pa, pc
from ooc.storage.tables.csv_layout import DELIMITERS, NOTE, TOTALS, needs_quotes

# A spreadsheet runs what begins with one of these signs, unless it is a number or the signs alone.
_FORMULA = r"^(?:\s*[-+=@]|[\t\r])"
_HARMLESS = r"^\s*(?:[-+]*|[-+][\d.,]+(?:[eE][-+]?\d+)?%?)\s*$"
# What a reader might take for a value, a title, a footer, or the parts of other columns.
_VALUE = r"[^\pL]|true|false|inf|\w+ \d+,? \d"
_MISLEADING = rf"(?i)^(?:{_VALUE}|sep=|Unnamed: |{TOTALS}|{NOTE})|[\t;|\r\n]|[\s\pZ]$"


def misleads(name: str, cells: Any) -> bool:
    """Whether the header must be quoted, which makes ooc take the file as it stands."""
    return (
        pc.or_(pc.match_substring_regex(cells, _MISLEADING), pc.equal(cells, name)).true_count > 0
    )


def names_mislead(names: Sequence[str], delimiter: str) -> bool:
    is_matrix = len(names) > 1 and list(names) == list(map(str, range(len(names))))
    splits = any("," in name for name in names) or (len(names) == 1 and " " in names[0])
    return (
        delimiter not in DELIMITERS or splits or (not is_matrix and misleads("", pa.array(names)))
    )


def formulas(text: Any) -> Any:
    """Which cells a spreadsheet would run."""
    found = pc.match_substring_regex(text, _FORMULA)
    if not pc.any(found).as_py():
        return found
    return pc.and_not(found, pc.match_substring_regex(text, _HARMLESS))


class Dialect(NamedTuple):
    delimiter: str
    decimal: str
    escapes: bool  # whether formulas get the apostrophe that marks text in a spreadsheet

    def header(self, names: Sequence[str], quoted: bool) -> str:
        text = self._escaped(pa.array(names, pa.string()))
        cells = _in_quotes(text) if quoted else self._quoted(text, ".")
        return self.delimiter.join(cells.to_pylist()) + "\n"

    def lines(self, columns: Sequence[Any]) -> str:
        decimal = self.decimal if len(columns) > 1 else "."  # a lone 1,5 would look like two cells
        cells = (self._quoted(self.text(column), decimal) for column in columns)
        lines = pc.binary_join_element_wise(*cells, self.delimiter)
        empty = self.delimiter * (len(columns) - 1)  # readers would pass over it as a blank line
        lines = pc.if_else(pc.equal(lines, empty), '""' + empty, lines)
        return "\n".join([*lines.to_pylist(), ""])

    def text(self, array: Any) -> Any:
        if array.type in (pa.string(), pa.binary()):
            return self._escaped(array.cast("string"))
        if getattr(array.type, "tz", None):
            return _with_offsets(array)
        if not pa.types.is_floating(array.type):
            text = array.cast("string").fill_null("")
            if pc.starts_with(text, "<").true_count:  # Arrow's complaint, in place of the time
                raise pa.ArrowInvalid("a time lies over 32,000 years away")
            return text
        text = array.cast("float32" if array.type.bit_width == 16 else array.type).cast("string")
        text = pc.replace_substring_regex(text, r"^(-?\d+)$", r"\1.0")  # so that it stays float
        if self.delimiter == ";" or self.decimal == ",":  # 1.234 could be taken for 1234
            text = pc.replace_substring_regex(text, r"\.\d{3}$", r"\00")
        return pc.if_else(pc.is_nan(array), "", pc.replace_substring(text, ".", self.decimal))

    def _escaped(self, text: Any) -> Any:
        if not self.escapes:
            return text
        return pc.if_else(formulas(text), pc.binary_join_element_wise("'", text, ""), text)

    def _quoted(self, text: Any, decimal: str) -> Any:
        risky = needs_quotes(text, self.delimiter, decimal)
        return pc.if_else(risky, _in_quotes(text), text) if pc.any(risky).as_py() else text


def _with_offsets(times: Any) -> Any:
    """In local time, or in UTC where the offset has seconds, for which ISO 8601 has no place."""
    universal = times.cast(pa.timestamp(times.type.unit))
    if pc.starts_with(text := universal.cast("string"), "<").true_count:
        raise pa.ArrowInvalid("a time lies over 32,000 years away")
    is_whole = pc.equal(pc.second(pc.local_timestamp(times)), pc.second(universal))
    local = pc.replace_substring_regex(times.cast("string"), r"([-+]\d\d)(\d\d)$", r"\1:\2")
    return pc.if_else(is_whole, local, pc.binary_join_element_wise(text, "Z", "")).fill_null("")


def _in_quotes(text: Any) -> Any:
    return pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
