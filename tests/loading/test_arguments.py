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
