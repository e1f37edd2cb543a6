"""Writing an OME-Zarr image: a dataset whose members are the levels of its pyramid."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from ooc.errors import FormatError, Message, Option
from ooc.storage import containers, conventions, placement
from ooc.storage.chunks.grid import TILE, asked, tile_sides
from ooc.storage.conventions import DIMENSIONS
from ooc.storage.formats import IMAGE_OPTIONS, warn_ignored
from ooc.storage.placement import BY_AXIS, BY_CHANNEL, CHANNELS, GEO, LABELS, SIZE, Placement
from ooc.storage.protocols import Grid, Sink, Source, TableSource, WriteOptions
from ooc.storage.pyramids import HalvedSource, Halving, PyramidSink, halved_shape
from ooc.storage.zarr import groups, metadata, ome
from ooc.storage.zarr.draft import Draft, Parts
from ooc.storage.zarr.location import Location
from ooc.storage.zarr.metadata import ZarrNode
from ooc.storage.zarr.source import LevelSource, ZarrSource
from ooc.warning import warn

_MOST_LEVELS = 32


class ImageDraft(Draft):
    def __init__(self, path: str, options: WriteOptions) -> None:
        super().__init__(path, options)
        levels = options.levels
        if levels is not None and (
            isinstance(levels, bool) or levels not in range(1, _MOST_LEVELS)
        ):
            problem = f" counts the full image too, so it is from 1 to {_MOST_LEVELS - 1}"
            raise ValueError(Message(Option("levels"), problem, f", and not {levels!r}"))
        if options.downsample not in (None, "mean", "nearest"):
            raise ValueError(f'downsample is "mean" or "nearest", not {options.downsample!r}')
        self._is_image, self._is_labels = False, self.parts[-2:-1] == ("labels",)
        self._omero: Callable[[], dict[str, Any]] | None = None

    def is_own(self, group: ZarrNode) -> bool:
        return bool(ome.level_paths(group))

    def add(
        self,
        staging: Location,
        column: str | None,
        shape: tuple[int, ...],
        dtype: np.dtype,
        grid: Grid,
    ) -> Sink:
        if self.old and self.is_update and self.is_own(self.old):
            if column is not None:
                raise ValueError(f"cannot add a table to the image {self.top.path}")
            return self._extend(staging, shape, dtype)
        if not self._takes(column, shape, dtype):
            return super().add(staging, column, shape, dtype, grid)
        self._is_image, options = True, self.options
        attrs = options.attrs_of(None)
        dims = placement.completed(attrs.pop(DIMENSIONS, None), len(shape))
        is_labels = (said := attrs.pop(LABELS, None)) is not None or self._is_labels
        is_whole = dtype.kind == "b" or (dtype.kind in "iu" and dtype.itemsize >= 4)
        method = options.downsample or ("nearest" if is_labels or is_whole else "mean")
        halving = _halving(method, attrs, dtype)

        shapes = [shape]
        for _ in range(1, self._count_levels(shape)):
            shapes.append(halved_shape(shapes[-1]))
        places = list(self._places(attrs, dims, len(shapes), halving))
        name = self.root.join(*self.parts).path.rpartition("/")[2].removesuffix(".ome.zarr")
        about: dict[str, Any] = {
            "multiscales": ome.multiscales(self.version, dims, places, method, name)
        }
        if is_labels and method == "nearest":
            source = {"source": {"image": "../../"}} if self._is_labels else {}
            version = {"version": "0.4"} if self.version == 2 else {}
            about[LABELS] = ome.legend(said) | source | version
        attrs = {k: v for k, v in attrs.items() if k not in placement.found(attrs, ()) or k in GEO}
        for axis in (axis for axis, name in enumerate(dims) if name in CHANNELS):
            names, colors = placement.channels(places[0], dims[axis], shape[axis])
            if LABELS in about:  # which viewers must not blend
                attrs |= {key: places[0][key] for key in BY_CHANNEL if key in places[0]}
            elif names or colors:
                samples = self._samples(staging, len(shapes) - 1, axis, halving.marker)
                self._omero = partial(ome.omero, names, colors, samples)
        self.options = options = options._replace(
            groups={"": ome.with_section(self.version, {}, about)},
            column_attrs={
                str(number): attrs | {k: place[k] for k in GEO if k in place} | {DIMENSIONS: dims}
                for number, place in enumerate(places)
            },
            attrs=None,
        )
        sinks = self._add_levels(staging, shapes, dtype, grid)
        return self._chained(staging, sinks, shapes, dtype, halving)

    def _takes(self, column: str | None, shape: tuple[int, ...], dtype: np.dtype) -> bool:
        """What cannot be an image is saved as in any Zarr, unless an image's options were given."""
        options = self.options
        problem = "an OME-Zarr image is an array of numbers with 2 to 5 axes, begun without append"
        asked = [name for name in IMAGE_OPTIONS if getattr(options, name) is not None]
        is_fit = column is None and 2 <= len(shape) <= 5 and all(shape) and dtype.kind in "biuf"
        if is_fit and not options.append:
            conventions.check_dims(options.dims, shape)
            conventions.named(given := options.attrs_of(None).get(DIMENSIONS), [], "", len(shape))
            if ome.takes_axes(dims := placement.completed(given, len(shape))):
                return True
            problem = f"OME-Zarr cannot have the axes {tuple(dims)}. It takes a time (t) and a "
            problem += "channel (c), if any, and then two or three axes of space"
            if asked or options.dims:
                raise ValueError(Message(f"{problem}: name them with ", Option("dims")))
        for name in asked:
            raise ValueError(Message(f"{problem}, so this cannot have ", Option(name)))
        if not self.is_update:
            warn(f"{self.path} is saved as plain Zarr, since {problem}")
        return False

    def _extend(self, staging: Location, shape: tuple[int, ...], dtype: np.dtype) -> Sink:
        """The levels grow together, each by the half of what the one before gains."""
        assert self.old
        image, paths = LevelSource(self.top, self.old, 0), ome.level_paths(self.old)
        levels, method = [image, *image.coarser()], ome.method(self.old)
        is_halved = all(b.shape == halved_shape(a.shape) for a, b in pairwise(levels))
        if not is_halved or method not in ("mean", "nearest"):
            raise FormatError(f"{self.top.path} has a pyramid that ooc cannot extend")
        options, halving = self.options, _halving(method, image.attrs, image.dtype)
        asked = [name for name in IMAGE_OPTIONS if getattr(options, name) is not None]
        warn_ignored(self.path, asked, "the image keeps its own", options)
        if "omero" in ome.section(self.old) and (image.dimensions() or [""])[0] in CHANNELS:
            warn(f"{self.path}: the channels that are appended get no names or colours")
        described = dict.fromkeys(paths, options.attrs or {})
        self._is_image = True
        self.options = options = options._replace(groups={}, column_attrs=described, attrs=None)
        sink = super().add(staging, paths[0], shape, dtype, None)
        self.options = options._replace(chunks=None, chunklen=None, shards=None)
        for (finer, path), level in zip(pairwise(paths), levels[1:]):
            new = HalvedSource(self._staged(staging, finer), halving, level.shape[0])
            if not new.shape[0]:
                break
            self.copies.append((new, super().add(staging, path, new.shape, new.dtype, None)))
        return sink

    def _staged(self, staging: Location, level: str) -> Source:
        path = (*self.inner, *containers.member_path(level))
        at, node = staging.join(*path), self.arrays[path]
        source = ZarrSource(at, node._replace(stamp=at.stamp(node.key) if node.stamp else None))
        source.fill = None
        return source

    def _samples(
        self, staging: Location, level: int, axis: int, marker: float | None
    ) -> Iterator[np.ndarray]:
        """The valid values of each channel in the middle tile of a level, once that is written."""
        source = self._staged(staging, str(level))
        sides = [*[1] * (len(source.shape) - 2), *[min(n, TILE) for n in source.shape[-2:]]]
        corner = [(length - side) // 2 for length, side in zip(source.shape, sides)]
        for channel in range(source.shape[axis]):
            corner[axis] = channel
            source.read_box(tuple(corner), values := np.empty(sides, source.dtype))
            yield values[np.isfinite(values) & (values != marker if marker is not None else True)]

    def _count_levels(self, shape: tuple[int, ...]) -> int:
        """Labels have as many as their image, and an image enough for the last to be one tile."""
        depth = len(self.parts) - 2
        is_inside = self._is_labels and depth < len(self.groups)
        own = len(ome.level_paths(self.groups[depth])) if is_inside else 0
        return self.options.levels or own or 1 + ((max(shape[-2:]) - 1) // TILE).bit_length()

    def _places(
        self, attrs: dict[str, Any], dims: list[str], count: int, halving: Halving
    ) -> Iterator[Placement]:
        place = {k: v for k, v in placement.found(attrs, dims).items() if k not in BY_AXIS}
        place |= placement.requested(attrs, dims, self.options)
        place[SIZE] = dict.fromkeys(dims[-2:], 1) | place.get(SIZE, {})
        for _ in range(count):
            yield place
            for name in dims[-2:]:
                place = placement.sampled(place, name, 0.5 * halving.is_mean, 2)

    def _add_levels(
        self, staging: Location, shapes: list[tuple[int, ...]], dtype: np.dtype, grid: Grid
    ) -> list[Sink]:
        options, shape = self.options, shapes[0]
        for name in ("chunks", "shards")[: 2 - isinstance(options.shards, int)]:
            asked(name, options._replace(groups=None), "0", len(shape))  # for its refusals
        given = asked("chunks", options, "0", len(shape))
        given[0] = given[0] or options.chunklen
        sides = _chunks(shape, dtype.itemsize, grid, options.chunk_bytes)
        sides = tuple(n if side == -1 else side or own for side, own, n in zip(given, sides, shape))
        sinks = []
        for number, shape in enumerate(shapes):
            chunks = sides if any(given) and not number else None
            self.options = options._replace(chunks=chunks, chunklen=None)
            sinks.append(super().add(staging, str(number), shape, dtype, sides))
        return sinks

    def _chained(
        self,
        staging: Location,
        sinks: list[Sink],
        shapes: list[tuple[int, ...]],
        dtype: np.dtype,
        halving: Halving,
    ) -> Sink:
        """The sink of the full image. Levels beyond its reach are made from the last within it."""
        chain, number = [], 0
        while number < len(sinks):
            chunk_bytes = self.options.chunk_bytes
            sink = PyramidSink(sinks[number:], shapes[number], dtype.itemsize, halving, chunk_bytes)
            if number:
                finer = self._staged(staging, str(number - 1))
                self.copies.append((HalvedSource(finer, halving), sink))
            chain.append(sink)
            number += len(sink.levels)
        return chain[0]

    def _new_array(self, *args: Any) -> ZarrNode:
        node = super()._new_array(*args)
        is_nested = self._is_image and self.version == 2  # as version 0.4 prescribes
        return (
            node._replace(document=node.document | {"dimension_separator": "/"})
            if is_nested
            else node
        )

    @contextmanager
    def publishing(self) -> Iterator[None]:
        if self._omero and self.options.groups:
            about = ome.with_section(
                self.version, self.options.groups[""], {"omero": self._omero()}
            )
            self.options = self.options._replace(groups={"": about})
        with super().publishing():
            yield
        if self._is_image and self._is_labels and not self.is_update:
            with groups.locked(self.root):
                self._list_labels(self.parts[:-1])

    def _list_labels(self, path: Parts) -> None:
        """Viewers find the labels of an image by a list in the group that holds them."""
        if not (group := metadata.load(location := self.root.join(*path))):
            return
        names = list(dict.fromkeys([*ome.section(group).get("labels", ()), self.parts[-1]]))
        group = group._replace(attrs=ome.with_section(self.version, group.attrs, {"labels": names}))
        group.store(location)
        for depth in range(len(path)):
            entries = {"/".join(path[depth:]): group}
            groups.consolidate(self.root.join(*path[:depth]), self.version, None, entries)

    def _check_grown_together(self) -> None:
        """Levels differ in their lengths."""

    def finish(self) -> Source | TableSource:
        members = super().finish()
        return self._open(self.inner) if self._is_image else members


def _halving(method: str, attrs: Mapping[str, Any], dtype: np.dtype) -> Halving:
    marker = attrs.get("_FillValue", attrs.get("missing_value"))
    return Halving(method == "mean", marker if conventions.representable(marker, dtype) else None)


def _chunks(shape: tuple[int, ...], itemsize: int, grid: Grid, chunk_bytes: int) -> tuple[int, ...]:
    """Tiles of one plane, unless the inputs are cut into cubes or the planes are tiny."""
    rows = len(shape) - 2
    if grid and math.prod(grid[:rows]) > 1 and all(32 <= grid[a] < shape[a] for a in (-2, -1)):
        return grid
    sides = [*[1] * rows, *tile_sides(shape, rows, grid)]
    while (
        rows
        and sides[rows - 1] < shape[rows - 1]
        and 32 * math.prod(sides) * itemsize < chunk_bytes
    ):
        sides[rows - 1] *= 2
    return tuple(sides)
