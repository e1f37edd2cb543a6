import collections
import tracemalloc

import numpy as np
import pytest

import ooc

VALUES = np.random.default_rng(0).normal(size=(200, 6))


@pytest.mark.parametrize(
    "expression",
    [
        lambda x: (x - x.mean(axis=0)) / x.std(axis=0),
        lambda x: x.astype(np.float32).sum(axis=1),
        lambda x: x.cumsum(axis=0),
        lambda x: x[x[:, 0] > 0],
        lambda x: x[np.arange(200) * 7 % 200],
        lambda x: x[1:] - x[:-1],
        lambda x: x.reshape(-1, 2, 2),
        lambda x: x.T,
        lambda x: x @ VALUES[:6],
        lambda x: np.sort(x, axis=0),
        lambda x: x.astype(">f8"),
    ],
)
@pytest.mark.parametrize("kind", ["stored", "memory", "function"])
def test_any_expression(expression, kind):
    x = ooc.asarray(VALUES, chunklen=7 if kind == "stored" else None)
    x = ooc.from_function(VALUES.__getitem__, 200) if kind == "function" else x
    expected = expression(VALUES)
    with ooc.config(chunk_bytes=512):
        batches = list(ooc.Loader(expression(x), 16, window=50))
    rows = np.concatenate([batch.index for batch in batches])
    assert sorted(rows) == list(range(len(expected)))
    np.testing.assert_allclose(np.concatenate([b["x"] for b in batches]), expected[rows], atol=1e-5)


def test_a_stored_table(tmp_path):
    columns = {
        "v": VALUES,
        "name": np.arange(200).astype("U3"),
        "day": np.arange(200).view("M8[D]"),
    }
    for batch in ooc.Loader(ooc.Table(columns).save(tmp_path / "t.bcolz", chunklen=9), window=40):
        assert list(batch) == list(columns)
        for name, column in columns.items():
            np.testing.assert_array_equal(batch[name], column[batch.index], strict=True)


def detection(row):
    boxes = np.full((row % 4, 4), row, np.float32)
    return {"image": np.full((2, 3), row, np.uint8), "boxes": boxes, "label": row}


def test_a_function_is_called_once_for_each_row(tmp_path):
    calls = collections.Counter()
    table = ooc.from_function(
        lambda row: calls.update([row]) or detection(row), 100, like=detection(1),
        max_lengths={"boxes": 3},
    )  # fmt: skip
    assert not calls
    for use, rows in [
        (lambda: table.save(tmp_path / "t.bcolz", chunklen=8, chunk_bytes=500), range(100)),
        (table.compute, range(100)),
        (lambda: list(ooc.Loader(table, 8, window=30)), range(100)),
        (lambda: list(ooc.Loader(table[10::3], 8)), range(10, 100, 3)),
        (
            lambda: list(ooc.Loader({"x": table["image"] / 2, "y": table["label"]}, rows=[9, 5])),
            [9, 5],
        ),
        (lambda: list(ooc.Loader(table, 8, shuffle=False).epoch(0, 12)), range(96, 100)),
    ]:
        use()
        assert calls == collections.Counter(rows)
        calls.clear()


@pytest.mark.parametrize("way", ["function", "stored", "processes"])
def test_variable_lengths(tmp_path, way):
    table = ooc.from_function(detection, 30, max_lengths={"boxes": 5})
    table = table.save(tmp_path / "t.bcolz") if way == "stored" else table

    def transform(sample, rng):
        return {"boxes": sample["boxes"][1:], "words": [7] * (1 + len(sample["boxes"]))}

    for batch in ooc.Loader(table, 8):
        assert list(batch) == ["image", "boxes", "label"]
        assert batch.lengths["boxes"].tolist() == (batch.index % 4).tolist()
        used = np.arange(5) < batch.lengths["boxes"][:, None]
        np.testing.assert_array_equal(batch["boxes"][..., 0], used * batch.index[:, None])
    options = {"max_lengths": {"words": 4}, "processes": way == "processes", "workers": 1}
    for batch in ooc.Loader(table, 8, transform=transform, **options):
        assert batch.lengths["boxes"].tolist() == np.maximum(0, batch.index % 4 - 1).tolist()
        assert batch["words"].sum(axis=1).tolist() == (7 + 7 * (batch.index % 4)).tolist()


