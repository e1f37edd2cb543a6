"""What a TIFF says of its axes and pixel sizes, in the ways of OME, ImageJ and ooc."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from ooc.errors import require
from ooc.storage import placement
from ooc.storage.placement import CHANNELS, NAMES, SIZE, TIMES, TRANSFORM, UNITS, Names, Placement
from ooc.storage.tiff import geo

tifffile: Any = require("tifffile", "images")
# A private tag, with the shape, the names and the attributes as JSON. Programs that edit an image
# leave such a tag out, where they would keep a description that is no longer true.
OWN_TAG = 65127
X_RESOLUTION, Y_RESOLUTION, RESOLUTION_UNIT, CENTIMETRE = 282, 283, 296, 3
_OME_SIZES = {
    "x": "PhysicalSizeX",
    "y": "PhysicalSizeY",
    "z": "PhysicalSizeZ",
    "t": "TimeIncrement",
}
_PALETTE = 3


class Image(NamedTuple):
    shape: tuple[int, ...]
    dims: list[str | None]
    attrs: dict[str, Any]


def describe(tiff: Any, series: Any, level: Any, name: str) -> Image:
    """Of one level of a series."""
    page, shape = series.keyframe, tuple(level.shape)
    attrs = geo.read_placement(page.tags, name)
    samples = "band" if attrs else "s" if "C" in level.axes else "c"
    names = {"S": samples} | {letter: letter.lower() for letter in "TCZYX"}
    dims = [names.get(letter) if level.axes.count(letter) == 1 else None for letter in level.axes]
    if samples in dims:
        bands = geo.read_band_names(page.tags, page.samplesperpixel)
        attrs |= placement.of_channels(samples, len(bands), bands, [])
    if (
        level is series
        and (own := page.tags.valueof(OWN_TAG, ""))
        and str(own).startswith('{"ooc"')
    ):
        said = json.loads(own)["ooc"]
        if [n for n in said["shape"] if n != 1] == [n for n in shape if n != 1]:
            attrs |= geo.read_packing(page.tags, series.dtype, page.samplesperpixel, name)
            dims = _named_if_mapped(said["dims"], dims) if TRANSFORM in attrs else said["dims"]
            if samples not in dims:  # its own names are under what it calls that axis
                attrs.pop(NAMES, None)
            return Image(tuple(said["shape"]), dims, said["attrs"] | attrs)
    if series.kind == "ome":
        pixels = _ome_pixels(tiff, series)
        sizes = _ome_sizes(pixels.attrib)
        attrs |= _ome_channels(pixels, shape[level.axes.index("C")]) if "C" in level.axes else {}
    else:
        sizes = _tag_sizes(tiff, page)
    sizes = {axis: pair for axis, pair in sizes.items() if axis in dims and 0 < pair[0] < math.inf}
    units = {axis: placement.unit_name(unit) for axis, (_, unit) in sizes.items() if unit}
    attrs |= {SIZE: {axis: size for axis, (size, _) in sizes.items()}, UNITS: units}
    attrs = {key: value for key, value in attrs.items() if value}
    for axis, full, length in zip(dims, series.shape, shape):
        if axis and full != length:  # it covers the same extent
            attrs = placement.sampled(attrs, axis, (full / length - 1) / 2, full / length)
    attrs |= {placement.LABELS: {}} if page.photometric == _PALETTE else {}
    attrs |= geo.read_packing(page.tags, series.dtype, page.samplesperpixel, name)
    return Image(shape, dims, attrs)


def _named_if_mapped(said: list[str | None], found: list[str | None]) -> list[str | None]:
    """Another program may have added a transform, which refers to the rows and the columns."""
    return said if {"y", "x"} <= set(said) or len(said) != len(found) else found


def _ome_pixels(tiff: Any, series: Any) -> ElementTree.Element:
    images = ElementTree.fromstring(tiff.ome_metadata).findall("{*}Image/{*}Pixels[{*}TiffData]")
    if len(images) != len(tiff.series):
        return ElementTree.Element("Pixels")
    return images[[each is series for each in tiff.series].index(True)]


def _ome_channels(pixels: ElementTree.Element, count: int) -> Placement:
    """A colour is the bytes of red, green, blue and opacity, as a signed integer."""
    channels = pixels.findall("{*}Channel")
    numbers = [channel.get("Color", "") for channel in channels]
    colors = [f"{int(n) >> 8 & 0xFFFFFF:06X}" if n.lstrip("-").isdecimal() else "" for n in numbers]
    return placement.of_channels("c", count, [each.get("Name", "") for each in channels], colors)


def _ome_sizes(pixels: Mapping[str, str]) -> dict[str, tuple[float, str]]:
    return {
        axis: (float(pixels[key]), pixels.get(f"{key}Unit", "s" if axis == "t" else "um"))
        for axis, key in _OME_SIZES.items()
        if key in pixels
    }


def _tag_sizes(tiff: Any, page: Any) -> dict[str, tuple[float, str]]:
    """Dots per inch are for printers, and most programs write some number there."""
    imagej = tiff.imagej_metadata or {}
    unit, factor = imagej.get("unit"), 1.0
    if unit is None and page.tags.valueof(RESOLUTION_UNIT) == CENTIMETRE:
        unit, factor = "um", 1e4
    sizes = {"t": (imagej.get("finterval", 0), imagej.get("tunit", "s"))}
    if unit not in (None, "pixel", "pixels", ""):
        sizes["z"] = imagej.get("spacing", 0), imagej.get("zunit", unit)
        for axis, tag in (("y", Y_RESOLUTION), ("x", X_RESOLUTION)):
            pixels, length = page.tags.valueof(tag, (1, 0))
            sizes[axis] = factor * length / (pixels or math.inf), imagej.get(f"{axis}unit", unit)
    return {axis: (float(size), str(unit)) for axis, (size, unit) in sizes.items()}


def own_text(image: Image) -> str:
    return json.dumps({"ooc": image._asdict()})


def letters(dims: Names, rows: int, has_samples: bool) -> str:
    """tifffile's for the axes. `rows` is the axis of the image's rows."""
    known = dict.fromkeys("zZ", "Z") | dict.fromkeys(TIMES, "T") | dict.fromkeys(CHANNELS, "C")
    leading = "".join(known.get(name or "", "Q") for name in dims[:rows])
    if rows + 2 < len(dims):
        return f"{leading}YXS"
    return f"{leading[:-1]}SYX" if has_samples else f"{leading}YX"


def ome_description(
    shape: Sequence[int], dtype: np.dtype, axes: str, pages: Sequence[int], about: Mapping[str, Any]
) -> str:
    """`pages` is their number, and the shape of each as tifffile counts it."""
    document = tifffile.OmeXml()
    try:
        document.addimage(dtype, shape, tuple(pages), axes=axes, **about)
    except (tifffile.OmeXmlError, ValueError) as error:
        raise ValueError(f"OME-TIFF cannot hold this array ({error}): save it as .tif") from None
    return str(document.tostring(declaration=True))


def ome_attributes(
    place: Placement, dims: Names, shape: Sequence[int], axes: str
) -> dict[str, Any]:
    symbols = {name: symbol for symbol, name in placement.UNIT_NAMES.items()}
    about: dict[str, Any] = {}
    for name, length, letter in zip(dims, shape, axes.lower()):
        if letter == "c" and any(texts := placement.channels(place, name, length)):
            about["Channel"] = [_ome_channel(*pair) for pair in zip_longest(*texts)]
        if letter in _OME_SIZES and name in place.get(SIZE, {}):
            about[key := _OME_SIZES[letter]] = place[SIZE][name]
            if unit := symbols.get(place.get(UNITS, {}).get(name)):
                about[f"{key}Unit"] = unit
    return about


def _ome_channel(name: str | None, color: str | None) -> dict[str, Any]:
    number = color and int.from_bytes(bytes.fromhex(f"{color}FF"), signed=True)
    return {key: value for key, value in (("Name", name), ("Color", number)) if value}
