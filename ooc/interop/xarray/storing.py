"""Streams Arrays, from shared passes, into the variables that xarray has created or opened."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from operator import add, mul
from pathlib import Path
from typing import Any

import numpy as np

from ooc.api.array import Array
from ooc.errors import Error, FormatError
from ooc.graph.node import Node, Shape
from ooc.jobs.session import Session
from ooc.options import resolve
from ooc.planning.passes import Request
from ooc.runtime.readers import Slot
from ooc.storage.chunks.writing import ChunkedSink
from ooc.storage.containers import Tiling
from ooc.storage.protocols import Corner, Grid, Sink
from ooc.storage.zarr import metadata
from ooc.storage.zarr.location import Location
from ooc.storage.zarr.sink import ZarrSink
from ooc.storage.zarr.source import ZarrSource


def store(
    arrays: Sequence[Array], targets: Sequence[Any], regions: Sequence[Any], **options: Any
) -> None:
    with Session(resolve(options)) as session:
        requests, scalars = [], []
        nodes = session.resolve([array._node for array in arrays])
        for node, target, region in zip(nodes, targets, regions):
            if not node.ndim:
                scalars.append((target, slot := Slot(node)))
                requests.append(Request(node, slot))
            elif node.size:
                requests.append(Request(node, _sink(node, target, region)))
        if requests:
            session.run(requests)
        for target, slot in scalars:
            target[...] = slot.value()


def _sink(node: Node, target: Any, region: Any) -> Sink:
    origin = (0,) * node.ndim
    if region:
        origin = tuple(part.indices(length)[0] for part, length in zip(region, target.shape))
    is_local = type(getattr(target, "store", None)).__name__ == "LocalStore"
    is_plain = node.dtype.kind in "biuf" and node.dtype == target.dtype
    if is_local and is_plain and hasattr(target, "config"):
        folder = Path(target.store.root, target.path).resolve()
        with contextlib.suppress(FormatError):  # codecs that ooc lacks, or that change values
            return LocalZarrSink(folder, node.shape, origin, target.config.write_empty_chunks)
    return VariableSink(target, node.shape, node.dtype, origin)


class LocalZarrSink(ZarrSink):
    """Encodes the chunks itself, which takes half the time that zarr-python does."""

    def __init__(self, folder: Path, shape: Shape, origin: Corner, keeps_empty: bool) -> None:
        location = Location(str(folder))
        if not (node := metadata.load(location)):
            raise Error(f"{folder} was removed by another writer")
        stored = ZarrSource(location, node)
        old = None if shape == stored.shape else stored
        super().__init__(location, node, shape, stored.dtype, location, old, origin)
        self._key = node.key
        self._keeps_empty = keeps_empty or node.document.get("fill_value") is None

    def store(self, index: tuple[int, ...], values: np.ndarray) -> None:
        if self._keeps_empty or not _is_all(values, self._layout.fill):
            super().store(index, values)
        else:
            self._location.put(self._layout.key(index), None)

    def check(self) -> None:
        if not self._location.stamp(self._key):
            raise Error(f"this process cannot see {self._location.path}")


def _is_all(values: np.ndarray, fill: np.ndarray) -> bool:
    """Any NaN is as good as another, but zeros have signs."""

    def is_fill(x: Any) -> Any:
        return x != x if fill != fill else (x == fill) & (np.signbit(x) == np.signbit(fill))

    return bool(is_fill(values.flat[0]) and is_fill(values).all())


def _grid(target: Any) -> Grid:
    """The box that is encoded together, if any is."""
    if hasattr(target, "shards"):
        return tuple(target.shards or target.chunks)
    variable = target.get_array() if hasattr(target, "get_array") else target
    if hasattr(variable, "chunking"):  # netCDF4
        chunks = variable.chunking()
        return tuple(chunks) if isinstance(chunks, list) else None
    return getattr(variable, "chunks", None)


class VariableSink(ChunkedSink):
    """Assigns to the variable, so that its own library encodes it. A call takes several chunks."""

    shared = False

    def __init__(self, target: Any, shape: Shape, dtype: np.dtype, origin: Corner) -> None:
        stored = _grid(target)
        tiling = Tiling(stored or (1,) * len(shape), tuple(map(add, origin, shape)), dtype.itemsize)
        grid = tuple(tiling.steps) if stored else (1, *shape[1:])
        super().__init__(shape, dtype, grid, None, origin)
        self._target, self.flat, self.write_overhead = target, not stored, 2 * tiling.overhead

    def write_box(self, corner: Corner, block: np.ndarray) -> None:
        if self.flat:
            self._assign(tuple(map(add, self.origin, corner)), block)
        else:
            super().write_box(corner, block)

    def store(self, index: tuple[int, ...], values: np.ndarray) -> None:
        self._assign(tuple(map(max, map(mul, index, self._grid), self.origin)), values)

    def _assign(self, corner: Corner, values: np.ndarray) -> None:
        self._target[tuple(map(slice, corner, map(add, corner, values.shape)))] = values
