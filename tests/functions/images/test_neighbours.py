"""Filters, morphology and resampling against SciPy. Chunks are often smaller than the depth."""

import numpy as np
import pytest
from oracle import assert_same, values
from scipy import ndimage
from trials import MODES, Trial, seeds

import ooc


def edges(t, each=False):
    return {"mode": t.each(*MODES) if each else t.pick(*MODES), "cval": t.pick(0, 7)}


def origins(t, sizes):
    return [int(t.rng.integers(-(n // 2), (n + 1) // 2)) for n in sizes]


def box(t):
    sizes = t.each(1, 2, 3, 4, 9)
    return {"size": sizes, "origin": origins(t, sizes), **edges(t, each=True)}


def footprint(t, name="footprint"):
    """No longer than the image, beyond which SciPy's reflections read outside it."""
    sizes = [min(n, side) for n, side in zip(t.shape, t.each(1, 2, 3, 5))]
    marks = t.rng.random(sizes) < 0.7
    marks.flat[0] = True
    return {name: marks, "origin": origins(t, sizes)}


def line(t):
    weights = t.rng.random(t.pick(1, 2, 5, 12)) / 12
    along = {"axis": t.pick(-1, *t.axes), "origin": origins(t, [len(weights)])[0]}
    return {"weights": weights, **along, **edges(t)}


def kernel(t):
    options = footprint(t, "weights") | edges(t)
    return options | {"weights": options["weights"] * t.rng.random(options["weights"].shape) / 30}


def binary(t):
    shaped = footprint(t, "structure") if t.pick(0, 1) else {}
    return shaped | {
        "iterations": t.pick(1, 2, 3),
        "border_value": t.pick(0, 1),
        "brute_force": True,
    }


def sampling(t):
    mode = t.pick(*MODES, "grid-wrap", "grid-constant")
    return {"order": t.pick(0, 1), "mode": mode, "cval": t.pick(0, 7.5)}


def affine(t):
    matrix = t.pick(t.rng.normal(size=(t.ndim, t.ndim)), t.each(0.5, -1, 1.3), np.eye(t.ndim)[::-1])
    return {"matrix": matrix, "offset": t.each(0, 2.5, -7.2), "output_shape": t.each(3, 11, 14)}


def grey(t):
    return box(t) if t.pick(0, 1) else footprint(t) | edges(t)


ARGUMENTS = {
    "gaussian_filter": lambda t: {"sigma": t.each(0, 0.6, 2), **edges(t, each=True)},
    "gaussian_filter1d": lambda t: {"sigma": 1.5, "order": t.pick(1, 2), "radius": t.pick(None, 2)},
    "gaussian_laplace": lambda t: {"sigma": 0.8, "output": "f4", "axes": t.pick(None, -1)},
    "gaussian_gradient_magnitude": lambda t: {"sigma": 0.5, "output": "f4", **edges(t)},
    "uniform_filter": box,
    "uniform_filter1d": lambda t: {"size": 4, "axis": 0, **edges(t)},
    "minimum_filter1d": lambda t: {"size": 3, "origin": -1, **edges(t)},
    "maximum_filter1d": lambda t: {"size": 6, **edges(t)},
    "correlate1d": line,
    "convolve1d": line,
    "sobel": lambda t: {"axis": t.pick(*t.axes), **edges(t, each=True)},
    "prewitt": lambda t: {"output": "f4", "mode": "constant", "cval": -0.5},
    "laplace": lambda t: edges(t, each=True),
    "correlate": kernel,
    "convolve": kernel,
    "median_filter": lambda t: footprint(t) | edges(t),
    "percentile_filter": lambda t: {"percentile": 30, "size": min(t.shape[-1], 3), "axes": [-1]},
    "rank_filter": lambda t: {"rank": -1, **footprint(t)},
    "minimum_filter": grey,
    "maximum_filter": grey,
    "grey_erosion": lambda t: footprint(t, "structure"),
    "grey_dilation": grey,
    "grey_opening": grey,
    "grey_closing": grey,
    "white_tophat": grey,
    "black_tophat": grey,
    "morphological_gradient": grey,
    "binary_erosion": binary,
    "binary_dilation": lambda t: binary(t) | {"mask": t.mask()},
    "binary_opening": binary,
    "binary_closing": binary,
    "binary_fill_holes": lambda t: {"structure": t.pick(None, np.ones([3] * t.ndim))},
    "shift": lambda t: {"shift": t.each(0, 0.5, -2.25, 3, 41.5, -20.5), **sampling(t)},
    "zoom": lambda t: {"zoom": t.each(0.5, 1, 1.5, 2), "grid_mode": t.pick(0, 1), **sampling(t)},
    "affine_transform": lambda t: affine(t) | sampling(t),
}
# SciPy's mean is a running sum, and it rounds a coordinate that wraps round in its own way.
INEXACT = {"uniform_filter", "uniform_filter1d", "shift", "zoom", "affine_transform"}


def test_every_function_is_compared():
    assert {*ooc.ndimage.__all__} - {*ARGUMENTS} == {
        "generate_binary_structure",
        "label",
        "measure",
    }


@pytest.mark.filterwarnings("ignore:It is recommended", "ignore:The behavior of affine")
@pytest.mark.parametrize("seed", seeds(2))
@pytest.mark.parametrize("name", ARGUMENTS)
def test_it_gives_what_scipy_does(name, seed, tmp_path):
    t = Trial(tmp_path, seed, *name.encode())
    image = t.mask() if name.startswith("binary") else t.image(t.pick("u2", "u2", "f4"))
    options = ARGUMENTS[name](t)
    lazy = t.lazy(image)
    if t.pick(0, 0, 1):
        lazy, image = lazy + lazy, image + image
    rtol = 1e-6 * (name in INEXACT)
    t.check(
        getattr(ooc.ndimage, name)(lazy, **options), getattr(ndimage, name)(image, **options), rtol
    )


@pytest.mark.parametrize("dtype", ["?", "i1", "u4", "i8", ">f8"])
def test_other_dtypes(dtype):
    image = values((9, 45), dtype)
    for name, size in ("gaussian_filter", 0.7), ("maximum_filter", 3):
        expected = getattr(ndimage, name)(image, size)
        assert_same(getattr(ooc.ndimage, name)(image, size).compute(), expected, 0)


def test_a_nan_spreads_no_further_than_the_filter_reaches():
    image = np.ones(50, "f4")
    image[20] = np.nan
    for function in ooc.ndimage.uniform_filter, ooc.ndimage.minimum_filter:
        assert np.isnan(function(image, 5).compute()).nonzero()[0].tolist() == [*range(18, 23)]


def test_an_image_of_unknown_length():
    image = values((30, 8), "u2")
    a, keep = ooc.asarray(image), image[:, 0] > 5
    some = a[a[:, 0] > 5]
    for call in (
        lambda nd, x: nd.gaussian_filter(x, 1),
        lambda nd, x: nd.median_filter(x, 3),
        lambda nd, x: nd.white_tophat(x, 3),
        lambda nd, x: nd.zoom(x, 2, order=0),
        lambda nd, x: nd.label(x > 9, output="i8")[0],
    ):
        assert_same(call(ooc.ndimage, some).compute(), call(ndimage, image[keep]))


def test_an_empty_image():
    empty = np.empty((0, 4), "u2")
    assert ooc.ndimage.gaussian_filter(empty, 1, mode="wrap").compute().shape == (0, 4)
    assert ooc.ndimage.binary_fill_holes(empty).compute().shape == (0, 4)


def test_the_names_of_the_axes_are_kept(tmp_path):
    a = ooc.ones((4, 5), "u2").save(tmp_path / "a.zarr", dims=("y", "x"))
    for result in ooc.ndimage.gaussian_filter(a, 1), ooc.ndimage.label(a)[0]:
        result.save(tmp_path / "b.zarr", chunks={"y": 2, "x": 3}, overwrite=True)
        assert ooc.open(tmp_path / "b.zarr").chunk_shape == (2, 3)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda nd, a: nd.zoom(a, 2), ValueError, "order=0 or order=1"),
        (lambda nd, a: nd.shift(a, np.nan, order=0), ValueError, "finite"),
        (lambda nd, a: nd.affine_transform(a, np.eye(4), order=0), RuntimeError, "matrix"),
        (lambda nd, a: nd.gaussian_filter(a, (1, 2, 3)), RuntimeError, "2 values"),
        (lambda nd, a: nd.gaussian_filter(a, 1, mode="edge"), RuntimeError, "nearest"),
        (lambda nd, a: nd.gaussian_filter(a, 1, output=a), TypeError, "not an array"),
        (lambda nd, a: nd.gaussian_filter(a * 1j, 1), TypeError, "complex"),
        (lambda nd, a: nd.uniform_filter(a, 3, origin=2), ValueError, "origin"),
        (lambda nd, a: nd.median_filter(a), RuntimeError, "no footprint"),
        (lambda nd, a: nd.binary_erosion(a, iterations=0), ValueError, "at least 1"),
        (lambda nd, a: nd.binary_dilation(a, mask=a[1:]), RuntimeError, "same shape"),
        (lambda nd, a: nd.binary_fill_holes(a, np.ones((5, 5))), ValueError, "sides of 1 or 3"),
        (lambda nd, a: nd.label(a, np.tri(3)), ValueError, "symmetric"),
        (lambda nd, a: nd.measure(a), TypeError, "integers"),
        (lambda nd, a: nd.measure(a.astype(int), a[1:]), ValueError, "shape"),
    ],
)
def test_what_cannot_be_honoured_is_refused_at_once(call, error, message):
    with pytest.raises(error, match=message):
        call(ooc.ndimage, ooc.ones((4, 5)))


PADDING = ["reflect", "symmetric", "edge", "constant", "wrap", "maximum"]


@pytest.mark.parametrize("seed", seeds(18))
def test_map_overlap_on_any_axes(seed, tmp_path):
    t = Trial(tmp_path, seed)
    depths = {axis: t.pick(0, 1, 2, 5) for axis in t.axes if t.pick(0, 1, 1)}
    whole = tuple(axis for axis in t.axes if axis not in depths)

    def function(a, b):
        for axis, depth in depths.items():
            a = np.roll(a, depth, axis) + 3 * np.roll(a, -depth, axis)
        return a + b.max(whole, keepdims=True)

    images, boundary = [t.image("i4"), t.image("i4")], PADDING[seed % len(PADDING)]
    widths = [(depths.get(axis, 0),) * 2 for axis in t.axes]
    expected = function(*[np.pad(image, widths, boundary) for image in images])
    expected = expected[tuple(slice(d, d + n) for (d, _), n in zip(widths, t.shape))]
    depth = depths if whole else tuple(depths.values())
    t.check(
        ooc.map_overlap(function, *map(t.lazy, images), depth=depth, boundary=boundary), expected
    )


def test_map_overlap_may_change_the_axes_without_a_depth():
    image = values((9, 8, 3))
    grey = ooc.map_overlap(lambda x: x.sum(2), image, depth={0: 1, -2: 2}, row_shape=(8,))
    assert_same(grey.compute(chunk_bytes=64), image.sum(2))
    with pytest.raises(ValueError, match="axis 1 has a depth"):
        ooc.map_overlap(abs, image, depth={1: 1}, row_shape=(7, 3))
    with pytest.raises(ValueError, match="negative"):
        ooc.map_overlap(abs, image, depth=(0, -1, 0))
