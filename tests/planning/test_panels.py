"""Work that is cut along the stored grid: what it decodes, stages, and rounds."""

import math

import numpy as np
import pytest
from counting import Counts
from oracle import assert_same, tiled, values

import ooc
from ooc.storage.chunks.reading import ChunkedSource

DATA = values((48, 40, 60), "f4", nan=0.0001)
GRIDS = {"tiles": (12, 10, 20), "series": (48, 5, 6), "maps": (2, 40, 60), "ragged": (20, 7, 11)}
SMALL = {"chunk_bytes": 4096}
DAYS = np.arange(48) % 4


def by_day(a):
    if isinstance(a, np.ndarray):
        return a - np.stack([a[day::4].mean(0) for day in range(4)])[DAYS]
    groups = ooc.groupby(a, DAYS)
    return a - groups.mean()[groups.codes]


def moving_sum(a):
    if isinstance(a, np.ndarray):
        return a[2:] + a[1:-1] + a[:-2]
    return ooc.rolling(a, 3).sum()[2:]


JOBS = {
    "map": lambda a: 2 * a + 1,
    "mean over time": lambda a: a.mean(0),
    "area mean": lambda a: np.nanmean(a, (1, 2)),
    "middle axis": lambda a: a.max(1),
    "total": lambda a: np.nanvar(a),
    "anomaly": lambda a: a - a.mean(0),
    "z-score": lambda a: (a - a.mean(0)) / a.std(0),
    "median": lambda a: np.median(a, axis=0),
    "scan": lambda a: a.cumsum(0),
    "window": moving_sum,
    "groups": by_day,
    "sort": lambda a: np.sort(a, axis=0),
    "joined": lambda a: np.concatenate([np.ones_like(DATA[:2]), a]).sum(0),
}


