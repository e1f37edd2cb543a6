import numpy as np
import pandas as pd
import pytest
from oracle import SPILLING, TINY, Counted, assert_same, check, values

import ooc

X = values((120, 3), nan=0.05)
STATISTICS = ["sum", "mean", "min", "max", "var", "std"]


@pytest.mark.parametrize("dtype", ["i1", "?", "f4", "U3", "S3", "M8[D]"])
def test_groupby_equals_pandas_when_skipping_nan(dtype):
    keys = values(120, dtype, nan=0.1)
    keys = keys.round() if dtype == "f4" else keys

    def reference(x, keys):
        groups = pd.DataFrame(x).groupby(keys, dropna=False)
        results = [
            getattr(groups, s)(**{"ddof": 0} if s in ("var", "std") else {}) for s in STATISTICS
        ]
        return [
            *np.unique(keys, return_inverse=True),
            *(r.to_numpy() for r in (groups.count(), *results)),
        ]

    def grouped(a, keys):
        groups = ooc.groupby(a, keys)
        return [
            groups.keys,
            groups.codes,
            groups.count(),
            *(getattr(groups, s)(skipna=True) for s in STATISTICS),
        ]

    check(grouped, X, keys, reference=reference)


@pytest.mark.parametrize(
    ("dtype", "statistics"),
    [
        ("f4", STATISTICS),
        ("u1", STATISTICS),
        ("?", STATISTICS),
        ("c16", ["sum", "mean", "var"]),
        ("m8[s]", STATISTICS[:4]),
    ],
)
def test_groupby_propagates_nan_and_has_numpys_dtypes(dtype, statistics):
    keys = np.arange(120) % 7
    check(
        lambda a: [getattr(ooc.groupby(a, keys), s)() for s in statistics],
        values((120, 2), dtype, nan=0.02),
        reference=lambda x: [
            np.stack([getattr(x[keys == k], s)(0) for k in range(7)]) for s in statistics
        ],
    )


@pytest.mark.parametrize(("shape", "groups"), [((6000,), 5000), ((300, 260), 100)])
def test_groups_beyond_the_budget_spill_and_keep_their_bits(shape, groups):
    x, keys = values(shape), np.random.default_rng(0).integers(0, groups, shape[0]) * 3
    a = ooc.asarray(x, chunklen=2)
    grouped = ooc.groupby(a, ooc.asarray(keys, chunklen=50))
    anomaly = a - grouped.mean()[grouped.codes]
    spilled = anomaly.compute(**SPILLING | {"memory": 250_000})
    assert_same(
        spilled, x - pd.DataFrame(x).groupby(keys).transform("mean").to_numpy().reshape(shape)
    )
    assert_same(spilled, anomaly.compute(chunk_bytes=SPILLING["chunk_bytes"]), rtol=0)


def test_an_anomaly_is_two_passes_over_the_data(tmp_path):
    source = Counted.of(X, tmp_path / "x", 8)
    months = ooc.groupby(source.array, np.arange(120) % 12)
    anomaly = source.array - months.mean()[months.codes]
    assert anomaly.shape == X.shape and len(ooc.explain(anomaly).passes) == 2
    assert_same(anomaly.compute(), X - np.tile(X.reshape(10, 12, 3).mean(0), (10, 1)))
    assert len(source.decoded) == 2 * 15


def test_groups_of_a_filter_and_of_nothing():
    a = ooc.asarray(X)
    kept = a[a[:, 0] > 0]
    assert_same(
        ooc.groupby(kept[:, 0], kept[:, 0] > 2).count().compute(),
        np.bincount(X[X[:, 0] > 0, 0] > 2),
    )
    assert ooc.groupby(a[:0], np.zeros(0)).mean().compute().shape == (0, 3)
    with pytest.raises(ValueError, match="3 keys for 120 rows"):
        ooc.groupby(a, [1, 2, 3])


@pytest.mark.parametrize("dtype", ["f8", "f4", "i2"])
def test_histogram(dtype):
    x, weights = values((200, 2), dtype), values((200, 2))
    check(
        lambda a: (
            *np.histogram(a),
            *np.histogram(a, 7, (-2, 3), density=True),
            *np.histogram(a[:0]),
        ),
        x,
    )
    check(lambda a, w: np.histogram(a, [-4, 0, 0.5, 3], weights=w), x, weights)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_values_on_the_edges_of_equal_bins(dtype):
    edges = np.histogram_bin_edges(np.empty(0, dtype), 997, (-0.3, 7.1))
    x = np.concatenate([edges, np.nextafter(edges, 9), np.nextafter(edges, -9)])
    for range in (-0.3, 7.1), None:
        got = ooc.evaluate(*np.histogram(ooc.asarray(x), 997, range))
        for ours, numpys in zip(got, np.histogram(x, 997, range)):
            np.testing.assert_array_equal(ours, numpys, strict=True)
    with pytest.raises(ValueError, match="Too many bins"):
        np.histogram(ooc.asarray(x), 10**6, (1e12, 1e12 + 1))


def test_histograms_leave_nan_out_of_a_given_range_only():
    check(lambda a: np.histogram(a, 4, (-3, 3)), X)
    with pytest.raises(ValueError, match="not finite"):
        np.histogram(ooc.asarray(X))[0].compute()


def test_bincount():
    check(
        lambda k, w: (np.bincount(k), np.bincount(k, w, minlength=30)),
        values(200, "u1"),
        values(200),
    )
    with pytest.raises(ValueError, match="negative"):
        ooc.bincount([1, -1]).compute()


@pytest.mark.parametrize("dtype", ["?", "i8", "f4", "U3", "M8[s]"])
def test_sets(dtype):
    x = values((150, 2), dtype, nan=0.05)
    check(lambda a: np.unique(a, return_index=True, return_inverse=True, return_counts=True), x)
    check(
        lambda a: (np.isin(a, a[:3]), np.isin(a, a[:0], invert=True), np.unique_counts(a).counts), x
    )
    check(lambda a: [np.searchsorted(np.sort(a[:, 0]), a, side) for side in ("left", "right")], x)


def test_searching_a_haystack_beyond_the_budget():
    haystack, needles = (
        np.sort(values(9000, nan=0.01).round(1)),
        values((500, 2), seed=1, nan=0.01).round(1),
    )
    check(lambda h, n: np.searchsorted(h, n, "right"), haystack, needles, settings=[SPILLING])
    check(lambda n: np.digitize(n, [3, 1, -2]), needles, settings=[TINY])


def test_rows_are_grouped_by_their_nearest_centre_in_one_pass(tmp_path):
    x, centres = values((400, 3)), values((3, 6), seed=1)
    centres[:, 2] = centres[:, 1]  # which no row then has
    source, nearest = Counted.of(x, tmp_path / "x", 50), (x @ centres).argmin(1)
    groups = ooc.groupby(source.array, (source.array @ centres).argmin(1))
    keys, means = ooc.evaluate(groups.keys, groups.mean(), chunk_bytes=2400)
    assert_same(keys, np.unique(nearest))
    assert_same(means, [x[nearest == key].mean(0) for key in keys])
    assert len(source.decoded) == 8
