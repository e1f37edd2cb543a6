"""File systems that lack a call, what killed runs leave, and options that a format lacks."""

import errno
import fcntl
import os
import stat
import subprocess
import sys
import warnings

import numpy as np
import pytest
from stores import get, identical, put

import ooc
from ooc.storage import staging
from ooc.storage.formats import create_output
from ooc.storage.protocols import WriteOptions
from ooc.storage.temporary import TemporaryFolder

KILLED = """
import os, signal
from ooc.storage.formats import create_output
from ooc.storage.protocols import WriteOptions
from ooc.storage.temporary import TemporaryFolder

held = [create_output(f"{resume}.npy", WriteOptions(resume=resume)) for resume in (False, True)]
held += [create_output("a.npy", WriteOptions()), TemporaryFolder(".")]
os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def plain_file_system(monkeypatch):
    def refuse(code):
        raise OSError(code, os.strerror(code))

    def fsync(fd):
        return refuse(errno.EINVAL) if stat.S_ISDIR(os.fstat(fd).st_mode) else None

    monkeypatch.setattr(fcntl, "flock", lambda *_: refuse(errno.ENOLCK))
    monkeypatch.setattr(os, "chmod", lambda *_: refuse(errno.EPERM))
    monkeypatch.setattr(os, "fsync", fsync)


@pytest.mark.parametrize("suffix", ["bcolz", "npy", "zarr", "h5"])
def test_without_flock_chmod_or_flushing_folders(plain_file_system, suffix):
    path = f"a.{suffix}"
    put(path, np.arange(3))
    put(path, np.arange(4), overwrite=True)
    put(path, np.arange(4, 6), append=True)
    assert identical(get(path), np.arange(6)) and os.listdir() == [path]


def test_without_flock_a_living_writer_is_respected(plain_file_system):
    subprocess.run([sys.executable, "-c", KILLED], check=False)
    first = create_output("a.npy", WriteOptions())
    with pytest.raises(ooc.Error, match="another writer"):
        put("a.npy", np.arange(3))
    first.close()
    put("a.npy", np.arange(3))


def test_what_a_killed_run_left_is_reclaimed():
    living = create_output("b.npy", WriteOptions()), TemporaryFolder(".")
    os.mkdir("ooc-mine")
    before = set(os.listdir())
    subprocess.run([sys.executable, "-c", KILLED], check=False)
    assert len(os.listdir()) == len(before) + 4
    staging._reclaim.cache_clear()
    put("c.npy", np.arange(3))
    code = "from ooc.storage.temporary import TemporaryFolder; TemporaryFolder('.')"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert set(os.listdir()) == before | {"c.npy", ".True.npy.ooc"}
    for held in living:
        held.close()
    assert set(os.listdir()) == {"c.npy", ".True.npy.ooc", "ooc-mine"}


@pytest.mark.parametrize(
    ("path", "options"),
    [
        ("a.npy", {"chunklen": 5}),
        ("a.csv", {"checksum": True}),
        ("a.bcolz", {"shards": 4}),
        ("a.h5", {"zarr_format": 2}),
        ("a.zarr", {"storage_options": {"anon": True}}),
        ("a.parquet", {"delimiter": ";"}),
        ("a.parquet", {"level": 3, "codec": "snappy"}),
    ],
)
def test_an_ignored_option_warns_unless_it_is_a_default(path, options):
    with pytest.warns(UserWarning, match=f"{path}: the option {next(iter(options))} is ignored"):
        ooc.arange(3).save(path, **options)
    with warnings.catch_warnings(), ooc.config(**options):
        warnings.simplefilter("error", UserWarning)
        ooc.arange(3).save(path, overwrite=True)


def test_options_for_reading_and_the_dash_are_refused():
    put("a.npy", np.arange(3))
    with pytest.raises(TypeError, match="npy has no option 'delimiter'"):
        ooc.open("a.npy", delimiter=";")
    with pytest.raises(ValueError, match="pipe"):
        ooc.arange(3).save("-")
