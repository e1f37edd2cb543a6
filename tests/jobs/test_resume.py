import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from oracle import Counted, assert_same, values

import ooc

DATA = values((2000, 4))
OPTIONS = {"resume": True, "chunk_bytes": 256, "memory": "330kB", "chunklen": 11}
JOBS = {
    "two passes": lambda a: (a - a.mean(0)) / a.std(0),
    "ordered": lambda a: np.cumsum(a, 0) - a.max(0),
    "shuffle": lambda a: np.sort(np.repeat(a, 8, 1).ravel()),
    "filter": lambda a: a[a[:, 0] > 0],
}


class Failing(Counted):
    reads_left = None

    def read(self, start, stop, out):
        if self.reads_left is not None and len(self.decoded) >= self.reads_left:
            raise KeyboardInterrupt
        super().read(start, stop, out)


def interrupt(source, job, path, after):
    source.decoded, source.reads_left = [], after
    with pytest.raises(KeyboardInterrupt):
        job(source.array).save(path, **OPTIONS)
    source.decoded, source.reads_left = [], None


@pytest.mark.parametrize("share", [0.4, 0.9])
@pytest.mark.parametrize("name", JOBS)
def test_finished_work_is_skipped_and_the_bits_are_the_same(tmp_path, name, share):
    source, job = Failing.of(DATA, tmp_path / "a", 8), JOBS[name]
    expected = job(source.array).save(tmp_path / "whole", **OPTIONS | {"resume": False}).compute()
    reads = len(source.decoded)
    interrupt(source, job, tmp_path / "out", share * reads)
    assert not (tmp_path / "out").exists()
    assert (
        job(source.array).save(tmp_path / "out", **OPTIONS).compute().tobytes()
        == expected.tobytes()
    )
    assert len(source.decoded) < (1.2 - share) * reads
    assert sorted(os.listdir(tmp_path)) == ["a", "out", "whole"]


@pytest.mark.parametrize("region", [None, np.s_[7:2007, 1:5]])
def test_tiles_and_regions_are_resumed(tmp_path, region):
    source, path = Failing.of(DATA, tmp_path / "a", 8), tmp_path / "out.zarr"
    options = OPTIONS | {"chunklen": None, "chunks": (40, 3), "region": region, "memory": "2MB"}
    expected = np.zeros((2010, 6) if region else DATA.shape, DATA.dtype)
    if region:
        ooc.asarray(expected).save(path, chunks=(40, 3))
    source.reads_left = 200
    with pytest.raises(KeyboardInterrupt):
        (source.array * 2).save(path, **options, threads=1)
    assert not ooc.open(path).any().compute() if region else not path.exists()
    source.decoded, source.reads_left = [], None
    expected[region or ...] = DATA * 2
    assert_same((source.array * 2).save(path, **options).compute(), expected)
    assert len(source.decoded) < 200


@pytest.mark.parametrize("change", ["input", "scalar", "kernel", "function"])
def test_any_change_starts_over_and_says_so(tmp_path, change):
    def job(scalar=1, in_kernel=1, in_function=1):
        kernel = ooc.kernel(lambda x: x * in_kernel)
        return lambda a: ooc.map_chunks(lambda rows: rows * in_function, kernel(a)) * scalar

    source = Failing.of(DATA, tmp_path / "a", 8)
    interrupt(source, job(), tmp_path / "out", 200)
    if change == "input":
        (source.array * 2).save(tmp_path / "a", overwrite=True, chunklen=8)
    changed = job(*(1 + (change == name) for name in ("scalar", "kernel", "function")))
    with pytest.warns(RuntimeWarning, match="starting over"):
        result = changed(ooc.open(tmp_path / "a")).save(tmp_path / "out", **OPTIONS)
    assert_same(result.compute(), DATA * 2)


KILLED = """
import os, sys, numpy as np, ooc

def mark(rows):
    if os.environ.get("DIE") and rows[0] > 7000:
        os.kill(os.getpid(), 9)
    os.write(1, b".")
    return rows

x = ooc.map_chunks(mark, ooc.arange(10000.0))
options = {"storage": ["out", None, None], "resume": True, "chunk_bytes": 256}
_, kept, total = ooc.evaluate(np.sqrt(x), x * 2, x.sum(), **options)
assert (kept == np.arange(10000) * 2).all() and total == 49995000
"""


def test_after_a_real_kill(tmp_path):
    def run(**environment):
        command = [sys.executable, "-W", "error", "-c", KILLED]
        return subprocess.run(
            command, cwd=tmp_path, env=os.environ | environment, stdout=subprocess.PIPE
        )

    assert run(DIE="1").returncode == -signal.SIGKILL
    resumed = run()
    assert resumed.returncode == 0 and len(resumed.stdout) < 0.5 * 10000 / 32
    assert_same(ooc.open(tmp_path / "out").compute(), np.sqrt(np.arange(10000)))
