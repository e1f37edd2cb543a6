"""Whether files continue one another, going by the coordinate along which they are joined."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ooc.functions.joining import concat
from ooc.jobs.streaming import blocks
from ooc.meaning import units
from ooc.meaning.described import Described


class _Span(NamedTuple):
    """Of the values that one part has, missing ones aside."""

    part: int
    low: Any
    high: Any
    size: int
    first: Any
    last: Any
    rises: Any  # somewhere
    falls: Any

    @classmethod
    def of(cls, part: int, values: np.ndarray) -> _Span:
        steps = (values[1:] > values[:-1]).any(), (values[1:] < values[:-1]).any()
        return cls(part, values.min(), values.max(), len(values), values[0], values[-1], *steps)

    def followed_by(self, rest: _Span) -> _Span:
        return _Span(
            self.part, min(self.low, rest.low), max(self.high, rest.high), self.size + rest.size,
            self.first, rest.last, self.rises or rest.rises or rest.first > self.last,
            self.falls or rest.falls or rest.first < self.last,
        )  # fmt: skip


def _spans(parts: Sequence[Described]) -> list[_Span]:
    ends = list(itertools.accumulate(part.shape[0] for part in parts))
    spans: list[_Span] = []
    start = 0
    for (block,) in blocks([concat([part._node for part in parts])]):
        while len(block):
            at = bisect.bisect_right(ends, start)
            values, block = block[: ends[at] - start], block[ends[at] - start :]
            start += len(values)
            if len(values := values[values == values]):
                span = _Span.of(at, values)
                is_begun = spans and spans[-1].part == at
                spans.append(spans.pop().followed_by(span) if is_begun else span)
    return spans


def _are_among(spans: Sequence[_Span], stored: Described) -> np.ndarray:
    """Whether the store has just as many values in each span."""
    lows, highs = np.array([(span.low, span.high) for span in spans]).T
    counts = np.zeros(len(spans), int)
    for (block,) in blocks([stored._node]):
        ordered = np.sort(block)
        counts += ordered.searchsorted(highs, "right") - ordered.searchsorted(lows)
    return counts == [span.size for span in spans]


def check_sequence(parts: Sequence[Described], stored: Described | None = None) -> int:
    """Refuse parts that overlap or are out of order. Gives how many at the start are `stored`.

    Labels have no order: text, or numbers other than times that go up and down within a part.
    """
    everything = [*parts] if stored is None else [stored, *parts]
    attrs, kind = everything[0].attrs, everything[0].dtype.kind
    if len(everything) < 2 or kind not in "iufMm":
        return 0
    spans = _spans(everything)
    rises, falls = any(span.rises for span in spans), any(span.falls for span in spans)
    is_time = kind == "M" or units.is_time(attrs.get("units"))
    if any(span.rises and span.falls for span in spans) and not is_time:
        return 0

    def follows(earlier: _Span, later: _Span) -> bool:
        return bool(later.high < earlier.low if falls and not rises else later.low > earlier.high)

    def check(earlier: _Span, later: _Span) -> None:
        if follows(earlier, later):
            return
        one, other = (
            f"{everything[span.part]._meaning.origin} ({span.first} to {span.last})"
            for span in (earlier, later)
        )
        problem = "are out of order" if follows(later, earlier) else "overlap"
        scale = f", in {attrs['units']}" if "units" in attrs else ""
        raise ValueError(f"{one} and {other} {problem}{scale}")

    old = spans.pop(0) if stored is not None and spans and not spans[0].part else None
    for pair in itertools.pairwise(spans):
        check(*pair)
    if old is None or stored is None:
        return 0
    early = [span for span in spans if not follows(old, span)]
    for span, is_stored in zip(early, _are_among(early, stored)) if early else ():
        if not is_stored or len(early) == len(spans):
            check(old, span)
    return early[-1].part if early else 0
