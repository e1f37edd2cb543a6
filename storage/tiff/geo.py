"""GeoTIFF's tags, and GDAL's, as attributes."""

from __future__ import annotations

import html
import re
from collections.abc import Mapping
from typing import Any
from xml.etree import ElementTree
from xml.sax.saxutils import escape

import numpy as np

from ooc.storage.conventions import representable
from ooc.storage.placement import CRS, GEOKEYS, TRANSFORM, is_number
from ooc.warning import warn

Tags = dict[int, Any]  # text, or numbers in the type that the file has for them
_SCALE, _TIE_POINTS, _MATRIX, _KEYS, _DOUBLES, _TEXTS = 33550, 33922, 34264, 34735, 34736, 34737
_METADATA, _NO_DATA = 42112, 42113
_MODEL, _RASTER = "1024", "1025"  # keys
_CODES = {1: "3072", 2: "2048"}  # the key of the EPSG code, in a projected or geographic model
_POINT, _OWN_PROJECTION = 2, 32767
_PACKING = {"scale": ("scale_factor", 1), "offset": ("add_offset", 0)}


def _parse_keys(tags: Any) -> dict[str, Any]:
    directory = list(tags.valueof(_KEYS, ()))
    keys: dict[str, Any] = {"version": directory[:3] or [1, 1, 0]}
    for at in range(4, min(len(directory) - 3, 4 + 4 * sum(directory[3:4])), 4):
        key, tag, count, start = directory[at : at + 4]
        if tag == _TEXTS:  # counted in bytes
            text = tags.valueof(tag, "")
            text = (text.encode() if isinstance(text, str) else text)[start : start + count]
            keys[str(key)] = text.decode(errors="replace").removesuffix("|")
        elif tag:
            keys[str(key)] = np.ravel(tags.valueof(tag, ()))[start : start + count].tolist()
        elif key:
            keys[str(key)] = start
    return keys


def _crs(keys: Mapping[str, Any]) -> str | None:
    code = keys.get(_CODES.get(keys.get(_MODEL, 0), ""), 0)
    return f"EPSG:{code}" if 0 < code < _OWN_PROJECTION else None


def _shifted(transform: list[float], keys: Mapping[str, Any], by: float) -> list[float]:
    """Some files place the centre of a pixel, where a transform places its corner."""
    a, b, c, d, e, f = transform[:6]
    by *= keys.get(_RASTER) == _POINT
    return [a, b, c + by * (a + b), d, e, f + by * (d + e)]


def read_placement(tags: Any, name: str) -> dict[str, Any]:
    ties, scale, matrix = (
        np.ravel(tags.valueof(t, ())).tolist() for t in (_TIE_POINTS, _SCALE, _MATRIX)
    )
    if len(ties) >= 6 and len(scale) >= 2 and scale[0] and scale[1]:
        (x, y, _, east, north), (width, height) = ties[:5], scale[:2]
        transform = [width, 0.0, east - x * width, 0.0, -height, north + y * height]
    elif len(matrix) == 16:
        transform = [matrix[at] for at in (0, 1, 3, 4, 5, 7)]
    else:
        if ties:
            warn(f"{name} is placed by control points, which ooc does not carry to its results")
        return {}
    keys = _parse_keys(tags)
    crs = {CRS: code} if (code := _crs(keys)) else {}
    return {TRANSFORM: _shifted(transform, keys, -0.5), **crs, GEOKEYS: keys}


def _items(tags: Any, role: str) -> list[ElementTree.Element]:
    text = tags.valueof(_METADATA, "")
    items = ElementTree.fromstring(text) if f'role="{role}"' in text else ()
    return [item for item in items if item.get("role") == role]


def read_band_names(tags: Any, bands: int) -> list[str]:
    """GDAL escapes them twice."""
    names = {item.get("sample"): item.text or "" for item in _items(tags, "description")}
    return [html.unescape(names.get(str(band), "")) for band in range(bands)]


