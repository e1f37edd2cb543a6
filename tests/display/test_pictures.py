import base64
import re

import imagecodecs
import numpy as np
import pytest
import tifffile
from counting import Counts
from matplotlib.figure import Figure

import ooc

VALUES = np.random.default_rng(0).integers(1, 4000, (2, 5, 32, 48), "u2")


def drawn(array, **options):
    return array.plot(ax=Figure().add_subplot(), **options)


def shown(array):
    (data,) = re.findall(r"base64,([^\"]+)", array._repr_html_())
    return imagecodecs.png_decode(base64.b64decode(data))


@pytest.fixture
def scan(tmp_path):
    return ooc.asarray(VALUES).save(tmp_path / "a.ome.zarr", scale=(1, 6, 2, 1), levels=3)


def test_the_middle_plane_with_percentiles_and_true_aspect(scan):
    ax = drawn(scan, channels=1, cmap="magma", contrast=(5, 90))
    np.testing.assert_array_equal(ax.images[0].get_array(), VALUES[1, 2])
    assert ax.images[0].get_clim() == tuple(np.percentile(VALUES[1, 2], (5, 90)))
    assert (ax.get_aspect(), ax.images[0].cmap.name) == (2, "magma")
    assert ax.get_xlabel() == "x (z = 2; c = 1)"
    assert drawn(scan[0, :, 3], kind="image").get_aspect() == 6


def test_a_projection_in_cells_leaves_out_no_data(tmp_path):
    values = np.where(VALUES[0] > 3000, 9999, VALUES[0])
    a = ooc.asarray(values).save(tmp_path / "a.zarr", attrs={"_FillValue": 9999})
    expected = np.ma.masked_equal(values, 9999).max(0).reshape(8, 4, 12, 4).mean((1, 3))
    np.testing.assert_allclose(drawn(a, project="max", bins=12).images[0].get_array(), expected)


def test_channels_are_blended(scan):
    green, magenta = VALUES[:, 2] / 4000
    picture = drawn(scan, range=(0, 4000)).images[0].get_array()
    np.testing.assert_allclose(picture[..., :3], np.dstack([magenta, green, magenta]))


def test_only_the_coarsest_level_that_will_do_is_read(scan, tmp_path, monkeypatch):
    counts = Counts(monkeypatch)
    ax = drawn(scan[0, 4, 8:, 8:], bins=20)
    assert {name[-1] for name, _ in counts.decodes} == {"2"}
    expected = ooc.open(tmp_path / "a.ome.zarr", level=2)[0, 4, 2:, 2:]
    np.testing.assert_array_equal(ax.images[0].get_array(), expected)
    assert list(ax.images[0].get_extent()) == [-0.5, 39.5, 23.5, -0.5]


def test_a_notebook_shows_a_stored_image_but_computes_nothing(scan, tmp_path):
    photograph = VALUES[0, :3].transpose(1, 2, 0).astype("u1")
    tifffile.imwrite(tmp_path / "a.tif", photograph)
    np.testing.assert_array_equal(shown(ooc.open(tmp_path / "a.tif"))[..., :3], photograph)
    assert shown(scan[:, 1:, :10]).shape == (10, 48, 4)
    assert "<img" not in (scan + 1)._repr_html_()


def test_a_notebook_does_not_read_a_huge_plane(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", shape=(9000, 9000), dtype="u1")
    assert "Call plot()" in ooc.open(tmp_path / "a.tif")._repr_html_()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"project": "median"}, "max"),
        ({"channels": 2}, "0 to 1"),
        ({"cmap": "gray"}, "one channel"),
        ({"cmap": "virids"}, "viridis"),
        ({"contrast": (50, 101)}, "percentiles"),
        ({"kind": "histogram", "project": "max"}, "does not apply"),
    ],
)
def test_refusals(scan, options, message):
    with pytest.raises(ValueError, match=message):
        drawn(scan, **options)
