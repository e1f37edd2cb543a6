"""Saving from any grid to any other: the values, the decodes, and the temporary space."""

import os
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import zarr
from counting import Counts
from numpy.testing import assert_array_equal
from oracle import tiled, values

import ooc

DATA = values((240, 96, 120), "f4")  # 11 MB
MAPS, SERIES = (2, 96, 120), (240, 8, 8)
SMALL = {"chunk_bytes": 16384, "threads": 2}


def stored(path):
    return zarr.open_array(path, mode="r")


@pytest.mark.parametrize(
    "source, target, memory, staged",
    [
        (MAPS, SERIES, "6MB", True),
        (MAPS, SERIES, "24MB", False),  # the common panel is the whole array
        (SERIES, MAPS, "6MB", True),
        ((20, 24, 24), (240, 8, 8), "12MB", False),
        (MAPS, (16, 8, 8), "12MB", False),
    ],
)
def test_each_chunk_is_decoded_about_once(source, target, memory, staged, tmp_path, monkeypatch):
    a, out = tiled(DATA, tmp_path / "a.zarr", source), tmp_path / "out.zarr"
    options = {"chunks": target, "memory": memory, **SMALL}
    plan, counts = ooc.explain(a, storage=out, **options), Counts(monkeypatch)
    a.save(out, **options)
    assert len(counts.decodes) <= 1.2 * len(set(counts.decodes))
    assert len(counts.temp_bytes) == staged
    assert plan.temp_bytes == sum(counts.temp_bytes) <= 1.2 * DATA.nbytes
    assert stored(out).chunks == target
    assert_array_equal(stored(out), DATA)


def test_values_in_memory_need_no_staging(tmp_path):
    out, options = tmp_path / "out.zarr", {"chunks": SERIES, "memory": "6MB", **SMALL}
    assert not ooc.explain(ooc.asarray(DATA) + 1, storage=out, **options).temp_bytes
    (ooc.asarray(DATA) + 1).save(out, **options)
    assert_array_equal(stored(out), DATA + 1)


def test_a_few_large_chunks_of_a_result_that_has_no_panels(tmp_path):
    a, out = tiled(DATA.reshape(240, -1), tmp_path / "a.zarr", (2, 96 * 120)), tmp_path / "out.zarr"
    a.reshape(DATA.shape).save(out, chunks=(-1, 48, 60), memory="20MB", **SMALL)
    assert_array_equal(stored(out), DATA)


def test_every_route_gives_the_same_bits(tmp_path):
    a = tiled(DATA, tmp_path / "a.zarr", MAPS)
    job = (a - a.mean(0)).cumsum(0)
    results = [
        job.save(tmp_path / f"{memory}.zarr", chunks=SERIES, memory=memory, **SMALL).compute()
        for memory in ("6MB", "24MB", "1GB")
    ]
    assert_array_equal(results[0], results[1])
    assert_array_equal(results[0], results[2])


def test_tiles_are_compressed_on_a_short_disk(tmp_path, monkeypatch):
    smooth = np.broadcast_to(np.arange(120, dtype="f4"), DATA.shape)
    a, written, pwrite = tiled(smooth, tmp_path / "a.zarr", MAPS), [], os.pwrite
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=DATA.nbytes // 2))
    monkeypatch.setattr(os, "pwrite", lambda *call: written.append(len(call[1])) or pwrite(*call))
    a.save(tmp_path / "out.zarr", chunks=SERIES, memory="6MB", **SMALL)
    assert_array_equal(stored(tmp_path / "out.zarr"), smooth)
    assert 0 < sum(written) < DATA.nbytes / 4


@pytest.mark.parametrize("seed", range(int(os.environ.get("OOC_TRIALS", 6))))
def test_random_grids_appends_and_regions(seed, tmp_path):
    rng, out = np.random.default_rng(seed), tmp_path / "out.zarr"
    source = (int(rng.integers(1, 9)), *(int(rng.integers(n // 3, n + 9)) for n in DATA.shape[1:]))
    target = (int(rng.integers(70, 250)), *map(int, rng.integers(7, 20, 2)))
    options = {"memory": int(rng.integers(5, 16)) * 10**6, "resume": seed % 2 == 0, **SMALL}
    a, expected, first = tiled(DATA, tmp_path / "a.zarr", source), DATA.copy(), rng.integers(1, 99)
    ooc.asarray(DATA[:first]).save(out, chunks=target)
    a[first:].save(out, append=True, **options | {"resume": False})
    assert_array_equal(stored(out), expected)
    region = tuple(slice(rng.integers(0, 15), n - rng.integers(0, 15)) for n in DATA.shape)
    (-a[region]).save(out, region=region, **options | {"resume": False})
    expected[region] *= -1
    assert_array_equal(stored(out), expected)
    saved = a.save(tmp_path / "new.zarr", chunks=target, **options)
    assert_array_equal(saved.compute(), DATA)


def test_strips_of_a_few_huge_planes_become_tiles(tmp_path, monkeypatch):
    data = values((2, 512, 4096), "f4")
    a, out = tiled(data, tmp_path / "a.zarr", (1, 4, 4096)), tmp_path / "out.zarr"
    counts = Counts(monkeypatch)
    a.save(out, chunks=(1, 128, 32), memory="6MB", **SMALL)
    assert len(counts.decodes) == len(set(counts.decodes)) and counts.temp_bytes == [data.nbytes]
    assert_array_equal(stored(out), data)
