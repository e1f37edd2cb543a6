"""Other libraries write the names of channels, and read them from the results."""

import numpy as np
import pytest
import rasterio
import tifffile
import zarr

import ooc

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
VALUES = np.random.default_rng(0).integers(1, 900, (3, 2, 20, 30), "u2")
NAMES = ["DAPI", 'α <"GFP"> &amp; more', "Cy5"]  # noqa: RUF001
COLORS = {"0000FF": 65535, "00FF00": 16711935, "FF0000": -16776961}


@pytest.fixture
def stained(tmp_path):
    about = {"axes": "CZYX", "Channel": {"Name": NAMES, "Color": [*COLORS.values()]}}
    tifffile.imwrite(tmp_path / "in.ome.tif", VALUES, metadata=about, photometric="minisblack")
    return ooc.open(tmp_path / "in.ome.tif")


def ome_channels(path):
    with tifffile.TiffFile(path) as file:
        return tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]["Channel"]


@pytest.mark.parametrize("version", [2, 3])
def test_they_pass_through_filters_and_formats(tmp_path, stained, version):
    reader = pytest.importorskip("ome_zarr.reader")
    from ome_zarr.io import parse_url

    result = ooc.ndimage.maximum_filter(stained, 3, axes=(2, 3)).max(axis=1)
    saved = result.save(path := tmp_path / "a.ome.zarr", zarr_format=version)
    (image,) = reader.Reader(parse_url(path))()
    assert image.metadata["channel_names"] == stained.attrs["channel_names"]["c"]
    assert [colours[1] for colours in image.metadata["colormap"]] == np.eye(3)[::-1].tolist()
    assert image.metadata["contrast_limits"] == [[p.min(), p.max()] for p in saved.compute()]
    ooc.open(path).save(tmp_path / "plain.zarr").save(tmp_path / "out.ome.tif")
    assert ome_channels(tmp_path / "out.ome.tif") == ome_channels(tmp_path / "in.ome.tif")


@pytest.mark.parametrize("key", [np.s_[1:], np.s_[::-2], [2, 0, -1], np.array([True, False, True])])
def test_they_are_selected_with_the_channels(tmp_path, stained, key):
    stained[key].save(tmp_path / "out.ome.tif")
    expected = np.array(ome_channels(tmp_path / "in.ome.tif"))[key]
    found = ome_channels(tmp_path / "out.ome.tif")
    assert [(c["Name"], c["Color"]) for c in found] == [(c["Name"], c["Color"]) for c in expected]


@pytest.mark.parametrize(
    "job",
    [
        lambda a: np.roll(a, 1, 0),
        lambda a: np.concatenate([a, a]),
        lambda a: a[1:] - a[:-1],
        lambda a: ooc.ndimage.zoom(a, 2, order=0),
        lambda a: ooc.ndimage.shift(a, 1, order=0),
        lambda a: ooc.ndimage.affine_transform(a, [1] * 4, [1, 0, 0, 0], order=0),
    ],
)
def test_a_loss_is_told(tmp_path, stained, job):
    with pytest.warns(UserWarning, match="gets no channel_names"):
        assert "channel_names" not in job(stained).save(tmp_path / "out.ome.zarr").attrs


def test_one_channel_has_none(tmp_path, stained):
    assert "channel_names" not in stained[1].save(tmp_path / "out.ome.zarr").attrs


@pytest.mark.parametrize("interleave", ["band", "pixel"])
def test_gdal_has_them_as_descriptions(tmp_path, interleave):
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(1, 0, 5, 0, -1, 5)}
    with rasterio.open(
        tmp_path / "in.tif", "w", "GTiff", 30, 20, 3, dtype="uint16", interleave=interleave, **place
    ) as file:
        file.write(VALUES[:, 0])
        file.descriptions = NAMES
    a = ooc.open(tmp_path / "in.tif")
    assert a.attrs["channel_names"] == {"band": NAMES}
    (a[[2, 1]] if interleave == "band" else a[..., [2, 1]]).save(tmp_path / "out.tif")
    with rasterio.open(tmp_path / "out.tif") as file:
        assert list(file.descriptions) == NAMES[:0:-1] and file.transform == place["transform"]


def test_a_list_names_them(tmp_path):
    a, path = ooc.asarray(VALUES[:2, 0] * np.nan), tmp_path / "a.ome.zarr"
    a.save(path, dims=("c", "y", "x"), attrs={"channel_names": ["a", "b"]})
    channels = zarr.open_group(path).attrs["ome"]["omero"]["channels"]
    assert [(c["label"], c["color"]) for c in channels] == [("a", "00FF00"), ("b", "FF00FF")]
    with pytest.warns(UserWarning, match="get no names"):
        assert a.save(path, append=True).attrs["channel_names"] == {"c": ["a", "b", "", ""]}
    for attrs, message in [
        ({"channel_names": ["a"]}, "1 entries"),
        ({"channel_colors": ["red"] * 2}, "FF8000"),
    ]:
        with pytest.raises(ValueError, match=message):
            a.save(tmp_path / "b.ome.tif", dims=("c", "y", "x"), attrs=attrs)
    with pytest.warns(UserWarning, match="no axis called c"):
        a.save(tmp_path / "b.ome.zarr", attrs={"channel_names": ["a", "b"]})


def test_a_plot_shows_them(tmp_path, stained):
    pytest.importorskip("matplotlib")
    ax = stained[::2].plot(path=tmp_path / "a.png", range=(0, 900))
    assert "c = DAPI, Cy5" in ax.get_xlabel()
    blue, _, red = VALUES[:, 1] / 900
    np.testing.assert_allclose(ax.images[0].get_array()[..., :3], np.dstack([red, 0 * red, blue]))


def test_they_are_picked_together_with_a_plane(stained):
    picked = stained[[2, 0], 1]
    assert picked.shape == (2, 20, 30) and picked.attrs["channel_names"] == {"c": ["Cy5", "DAPI"]}
    assert not stained.transpose(1, 2, 0, 3)[1, :, [2, 0]].attrs  # NumPy puts that axis first


def test_numbers_name_them(tmp_path, stained):
    stained.save(path := tmp_path / "a.ome.zarr", attrs={"channel_names": np.array([4, 5, 6])})
    channels = zarr.open_group(path).attrs["ome"]["omero"]["channels"]
    assert [channel["label"] for channel in channels] == ["4", "5", "6"]


def test_axes_may_be_named_in_capitals(tmp_path):
    group = zarr.create_group(tmp_path / "in.zarr")
    group.create_array("0", data=VALUES[None])
    axes = [{"name": n, "type": {"T": "time", "C": "channel"}.get(n, "space")} for n in "TCZYX"]
    steps = [{"type": "scale", "scale": [1, 1, 3, 1, 1]}]
    group.attrs["ome"] = {
        "version": "0.5",
        "multiscales": [
            {"axes": axes, "datasets": [{"path": "0", "coordinateTransformations": steps}]}
        ],
        "omero": {"channels": [{"label": name} for name in "abc"]},
    }
    ooc.open(tmp_path / "in.zarr").save(tmp_path / "b.ome.zarr").save(tmp_path / "c.ome.tif")
    assert zarr.open_group(tmp_path / "b.ome.zarr").attrs["ome"]["multiscales"][0]["axes"] == axes
    assert [channel["Name"] for channel in ome_channels(tmp_path / "c.ome.tif")] == [*"abc"]
    with tifffile.TiffFile(tmp_path / "c.ome.tif") as file:
        assert file.series[0].axes == "CZYX" and 'PhysicalSizeZ="3.0"' in file.ome_metadata
