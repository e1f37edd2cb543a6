import pickle

import numpy as np
import pandas as pd
import pytest
from frames import ROOMY, TRIALS, assert_equal_frames, check_both_ways, chunked, trades
from oracle import Counted, assert_same, values

import ooc

FRAME = trades(300)
TABLE = chunked(FRAME)
SEEDS = range(1 + TRIALS // 100)


def merged(left, right, on, how):
    """pandas keeps the left order only in a left join."""
    result = left.merge(right, "left", on, suffixes=("", "_right"), indicator=True)
    return result[(result.pop("_merge") == "both") | (how == "left")]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("by", "descending"),
    [(["level"], [False]), (["day", "venue"], [True, True]), (["note", "level"], [False, True])],
)
def test_sort_equals_pandas(by, descending, seed):
    frame = trades(1500, seed)[["symbol", "day", "venue", "level", "price"]]
    frame["note"] = frame.pop("symbol").where(frame["price"] > -1)
    expected = frame.sort_values(by, ascending=[not way for way in descending], kind="stable")
    check_both_ways(chunked(frame).sort(by, descending), expected)


@pytest.mark.parametrize("dtype", ["?", "u8", ">i2", "f2", "S3", "U9", "c8"])
def test_sort_by_any_dtype_moves_columns_of_any_shape(dtype):
    keys, rows = values(200, dtype, nan=0.1), np.arange(400).reshape(200, 2)
    table, ranks = ooc.Table({"key": keys, "rows": rows}), np.unique(keys, return_inverse=True)[1]
    missing = keys == keys.dtype.type() if dtype[0] in "SU" else keys != keys
    for sign in 1, -1:
        result = table.sort("key", descending=sign < 0)["rows"].compute()
        assert_same(result, rows[np.lexsort([sign * ranks, missing])])


def test_a_sort_reads_only_the_columns_that_are_wanted(tmp_path):
    sources = {
        n: Counted.of(FRAME[n].to_numpy(), tmp_path / n, 64) for n in ("level", "price", "size")
    }
    ooc.Table({n: source.array for n, source in sources.items()}).sort("level")["price"].compute()
    assert [len(source.decoded) for source in sources.values()] == [5, 5, 0]


@pytest.mark.parametrize("how", ["inner", "left"])
@pytest.mark.parametrize("on", [["level"], ["symbol", "day"]])
@pytest.mark.parametrize("unique", [True, False])
def test_join_equals_pandas(on, how, unique):
    right = trades(40, 7)[[*on, "price", "size", "time"]].assign(note="x")
    right = right.drop_duplicates(on) if unique else right
    result = TABLE.join(chunked(right), on, how)
    assert_equal_frames(result, merged(FRAME, right, on, how), **ROOMY)
    assert result["size_right"].dtype == ("f8" if how == "left" else "i4")


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("on", "how"), [(["account"], "inner"), (["account", "symbol"], "left")])
def test_join_when_neither_side_fits(on, how, seed):
    left, right = (trades(3000, seed + at, accounts=4000)[[*on, "price"]] for at in (0, 9))
    right = right.drop_duplicates(on) if how == "left" else right
    check_both_ways(chunked(left).join(chunked(right), on, how), merged(left, right, on, how))


@pytest.mark.parametrize("how", ["inner", "left"])
def test_joins_of_filters_and_of_nothing(how):
    right = trades(20, 7)[["level", "size"]]
    other = ooc.Table(right)
    for ours, theirs in (0, 4), (99, 0), (0, 99):
        left = TABLE[["level", "time"]][TABLE["price"] > ours]
        result = pickle.loads(pickle.dumps(left.join(other[other["size"] > theirs], "level", how)))
        frames = FRAME[["level", "time"]][FRAME["price"] > ours], right[right["size"] > theirs]
        assert_equal_frames(result, merged(*frames, ["level"], how))
    assert "pass 1" in str(ooc.explain(result))


def test_keys_of_different_dtypes_match_by_value():
    def matches(ours, theirs):
        return len(ooc.Table({"k": ours}).join({"k": theirs}, "k").compute())

    assert matches(np.array([1, 2, 3], "i1"), [2.0, 2.5, -0.0]) == matches([0.0], [-0.0]) == 1
    assert matches(["a", "abc"], ["a", "ab"]) == 1
    days = np.array(["2024-01-01", "NaT"], "M8[D]")
    assert matches(days, days.astype("M8[ns]")) == 2
    with pytest.raises(ValueError, match="cannot hold exactly"):
        matches([2**53 + 1], [2.0**53])
    with pytest.raises(ValueError, match="int64 on the left and <U1 on the right"):
        matches([1], ["1"])