def read_packing(tags: Any, dtype: np.dtype, bands: int, name: str) -> dict[str, Any]:
    """As the CF conventions call it, so that `decode` applies it."""
    attrs: dict[str, Any] = {}
    if text := tags.valueof(_NO_DATA, "").strip().replace(",", "."):
        marker = int(text) if re.fullmatch(r"[-+]?\d+", text) else float(text)
        if representable(marker, dtype):
            if dtype.kind == "f" and np.isfinite(marker):  # the lowest float is often misrounded
                marker = np.clip(marker, float(np.finfo(dtype).min), float(np.finfo(dtype).max))
            attrs["_FillValue"] = dtype.type(marker).item()
    for role, (key, neutral) in _PACKING.items():
        given = [float(item.text or neutral) for item in _items(tags, role)]
        values = {*given, *[neutral] * (len(given) < bands)}
        if len(values) > 1:
            warn(f"{name}: its bands differ in their {role}, {given}, which ooc leaves to you")
        elif values != {neutral}:
            attrs[key] = given[0]
    return attrs


def _keys_for(attrs: Mapping[str, Any]) -> Mapping[str, Any]:
    keys, crs = attrs.get(GEOKEYS) or {}, attrs.get(CRS)
    if crs is None or crs == _crs(keys):
        return keys
    found = re.fullmatch(r"(?:\+init=)?epsg:(\d+)", str(crs).lower())
    if not found or not 0 < (code := int(found[1])) < _OWN_PROJECTION:
        raise ValueError(
            f'ooc can give a GeoTIFF a crs such as "EPSG:32633", or the {GEOKEYS} of another '
            f"GeoTIFF, but not {crs!r:.80}"
        )
    model = 2 if code // 1000 == 4 else 1
    return {_MODEL: model, _RASTER: 1, _CODES[model]: code}


def placement_tags(attrs: Mapping[str, Any]) -> Tags:
    keys = dict(_keys_for(attrs))
    a, b, c, d, e, f = _shifted(list(map(float, attrs[TRANSFORM])), keys, 0.5)
    tags: Tags = {_MATRIX: np.array([a, b, 0, c, d, e, 0, f, *[0] * 7, 1])}
    if b == d == 0 and a > 0 > e:
        tags = {_SCALE: np.array([a, -e, 0]), _TIE_POINTS: np.array([0, 0, 0, c, f, 0])}
    version = keys.pop("version", [1, 1, 0])
    directory, doubles, texts = [*version, len(keys)], list[float](), b""
    for key, value in sorted((int(key), value) for key, value in keys.items()):
        if isinstance(value, str):
            directory += [key, _TEXTS, len(value.encode()) + 1, len(texts)]
            texts += value.encode() + b"|"
        elif isinstance(value, list):
            directory += [key, _DOUBLES, len(value), len(doubles)]
            doubles += value
        else:
            directory += [key, 0, 1, value]
    tags |= {_KEYS: np.array(directory, "u2"), _DOUBLES: np.array(doubles, float)} if keys else {}
    return {tag: value for tag, value in (tags | {_TEXTS: texts.decode()}).items() if len(value)}


def gdal_tags(attrs: dict[str, Any], dtype: np.dtype, bands: int, names: list[str]) -> Tags:
    """Takes out of `attrs` those that the tags hold."""
    tags: Tags = {}
    if representable(marker := attrs.get("_FillValue", attrs.get("missing_value")), dtype):
        tags[_NO_DATA] = repr(dtype.type(marker).item())
        attrs.pop("_FillValue", None)
    numbers = {r: attrs.pop(key) for r, (key, _) in _PACKING.items() if is_number(attrs.get(key))}
    items = [
        f'<Item name="{role.upper()}" sample="{band}" role="{role}">{number!r}</Item>'
        for role, number in numbers.items()
        for band in range(bands)
    ]
    items += [
        f'<Item name="DESCRIPTION" sample="{band}" role="description">{escape(escape(name))}</Item>'
        for band, name in enumerate(names)
        if name
    ]
    return tags | ({_METADATA: f"<GDALMetadata>{''.join(items)}</GDALMetadata>"} if items else {})
