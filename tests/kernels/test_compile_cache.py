import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from oracle import python

import ooc
from ooc.kernels import cache, linking

JOB = """
import sys, numpy as np, ooc
import helpers

@ooc.kernel
def shifted(x):
    return helpers.times(x) + 1

print((shifted(np.ones(3)) * 2).sum().compute(), "numba" in sys.modules)
"""


def run_job(folder, factor):
    (folder / "helpers.py").write_text(f"FACTOR = {factor}\ndef times(x):\n    return x * FACTOR\n")
    environment = os.environ | {
        "OOC_CACHE_DIR": str(folder / "cache"),
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    return python(JOB, cwd=folder, env=environment)


def test_cached_code_needs_no_numba_and_is_never_stale_or_damaged(tmp_path):
    with ThreadPoolExecutor() as pool:
        assert {out[:4] for out in pool.map(run_job, [tmp_path] * 2, [2, 2])} == {"18.0"}
    assert run_job(tmp_path, 2) == "18.0 False"
    assert run_job(tmp_path, 3) == "24.0 True"
    for entry in (tmp_path / "cache").glob("*/*"):
        entry.write_bytes(entry.read_bytes()[:-9] + b"damaged!!")
    assert run_job(tmp_path, 3) == "24.0 True"


def test_a_cache_that_cannot_be_written_is_only_a_miss(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("OOC_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert (ooc.asarray([4], "u2") >> 1 ^ 7 | 8).compute() == [13]


def test_the_cache_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setenv("OOC_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "SHARDS", 2)
    for number in range(30):
        cache.write(str(number), bytes(cache.SHARD_BYTES // 4))
    assert sum(entry.stat().st_size for entry in tmp_path.glob("*/*")) <= 2 * cache.SHARD_BYTES
    assert cache.read("29") and not cache.read("0")


def test_new_scalars_and_lengths_compile_nothing():
    def job(rows, columns, first, second):
        a = ooc.asarray(np.ones((rows, columns)))
        return (first * a - np.sqrt(a) * second).max(1).compute(chunk_bytes=4096)

    job(50, 20, 2.0, 3.0)
    known = set(linking._loaded)
    for arguments in [(1, 20, 2.0, 2.0), (17, 33, 0.0, -1.5), (1000, 500, 7, 7)]:
        assert (job(*arguments) == arguments[2] - arguments[3]).all()
    assert set(linking._loaded) == known


def test_importing_loads_no_compiler():
    assert python("import sys, ooc; print({'numba', 'llvmlite'} & set(sys.modules))") == "set()"
