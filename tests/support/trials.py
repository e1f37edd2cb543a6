"""Random images on random grids, with options that cut them into many panels."""

import os

import numpy as np
from oracle import assert_same, tiled

import ooc

MODES = ["reflect", "mirror", "nearest", "constant", "wrap"]


def seeds(usual):
    """`make fuzz` takes more."""
    return range(max(usual, int(os.environ.get("OOC_TRIALS", 0)) * usual // 100))


class Trial:
    def __init__(self, folder, *seed):
        self.rng = rng = np.random.default_rng([abs(int(part)) for part in seed])
        self.folder, self.ndim = folder, self.pick(1, 2, 2, 3, 3)
        longest = {1: 90, 2: 40, 3: 14}[self.ndim]
        self.shape = tuple(int(self.pick(1, 2, *rng.integers(5, longest, 9))) for _ in self.axes)
        self.options = {"chunk_bytes": self.pick(64, 256, 2048), "threads": self.pick(1, 3)}
        self._stored = 0

    @property
    def axes(self):
        return range(self.ndim)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def each(self, *choices):
        return [self.pick(*choices) for _ in self.axes]

    def image(self, dtype):
        return (self.rng.random(self.shape) * 1000).astype(dtype)

    def mask(self):
        return self.rng.random(self.shape) < self.pick(0.1, 0.4, 0.6, 0.9)

    def lazy(self, values):
        if self.rng.random() < 0.15:
            return ooc.asarray(values)
        self._stored += 1
        grid = tuple(min(n, self.pick(2, 3, 4, 7, 16, n)) for n in values.shape)
        suffix = self.pick(".zarr", ".zarr", ".zarr", ".npy")
        return tiled(values, self.folder / f"{self._stored}{suffix}", grid)

    def check(self, lazy, expected, rtol=0):
        """All of it, a part or a maximum, since each is planned in its own way."""
        note = f"{self.shape} {self.options}"
        assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype), note
        way = self.pick("memory", "memory", "store", "part", "maximum") if expected.size else ""
        if way == "store":
            self._stored += 1
            lazy = lazy.save(self.folder / f"{self._stored}.zarr", durable=False, **self.options)
        elif way == "part":
            starts = map(self.rng.integers, expected.shape)
            key = tuple(slice(start, None, self.pick(1, 1, 2, -1)) for start in starts)
            lazy, expected = lazy[key], expected[key]
        elif way == "maximum" and expected.ndim == 2:
            lazy, expected = lazy.max(0), expected.max(0)
        assert_same(lazy.compute(**self.options), expected, rtol, f"{note} {way}")
