import json
import warnings

import numpy as np
import pytest
import tifffile
import zarr
from counting import Counts

import ooc

RNG = np.random.default_rng(0)


def halved(values, marker=None):
    floats = np.where(values == marker, np.nan, values.astype(float))
    odd = [(0, 0)] * (values.ndim - 2) + [(0, n % 2) for n in values.shape[-2:]]
    floats = np.pad(floats, odd, constant_values=np.nan)
    squares = floats.reshape(*values.shape[:-2], floats.shape[-2] // 2, 2, -1, 2)
    with warnings.catch_warnings(action="ignore"):
        mean = np.nanmean(squares, (-3, -1))
    mean = np.where(np.isnan(mean), values[..., ::2, ::2], mean)
    return (mean if values.dtype.kind == "f" else np.floor(mean + 0.5)).astype(values.dtype)


def by_ome_zarr(path):
    reader = pytest.importorskip("ome_zarr.reader")
    from ome_zarr.io import parse_url

    return list(reader.Reader(parse_url(path))())


@pytest.mark.parametrize("version", [2, 3])
def test_ome_zarr_reads_an_image_and_its_labels(tmp_path, version):
    values, path = RNG.integers(0, 60000, (3, 37, 50), "u2"), tmp_path / "scan.ome.zarr"
    about = {"dims": ("z", "y", "x"), "scale": (2.0, 0.5, 0.5), "unit": "um", "levels": 3}
    image = ooc.asarray(values).save(path, zarr_format=version, **about)
    (image % 2).save(path / "labels/cells")
    for name in ("nuclei", "cells"):
        (image % 7).save(path, member=f"labels/{name}", overwrite=True)
    scan, _, cells, nuclei = by_ome_zarr(path)
    for level, expected in zip(
        scan.data, [values, halved(values), halved(halved(values))], strict=True
    ):
        np.testing.assert_array_equal(level, expected)
    assert scan.metadata["axes"] == [
        {"name": n, "type": "space", "unit": "micrometer"} for n in "zyx"
    ]
    assert scan.metadata["coordinateTransformations"][2] == [
        {"type": "scale", "scale": [2, 2, 2]},
        {"type": "translation", "translation": [0, 0.75, 0.75]},
    ]
    assert nuclei.metadata["coordinateTransformations"][1] == [
        {"type": "scale", "scale": [2, 1, 1]}
    ]
    np.testing.assert_array_equal(cells.data[2], values[:, ::4, ::4] % 7)
    copy = ooc.open(path, "labels/cells")[1:].save(tmp_path / "copy.ome.zarr", levels=2)
    assert copy.attrs["pixel_origin"] == {"z": 2}
    np.testing.assert_array_equal(ooc.open(tmp_path / "copy.ome.zarr", level=1), cells.data[1][1:])


@pytest.mark.parametrize("seed", range(14))
def test_each_level_halves_the_one_before_on_any_grid(tmp_path, seed):
    rng = np.random.default_rng(seed)
    shape = (*rng.integers(1, 4, seed % 4), *rng.integers(1, 45, 2))
    dtype = ["u1", "i2", "f4", "i4", "?", "u8", "f8"][seed % 7]
    values = rng.integers(-100 * (dtype[0] != "u"), 250, shape).astype(dtype)
    marker = 3 if seed % 3 == 0 and dtype != "?" else None
    values[rng.random(shape) < 0.4] = marker or (np.nan if dtype[0] == "f" else 0)
    chunks = (*rng.integers(1, 3, seed % 4), *rng.integers(5, 17, 2))
    options = {"chunks": chunks, "chunk_bytes": int(rng.choice([200, 2000])), "levels": 5}
    options |= {"shards": tuple(2 * n for n in chunks)} if seed % 5 == 0 else {}
    options |= {"attrs": {"_FillValue": marker}} if marker else {}
    options |= {"downsample": "mean"} if seed == 12 else {}
    ooc.asarray(values).save(path := tmp_path / "a.ome.zarr", **options)
    for level in range(5):
        stored = zarr.open_array(path / str(level))[...]
        np.testing.assert_allclose(stored, values, rtol=1e-14, strict=True)
        is_nearest = dtype in ("i4", "?", "u8") and "downsample" not in options
        values = values[..., ::2, ::2] if is_nearest else halved(values, marker)


def test_the_input_is_read_once_with_no_temporary_space(tmp_path, monkeypatch):
    values = RNG.integers(0, 999, (2, 256, 256), "u2")
    tifffile.imwrite(tmp_path / "a.tif", values, tile=(32, 32), compression="zlib")
    a, path, counts = ooc.open(tmp_path / "a.tif"), tmp_path / "a.ome.zarr", Counts(monkeypatch)
    options = {"chunks": (1, 32, 32), "levels": 4}
    assert len(ooc.explain(a, storage=path, **options).passes) == 1
    assert len(ooc.explain(a, storage=path, chunk_bytes=4096, **options).passes) == 2
    a.save(path, chunk_bytes=4096, **options)
    read = [index for name, index in counts.decodes if name.endswith(".tif")]
    assert len(read) == len(set(read)) == 128 and not counts.temp_bytes
    assert len(counts.decodes) == 128 + 8  # and level 2, for the last


def test_by_default_the_last_level_is_one_tile(tmp_path):
    with ooc.writer(path := tmp_path / "a.ome.zarr", chunk_bytes=1000) as writer:
        writer.append(np.full((3, 1100), 7, "u1"))
    np.testing.assert_array_equal(ooc.open(path, level=-1), np.full((1, 275), 7))


def test_axes_are_put_in_the_prescribed_order(tmp_path):
    values = RNG.integers(0, 99, (5, 2, 8, 9), "u2")
    tifffile.imwrite(tmp_path / "a.tif", values, imagej=True, metadata={"axes": "ZCYX"})
    with pytest.warns(UserWarning, match="order"):
        saved = ooc.open(tmp_path / "a.tif").save(tmp_path / "a.ome.zarr", scale=(3, None, 2, 1))
    np.testing.assert_array_equal(saved, values.swapaxes(0, 1))
    assert saved.attrs == {"pixel_size": {"z": 3, "y": 2, "x": 1}}
    assert zarr.open_array(tmp_path / "a.ome.zarr/0").metadata.dimension_names == tuple("czyx")


def test_reads_any_paths_and_transformations_of_another_writer(tmp_path):
    root = zarr.create_group(tmp_path / "a.zarr", zarr_format=2)
    root.attrs["bioformats2raw.layout"] = 3
    image, values = root.create_group("0"), RNG.normal(size=(2, 8, 8))
    image.create_array("s0", data=values)
    image.create_array("deep/s1", data=values[:, ::4, ::4])
    steps = [
        {"type": "scale", "scale": [1, 4, 4]},
        {"type": "translation", "translation": [0, 1, 2]},
    ]
    image.attrs["multiscales"] = [
        {
            "version": "0.4",
            "axes": [{"name": "t", "unit": "second"}, {"name": "y"}, {"name": "x"}],
            "datasets": [{"path": "s0"}, {"path": "deep/s1", "coordinateTransformations": steps}],
            "coordinateTransformations": [{"type": "scale", "scale": [10, 0.5, 0.5]}],
        }
    ]
    np.testing.assert_array_equal(ooc.open(tmp_path / "a.zarr"), values)
    coarse = ooc.open(tmp_path / "a.zarr", level=1)
    np.testing.assert_array_equal(coarse, values[:, ::4, ::4])
    assert coarse.attrs["pixel_size"] == {"t": 10, "y": 2, "x": 2}
    assert coarse.attrs["pixel_origin"] == {"y": 0.5, "x": 1}
    for member, message in [("0", "levels 0 to 1"), ("0/s0", "only level 0")]:
        with pytest.raises(ValueError, match=message):
            ooc.open(tmp_path / "a.zarr", member, level=2)


def test_labels_keep_their_colours_and_properties(tmp_path):
    ooc.ones((4, 4), dtype="u1").save(path := tmp_path / "a.ome.zarr", zarr_format=2)
    legend = {
        "colors": [{"label-value": 1, "rgba": [255, 0, 0, 255]}],
        "properties": [{"label-value": 1, "class": "nucleus"}],
    }
    zarr.open_group(path).attrs["image-label"] = legend | {"version": "0.4"}
    ooc.open(path)[1:].save(tmp_path / "b.ome.zarr")
    assert zarr.open_group(tmp_path / "b.ome.zarr").attrs["ome"]["image-label"] == legend


def test_what_is_no_image_is_plain_zarr(tmp_path):
    with pytest.warns(UserWarning, match="plain Zarr"):
        ooc.arange(3).save(tmp_path / "a.ome.zarr")
    assert json.loads((tmp_path / "a.ome.zarr/zarr.json").read_text())["node_type"] == "array"
    assert ooc.arange(3).save(tmp_path / "a.ome.zarr", append=True).shape == (6,)
    maps = ooc.ones((2, 3, 4)).save(tmp_path / "maps.zarr", dims=("lat", "lon", "time"))
    with pytest.warns(UserWarning, match="plain Zarr"):
        assert maps.save(tmp_path / "b.ome.zarr").shape == (2, 3, 4)


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(
    ("shape", "method"), [((11, 21, 30), "mean"), ((11, 30), "nearest")], ids=["stack", "plane"]
)
def test_an_append_extends_every_level(tmp_path, shape, method, version):
    x = np.random.default_rng(0).integers(0, 999, shape, "u2")
    options = {"levels": 3, "downsample": method, "zarr_format": version, "chunklen": 4}
    ooc.asarray(x).save(whole := tmp_path / "whole.ome.zarr", **options)
    with ooc.writer(path := tmp_path / "a.ome.zarr", **options) as writer:
        for rows in (x[:3], x[3:4], x[4:9]):
            writer.append(rows)
            writer.flush()
    before = ooc.open(path)
    assert ooc.asarray(x[9:]).save(path, append=True, attrs={"n": 2}).attrs["n"] == 2
    np.testing.assert_array_equal(before, x[:9])
    for level in range(3):
        np.testing.assert_array_equal(ooc.open(path, level=level), ooc.open(whole, level=level))


def test_a_writer_leaves_the_axes_of_its_rows_in_order(tmp_path):
    photo = ooc.ones((6, 8, 3)).save(tmp_path / "a.tif", dims=("y", "x", "c"))
    with pytest.warns(UserWarning, match="plain"), ooc.writer(tmp_path / "a.ome.zarr") as writer:
        writer.append(photo)
    described = json.loads((tmp_path / "a.ome.zarr/zarr.json").read_text())
    assert (described["shape"], described["dimension_names"]) == ([6, 8, 3], ["y", "x", "c"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"levels": 0}, "levels"),
        ({"downsample": "cubic"}, "nearest"),
        ({"scale": {"q": 1}}, "positive size"),
        ({"scale": (1, 1, 1, -1)}, "positive size"),
        ({"dims": ("a", "b", "y", "x")}, "two or three axes of space"),
        ({"chunks": (2, 2)}, "4 sides"),
        ({"region": np.s_[:], "overwrite": False}, "takes only appends"),
    ],
)
def test_a_refusal_leaves_the_old_image(tmp_path, options, message):
    old = ooc.ones((2, 2, 4, 4)).save(tmp_path / "a.ome.zarr", levels=2)
    with pytest.raises((ValueError, ooc.FormatError), match=message):
        ooc.zeros(old.shape).save(tmp_path / "a.ome.zarr", **{"overwrite": True} | options)
    assert old.compute().all()


