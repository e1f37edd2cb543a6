import multiprocessing
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import bcolz
import numpy as np
import pytest
from stores import get, identical, put

from ooc.errors import CorruptError, Error
from ooc.storage.formats import create_output, open_store
from ooc.storage.protocols import WriteOptions

FORK = multiprocessing.get_context("fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def by_ooc(path, values):
    put(path, values, chunklen=4, overwrite=True, durable=False)


def by_bcolz(path, values):
    shutil.rmtree(path, ignore_errors=True)
    bcolz.carray(values, chunklen=4, rootdir=str(path)).flush()


def test_second_writer_is_refused_and_spares_the_first(tmp_path):
    with closing(create_output(tmp_path / "a", WriteOptions())) as output:
        output.add(None, (3,), np.dtype("i8")).write(0, np.arange(3))
        with pytest.raises(Error, match="another writer"):
            put(tmp_path / "a", np.ones(2), overwrite=True)
        child = FORK.Process(target=output.close)  # a forked child does not own the write
        child.start()
        child.join()
        assert identical(get(output.publish()), np.arange(3))


def test_killed_writer_is_cleaned_up_after(tmp_path):
    started = FORK.Event()

    def hang():
        create_output(tmp_path / "a", WriteOptions()).add(None, (3,), np.dtype("i8"))
        started.set()
        time.sleep(60)

    child = FORK.Process(target=hang)
    child.start()
    assert started.wait(30)
    child.kill()
    child.join()
    put(tmp_path / "a", np.ones(2))
    assert os.listdir(tmp_path) == ["a"]


def append_blocks(path, tag):
    written, block = 0, np.full(5, tag)
    while written < 15:
        try:
            put(path, {"x": block, "y": -block}, append=True, durable=False)
            written += 1
        except Error as error:
            assert "another writer" in str(error)


def test_appends_never_interleave_and_readers_see_whole_tables(tmp_path):
    path = tmp_path / "t.bcolz"
    put(path, {"x": np.zeros(5, int), "y": np.zeros(5, int)}, chunklen=4)
    children = [FORK.Process(target=append_blocks, args=(path, tag)) for tag in (1, 2)]
    for child in children:
        child.start()
    with ThreadPoolExecutor() as pool:
        threads = [pool.submit(append_blocks, path, tag) for tag in (3, 4)]
        while any(c.is_alive() for c in children) or not all(t.done() for t in threads):
            table = get(path)
            assert identical(table["x"], -table["y"]) and len(table["x"]) % 5 == 0
    assert [c.exitcode for c in children] + [t.result() for t in threads] == [0, 0, None, None]
    blocks = get(path)["x"].reshape(-1, 5)
    assert (blocks == blocks[:, :1]).all()
    assert np.bincount(blocks[:, 0]).tolist() == [1, 15, 15, 15, 15]


def test_reading_during_overwrites_never_mixes(tmp_path):
    def overwrite(tag):
        columns = dict.fromkeys("xy", np.full(10 + tag, tag))
        put(tmp_path / "t", columns, chunklen=4, overwrite=True, durable=False)

    overwrite(0)
    with ThreadPoolExecutor(1) as pool:
        writes = [pool.submit(overwrite, tag % 7) for tag in range(60)]
        while not writes[-1].done():
            try:
                x, y = get(tmp_path / "t").values()
            except Error as error:
                assert "replaced" in str(error)
            else:
                assert identical(x, y) and (x == len(x) - 10).all()
    assert not any(write.exception() for write in writes)


@pytest.mark.parametrize("second", [by_ooc, by_bcolz])
@pytest.mark.parametrize("first", [by_ooc, by_bcolz])
def test_replaced_store_is_an_error(tmp_path, first, second):
    first(tmp_path / "a", np.zeros(10))
    source = open_store(tmp_path / "a")
    second(tmp_path / "a", np.ones(10))
    for use in (get, lambda s: s.check(), lambda s: s.statistics(0, 3), lambda s: s.fingerprint()):
        with pytest.raises(Error, match="replaced") as caught:
            use(source)
        assert not isinstance(caught.value, CorruptError)


@pytest.mark.parametrize("dtype", ["f8", "S300", "U3"])
@pytest.mark.parametrize("create", [by_ooc, by_bcolz])
def test_source_outlives_appends_and_a_change_of_folder(tmp_path, monkeypatch, create, dtype):
    values = np.arange(10).astype(dtype)
    create(tmp_path / "a", values)
    monkeypatch.chdir(tmp_path)
    source = open_store("a")
    monkeypatch.chdir(tmp_path.parent)
    put(tmp_path / "a", values[:1], append=True)
    assert identical(get(source), values)
    carray = bcolz.open(str(tmp_path / "a"), mode="a")
    carray.append(values)
    carray.flush()
    assert identical(get(source), values)


def test_sources_hold_no_files_open(tmp_path):
    paths = [tmp_path / "a.bcolz", tmp_path / "a.npy"]
    before = len(os.listdir("/dev/fd"))
    sources = [put(path, np.ones(3)) for path in paths] + [open_store(path) for path in paths]
    assert sum(get(source).sum() for source in sources) == 12
    assert len(os.listdir("/dev/fd")) <= before
