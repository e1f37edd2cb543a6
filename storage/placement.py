"""Attributes that say where an image's pixels lie, and what its channels are, by names of axes."""

from __future__ import annotations

import colorsys
import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from ooc.errors import Message, Option
from ooc.storage.protocols import WriteOptions

# Each maps names of axes to a value. The origin is the centre of the first pixel.
SIZE, ORIGIN, UNITS = "pixel_size", "pixel_origin", "pixel_units"
# The value is a list, with "" for what is not known. A colour is as "FF8000".
NAMES, COLORS = BY_CHANNEL = ("channel_names", "channel_colors")
BY_AXIS = (SIZE, ORIGIN, UNITS, *BY_CHANNEL)
# A map's. The transform is (a, b, c, d, e, f): the corner of the pixel at positions x and y lies at
# (a * x + b * y + c, d * x + e * y + f). The keys are GeoTIFF's own, which describe any projection.
TRANSFORM, CRS, GEOKEYS = GEO = ("transform", "crs", "geokeys")
KEYS = (*BY_AXIS, *GEO)
LABELS = "image-label"  # as in OME-Zarr: the values name things, so they cannot be averaged

TIMES, CHANNELS = ("t", "T", "time"), ("c", "C", "channel", "band", "s")
Placement = dict[str, Any]
Names = Sequence[str | None]


def is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


def is_transform(value: Any) -> bool:
    """Also with the last row of its matrix."""
    return isinstance(value, list | tuple) and len(value) in (6, 9) and all(map(is_number, value))


def is_color(text: str) -> bool:
    return bool(re.fullmatch("[0-9A-Fa-f]{6}", text))


def _is_texts(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(text, str) for text in value)


def found(attrs: Mapping[str, Any], dims: Names) -> Placement:
    """Those among the attributes. One that only shares a name with them is an ordinary one."""
    if attrs.keys().isdisjoint(KEYS):
        return {}
    place = {
        key: attrs[key]
        for key in BY_AXIS
        if isinstance(attrs.get(key), dict)
        and (
            key == UNITS
            or all(map(_is_texts if key in BY_CHANNEL else is_number, attrs[key].values()))
        )
    }
    if is_transform(attrs.get(TRANSFORM)) and ({"y", "x"} <= set(dims) or GEOKEYS in attrs):
        place |= {key: attrs[key] for key in GEO if key in attrs}
    return place


def renamed(place: Placement, names: Mapping[Any, Any]) -> Placement:
    """Of the axes that `names` has, under their new names. A transform needs both of its own."""
    kept = {
        key: {names[name]: value for name, value in place[key].items() if name in names}
        for key in BY_AXIS
        if key in place
    }
    if names.get("y") == "y" and names.get("x") == "x":
        kept |= {key: place[key] for key in GEO if key in place}
    return {key: value for key, value in kept.items() if value}


def along(place: Placement, names: Collection[str | None]) -> Placement:
    return renamed(place, {name: name for name in names if name})


def sampled(place: Placement, name: str, start: float, step: float) -> Placement:
    """For pixels that are centred on positions `start`, `start + step` and so on of one axis."""
    place = dict(place)
    if size := place.get(SIZE, {}).get(name):
        place[SIZE] = place[SIZE] | {name: size * step}
    if (origin := place.get(ORIGIN, {}).get(name, 0)) or (size and start):
        place[ORIGIN] = place.get(ORIGIN, {}) | {name: origin + start * (size or 1)}
    if TRANSFORM in place and name in ("x", "y"):
        place[TRANSFORM] = matrix = list(place[TRANSFORM])
        for row in (0, 3):
            matrix[row + 2] += matrix[row + "xy".index(name)] * (start + (1 - step) / 2)
            matrix[row + "xy".index(name)] *= step
    return place


def of_channels(axis: str, count: int, names: list[str], colors: list[str]) -> Placement:
    """What a file says of them, if it has as many."""
    given = zip(BY_CHANNEL, (names, colors))
    return {key: {axis: texts} for key, texts in given if any(texts) and len(texts) == count}


def channels(place: Placement, axis: str | None, count: int) -> list[list[str]]:
    """The names and the colours along an axis. Either is empty if there are none."""
    names, colors = (list(place.get(key, {}).get(axis, ())) for key in BY_CHANNEL)
    for key, texts in zip(BY_CHANNEL, (names, colors)):
        if texts and len(texts) != count:
            raise ValueError(f"{key} has {len(texts)} entries, for {count} channels")
    if not all(map(is_color, filter(None, colors))):
        raise ValueError(f'{COLORS} are such as "FF8000", and not {colors}')
    return [names, colors]


