import sys
import tracemalloc

import numpy as np
import pytest
from matplotlib.figure import Figure

import ooc

pytestmark = pytest.mark.filterwarnings("ignore:(Mean of empty|All-NaN) slice")


def drawn(array, *args, **options):
    return ooc.asarray(array).plot(*args, ax=Figure().add_subplot(), **options)


def holed(shape):
    rng = np.random.default_rng(3)
    values = np.where(rng.random(shape) < 0.3, np.nan, rng.normal(size=shape))
    values[20:40] = np.nan
    return values


@pytest.mark.parametrize("shape", [(95,), (95, 3, 2)])
def test_a_line_has_each_bins_mean_and_extremes(shape):
    values = holed(shape)
    with_infinity = np.where(np.isnan(values) & (np.arange(shape[-1]) == 1), np.inf, values)
    ax = drawn(ooc.asarray(with_infinity, chunklen=7), "line", bins=10, chunk_bytes=64)
    runs = [values[at : at + 10] for at in range(0, 95, 10)]
    x, y = ax.lines[0].get_data()
    np.testing.assert_allclose(x, [*np.arange(4.5, 90, 10), 92])
    np.testing.assert_allclose(y, [np.nanmean(run) for run in runs])
    outline = {tuple(point) for path in ax.collections[0].get_paths() for point in path.vertices}
    ends = {(at, f(run)) for at, run in zip(x, runs) for f in (np.nanmin, np.nanmax)}
    assert outline == {end for end in ends if not np.isnan(end[1])}


def test_a_short_line_is_the_values_with_dots_for_lone_ones():
    (line,) = drawn([1, np.nan, 3, 4]).lines
    np.testing.assert_array_equal(line.get_ydata(), [1, np.nan, 3, 4])
    assert list(line.get_markevery()) == [True, False, False, False]


@pytest.mark.parametrize("shape", [(47, 23), (50, 2, 47, 23)])
def test_a_heat_map_has_each_cells_mean(shape):
    values = holed(shape)
    image = drawn(ooc.asarray(values, chunklen=4), bins=10, range=(-1, 1)).images[0]
    cells = [
        [np.nanmean(values[..., row : row + 5, at : at + 3]) for at in range(0, 23, 3)]
        for row in range(0, 47, 5)
    ]
    np.testing.assert_allclose(image.get_array().filled(np.nan), cells)
    assert image.get_clim() == (-1, 1)


def test_a_histogram_counts_the_finite_values():
    values = holed((200, 3))
    values[0, 0] = -np.inf
    counts, edges, _ = drawn(values, "histogram", bins=12).patches[0].get_data()
    expected = np.histogram(values[np.isfinite(values)], 12)
    np.testing.assert_array_equal(counts, expected[0])
    np.testing.assert_allclose(edges, expected[1])


def test_bars_cover_equally_many_integers():
    counts, edges, _ = drawn(np.arange(30, dtype="u1"), "histogram", bins=12).patches[0].get_data()
    assert list(counts) == [3] * 10 and edges[0] == -0.5


@pytest.mark.parametrize(
    ("values", "valid"),
    [
        (np.full(3, np.nan), 0),
        (np.full(3, 1e20), 3),
        (np.full(3, 2**62), 3),
        (np.array([True, False]), 2),
        (np.array([1, 2], ">f2"), 2),
        (np.array(["2020-01-01", "NaT", "2021-01-01"], "M8[D]"), 2),
        (np.array(["2020-01-01", "2021-01-01"], "M8[ns]"), 2),
        (np.array([5, "NaT"], "m8[ms]"), 1),
    ],
)
def test_awkward_values(values, valid):
    assert drawn(values, "histogram").patches[0].get_data()[0].sum() == valid
    assert np.isfinite(drawn(values).lines[0].get_ydata()).sum() == valid


def test_a_filtered_array():
    x = ooc.arange(100)
    np.testing.assert_array_equal(drawn(x[x % 10 == 0]).lines[0].get_ydata(), range(0, 100, 10))


@pytest.mark.parametrize("kind", ["line", "heatmap", "histogram"])
def test_memory_does_not_follow_the_size(kind):
    def values(rows):
        return ooc.arange(float(rows))[:, None] + ooc.arange(8.0)

    drawn(values(1000), kind, bins=4)
    tracemalloc.start()
    try:
        drawn(values(2_000_000), kind, bins=4, memory="32MB")
        assert tracemalloc.get_traced_memory()[1] < 32e6 < values(2_000_000).nbytes / 3
    finally:
        tracemalloc.stop()


def test_saves_an_image_with_labels_taken_as_text(tmp_path):
    attrs = {"long_name": r"$\nonsense$", "units": "K"}
    stored = ooc.arange(5.0).save(tmp_path / "a.bcolz", attrs=attrs)
    ax = stored.plot(path=tmp_path / "p.svg", title=r"$\more$")
    assert ax.get_ylabel() == r"$\nonsense$ (K)" and "<svg" in (tmp_path / "p.svg").read_text()
    with pytest.raises(FileExistsError):
        stored.plot(path=tmp_path / "p.svg")


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        ([1j], {}, "abs"),
        (["a"], {}, "cannot plot dtype"),
        ([], {}, "nothing to plot"),
        ([1], {"kind": "heatmap"}, "2 or more axes"),
        ([1], {"kind": "pie"}, "histogram"),
        ([1], {"bins": 0}, "bins"),
        ([1], {"range": (2, 1)}, "range"),
    ],
)
def test_refusals(values, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        drawn(values, **options)


def test_without_matplotlib_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ModuleNotFoundError, match=r"\[plot\]"):
        ooc.arange(3).plot()
