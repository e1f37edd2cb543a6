import os
import pickle
import shutil
import signal
import time

import numpy as np
import pytest
from counting import Counted
from frames import ROOMY, chunked, trades
from oracle import tiled
from s3 import isolated

import ooc
from ooc.cli import main
from ooc.kernels import native
from ooc.storage import staging
from ooc.storage.formats import create_output
from ooc.storage.protocols import WriteOptions

VALUES = np.random.default_rng(0).normal(size=(12_000, 24))
SMALL = {"chunk_bytes": 1 << 16, "memory": "16MB"}  # so that shuffles are staged


def user_kernels(a):
    @ooc.kernel
    def shrink(x, t):
        return 0.0 if abs(x) < t else x - np.copysign(t, x)

    return shrink(a, 0.5)


def anomaly(a):
    groups = ooc.groupby(a, (a[:, 0] * 2).astype(int))
    return a - groups.mean()[groups.codes]


PASSES = {
    "row-wise": lambda a: 2 * np.sin(a) + a,
    "row-mapped": lambda a: ooc.concat([ooc.rolling(a, 50).mean()[::-3], a[[5, 4000, 7]]]),
    "fold": lambda a: a.T @ a + a.std(axis=0),
    "zscore": lambda a: (a - a.mean(axis=0)) / a.std(axis=0),
    "ordered": lambda a: a.cumsum(axis=0) + ooc.ewm_mean(a, alpha=0.1),
    "transpose": lambda a: a.T,
    "sort": lambda a: ooc.sort(a.ravel()),
    "filter": lambda a: a[a[:, 0] > 0],
    "empty": lambda a: a[a[:, 0] > 99],
    "group-by": anomaly,
    "user kernel": user_kernels,
    "map_chunks": lambda a: ooc.map_chunks(lambda x, y: x * 3 + y, a, VALUES),
}


@pytest.fixture
def a(tmp_path):
    return ooc.asarray(VALUES).save(tmp_path / "a.bcolz", chunklen=100)


@pytest.fixture(autouse=True)
def nothing_is_left(client, tmp_path):
    yield
    for _ in range(200):
        if not (tasks := [key for key in client.cluster.scheduler.tasks if "ooc" in str(key)]):
            break
        time.sleep(0.05)
    assert not tasks
    assert not list(tmp_path.glob(".*.ooc")) and not list(tmp_path.glob("ooc-*"))


def assert_same_bits(result, expected):
    result, expected = np.asarray(result), np.asarray(expected)
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    assert result.tobytes() == expected.tobytes()


@pytest.mark.parametrize("name", PASSES)
def test_every_kind_of_pass(name, a, client, tmp_path):
    lazy = PASSES[name](a)
    expected = lazy.compute(**SMALL)
    with ooc.config(executor=client, temp_dir=tmp_path, **SMALL):
        results = [
            lazy.compute(),
            lazy.save(tmp_path / "z.bcolz", chunklen=1 if name == "transpose" else 171),
            lazy.save(tmp_path / "z.zarr"),
        ]
    for result in results:
        assert_same_bits(result, expected)
    ooc.verify(tmp_path / "z.bcolz")


def test_the_workers_do_the_work(a, client):
    pids = ooc.map_chunks(lambda x: np.full(len(x), os.getpid()), a, dtype=int, row_shape=())
    assert set(pids.compute(executor=client, **SMALL)) == set(client.run(os.getpid).values())


@pytest.mark.parametrize("suffix", ["bcolz", "zarr", "parquet"])
def test_tables(suffix, a, client, tmp_path):
    table = ooc.Table({"x": a[:, 0] - a[:, 0].mean(), "n": (a[:, 1] * 9).astype("i4")})
    table = table[table["n"] > 0]
    stored = table.save(tmp_path / f"t.{suffix}", executor=client, chunk_bytes=4096)
    assert_same_bits(stored.compute(executor=client), table.compute(chunk_bytes=4096))


