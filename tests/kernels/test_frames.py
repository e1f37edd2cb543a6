"""ooc's own frame coder against the Blosc library, in both directions."""

import numpy as np
import pytest
from numcodecs import blosc as library

from ooc.storage.bcolz import blosc

RNG = np.random.default_rng(0)
SAMPLES = {
    "rounded": np.round(RNG.normal(10, 1, 300_001) * 128) / 128,
    "noise": RNG.normal(size=131_072).astype("f4"),
    "incompressible": RNG.integers(0, 1 << 63, 40_000) * 2 + RNG.integers(0, 2, 40_000),
    "small integers": RNG.integers(-3, 200, 700_003).astype("i4"),
    "constant": np.full(131_072, 0x01FE03FF05060708),
    "constant but for the last": np.r_[np.zeros(70_000, "u2"), 257].astype("u2"),
    "masked": np.where(np.arange(400_000) % 200_000 < 140_000, np.nan, RNG.normal(size=400_000)),
}


def encode(data, level=5, block=0):
    frame = np.full(data.nbytes + 16 + 8, 0xAB, np.uint8)
    settings = "lz4", level, 1, data.itemsize, block
    size = blosc.encode(data.ctypes.data, data.nbytes, frame.ctypes.data, *settings)
    assert (frame[-8:] == 0xAB).all()
    return frame[:size].copy()


def decode(frame, nbytes):
    out = np.full(nbytes + 8, 0xAB, np.uint8)
    done = blosc.decode(frame.ctypes.data, len(frame), out.ctypes.data, nbytes)
    assert (out[-8:] == 0xAB).all()
    return out[:-8].tobytes() if done else None


@pytest.mark.parametrize(("level", "block"), [(5, 0), (1, 0), (9, 0), (5, 4096), (0, 0)])
@pytest.mark.parametrize("name", SAMPLES)
def test_each_reads_the_others_frames(name, level, block):
    data = SAMPLES[name]
    ours = encode(data, level, block)
    theirs = np.frombuffer(library.compress(data, b"lz4", level, 1, block), np.uint8)
    assert library.decompress(ours) == decode(ours, data.nbytes) == data.tobytes()
    assert decode(theirs, data.nbytes) == data.tobytes()
    assert ours[:12].tolist() == theirs[:12].tolist() and len(ours) <= 1.001 * len(theirs)


@pytest.mark.parametrize("count", range(16384, 16384 + 260, 7))
def test_runs_of_every_remainder(count):
    data = np.full(count, -7.25)
    assert library.decompress(encode(data)) == data.tobytes()


def test_a_damaged_frame_decodes_as_in_the_library_or_not_at_all():
    data = SAMPLES["rounded"][:140_000]
    sound = encode(data)
    places = [*range(16, 60), *range(len(sound) - 40, len(sound)), *RNG.integers(16, 4000, 150)]
    for place in places:
        frame = sound.copy()
        frame[place] ^= 1 << RNG.integers(8)
        if (decoded := decode(frame, data.nbytes)) is not None:
            assert decoded == library.decompress(frame)
