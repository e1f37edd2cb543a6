"""Grids, regions, datasets and patched HDF5 files, dying and failing at each of their steps."""

import errno
import itertools
import os
import shutil
from contextlib import closing, suppress

import bcolz
import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr
from steps import before_each_step
from stores import get, identical, put

import ooc
from ooc.storage import staging, system
from ooc.storage.formats import create_output, list_members, open_store
from ooc.storage.hdf5 import patching
from ooc.storage.protocols import WriteOptions

pytestmark = pytest.mark.filterwarnings("ignore:.*onsolidated")
OLD, NEW, LARGE = np.arange(12.0).reshape(3, 4), -np.ones((2, 4)), np.arange(60000.0).reshape(-1, 4)


def put_dataset(path, rows, **options):
    with closing(create_output(path, WriteOptions(groups={}, chunklen=2, **options))) as output:
        for name in "uv":
            output.add(name, rows.shape, rows.dtype).write(0, rows)
        output.publish()


def make_netcdf(path):
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("y", len(LARGE)), file.createDimension("x", 4)
        file.createVariable("x", "f8", "x").setncatts({f"n{n}": n for n in range(9)})
        for number in range(9):  # from nine on, links and attributes lie in several blocks
            file.createVariable(f"s{number}", "i4")[...] = number
        file.createVariable("large", "f8", ("y", "x"), chunksizes=(4000, 4))[:] = LARGE
    put(path, OLD, member="v", chunklen=2, dims=("t", "x"))


def tiled(path):
    put(path, OLD, chunks=(2, 3))


def by_rows(path):
    put(path, OLD, chunklen=2)


def region(path):
    put(path, NEW[:, :2], region=np.s_[1:, 1:3])


# The store, how it is made, the write, and whether other programs too see only the old or the new.
WRITES = {
    "append tiles": ("a.zarr", tiled, lambda path: put(path, NEW, append=True), True),
    "region of Zarr": ("a.zarr", tiled, region, True),
    "region of large Zarr": ("a.zarr", tiled, region, False),
    "region of bcolz": ("a.bcolz", by_rows, region, True),
    "region of large bcolz": ("a.bcolz", by_rows, region, False),
    "region of large dataset": (
        "d.zarr", lambda p: put_dataset(p, OLD), lambda p: put_dataset(p, NEW, region=slice(2)),
        False,
    ),
    "replace dataset": (
        "d.zarr", lambda p: put_dataset(p, OLD), lambda p: put_dataset(p, NEW, overwrite=True), True
    ),
    "append dataset": (
        "d.zarr", lambda p: put_dataset(p, OLD), lambda p: put_dataset(p, NEW, append=True), True
    ),
    "add to netCDF": ("a.nc", make_netcdf, lambda p: put(p, NEW, member="w", dims=[*"sx"]), True),
    "append to netCDF": ("a.nc", make_netcdf, lambda p: put(p, NEW, member="v", append=True), True),
}  # fmt: skip


@pytest.fixture(autouse=True)
def small_files_are_patched(monkeypatch):
    monkeypatch.setattr(patching, "WORTH_SKIPPING", 0)


@pytest.fixture(params=WRITES)
def write(request, monkeypatch):
    if "large" in request.param:
        monkeypatch.setattr(staging, "MOST_LINKED", 0)
    return WRITES[request.param]


def as_ooc_reads(path):
    names = [name for name in list_members(str(path)) if name in ("large", "u", "v", "w")]
    return {name: get(open_store(path, name)) for name in names} or get(path)


def as_others_read(path):
    if path.suffix == ".bcolz":
        return bcolz.open(str(path), mode="r")[:]
    if path.name == "a.zarr":
        return zarr.open_array(path, mode="r")[...]
    if path.suffix == ".zarr":
        return {
            name: array[...] for name, array in sorted(zarr.open_group(path, mode="r").arrays())
        }
    with netCDF4.Dataset(path) as file:
        names = sorted({"large", "v", "w"} & set(file.variables))
        return {name: file[name][:].data for name in names}


