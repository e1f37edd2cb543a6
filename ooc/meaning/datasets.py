"""All the members of many files as those of one, joined along their record dimension."""

from __future__ import annotations

import functools
import posixpath
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ooc.errors import FormatError, Message, Option, suggestion
from ooc.functions.joining import concat
from ooc.graph.kinds import leaf, source_in
from ooc.meaning import times
from ooc.meaning.agreeing import conformed, differences, of_one_type
from ooc.meaning.attributes import Meaning, unapplied
from ooc.meaning.decoding import unpacked
from ooc.meaning.described import Described
from ooc.meaning.sequence import check_sequence
from ooc.storage.containers import Tiling
from ooc.storage.conventions import VALID
from ooc.storage.protocols import Contents, Source
from ooc.warning import warn

Members = dict[str, Described]
Parts = dict[str, Sequence[Described]]  # of each member, one for each file

_KEPT_BYTES = 64 << 10  # of a member that every other file's is compared with
_TINY_BYTES = 1 << 10  # such values take less room than the description of where they are
_PART_BYTES, _STORE_BYTES, _ATTRIBUTE_BYTES = 2 << 10, 7 << 10, 256  # as measured
_UNCOUNTED_BYTES = 1 << 20
_NO_ATTRS: dict[str, Any] = {}
_REFERRING = ("coordinates", "bounds", "climatology", "grid_mapping")
_LEAVE_OUT = Message(". Leave it out with ", Option("members"))


def arrays_in(contents: Contents) -> Members:
    """Those that can be read. Bounds have the units of their times."""
    members = {}
    for name, store in contents.stores.items():
        if isinstance(store, Source):
            meaning = Meaning.of(store)
            dims = tuple(store.dimensions() or meaning.dims)
            members[name] = Described(leaf(store), meaning._replace(dims=dims))
    for name, bounds in _bounded(members).items():
        members[bounds] = times.inheriting(members[bounds], members[name])
    return members


def _beside(name: str, other: str, known: Collection[str]) -> str | None:
    """The member that one calls `other`: in its own group, or in the nearest around that."""
    while name:
        name = posixpath.dirname(name)
        if (found := posixpath.normpath(posixpath.join(name, other)).lstrip("/")) in known:
            return found
    return None


def _bounded(members: Members) -> dict[str, str]:
    named = {name: bounds for name, a in members.items() if (bounds := times.bounds_of(a))}
    return {name: at for name, bounds in named.items() if (at := _beside(name, bounds, members))}


def chosen(path: str, contents: Contents, asked: Sequence[str] | None) -> list[str]:
    """The members and the groups that are asked for, with the coordinates that they refer to."""
    arrays, known = arrays_in(contents), [*contents.stores, *contents.refused]
    if asked is None:
        return known
    todo, found = [], set()
    for name in (name.strip("/") for name in asked):
        if name not in known and name not in contents.groups:
            hint = suggestion(name, known) or f": it has {', '.join(known)}"
            raise KeyError(f"{path} has no member {name!r}{hint}")
        todo += [member for member in known if f"{member}/".startswith(f"{name}/".lstrip("/"))]
    while todo:
        found.add(name := todo.pop())
        meaning = arrays[name]._meaning if name in arrays else Meaning()
        words = " ".join(str(meaning.attrs.get(key, "")) for key in _REFERRING).replace(":", " ")
        near = [_beside(name, word, known) for word in (*meaning.dims, *words.split()) if word]
        todo += set(filter(None, near)) - found
    return [name for name in known if name in found]


def copyable(path: str, contents: Contents, names: Sequence[str]) -> Members:
    arrays = arrays_in(contents)
    for name in names:
        if name in contents.refused:
            raise FormatError(Message(contents.refused[name], _LEAVE_OUT))
        if name not in arrays:
            problem = f"{path}::{name} is a table, which is converted on its own"
            raise FormatError(Message(problem, _LEAVE_OUT))
    return {name: arrays[name] for name in names}


def record_dimension(
    path: str, members: Members, unlimited: Collection[str], dim: str | None
) -> str:
    known = [*dict.fromkeys(filter(None, (d for a in members.values() for d in a._meaning.dims)))]
    growing = [name for name in known if name in unlimited]
    if (wanted := dim or (growing[0] if len(growing) == 1 else "time")) in known:
        return wanted
    problem = f"{path} has no dimension {wanted!r} to be joined along"
    if not known:
        raise ValueError(f"{problem}, as its axes have no names: convert one member at a time")
    raise ValueError(Message(f"{problem}: choose from {', '.join(known)} with ", Option("dim")))


