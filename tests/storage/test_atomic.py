"""Each kind of write, failing and dying at each of its file-system steps."""

import errno
import itertools
import os
import shutil
from contextlib import closing, suppress

import bcolz
import numpy as np
import pytest
from steps import before_each_step
from stores import files_in, get, identical, joined, put

from ooc.storage import system
from ooc.storage.formats import create_output, open_store
from ooc.storage.protocols import WriteOptions
from ooc.storage.verify import verify
from ooc.storage.writer import Writer

pytestmark = pytest.mark.filterwarnings("ignore:.*npy has no such option")

OLD, NEW = np.arange(5.0), -np.arange(1.0, 8.0)
OLD_TABLE, NEW_TABLE = ({"x": rows, "y": rows.astype("i2")} for rows in (OLD, NEW))


class Write:
    def __init__(self, name, old, new, *, by_bcolz=False, exchange=True, stream=False, **options):
        self.name, self.old, self.new, self.options = name, old, new, options
        self.by_bcolz, self.exchange, self.stream = by_bcolz, exchange, stream
        self.result = joined(old, new) if options.get("append") else new

    def prepare(self, folder):
        folder.mkdir()
        if self.by_bcolz:
            columns, root = list(self.old.values()), str(folder / self.name)
            bcolz.ctable(columns, list(self.old), chunklen=3, rootdir=root).flush()
        elif self.old is not None:
            put(folder / self.name, self.old, chunklen=3)

    def run(self, folder):
        if self.stream:
            with Writer(folder / self.name, WriteOptions(**self.options)) as writer:
                writer.append(self.new[:3])
                writer.append(self.new[3:])
        else:
            put(folder / self.name, self.new, chunklen=3, **self.options)

    def check(self, folder):
        """Whether the write took effect; either way the store is whole, and can be added to."""
        path = folder / self.name
        try:
            store = open_store(path)
        except FileNotFoundError:
            assert self.old is None
            done, expected = False, self.new
        else:
            values = get(store)
            done = identical(values, self.result)
            assert done or identical(values, self.old)
            assert store.attrs == (self.options.get("attrs", {}) if done else {})
            assert not verify(path).damage
            assert path.suffix == ".npy" or identical(seen_by_bcolz(path), values)
            expected = joined(values, self.new)
        put(path, self.new, append=True, durable=False)
        assert identical(get(path), expected)
        assert os.listdir(folder) == [self.name]
        return done


def seen_by_bcolz(path):
    store = bcolz.open(str(path), mode="r")
    rows = store[:]
    return {name: rows[name] for name in store.names} if rows.dtype.names else rows


WRITES = {
    "save": Write("a.bcolz", None, NEW),
    "save table": Write("t.bcolz", None, NEW_TABLE, durable=True),
    "overwrite": Write("a.bcolz", OLD, NEW, overwrite=True),
    "overwrite with resume": Write("a.bcolz", OLD, NEW, overwrite=True, resume=True),
    "overwrite with no exchange": Write("a.bcolz", OLD, NEW, overwrite=True, exchange=False),
    "overwrite table": Write("t.bcolz", OLD_TABLE, NEW_TABLE, overwrite=True),
    "append": Write("a.bcolz", OLD, NEW, append=True, attrs={"n": 2}),
    "append by writer": Write("a.bcolz", OLD, NEW, append=True, stream=True),
    "append table": Write("t.bcolz", OLD_TABLE, NEW_TABLE, append=True, attrs={"n": 2}),
    "append bcolz's table": Write("t.bcolz", OLD_TABLE, NEW_TABLE, append=True, by_bcolz=True),
    "save npy": Write("a.npy", None, NEW),
    "overwrite npy": Write("a.npy", OLD, NEW, overwrite=True),
    "append npy": Write("a.npy", OLD, NEW, append=True),
}


def states_during(write, tmp_path):
    """Copies of the folder as a writer killed at each step would leave it."""
    folder, states = tmp_path / "live", []
    write.prepare(folder)

    def copy(*_):
        states.append(shutil.copytree(folder, tmp_path / str(len(states))))

    with before_each_step(copy, write.exchange):
        write.run(folder)
    return [*states, folder]


@pytest.mark.parametrize("kind", WRITES)
def test_death_at_each_step(tmp_path, kind):
    outcomes = [WRITES[kind].check(state) for state in states_during(WRITES[kind], tmp_path)]
    assert outcomes == sorted(outcomes) and not outcomes[0] and outcomes[-1]


@pytest.mark.parametrize("failure", ["once", "from then on", "interrupt"])
@pytest.mark.parametrize("kind", WRITES)
def test_failure_at_each_step(tmp_path, kind, failure):
    write = WRITES[kind]
    for failing in itertools.count():
        folder, steps = tmp_path / str(failing), itertools.count()
        write.prepare(folder)

        def fail(*_, failing=failing, steps=steps):
            step = next(steps)
            if step == failing or (step > failing and failure == "from then on"):
                raise KeyboardInterrupt if failure == "interrupt" else OSError(errno.ENOSPC, "full")

        succeeded = False
        with before_each_step(fail, write.exchange), suppress(OSError, KeyboardInterrupt):
            write.run(folder)
            succeeded = True
        assert write.check(folder) or not succeeded
        if next(steps) <= failing:
            break
    assert failing > 5 and succeeded


