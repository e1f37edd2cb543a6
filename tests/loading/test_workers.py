import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import traceback

import numpy as np
import pytest
from oracle import python

import ooc
from ooc.augment import Mirror, Normalize, RandomCrop

IMAGES = np.random.default_rng(0).integers(0, 256, (300, 32, 32, 3), np.uint8)
both_kinds = pytest.mark.parametrize("processes", [False, True])


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    try:  # an orphan stays a zombie where nothing reaps it
        with open(f"/proc/{pid}/stat") as file:
            return file.read().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return True


def loader_threads():
    return {thread for thread in threading.enumerate() if thread.name == "ooc-loader"}


def pids(rows=64):
    return ooc.from_function(lambda row: time.sleep(0.002) or os.getpid(), rows)


@pytest.mark.parametrize("python", [False, True])
def test_batches_are_the_same_for_any_workers(tmp_path, python):
    x = ooc.asarray(IMAGES).save(tmp_path / "x.bcolz", chunklen=7)
    data = {"x": x, "mean": (x - x.mean(axis=0)).mean(axis=(1, 2)), "y": np.arange(300)}
    data["f"] = ooc.from_function(lambda row: row * row, 300) + 1
    transform = {"x": [RandomCrop(28), Mirror(), Normalize(128, 64)]}
    if python:
        transform = lambda sample, rng: {**sample, "x": sample["x"] + rng.normal()}  # noqa: E731
    results = []
    for workers, processes in [(0, False), (1, False), (4, False), (2, True)]:
        options = {"transform": transform, "workers": workers, "processes": processes}
        with ooc.Loader(data, 16, window=40, **options) as loader:
            kept = list(loader.epoch(2))
            copies = [{name: batch[name].tobytes() for name in batch} for batch in kept]
            views = [batch["x"][1:] for batch in kept]
            del kept
            assert len(list(loader)) == 19
        assert all(copy["x"].endswith(view.tobytes()) for copy, view in zip(copies, views))
        results.append(copies)
    assert all(result == results[0] for result in results)


def test_processes_read_staged_values():
    values = np.arange(400_000).reshape(-1, 4)
    x = ooc.asarray(values, chunklen=500).cumsum(axis=0)
    loader = ooc.Loader(x, 1000, window=2000, processes=True, workers=1, memory="20MB")
    expected = values.cumsum(axis=0)
    assert all((batch["x"] == expected[batch.index]).all() for batch in loader)


@pytest.mark.parametrize("workers, processes", [(0, False), (2, False), (2, True)])
def test_init_and_retries(tmp_path, workers, processes):
    def init(worker_id):
        (tmp_path / f"worker{worker_id}").touch(exist_ok=False)

    def flaky(name):
        if not (tmp_path / name).exists():
            (tmp_path / name).touch()
            raise OSError("try again")

    def transform(sample, rng):
        sample["x"] += rng.random()
        flaky(str(sample["x"]))
        return sample

    source = ooc.from_function(lambda row: flaky(str(row)) or [row + 0.0], 20, like=[0.0])
    options = {"transform": transform, "workers": workers, "processes": processes, "retries": 1}
    with ooc.Loader(source, 4, init=init, **options) as loader:
        retried, smooth = ([batch["x"].tolist() for batch in loader.epoch(0)] for _ in range(2))
    assert retried == smooth
    assert len(list(tmp_path.glob("worker*"))) == max(1, workers)


@both_kinds
def test_an_exception_arrives_in_order_with_row_and_traceback(processes):
    def unreadable(row):
        return {}["missing"] if row == 17 else row

    source = ooc.from_function(unreadable, 40)
    with ooc.Loader(source, 4, shuffle=False, processes=processes, retries=2, workers=2) as loader:
        batches = iter(loader)
        assert [next(batches).index[0] for _ in range(4)] == [0, 4, 8, 12]
        with pytest.raises(KeyError, match="row 17") as error:
            next(batches)
        assert "in unreadable" in "".join(traceback.format_exception(error.value))
        assert len(list(loader.epoch(0, start=5))) == 5


