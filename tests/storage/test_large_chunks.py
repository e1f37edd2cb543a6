"""bcolz chunks of a realistic size, through the engine."""

import os
import resource
import signal

import bcolz
import numpy as np
import pytest
from oracle import assert_same, values

import ooc
from ooc.storage.formats import open_store

ROWS = 1 << 16


def sample(dtype):
    data = values(5 * ROWS + 11, dtype, nan=0.01)
    data[ROWS : 2 * ROWS] = np.nan if data.dtype.kind == "f" else 3
    data[2 * ROWS : 3 * ROWS] = np.frombuffer(
        np.random.default_rng(0).bytes(ROWS * data.itemsize), dtype
    )
    return data


@pytest.mark.parametrize("dtype", ["f8", "f4", "i8", "u4", "i2"])
def test_values_and_statistics(tmp_path, dtype):
    data, path = sample(dtype), tmp_path / "100%d é"
    stored = ooc.asarray(data).save(path, chunklen=ROWS)
    assert stored.compute(chunk_bytes=ROWS * data.itemsize).tobytes() == data.tobytes()
    assert ooc.verify(path).checked == 6
    assert bcolz.open(str(path), mode="r")[:].tobytes() == data.tobytes()
    recorded = open_store(path).statistics(0, 5)
    for at, chunk in enumerate(data[: 5 * ROWS].reshape(5, -1)):
        valid = chunk[chunk == chunk]
        assert recorded.known[at] and recorded.nans[at] == ROWS - len(valid)
        extremes = [valid.min(), valid.max()] if len(valid) else [np.nan] * 2
        np.testing.assert_array_equal([recorded.low[at], recorded.high[at]], extremes)


def test_the_statistics_of_many_chunks(tmp_path):
    ooc.arange(1400).save(tmp_path / "a", chunklen=2)
    (tmp_path / "a/data/__5.blp").write_bytes(b"short")
    recorded = open_store(tmp_path / "a").statistics(3, 700)
    assert np.flatnonzero(~recorded.known).tolist() == [2]
    assert recorded.high[3:].tolist() == list(range(13, 1400, 2))
    (tmp_path / "a/data/__9.blp").unlink()
    with pytest.raises(ooc.CorruptError, match=r"__9\.blp"):
        open_store(tmp_path / "a").statistics(0, 700)


def test_a_pass_goes_on_past_chunks_that_bcolz_rewrote(tmp_path):
    data = values(40 * ROWS).round(1)
    ooc.asarray(data).save(tmp_path / "a", chunklen=ROWS)
    with bcolz.open(str(tmp_path / "a"), mode="a") as carray:
        carray[13 * ROWS] = data[13 * ROWS] = 1e6
    a = ooc.open(tmp_path / "a")
    doubled, total = ooc.evaluate(
        a * 2, a.sum(), storage=[tmp_path / "b", None], chunk_bytes=8 * ROWS
    )
    assert_same(doubled.compute(), data * 2, rtol=0)
    assert total == ooc.sum(data).compute(chunk_bytes=8 * ROWS)


def test_damage_anywhere_in_a_large_chunk_is_reported(tmp_path):
    a = ooc.asarray(values(4 * ROWS).round(1)).save(tmp_path / "a", chunklen=ROWS)
    file = tmp_path / "a/data/__2.blp"
    sound, rng = file.read_bytes(), np.random.default_rng(0)
    places = [*range(40), *range(len(sound) - 70, len(sound)), *rng.integers(0, len(sound), 40)]
    flipped = [sound[:at] + bytes([sound[at] ^ 1 << at % 8]) + sound[at + 1 :] for at in places]
    for content in [
        *flipped,
        sound[:-1],
        sound + b"x",
        b"",
        (file.parent / "__1.blp").read_bytes(),
    ]:
        file.write_bytes(content)
        with pytest.raises(ooc.CorruptError, match=r"__2\.blp"):
            a.sum().compute(chunk_bytes=8 * ROWS)


def test_a_write_that_fails_leaves_the_old_store(tmp_path):
    a = ooc.asarray(values(4 * ROWS)).save(tmp_path / "a", chunklen=ROWS)
    limits, handler = (
        resource.getrlimit(resource.RLIMIT_FSIZE),
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (4 * ROWS, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            (a * 3).save(tmp_path / "a", overwrite=True, chunk_bytes=8 * ROWS)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert_same(a.compute(), values(4 * ROWS), rtol=0)
    assert os.listdir(tmp_path) == ["a"]


def test_a_kernel_that_raises_in_the_middle_of_a_pass(tmp_path):
    @ooc.kernel
    def picky(x):
        if x == 9 * ROWS + 1:
            raise ValueError("unlucky")
        return x

    a = ooc.arange(20 * ROWS).save(tmp_path / "a", chunklen=ROWS)
    with pytest.raises(ooc.KernelError, match="unlucky"):
        picky(a).sum().compute(chunk_bytes=8 * ROWS)
