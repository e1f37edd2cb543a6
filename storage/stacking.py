"""A stored array as one row of a stack of them."""

from __future__ import annotations

import numpy as np

from ooc.storage.protocols import BoxSource, Corner, Source


class StackedSource(BoxSource):
    """Boxes of it are read in place, where `x[None]` would first hold all of `x`."""

    def __init__(self, inner: Source) -> None:
        self._inner, self.name, self.attrs = inner, inner.name, inner.attrs
        self.shape, self.dtype = (1, *inner.shape), inner.dtype
        self.flat, self.is_remote, self.is_image = inner.flat, inner.is_remote, inner.is_image
        self.read_overhead = inner.read_overhead
        self.set_grid((1, *inner.chunk_shape))

    def read_box(self, corner: Corner, out: np.ndarray) -> None:
        if out.size:
            self._read_box(corner, out)  # which checks the store

    def _read_box(self, corner: Corner, out: np.ndarray) -> None:
        self._inner.read_box(corner[1:], out[0])

    def prefetch(self, corner: Corner, shape: tuple[int, ...]) -> None:
        self._inner.prefetch(corner[1:], shape[1:])

    def check(self) -> None:
        self._inner.check()

    def fingerprint(self) -> str:
        return self._inner.fingerprint()
