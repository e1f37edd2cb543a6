"""An append that a store cannot hold widens it, or is refused and leaves it alone."""

import bcolz
import numpy as np
import pytest
from stores import files_in, identical

import ooc
from ooc.jobs import evaluation
from ooc.storage.formats import open_store

OLD = {"s": ["a", "bc"], "n": np.array([1, 2], "i2"), "k": [3, 4], "t": np.array([1, 2], "M8[D]")}
NEW = {"t": np.array([5], "M8[s]"), "s": ["longer"], "n": [2**40], "k": [np.nan]}


@pytest.mark.parametrize(("name", "codec"), [("bcolz", "zstd"), ("h5", "zlib")])
def test_a_table_widens_and_keeps_the_rest(tmp_path, name, codec):
    path, notes = tmp_path / f"t.{name}", {"n": {"units": "m"}}
    ooc.Table(OLD, {"a": 1}).save(path, codec=codec, level=3, chunklen=2, column_attrs=notes)
    before = open_store(path).columns["k"].describe() | {"stored_bytes": 0}
    new = ooc.Table(NEW)
    table = new[new["n"] > 0].save(path, append=True, attrs={"b": 2})
    expected = {key: np.concatenate([OLD[key], NEW[key]]) for key in OLD}
    assert identical({key: table[key].compute() for key in table}, expected)
    assert (table.attrs, table["n"].attrs) == ({"a": 1, "b": 2}, notes["n"])
    assert open_store(path).columns["k"].describe() | {"stored_bytes": 0} == before
    assert len(ooc.Table(OLD).save(path, append=True)) == 5
    assert name != "bcolz" or bcolz.open(str(path))["s"][2] == "longer"


@pytest.mark.parametrize("name", ["a.bcolz", "a.npy"])
def test_an_array_keeps_its_kind(tmp_path, name):
    ooc.asarray(np.ones((1, 2), "i1")).save(path := tmp_path / name)
    assert ooc.asarray([[300, 4]]).save(path, append=True).tolist() == [[1, 1], [300, 4]]
    with pytest.raises(TypeError, match="without loss"):
        ooc.asarray([[0.5, 1]]).save(path, append=True)


@pytest.mark.parametrize(
    ("old", "attrs", "new"),
    [
        ([2**53 + 1], {}, [0.5]),
        ([1], {}, ["text"]),
        ([1], {}, np.array([1], "u8")),
        (np.ones(1, "i2"), {"scale_factor": 0.1}, [70_000]),
    ],
)
def test_a_refusal_changes_nothing(tmp_path, old, attrs, new):
    ooc.Table({"x": old}).save(path := tmp_path / "t", column_attrs={"x": attrs})
    before = files_in(tmp_path)
    with pytest.raises(TypeError, match="without loss"):
        ooc.Table({"x": new}).save(path, append=True)
    assert files_in(tmp_path) == before


def test_rows_that_another_writer_has_just_added_are_not_lost(tmp_path, monkeypatch):
    ooc.Table({"s": ["a"]}).save(path := tmp_path / "t")

    def overtaken(*arguments):
        monkeypatch.undo()
        ooc.Table({"s": ["b"]}).save(path, append=True)
        return evaluation.create_output(*arguments)

    monkeypatch.setattr(evaluation, "create_output", overtaken)
    with pytest.raises(ooc.Error, match="another writer"):
        ooc.Table({"s": ["long"]}).save(path, append=True)
    assert ooc.open(path, "s").tolist() == ["a", "b"]
