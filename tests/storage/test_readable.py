"""What ooc writes, xarray, netCDF4 and zarr-python read, and the reverse."""

import json
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr

import ooc

pytestmark = pytest.mark.filterwarnings("ignore:.*onsolidated", "ignore:a dimension has one length")
KINDS = ["netcdf", "zarr2", "zarr3"]
NAMES = "_ARRAY_DIMENSIONS"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(dataset, kind, group=None, **options):
    if kind == "netcdf":
        dataset.to_netcdf("d.nc", "a" if Path("d.nc").exists() else "w", group=group, **options)
        return "d.nc"
    dataset.to_zarr("store", mode="a", group=group, zarr_format=int(kind[-1]), **options)
    return "store"


def read(path, group=None, **options):
    return xr.load_dataset(path, group=group, engine=None if ".nc" in path else "zarr", **options)


def saving(kind):
    return {} if kind == "netcdf" else {"format": "zarr", "zarr_format": int(kind[-1])}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(6))
def test_any_writes_leave_every_member_readable(kind, seed):
    rng, path = np.random.default_rng(seed), "d.nc" if kind == "netcdf" else "store"
    groups, model = ["", "a", "b/c"], {}
    for group in groups[: seed % 4]:
        write(xr.Dataset({"old": (("y", "x"), np.eye(2))}, {"x": [5.0, 6.0]}), kind, group)
        model[group, "old"] = ["y", "x"], np.eye(2)
    for _ in range(10):
        group, name = rng.choice(groups), str(rng.choice(["p", "q", "t"]))
        dims = (
            ["t"] if name == "t" else rng.permutation(["t", "y", "x"])[: rng.integers(4)].tolist()
        )
        values, how = rng.random(rng.integers(2, 4, len(dims))), {"overwrite": True}
        options = {"member": f"{group}/{name}", **saving(kind)}
        old_dims, old = model.get((group, name), ([], None))
        if old_dims[:1] == ["t"] and rng.random() < 0.6:
            ooc.asarray(old[:1]).save(path, append=True, **options)
            model[group, name] = old_dims, np.concatenate([old, old[:1]])
        elif old is None or old.shape != values.shape:
            ooc.asarray(values).save(path, attrs={NAMES: dims}, **how, **options)
            model[group, name] = dims, values
    for group in {group for group, _ in model}:
        dataset = read(path, group)
        for (where, name), (dims, values) in model.items():
            if where == group:
                assert [dim.partition("__len")[0] for dim in dataset[name].dims] == dims
                np.testing.assert_array_equal(dataset[name], values)
        ours = xr.open_dataset(path, engine="ooc", group=group or "/")
        xr.testing.assert_equal(ours.load(), dataset)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("order", ["p q time", "time q p"])
def test_a_group_is_copied_and_grows_member_by_member(kind, order):
    packing = {"dtype": "i2", "scale_factor": np.float32(0.5), "_FillValue": -9}
    cube = np.array([[[1, 2], [np.nan, 4]]] * 2, "f4")
    source = xr.Dataset(
        {"p": (("time", "y", "x"), cube, {"units": "K"}), "q": (("time", "x", "y"), cube)},
        {"time": [0, 1], "x": [7.0, 8.0]},
    )
    source.to_netcdf("source.nc", encoding={"p": packing})
    path = "d.nc" if kind == "netcdf" else "store"
    for name in [*order.split(), "x"]:
        ooc.open("source.nc", name).save(path, member=name, **saving(kind))
    xr.testing.assert_identical(read(path), source)
    for name in order.split():
        ooc.open("source.nc", name).save(path, member=name, append=True, **saving(kind))
        assert set(read(path).variables) == set(source.variables)
    xr.testing.assert_identical(read(path), xr.concat([source, source], "time"))


@pytest.mark.parametrize("kind", KINDS)
def test_results_beside_their_source_get_the_right_dimensions(kind):
    path = write(xr.Dataset({"v": (("y", "x"), np.eye(2))}, {"y": [0, 1], "x": [5, 6]}), kind)
    results = {
        "twice": (lambda v: v * 2, ("y", "x")),
        "turned": (lambda v: v.T, ("x", "y")),
        "flipped": (lambda v: v[::-1], ("flipped_dim0", "x")),
        "mean": (lambda v: v.mean(0), ("mean_dim0",)),
    }
    for name, (result, _) in results.items():
        result(ooc.open(path, "v")).save(path, member=name, **saving(kind))
    assert [read(path)[name].dims for name in results] == [dims for _, dims in results.values()]
    if kind == "netcdf":
        with netCDF4.Dataset(path, "a") as file:
            file.createVariable("later", "f8", ("mean_dim0", "x"))[:] = 1
        assert read(path).later.dims == ("mean_dim0", "x")


