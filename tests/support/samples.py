"""Seeded values of every type that the formats hold, and writes in the engine's manner."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np

from ooc.storage.formats import create_output
from ooc.storage.protocols import WriteOptions

NUMBERS = ["?", "i1", "u2", "i4", "u8", "i8", "f2", "f4", "f8"]
OTHERS = ["c16", "M8[D]", "M8[ns]", "m8[s]", "U4", "S3"]


def sample(dtype, shape=(23,)):
    rng, dtype = np.random.default_rng(7), np.dtype(dtype)
    if dtype.kind in "SU":
        words = ["", "a", "b c", *(["Köln", "日本\U0001f600語"] if dtype.kind == "U" else [])]
        return rng.choice(np.array(words, dtype), shape).astype(dtype)
    values = np.array(rng.integers(0, 2 if dtype.kind == "b" else 100, shape)).astype(dtype)
    if dtype.kind in "fMm" and values.size > 3:
        values.flat[3] = "nan" if dtype.kind == "f" else "NaT"
    return values


def scatter(path, values, **options):
    """Store an array chunk by chunk, backwards, from two threads."""
    with closing(create_output(path, WriteOptions(**options))) as output:
        sink = output.add(None, values.shape, values.dtype)
        edges = sorted({0, *range(-sink.phase % sink.chunklen, len(values), sink.chunklen)})
        spans = list(zip(edges, [*edges[1:], len(values)]))[::-1]
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda span: sink.write(span[0], values[slice(*span)]), spans))
        return output.publish()
