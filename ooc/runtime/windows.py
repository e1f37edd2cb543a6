"""Boxes of inputs, seen as inputs of their own. Those of a panel move with its `Origin`."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from ooc.graph.boxes import Box, Window, lengths
from ooc.graph.node import Node
from ooc.runtime.readers import Slot
from ooc.runtime.sharing import ChunkRing, track
from ooc.storage.protocols import Corner, Source


class Origin:
    """How far along each cut the panel at work lies from the one that was planned."""

    shift: tuple[int, ...] = ()
    rings: Mapping[Hashable, ChunkRing] = {}  # by `track`, for windows that overlap other panels'

    def corner(self, box: Box) -> Corner:
        return tuple(
            [s.start if s.cut is None else s.start + s.pace * self.shift[s.cut] for s in box]
        )


class Part(Source):
    def __init__(self, node: Node, source: Source, origin: Origin) -> None:
        assert isinstance(node.op, Window)
        self.store, self._origin = source, origin
        self._box, self._dropped = node.op.box, node.op.dropped
        self.name, self.shape, self.dtype = source.name, node.shape, node.dtype
        self.flat, self.read_overhead = source.flat, source.read_overhead + source.kept_bytes
        self.chunk_shape = source.chunk_shape[self._dropped :]
        self.chunklen = self.chunk_shape[0]

    @property
    def ring(self) -> ChunkRing | None:
        rings = self._origin.rings
        return rings.get(track(self.store, self._box)) if rings else None

    @property
    def decoded_bytes(self) -> int:
        """Of the chunks that it touches."""
        if self.flat:
            return math.prod(self.shape) * self.dtype.itemsize
        sides = zip(self._box, self.store.chunk_shape, self.store.shape)
        spans = [min(s.stop + -s.stop % size, n) - s.start // size * size for s, size, n in sides]
        return math.prod(spans) * self.dtype.itemsize

    def _corner(self, inside: Corner) -> Corner:
        corner = self._origin.corner(self._box)
        return tuple([a + b for a, b in zip(corner, (0,) * self._dropped + inside)])

    def read(self, start: int, stop: int, out: np.ndarray) -> None:
        self.read_box((start, *[0] * (out.ndim - 1)), out)

    def read_box(self, corner: Corner, out: np.ndarray) -> None:
        (self.ring or self.store).read_box(self._corner(corner), out[(None,) * self._dropped])

    def prefetch(self, corner: Corner, shape: tuple[int, ...]) -> None:
        self.store.prefetch(self._corner(corner), (1,) * self._dropped + shape)

    def check(self) -> None:
        self.store.check()

    def fingerprint(self) -> str:
        return f"{self.store.fingerprint()}{self._box}"


class SlotPart(Slot):
    """Of a NumPy array, or of a value that an earlier pass left in memory."""

    def __init__(self, node: Node, whole: np.ndarray | Slot, origin: Origin) -> None:
        assert isinstance(node.op, Window)
        self._whole, self._box, self._origin = whole, node.op.box, origin
        super(Slot, self).__init__(node)
        self.value_shape, self.is_input = node.shape, isinstance(whole, np.ndarray)

    @property
    def array(self) -> Any:
        whole = self._whole.value() if isinstance(self._whole, Slot) else self._whole
        sides = zip(self._origin.corner(self._box), lengths(self._box))
        return whole[tuple([slice(start, start + length) for start, length in sides])]


class ReshapedSlot(Slot):
    def __init__(self, like: Node, slot: Slot) -> None:
        super(Slot, self).__init__(like)
        self._slot, self.value_shape, self.is_input = slot, like.shape, slot.is_input

    @property
    def array(self) -> Any:
        return self._slot.array.reshape(self.shape)
