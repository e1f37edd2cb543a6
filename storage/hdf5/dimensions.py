"""netCDF's dimensions, which are HDF5's dimension scales."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ooc.storage import conventions
from ooc.storage.conventions import Member
from ooc.storage.hdf5.encoding import h5py

_NO_VALUES = "This is a netCDF dimension but not a netCDF variable."
_OURS = " (ooc)"  # ends the NAME of a scale that ooc made, and so may make again
_MOST_CHUNKS = 1 << 20  # that can be appended to a coordinate of a fixed dimension
# HDF5 marks its scales with these, so a user's own attributes give way on a labelled dataset.
SET_ASIDE = {"CLASS": "ooc_CLASS", "NAME": "ooc_NAME"}
_ID, _IDS = "_Netcdf4Dimid", "_Netcdf4Coordinates"


def is_scale(node: Any) -> bool:
    """By the attribute, since HDF5's own test aborts the process if that is damaged."""
    has_class = isinstance(node, h5py.Dataset) and "CLASS" in node.attrs
    return has_class and "DIMENSION_SCALE" in str(node.attrs["CLASS"])


def _title(dataset: Any) -> str:
    title = dataset.attrs.get("NAME", b"") if is_scale(dataset) else b""
    return title.decode(errors="replace") if isinstance(title, bytes) else str(title)


def is_placeholder(dataset: Any) -> bool:
    """A dimension without a coordinate is a dataset without values."""
    return _title(dataset).startswith(_NO_VALUES)


def is_foreign(scale: Any) -> bool:
    return is_scale(scale) and not _title(scale).endswith(_OURS)


def datasets(group: Any) -> dict[str, Any]:
    return {name: node for name in group if isinstance(node := group.get(name), h5py.Dataset)}


def _visible(group: Any) -> dict[str, Any]:
    """Other programs' scales that a variable of this group can use. ooc's serve one group."""
    outer = {} if group.name == "/" else _visible(group.parent)
    return outer | {name: node for name, node in datasets(group).items() if is_foreign(node)}


def scales(dataset: Any) -> list[Any]:
    """One for each axis, or None."""
    if is_scale(dataset):  # nothing can be attached to a scale, so netCDF lists numbers
        ids = dataset.attrs.get(_IDS, [None] * dataset.ndim)[1:]
        others = _visible(dataset.parent).values() if len(ids) else ()
        by_id = {int(scale.attrs.get(_ID, -1)): scale for scale in others}
        return [dataset, *(by_id.get(number) for number in ids)][: dataset.ndim]
    # A dataset that was copied from another file refers to dimensions that are not there.
    with suppress(RuntimeError, KeyError, ValueError):
        listed = dataset.attrs.get("DIMENSION_LIST", ())
        found = [dataset.file[references[0]] if len(references) else None for references in listed]
        if len(found) == dataset.ndim:
            return [scale if is_scale(scale) else None for scale in found]
    return [None] * dataset.ndim


def names(dataset: Any) -> list[str]:
    """Empty unless every axis has one."""
    return names_of(scales(dataset))


def names_of(found: Sequence[Any]) -> list[str]:
    paths = [None if scale is None else scale.name for scale in found]
    return [path.rpartition("/")[2] for path in paths] if all(paths) else []  # type: ignore[union-attr]


def _users(scale: Any) -> Iterator[tuple[Any, int]]:
    for reference, axis in scale.attrs.get("REFERENCE_LIST", ()):
        with suppress(KeyError, ValueError):  # it was deleted without being detached
            yield scale.file[reference], axis


def length(scale: Any) -> int:
    """An unlimited dimension is as long as its longest variable."""
    users = _users(scale) if scale.maxshape[0] is None else ()
    return int(max([scale.shape[0], *(dataset.shape[axis] for dataset, axis in users)]))


def detach(dataset: Any) -> None:
    """Before deleting it, as its scales would keep dangling references."""
    for axis in () if is_scale(dataset) else dataset.dims:
        with suppress(RuntimeError, KeyError):
            for scale in axis.values():
                axis.detach_scale(scale)
    dataset.attrs.pop(_IDS, None)


