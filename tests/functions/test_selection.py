import numpy as np
import pytest
from oracle import SPILLING, TINY, Counted, assert_same, check, tiled, values

import ooc


def ranked(x, k, axis, mode):
    """Each series by Python's stable sort."""

    def positions(series):
        valid = [at for at, value in enumerate(series) if value == value]
        valid.sort(key=series.__getitem__, reverse=mode == "largest")
        return [*valid, *np.flatnonzero(series != series)][:k]

    at = np.apply_along_axis(positions, axis, x).astype(int)
    return np.take_along_axis(x, at, axis), at


@pytest.mark.parametrize("mode", ["largest", "smallest"])
@pytest.mark.parametrize(
    "shape, axis, k, dtype",
    [
        ((1500,), 0, 9, "f8"),
        ((40, 3), 0, 40, "f8"),
        ((30, 2, 4), 0, 1, ">i8"),
        ((5, 20, 3), 1, 18, "f8"),
        ((9, 30), -1, 4, "?"),
        ((60,), 0, 55, "M8[s]"),
        ((30, 2), 0, 7, "U3"),
    ],
)
def test_top_k(shape, axis, k, dtype, mode):
    x = values(shape, dtype, nan=0.2)
    if dtype == "f8":
        x = np.where(abs(x) > 7, x * np.inf, x.round())
    check(
        lambda a: ooc.top_k(a, k, axis=axis, mode=mode),
        x,
        reference=lambda a: ranked(a, k, axis, mode),
        rtol=0,
    )


def test_top_k_is_one_pass_whose_runs_merge(tmp_path):
    x = values(40_000).round(1)
    source = Counted.of(x, tmp_path / "x", 500)
    found = ooc.evaluate(*ooc.top_k(source.array, 2), chunk_bytes=8192, threads=3)
    assert len(source.decoded) == 80
    for k, results in [(2, found), (3000, ooc.evaluate(*ooc.top_k(x, 3000), **SPILLING))]:
        for ours, theirs in zip(results, ranked(x, k, 0, "largest")):
            assert_same(ours, theirs, rtol=0)


def test_top_k_of_long_series_along_the_last_axis(monkeypatch):
    long = np.sin(ooc.arange(10**9))
    for lazy in (ooc.stack([long, -long]), long.reshape(-1, 100).T):
        assert ooc.explain(*ooc.top_k(lazy, 3), memory="100MB").temp_bytes == 0
    monkeypatch.setattr("ooc.functions.selection._LONG", 5)
    x = values((3, 20))
    check(
        lambda a, b: [*ooc.top_k(a, 2), *ooc.top_k(b.T, 2)],
        x, x.T, reference=lambda a, b: 2 * ranked(a, 2, 1, "largest"),
    )  # fmt: skip


def test_top_k_of_tiles_filters_and_nothing(tmp_path):
    x = values((30, 8, 9))
    stored = tiled(x, tmp_path / "x.zarr", (10, 4, 3))
    at = ooc.top_k(stored, 3, axis=0).indices
    assert_same(at.compute(chunk_bytes=400), np.argsort(-x, 0)[:3])
    assert_same(ooc.top_k(stored[stored < 0], 3).values, np.sort(x[x < 0])[:-4:-1])
    assert ooc.top_k(stored, 0).values.compute().shape == (30, 8, 0)
    with pytest.raises(ValueError, match="out of bounds"):
        ooc.top_k(stored, 10)
    with pytest.raises(ValueError, match="mode"):
        ooc.top_k(stored, 1, mode="least")


@pytest.mark.parametrize(
    "shape, axis, kth",
    [
        ((50,), 0, 4),
        ((50,), 0, [-12, -2]),
        ((50,), 0, [0, 49]),
        ((20, 3), 0, 5),
        ((6, 9), 1, [2, -1]),
        ((6, 9), None, 53),
    ],
)
def test_partitions(shape, axis, kth):
    x = values(shape, nan=0.1).round()
    x.flat[3] = np.inf
    a = ooc.asarray(x, chunklen=7)
    parted, at = ooc.evaluate(np.partition(a, kth, axis), a.argpartition(kth, axis), **TINY)
    x, axis = (x.ravel(), 0) if axis is None else (x, axis)
    assert (np.diff(np.sort(at, axis), axis=axis) == 1).all()
    for result in (parted, np.take_along_axis(x, at, axis)):
        for rank in np.ravel(kth) % x.shape[axis]:
            parts = [np.sort(part, axis) for part in np.split(result, [rank, rank + 1], axis)]
            assert_same(np.concatenate(parts, axis), np.sort(x, axis), rtol=0)


def test_the_end_of_a_partition_needs_no_sort():
    nearest = np.argpartition(np.sin(ooc.arange(10**9)), 100)[:100]
    assert ooc.explain(nearest).temp_bytes == 0


@pytest.mark.parametrize("dtype", ["f4", ">i2", "?", "c16", "m8[s]", "U3"])
def test_unique_slices(dtype):
    x = values((6, 2, 2), dtype, nan=0.05)[values(40, "u1") % 6]
    if dtype == "f4":
        x[:2] = [[[0.0]], [[-0.0]]]
    check(
        lambda a: [*np.unique(a, True, True, True, axis=0), np.unique(a[:, 0].T, axis=1)], x, rtol=0
    )


