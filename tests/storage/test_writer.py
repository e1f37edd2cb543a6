import os

import numpy as np
import pytest
from stores import get, identical, put

from ooc.errors import Error
from ooc.storage.bcolz.output import BcolzOutput
from ooc.storage.formats import open_store
from ooc.storage.protocols import WriteOptions
from ooc.storage.writer import Writer

pytestmark = pytest.mark.filterwarnings("ignore:.*npy has no such option")


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("name", ["a.bcolz", "a.npy", "spooled.bcolz"])
def test_any_blocks_and_flushes(tmp_path, monkeypatch, name, seed):
    monkeypatch.setattr(BcolzOutput, "growable", name != "spooled.bcolz")
    rng = np.random.default_rng(seed)
    values, path = np.asfortranarray(rng.random((60, 2))), tmp_path / name
    with Writer(path, WriteOptions(chunklen=seed + 1, durable=False)) as writer:
        cuts = [0, *np.sort(rng.integers(0, 60, 12)), 60]
        for start, stop in zip(cuts, cuts[1:]):  # noqa: RUF007
            writer.append(values[start:stop])
            if rng.random() < 0.3:
                assert identical(get(writer.flush()), values[:stop])
    assert identical(get(path), values)
    assert os.listdir(tmp_path) == [name]


def test_rows_are_copied_when_they_arrive(tmp_path):
    block = np.zeros(1)
    with Writer(tmp_path / "a", WriteOptions(attrs={"n": 1})) as writer:
        for block[0] in range(3):
            writer.append(block)
    assert get(tmp_path / "a").tolist() == [0, 1, 2]
    assert open_store(tmp_path / "a").attrs == {"n": 1}


def test_table_from_records_and_columns(tmp_path):
    with Writer(tmp_path / "t", WriteOptions(chunklen=2)) as writer:
        writer.append(np.array([(1, 0.5)], [("n", "i2"), ("x", "f4")]))
        for wrong in ({"n": [1]}, {"n": [1], "x": [1, 2]}, {"n": [1], "x": [0.1]}, np.ones(2)):
            with pytest.raises((ValueError, TypeError)):
                writer.append(wrong)
        writer.append({"x": [1, 2], "n": [2, 3]})
    expected = {"n": np.array([1, 2, 3], "i2"), "x": np.array([0.5, 1, 2], "f4")}
    assert identical(get(tmp_path / "t"), expected)


def test_append_takes_the_stored_type(tmp_path):
    put(tmp_path / "a", np.zeros(1))
    with Writer(tmp_path / "a", WriteOptions(append=True)) as writer:
        writer.append(np.ones(1, "f4"))
        writer.append(np.array([0.1]))
    assert get(tmp_path / "a").tolist() == [0, 1, 0.1]


def test_exception_leaves_the_last_flush(tmp_path):
    with pytest.raises(ZeroDivisionError), Writer(tmp_path / "a", WriteOptions(chunklen=2)) as w:
        w.append([1, 2, 3])
        assert not (tmp_path / "a").exists()
        w.flush()
        with pytest.raises(Error, match="another writer"):
            put(tmp_path / "a", np.arange(3), append=True)
        w.append([4, 5, 6, 7])
        raise ZeroDivisionError
    assert get(tmp_path / "a").tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match="closed"):
        w.append([8])


def test_unused_or_forgotten_writer_leaves_nothing(tmp_path):
    assert Writer(tmp_path / "a", WriteOptions()).close() is None
    Writer(tmp_path / "a", WriteOptions()).append([1])
    assert not os.listdir(tmp_path)