def _pieces(array: Described, grid: tuple[int, ...]) -> Iterator[np.ndarray]:
    """Straight from the store: planning a job for each file would take longer than this."""
    source: Any = source_in(array._node)
    shape = array.shape or (1,)
    tiling = Tiling(tuple(side or 1 for side in grid) or (1,), shape, 8)
    for box, _ in tiling.cut((0,) * len(shape), shape):
        piece = np.empty([cut.stop - cut.start for cut in box], array.dtype)
        source.read_box(tuple(cut.start for cut in box), piece)
        yield piece


def _equal(ours: np.ndarray, theirs: np.ndarray) -> bool:
    if ours.dtype == theirs.dtype and ours.tobytes() == theirs.tobytes():
        return True
    return bool(((ours == theirs) | ((ours != ours) & (theirs != theirs))).all())


class Series:
    """Takes the files one by one, and keeps only the members that run along `dim`."""

    def __init__(self, path: str, first: Members, dim: str | None) -> None:
        self._path, self._first, self._dim = path, first, dim
        self._parts: dict[str, list[Described]] = {
            name: [array] for name, array in first.items() if dim and dim in array._meaning.dims
        }
        self._kept: Callable[[str], list[np.ndarray]] = functools.cache(self._values)
        self._nbytes = 0

    @property
    def nbytes(self) -> int:
        """The memory that the parts take, beyond the little that any job has for its objects."""
        return max(0, self._nbytes - _UNCOUNTED_BYTES)

    def _grid(self, name: str) -> tuple[int, ...]:
        return source_in(self._first[name]._node).chunk_shape  # type: ignore[union-attr]

    def _values(self, name: str) -> list[np.ndarray]:
        return list(_pieces(self._first[name], self._grid(name)))

    def _check_same(self, name: str, other: Described) -> None:
        first, grid = self._first[name], self._grid(name)
        for difference in differences(first, other):
            if difference.key not in VALID:
                raise ValueError(difference.message)
        ours = self._kept(name) if first._node.nbytes <= _KEPT_BYTES else _pieces(first, grid)
        if first.shape != other.shape or not all(map(_equal, ours, _pieces(other, grid))):
            problem = f"{first._meaning.origin} and {other._meaning.origin} disagree, and "
            problem += f"{name!r} does not run along {self._dim!r}"
            is_coordinate = first._meaning.dims == (posixpath.basename(name),)
            raise ValueError(problem if is_coordinate else Message(problem, _LEAVE_OUT))

    def add(self, path: str, contents: Contents) -> None:
        for name in sorted({*contents.stores, *contents.refused} ^ self._first.keys()):
            has, lacks = (self._path, path) if name in self._first else (path, self._path)
            raise ValueError(Message(f"{has} has {name!r}, and {lacks} has not", _LEAVE_OUT))
        for name, array in copyable(path, contents, list(self._first)).items():
            if name in self._parts:
                self._parts[name].append(part := _lightened(array, self._first[name]))
                self._nbytes += _weight(part, self._first[name])
            else:
                self._check_same(name, array)

    def _check_extends(self, path: str, stored: Members) -> None:
        for name in [name for name in self._first if name not in stored]:
            raise ValueError(Message(f"{self._path} has {name!r}, and {path} has not", _LEAVE_OUT))
        for name, old in stored.items():
            dims, new = old._meaning.dims, self._first.get(name)
            if name in self._parts and dims[:1] != (self._dim,):
                raise ValueError(f"{path}::{name} cannot grow: {self._dim} is not its first axis")
            if name not in self._parts and self._dim in dims:
                raise ValueError(f"{path}::{name} must grow too, and {self._path} has none of it")
            # What was unpacked on its way into the store is no longer like its source.
            if new and name not in self._parts and (_packing(old) or not _packing(new)):
                self._check_same(name, old)

    def _coordinates(self) -> list[str]:
        """Those that put the files in order. Beside its times, NEMO has a counter that is all 0."""
        along = {n: self._first[n].attrs for n in self._parts if self._first[n].ndim == 1}
        dates = [name for name, attrs in along.items() if attrs.get("standard_name") == "time"]
        own = [name for name in along if posixpath.basename(name) == self._dim]
        return [name if "units" in along[name] or not dates else dates[0] for name in own]

    def joined(self, decode: bool, target: str, stored: Members | None) -> Members:
        """Every member. For a `target` that has `stored` members, only what it is to gain."""
        if stored is not None:
            self._check_extends(target, stored)
        old = stored or {}
        parts: Parts = dict(self._parts)
        families = {name: [name] for name in parts}
        for name, bounds in _bounded({name: self._first[name] for name in parts}).items():
            if name in families and bounds != name:
                families[name] += families.pop(bounds, [])
        for names in families.values():
            leads = [old[name] for name in names] if old else []
            parts |= zip(names, times.on_one_axis([parts[name] for name in names], leads))

        def agreed(name: str, skipped: int = 0) -> list[Described]:
            return _agreed(parts[name][skipped:], old.get(name), str(self._dim), decode)

        coordinates = self._coordinates()
        held = min((check_sequence(agreed(n), old.get(n)) for n in coordinates), default=0)
        if held:
            name = coordinates[0]
            ends = dict.fromkeys(parts[name][at]._meaning.origin for at in (0, held - 1))
            warn(f"{target} has {' to '.join(ends)} already: only later files are appended")
        members = {} if old else {n: unpacked(a) if decode else a for n, a in self._first.items()}
        for name in parts:
            arrays = agreed(name, held)
            meaning = arrays[0]._meaning
            node = concat([array._node for array in arrays], meaning.dims.index(self._dim))
            members[name] = Described(node, meaning)
        for name in _bounded(self._first).values():
            if name in members:
                own = source_in(self._first[name]._node).attrs  # type: ignore[union-attr]
                meaning = members[name]._meaning.without(*{"units", "calendar"} - own.keys())
                members[name] = Described(members[name]._node, meaning)
        return members


