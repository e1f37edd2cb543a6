"""What stored values mean: their attributes, and the names of their axes."""

from __future__ import annotations

import numbers
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ooc.errors import Message, Option
from ooc.storage import placement
from ooc.storage.conventions import DIMENSIONS, FILL, TYPES, wanted
from ooc.storage.formats import Format
from ooc.storage.protocols import Source
from ooc.warning import warn

MARKERS = ("_FillValue", "missing_value")
PACKING = ("scale_factor", "add_offset", *MARKERS, "_Unsigned")
ZONE = "timezone"  # where times, which are held in UTC, came from
_NEUTRAL = {"scale_factor": 1, "add_offset": 0}
_UNPICKED = (slice, type(None), type(...))
_MADE_UP = re.compile(r"_dim\d+$")  # for an axis that had no name


class Meaning(NamedTuple):
    """It belongs to an Array and not to its node, so the engine never sees it."""

    origin: str = ""  # for messages. Empty if the values were computed, and so claim nothing
    attrs: Mapping[str, Any] = {}
    dims: tuple[str | None, ...] = ()  # empty if no axis has a name
    types: Mapping[str, str] = {}
    fill: float | None = None
    packing: tuple[str, ...] = ()  # the attributes to warn of, when the values are computed with

    @classmethod
    def of(cls, source: Source) -> Meaning:
        attrs = dict(source.attrs)
        dims, types, fill = (attrs.pop(key, None) for key in (DIMENSIONS, TYPES, FILL))
        dims = source.dimensions() or dims
        if not isinstance(dims, list) or len(dims) != len(source.shape):
            dims = []
        for name, length in zip(dims, source.shape):  # an append may have added channels
            if name in placement.CHANNELS:
                attrs |= placement.picked(placement.found(attrs, ()), name, range(length))
        return cls(
            source.name,
            attrs,
            tuple(wanted(name) if isinstance(name, str) else None for name in dims),
            source.attr_types or (types if isinstance(types, dict) else {}),
            None if "_FillValue" in attrs else source.fill_value or fill,
            tuple(unapplied(attrs)) if source.dtype.kind in "iuf" else (),
        )

    def is_like(self, other: Meaning) -> bool:
        """In all but its origin. They are compared as text, since NaN equals nothing."""
        return repr(self[1:]) == repr(other[1:])

    def without(self, *keys: str) -> Meaning:
        return self._replace(
            attrs={key: value for key, value in self.attrs.items() if key not in keys},
            packing=tuple(key for key in self.packing if key not in keys),
        )

    @property
    def place(self) -> placement.Placement:
        """The attributes that say where an image lies. Computed values keep these."""
        return placement.found(self.attrs, self.dims)

    def placed(self, place: placement.Placement) -> Meaning:
        if place == (own := self.place):
            return self
        return self._replace(attrs={k: v for k, v in self.attrs.items() if k not in own} | place)

    def of_grid(self) -> Meaning:
        """For other values at the same positions."""
        return Meaning(attrs=self.place, dims=self.dims).of_part(self.dims)

    def of_part(self, dims: tuple[str | None, ...] = ()) -> Meaning:
        """For some of the values, or more of their kind."""
        meaning = self.without("actual_range") if "actual_range" in self.attrs else self
        dims = tuple(None if _MADE_UP.search(name or "") else name for name in dims)
        if place := self.place:
            meaning = meaning.placed(placement.along(place, dims))
        return meaning._replace(dims=dims if any(dims) else ())

    def indexed(self, key: Any, shape: tuple[Any, ...], ndim: int) -> Meaning:
        """An axis keeps its name while it keeps its order, which its coordinate will have too.

        An image's channels are channels in any order.
        """
        items = key if isinstance(key, tuple) else (key,)
        basic = (numbers.Integral, *_UNPICKED)
        picks = [item for item in items if not isinstance(item, basic) or isinstance(item, bool)]
        at = [n for n, item in enumerate(items) if not isinstance(item, _UNPICKED)]
        is_moved = at and at[-1] - at[0] >= len(at)  # as NumPy does with picks that lie apart
        if not self.dims or (picks and (is_moved or len(picks) > 1 or np.ndim(picks[0]) != 1)):
            return self.of_part()
        left, dims, place = list(self.dims), list[str | None](), self.place
        for item in items:
            if item is ...:
                count = len(self.dims) - sum(i is not None and i is not ... for i in items)
                dims, left = dims + left[:count], left[count:]
            elif item is None:
                dims.append(None)
            elif isinstance(item, slice) and (item.step is None or item.step > 0):
                length = shape[-len(left)]
                dims.append(name := left.pop(0))
                if place and name and length:
                    place = placement.sampled(place, name, *item.indices(length)[::2])
                    place = placement.picked(place, name, range(length)[item])
                elif name:
                    place = {}
            elif place and left[0] in placement.CHANNELS and _is_known(item, shape[-len(left)]):
                positions = np.arange(shape[-len(left)])[item if type(item) is slice else [*item]]
                dims.append(name := left.pop(0))
                place = placement.picked(place, str(name), positions)
            else:
                del left[0]
                dims += [] if isinstance(item, numbers.Integral) else [None]
        return self.placed(place).of_part((*dims, *left) if len(dims + left) == ndim else ())

    def warn_if_packed(self, use: str = "these are the values as stored") -> None:
        if self.packing:
            problem = f"{self.origin} has {', '.join(self.packing)}, which only "
            warn(Message(problem, Option("decode", True), f" applies: {use}"))

    def stored(self, format: Format, given: Mapping[str, Any] | None) -> dict[str, Any]:
        """The attributes for a new store: those `given`, or else the values' own."""
        attrs = self.attrs if given is None else given
        if given and (place := self.place):  # like the names of the axes, it holds unless replaced
            attrs = place | dict(given)
        if (lost := tuple(key for key in self.packing if key not in attrs)) and given:
            self._replace(packing=lost).warn_if_packed("the attrs given leave them out")
        types = {
            key: name
            for key, name in self.types.items()
            if key in attrs and repr(attrs[key]) == repr(self.attrs.get(key))
        }
        if format.has_typed_attrs:
            types |= {
                key: value.dtype.name
                for key, value in attrs.items()
                if isinstance(value, np.generic | np.ndarray) and value.dtype.kind in "iuf"
            }
        notes = {DIMENSIONS: list(self.dims), TYPES: types, FILL: self.fill}
        if lost or "_FillValue" in attrs or self.fill != self.fill:
            notes[FILL] = None
        return {key: notes[key] for key in format.notes if notes[key]} | dict(attrs)


NONE = Meaning()


def _is_known(index: Any, length: int | None) -> bool:
    return length is not None and isinstance(index, slice | list | tuple | range | np.ndarray)


def unapplied(attrs: Mapping[str, Any]) -> list[str]:
    """Those by which the stored values are not the ones meant. A fill value of NaN is harmless."""
    return [
        key
        for key in PACKING
        if str(attrs.get(key, "nan")).lower() != "nan"
        and attrs[key] not in (None, _NEUTRAL.get(key))
    ]
