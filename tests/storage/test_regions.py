"""Replacing a part of a store."""

import os
from pathlib import Path

import bcolz
import numpy as np
import pytest
import zarr

import ooc
from ooc.cli import main
from ooc.storage import staging

CUBE = np.arange(9 * 5 * 6.0).reshape(9, 5, 6)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["swapped", "moved in"])
def way(request, monkeypatch):
    if request.param == "moved in":
        monkeypatch.setattr(staging, "MOST_LINKED", 0)


def as_others_read(path):
    return bcolz.open(path, mode="r")[:] if path.endswith("bcolz") else zarr.open_array(path)[...]


@pytest.mark.parametrize("seed", range(int(os.environ.get("OOC_TRIALS", 20))))
def test_any_region_of_any_grid(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(staging, "MOST_LINKED", rng.choice([0, 99]))
    shape = rng.integers(1, 14, rng.integers(1, 4))
    values, sides = rng.random(shape), rng.integers(1 + shape // 5, shape + 2)
    path, options = [
        ("a.bcolz", {"chunklen": sides[0]}),
        ("a.zarr", {"chunks": sides}),
        ("a.zarr", {"chunks": sides, "zarr_format": 2}),
        ("a.zarr", {"chunks": sides, "shards": 2 * sides}),
    ][seed % 4]
    stored = ooc.asarray(values).save(path, **options)
    for is_own in (False, True):
        region = tuple(slice(*sorted(rng.integers(0, n + 1, 2).tolist())) for n in shape)
        region = tuple(slice(min(cut.start, n - 1), cut.stop + 1) for cut, n in zip(region, shape))
        values[region] = new = values[region][::-1] + 1
        tiles = np.maximum(np.array(new.shape) // 2, 1)
        given = (
            stored[region][::-1] + 1 if is_own else ooc.asarray(new).save("n.zarr", chunks=tiles)
        )
        stored = given.save(path, region=region, chunk_bytes=rng.choice([32, 1e6]), durable=False)
        np.testing.assert_array_equal(as_others_read(path), values)
    assert not ooc.verify(path).unchecked or "zarr_format" in options
    assert stored[stored > 1].sum().compute() == pytest.approx(values[values > 1].sum())


@pytest.mark.parametrize("path", ["a.bcolz", "a.zarr"])
def test_only_the_touched_chunks_are_written_and_open_arrays_notice(path, way):
    def inodes():
        return {file: file.stat().st_ino for file in Path(path).rglob("*") if file.is_file()}

    old = ooc.asarray(CUBE).save(path, chunklen=2, attrs={"units": "K"})
    before = inodes()
    assert ooc.explain(old[4:5], storage=path, region=np.s_[4:5]).passes and inodes() == before
    new = (old[4:5, 1:3] * 0 - 7).save(path, region=np.s_[4:5, 1:3, ...])
    changed = {file.name for file, inode in inodes().items() if before[file] != inode}
    assert changed in ({"__2.blp", "storage"}, {"c.2.0.0", "zarr.json"})
    assert new.min().compute() == -7 and new.attrs == {"units": "K"} and os.listdir() == [path]
    with pytest.raises(ooc.Error, match="open it again"):
        old.compute()


def test_stores_of_other_programs(way):
    bcolz.carray(CUBE, rootdir="a.bcolz", chunklen=4).flush()
    zarr.create_array(
        "g.zarr", name="v", shape=CUBE.shape, chunks=(2, 2, 4), dtype=float, fill_value=5
    )
    for path, expected in {"a.bcolz": CUBE.copy(), "g.zarr/v": np.full_like(CUBE, 5)}.items():
        old, expected[3:, :, -3:] = ooc.open(path), 1
        ooc.ones((6, 5, 3), "i2").save(path, region=np.s_[3:, ..., -3:])
        np.testing.assert_array_equal(as_others_read(path), expected)
        with pytest.raises(ooc.Error, match="open it again"):
            old.compute()


@pytest.mark.parametrize("path", ["t.bcolz", "t.zarr"])
def test_some_rows_of_some_columns(path, way):
    ooc.Table({name: np.zeros(5) for name in ("a", "b/c", "d")}).save(path, chunklen=2)
    table = ooc.Table({"d": np.ones(2), "b/c": -np.ones(2)}).save(path, region=np.s_[1:3])
    assert table.compute().tolist() == [(0, -x, x) for x in (0, 1, 1, 0, 0)]


def test_strings_of_variable_length_are_replaced_only_whole():
    zarr.create_array("g.zarr", name="s", shape=(2,), dtype=str)[:] = ["a", "long"]
    new = ooc.asarray(np.array(["b"]))
    with pytest.raises(ooc.FormatError, match="vary in length"):
        new.save("g.zarr", member="s", region=np.s_[:1])
    new.save("g.zarr", member="s", overwrite=True)
    assert zarr.open_array("g.zarr/s")[:].tolist() == ["b"]


def test_values_take_the_meaning_of_the_store():
    ooc.arange(4.0).save("t.zarr", attrs={"units": "hours since 2000-01-01"}, dims="time")
    ooc.ones(1).save("day.zarr", attrs={"units": "days since 2000-01-02"})
    assert not main(["eval", "a[:]", "a=day.zarr", "-o", "t.zarr", "--region", "time=2:3"])
    assert ooc.open("t.zarr").compute().tolist() == [0, 1, 48, 3]


@pytest.mark.parametrize(
    ("path", "options", "error", "problem"),
    [
        ("a.zarr", {"region": np.s_[:3]}, ValueError, r"has shape \(3,\)"),
        ("a.zarr", {"region": np.s_[4:6]}, ValueError, r"has shape \(1,\)"),
        ("a.zarr", {"region": np.s_[:4:2]}, ValueError, "step 1"),
        ("a.zarr", {"region": 0}, ValueError, "slices"),
        ("a.zarr", {"region": np.s_[:2, :]}, ValueError, "2 axes"),
        ("a.zarr", {"region": {"x": np.s_[:2]}}, ValueError, "'x'"),
        ("a.zarr", {"region": np.s_[:2], "append": True}, ValueError, "append"),
        ("a.zarr", {"region": np.s_[:2], "attrs": {"a": 1}}, ValueError, "attrs"),
        ("a.zarr", {"region": np.s_[:2]}, TypeError, "holds int16"),
        ("b.zarr", {"region": np.s_[:2]}, FileNotFoundError, "needs a store"),
        ("a.npy", {"region": np.s_[:2]}, ooc.FormatError, "only in bcolz and zarr"),
    ],
)
def test_refusals(path, options, error, problem):
    stored = ooc.zeros(5, "i2").save("a.zarr")
    with pytest.raises(error, match=problem):
        ooc.ones(2).save(path, **options)
    assert not stored.any().compute() and os.listdir() == ["a.zarr"]
