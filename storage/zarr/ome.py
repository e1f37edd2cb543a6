"""OME-Zarr's metadata: a group whose arrays are the levels of one image.

Version 0.5 is for Zarr 3, and has it under "ome". Version 0.4 and its forerunners are for Zarr 2.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from ooc.errors import CorruptError
from ooc.storage import placement
from ooc.storage.placement import CHANNELS, LABELS, ORIGIN, SIZE, UNITS, Placement
from ooc.storage.zarr.metadata import ZarrNode


def section(group: ZarrNode) -> Mapping[str, Any]:
    inner = group.attrs.get("ome")
    return inner if isinstance(inner, dict) else group.attrs


def with_section(version: int, attrs: Mapping[str, Any], more: Mapping[str, Any]) -> dict[str, Any]:
    return {
        **attrs,
        **(more if version == 2 else {"ome": {"version": "0.5", **attrs.get("ome", {}), **more}}),
    }


def level_paths(group: ZarrNode) -> list[str]:
    """From the finest. None for any other group."""
    try:
        paths = [level["path"] for level in section(group)["multiscales"][0]["datasets"]]
    except (LookupError, TypeError):
        return []
    return paths if not group.is_array and all(isinstance(path, str) for path in paths) else []


def read_level(
    group: ZarrNode, number: int, array: ZarrNode, name: str
) -> tuple[list[str] | None, dict[str, Any]]:
    """The names of its axes, and its attributes."""
    image, ndim = section(group)["multiscales"][0], len(array.document["shape"])
    try:
        given = image.get("axes") or array.dimensions or list("tczyx"[-ndim:])
        axes: list[Any] = [axis if isinstance(axis, dict) else {"name": axis} for axis in given]
        dims, sizes, origins = [str(axis["name"]) for axis in axes], [1.0] * ndim, [0.0] * ndim
        for holder in (image["datasets"][number], image):
            for step in holder.get("coordinateTransformations") or ():
                if "scale" in step:
                    sizes = [n * by for n, by in zip(sizes, step["scale"], strict=True)]
                    origins = [n * by for n, by in zip(origins, step["scale"])]
                elif "translation" in step:
                    origins = [n + by for n, by in zip(origins, step["translation"], strict=True)]
        if len(dims) != ndim:
            raise ValueError(f"it names {len(dims)} of {ndim} axes")
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise CorruptError(f"{name} is not valid OME-Zarr metadata: {error!s:.200}") from None
    units = {name: axis["unit"] for name, axis in zip(dims, axes) if axis.get("unit")}
    is_sized = units or set(sizes) != {1} or any(origins)
    place = {
        SIZE: {n: size for n, size in zip(dims, sizes) if is_sized and n not in CHANNELS},
        ORIGIN: {name: origin for name, origin in zip(dims, origins) if origin},
        UNITS: units,
    }
    labels = {LABELS: legend(section(group)[LABELS])} if LABELS in section(group) else {}
    for axis, length in zip(dims, array.document["shape"]):
        place |= _channels(group, axis, length) if axis in CHANNELS else {}
    return dims, {key: value for key, value in place.items() if value} | labels


def legend(labels: Any) -> dict[str, Any]:
    """What is said of each label, which holds in any store."""
    said = labels if isinstance(labels, dict) else {}
    return {key: said[key] for key in ("colors", "properties") if key in said}


def _channels(group: ZarrNode, axis: str, count: int) -> Placement:
    """An append may have added some that are not described."""
    try:
        given = (section(group)["omero"]["channels"] + [{}] * count)[:count]
        names = [str(channel.get("label") or "") for channel in given]
        colors = [str(channel.get("color")).removeprefix("#") for channel in given]
    except (LookupError, TypeError, AttributeError):
        return {}
    return placement.of_channels(axis, count, names, [c * placement.is_color(c) for c in colors])


def omero(names: list[str], colors: list[str], samples: Iterable[np.ndarray]) -> dict[str, Any]:
    """A channel must have a colour, and a range to show. That is the range of its sample."""
    channels, hues = [], placement.default_colors(len(names or colors))
    for name, color, hue, values in zip_longest(names, colors, hues, samples):
        start, end = map(float, (values.min(), values.max()) if values.size else (0, 0))
        end = end if start < end else start + max(abs(start), 1)
        limits = np.iinfo(values.dtype) if values.dtype.kind in "iu" else None
        low, high = (limits.min, max(limits.max, end)) if limits else (start, end)
        channel = {
            "color": color or bytes(round(255 * part) for part in hue).hex().upper(),
            "window": {"min": low, "max": high, "start": start, "end": end},
            "active": True,
        }
        channels.append(channel | ({"label": name} if name else {}))
    return {"channels": channels}


def method(group: ZarrNode) -> Any:
    """By which the coarser levels were made."""
    return section(group)["multiscales"][0].get("type")


def takes_axes(dims: Sequence[str]) -> bool:
    ranks = list(map(placement.rank, dims))
    is_once = len(set(dims)) == len(dims) and ranks.count(0) < 2 and ranks.count(1) < 2
    return is_once and ranks == sorted(ranks) and sum(map(placement.is_space, dims)) in (2, 3)


def multiscales(
    version: int, dims: Sequence[str], places: Sequence[Placement], method: str, name: str
) -> list[dict[str, Any]]:
    axes = [
        {"name": n, "type": ("time", "channel", "space", "space")[placement.rank(n)]} for n in dims
    ]
    for axis in axes:
        if unit := places[0].get(UNITS, {}).get(axis["name"]):
            axis["unit"] = unit
    levels = []
    for number, place in enumerate(places):
        steps = [{"type": "scale", "scale": [float(place[SIZE].get(n, 1)) for n in dims]}]
        if any(origins := [float(place.get(ORIGIN, {}).get(n, 0)) for n in dims]):
            steps.append({"type": "translation", "translation": origins})
        levels.append({"path": str(number), "coordinateTransformations": steps})
    image = {"name": name, "axes": axes, "datasets": levels, "type": method}
    return [image | ({"version": "0.4"} if version == 2 else {})]
