"""Random expression trees, each with the value that NumPy gives it.

Floats hold small whole numbers and halves, so most steps are exact and errors cannot build up.
"""

import warnings

import numpy as np
import pandas as pd
from oracle import tiled, values

import ooc

CODECS = [(".zarr", "plain-zstd"), (".zarr", "lz4"), (".h5", "zlib"), (".h5", None), (".npy", None)]
DTYPES = ["?", "i1", "u1", "i4", "i8", "u8", "f4", "f8", "f8", ">i2", "c16"]
UNARY = [np.negative, np.abs, np.sign, np.square, np.floor, np.isnan, np.invert, np.logical_not]
BINARY = [
    np.add,
    np.subtract,
    np.multiply,
    np.maximum,
    np.fmin,
    np.less,
    np.equal,
    np.floor_divide,
    np.bitwise_xor,
]
REDUCTIONS = [
    np.sum,
    np.min,
    np.max,
    np.nansum,
    np.nanmax,
    np.any,
    np.argmax,
    np.count_nonzero,
    np.median,
]


def rolling_max(a, window):
    if isinstance(a, ooc.Array):
        return ooc.rolling(a.astype(float), window, min_count=1).max()
    frame = pd.DataFrame(a.astype(float).reshape(len(a), -1))
    return frame.rolling(window, min_periods=1).max().to_numpy().reshape(a.shape)


def top_k(a, k, axis):
    if isinstance(a, ooc.Array):
        return ooc.top_k(a, k, axis).indices
    return np.take(np.argsort(-a, axis, stable=True), range(k), axis)


def flip_each(a, axis, like):
    declared = {"shape": like.shape[axis], "dtype": like.dtype} if a.size is None else {}
    return np.apply_along_axis(np.flip, axis, a, **declared)


def small_matrices(a):
    """Whose determinants and inverses are whole numbers."""
    t = np.nan_to_num(a.real * 1.0).clip(-9, 9).round()
    return np.stack([np.stack([t * 0 + 1, t], -1), np.stack([t, t * t + 1], -1)], -1)


def rounded(a):
    """What is exact but for rounding becomes exact again."""
    return np.round(a * 4) / 4 + 0.0


def group_max(a, keys):
    if isinstance(a, ooc.Array):
        return ooc.groupby(a, keys).max()
    return np.stack([a[keys == key].max(axis=0) for key in np.unique(keys)])


