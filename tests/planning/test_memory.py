"""Measured memory stays within the budget, as the plan's figure does."""

import json
import sys

import numpy as np
import pytest
from oracle import python

import ooc

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="resets the peak through /proc")

BUDGET = 32_000_000
JOBS = {
    "row-wise": "np.exp(a - a.max(1, keepdims=True)) * b",
    "row-mapped": "np.concatenate([a[2:] - b[:-2], a[::-3]])",
    "fold": "(a - a.mean(0)) / b.std(0)",
    "ordered": "np.cumsum(a, 0)",
    "rolling": "ooc.rolling(a, 100).std()",
    "filter": "a[b[:, 0] > 0.5]",
    "transpose": "a.T",
    "sort": "np.sort(v)",
    "argsort": "np.argsort(v[:4_000_000])",
    "median": "np.median(a, axis=0)",
    "groups": "ooc.groupby(a, np.arange(len(a)) % 9000).mean()",
    "svd": "np.linalg.svd(a[:, :100], full_matrices=False).U",
    "fft": "np.fft.rfft(a[:, :256], axis=0)",
    "product": "a[:, :200].T @ b[:, :200]",
}
MEASURE = """
import ctypes, json, sys, numpy as np, ooc
from ooc.storage.system import peak_rss

def job(rows):
    a, b = (ooc.open(f"{sys.argv[1]}/{name}")[:rows] for name in "ab")
    v = a.reshape(-1)
    return %s

options = {"memory": int(sys.argv[2]), "threads": 4, "overwrite": True, **json.loads(sys.argv[4])}
job(None).save(out := sys.argv[3], **options)  # compiled code belongs to the baseline
planned = ooc.explain(job(None), storage=out, **options).peak_memory
ctypes.CDLL(None).malloc_trim(0)
open("/proc/self/clear_refs", "w").write("5")
before = peak_rss()
job(None).save(out, **options)
print(peak_rss() - before, planned)
"""


@pytest.fixture(scope="module")
def operands(tmp_path_factory):
    folder = tmp_path_factory.mktemp("operands")
    noise = np.sin(ooc.arange(20_000 * 512) * 1e3).reshape(-1, 512)
    noise.round(2).save(folder / "a")
    noise.save(folder / "b", chunklen=150)
    return folder


def peaks(job, operands, budget, folder, out="out", **options):
    """The measured figure and the planned one."""
    printed = python(MEASURE % job, operands, budget, out, json.dumps(options), cwd=folder)
    return [int(figure) for figure in printed.split()]


@pytest.mark.parametrize("name", JOBS)
def test_peak_memory(name, operands, tmp_path):
    assert max(peaks(JOBS[name], operands, BUDGET, tmp_path)) <= BUDGET


def test_large_chunks_leave_no_idle_buffers_when_the_edges_cut_them(operands, tmp_path):
    ooc.asarray(np.random.default_rng(0).random((20_000, 26, 20), "f4")).save(tmp_path / "maps")
    options = {"chunks": [-1, 16, 16], "codec": "plain-zstd"}
    measured, _ = peaks("ooc.open('maps')", operands, 70_000_000, tmp_path, "out.zarr", **options)
    # The encoder's memory stays from the first run. Buffers of all four sizes are twice a chunk.
    assert measured < 1.6 * 20_000 * 16 * 16 * 4
