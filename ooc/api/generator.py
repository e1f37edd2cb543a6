"""`ooc.random.Generator`. A seed's values are a promise, so these formulas can never change."""

from __future__ import annotations

import math
import operator
import threading
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ooc.api.array import Array
from ooc.api.namespace import FUNCTIONS
from ooc.functions import draws
from ooc.functions.draws import Draw, checked, non_negative, positive, real, within
from ooc.functions.elementwise import Term, astype, where
from ooc.functions.operands import as_node, to_node

_MOST_MEAN = 9e18  # of counts, which must fit an int64
_counting = threading.Lock()


def _array(value: Any, dtype: Any = np.float64) -> Array:
    return Array(astype(value, dtype))


def _floating(dtype: Any) -> np.dtype:
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise TypeError(f"dtype must be float32 or float64, not {np.dtype(dtype)}")
    return np.dtype(dtype)


class Generator:
    """Lazy random arrays, with the arguments of `numpy.random.Generator` but other values.

    Each call is a new draw. An element depends only on the seed, the number of earlier draws, the
    parameters and its position in C order. Parameters may be Arrays.
    """

    def __init__(self, seed: Any = None) -> None:
        if isinstance(seed, np.random.Generator | np.random.BitGenerator | np.random.RandomState):
            raise TypeError("NumPy's generators cannot be continued: give a seed")
        is_sequence = isinstance(seed, np.random.SeedSequence)
        self._seed, self._draws = seed if is_sequence else np.random.SeedSequence(seed), 0

    def __repr__(self) -> str:
        seed = self._seed
        child = f", spawn_key={seed.spawn_key}" if seed.spawn_key else ""
        return f"ooc.random.Generator(seed={seed.entropy}{child}, draws={self._draws})"

    def _key(self) -> bytes:
        with _counting:
            number, self._draws = self._draws, self._draws + 1
        spawn_key, pool_size = (*self._seed.spawn_key, number), self._seed.pool_size
        seed = np.random.SeedSequence(self._seed.entropy, spawn_key=spawn_key, pool_size=pool_size)
        return seed.generate_state(4, np.uint64).astype("<u8").tobytes()

    def _draw(self, size: Any, *parameters: Any) -> Draw:
        positions = draws.positions_for(draws.draw_shape(size), list(map(as_node, parameters)))
        return Draw(self._key(), positions)

    def spawn(self, n_children: int) -> list[Generator]:
        """Generators that are independent of this one and of each other."""
        return [Generator(seed) for seed in self._seed.spawn(n_children)]

    def random(self, size: Any = None, dtype: Any = np.float64) -> Array:
        """Uniform in [0, 1)."""
        dtype = _floating(dtype)
        value = self._draw(size).sample("uniform")
        return _array(np.floor(value * 2.0**24) * 2.0**-24 if dtype == "f4" else value, dtype)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Array:
        low, high = real("low", low), real("high", high)
        width = high - low
        wrong = (width < 0) | ~np.isfinite(width)
        width = checked(width, wrong, "high - low must be finite and not negative")
        return _array(low + width * self._draw(size, width).sample("uniform"))

    def integers(
        self, low: Any, high: Any = None, size: Any = None, dtype: Any = np.int64,
        endpoint: bool = False,
    ) -> Array:  # fmt: skip
        """From `low` up to `high`, or from 0 up to `low`. The values do not depend on `dtype`."""
        low, high = (0, low) if high is None else (low, high)
        first, span = draws.integer_range(low, high, np.dtype(dtype), endpoint)
        return _array(first + self._draw(size, span).sample("integer", span, dtype="u8"), dtype)

    def choice(
        self, a: Any, size: Any = None, replace: bool = True, p: Any = None, axis: int = 0,
        shuffle: bool = True,
    ) -> Array:  # fmt: skip
        """Entries of `a` along an axis, or of `range(a)`. They always come in random order."""
        shape, weights = draws.draw_shape(size) or (), None if p is None else as_node(p)
        return self._picked(draws.chosen, a, axis, shape, replace, weights)

    def permutation(self, x: Any, axis: int = 0) -> Array:
        """`x` in random order along an axis, or `range(x)` in random order."""
        return self._picked(draws.permutation, x, axis)

    def _picked(self, pick: Any, population: Any, axis: int, *more: Any) -> Array:
        if isinstance(population, int) or not (node := to_node(population)).ndim:
            axis = normalize_axis_index(axis, 1)
            return Array(pick(self._key(), operator.index(population), axis, *more))
        axis = normalize_axis_index(axis, node.ndim)
        return FUNCTIONS["take"](population, pick(self._key(), node, axis, *more), axis)

    def standard_normal(self, size: Any = None, dtype: Any = np.float64) -> Array:
        dtype = _floating(dtype)
        return _array(self._draw(size).sample("normal"), dtype)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Array:
        loc, scale = real("loc", loc), non_negative("scale", scale)
        return _array(loc + scale * self._draw(size, loc, scale).sample("normal"))

    def lognormal(self, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Array:
        return FUNCTIONS["exp"](self.normal(real("mean", mean), non_negative("sigma", sigma), size))

    def multivariate_normal(self, mean: Any, cov: Any, size: Any = None) -> Array:
        """`mean` and `cov` are evaluated at once. The last digits follow LAPACK and BLAS."""
        mean, cov = np.asarray(mean, float), np.asarray(cov, float)
        if mean.ndim != 1 or cov.shape != mean.shape * 2:
            raise ValueError(f"mean and cov must be (n,) and (n, n), not {mean.shape}, {cov.shape}")
        if not np.isfinite(cov).all():
            raise ValueError("cov must be finite")
        variances, axes = np.linalg.eigh(cov)
        root = axes * np.sqrt(variances.clip(0)) @ axes.T  # the one root that no signs can change
        if not np.allclose(root @ root, cov, 0, 1e-6 * abs(cov).max(initial=0)):
            raise ValueError("cov is not symmetric positive-semidefinite")
        return self.standard_normal((*(draws.draw_shape(size) or ()), len(mean))) @ root + mean

    def standard_exponential(self, size: Any = None, dtype: Any = np.float64) -> Array:
        dtype = _floating(dtype)
        return _array(self._draw(size).exponential(), dtype)

    def exponential(self, scale: Any = 1.0, size: Any = None) -> Array:
        scale = non_negative("scale", scale)
        return _array(scale * self._draw(size, scale).exponential())

    def standard_gamma(self, shape: Any, size: Any = None, dtype: Any = np.float64) -> Array:
        shape, dtype = non_negative("shape", shape), _floating(dtype)
        return _array(self._draw(size, shape).sample("gamma", shape), dtype)

    def gamma(self, shape: Any, scale: Any = 1.0, size: Any = None) -> Array:
        shape, scale = non_negative("shape", shape), non_negative("scale", scale)
        return _array(scale * self._draw(size, shape, scale).sample("gamma", shape))

    def chisquare(self, df: Any, size: Any = None) -> Array:
        return self.gamma(positive("df", df) / 2, 2.0, size)

    def beta(self, a: Any, b: Any, size: Any = None) -> Array:
        a, b = positive("a", a), positive("b", b)
        draw = self._draw(size, a, b)
        log_odds = draw.sample("log_gamma", a) - draw.sample("log_gamma", b, part=1)
        return _array(1 / (1 + np.exp(-log_odds)))

    def f(self, dfnum: Any, dfden: Any, size: Any = None) -> Array:
        above, below = positive("dfnum", dfnum) / 2, positive("dfden", dfden) / 2
        draw = self._draw(size, above, below)
        log_ratio = draw.sample("log_gamma", above) - draw.sample("log_gamma", below, part=1)
        return _array(np.exp(log_ratio) * (below / above))

    def standard_t(self, df: Any, size: Any = None) -> Array:
        half = positive("df", df) / 2
        draw = self._draw(size, half)
        return _array(draw.sample("normal") * np.sqrt(half / draw.sample("gamma", half, part=1)))

    def standard_cauchy(self, size: Any = None) -> Array:
        return _array(np.tan((self._draw(size).sample("fraction") - 0.5) * math.pi))

    def laplace(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Array:
        loc, scale = real("loc", loc), non_negative("scale", scale)
        centred = self._draw(size, loc, scale).sample("fraction") * 2 - 1
        return _array(loc + scale * np.copysign(np.log(1 - abs(centred)), centred))

    def logistic(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Array:
        loc, scale = real("loc", loc), non_negative("scale", scale)
        u = self._draw(size, loc, scale).sample("fraction")
        return _array(loc + scale * np.log(u / (1 - u)))

    def gumbel(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Array:
        loc, scale = real("loc", loc), non_negative("scale", scale)
        return _array(loc - scale * np.log(self._draw(size, loc, scale).exponential()))

    def rayleigh(self, scale: Any = 1.0, size: Any = None) -> Array:
        scale = non_negative("scale", scale)
        return _array(scale * np.sqrt(2 * self._draw(size, scale).exponential()))

    def weibull(self, a: Any, size: Any = None) -> Array:
        a = positive("a", a)
        return _array(np.exp(np.log(self._draw(size, a).exponential()) / a))

    def pareto(self, a: Any, size: Any = None) -> Array:
        """Pareto II, or Lomax, as in NumPy: it begins at 0."""
        a = positive("a", a)
        return _array(np.expm1(self._draw(size, a).exponential() / a))

    def triangular(self, left: Any, mode: Any, right: Any, size: Any = None) -> Array:
        left, mode, right = real("left", left), real("mode", mode), real("right", right)
        wrong = (left > mode) | (mode > right) | (left == right)
        width = checked(right - left, wrong, "left <= mode <= right and left < right must hold")
        u = self._draw(size, width, mode).sample("uniform")
        rising = left + np.sqrt(u * (width * (mode - left)))
        falling = right - np.sqrt((1 - u) * (width * (right - mode)))
        return _array(where(u * width <= mode - left, rising, falling))

    def poisson(self, lam: Any = 1.0, size: Any = None) -> Array:
        lam = within("lam", lam, _MOST_MEAN)
        return _array(self._draw(size, lam).sample("poisson", lam), np.int64)

    def binomial(self, n: Any, p: Any, size: Any = None) -> Array:
        n, p = within("n", n, 2**53), within("p", p, 1)
        n = checked(n, n != np.floor(n), "n must be whole numbers")
        return _array(self._draw(size, n, p).sample("binomial", n, p), np.int64)

    def negative_binomial(self, n: Any, p: Any, size: Any = None) -> Array:
        n, p = within("n", n, math.inf, open_below=True), within("p", p, 1, open_below=True)
        odds = (1 - p) / p
        fits = (n + 10 * np.sqrt(n) + 50) * odds <= _MOST_MEAN
        odds = checked(odds, ~fits, "n is too large or p too small for the counts to fit int64")
        draw = self._draw(size, n, odds)
        return _array(draw.sample("poisson", draw.sample("gamma", n) * odds, part=1), np.int64)

    def geometric(self, p: Any, size: Any = None) -> Array:
        p = Term(as_node(within("p", p, 1, open_below=True)))  # NumPy's log1p varies with the CPU
        trials = np.ceil(self._draw(size, p).exponential() / -np.log1p(-p))
        return _array(np.minimum(np.maximum(trials, 1), math.nextafter(2**63, 0)), np.int64)


def default_rng(seed: Any = None) -> Generator:
    """A Generator from integers or a SeedSequence; without a seed, from the system's entropy."""
    return seed if isinstance(seed, Generator) else Generator(seed)
