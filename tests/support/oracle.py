"""Comparing with NumPy, at chunk sizes and budgets small enough to cross every boundary."""

import contextlib
import subprocess
import sys
import textwrap
import warnings

import numpy as np

import ooc
from ooc.api.opening import from_store
from ooc.storage.formats import create_output
from ooc.storage.protocols import Source, WriteOptions

TINY = {"chunk_bytes": 96}
SPILLING = {"chunk_bytes": 512, "memory": 150_000}
NUMBERS = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16"]


def values(shape, dtype="f8", seed=0, nan=0.0):
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind in "biumM":
        data = rng.integers(0 if dtype.kind in "bu" else -20, 2 if dtype.kind == "b" else 20, shape)
    elif dtype.kind in "SU":
        data = rng.choice(["", "a", "ab", "b", "Zz", "c d"], shape)
    else:
        data = rng.normal(0, 3, shape) + (1j * rng.normal(size=shape) if dtype.kind == "c" else 0)
    data = np.array(data).astype(dtype)
    if nan and dtype.kind in "fcmM":
        data[rng.random(shape) < nan] = "NaT" if dtype.kind in "mM" else np.nan
    return data


def assert_same(actual, expected, rtol=None, note=""):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), note
    if expected.dtype.kind not in "fc" or rtol == 0:
        np.testing.assert_array_equal(actual, expected, note)
    else:
        rtol = rtol or {2: 4e-3, 4: 2e-5}.get(np.finfo(expected.dtype).bits // 8, 1e-11)
        np.testing.assert_allclose(actual, expected, rtol, rtol, err_msg=note)


def check(function, *arrays, rtol=None, settings=({}, TINY), reference=None):
    """`function` gives on chunked Arrays what it, or `reference`, gives on NumPy's."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        expected = (reference or function)(*(x.copy() for x in arrays))
    lazy = function(*(ooc.asarray(x, chunklen=3 + 4 * at) for at, x in enumerate(arrays)))
    if not isinstance(lazy, tuple | list):
        lazy, expected = [lazy], [expected]
    assert all(isinstance(result, ooc.Array) for result in lazy)
    for options in settings:
        for result, value, wanted in zip(
            lazy, ooc.evaluate([*lazy], **options), expected, strict=True
        ):
            assert_same(value, wanted, rtol, str(options))
            assert result.dtype == np.asarray(wanted).dtype
            assert all(n in (None, m) for n, m in zip(result.shape, np.shape(wanted), strict=True))


class Counted(Source):
    """A real store that counts the chunks it decodes."""

    def __init__(self, path):
        self.inner, self.decoded = ooc.open(path)._node.op.data, []
        for name in ("name", "shape", "dtype", "attrs", "chunklen", "statistics"):
            setattr(self, name, getattr(self.inner, name))
        self.array = from_store(self)

    @classmethod
    def of(cls, data, path, chunklen):
        ooc.asarray(data).save(path, chunklen=chunklen)
        return cls(path)

    def read(self, start, stop, out):
        self.decoded += range(start // self.chunklen, -(-stop // self.chunklen))
        self.inner.read(start, stop, out)

    def fingerprint(self):
        return self.inner.fingerprint()


def tiled(data, path, chunks, codec=None):
    """A store with that grid, if its format has one."""
    member = "x" if path.suffix == ".h5" else None
    output = create_output(path, WriteOptions(member=member, codec=codec, durable=False))
    with contextlib.closing(output):
        output.add(None, data.shape, data.dtype, chunks).write(0, np.ascontiguousarray(data))
        return from_store(output.publish())


def python(code, *arguments, **options):
    """Run code in a new interpreter, and give what it printed."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=240, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
