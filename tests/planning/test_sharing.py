"""Panels that need their neighbours' edges: what they decode, and in which order they go."""

import collections
import itertools

import numpy as np
import pytest
from oracle import assert_same, tiled, values
from scipy import ndimage

import ooc
from ooc.graph.boxes import Cut
from ooc.runtime.panels import grouped_index
from ooc.storage.chunks.reading import ChunkedSource

VOLUME = values((64, 96, 112), "u2")
SMALL = {"chunk_bytes": 8192}


@pytest.fixture
def decodes(monkeypatch):
    counts, read = collections.Counter(), ChunkedSource._read_chunk

    def counted(source, files, buffers, index, *others):
        counts[index] += 1
        return read(source, files, buffers, index, *others)

    monkeypatch.setattr(ChunkedSource, "_read_chunk", counted)
    return counts


@pytest.fixture(scope="module")
def cubes(tmp_path_factory):
    return tiled(VOLUME, tmp_path_factory.mktemp("cubes") / "a.zarr", (16, 16, 16))


def shifted(nd, a):
    return a[2:, 1:-1, 1:-1] + a[1:-1, 2:, :-2] + a[:-2, :-2, 2:]


JOBS = {
    "Gaussian": lambda nd, a: nd.gaussian_filter(a, 1),
    "of arithmetic": lambda nd, a: nd.maximum_filter(a + a, 3),
    "top-hat": lambda nd, a: nd.white_tophat(a, 3),
    "projection": lambda nd, a: nd.maximum_filter(a, 3).max(0),
    "labels": lambda nd, a: nd.label(a > 18)[0],
    "shifted slices": shifted,
}


@pytest.mark.parametrize("name", JOBS)
def test_each_chunk_is_decoded_about_once(name, cubes, decodes):
    lazy, options = JOBS[name](ooc.ndimage, cubes), SMALL | {"threads": 1, "memory": "50MB"}
    plan = ooc.explain(lazy, **options)
    assert_same(lazy.compute(**options), JOBS[name](ndimage, VOLUME))
    assert decodes.total() <= 1.1 * len(decodes)
    assert plan.passes[0].panels > 8 and not plan.temp_bytes


def test_less_memory_means_more_decoding_as_explain_says(cubes, decodes, tmp_path):
    lazy, expected, times = (
        JOBS["Gaussian"](ooc.ndimage, cubes),
        JOBS["Gaussian"](ndimage, VOLUME),
        [],
    )
    for memory in "9MB", "1.4MB", "1MB":
        options = SMALL | {"threads": 1, "memory": memory}
        decodes.clear()
        plan = ooc.explain(lazy, storage=tmp_path / f"{memory}.npy", **options)
        assert_same(lazy.save(tmp_path / f"{memory}.npy", **options).compute(), expected)
        times.append(decodes.total() / len(decodes))
        assert times[-1] == pytest.approx(plan.bytes_read / VOLUME.nbytes, rel=0.25)
    assert 1 == times[0] < times[1] < times[2]


def test_of_large_chunks_only_the_rims_are_kept(tmp_path, decodes):
    image = values((150, 200, 170), "u2")
    lazy = ooc.ndimage.maximum_filter(tiled(image, tmp_path / "a.zarr", (50, 50, 50)), 3)
    found = lazy.compute(threads=1, memory="8MB", **SMALL)
    assert_same(found, ndimage.maximum_filter(image, 3))
    assert max(decodes.values()) == 2


def test_a_resumed_job_goes_on_in_the_same_order(cubes, decodes, tmp_path, monkeypatch):
    lazy, options = JOBS["Gaussian"](ooc.ndimage, cubes), SMALL | {"resume": True, "memory": "2MB"}
    read = ChunkedSource._read_chunk

    def interrupted(*arguments):
        if len(decodes) == 150:
            raise KeyboardInterrupt
        return read(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ChunkedSource, "_read_chunk", interrupted)
        lazy.save(tmp_path / "out.zarr", threads=1, **options)
    decodes.clear()
    saved = lazy.save(tmp_path / "out.zarr", threads=2, **options)
    assert (0, 0, 0) not in decodes
    assert_same(saved.compute(), JOBS["Gaussian"](ndimage, VOLUME))


@pytest.mark.parametrize("group", [(5, 7, 3), (1, 1, 1), (5, 3, 2), (1, 7, 2)])
def test_groups_take_each_panel_once(group):
    cuts = [Cut(length, 1) for length in (5, 7, 3)]
    order = [tuple(grouped_index(cuts, group, number)) for number in range(105)]
    by_group = sorted(np.ndindex(5, 7, 3), key=lambda at: tuple(np.floor_divide(at, group)))
    assert order == by_group


def test_a_huge_scene_is_smoothed_in_200_mb_without_temporary_space(tmp_path):
    import zarr

    zarr.create_array(
        tmp_path / "a.zarr", shape=(4, 40000, 40000), chunks=(1, 512, 512), dtype="u2"
    )
    red, infrared = (ooc.open(tmp_path / "a.zarr")[band].astype("f4") for band in (2, 3))
    ndvi = (infrared - red) / (infrared + red)
    windows = [
        ndvi[y : y - 4 or None, x : x - 4 or None] for y, x in itertools.product(range(5), repeat=2)
    ]
    for mean in ooc.ndimage.uniform_filter(ndvi, 5), sum(windows) / 25:
        plan = ooc.explain(mean, memory="200MB", threads=2)
        assert len(plan.passes) == 1 and not plan.temp_bytes
        assert plan.bytes_read < 1.2 * 2 * 2 * 40000**2
