import numpy as np
import pytest
from oracle import SPILLING, TINY, Counted, assert_same, check, values

import ooc

X = values((90, 4), nan=0.05)


@pytest.mark.parametrize(
    "function",
    [
        lambda a: (a[a > 1] * 2 + a[a > 1], a[a > 1].mean(), a[a > 99].sum(), a[a > 99]),
        lambda a: (kept := a[a[:, 0] > 0]) - np.nanmean(kept, axis=0),
        lambda a: ((kept := a[a[:, 0] > 0])[kept[:, 1] > 0][::2].T, kept[3], kept.reshape(-1, 2)),
        lambda a: (
            np.concatenate([a[a[:, 0] > 0], a]),
            np.sort(a[a < 0]).cumsum(),
            np.median(a[a > 0]),
        ),
        lambda a: (
            *np.nonzero(a > 2),
            np.flatnonzero(a < 0),
            *np.where(a[:, 0] > 0),
            *np.divmod(a[a > 1], 2),
        ),
        lambda a: (np.compress(a[:50, 0] > 0, a, 0), a[a[:, 0] > 0].T @ a[a[:, 0] > 0]),
        lambda a: (a[a > 7.5][:5] + 1, a[a > 0][:5], a[a > 99][-3:].sum()),
        lambda a: a[a[:, 0] > 0] + np.ones(((X[:, 0] > 0).sum(), 1)),
    ],
)
def test_filtered_arrays_compose(function):
    check(function, X, settings=[{}, TINY, SPILLING])


def test_the_length_is_unknown_until_it_is_evaluated(tmp_path):
    source = Counted.of(X, tmp_path / "x", 10)
    a = source.array
    kept = a[a[:, 0] > 0] * 2
    assert (
        kept.shape == (None, 4)
        and kept.sum(0).shape == (4,)
        and "estimates" in str(ooc.explain(kept))
    )
    assert not source.decoded
    with pytest.raises(TypeError, match="depends on the data"):
        len(kept)
    with pytest.raises(ValueError, match="broadcast"):
        kept + np.ones(3)
    with pytest.raises(ValueError, match="broadcast"):
        (a[a > 0] + a[a > 1]).compute()
    assert_same(kept.save(tmp_path / "kept", chunklen=4).compute(), X[X[:, 0] > 0] * 2)


@pytest.mark.parametrize(
    ("test", "chunks"),
    [
        (lambda t: (t >= 205) & (t < 230), {20, 21, 22}),
        (lambda t: ~((t > 5) & (995 > t)), {0, 50, 99}),  # noqa: SIM300
        (lambda t: (t == 77) | np.isnan(t), {7, 50}),
        (lambda t: t > 1e9, set()),
    ],
)
def test_statistics_skip_chunks_and_other_columns_follow(tmp_path, test, chunks):
    times = np.arange(1000.0)
    times[503] = np.nan
    key, other = Counted.of(times, tmp_path / "t", 10), Counted.of(values(1000), tmp_path / "v", 10)
    assert_same((other.array * 2)[test(key.array)].compute(), 2 * values(1000)[test(times)])
    assert set(key.decoded) <= set(other.decoded) == chunks


def test_chunks_that_match_throughout_are_decoded_only_for_their_values(tmp_path):
    times = Counted.of(np.arange(1003), tmp_path / "t", 10)
    inside = (times.array > 104) & (times.array != 777)
    assert_same(np.flatnonzero(inside).compute(), np.delete(np.arange(105, 1003), 777 - 105))
    assert sorted(times.decoded) == [10, 77, 100]
    for chunk_bytes in (8, 56, 80, 400):
        selected = (times.array * 2)[inside].compute(chunk_bytes=chunk_bytes)
        assert_same(selected, 2 * np.delete(np.arange(105, 1003), 777 - 105))


def test_statistics_never_change_a_filters_answer(tmp_path):
    rng = np.random.default_rng(0)
    for dtype in ("f4", "i1", "M8[s]"):
        data = np.sort(values((60, 2), dtype, nan=0.1), axis=0)
        a = ooc.asarray(data).save(tmp_path / dtype, chunklen=4)
        for compare in (np.less, np.greater_equal, np.equal, np.not_equal):
            for bound in (*rng.choice(data.ravel(), 2), data[-1, 0]):
                for mask in (lambda x: compare(x[:, 1], bound), lambda x: ~compare(bound, x[:, 0])):  # noqa: B023
                    assert_same(a[mask(a)].compute(chunk_bytes=40), data[mask(data)])


def test_statistics_are_not_used_through_a_cast_that_changes_the_order(tmp_path):
    ids = ooc.asarray([2, 9, 10, 100]).save(tmp_path / "ids")
    assert ids[ids.astype(str) == "9"].tolist() == [9]
    assert ids[ids.astype("i1") * 1 < 3].tolist() == ids[ids.astype("u2") < 3].tolist() == [2]


def test_extremes_of_a_store_are_not_decoded_unless_bcolz_wrote_the_chunk(tmp_path):
    import bcolz

    source = Counted.of(X, tmp_path / "x", 10)
    extremes = [np.min, np.max, np.nanmin, np.nanmax]
    assert_same(ooc.evaluate([f(source.array) for f in extremes]), [f(X) for f in extremes])
    assert not source.decoded
    with bcolz.open(str(tmp_path / "x"), mode="a") as carray:
        carray.append(np.full((3, 4), 99.0))
    source = Counted(tmp_path / "x")
    assert np.nanmax(source.array).compute() == 99 and source.decoded == [9]