def _lightened(array: Described, first: Described) -> Described:
    """Of thousands of parts, each would hold its own attributes and a description of its store."""
    node, meaning, ours = array._node, array._meaning, first._meaning
    source: Any = source_in(node)
    source.attrs = source.attr_types = _NO_ATTRS
    if 0 < node.nbytes <= _TINY_BYTES:
        source.read_box((0,) * node.ndim, values := np.empty(node.shape, node.dtype))
        node = leaf(values)
    if meaning.is_like(ours):
        return Described(node, ours._replace(origin=meaning.origin))
    return Described(node, meaning)


def _weight(part: Described, first: Described) -> int:
    """In bytes, with the nodes that join it to the others."""
    nbytes = _PART_BYTES + 2 * len(part._meaning.origin)
    nbytes += _STORE_BYTES if source_in(part._node) else part._node.nbytes
    if (attrs := part._meaning.attrs) is not first._meaning.attrs:
        nbytes += _PART_BYTES + len(attrs) * _ATTRIBUTE_BYTES + 2 * len(repr(attrs))
    return nbytes


def _packing(array: Described) -> str:
    attrs: Mapping[str, Any] = array._meaning.attrs
    said = [(key, attrs[key]) for key in unapplied(attrs)] if array.dtype.kind in "iuf" else []
    return repr((array.dtype.name, said)) if said else ""


def _agreed(
    parts: Sequence[Described], stored: Described | None, dim: str, decode: bool
) -> list[Described]:
    """In the terms of the store or of the first, and of one type."""
    if decode or (stored is None and len(set(map(_packing, parts))) > 1):
        parts = list(map(unpacked, parts))
    elif stored is not None and stored.dtype.kind == "f" and not _packing(stored):
        parts = [unpacked(part) if _packing(part) else part for part in parts]
    lead, ranges, arrays = stored or parts[0], dict[str, str](), []
    dims = lead._meaning.dims
    for part in parts:
        found = list(differences(lead, part))
        for difference in found:
            if difference.key in VALID:
                ranges.setdefault(difference.key, difference.message)
            elif difference.kind != "convertible":
                raise ValueError(difference.message)
        array = conformed(lead, part, [d for d in found if d.key not in VALID])
        sides = [[n for d, n in zip(dims, a.shape) if d != dim] for a in (lead, array)]
        if sorted(map(str, dims)) != sorted(map(str, part._meaning.dims)) or sides[0] != sides[1]:
            one, other = (
                f"{a._meaning.origin} has shape {dict(zip(a._meaning.dims, a.shape)) or a.shape}"
                for a in (lead, part)
            )
            raise ValueError(f"{one} and {other}, so they cannot be joined along {dim!r}")
        arrays.append(array)
    for message in ranges.values():
        warn(message)
    meaning, names = lead._meaning.without(*ranges), [part._meaning.origin for part in parts]
    nodes = of_one_type(list(zip(names, arrays)))
    return [Described(node, meaning._replace(origin=name)) for name, node in zip(names, nodes)]
