"""GDAL writes the inputs, and says where it finds the results."""

import numpy as np
import pytest
import rasterio
from rasterio.transform import Affine

import ooc

pytestmark = pytest.mark.filterwarnings(
    "error:::ooc", "error::UserWarning", "ignore::rasterio.errors.NotGeoreferencedWarning"
)
VALUES = np.random.default_rng(0).integers(1, 9000, (4, 40, 50), "u2")
NORTH_UP, ROTATED = Affine(10, 0, 500000, 0, -20, 4600000), Affine(3, 1, 100, 2, -4, 900)


def scene(path, values=VALUES, tags=(), **options):
    profile = {"crs": "EPSG:32633", "transform": NORTH_UP, "interleave": "band"} | options
    count, height, width = values.shape
    with rasterio.open(
        path, "w", "GTiff", width, height, count, dtype=values.dtype, **profile
    ) as f:
        f.update_tags(**dict(tags))
        f.write(values)
    return ooc.open(path)


@pytest.mark.parametrize(
    "options",
    [
        {"compress": "lzw", "predictor": 2, "interleave": "pixel"},
        {"crs": "EPSG:4326", "transform": Affine(0.1, 0, 7, 0, -0.1, 50), "compress": "lerc_zstd"},
        {"crs": "+proj=laea +lat_0=51.5 +lon_0=9 +ellps=GRS80", "transform": ROTATED, "nbits": 14},
        {"tags": {"AREA_OR_POINT": "Point"}, "tiled": True, "blockxsize": 16, "blockysize": 16},
        {"crs": None, "nodata": 65535, "compress": "deflate"},
    ],
)
def test_a_part_lies_where_it_did(tmp_path, options):
    a = scene(tmp_path / "in.tif", **options)
    part = a[5:, -30:] if options.get("interleave") else a[:, 5:, -30:]
    part.save(tmp_path / "between.zarr").save(tmp_path / "out.tif")
    with rasterio.open(tmp_path / "in.tif") as old, rasterio.open(tmp_path / "out.tif") as new:
        assert a.attrs["transform"] == pytest.approx(old.transform[:6])
        assert (new.crs, new.nodata) == (old.crs, old.nodata)
        assert new.xy(3, 4) == pytest.approx(old.xy(8, 24), rel=1e-12)
        np.testing.assert_array_equal(new.read(), VALUES[:, 5:, -30:])


KEPT = {  # with the row and column of the input that is at (1, 2) in the result
    "index": (lambda a: (a[3].astype("f4") - a[2]) / (a[3] + a[2] + 1.0), (1, 2)),
    "steps": (lambda a: a[0, 3::2, 1::5], (5, 11)),
    "transposed": (lambda a: a[0, 3:].T, (5, 1)),
    "reduced": (lambda a: np.where(a.max(axis=0) > 9, np.quantile(a, 0.5, 0), 0), (1, 2)),
    "stacked": (lambda a: np.stack([a[0] * 2, a[1]])[..., 7:], (1, 9)),
    "joined": (lambda a: np.concatenate([a[:1], a[2:]]), (1, 2)),
    "squeezed": (lambda a: a[:1].squeeze(), (1, 2)),
    "overlap": (lambda a: ooc.map_overlap(lambda x: x, a[0], depth=1), (1, 2)),
}


@pytest.mark.parametrize("name", KEPT)
def test_results_on_the_same_ground_are_placed(tmp_path, name):
    job, position = KEPT[name]
    job(scene(tmp_path / "in.tif", transform=ROTATED)).save(tmp_path / "out.tif", attrs={"a": 1})
    with rasterio.open(tmp_path / "in.tif") as old, rasterio.open(tmp_path / "out.tif") as new:
        assert new.xy(1, 2) == pytest.approx(old.xy(*position)) and new.crs == old.crs


@pytest.mark.parametrize(
    "job",
    [
        lambda a: a[:, ::-1],
        lambda a: a[:, [1, 5]],
        lambda a: a[:, 3],
        lambda a: a.sum(axis=1),
        lambda a: np.flip(a, 2),
        lambda a: a.reshape(4, 50, 40),
        lambda a: a[0, 1:] - a[0, :-1],
        lambda a: np.concatenate([np.zeros((2, 50), "u2"), a[0]]),
        lambda a: np.stack([a[0, :9], a[0, 9:18]]),
    ],
)
def test_any_other_is_not_and_says_so(tmp_path, job):
    result = job(scene(tmp_path / "in.tif"))
    with pytest.warns(UserWarning, match="gets no transform"):
        assert not result.save(tmp_path / "out.tif").attrs
    with rasterio.open(tmp_path / "out.tif") as new:
        assert new.crs is None and new.transform.is_identity


def test_no_data_scale_and_absent_tiles_are_decoded(tmp_path):
    options = {"nodata": -9, "tiled": True, "blockxsize": 16, "blockysize": 16, "sparse_ok": True}
    values = VALUES[:1].astype("i2")
    values[:, :20] = -9
    scene(tmp_path / "in.tif", values, **options)
    with rasterio.open(tmp_path / "in.tif", "r+") as file:
        file.scales = [0.5]
        file.build_overviews([2])
    decoded = ooc.open(tmp_path / "in.tif", decode=True)
    np.testing.assert_array_equal(decoded, np.where(values == -9, np.nan, values / 2)[0])
    ooc.open(tmp_path / "in.tif", level=1).save(tmp_path / "out.tif")
    with rasterio.open(tmp_path / "out.tif") as new:
        assert (new.nodata, new.scales) == (-9, (0.5,))
        assert new.transform == Affine(20, 0, 500000, 0, -40, 4600000)


