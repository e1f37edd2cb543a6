import collections

import numpy as np
import pytest

import ooc
from ooc.storage.bcolz.source import BcolzSource


def numbered(rows, chunklen):
    return ooc.asarray(np.arange(rows), chunklen=chunklen)


def order(loader, epoch=0, start=0):
    return [row for b in loader.epoch(epoch, start) for row in b.index[b.mask].tolist()]


@pytest.mark.parametrize("seed", range(150))
def test_ranks_share_the_rows_and_resume(seed):
    rng = np.random.default_rng(seed)
    n, chunklen, size, window, world = map(int, rng.integers([0, 1, 1, 1, 1], [150, 20, 20, 90, 5]))
    last, shuffle = ["keep", "pad", "drop"][seed % 3], seed % 4 > 0
    rows = rng.permutation(n)[: rng.integers(n + 1)] if seed % 5 < 2 else None
    wanted = list(range(n)) if rows is None else rows.tolist()
    data = {"x": numbered(n, chunklen), "y": -numbered(n, 7), "z": np.arange(n)}
    seen, shapes = [], set()
    for rank in range(world):
        with ooc.Loader(
            data, size, shuffle=shuffle, seed=seed, window=window, rows=rows, rank=rank,
            world_size=world, last=last, workers=int(rng.integers(4)),
        ) as loader:  # fmt: skip
            batches = list(loader.epoch(1))
            assert len(batches) == len(loader)
            start = int(rng.integers(len(loader) + 1))
            for again, batch in zip(loader.epoch(1, start), batches[start:], strict=True):
                assert again["x"].tolist() == batch["x"].tolist()
                assert again.mask.tolist() == batch.mask.tolist()
        for batch in batches:
            assert batch.index.tolist() == batch["x"].tolist() == batch["z"].tolist()
            assert batch.index.tolist() == (-batch["y"]).tolist()
            assert set(batch.index.tolist()) <= set(wanted)
            assert last == "keep" or len(batch.index) == size
            seen += batch.index[batch.mask].tolist()
        shapes.add(tuple(len(batch.mask) for batch in batches))
    assert len(shapes) == 1
    if last == "drop":
        assert len(set(seen)) == len(seen) == len(wanted) // world // size * size * world
    else:
        assert sorted(seen) == sorted(wanted) if shuffle else seen == wanted


def test_seed_and_epoch_decide_the_order():
    data = numbered(500, 8)
    loader = ooc.Loader(data, 32, window=100)
    first, second = ([row for batch in loader for row in batch.index] for _ in range(2))
    assert first == order(loader, 0) != second == order(loader, 1)
    assert order(ooc.Loader(data, 32, window=100, seed=1)) not in (first, second)
    with ooc.config(chunk_bytes=64, memory="1MB", threads=1):
        assert order(ooc.Loader(data * 2, 7, window=100)) == first


def test_padding_does_not_depend_on_the_budget():
    for memory in ["100kB", "1GB"]:
        *_, last = ooc.Loader(numbered(100, 4), 32, shuffle=False, last="pad", memory=memory)
        assert last.index.tolist() == [96, 97, 98] + [99] * 29


@pytest.mark.parametrize("world", [1, 4])
def test_class_sorted_rows_are_mixed(world):
    labels = ooc.asarray(np.arange(102_400) // 1024, chunklen=64)
    loader = ooc.Loader({"y": labels}, 256, window=12_800, rank=0, world_size=world)
    counts = np.array([np.bincount(batch["y"], minlength=100) for batch in loader])
    assert ((counts - 2.56) ** 2 / 2.56).sum(axis=1).mean() / 99 <= 1.3


@pytest.fixture
def decodes(monkeypatch):
    counts, unwrap = collections.Counter(), BcolzSource.unwrap

    def counted(self, index, data):
        if len(self.shape) > 1:
            counts[self.root, index] += 1
        return unwrap(self, index, data)

    monkeypatch.setattr(BcolzSource, "unwrap", counted)
    return counts


@pytest.mark.parametrize(
    "view",
    [
        lambda x, other: x,
        lambda x, other: (x - 3) / 2,
        lambda x, other: x[:, ::2],
        lambda x, other: x[5:],
        lambda x, other: x[-4::-3],
        lambda x, other: np.concatenate([x, other]),
    ],
)
@pytest.mark.parametrize("subset", [False, True])
def test_each_chunk_is_decoded_once(tmp_path, decodes, view, subset):
    values = np.random.default_rng(0).random((1003, 16))
    stores = [ooc.asarray(values).save(tmp_path / f"{n}.bcolz", chunklen=n) for n in (24, 10)]
    expected = view(values, values)
    labels = ooc.arange(len(expected)).save(tmp_path / "y.bcolz", chunklen=100)
    rows = np.arange(len(expected)) % 3 > 0 if subset else None
    with ooc.config(chunk_bytes=1000):
        loader = ooc.Loader({"y": labels, "x": view(*stores)}, 32, window=100, rows=rows, workers=3)
    decodes.clear()
    for batch in loader:
        np.testing.assert_array_equal(batch["x"], expected[batch["y"]])
    assert set(decodes.values()) == {1}


def test_ranks_and_resuming_decode_only_their_part(tmp_path, decodes):
    x = ooc.zeros((1000, 4)).save(tmp_path / "x.bcolz", chunklen=10)
    assert len(order(ooc.Loader(x, 10, window=100), start=90)) == 100
    assert decodes.total() == 10
    decodes.clear()
    assert len(order(ooc.Loader(x, 10, window=100, rank=1, world_size=4))) == 250
    assert decodes.total() == 25


@pytest.mark.parametrize("window", [None, 600])
def test_balanced_classes(window):
    labels = np.repeat([5, 7, 9], [2700, 290, 10])
    data = {"x": ooc.asarray(np.zeros((3000, 4)), chunklen=20), "y": labels}
    loader = ooc.Loader(data, 300, balance="y", window=window)
    for batch in loader:
        assert np.unique_counts(batch["y"]).counts == pytest.approx([100] * 3, abs=40)
    times = np.bincount(order(loader), minlength=3000)
    assert [set(times[labels == c]) for c in (5, 7, 9)] == [{0, 1}, {3, 4}, {100}]
    assert np.bincount(labels, times)[[5, 7, 9]].tolist() == [1000] * 3
    part = order(ooc.Loader(data, 300, balance=labels, rows=slice(2600, 2990), window=window))
    assert np.unique_counts(labels[part]).counts.tolist() == [195, 195]


@pytest.mark.parametrize(
    "names", [("RANK", "WORLD_SIZE"), ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE")]
)
def test_ranks_from_the_launcher(monkeypatch, names):
    for name, value in zip(names, "13"):
        monkeypatch.setenv(name, value)
    loader = ooc.Loader(np.arange(9), 2, shuffle=False, rank=None, world_size=None)
    assert order(loader) == [3, 4, 5]
