import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from oracle import Counted, assert_same, values

import ooc

DATA = values((600, 8))


@pytest.fixture
def source(tmp_path):
    return Counted.of(DATA, tmp_path / "a", 8)


@pytest.mark.parametrize(
    ("build", "passes"),
    [
        (lambda a: [a.mean(0), a.std(0), a.min(0), a.max(0), a.sum() * 2], 1),
        (lambda a: [(a - a.mean(0)) / (a.std(0) + 1e-9)], 2),
        (lambda a: [a - a.mean(1, keepdims=True), a.sum(1)[:, None] * a], 1),
        (lambda a: [a - a.mean(0), a / np.sqrt(a.max() + 1), a + 1], 2),
        (lambda a: [a.T @ a, np.cumsum(a, 0)], 1),
    ],
)
def test_results_share_passes(source, build, passes):
    assert len(ooc.explain(build(source.array)).passes) == passes
    assert not source.decoded
    for actual, expected in zip(ooc.evaluate(build(source.array), chunk_bytes=512), build(DATA)):
        assert_same(actual, expected)
    assert len(source.decoded) == passes * 75


@pytest.mark.parametrize("chunklen", [3, 8, 13, 40])
@pytest.mark.parametrize(
    "build",
    [
        lambda a: a * 2,
        lambda a: a[2:, 1:] - 2 * a[1:-1, :-1] + a[:-2, 1:],
        lambda a: a[::-1].sum(0),
        np.cumsum,
    ],
)
def test_each_chunk_is_decoded_about_once(tmp_path, chunklen, build):
    source = Counted.of(DATA, tmp_path / "a", chunklen)
    assert_same(build(source.array).compute(chunk_bytes=512, threads=2), build(DATA))
    assert len(source.decoded) <= 1.25 * 600 / chunklen


@pytest.mark.parametrize("chunklen", [32, 37, 50])
def test_threads_keep_apart_on_chunks_longer_than_a_run(tmp_path, chunklen):
    source = Counted.of(DATA, tmp_path / "a", chunklen)
    for build in (lambda a: a.sum(0), lambda a: a + 1):
        expected = build(ooc.asarray(DATA)).compute(chunk_bytes=256, threads=1)
        assert_same(build(source.array).compute(chunk_bytes=256, threads=2), expected, rtol=0)
    assert len(source.decoded) <= 2 * 1.25 * 600 / chunklen


def test_a_stencil_is_one_kernel(source):
    a = np.exp(source.array)
    assert len(ooc.explain(a[2:] - 2 * a[1:-1] + a[:-2]).passes[0].kernels) == 1


def test_bits_do_not_depend_on_threads_budget_or_output_layout(tmp_path):
    a = ooc.asarray(values((3000, 5)) * 1e6, chunklen=7)
    folds = [
        a.sum(),
        a.var(0),
        a.T @ a,
        np.sort(a, 0).prod(1).sum(),
        ooc.groupby(a, np.arange(3000) % 900).sum(),
    ]

    def bits(**options):
        storage = [tmp_path / "out", *[None] * len(folds)]
        results = ooc.evaluate(
            [a * 2, *folds], storage=storage, overwrite=True, chunk_bytes=400, **options
        )
        return [result.tobytes() for result in results[1:]]

    assert bits(threads=1) == bits(threads=5) == bits(memory="400kB") == bits(chunklen=37)


def test_explain(source):
    plan = ooc.explain((source.array - source.array.mean(0))[:80], memory="50MB")
    assert [p.bytes_read for p in plan.passes] == [DATA.nbytes, 80 * 64]
    assert 0 < plan.peak_memory <= 50e6
    assert all(
        word in str(plan) for word in ("pass 2", "kernel  subtract", "peak memory", "38.4 kB")
    )


def test_planning_a_petabyte_allocates_nothing_for_its_rows():
    a = ooc.arange(2**47).reshape(-1, 1024)
    assert len(ooc.explain((a - a.mean(0)) / a.std(0)).passes) == 2
    with pytest.raises(ooc.MemoryBudgetError, match="save"):
        a.compute()


def test_a_refusal_comes_first_and_names_a_budget_that_does(source, tmp_path):
    with pytest.raises(ooc.MemoryBudgetError) as caught:
        np.sort(source.array, 0).save(tmp_path / "out", memory=1000)
    assert not source.decoded and os.listdir(tmp_path) == ["a"]
    enough = str(caught.value).split('"')[1]
    assert_same(
        np.sort(source.array, 0).save(tmp_path / "out", memory=enough).compute(), np.sort(DATA, 0)
    )


