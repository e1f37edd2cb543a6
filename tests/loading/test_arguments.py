import warnings

import numpy as np
import pytest

import ooc


def rows(**options):
    with ooc.Loader(ooc.arange(8), 8, shuffle=False, workers=0, **options) as loader:
        return next(iter(loader))["x"].tolist()


def test_several_ranks_need_a_rank(monkeypatch):
    for name in ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK"):
        monkeypatch.delenv(name, raising=False)
    with pytest.warns(UserWarning, match="give rank"):
        assert rows(world_size=2) == [0, 1, 2, 3]
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert rows(world_size=2) == rows(world_size=None) == [4, 5, 6, 7]
    assert rows() == list(range(8))


def test_fractions_are_not_labels():
    with pytest.warns(UserWarning, match="not weights"):
        ooc.Loader(ooc.arange(3), balance=np.array([0.1, 0.2, 0.7])).close()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        ooc.Loader(ooc.arange(3), balance=np.array([0.0, 1, np.nan])).close()


@pytest.mark.filterwarnings("error")
def test_noise_is_drawn_in_each_epoch_unless_the_loader_says_not():
    def epochs(fields):
        with ooc.Loader(fields, 8, shuffle=False, workers=0) as loader:
            return [next(iter(loader))["x"].tolist() for _ in range(2)]

    noise = ooc.map_chunks(lambda rows: np.random.normal(size=rows.shape), ooc.zeros(8))
    first, second = epochs({"x": noise * 2})
    assert first != second
    with pytest.warns(UserWarning, match="every epoch gets the same"):
        first, second = epochs({"x": noise, "y": -noise})
    assert first == second


def counts(loader, epoch, length):
    drawn = np.concatenate([batch.index[batch.mask] for batch in loader.epoch(epoch)])
    return np.bincount(drawn, minlength=length)


@pytest.mark.parametrize("subset", [None, np.arange(199, 0, -3)])
def test_rows_come_in_proportion_to_their_weights(subset):
    weights = np.random.default_rng(0).pareto(1.5, 200) * (np.arange(200) % 7 > 0)
    used = weights * np.isin(np.arange(200), np.arange(200) if subset is None else subset)
    expected = used / used.sum() * (200 if subset is None else len(subset))
    data = {"x": ooc.asarray(np.arange(200), chunklen=8), "w": weights}
    options = {"weights": "w", "rows": subset, "window": 40, "workers": 0}
    loader = ooc.Loader(data, 50, **options)
    found = np.array([counts(loader, epoch, 200) for epoch in range(100)])
    assert (abs(found - expected) < 1).all() and not found[:, used == 0].any()
    assert abs(found.mean(0) - expected).max() < 0.2
    assert all((batch["x"] == batch.index).all() for batch in loader)
    ranks = [ooc.Loader(data, 50, rank=rank, world_size=3, **options) for rank in range(3)]
    assert (sum(counts(rank, 5, 200) for rank in ranks) == found[5]).all()
    equal = ooc.Loader(data, 50, weights=np.full(200, 1e308), workers=0)
    assert (counts(equal, 0, 200) == 1).all()


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"weights": [1, -1, 2]}, "row 1 has -1"),
        ({"weights": [1, 1, np.nan]}, "row 2 has nan"),
        ({"weights": [1, 0, 0], "rows": [1, 2]}, "all zero"),
        ({"weights": [1, 1]}, "each of 3 rows"),
        ({"weights": "y"}, "not a field"),
        ({"weights": "x", "balance": "x"}, "not both"),
        ({"weights": "x", "shuffle": False}, "weights needs shuffle"),
        ({"pad": "longest"}, "pad must be"),
        ({"pad": "batch"}, "whose length varies"),
    ],
)
def test_wrong_weights_and_padding(options, problem):
    with pytest.raises(ValueError, match=problem):
        ooc.Loader(ooc.arange(3), workers=0, **options)


@pytest.mark.parametrize(
    "options", [{"workers": 2}, {"workers": 1, "processes": True, "transform": lambda s, _: s}]
)
def test_padding_to_the_longest_row_of_each_batch(options):
    def sample(row):
        return {
            "boxes": np.full((row // 3 % 6, 2), row + 1),
            "tokens": np.arange(row % 5),
            "y": row,
        }

    data = ooc.from_function(sample, 20, max_lengths={"boxes": 5, "tokens": 9})
    with ooc.Loader(data, 3, shuffle=False, pad="batch", **options) as loader:
        batches = list(loader)
    for ours, padded in zip(batches, ooc.Loader(data, 3, shuffle=False), strict=True):
        assert ours.keys() == padded.keys() and (ours["y"] == padded["y"]).all()
        for name, lengths in ours.lengths.items():
            np.testing.assert_array_equal(ours[name], padded[name][:, : lengths.max()], strict=True)
            assert ours[name].flags.c_contiguous
