"""Labels and their measures against SciPy, with objects that cross many tiles."""

import numpy as np
import pytest
from oracle import assert_same, tiled
from scipy import ndimage
from trials import Trial, seeds

import ooc


def structure(t):
    marks = t.rng.random([3] * t.ndim) < 0.3
    usual = [ndimage.generate_binary_structure(t.ndim, n + 1) for n in t.axes]
    return t.pick(None, marks | np.flip(marks), *usual)


def check_measures(table, labels, image):
    index = np.unique(labels[labels != 0])
    codes = np.where(labels != 0, np.searchsorted(index, labels) + 1, 0)
    assert_same(table["label"], index)
    assert_same(table["size"], np.bincount(codes.ravel(), minlength=1)[1:])
    assert table["centroid"].shape == table["start"].shape == (len(index), labels.ndim)
    if not len(index):
        return
    numbers, boxes = np.arange(len(index)) + 1, ndimage.find_objects(codes)
    assert_same(table["centroid"], ndimage.center_of_mass(labels != 0, codes, numbers))
    assert table["start"].tolist() == [[side.start for side in box] for box in boxes]
    assert table["stop"].tolist() == [[side.stop for side in box] for box in boxes]
    functions = {"sum": "sum_labels", "mean": "mean", "min": "minimum", "max": "maximum"}
    for name, function in functions.items():
        assert_same(table[name], getattr(ndimage, function)(image, codes, numbers))


@pytest.mark.parametrize("seed", seeds(25))
def test_objects_are_numbered_as_scipy_numbers_them(seed, tmp_path):
    t = Trial(tmp_path, seed)
    mask, near = t.mask(), structure(t)
    expected, number = ndimage.label(mask, near)
    labels, count = ooc.ndimage.label(t.lazy(mask), near)
    t.check(labels, expected)
    assert count.compute(**t.options) == number


@pytest.mark.parametrize("seed", seeds(8))
def test_measure(seed, tmp_path):
    t = Trial(tmp_path, seed, 1)
    mask, image = t.mask(), t.image("u2")
    if seed % 2:
        labels, lazy = ndimage.label(mask)[0], ooc.ndimage.label(t.lazy(mask))[0]
    else:  # any numbers, and objects in several parts
        labels = (t.rng.integers(-3, 40, t.shape) * 1000 * mask).astype("i4")
        lazy = t.lazy(labels)
    check_measures(ooc.ndimage.measure(lazy, t.lazy(image)).compute(**t.options), labels, image)


def test_nothing_to_measure():
    for shape in (0, 3), (4, 3):
        labels, count = ooc.ndimage.label(np.zeros(shape))
        table = ooc.ndimage.measure(labels).compute()
        assert table.dtype.names == ("label", "size", "centroid", "start", "stop")
        assert len(table) == count.compute() == 0


def test_a_label_must_fit_its_dtype():
    labels, _ = ooc.ndimage.label(np.arange(600) % 2, output="u1")
    with pytest.raises(RuntimeError, match="300 objects, which uint8 cannot"):
        labels.compute()


@pytest.fixture(scope="module")
def specks(tmp_path_factory):
    image = np.random.default_rng(0).integers(0, 1000, (300, 400)).astype("u2")
    return image, tiled(image, tmp_path_factory.mktemp("specks") / "a.zarr", (50, 50))


def test_lists_larger_than_the_budget_go_to_temporary_space(specks):
    image, a = specks
    expected, options = ndimage.label(image > 600)[0], {"chunk_bytes": 4096, "memory": "900kB"}
    labels, _ = ooc.ndimage.label(a > 600)
    assert ooc.explain(labels, **options).peak_memory <= 900_000
    found, table = ooc.evaluate([labels, ooc.ndimage.measure(labels, a)], **options)
    assert_same(found, expected)
    check_measures(table, expected, image)


def test_on_a_cluster(specks, client, tmp_path):
    def pipeline(nd, x):
        return nd.zoom(nd.label(nd.gaussian_filter(x, 2) > 520)[0], 0.7, order=0)

    image, a = specks
    options = {"chunk_bytes": 8192, "memory": "4MB", "temp_dir": tmp_path, "executor": client}
    assert_same(pipeline(ooc.ndimage, a).compute(**options), pipeline(ndimage, image))