@pytest.mark.parametrize("suffix", ["bcolz", "zarr", "npy"])
def test_append(suffix, a, client, tmp_path):
    path, layout = tmp_path / f"z.{suffix}", {} if suffix == "npy" else {"chunklen": 70}
    a[:1001].save(path, executor=client, **SMALL, **layout)
    stored = (a + 1).save(path, append=True, executor=client, **SMALL)
    assert_same_bits(stored, np.concatenate([VALUES[:1001], VALUES + 1]))


@pytest.mark.parametrize("suffix", ["bcolz", "zarr"])
def test_resume(suffix, client, tmp_path):
    source, path = Counted(VALUES, tmp_path / "a.bcolz", 32), tmp_path / f"z.{suffix}"
    flag, fatal = str(tmp_path / "fail"), VALUES[10_000, 0]

    def fragile(x):
        if fatal in x and os.path.exists(flag):
            raise RuntimeError("interrupted")
        return x

    lazy = ooc.map_chunks(fragile, source.array) - source.array.mean(axis=0)
    expected = lazy.compute(**SMALL)
    open(flag, "w").close()
    with pytest.raises(RuntimeError, match="interrupted"):
        lazy.save(path, resume=True, executor=client, **SMALL)
    os.remove(flag)
    source.forget()
    assert_same_bits(lazy.save(path, resume=True, executor=client, **SMALL), expected)
    assert source.rows_read < len(VALUES) / 2


@pytest.mark.parametrize(("name", "suffix"), [("zscore", "bcolz"), ("ordered", "zarr")])
def test_a_worker_is_killed_midway(name, suffix, a, client, tmp_path):
    flag, fatal, caller = tmp_path / "killed", VALUES[3000, 0], os.getpid()

    def die_once(x):
        if fatal in x and os.getpid() != caller and not flag.exists():
            flag.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return x

    deadly = ooc.map_chunks(die_once, a)
    lazy = PASSES[name](a) * deadly, deadly.sum(axis=0)
    paths = [tmp_path / f"z.{suffix}", None]
    results = ooc.evaluate(*lazy, storage=paths, executor=client, chunklen=171, **SMALL)
    assert flag.exists()
    for result, expected in zip(results, ooc.evaluate(*lazy, **SMALL)):
        assert_same_bits(result, expected)