def test_death_at_each_step(tmp_path, write):
    name, make, change, is_atomic_for_all = write
    (live := tmp_path / "live").mkdir()
    make(live / name)
    old, states, inode = as_ooc_reads(live / name), [], (live / name).stat().st_ino
    with before_each_step(
        lambda *_: states.append(shutil.copytree(live, tmp_path / str(len(states))))
    ):
        change(live / name)
    new, outcomes = as_ooc_reads(live / name), []
    assert not identical(old, new) and (name != "a.nc" or inode == (live / name).stat().st_ino)
    for state in [*states, live]:
        try:
            theirs = as_others_read(state / name)
        except (OSError, ValueError):
            assert not is_atomic_for_all
        else:
            assert identical(theirs, old) or identical(theirs, new)
        ours = as_ooc_reads(state / name)
        outcomes.append(identical(ours, new))
        assert outcomes[-1] or identical(ours, old)
        assert identical(as_others_read(state / name), ours)
    assert outcomes == sorted(outcomes) and not outcomes[0]


def test_failure_at_each_step(tmp_path, write):
    name, make, change, _ = write
    (first := tmp_path / "first").mkdir()
    make(first / name)
    old, results = as_ooc_reads(first / name), []
    for failing in itertools.count():
        folder, steps = shutil.copytree(first, tmp_path / str(failing)), itertools.count()

        def fail(*_, failing=failing, steps=steps):
            step = next(steps)
            if step == failing or (step > failing and failing % 2):
                raise OSError(errno.ENOSPC, "full")

        with before_each_step(fail), suppress(OSError):
            change(folder / name)
        results.append(as_ooc_reads(folder / name))
        if next(steps) <= failing:
            break
    assert failing > 5 and not identical(results[-1], old) and os.listdir(folder) == [name]
    assert all(identical(result, old) or identical(result, results[-1]) for result in results)


def test_an_unfinished_region_is_not_forced_on_another_store(tmp_path, monkeypatch):
    monkeypatch.setattr(staging, "MOST_LINKED", 0)
    tiled(path := tmp_path / "a.zarr")

    def fail(*_):
        if not (path / "zarr.json").exists():
            raise OSError(errno.EIO, "gone")

    with before_each_step(fail), pytest.raises(OSError, match="gone"):
        region(path)
    zarr.create_array(path, data=NEW, overwrite=True)
    with pytest.raises(ooc.Error, match="another program"):
        open_store(path)
    assert identical(zarr.open_array(path)[...], NEW)


def test_a_patch_that_a_loss_of_power_tore_is_finished(tmp_path, monkeypatch):
    def tear(fd, changes):
        for offset, contents in changes[::2]:
            os.pwrite(fd, contents, offset)
        shutil.copytree(live, tmp_path / "torn")
        raise KeyboardInterrupt

    (live := tmp_path / "live").mkdir()
    make_netcdf(live / "a.nc")
    monkeypatch.setattr(system, "write_at_once", tear)
    with pytest.raises(KeyboardInterrupt):
        put(live / "a.nc", NEW, member="w", dims=("s", "x"))
    assert identical(get(open_store(tmp_path / "torn/a.nc", "w")), NEW)
    assert xr.load_dataset(tmp_path / "torn/a.nc").w.dims == ("s", "x")


@pytest.mark.parametrize("user", [None, "link", "reader", "reader without a lock"])
def test_a_file_is_patched_only_if_nobody_else_has_it(tmp_path, user):
    make_netcdf(path := tmp_path / "a.nc")
    large, inode = open_store(path, "large"), path.stat().st_ino
    if user == "link":
        os.link(path, tmp_path / "backup.nc")
    reader = h5py.File(path, locking=user == "reader") if str(user).startswith("reader") else None
    put(path, OLD + 1, member="v", overwrite=True)
    assert (path.stat().st_ino == inode) == (user is None)
    if reader:
        assert identical(reader["v"][:], OLD)
        reader.close()
    assert identical(get(large), LARGE) and identical(as_others_read(path)["v"], OLD + 1)