@pytest.mark.parametrize(
    "options",
    [
        {"compress": "lerc"},
        {"compress": "lerc", "interleave": "pixel"},
        {"compress": "lzw", "predictor": 2},
    ],
)
def test_floats_keep_their_nan(tmp_path, options):
    values = np.where(VALUES[0] > 5000, np.nan, VALUES / 7).astype("f4")
    scene(tmp_path / "in.tif", values, nodata=np.nan, **options).save(tmp_path / "out.tif")
    with rasterio.open(tmp_path / "out.tif") as new:
        np.testing.assert_array_equal(new.read(), values)
        assert np.isnan(new.nodata)


@pytest.mark.parametrize("crs", ["EPSG:32633", "EPSG:4326", "EPSG:4087", "EPSG:7844"])
def test_any_array_is_placed_by_attributes(tmp_path, crs):
    ooc.asarray(VALUES).save(tmp_path / "a.tif", attrs={"crs": crs, "transform": NORTH_UP[:6]})
    with rasterio.open(tmp_path / "a.tif") as new:
        assert (new.crs.to_string(), new.transform, new.count) == (crs, NORTH_UP, 4)
        assert new.crs.is_geographic == rasterio.CRS.from_string(crs).is_geographic


def test_attributes_that_only_share_a_name_are_ordinary(tmp_path):
    attrs = {"transform": [1, 0, 0, 0, 1, 0], "pixel_size": 3}
    a = ooc.zeros((4, 4)).save(tmp_path / "a.zarr", attrs=attrs)
    assert a[1:].attrs == attrs and not (a + 1).attrs


def centres(transform, shape):
    return np.reshape(rasterio.transform.xy(transform, *np.indices(shape)), (2, *shape))


@pytest.mark.parametrize("grid_mode", [False, True])
@pytest.mark.parametrize("factors", [(0.5, 0.5), (2, 0.3), (1, 1.7)])
def test_a_zoomed_pixel_lies_where_it_was_sampled(tmp_path, factors, grid_mode):
    a = scene(tmp_path / "in.tif", centres(ROTATED, (40, 50)), transform=ROTATED)
    zoomed = ooc.ndimage.zoom(a, (1, *factors), order=1, mode="nearest", grid_mode=grid_mode)
    zoomed.save(tmp_path / "out.tif")
    with rasterio.open(tmp_path / "in.tif") as old, rasterio.open(tmp_path / "out.tif") as new:
        expected = centres(new.transform, new.shape)
        np.testing.assert_allclose(new.read()[:, 1:-1, 1:-1], expected[:, 1:-1, 1:-1])
        assert new.crs == old.crs
        assert not grid_mode or new.transform[2:6:3] == pytest.approx(old.transform[2:6:3])


def test_interpolation_keeps_the_pixel_sizes_that_it_can_know(tmp_path):
    a = ooc.ones((4, 6, 8)).save(tmp_path / "a.ome.zarr", scale=(2, 0.5, 0.5))
    ndimage, turn = ooc.ndimage, [[1, 0, 0], [0, 0, 1], [0, -1, 0]]
    assert ndimage.zoom(a, (4, 1, 0.5), order=0, grid_mode=True).attrs == {
        "pixel_size": {"z": 0.5, "y": 0.5, "x": 1},
        "pixel_origin": {"z": -0.75, "x": 0.25},
    }
    assert ndimage.zoom(a[:1], (3, 1, 1), order=0).attrs == {"pixel_size": {"y": 0.5, "x": 0.5}}
    assert ndimage.shift(a, 1.5, order=1).attrs == a.attrs
    assert ndimage.affine_transform(a, np.eye(4), order=1).attrs == a.attrs
    for options in (
        {"matrix": turn},
        {"matrix": [1, 2, 2]},
        {"matrix": np.eye(3), "output_shape": (4, 3, 3)},
    ):
        assert ndimage.affine_transform(a, order=1, **options).attrs == {"pixel_size": {"z": 2}}


def test_a_warped_map_has_no_transform(tmp_path):
    warped = ooc.ndimage.affine_transform(scene(tmp_path / "in.tif")[0], [2, 2], order=0)
    with pytest.warns(UserWarning, match="gets no transform"):
        assert not warped.save(tmp_path / "out.tif").attrs


@pytest.mark.parametrize(
    ("job", "axes"),
    [
        (lambda a: a[:, ::-1], "y"),
        (lambda a: np.concatenate([a, a]), "z"),
        (lambda a: ooc.ndimage.affine_transform(a, [1, 2, 2], order=0), "y, x"),
    ],
)
@pytest.mark.parametrize("name", ["b.ome.zarr", "b.tif"])
def test_the_loss_of_some_pixel_sizes_is_told(tmp_path, job, axes, name):
    a = ooc.ones((4, 6, 8)).save(tmp_path / "a.ome.zarr", scale=(2, 0.5, 0.5))
    with pytest.warns(UserWarning, match=f"gets no pixel_size along {axes}:"):
        job(a).save(tmp_path / name)
    job(a).save(tmp_path / name, scale=(2, 1, 1), overwrite=True)
    a.max(axis=0, keepdims=True).save(tmp_path / name, overwrite=True)
