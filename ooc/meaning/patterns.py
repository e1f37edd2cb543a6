"""The stores that a pattern matches, and their arrays as one."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from ooc.errors import Error, Message, Option
from ooc.functions import joining
from ooc.functions.handles import Columns
from ooc.graph.kinds import leaf, source_in
from ooc.jobs.evaluation import value_of
from ooc.meaning import times
from ooc.meaning.agreeing import conformed, differences, merged, of_one_type, unextended
from ooc.meaning.attributes import PACKING
from ooc.meaning.decoding import decoded
from ooc.meaning.described import Described, stored
from ooc.storage.formats import open_store
from ooc.storage.protocols import BoxSource, Source, TableSource
from ooc.storage.stacking import StackedSource
from ooc.storage.tables.partitions import natural
from ooc.warning import warn

_HORIZONTAL = {"lat", "latitude", "lon", "longitude", "rlat", "rlon", "x", "y", "south_north"}
_SAID = {*PACKING, "units", "calendar"}


def matches(path: str) -> list[str]:
    if "://" in path or not re.search(r"[*?[]", path) or os.path.exists(path):
        return [path]
    return sorted(sorted(set(glob.glob(path, recursive=True))), key=natural) or [path]


def join(
    stores: Mapping[str, Source | TableSource],
    decode: bool,
    stack: bool = False,
    strict: bool = False,
    decode_times: bool = False,
) -> Any:
    """The stores, by path, as one Array or Table."""
    parts = {path: stored(store) for path, store in stores.items()}
    first = next(iter(parts))
    names = getattr(parts[first], "names", ())
    for path, part in parts.items():
        if odd := set(getattr(part, "names", ())) ^ set(names):
            raise ValueError(f"{first} and {path} do not have the same columns: see {min(odd)!r}")

    def joined(arrays: Mapping[str, Described]) -> Described:
        if decode_times:
            arrays = {name: times.as_datetimes(array) for name, array in arrays.items()}
        return _joined(arrays, decode, stack, strict)

    if isinstance(parts[first], Described):
        if (decode_times or len(parts) > 1) and _as_bounds(first, parts[first]) is not parts[first]:
            parts = {path: _as_bounds(path, part) for path, part in parts.items()}
        if len(parts) > 1 and not stack:
            _check_continued(parts)
        return joined(parts)
    columns = {
        name: joined({f"{path}::{name}": t[name] for path, t in parts.items()}) for name in names
    }
    return Columns(columns, parts[first].attrs)


def _as_bounds(path: str, array: Described) -> Described:
    """With the units of the times whose bounds it holds, if it does."""
    meaning, member = array._meaning, array._meaning.origin.removeprefix(path).lstrip(":/")
    if array.shape[1:] != (2,) or "units" in meaning.attrs or not any(meaning.dims[:1]):
        return array
    group, _, name = member.rpartition("/")
    with suppress(KeyError, Error, OSError):
        coordinate = stored(open_store(path, f"{group}/{meaning.dims[0]}"))
        if isinstance(coordinate, Described) and times.bounds_of(coordinate) == name:
            return times.inheriting(array, coordinate)
    return array


def _check_continued(parts: Mapping[str, Described]) -> None:
    """Files that each hold one map have no axis of time to be joined along. Tiles do continue."""
    (path, first), (other, _), *_ = parts.items()
    dimension = next(iter(first._meaning.dims), None) or ""
    if first.ndim < 2 or dimension.lower() not in _HORIZONTAL:
        return
    problem = f"the matches would be joined along {dimension!r}"
    remedy = Message(": if each is one map, give ", Option("stack", True), " for a new axis")
    try:
        ours, theirs = (value_of(stored(open_store(at, dimension))._node) for at in (path, other))
    except (KeyError, Error):
        warn(Message(problem, remedy))
        return
    if np.array_equal(ours, theirs):
        problem += f", though {path} and {other} cover the same range"
        raise ValueError(Message(problem, remedy))


def _as_row(part: Described) -> Described | None:
    """A stored map or plane, under a new axis."""
    source, meaning = source_in(part._node), part._meaning
    if not (isinstance(source, BoxSource) and part.shape == source.shape and part.ndim > 1):
        return None
    dims = (None, *meaning.dims) if meaning.dims else ()
    return Described(leaf(StackedSource(source)), meaning.of_part(dims))


def _joined(parts: Mapping[str, Described], decode: bool, stack: bool, strict: bool) -> Described:
    """Along axis 0, or a new one. With `strict`, any difference of meaning is refused."""
    if stack and all(rows := [_as_row(part) for part in parts.values()]):
        parts, stack = dict(zip(parts, filter(None, rows))), False
    if not stack:  # a CSV with no rows has no types to speak of
        parts = {name: a for name, a in parts.items() if a.shape[:1] != (0,)} or parts
    arrays = [decoded(part) if decode else part for part in parts.values()]
    meaning = merged([array._meaning for array in arrays])
    first, *others = (a._meaning_as(a._meaning._replace(origin=n)) for n, a in zip(parts, arrays))
    if not others and not stack:
        return first if strict else arrays[0]
    arrays = [Described(first._node)]
    for other in others:
        found = list(differences(first, other))
        if strict and found:
            raise ValueError(found[0].message)
        # The stores are unharmed, and a program may go on to treat each one's values on its own.
        found = [
            d._replace(kind="doubtful") if d.kind == "wrong" and d.key in _SAID else d
            for d in found
        ]
        arrays.append(conformed(first, other, found))
        disputed = {d.key for d in found if d.kind == "doubtful"}
        meaning = meaning.without(*disputed, *(_SAID if disputed & _SAID else ()))
    nodes = of_one_type(list(zip(parts, arrays)))
    result = joining.stack(nodes) if stack else joining.concat(nodes)
    meaning = meaning if stack else unextended(meaning, first, result)
    return Described(result, meaning.of_part((None,) * stack + meaning.dims))
