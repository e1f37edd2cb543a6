"""Random numbers that depend on their keys alone, whoever draws them and in whatever order."""

from __future__ import annotations

import enum

import numpy as np


class Stream(enum.IntEnum):
    ORDER = 0
    WINDOW = 1
    TRANSFORM = 2
    AUGMENT = 3


def generator(seed: int, stream: Stream, *keys: int) -> np.random.Generator:
    return np.random.Generator(
        np.random.PCG64(np.random.SeedSequence(seed, spawn_key=(int(stream), *keys)))
    )


def uniform(seed: int, keys: tuple[int, ...], rows: np.ndarray) -> np.ndarray:
    """Two numbers in [0, 1) for each row: the halves of the row's output of SplitMix64."""
    state = np.random.SeedSequence(seed, spawn_key=(int(Stream.AUGMENT), *keys))
    bits = rows.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + state.generate_state(1, "u8")
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> 31
    return np.stack([bits >> 32, bits & 0xFFFFFFFF]) / 2.0**32
