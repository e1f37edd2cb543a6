"""Seeded values at full precision: rounded or regular ones would flatter the codecs."""

import numpy as np


def _by_slabs(shape, dtype, slab):
    """`slab(indices along axis 0)` for a few rows at a time, which keeps temporaries small."""
    out = np.empty(shape, dtype)
    step = max(1, (1 << 20) // (out.size // len(out)))
    for start in range(0, len(out), step):
        part = out[start : start + step]
        part[:] = slab(np.arange(start, start + len(part))).reshape(part.shape)
    return out


def field(shape, seed, dtype="f8"):
    """A smooth field between 2 and 18, plus Gaussian noise of 0.2."""
    rng, columns = np.random.default_rng(seed), int(np.prod(shape[1:]))
    waves = np.cos(np.arange(columns) / 81 + seed) if columns > 3 else np.ones(columns)

    def slab(rows):
        smooth = 10 + 8 * np.sin(rows / 517 + seed)[:, None] * waves
        return smooth + rng.normal(0, 0.2, smooth.shape)

    return _by_slabs(shape, dtype, slab)


def temperature(shape):
    """Daily float32 kelvins on (time, lat, lon): climate, seasons, moving waves and noise of 1."""
    rng = np.random.default_rng(0)
    lat = np.linspace(-1.57, 1.57, shape[1], dtype="f4")[:, None]
    lon = np.linspace(0, 6.28, shape[2], dtype="f4")

    def slab(days):
        day = days.astype("f4")[:, None, None]
        zonal = 250 + 50 * np.cos(lat) - 15 * np.sin(lat) * np.cos(day * (2 * np.pi / 365.25))
        smooth = zonal + 5 * np.sin(2 * lat) * np.sin(5 * lon - day / 3)
        return smooth + rng.standard_normal(smooth.shape, "f4")

    return _by_slabs(shape, "f4", slab)


def photons(shape):
    """A uint16 volume of Poisson counts: bright blobs on a dim background."""
    rng = np.random.default_rng(0)
    plane = np.sin(np.arange(shape[1]) / 23)[:, None] * np.sin(np.arange(shape[2]) / 31)

    def slab(planes):
        return rng.poisson(100 + 2000 * np.square(np.sin(planes / 17)[:, None, None] * plane) ** 2)

    return _by_slabs(shape, "u2", slab)