def test_bad_joins_are_refused():
    with pytest.raises(ValueError, match="'inner' or 'left'"):
        TABLE.join(TABLE, "venue", "outer")
    with pytest.raises(KeyError, match="venue"):
        TABLE.join(TABLE[["size"]], "venue")
    with pytest.raises(ValueError, match="another suffix"):
        TABLE.join(TABLE, "venue").join(TABLE, "venue")
    with pytest.raises(ValueError, match="one for each"):
        TABLE.sort(["venue", "size"], [True])
    with pytest.raises(ValueError, match=r"column 'id'.*cannot hold exactly"):
        TABLE.join({"venue": [1], "id": [2**53 + 1]}, "venue", "left").compute()


def as_of(left, right, by=None, tolerance=None):
    return pd.merge_asof(
        left, right, on="time", by=by, tolerance=tolerance, suffixes=("", "_right")
    )


@pytest.mark.parametrize("by", [None, "symbol", ["level", "venue"]])
@pytest.mark.parametrize(("rows", "tolerance"), [(30, None), (900, pd.Timedelta("3s"))])
def test_join_asof_equals_pandas(by, rows, tolerance):
    quotes = trades(rows, 5)
    result = TABLE.join_asof(chunked(quotes), "time", by, tolerance)
    assert_equal_frames(result, as_of(FRAME, quotes, by, tolerance), **ROOMY)


@pytest.mark.parametrize("seed", SEEDS)
def test_join_asof_by_more_keys_than_fit(seed):
    left, right = (trades(2000, seed + at, 900)[["time", "account", "price"]] for at in (0, 9))
    result = chunked(left).join_asof(chunked(right), "time", "account")
    check_both_ways(result, as_of(left, right, "account"))


def test_join_asof_of_filters_and_of_nothing():
    for ours, theirs in (0, 4), (99, 0), (0, 99):
        left, right = TABLE[TABLE["price"] > ours], TABLE[TABLE["size"] > theirs]
        frames = FRAME[FRAME["price"] > ours], FRAME[FRAME["size"] > theirs]
        result = pickle.loads(pickle.dumps(left.join_asof(right, "time", "venue")))
        assert_equal_frames(result, as_of(*frames, "venue"))
    assert "pass 1" in str(ooc.explain(result))


def test_bad_asof_joins_are_refused():
    for left, right, side in (TABLE[::-1], TABLE, "left"), (TABLE, TABLE[::-1], "right"):
        with pytest.raises(ValueError, match=f"'time' in the {side} table must be sorted"):
            left.join_asof(right, "time").compute()
    with pytest.raises(ValueError, match="none missing"):
        ooc.Table({"at": [np.nan]}).join_asof({"at": [0.0], "x": [1]}, "at").compute()
    with pytest.raises(TypeError, match="does not suit"):
        TABLE.join_asof(TABLE, "time", tolerance=5)
    with pytest.raises(TypeError, match="times or numbers"):
        TABLE.join_asof(TABLE, "symbol")


def test_text_from_parquet_is_grouped_sorted_and_joined_as_codes(tmp_path):
    ours = FRAME[["time", "symbol", "size"]].assign(note=["x" * 3000, None, *["y"] * 298])
    theirs = pd.DataFrame({"symbol": ["é", "A", "none", "A"], "name": ["e", "a", "n", "a" * 3000]})
    for name, frame in {"ours": ours, "theirs": theirs}.items():
        frame.to_parquet(tmp_path / f"{name}.parquet", row_group_size=70)
    left, right = (ooc.open(tmp_path / f"{name}.parquet") for name in ("ours", "theirs"))
    wanted = {"size": ("size", "sum"), "note": ("note", "last"), "notes": ("note", "nunique")}
    totals = left.groupby("symbol").agg(**wanted)
    assert_equal_frames(totals, ours.groupby("symbol").agg(**wanted).reset_index())
    ordered = ours.sort_values(["note", "symbol"], ascending=[True, False], kind="stable")
    assert_equal_frames(left.sort(["note", "symbol"], [False, True]), ordered)
    assert_equal_frames(left.join(right, "symbol", "left"), merged(ours, theirs, "symbol", "left"))
    assert_equal_frames(left.join_asof(left, "time", "symbol"), as_of(ours, ours, "symbol"))
    sizes = left.sort("note")["size"], left.groupby("note").agg(n=("size", "sum"))["n"]
    assert "text of codes" not in str(plan := ooc.explain(*sizes)) and plan.bytes_read < 100_000
