"""Steps for a Loader's `transform`. A field's steps are fused into one compiled pass per sample.

Fields that are given the same step object share its random draw. See docs/loader.md.
"""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

__all__ = ["CenterCrop", "Mirror", "Normalize", "RandomCrop"]


def _size(size: Any) -> tuple[int, int]:
    sides = [*map(operator.index, size if np.ndim(size) else (size, size))]
    if len(sides) != 2 or min(sides) < 1:
        raise ValueError(f"a crop's size is a positive (height, width) or one number, not {size!r}")
    return sides[0], sides[1]


class RandomCrop:
    """Cut out `size`, which is (height, width), at a place drawn for each sample or batch."""

    def __init__(self, size: Any, *, per_batch: bool = False) -> None:
        self.size, self.per_batch = _size(size), per_batch


class CenterCrop:
    """Cut `size` out of the middle. An odd margin leaves more at the bottom and right."""

    def __init__(self, size: Any) -> None:
        self.size = _size(size)


class Mirror:
    """Swap left and right with probability `p`, drawn for each sample or batch."""

    def __init__(self, p: float = 0.5, *, per_batch: bool = False) -> None:
        if not 0 <= p <= 1:
            raise ValueError(f"p must be between 0 and 1, not {p}")
        self.p, self.per_batch = p, per_batch


class Normalize:
    """`(x - mean) / std` in `dtype`. Each is a scalar, one value per channel, or a whole image."""

    def __init__(self, mean: Any = 0.0, std: Any = 1.0, *, dtype: Any = np.float32) -> None:
        self.dtype = np.dtype(dtype)
        if self.dtype not in (np.float32, np.float64):
            raise TypeError(f"Normalize gives float32 or float64, not {self.dtype}")
        self.mean, self.std = np.array(mean, self.dtype), np.array(std, self.dtype)
        if not (np.isfinite(self.mean).all() and np.isfinite(self.std).all() and self.std.all()):
            raise ValueError("mean and std must be finite, and std must not be 0")