def test_fewer_threads_before_refusing():
    a = ooc.arange(10**9) * 2
    one = ooc.explain(a, threads=1).peak_memory
    assert ooc.explain(a, threads=8, memory=3 * one).passes[0].threads == 2


def test_evaluate_mirrors_its_arguments(tmp_path):
    a = ooc.arange(3)
    assert isinstance(ooc.evaluate(a), np.ndarray) and isinstance(a.sum().compute(), np.int64)
    assert isinstance(ooc.evaluate([a]), list) and ooc.evaluate([]) == []
    stored, same, again = ooc.evaluate(
        a, a, a, storage=[tmp_path / "a", None, None], attrs={"unit": "K"}
    )
    assert stored.attrs == {"unit": "K"} and not np.shares_memory(same, again)
    with pytest.raises(FileExistsError):
        a.save(tmp_path / "a")
    with pytest.raises(ValueError, match="0-d"):
        a.sum().save(tmp_path / "b")
    with pytest.raises(ValueError, match="one path"):
        ooc.evaluate(a, a, storage=[tmp_path / "c"] * 2)
    with pytest.raises(TypeError, match="did you mean 'threads'"):
        a.compute(thread=2)


def test_config(tmp_path):
    with ooc.config(chunklen=2, memory="20 MiB"):
        assert ooc.arange(9).save(tmp_path / "a").chunklen == 2
    assert ooc.arange(9).save(tmp_path / "b").chunklen != 2
    with pytest.raises(TypeError, match="overwrite"), ooc.config(overwrite=True):
        pass


def test_python_protocols(source):
    a = source.array
    assert "600, 8" in repr(a + 1) and not source.decoded
    assert_same(next(iter(a[:, :2] * 2)), DATA[0, :2] * 2)
    assert_same(np.array(list(np.cumsum(a, 0))), DATA.cumsum(0))
    assert (int(a[0, 0] * 0 + 3), float(a.max()), bool(a.min() < 0), f"{a[0, 0]:.1f}") == (
        3,
        DATA.max(),
        True,
        f"{DATA[0, 0]:.1f}",
    )
    assert_same(
        np.asarray(pickle.loads(pickle.dumps(sum([ooc.arange(3)] * 2000)))), np.arange(3) * 2000
    )


def test_one_thread_is_the_calling_thread():
    seen = set()
    ooc.map_chunks(lambda rows: seen.add(threading.get_ident()) or rows, DATA).compute(
        threads=1, chunk_bytes=64
    )
    assert seen == {threading.get_ident()}


def test_progress_goes_to_standard_error(capsys):
    ooc.arange(1000).sum().compute(progress=True, chunk_bytes=80)
    out, err = capsys.readouterr()
    assert not out and "pass 1" in err


def _sum_in_child(queue):
    queue.put(
        float((ooc.asarray(DATA) * 3).clip(-9, 9).max(0).sum().compute(threads=2, chunk_bytes=64))
    )


@pytest.mark.filterwarnings("ignore:.*fork")
def test_threads_and_a_forked_child_may_evaluate():
    a = ooc.asarray(DATA, chunklen=9)
    with ThreadPoolExecutor(4) as pool:
        sums = list(pool.map(lambda k: (a * k).cumsum(0)[-1].compute(chunk_bytes=256), range(8)))
    assert_same(sums, np.arange(8)[:, None] * DATA.sum(0))
    context = multiprocessing.get_context("fork")
    queue = context.Queue()
    context.Process(target=_sum_in_child, args=(queue,), daemon=True).start()
    assert queue.get(timeout=60) == pytest.approx((DATA * 3).clip(-9, 9).max(0).sum())


def test_ctrl_c_stops_an_endless_job_and_leaves_nothing(tmp_path):
    code = "import ooc; ooc.sin(ooc.arange(10**14)).cumsum().save('out')"
    with subprocess.Popen(
        [sys.executable, "-c", code], cwd=tmp_path, stderr=subprocess.PIPE
    ) as job:
        while not any(tmp_path.rglob("*.blp")) and job.poll() is None:
            time.sleep(0.02)
        job.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in job.communicate(timeout=30)[1]
    assert not os.listdir(tmp_path)