def test_a_pyramid_on_s3(bucket, s3_options):
    values, where = RNG.integers(0, 99, (20, 20), "u1"), {"storage_options": s3_options}
    path = bucket.url.removesuffix(".zarr") + ".ome.zarr"
    ooc.asarray(values).save(path, levels=3, chunks=(8, 8), chunk_bytes=40, **where)
    np.testing.assert_array_equal(ooc.open(path, level=2, **where), halved(halved(values)))


def test_a_cluster_writes_pyramids_and_tiles(tmp_path, client):
    values, paths = (
        RNG.integers(0, 999, (3, 90, 90), "u2"),
        [tmp_path / "a.ome.zarr", tmp_path / "a.tif"],
    )
    options = {"chunks": (1, 16, 16), "chunk_bytes": 512, "executor": client}
    ooc.asarray(values).save(paths[0], levels=3, **options).save(paths[1], **options)
    np.testing.assert_array_equal(ooc.open(paths[0], level=2), halved(halved(values)))
    np.testing.assert_array_equal(tifffile.imread(paths[1]), values)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("___", "zyx"),
        ("_____", "tczyx"),
        ("_cyx", "tcyx"),
        ("_zyx", "czyx"),
        ("_ab", "zab"),
        ("t__", "tyx"),
    ],
)
def test_axes_without_names_get_omes(tmp_path, given, expected):
    attrs = {"_ARRAY_DIMENSIONS": [None if name == "_" else name for name in given]}
    ooc.zeros((2,) * len(given)).save(tmp_path / "a.ome.zarr", attrs=attrs)
    assert zarr.open_array(tmp_path / "a.ome.zarr/0").metadata.dimension_names == tuple(expected)