def test_where_and_initial():
    x, mask = values((17, 5), nan=0.04), values((17, 5), "?", 1)
    mask[:, 0] = False
    plain = [np.sum, np.prod, np.mean, np.var, np.any, np.all, np.nansum, np.nanmean, np.nanstd]
    started = [np.sum, np.nanprod, np.min, np.max, np.nanmax]
    check(
        lambda a, m: [
            *(f(a, axis=0, where=m) for f in plain),
            *(f(a, 1, initial=2, where=m[1]) for f in started),
            a.T.std(1, ddof=1, where=m.T),
            np.add.reduce(a, where=m, initial=1),
            a[:0].max(0, initial=3),
        ],
        x,
        mask,
        settings=[TINY],
    )
    check(
        lambda a: [a.sum(where=a > 0, initial=2.5), a.var(where=a > 0), a[a > 99].min(initial=7)],
        values(30, "i2"),
    )
    with pytest.raises(ValueError, match="initial"):
        ooc.max(x, where=mask)
    with pytest.raises(TypeError):
        ooc.sum(x, where=x)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"bins": (3, [-2, 0, 0.5, 4]), "density": True},
        {"bins": [-3, 0, 1, 5]},
        {"bins": 4, "range": [(-1, 2), (0, 3)], "weights": values(200, seed=3)},
    ],
)
def test_histogram2d(options):
    check(
        lambda a: np.histogram2d(a[:, 0], a[:, 1], **options),
        values((200, 2)).round(1),
        settings=[TINY],
    )


def test_histogramdd():
    x = values((100, 3))
    counts, edges = np.histogramdd(ooc.asarray(x), (2, 3, 4))
    expected = np.histogramdd(x, (2, 3, 4))
    for ours, theirs in zip(ooc.evaluate(counts, *edges), (expected[0], *expected[1]), strict=True):
        assert_same(ours, theirs)


def test_arranging_and_deleting():
    gone = [3, -1, 3, 0], 2, [], np.s_[2:5], np.s_[::-3], np.s_[4:2], np.arange(11) % 3 == 0
    check(
        lambda a, b: [
            np.block([[a, a[:, :1]], [b[:4], 7]]),
            np.block([b, 1]),
            np.dstack([a, a * 2]),
            np.dstack([b, b]),
            *(np.rot90(a, k) for k in range(-1, 4)),
            np.rot90(a[None], 1, (2, 0)),
            *(np.delete(a, at, 0) for at in gone),
            np.delete(a, [1, 2], 1),
            np.delete(a, 13),
            np.delete(b, b > 0),
            np.delete(a, b % 11, 0),
            np.delete(b[b > 0], [0]),
        ],
        values((11, 4)),
        values(9, "i4"),
        settings=[TINY],
    )
    with pytest.raises(IndexError, match="out of bounds"):
        ooc.delete(ooc.ones(3), 3)
    with pytest.raises(ValueError, match="depths"):
        ooc.block([[1], 2])


def test_view():
    check(
        lambda a: [
            a.view("i8"),
            a.view("u1"),
            a.view("c16"),
            a[0].view("f4"),
            a[0].view("c16"),
            a[0, 0, ...].view("u8"),
        ],
        values((9, 4)),
        rtol=0,
    )
    with pytest.raises(ValueError, match="does not divide"):
        ooc.ones(3).view("c16")


def test_trapezoid_and_polynomials():
    check(
        lambda x, y: [
            np.trapezoid(y),
            np.trapezoid(y, x, axis=0),
            np.trapezoid(y, y * y),
            np.trapezoid(x, dx=0.5),
            np.polyfit(x, y, 2),
            np.polyfit(x, y[:, 0], 3, w=abs(x)),
            *np.polyfit(x, y, 1, full=True),
            *np.polyfit(x, y, 1, cov=True),
            *np.polyfit(x, y[:, 1], 0, cov="unscaled"),
            np.polyfit(x[x > 0], y[x > 0], 1),
            np.vander(x, 3, True),
            np.polyval(y[0], x),
        ],
        values(40),
        values((40, 3), seed=1),
        settings=[TINY],
    )


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_apply_along_axis(axis):
    def table(series, by, start=0):
        series += start
        return np.outer(series[:2], series * by)

    check(
        lambda a: [
            np.apply_along_axis(np.argmax, axis, a),
            np.apply_along_axis(table, axis, a + 0, 2, start=1),
            np.apply_along_axis(np.sort, 0, a[0, 0]),
        ],
        values((6, 4, 3)),
    )


def test_apply_along_axis_holds_a_function_to_its_first_answer():
    a = ooc.asarray(values((6, 4)))
    with pytest.raises(ValueError, match="returned shape"):
        np.apply_along_axis(np.unique, 1, a).compute()
    with pytest.raises(TypeError, match="returned float64"):
        np.apply_along_axis(lambda v: 0 if v[0] == 1 else v[0], 1, a).compute()
    declared = np.apply_along_axis(np.unique, 1, a, dtype=float, shape=4)
    assert_same(declared, np.sort(a.compute()))
