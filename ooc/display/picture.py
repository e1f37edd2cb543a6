"""An image of any size as a small picture: a plane, a projection or a composite of channels."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ooc.algorithms.views import View, view
from ooc.display.binning import bin_width, binned_columns, binned_rows, mean, totals
from ooc.display.summary import summarise
from ooc.functions import reductions
from ooc.functions.elementwise import Term, where
from ooc.functions.indexing import index
from ooc.graph.kinds import leaf, source_in
from ooc.graph.node import Node, postorder
from ooc.meaning.described import Described
from ooc.storage.conventions import representable
from ooc.storage.placement import (
    CHANNELS,
    COLORS,
    LABELS,
    NAMES,
    SIZE,
    TRANSFORM,
    UNITS,
    default_colors,
    is_color,
)

PROJECTIONS = ("max", "mean", "min")
_CONTRAST = (0.5, 99.5)
_MOST_CHANNELS = 7


def is_image(array: Described) -> bool:
    """Whether it comes from an image file, and still has the rows and columns of one."""
    sources = filter(None, map(source_in, postorder([array._node])))
    names = {name.lower() for name in array._meaning.dims if name}
    has_plane = {"y", "x"} <= names and None not in array.shape
    return has_plane and array.dtype.kind in "biuf" and any(s.is_image for s in sources)


class Picture(NamedTuple):
    planes: list[np.ndarray]  # one for each channel, with NaN where nothing is known
    cell: tuple[float, ...]  # how many rows and columns of the array each value stands for
    hues: Sequence[Sequence[float]]  # red, green and blue of each channel

    def blended(self, limits: Sequence[tuple[float, float]]) -> np.ndarray:
        """Red, green, blue and opacity, from 0 to 1."""
        scaled = [(plane - low) / (high - low) for plane, (low, high) in zip(self.planes, limits)]
        light = np.stack(scaled, axis=-1).clip(0, 1)
        colours = (np.nan_to_num(light) @ np.array(self.hues, float)).clip(0, 1)
        return np.dstack([colours, (light == light).any(axis=-1)])


class Look:
    """Which part of an array is shown. Other axes are projected, or fixed at their middle."""

    def __init__(self, array: Described, project: str | None = None, channels: Any = None) -> None:
        if project not in (None, *PROJECTIONS):
            raise ValueError(f"project must be one of {', '.join(PROJECTIONS)}, not {project!r}")
        if None in array.shape or not array._node.size:
            raise ValueError(f"there is no image to show: the shape is {array.shape}")
        if array.dtype.kind not in "biuf":
            raise TypeError(f"an image has real numbers, and not {array.dtype}")
        self._array, self._project, shape = array, project, array.shape
        self.dims = dims = array._meaning.dims or (None,) * array.ndim
        named = [axis for axis, name in enumerate(dims) if name in CHANNELS and array.ndim > 2]
        if not named and array.ndim > 2 and not dims[-1] and shape[-1] in (3, 4):
            named = [array.ndim - 1]
        self._channel = named[-1] if named else 0 if channels is not None else None
        rest = [axis for axis in range(array.ndim) if axis != self._channel]
        if len(rest) < 2:
            raise ValueError(f"channels needs an axis of them, and the shape is {shape}")
        plane = [axis for axis in rest if dims[axis] in ("y", "x", "Y", "X")]
        self.plane = plane if len(plane) == 2 else rest[-2:]
        self._others = [axis for axis in rest if axis not in self.plane]
        self.channels = self._chosen(channels)
        own = self._of_channels(COLORS) if channels is None else []
        self._hues: Sequence[Sequence[float]] = default_colors(len(self.channels))
        if len({*filter(is_color, own)}) == len(self.channels) > 1:
            self._hues = [[part / 255 for part in bytes.fromhex(color)] for color in own]
        is_last = self._channel == array.ndim - 1
        self.is_photograph = is_last and array.dtype == np.uint8 and self.channels == [0, 1, 2]

    def _chosen(self, channels: Any) -> list[int]:
        count = 1 if self._channel is None else self._array.shape[self._channel]
        if channels is None:
            has_alpha = count == 4 and self._channel == self._array.ndim - 1
            return [*range(3 if has_alpha or count > _MOST_CHANNELS else count)]
        chosen = list(map(operator.index, np.atleast_1d(channels)))
        if not chosen or not all(-count <= channel < count for channel in chosen):
            raise ValueError(f"channels must be some of 0 to {count - 1}, not {channels!r}")
        return chosen

    def _of_channels(self, key: str) -> list[str]:
        axis = None if self._channel is None else self.dims[self._channel]
        texts = self._array._meaning.place.get(key, {}).get(axis)
        return [texts[channel] if texts else "" for channel in self.channels]

    def name(self, axis: int) -> str:
        return self.dims[axis] or f"axis {axis}"

    @property
    def caption(self) -> str:
        """What the picture leaves out."""
        shape, others = self._array.shape, [a for a in self._others if self._array.shape[a] > 1]
        parts = [f"{self.name(axis)} = {shape[axis] // 2}" for axis in others]
        if self._project and others:
            parts = [f"{self._project} over {', '.join(map(self.name, others))}"]
        if self._channel is not None and shape[self._channel] > 1 and not self.is_photograph:
            shown = [name or str(at) for name, at in zip(self._of_channels(NAMES), self.channels)]
            parts.append(f"{self.name(self._channel)} = {', '.join(shown)}")
        return "; ".join(parts)

    @property
    def aspect(self) -> float:
        """The height of a pixel over its width."""
        place, names = self._array._meaning.place, [self.dims[axis] for axis in self.plane]
        sizes = place.get(SIZE, {})
        if TRANSFORM in place:
            a, b, _, d, e = place[TRANSFORM][:5]
            sizes = {"x": math.hypot(a, d), "y": math.hypot(b, e)}
        height, width = (sizes.get(name) for name in names)
        is_alike = len({place.get(UNITS, {}).get(name) for name in names}) == 1
        return abs(height / width) if height and width and is_alike else 1.0

    def coarsest(self, bins: int) -> Node:
        """The same part of the smallest level that has `bins` pixels along the longer side."""
        best = node = self._array._node
        op = node.op if isinstance(node.op, View) else None
        if not (source := source_in(node.args[0] if op else node)):
            return node
        walked = op.sources if op else range(node.ndim)
        steps, starts = (op.steps, op.starts) if op else ([1] * node.ndim, [0] * node.ndim)
        for level in source.coarser() if min(steps) > 0 else ():
            if len(level.shape) != len(source.shape):
                break
            ratios = [new / old for new, old in zip(level.shape, source.shape)]
            firsts = [int(start * ratio) for start, ratio in zip(starts, ratios)]
            shape, paces = list(node.shape), list(steps)
            for axis, own in enumerate(walked):
                if own is not None and ratios[own] != 1:
                    span = math.ceil(shape[axis] * steps[axis] * ratios[own] - 1e-9)
                    shape[axis], paces[axis] = min(span, level.shape[own] - firsts[own]), 1
            if self._channel is not None and shape[self._channel] != node.shape[self._channel]:
                break
            if max(shape[axis] for axis in self.plane) < bins:
                break
            best = view(leaf(level), walked, paces, firsts, tuple(shape))
        return best

    def planes(self, node: Node) -> list[Node]:
        """One for each channel."""
        marker, found = self._array.attrs.get("_FillValue"), []
        for channel in self.channels:
            key: list[Any] = [slice(None)] * node.ndim
            for axis in () if self._project else self._others:
                key[axis] = node.shape[axis] // 2
            if self._channel is not None:
                key[self._channel] = channel
            x = index(node, tuple(key))
            if representable(marker, x.dtype) and marker == marker:
                x = where(Term(x) == marker, np.nan, x)
            if self._project and self._others:
                kept = sorted([*self._others, *self.plane])
                reduce = getattr(reductions, "nan" * (x.dtype.kind == "f") + self._project)
                x = reduce(x, tuple(map(kept.index, self._others)))
            found.append(x)
        return found

    def limits(
        self, picture: Picture, contrast: tuple[float, float] | None = None
    ) -> list[tuple[float, float]]:
        """The values of each channel that become black and white."""
        if self.is_photograph and contrast is None:
            return [(0, 255)] * 3
        found = []
        for plane in picture.planes:
            known = plane[plane == plane] if (plane == plane).any() else np.zeros(1)
            low, high = np.percentile(known, contrast or _CONTRAST)
            if low == high:  # a few bright points on a flat ground
                low, high = known.min(), known.max()
            found.append((float(low), float(high if low < high else low + max(abs(low), 1))))
        return found

    def picture(self, node: Node, bins: int, options: Mapping[str, Any]) -> Picture:
        """With at most `bins` values on a side. `node` is the array, at any level."""
        planes = self.planes(node)
        step = bin_width(max(planes[0].shape), bins)
        counts = [bin_width(length, step) for length in planes[0].shape]
        is_sampled = step == 1 or LABELS in self._array.attrs

        def summary(x: Term) -> list[Node]:
            if is_sampled:
                return totals(Term(index(x.node, (slice(None, None, step),) * 2)))
            return [binned_rows("sum", binned_columns(n, counts[1]), counts[0]) for n in totals(x)]

        found = summarise([(Term(plane), summary) for plane in planes], options)
        widths = [step] * 2 if is_sampled else list(map(bin_width, planes[0].shape, counts))
        cell = [n * self._array.shape[a] / node.shape[a] for n, a in zip(widths, self.plane)]
        return Picture([mean(*sums) for _, sums in found], tuple(cell), self._hues)