@pytest.mark.parametrize("kind", KINDS[1:])
def test_summaries_at_any_depth_and_by_any_path(kind):
    for group in ("a", "b", "a/deep"):
        write(xr.Dataset({"p": ("x", [1.0])}), kind, group)
    zarr.consolidate_metadata("store", "a")
    for path in ("store/a/new", "store/a/deep/new", "store/b/c/d/new"):
        ooc.ones(1).save(path, format="zarr")
    for path in ("store", "store/a"):
        listed, found = (zarr.open_group(path, use_consolidated=use) for use in (True, False))
        assert dict(listed.members(None)).keys() == dict(found.members(None)).keys()


def test_the_levels_of_an_image_share_their_names():
    zarr.create_group("i.zarr", attributes={"ome": {}})
    for level in (0, 1):
        ooc.ones(4 >> level).save("i.zarr", member=str(level), attrs={NAMES: ["x"]})
    assert zarr.open_array("i.zarr/1").metadata.dimension_names == ("x",)


@pytest.mark.parametrize("version", [2, 3])
def test_metadata_is_strict_json_and_reads_back(version):
    attrs = {"missing_value": np.nan, "limits": {"of": [-np.inf, 1.0]}, "text": "NaN"}
    column = ooc.ones(2).save("a.zarr", attrs=attrs, zarr_format=version)
    table = ooc.Table({"c": column}, attrs).save("t.zarr", zarr_format=version)
    assert repr(column.attrs) == repr(table.attrs) == repr(table["c"].attrs) == repr(attrs)
    for path in Path().rglob("zarr.json" if version == 3 else ".z*"):
        json.loads(path.read_text(), parse_constant=pytest.fail)


def test_copies_keep_types_and_fill_values():
    attrs = {"scale_factor": np.float32(0.1), "flags": np.array([1, 2], "u1"), "units": "K"}
    ooc.ones(2, "i2").save("a.nc", attrs=attrs | {"_FillValue": -9, "valid_min": 0})
    ooc.open("a.nc").save("b.bcolz")[1:].save("c.nc")
    with h5py.File("c.nc") as file:
        types = {key: value.dtype.str[1:] for key, value in file["data"].attrs.items()}
        assert file["data"].fillvalue == -9
    assert list(types.values())[:5] == ["f4", "u1", "S1", "i2", "i2"]
    with h5py.File("d.h5", "w") as file:
        file.create_dataset("v", (2,), "i4", fillvalue=-1)
    ooc.open("d.h5").save("d.zarr")
    assert zarr.open_array("d.zarr").fill_value == -1


@pytest.mark.parametrize("path", ["a.zarr", "a.nc"])
@pytest.mark.parametrize("names", [["x"], "xy", [1, 2]])
def test_names_that_do_not_fit_are_never_stored(path, names):
    if isinstance(names, list) and len(names) == 2:
        with pytest.raises(ValueError, match=NAMES):
            ooc.eye(2).save(path, attrs={NAMES: names})
    else:
        with pytest.warns(UserWarning, match=f"{NAMES} is left out"):
            saved = ooc.eye(2).save(f"b{path}", attrs={NAMES: names, "a": 1})
        assert saved.attrs == {"a": 1}
    assert not Path(path).exists()


@pytest.mark.parametrize("kind", KINDS)
def test_odd_markers_leave_the_group_readable(kind):
    path = "d.nc" if kind == "netcdf" else "store"
    members = {
        "floats": (np.ones(2), {"_FillValue": np.nan, "missing_value": np.nan}),
        "integers": (np.ones(2, "i2"), {"_FillValue": np.nan}),
        "letters": (np.array([b"a", b"b"]), {"_FillValue": "x"}),
    }
    for name, (values, attrs) in members.items():
        stored = ooc.asarray(values).save(path, member=name, attrs=attrs, **saving(kind))
        assert repr(sorted(stored.attrs.items())) == repr(sorted(attrs.items()))
    read(path)[["floats"]].to_netcdf("again.nc")
    assert read("again.nc").floats.values.tolist() == [1, 1]


def test_netcdf_guesses_no_name_for_an_earlier_variable():
    ooc.eye(2).save("d.nc", member="plain")
    ooc.eye(2).save("d.nc", member="v", attrs={NAMES: ["y", "x"]})
    assert read("d.nc").plain.dims == ("plain_dim0", "plain_dim1")


@pytest.mark.parametrize("kind", KINDS[1:])
def test_an_open_zarr_array_means_what_its_path_does(kind):
    write(xr.Dataset({"v": (("y", "x"), np.eye(2))}), kind, encoding={"v": {"_FillValue": -9.0}})
    ooc.asarray(zarr.open_array("store/v")).save("d.nc", member="v")
    copy = read("d.nc").v
    assert copy.dims == ("y", "x") and copy.encoding["_FillValue"] == -9