class Labels:
    """The dimensions of a group during one write.

    Scales that ooc made are taken apart first, and made again as the new lengths require.
    """

    def __init__(self, group: Any, netcdf: bool, unlimited: Collection[str]) -> None:
        self._group, self._netcdf, members = group, netcdf, datasets(group)
        ours = {name: s for name, s in members.items() if is_scale(s) and not is_foreign(s)}
        self.names = {name: names(d) for name, d in members.items() if not is_placeholder(d)}
        self._loose = set(ours)
        self.unlimited = {*unlimited, *(n for n, s in ours.items() if s.maxshape[0] is None)}
        for name, scale in list(ours.items()):
            if any(user.parent != group for user, _ in _users(scale)):  # another program's doing
                scale.attrs["NAME"] = np.bytes_(_title(scale).removesuffix(_OURS).encode())
                self._loose.remove(name)
                continue
            for user, axis in list(_users(scale)):
                user.dims[axis].detach_scale(scale)
                self._loose.add(user.name.rpartition("/")[2])
            if is_placeholder(scale):
                del group[name]
            else:
                for key in ("CLASS", "NAME", "REFERENCE_LIST", _ID):
                    scale.attrs.pop(key, None)

    def limits(
        self, name: str, given: Any, shape: tuple[int, ...], rows: int
    ) -> tuple[int | None, ...]:
        """How far each axis of a new member may grow, if its chunks have so many `rows`.

        Rows can always be appended. But netCDF takes a coordinate with no limit for an unlimited
        dimension, so any other gets one that is far away.
        """
        dims = given or [None] * len(shape)
        limits = [None if dim in self.unlimited else size for dim, size in zip(dims, shape)]
        if self._netcdf and dims in ([name], [None]) and name not in self.unlimited:
            return (shape[0] + _MOST_CHUNKS * rows,)
        return (None, *limits[1:])[: len(shape)]

    def apply(self, written: Mapping[str, Any]) -> None:
        """Give the members that were written these names, as far as the others' lengths allow."""
        group, netcdf = self._group, self._netcdf
        found, fixed = datasets(group), _visible(group)
        # Beside named dimensions, netCDF would guess those of an unnamed axis by its length.
        if netcdf or fixed or any(written.values()) or any(self.names.values()):
            known = {conventions.wanted(name) for each in self.names.values() for name in each}
            known.update(*(given or () for given in written.values()))
            for name, node in found.items():
                old = self.names.get(name, [])
                is_bare = netcdf and node.shape and not (old or any(scales(node)))
                is_bare = is_bare and "CLASS" not in node.attrs  # an image or a table of HDF5's
                is_awaited = old == [f"{name}_dim0"] and name in known and name in self._loose
                if name in written or is_bare or is_awaited:
                    others = [name] if node.ndim == 1 and name in known else old
                    others = others if len(others) == node.ndim else []
                    self.names[name] = conventions.named(written.get(name), others, name, node.ndim)
                    self._loose.update({name} - {n for n in fixed if is_scale(found.get(n))})
        members = {name: Member([name], (length(scale),)) for name, scale in fixed.items()}
        members |= {
            name: Member(self.names.get(name, []), node.shape or ())
            for name, node in found.items()
            if name not in fixed or not is_scale(node)
        }
        members |= {name: Member([], ()) for name in group if name not in members}
        final = {name: self.names[name] for name in self._loose if name in self.names}
        for name in [name for name in written if name in found]:
            changed = conventions.settle(members, name, exclusive=True)
            members |= {n: members[n]._replace(dimensions=new) for n, new in changed.items()}
            final |= changed
        order = [name for name in found if final.get(name) and not is_foreign(found[name])]
        self._attach({name: final[name] for name in order}, fixed)

    def _attach(self, final: dict[str, list[str]], fixed: dict[str, Any]) -> None:
        group, number = self._group, _free_id(self._group.file)
        made = {name: group[name] for name, new in final.items() if new == [name]}
        for name, new in final.items():
            for dimension, size in zip(new, group[name].shape):
                if dimension not in made and dimension not in fixed:
                    most = (None,) if conventions.wanted(dimension) in self.unlimited else None
                    made[dimension] = group.create_dataset(dimension, (size,), ">f4", maxshape=most)
            detach(group[name])
            attrs = group[name].attrs
            for key in filter(attrs.__contains__, SET_ASIDE):
                attrs[SET_ASIDE[key]] = attrs.pop(key)
        for at, (dimension, scale) in enumerate(made.items(), number):
            title = dimension if dimension in final else f"{_NO_VALUES}{len(scale):10}"
            scale.make_scale(title + _OURS)
            scale.attrs[_ID] = np.int32(at)
        for name, new in final.items():
            for axis, dimension in zip(() if name in made else group[name].dims, new):
                axis.attach_scale((fixed | made)[dimension])


def _free_id(file: Any) -> int:
    """netCDF numbers the dimensions of a whole file, and counts on for those without a number."""
    ids: list[int] = []
    file.visititems(
        lambda _, node: ids.append(int(node.attrs.get(_ID, 0))) if is_scale(node) else None
    )
    return max(ids, default=0) + len(ids)


def check_names(given: Sequence[Any]) -> None:
    """A dimension is a member of the group, so its name must be one that a member can have."""
    for name in given:
        if isinstance(name, str) and ("/" in name or name in (".", "..")):
            raise ValueError(f"HDF5 cannot call a dimension {name!r}")
