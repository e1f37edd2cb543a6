import tracemalloc

import numpy as np
import pytest
from stores import box, get, identical, joined, put

from ooc.errors import CorruptError, Error, FormatError
from ooc.storage import flat
from ooc.storage.formats import open_store
from ooc.storage.verify import verify


@pytest.mark.filterwarnings("ignore:Stored array in format 3.0")
@pytest.mark.parametrize("shape", [(), (0,), (7,), (0, 3), (3, 0), (5, 3, 2)])
@pytest.mark.parametrize("dtype", ["?", ">f4", "M8[s]", "U3", [("温度", "f4"), ("n", "i2")]])
def test_both_ways_with_numpy(tmp_path, shape, dtype):
    values = np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype)
    put(tmp_path / "ours.npy", values)
    np.save(tmp_path / "numpy.npy", values)
    assert identical(np.load(tmp_path / "ours.npy"), values)
    assert identical(get(tmp_path / "numpy.npy"), values)
    assert not verify(tmp_path / "numpy.npy").damage


@pytest.mark.parametrize("seed", range(25))
@pytest.mark.parametrize("order", "CF")
def test_any_box(tmp_path, monkeypatch, seed, order):
    monkeypatch.setattr(flat, "TILE_BYTES", 64)
    monkeypatch.setattr(flat, "_RUN_BYTES", 16)
    monkeypatch.setattr(flat, "_FEW_RUNS", 2)
    rng = np.random.default_rng(seed)
    shape = rng.integers(2, 8, rng.integers(2, 5))
    values = rng.integers(0, 999, shape, "i4").copy(order)
    np.save(tmp_path / "f.npy", values)
    source = open_store(tmp_path / "f.npy")
    assert identical(get(source), values)
    rows, *columns = (slice(*sorted(rng.choice(n + 1, 2, replace=False).tolist())) for n in shape)
    assert identical(box(source, rows, *columns), values[rows, *columns])
    assert not verify(tmp_path / "f.npy").damage


def test_fortran_file_is_read_within_its_overhead(tmp_path):
    values = np.asfortranarray(np.random.default_rng(0).random((2000, 500)))
    np.save(tmp_path / "f.npy", values)
    source, out = open_store(tmp_path / "f.npy"), np.empty((1024, 500))
    source.read(0, 1024, out)  # which loads compiled code
    tracemalloc.start()
    source.read(0, 1024, out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= source.read_overhead < 1 << 20
    assert identical(out, values[:1024])


def test_append_to_a_file_that_numpy_wrote(tmp_path):
    first, more = np.ones((9, 2)), np.arange(400, dtype="f4").reshape(200, 2)
    np.save(tmp_path / "a.npy", first)
    put(tmp_path / "a.npy", more, append=True)
    assert identical(np.load(tmp_path / "a.npy"), joined(first, more))


def test_rewriting_in_place_is_noticed(tmp_path):
    np.save(tmp_path / "a.npy", np.zeros(5))
    source = open_store(tmp_path / "a.npy")
    np.save(tmp_path / "a.npy", np.ones(6))
    with pytest.raises(Error, match="after it was opened"):
        get(source)


def test_refusals(tmp_path):
    path = tmp_path / "a.npy"
    with pytest.raises(ValueError, match="one array"):
        put(path, {"x": np.ones(2)})
    with pytest.raises(ValueError, match="attributes"):
        put(path, np.ones(2), attrs={"a": 1})
    np.save(path, np.ones(2, object))
    with pytest.raises(FormatError, match="pickles"):
        open_store(path)
    np.save(path, np.ones(9))
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(CorruptError, match="cut short"):
        open_store(path)


def test_a_second_array_in_the_file_is_never_lost(tmp_path):
    with open(path := tmp_path / "a.npy", "wb") as file:
        np.save(file, np.arange(3))
        np.save(file, np.ones(9))
    before = path.read_bytes()
    with pytest.warns(UserWarning, match="only the first"):
        assert identical(get(path), np.arange(3))
    with pytest.raises(FormatError, match="several arrays"):
        put(path, np.arange(2), append=True)
    assert path.read_bytes() == before


def test_other_data_after_the_array_is_never_lost(tmp_path):
    with open(path := tmp_path / "a.npy", "wb") as file:
        np.save(file, np.arange(3))
        file.write(b'{"units": "K"}')
    before = path.read_bytes()
    with pytest.raises(FormatError, match="other data"):
        put(path, np.arange(2), append=True)
    assert path.read_bytes() == before and identical(get(path), np.arange(3))
