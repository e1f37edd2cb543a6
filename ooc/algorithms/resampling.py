"""An image at other coordinates. Each tile of the result reads the box that it falls into.

Coordinates are worked out for the whole image, as SciPy does it, and only then moved to the box by
a whole number. So they round alike for any tiles, and a tie goes where SciPy sends it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ooc.errors import require
from ooc.graph.node import Shape
from ooc.storage.chunks.grid import cells
from ooc.storage.protocols import BoxSource, Corner, Source

Image = Source | np.ndarray
_BOX_ROOM = 8  # in `chunk_bytes`, for the box that a tile reads


class Stretch(NamedTuple):
    """Along each axis, position `p` is at `(p + shift) * zoom + after`."""

    shifts: tuple[float, ...]
    zooms: tuple[float, ...]
    after: float = 0.0

    @property
    def matrix(self) -> np.ndarray:
        return np.diag(self.zooms)

    def coordinates(self, positions: Sequence[np.ndarray]) -> list[np.ndarray]:
        axes = zip(positions, self.shifts, self.zooms)
        return [(at + shift) * zoom + self.after for at, shift, zoom in axes]


class Affine(NamedTuple):
    rows: tuple[tuple[float, ...], ...]
    offsets: tuple[float, ...]

    @property
    def matrix(self) -> np.ndarray:
        return np.array(self.rows)

    def coordinates(self, positions: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [
            sum([at * factor for at, factor in zip(positions, row) if factor], np.array(offset))
            for row, offset in zip(self.rows, self.offsets)
        ]


class Sampling(NamedTuple):
    transform: Stretch | Affine
    order: int
    mode: str
    cval: float


def _folded(at: np.ndarray, length: int, mode: str) -> np.ndarray:
    """Coordinates within the image, or less than a pixel outside it, that give the same values."""
    if mode.endswith("constant") or mode == "nearest" or 0 <= at.min() <= at.max() <= length - 1:
        return at
    if length == 1:
        return np.zeros_like(at)
    if mode == "wrap":
        inside = np.where(at < 0, length - 1 - -at % (length - 1), at % (length - 1))
    elif mode == "grid-wrap":
        inside = at % length
    elif mode == "mirror":
        inside = abs(at) % (2 * length - 2)
        inside = np.where(inside >= length - (at < 0), 2 * length - 2 - inside, inside)
    else:
        inside = np.where(at < 0, -at - 1, at)
        inside = np.where(inside < 0, inside, inside % (2 * length))
        inside = np.where(inside >= length, 2 * length - 1 - inside, inside)
    return np.where((at < 0) | (at > length - 1), inside, at)


class Resampled(BoxSource):
    """As a store, it is planned like one. `image` is None where it is only planned."""

    def __init__(
        self, image: Image | None, like: Any, result: Any, sampling: Sampling, chunk_bytes: int
    ) -> None:
        self._image, self._sampling = image, sampling
        self._whole, self._element = like.shape, like.dtype
        self.shape, self.dtype, self.attrs = result.shape, result.dtype, {}
        self.name = f"samples of {image.name}" if isinstance(image, Source) else "samples"
        self.is_remote = isinstance(image, Source) and image.is_remote
        self._chunk = getattr(image, "chunk_shape", (*[1] * (like.ndim - 1), 64))
        self._slopes = abs(sampling.transform.matrix)
        tile = self._best_tile(chunk_bytes)
        self.set_grid(tile)
        self._usual_box, pixels = self._box(tile), math.prod(tile)
        read = math.prod(self._usual_box)
        self.redecodes = self._decoded(tile) * pixels / max(pixels, read)
        own = 3 * read * like.dtype.itemsize + 8 * pixels * (3 * like.ndim + 2)
        self.read_overhead = own + getattr(image, "read_overhead", 0)

    def _box(self, tile: Sequence[int]) -> list[int]:
        spans = self._slopes @ (np.array(tile) - 1)
        return [min(n, math.ceil(min(span, n)) + 4) for n, span in zip(self._whole, spans)]

    def _decoded(self, tile: Sequence[int]) -> float:
        """The pixels that are decoded for each of the result."""
        spans = zip(self._whole, self._slopes @ (np.array(tile) - 1), self._chunk)
        return math.prod([min(n, span + chunk) for n, span, chunk in spans]) / math.prod(tile)

    def _best_tile(self, chunk_bytes: int) -> Shape:
        tile = [1] * len(self.shape)
        room = max(_BOX_ROOM * chunk_bytes // self._element.itemsize, 2 * math.prod(self._chunk))
        while 4 * math.prod(tile) <= chunk_bytes:
            wider = [
                [*tile[:axis], min(2 * tile[axis], self.shape[axis]), *tile[axis + 1 :]]
                for axis in reversed(range(len(tile)))
                if tile[axis] < self.shape[axis]
            ]
            if not (wider := [each for each in wider if math.prod(self._box(each)) <= room]):
                break
            tile = min(wider, key=self._decoded)
        return tuple(tile)

    def fingerprint(self) -> str:
        raise NotImplementedError("a job is known by the image")

    def _read_box(self, corner: Corner, out: np.ndarray) -> None:
        for _, _, place in cells(corner, out.shape, self.chunk_shape):
            positions = np.ix_(*[np.arange(s.start, s.stop) + at for s, at in zip(place, corner)])
            axes = zip(self._sampling.transform.coordinates(positions), self._whole)
            folded = [_folded(at, length, self._sampling.mode) for at, length in axes]
            out[place] = self._sample(folded)

    def _sample(self, coordinates: list[np.ndarray]) -> np.ndarray:
        _, order, mode, cval = self._sampling
        box, shape = [], np.broadcast_shapes(*[at.shape for at in coordinates]) or (1,)
        for at, length in zip(coordinates, self._whole):
            low, high = np.floor(np.clip([at.min(), at.max()], 0, length - 1)).astype(int).tolist()
            # Only "grid-wrap" finds the neighbour of the last pixel far away.
            box.append(range(max(0, low - 1), min(high + 2, length + (mode == "grid-wrap"))))
        for axis, (used, usual) in enumerate(zip(box, self._usual_box)):
            if len(used) > usual + 1:
                return self._in_halves(np.broadcast_arrays(*coordinates), axis)
        points = np.empty((len(box), *shape))
        for row, at, used in zip(points, coordinates, box):
            np.subtract(at, used.start, out=row)
        sample = require("scipy.ndimage", "images").map_coordinates
        return sample(self._values(box), points, self.dtype, order, mode, cval, prefilter=False)

    def _in_halves(self, coordinates: Sequence[np.ndarray], axis: int) -> np.ndarray:
        """For a tile that wraps round, and so needs both ends of an axis but not its middle."""
        at, out = coordinates[axis], np.empty(coordinates[0].shape, self.dtype)
        low = at <= (at.min() + at.max()) / 2
        for half in low, ~low:
            out[half] = self._sample([each[half] for each in coordinates])
        return out

    def _values(self, box: list[range]) -> np.ndarray:
        """Positions past the end are those at the start."""
        image, values = self._image, np.empty([len(used) for used in box], self._element)
        for _, inside, place in cells(tuple([r.start for r in box]), values.shape, self._whole):
            if isinstance(image, np.ndarray):
                values[place] = image[inside]
            elif image:
                part = np.empty_like(values[place]) if values[place].size < values.size else values
                image.read_box(tuple([side.start for side in inside]), part)
                values[place] = part
        return values