@both_kinds
def test_a_failing_init_leaves_nothing(processes):
    class Odd(Exception):
        def __init__(self, first, second):
            super().__init__(f"{first} {second}")

    def init(worker_id):
        raise Odd("no", "database")

    before = loader_threads()
    with pytest.raises(ooc.Error if processes else Odd, match="no database"):
        ooc.Loader(IMAGES, init=init, processes=processes, workers=2)
    assert loader_threads() <= before


def test_damage_is_reported(tmp_path):
    x = ooc.asarray(IMAGES).save(tmp_path / "x.bcolz", chunklen=7)
    (tmp_path / "x.bcolz/data/__9.blp").unlink()
    with pytest.raises(ooc.CorruptError, match="__9"):
        list(ooc.Loader(x, 16, window=40))


def test_a_killed_worker_raises():
    source = ooc.from_function(lambda row: os.kill(os.getpid(), 9) if row == 17 else row, 40)
    with pytest.raises(ooc.Error, match="killed by signal 9"):
        list(ooc.Loader(source, 4, processes=True, workers=2))


def test_too_little_shared_memory(monkeypatch):
    usage = shutil.disk_usage("/")._replace(free=100_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: usage)
    with pytest.raises(OSError, match="shared memory"):
        ooc.Loader(IMAGES, processes=True)


def test_prefetching_is_bounded_and_stops_with_the_loop():
    calls = []
    source = ooc.from_function(lambda row: calls.append(row) or time.sleep(0.01) or 0, 9999, like=0)
    with ooc.Loader(source, 2, workers=2) as loader:
        for _ in loader:
            assert eventually(lambda: len(calls) == 10)
            time.sleep(0.1)
            assert len(calls) == 10
            break
    with ooc.Loader(source, 30, workers=1) as loader:
        for _ in loader:
            break
        made = len(calls)
        time.sleep(0.2)
        assert len(calls) <= made + 1


def test_two_loops_over_one_loader():
    loader = ooc.Loader(ooc.asarray(IMAGES, chunklen=5), 20, window=30)
    for pair in zip(loader, loader, strict=True):
        assert all((batch["x"] == IMAGES[batch.index]).all() for batch in pair)


@both_kinds
def test_workers_last_until_closed_or_dropped(processes):
    before = loader_threads()
    training, validation = (ooc.Loader(pids(), n, workers=2, processes=processes) for n in (2, 5))
    threads = loader_threads() - before
    seen = {pid for loader in [training, validation] * 3 for b in loader for pid in b["x"].tolist()}
    assert len(seen) == (4 if processes else 1)
    assert len(threads) == 4 and loader_threads() - before == threads
    batches = iter(training)
    next(batches)
    training.close()
    with pytest.raises(ValueError, match="closed"):
        next(batches)
    del validation
    assert loader_threads() <= before
    assert not any(map(alive, seen - {os.getpid()}))


def test_no_file_stays_open():
    """In a process of its own, since other tests leave threads that open files at any moment."""
    python("""
        import os, ooc

        before = os.listdir("/dev/fd")
        closed, dropped = (ooc.Loader(ooc.arange(20), 2, workers=1, processes=True) for _ in "ab")
        batches = iter(closed)
        next(batches), list(dropped)
        assert len(os.listdir("/dev/fd")) > len(before)
        closed.close()
        del dropped
        assert os.listdir("/dev/fd") == before
    """)


SCRIPT = """
import os, time, ooc
stuck = lambda row: time.sleep(0 if row < 2 else 600) or row
init = lambda worker_id: os.write(1, b"%d\\n" % os.getpid())
for batch in ooc.Loader(
    ooc.from_function(stuck, 99), 2, shuffle=False, workers=2, processes=True, init=init
):
    print("running", flush=True)
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_workers_end_with_their_parent(number):
    with subprocess.Popen(
        [sys.executable, "-c", "import signal as s; s.signal(2, s.default_int_handler)" + SCRIPT],
        stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True,
    ) as parent:  # fmt: skip
        try:
            workers = [int(parent.stdout.readline()) for _ in range(2)]
            assert parent.stdout.readline() == "running\n"
            parent.send_signal(number)
            assert parent.wait(20) == -number
            assert eventually(lambda: not any(map(alive, workers)))
        finally:
            parent.kill()