class Grower:
    """Keeps pairs of a NumPy array and the lazy Array that should equal it."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.pairs, self.log = [], []
        self.leaf(self.first_shape())

    def first_shape(self):
        rows = self.pick([1, 2, 7, 20, 45, 130])
        return (rows, *(self.pick([1, 2, 3, 17]) for _ in range(self.pick([0, 1, 1, 2]))))

    def stored(self, data):
        return ooc.asarray(data, chunklen=self.pick([None, 1, 3, 8, 50]))

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def leaf(self, shape):
        data = values(shape, self.pick(DTYPES), self.rng.integers(1000), nan=self.pick([0, 0, 0.1]))
        data = np.array(np.round(data * 2) / 2, data.dtype) if data.dtype.kind in "fc" else data
        lazy = self.stored(data)
        self.pairs.append((data.astype(lazy.dtype), lazy))  # Zarr gives native byte order
        self.log.append(f"leaf {data.dtype} {shape}")
        return self.pairs[-1]

    def partner(self, shape):
        earlier = [pair for pair in self.pairs if pair[0].shape in (shape, shape[1:])]
        shape = tuple(self.pick([n, n, 1]) for n in shape[self.pick([0, 0, 1]) :])
        return self.pick(earlier) if self.pick([True, False]) else self.leaf(shape)

    def key(self, shape):
        def item(n):
            cut = slice(
                *(self.pick([None, int(self.rng.integers(-n - 1, n + 2))]) for _ in "ab"),
                self.pick([1, 1, 2, -1, -3]),
            )
            return self.pick([cut, cut, slice(None), slice(1, None), n // 2 if n else cut, None])

        return tuple(map(item, shape))

    def operations(self, x):
        """By name: a function, and how many more operands it takes."""
        rng, pick = self.rng, self.pick
        axis, keep = int(rng.integers(max(1, x.ndim))), pick([True, False])
        unary, binary, reduction, dtype = (
            pick(UNARY),
            pick(BINARY),
            pick(REDUCTIONS),
            pick(["f8", "i8", "?"]),
        )
        over, key, order, number = (
            pick([axis, axis, None]),
            self.key(x.shape),
            rng.permutation(x.ndim),
            pick([1, 2, 5]),
        )
        rows = len(x) if x.ndim else 0
        at, keys = (
            rng.integers(0, max(rows, 1), pick([3, 60])),
            rng.integers(0, pick([3, 40]), rows),
        )
        first = (slice(None), *[0] * (x.ndim - 1))
        return {
            unary.__name__: (unary, 0),
            binary.__name__: (binary, 1),
            f"{binary.__name__} {number}": (lambda a: binary(number, a), 0),
            "where": (lambda a, b: np.where(b, a, b), 1),
            f"astype {dtype}": (lambda a: np.where(a == a, a, 0).real.clip(0, 99).astype(dtype), 0),
            f"{reduction.__name__} {over} {keep}": (
                lambda a: reduction(a, axis=over, keepdims=keep),
                0,
            ),
            f"centre {axis}": (lambda a: np.maximum(a, a.min(axis, keepdims=True)), 0),
            f"index {key}": (lambda a: a[key], 0),
            f"transpose {order}": (lambda a: a.transpose(order), 0),
            "reshape": (lambda a: a.reshape(-1, *x.shape[2:]), 0),
            f"concat {axis}": (lambda a: np.concatenate([a, np.flip(a, axis)], axis), 0),
            f"roll {axis}": (lambda a: np.roll(a, number, axis), 0),
            f"repeat {axis}": (lambda a: np.repeat(a, 2, axis), 0),
            f"pad {number}": (lambda a: np.pad(a, number % 3, "edge"), 0),
            f"diff {axis}": (lambda a: np.diff(a, axis=axis), 0),
            f"cumsum {axis}": (lambda a: np.cumsum(a, axis), 0),
            f"sort {axis}": (lambda a: np.sort(a, axis, stable=True), 0),
            f"argsort {axis}": (lambda a: np.argsort(a, axis, stable=True), 0),
            "take": (lambda a: a[at], 0),
            "filter rows": (lambda a: a[a[first] > 0], 0),
            "filter": (lambda a: a[a != 1], 0),
            "unique": (lambda a: np.unique(a.real), 0),
            "gram": (lambda a: np.tensordot(a.real > 0, (a.real > 1) * 1, (0, 0)), 0),
            f"rolling {number}": (lambda a: rolling_max(a.real, number), 0),
            f"top_k {number} {axis}": (lambda a: top_k(a.real * 1.0, number, axis), 0),
            f"partition {axis}": (lambda a: np.partition(a, 0, axis).take([0], axis), 0),
            f"unique {axis}": (lambda a: np.unique(a.real > 0, axis=axis), 0),
            f"delete {number} {axis}": (lambda a: np.delete(a, [0, number], axis), 0),
            f"rot90 {number}": (lambda a: np.rot90(a, number), 0),
            "block": (lambda a: np.block([[a, a], [a, a]]), 0),
            "dstack": (lambda a: np.dstack([a, a]), 0),
            "view": (lambda a: (a.real > 0).astype("i2").view("u1"), 0),
            f"sum where {over}": (lambda a, b: a.sum(over, initial=1, where=b.real > 0), 1),
            f"trapezoid {axis}": (lambda a: np.trapezoid(a, axis=axis), 0),
            f"apply {axis}": (lambda a: flip_each(a, axis, x), 0),
            f"fft {axis}": (lambda a: rounded(np.fft.fft(a.real * 1.0, 4, axis)), 0),
            "inv": (lambda a: rounded(np.linalg.inv(small_matrices(a))), 0),
            "group": (lambda a: group_max(a.real, keys), 0),
        }

    def grow(self):
        pair = self.pick([self.pairs[-1]] * 4 + self.pairs)
        name, (function, more) = self.pick(list(self.operations(pair[0]).items()))
        operands = [pair, *(self.partner(pair[0].shape) for _ in range(more))]
        try:
            expected = np.asarray(function(*(operand[0] for operand in operands)))
        except (TypeError, ValueError, IndexError, OverflowError):
            return
        inexact = expected.dtype.kind in "fc" and np.nanmax(abs(expected), initial=0) > {2: 50}.get(
            expected.itemsize, 1e4
        )
        complex_nan = (
            expected.dtype.kind == "c" and np.isnan(expected).any()
        )  # which part is unspecified
        if (
            expected.size > 6000
            or inexact
            or complex_nan
            or (not pair[0].ndim and name[:3] in "cen cum sor arg rep rol pad top par")
        ):
            return
        self.log.append(
            f"{name} of {[at for o in operands for at, p in enumerate(self.pairs) if p is o]}"
        )
        self.pairs.append((expected, function(*(operand[1] for operand in operands))))

    def grown(self, steps):
        """The last two values: NumPy's, and the lazy ones."""
        try:
            with warnings.catch_warnings(action="ignore"):
                for _ in range(steps):
                    self.grow()
        finally:
            print("\n".join(f"{at}: {line}" for at, line in enumerate(self.log)))
        return zip(*self.pairs[-2:])


class TiledGrower(Grower):
    """Its inputs are files, with random grids and codecs."""

    def __init__(self, seed, folder):
        self.folder = folder
        super().__init__(seed)

    def first_shape(self):
        return tuple(self.pick([1, 5, 12, 12, 19, 19]) for _ in range(self.pick([2, 3, 3])))

    def stored(self, data):
        if not (data.ndim and data.size):
            return ooc.asarray(data)
        chunks = tuple(self.pick([1, 2, 4, 5, n]) for n in data.shape)
        suffix, codec = self.pick(CODECS)
        self.log.append(f"{suffix} {codec} {chunks}")
        return tiled(data, self.folder / f"{len(self.log)}{suffix}", chunks, codec)