@pytest.mark.parametrize(
    "usual, odd, error",
    [
        (np.zeros(3), np.zeros(4), ValueError),
        (np.zeros(3), 0.0, ValueError),
        (np.zeros(3, "f4"), np.zeros(3), TypeError),
        (1, 1.5, TypeError),
        (1, None, TypeError),
        (np.uint8(1), 300, ValueError),
        ("ab", "abc", TypeError),
        ({"a": 1}, {"b": 1}, ValueError),
        ({"a": 1}, 1, ValueError),
    ],
)
def test_a_wrong_sample_names_its_row(usual, odd, error):
    source = ooc.from_function(lambda row: odd if row == 17 else usual, 30)
    with pytest.raises(error, match="row 17"):
        source.compute()
    with pytest.raises(error, match="row 17"):
        list(ooc.Loader(source, 4))


def test_too_long_a_field_names_its_row():
    with pytest.raises(ValueError, match=r"'boxes' of row 3.*padded to \(2, 4\)"):
        ooc.from_function(detection, 4, max_lengths={"boxes": 2}).compute()


def test_the_budget_that_an_error_names_is_enough(tmp_path):
    x = ooc.ones((40_000, 256), dtype="f4").save(tmp_path / "x.bcolz", chunklen=64)
    with pytest.raises(ooc.MemoryBudgetError, match="window") as error:
        ooc.Loader(x, window=1000, memory="1MB")
    loader = ooc.Loader(x, window=1000, memory=str(error.value).split('"')[1])
    assert len(loader._pool._memory) < x.nbytes / 10
    assert sum(batch["x"].sum(dtype=float) for batch in loader) == x.size
    assert len(list(ooc.Loader(x, shuffle=False, memory="5MB"))) == 157


def test_the_order_of_a_billion_rows_is_not_held():
    tracemalloc.start()
    try:
        batch = next(iter(ooc.Loader(ooc.arange(10**9), 100, window=10_000)))
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()
    assert batch["x"].tolist() == batch.index.tolist()
    assert np.ptp(batch.index) > 10**8


@pytest.mark.parametrize(
    "options, error, words",
    [
        ({"batch_size": 0}, ValueError, "batch_size"),
        ({"window": 0.5}, TypeError, "window"),
        ({"seed": -1}, ValueError, "seed"),
        ({"rank": 2, "world_size": 2}, ValueError, "rank"),
        ({"last": "wrap"}, ValueError, "last"),
        ({"rows": [200]}, IndexError, "row 200"),
        ({"rows": [True]}, IndexError, "mask"),
        ({"rows": [0.5]}, TypeError, "rows"),
        ({"balance": "x"}, ValueError, "one value"),
        ({"balance": "x", "shuffle": False}, ValueError, "shuffle"),
        ({"transform": {"xx": []}}, ValueError, "did you mean 'x'"),
        ({"transform": {"x": [abs]}}, TypeError, "ooc.augment"),
        ({"transform": [ooc.augment.Mirror()]}, TypeError, "by field"),
        ({"transform": lambda sample, rng: None}, TypeError, "dict"),
        ({"data": {"x": VALUES, "y": VALUES[1:]}}, ValueError, "199 rows"),
        ({"data": {}}, ValueError, "field"),
    ],
)
def test_bad_arguments(options, error, words):
    with pytest.raises(error, match=words):
        ooc.Loader(**{"data": VALUES, **options})


@pytest.mark.parametrize(
    "select",
    [
        lambda x: x[[40, 3, 17]],
        lambda x: x[::7, 1:],
        lambda x: np.concatenate([x[:20] * 2, x[30:]])[[35, 2, 19, 20]],
    ],
)
def test_a_selection_calls_a_function_for_its_rows_alone(select):
    calls, values = [], np.arange(50).repeat(3).reshape(50, 3)
    x = ooc.from_function(lambda row: calls.append(row) or values[row], 50, like=values[0])
    assert (select(x).compute() == select(values)).all()
    assert len(calls) == len(select(values))