def test_next_append_repairs_an_interrupted_one(tmp_path):
    nothing = {name: rows[:0] for name, rows in OLD_TABLE.items()}
    for state in states_during(WRITES["append table"], tmp_path):
        rows = put(state / "t.bcolz", nothing, append=True, durable=False).columns["x"].shape[0]
        for name in OLD_TABLE:
            assert len(bcolz.open(str(state / "t.bcolz" / name))) == rows
            assert len(os.listdir(state / "t.bcolz" / name / "data")) == -(-rows // 3)


@pytest.mark.parametrize("kind", ["overwrite table", "append table", "overwrite npy"])
def test_files_are_flushed_before_they_are_published(tmp_path, kind):
    write, folder = WRITES[kind], tmp_path.resolve() / "live"
    write.prepare(folder)
    unflushed, unflushed_folders, published = set(), set(), []

    def watch(name, *args):
        if name == "open":
            unflushed.add(str(args[0]))
        elif name == "flush":
            unflushed.difference_update(map(str, args[0]))
            unflushed_folders.difference_update(map(str, args[0]))
        elif name in ("rename", "exchange") and ".ooc/" not in str(args[1]):
            assert not [p for p in unflushed if p.startswith(str(args[0])) and os.path.exists(p)]
            if str(args[1]).endswith("x/meta/sizes"):  # which publishes an append
                assert not unflushed_folders
            unflushed_folders.add(os.path.dirname(args[1]))
            published.append(args[1])

    with before_each_step(watch):
        write.run(folder)
    assert published and not unflushed_folders


def test_overwrite_replaces_only_a_store(tmp_path):
    (tmp_path / "photos").mkdir()
    for name in ("photos/only.jpg", "notes.npy", "notes.bcolz"):
        (tmp_path / name).write_text("precious")
    put(tmp_path / "t.bcolz", OLD_TABLE)
    before = files_in(tmp_path)
    for name, mode in itertools.product(
        ["photos", "notes.npy", "notes.bcolz"], ["overwrite", "append"]
    ):
        with pytest.raises((FileExistsError, ValueError), match="not a store"):
            put(tmp_path / name, NEW, **{mode: True})
    with pytest.raises(FileExistsError, match="overwrite"):
        put(tmp_path / "t.bcolz", NEW)
    with pytest.raises(ValueError, match="column of a table"):
        put(tmp_path / "t.bcolz/x", NEW, append=True)
    with pytest.raises(FileNotFoundError, match="nowhere"):
        put(tmp_path / "nowhere/a.bcolz", NEW)
    assert files_in(tmp_path) == before


def test_overwrite_keeps_links_and_permissions(tmp_path):
    real = tmp_path / ("é" * 124 + ".bcolz")
    put(real, OLD)
    real.chmod(0o700)
    (tmp_path / "link").symlink_to(real)
    put(tmp_path / "link", NEW, overwrite=True)
    assert (tmp_path / "link").is_symlink() and identical(get(real), NEW)
    assert real.stat().st_mode & 0o777 == 0o700


def interrupted(path, **options):
    with closing(create_output(path, WriteOptions(resume=True, chunklen=3, **options))) as output:
        output.add(None, NEW.shape, NEW.dtype).write(0, NEW[:3])
        (output.work_dir / "journal").touch()


@pytest.mark.parametrize("append", [False, True])
@pytest.mark.parametrize("name", ["a.bcolz", "a.npy"])
def test_resume_finds_the_staged_rows(tmp_path, name, append):
    path, old = tmp_path / name, OLD[: 3 * append]
    if append:
        put(path, old, chunklen=3)
    interrupted(path, append=append)
    with pytest.raises(ValueError, match="member"):  # a refused write costs no work
        put(path, NEW, append=append, member="x")
    with closing(create_output(path, WriteOptions(resume=True, chunklen=3, append=append))) as out:
        assert os.listdir(out.work_dir) == ["journal"]
        out.add(None, NEW.shape, NEW.dtype).write(3, NEW[3:])
        assert identical(get(out.publish()), joined(old, NEW))
    assert os.listdir(tmp_path) == [name]


@pytest.mark.parametrize("change", ["layout", "store", "restart"])
def test_resume_starts_over_after_a_change(tmp_path, monkeypatch, change):
    put(tmp_path / "a", OLD[:3], chunklen=3)
    interrupted(tmp_path / "a", append=True)
    options = WriteOptions(resume=True, append=True, chunklen=4 if change == "layout" else 3)
    if change == "store":
        bcolz.carray(OLD, rootdir=str(tmp_path / "a"), mode="w").flush()
    if change == "restart":
        monkeypatch.setattr(system, "boot_id", lambda: "another")
    with pytest.warns(UserWarning, match="starting over"):
        output = create_output(tmp_path / "a", options)
    with closing(output):
        assert not os.listdir(output.work_dir)


def test_a_replaced_store_is_never_offered_to_resume(tmp_path):
    write = WRITES["overwrite with resume"]
    for state in states_during(write, tmp_path):
        if (state / ".a.bcolz.ooc/resumable").exists():
            assert identical(get(state / "a.bcolz"), OLD)