def test_a_failure_keeps_the_old_store(a, client, tmp_path):
    failing = ooc.map_chunks(lambda x: x[1 // int(VALUES[3000, 0] not in x) - 1 :], a)
    with pytest.raises(ZeroDivisionError) as kept:
        (failing + 1).save(tmp_path / "a.bcolz", overwrite=True, executor=client, **SMALL)
    assert kept.traceback
    assert_same_bits(ooc.open(tmp_path / "a.bcolz"), VALUES)


@pytest.mark.parametrize("operand_bytes", [8, 1 << 20])
def test_a_worker_unpickles_a_pass_once_and_tasks_are_few(operand_bytes, a, client, tmp_path):
    log = tmp_path / "log"

    def note(event, operand):
        with open(log, "a") as file:
            print(event, file=file)
        return lambda x: x

    class Noting:
        def __call__(self, x):
            return x

        def __reduce__(self):
            return note, ("unpickled", bytes(operand_bytes))

    from distributed import SchedulerPlugin

    class Watch(SchedulerPlugin):
        most = finished = 0

        def transition(self, key, start, finish, *args, **kwargs):
            self.most = max(self.most, len(scheduler.tasks))
            self.finished += finish == "memory"

    scheduler, watch = client.cluster.scheduler, Watch()
    scheduler.add_plugin(watch, name="watch")
    try:
        ooc.map_chunks(Noting(), a).sum().compute(executor=client, chunk_bytes=192)
    finally:
        scheduler.remove_plugin("watch")
    assert log.read_text().split() == ["unpickled"] * 2
    assert watch.finished > 40 and watch.most <= 24


def test_a_worker_compiles_each_kernel_once(a, client, tmp_path):
    (tmp_path / "file").touch()

    def watch():
        original, cache = native.compile_object, os.environ["OOC_CACHE_DIR"]
        os.environ["OOC_CACHE_DIR"] = str(tmp_path / "file")  # a cache would hide repeats

        def counting(modules):
            counting.compiled.append(hash(tuple(modules)))
            return original(modules)

        counting.compiled, counting.before, native.compile_object = [], (original, cache), counting

    def stop_watching():
        counting = native.compile_object
        native.compile_object, os.environ["OOC_CACHE_DIR"] = counting.before
        return counting.compiled

    client.run(watch)
    try:
        for scale in (2.0, 3.0):  # two jobs of many tasks, with a kernel that no other test has
            total = ooc.maximum(a * scale, abs(a) - 1).sum().compute(executor=client, **SMALL)
            assert total == pytest.approx(np.maximum(VALUES * scale, abs(VALUES) - 1).sum())
    finally:
        compiled = client.run(stop_watching)
    assert [len(kernels) for kernels in compiled.values()] == [1, 1]


def test_workers_read_and_write_s3(a, client, bucket, tmp_path):
    def replace_environment(environment):
        os.environ.clear()
        os.environ.update(environment)

    client.run(replace_environment, isolated(os.environ))
    remote = {"storage_options": bucket.options}
    settings = {"executor": client, "temp_dir": tmp_path, **SMALL, **remote}
    stored = a[:701].save(bucket.url, chunklen=250, shards=500, **settings)
    assert_same_bits(stored.compute(executor=client, **SMALL), VALUES[:701])
    stored = a[701:1400].save(bucket.url, append=True, **settings)
    lazy = (stored - stored.mean(axis=0))[::-1]
    expected = (a[:1400] - a[:1400].mean(axis=0))[::-1].compute(**SMALL)
    lazy.save(bucket.url, overwrite=True, chunklen=500, **settings)
    assert_same_bits(bucket.download(tmp_path / "copy")[:], expected)
    assert len(bucket.keys()) == 3 + 1


def test_the_command_line_takes_the_schedulers_address(a, client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # which is not the workers' folder
    scheduler = client.cluster.scheduler
    before = scheduler.n_tasks
    options = ["--scheduler", scheduler.address, "--chunk-bytes", "65536"]
    assert main(["eval", "a - a.mean(0)", "a=a.bcolz", "-o", "z.bcolz", *options]) == 0
    assert scheduler.n_tasks >= before + 4  # two passes on two workers
    assert main(["convert", "z.bcolz", "z.zarr", *options]) == 0
    assert_same_bits(ooc.open("z.zarr"), (a - a.mean(0)).compute(**SMALL))


@pytest.fixture
def private(client, tmp_path):
    """A folder that the workers do not find."""
    folder = tmp_path / "private"
    folder.mkdir()

    def hide():
        stat = os.stat

        def blind(path, *args, **kwargs):
            return stat(
                str(path).replace(str(folder), "/none")
                if isinstance(path, str | os.PathLike)
                else path,
                *args,
                **kwargs,
            )

        blind.original, os.stat = stat, blind

    client.run(hide)
    yield folder
    client.run(lambda: setattr(os, "stat", os.stat.original))


@pytest.mark.parametrize("hidden", ["input", "bcolz", "zarr", "temp_dir"])
@pytest.mark.parametrize("filtered", [False, True])
def test_unshared_storage_is_refused_before_any_work(hidden, filtered, client, private, tmp_path):
    source = Counted(VALUES, tmp_path / "a.bcolz", 100)
    a, path = source.array, private / f"z.{hidden}" if hidden in ("bcolz", "zarr") else None
    b = ooc.asarray(VALUES).save((private if hidden == "input" else tmp_path) / "b.bcolz")
    lazy = (b - a.mean(axis=0))[a[:, 0] > 0] if filtered else (b - a.mean(axis=0)).T
    temp_dir = private if hidden == "temp_dir" else tmp_path
    with pytest.raises(ooc.Error, match=r"cannot see this job's storage.*private"):
        ooc.evaluate(lazy, storage=[path], executor=client, temp_dir=temp_dir, **SMALL)
    assert source.rows_read == 0 and not (path and path.exists())


def test_other_refusals(a, client, tmp_path):
    with pytest.raises(ooc.Error, match="cannot write this format"):
        a.save(tmp_path / "z.h5", executor=client)
    with pytest.raises(TypeError, match="Client"):
        a.compute(executor="threads")
    z = a.save(tmp_path / "z.zarr")
    shutil.rmtree(tmp_path / "z.zarr")
    with pytest.raises(ooc.Error, match="cannot see"):
        z.compute(executor=client)


@pytest.mark.parametrize("suffix", ["bcolz", "zarr", "npy", "parquet"])
def test_a_straggler_reaches_neither_the_store_nor_the_next_write(suffix, tmp_path):
    path, column = tmp_path / f"z.{suffix}", "x" if suffix == "parquet" else None

    def begin(value):
        layout = {} if suffix == "npy" else {"chunklen": 4}
        output = create_output(path, WriteOptions(overwrite=True, **layout))
        sink = output.add(column, (8,), np.dtype(float))
        sink.write(0, np.full(8, value))
        return output, pickle.loads(pickle.dumps(sink))

    def finish(output):
        output.publish()
        output.close()

    def straggle():
        try:
            late.write(0, np.full(8, -1.0))
        except (OSError, ooc.Error):
            return

    def stored():
        opened = ooc.open(path)
        return (opened[column] if column else opened).compute().tolist()

    first, late = begin(1.0)
    finish(first)
    straggle()
    assert stored() == [1] * 8
    second, _ = begin(2.0)
    straggle()
    finish(second)
    assert stored() == [2] * 8


def test_a_repeat_that_stalls_leaves_the_chunk_whole(tmp_path, monkeypatch):
    staging.write_file(tmp_path / "chunk", b"whole")
    seen = []
    monkeypatch.setattr(
        staging, "write_at", lambda *_: seen.append((tmp_path / "chunk").read_bytes())
    )
    staging.write_file(tmp_path / "chunk", b"whole")
    assert seen == [b"whole"]


@pytest.mark.parametrize(
    "job",
    [
        lambda a: a - a.mean(0),
        lambda a: a.std((1, 2)),
        lambda a: a / a.sum() + a.argmax(1)[:, None],
    ],
)
def test_panels(job, client, tmp_path):
    lazy = job(tiled(VALUES.reshape(120, 40, 60), tmp_path / "a.zarr", (50, 16, 16)))
    options = {"chunk_bytes": 1 << 14, "memory": "16MB"}
    assert ooc.explain(lazy, **options).passes[-1].panels > 1
    expected = lazy.compute(**options)
    with ooc.config(executor=client, temp_dir=tmp_path, **options):
        results = lazy.compute(), lazy.save(tmp_path / "b.zarr")
    assert_same_bits(results[0], expected)
    assert_same_bits(results[1].compute(), expected)


def test_groups_and_joins_keep_their_bits_here_and_with_checkpoints(client, tmp_path):
    table = chunked(trades(1500, accounts=2000)[["time", "account", "price"]])
    totals = table.groupby(["account", "time"]).agg(total=("price", "sum"))
    result = table.join_asof(table, "time", "account").join(totals, ["account", "time"], "left")
    expected, options = result.compute(**ROOMY).tobytes(), ROOMY | {"memory": 200_000}
    assert result.compute(**options, executor=client, temp_dir=tmp_path).tobytes() == expected
    stored = totals.save(tmp_path / "totals", resume=True, chunklen=64, **options)
    assert stored.compute().tobytes() == totals.compute(**ROOMY).tobytes()