def picked(place: Placement, name: str, positions: Iterable[int]) -> Placement:
    """For those channels, if the axis has any. One that was appended has no name."""
    return place | {
        key: place[key] | {name: [texts[at] if at < len(texts) else "" for at in positions]}
        for key in BY_CHANNEL
        if (texts := place.get(key, {}).get(name))
    }


def default_colors(count: int) -> list[tuple[float, float, float]]:
    """Red, green and blue from 0 to 1, for channels that are blended."""
    if count == 2:
        return [(0, 1, 0), (1, 0, 1)]
    return [colorsys.hsv_to_rgb(at / count, count > 1, 1) for at in range(count)]


def shared(places: Sequence[Placement]) -> Placement:
    """What all of them say alike."""
    first, *others = places
    kept = {
        key: {
            name: value
            for name, value in first[key].items()
            if all(other.get(key, {}).get(name) == value for other in others)
        }
        for key in BY_AXIS
        if key in first
    }
    if all(
        first.get(key) == other.get(key) for other in others for key in (TRANSFORM, _frame(other))
    ):
        kept |= {key: first[key] for key in GEO if key in first}
    return {key: value for key, value in kept.items() if value}


def _frame(place: Placement) -> str:
    """Programs spell the keys of one projection in different ways."""
    return CRS if CRS in place else GEOKEYS


def is_space(name: str | None) -> bool:
    return name not in (*TIMES, *CHANNELS)


def rank(name: str) -> int:
    """OME-Zarr has the axes in this order."""
    return 0 if name in TIMES else 1 if name in CHANNELS else 2 if name == "z" else 3


def _sizes(scale: Any, dims: Names) -> dict[Any, float]:
    with suppress(TypeError, ValueError):
        pairs = scale.items() if isinstance(scale, Mapping) else zip(dims, scale, strict=True)
        sizes = {name: float(size) for name, size in pairs if size is not None}
        if all(name and name in dims and 0 < size < math.inf for name, size in sizes.items()):
            return sizes
    problem = f" takes a positive size for each of the axes {tuple(dims)}, or for some by name"
    raise ValueError(Message(Option("scale"), problem, f": not {scale!r}"))


def requested(attrs: Mapping[str, Any], dims: Names, options: WriteOptions) -> Placement:
    """What holds along these axes of a new image."""
    place = {key: value for key, value in along(found(attrs, ()), dims).items() if key in BY_AXIS}
    if options.scale is not None:
        place[SIZE] = place.get(SIZE, {}) | _sizes(options.scale, dims)
    if options.unit is not None:
        if not isinstance(options.unit, str):
            raise TypeError(f'unit must be a name such as "micrometer", not {options.unit!r}')
        spaces = [name for name in dims if name and is_space(name)]
        place[UNITS] = place.get(UNITS, {}) | dict.fromkeys(spaces, unit_name(options.unit))
    return place


UNIT_NAMES = {  # OME-TIFF's symbols, and OME-Zarr's names
    "\N{LATIN CAPITAL LETTER A WITH RING ABOVE}": "angstrom", "pm": "picometer", "nm": "nanometer",
    "\N{MICRO SIGN}m": "micrometer", "mm": "millimeter", "cm": "centimeter", "m": "meter",
    "km": "kilometer", "in": "inch", "ns": "nanosecond", "\N{MICRO SIGN}s": "microsecond",
    "ms": "millisecond", "s": "second", "min": "minute", "h": "hour", "d": "day",
}  # fmt: skip
_MICRONS = ("um", "micron", "microns", "\N{GREEK SMALL LETTER MU}m", r"\u00B5m")


def unit_name(symbol: str) -> str:
    symbol = "s" if symbol == "sec" else symbol
    return "micrometer" if symbol in _MICRONS else UNIT_NAMES.get(symbol, symbol)


def completed(dims: Names | None, ndim: int) -> list[str]:
    """A name for each of 2 to 5 axes. Those that lack one get OME's, in its order if possible."""
    names = list(dims or [None] * ndim)
    kinds = {"t" if name in TIMES else "c" if name in CHANNELS else name for name in names}
    spare = [name for name in "tczyx" if name not in kinds]
    for axis in reversed(range(ndim)):
        if not names[axis]:
            after = [str(name) for name in names[axis + 1 :]]
            # What OME has before the next axis, and before as many axes of space as follow.
            earlier = "tczyx"[: 5 - sum(map(is_space, after))]
            fitting = [n for n in spare if n in earlier and all(rank(n) <= rank(a) for a in after)]
            spare.remove(chosen := (fitting or spare)[-1])
            names[axis] = chosen
    return list(map(str, names))