def chunk_count(grid):
    return math.prod(-(-length // side) for length, side in zip(DATA.shape, grid))


@pytest.fixture
def counts(monkeypatch):
    return Counts(monkeypatch)


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stores")
    return {name: tiled(DATA, folder / f"{name}.zarr", grid) for name, grid in GRIDS.items()}


@pytest.mark.parametrize("grid", GRIDS)
@pytest.mark.parametrize("name", JOBS)
def test_each_chunk_is_decoded_once_and_nothing_is_staged(name, grid, stores, counts, tmp_path):
    lazy = JOBS[name](stores[grid])
    options = SMALL | {"memory": "16MB", "threads": 2}
    plan = ooc.explain(lazy, storage=tmp_path / "out.zarr", **options)
    saved = lazy.save(tmp_path / "out.zarr", durable=False, **options)
    edges = 2 if name == "window" else 0  # that two threads both need
    assert 0 <= len(counts.decodes) - chunk_count(GRIDS[grid]) <= edges
    assert not counts.temp_bytes and not plan.temp_bytes
    assert plan.bytes_read < 1.1 * DATA.nbytes
    assert_same(saved.compute(), JOBS[name](DATA), 1e-4)


@pytest.mark.parametrize("grid", ["series", "ragged"])
@pytest.mark.parametrize("name", JOBS)
def test_the_bits_depend_on_neither_threads_nor_budget(name, grid, stores):
    lazy = JOBS[name](stores[grid].astype("f8") / 3)
    lazy = np.nansum(lazy, -1) + np.nansum(lazy) if lazy.ndim else lazy
    results, memory = [lazy.compute(threads=1, **SMALL)], 1 << 23
    with pytest.raises(ooc.MemoryBudgetError):
        while True:
            results.append(lazy.compute(threads=3, memory=memory, **SMALL))
            memory //= 3
    assert len(results) > 2 and len({result.tobytes() for result in results}) == 1


@pytest.mark.parametrize(
    "job", [lambda a: a, lambda a: a.cumsum(0), lambda a: np.concatenate([a, a]) - np.median(a, 0)]
)
def test_one_series_reads_one_column_of_chunks(job, stores, counts):
    assert_same(job(stores["tiles"])[:, 15, 47].compute(), job(DATA)[:, 15, 47])
    assert {index for _, index in counts.decodes} == {(at, 1, 2) for at in range(4)}


@pytest.mark.parametrize("axis", [None, 0, 1, 2])
@pytest.mark.parametrize("function", [np.argmax, np.argmin, np.nanargmax])
def test_ties_go_to_the_first_in_c_order(function, axis, tmp_path):
    data = np.sign(values((12, 20, 30), "f8", nan=0.002)) * (values((12, 20, 30), seed=1) > 5)
    lazy = function(tiled(data, tmp_path / "a.zarr", (5, 6, 7)), axis)
    assert ooc.explain(lazy, chunk_bytes=128).passes[0].panels > 1
    assert_same(lazy.compute(chunk_bytes=128), function(data, axis))


def test_inputs_whose_grids_disagree(stores):
    lazy = stores["maps"] * stores["series"]
    assert_same(lazy.compute(memory="400kB", **SMALL), DATA * DATA)


def test_a_stencil_reaches_across_panels(stores):
    def laplace(a):
        return a[:, 2:, 1:-1] + a[:, :-2, 1:-1] + a[:, 1:-1, 2:] + a[:, 1:-1, :-2]

    assert_same(laplace(stores["ragged"]).compute(**SMALL), laplace(DATA))


def test_a_result_takes_the_grid_of_its_input(stores, tmp_path):
    saved = (stores["tiles"] + 1).save(tmp_path / "out.zarr", **SMALL)
    assert saved.chunk_shape == GRIDS["tiles"]


WIDE = values((2, 900, 1100), "f4")


@pytest.mark.parametrize("suffix", [".zarr", ".h5", ".npy"])
@pytest.mark.parametrize(
    "job",
    [
        lambda a: a.sum(dtype="f8"),
        lambda a: (a[0] - a[1]) / (a[0] + a[1]),
        lambda a: a[:1] - a.mean((1, 2), keepdims=True)[:1],
        lambda a: a.cumsum(2),
        lambda a: a.cumsum(1),
        lambda a: np.median(a, 1),
        lambda a: a.transpose(0, 2, 1),
        lambda a: a.ravel(),
        lambda a: np.pad(a, [(0, 1), (300, 7), (0, 500)]),
        lambda a: np.histogram(a, 7, (-9, 9))[0],
    ],
)
def test_a_row_may_be_larger_than_the_budget(job, suffix, tmp_path):
    lazy = job(tiled(WIDE, tmp_path / f"a{suffix}", (1, 100, 100)))
    options = {"member": "x"} if suffix == ".h5" else {}
    saved = lazy.save(tmp_path / f"b{suffix}", memory="3.9MB", chunk_bytes=1 << 15, **options)
    assert_same(saved.compute(), job(WIDE), 1e-4)


def test_what_needs_whole_rows_is_refused_with_the_way_round(tmp_path):
    a, options = tiled(WIDE, tmp_path / "a.zarr", (1, 100, 100)), {"memory": "1MB", **SMALL}
    with pytest.raises(ooc.MemoryBudgetError, match=r"stores whole rows.*save to \.zarr"):
        a.save(tmp_path / "b.bcolz", **options)
    with pytest.raises(ooc.MemoryBudgetError, match=r"needs whole rows.*slice or reshape"):
        ooc.map_chunks(np.sqrt, abs(a)).sum().compute(**options)


@pytest.mark.parametrize("name", ["anomaly", "area mean"])
def test_resume_skips_finished_panels(name, stores, counts, tmp_path, monkeypatch):
    lazy, options = JOBS[name](stores["series"]), SMALL | {"resume": True, "threads": 1}
    read = ChunkedSource._read_chunk

    def interrupted(*arguments):
        if len(counts.decodes) == 60:
            raise KeyboardInterrupt
        return read(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ChunkedSource, "_read_chunk", interrupted)
        lazy.save(tmp_path / "out.zarr", **options)
    saved = lazy.save(tmp_path / "out.zarr", **options)
    assert len(counts.decodes) < 80 + 30
    assert_same(saved.compute(), lazy.compute(**SMALL), rtol=0)


def test_explain_names_the_panels(stores):
    text = repr(ooc.explain(JOBS["anomaly"](stores["tiles"]), **SMALL))
    assert "12 panels of 10 x 20 across 40 x 60" in text and "still decoded" in text
