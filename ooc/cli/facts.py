"""What `ooc info` says. It comes from metadata and chunk statistics: no chunk is decoded."""

from __future__ import annotations

import json
import math
from typing import Any

import numpy as np

from ooc.cli.header import header
from ooc.cli.printing import aligned
from ooc.errors import without_secrets
from ooc.meaning.attributes import Meaning
from ooc.options import format_size
from ooc.storage.conventions import Group
from ooc.storage.formats import find_format, list_members, open_contents, open_group, open_store
from ooc.storage.protocols import Source, TableSource

Facts = dict[str, Any]

_CHUNKS_AT_ONCE = 1 << 14
_LONGEST_VALUE = 200
_BRIEF = ("shape", "dtype", "nbytes", "stored_bytes", "min", "max", "nan_count")


def members(path: str, options: dict[str, Any]) -> list[str]:
    """The members of a container, if it has several and so does not open as one of them."""
    names = list_members(path, **options)
    return names if len(names) > 1 else []


def of_store(path: str, member: str | None, options: dict[str, Any]) -> Facts:
    facts: Facts = {"path": without_secrets(path) + f"::{member}" * bool(member)}
    contents = open_contents(path, member, **options)
    if contents is None or len(contents) == 1:
        return facts | _describe(open_store(path, member, **options))
    parts = {name: _describe(store) for name, store in contents.stores.items()}
    parts |= {name: {"unsupported": str(error)} for name, error in contents.refused.items()}
    groups: dict[str, Facts] = {}
    for name in contents.groups:
        outer = [group["dimensions"] for at, group in groups.items() if _lies_in(name, at)]
        groups[name] = _of_group(open_group(path, f"{member or ''}/{name}", **options), outer)
    found = find_format(path, options.get("format"), existing=True)
    return facts | {"format": found.name, "members": parts, "groups": groups}


def _lies_in(path: str, group: str) -> bool:
    return not group or path.startswith(f"{group}/")


def _of_group(group: Group, outer: list[dict[str, int]]) -> Facts:
    """With the dimensions that no group around it has."""
    lengths: dict[str, int] = {}
    for dimensions, shape in group.members.values():
        for name, length in zip(dimensions, shape):
            lengths[name] = max(length, lengths.get(name, 0))
    own = {name: n for name, n in lengths.items() if all(o.get(name) != n for o in outer)}
    return {"dimensions": own, "unlimited": sorted(group.unlimited), "attrs": group.attrs}


def _describe(store: Source | TableSource) -> Facts:
    if isinstance(store, Source):
        own = store.describe()
        own |= {"dimensions": list(dims)} if (dims := Meaning.of(store).dims) else {}
        return {
            "format": own.get("format"), "shape": store.shape, "dtype": str(store.dtype),
            "nbytes": math.prod(store.shape) * store.dtype.itemsize, "chunklen": store.chunklen,
            **own, **_statistics(store), "attrs": dict(Meaning.of(store).attrs),
        }  # fmt: skip
    columns = {name: _describe(column) for name, column in store.columns.items()}
    empty: Facts = {"format": None, "shape": (0,)}
    first = next(iter(columns.values()), empty)
    sizes: Facts = {
        key: sum(column[key] for column in columns.values())
        for key in ("nbytes", "stored_bytes")
        if key in first
    }
    facts: Facts = {"format": first["format"], "shape": first["shape"][:1], **sizes}
    return facts | {"attrs": store.attrs, "columns": columns}


def _statistics(source: Source) -> Facts:
    """The extremes leave out NaN. All is None unless every chunk has a record."""
    unknown = dict.fromkeys(["min", "max", "nan_count"])
    if not source.shape or 0 in source.shape:
        return unknown
    chunks, lows, highs, nans = -(-source.shape[0] // source.chunklen), [], [], 0
    for first in range(0, chunks, _CHUNKS_AT_ONCE):
        recorded = source.statistics(first, min(first + _CHUNKS_AT_ONCE, chunks))
        if recorded is None or not recorded.known.all():
            return unknown
        lows.append(np.fmin.reduce(recorded.low))
        highs.append(np.fmax.reduce(recorded.high))
        nans += int(recorded.nans.sum())
    low, high = np.fmin.reduce(lows), np.fmax.reduce(highs)
    return {"min": low, "max": high, "nan_count": nans}


def _json_value(value: Any) -> Any:
    return value.tolist() if getattr(value, "dtype", np.dtype("O")).kind in "biuf" else str(value)


def as_json(facts: Facts) -> str:
    """Strict JSON, in which NaN and the infinities can only be text."""
    return json.dumps(json.loads(json.dumps(facts, default=_json_value), parse_constant=str))


def _text(key: str, value: Any) -> str:
    if value is None:
        return ""
    text = format_size(value) if key in ("nbytes", "stored_bytes") else str(value)
    return text if len(text) <= _LONGEST_VALUE else text[: _LONGEST_VALUE - 3] + "..."


def as_text(facts: Facts) -> str:
    if "members" in facts:
        return header(facts)
    nested = ("attrs", "columns")
    rows = [[k, _text(k, v)] for k, v in facts.items() if k not in nested and v is not None]
    rows += [[f"attrs.{key}", _text("", value)] for key, value in facts.get("attrs", {}).items()]
    lines = aligned(rows, str.ljust)
    if parts := facts.get("columns"):
        keys = [k for k in _BRIEF if any(p.get(k) is not None for p in parts.values())]
        rows = [[name, *(_text(k, p.get(k)) for k in keys)] for name, p in parts.items()]
        lines += ["", *aligned([["column", *keys], *rows], str.ljust)]
    return "\n".join(lines)
