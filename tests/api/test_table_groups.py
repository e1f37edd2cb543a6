import pickle

import numpy as np
import pandas as pd
import pytest
from frames import CRAMPED, ROOMY, TRIALS, assert_equal_frames, check_both_ways, chunked, trades
from oracle import Counted, assert_same, values

import ooc
from ooc.algorithms import aggregating
from ooc.algorithms.sorting import sorted_by
from ooc.storage.scratch import Scratch

FRAME = trades(400)
TABLE = chunked(FRAME)
ONE_PASS = ["size", "count", "sum", "mean", "min", "max", "first", "last"]


def by(frame, keys):
    return frame.groupby(keys, dropna=False)


def named(column, statistics):
    return {f"{column} {name}": (column, name) for name in statistics}


@pytest.mark.parametrize("keys", ["level", ["symbol", "day", "venue"]])
def test_agg_equals_pandas(keys):
    wanted = named("price", [*ONE_PASS, "median", "nunique"]) | named("size", ["sum", "mean"])
    wanted |= named("time", ["min", "max", "first"]) | named("day", ["min", "max", "last", "count"])
    wanted = {name: pair for name, pair in wanted.items() if pair[0] not in keys}
    groups = by(FRAME, keys)
    expected = groups.agg(**wanted).assign(
        var=groups["price"].var(ddof=0), std=groups["size"].std(), q=groups["price"].quantile(0.9)
    )
    more = {"var": ("price", "var"), "std": ("size", "std", 1), "q": ("price", "quantile", 0.9)}
    table = TABLE.groupby(keys).agg(**wanted, **more)
    assert_equal_frames(table, expected.reset_index(), **ROOMY)


def test_empty_text_is_missing_in_agg():
    frame = FRAME.assign(note=FRAME["symbol"].where(FRAME["price"] > 1))
    wanted = named("note", ["count", "first", "last", "min", "max", "nunique"])
    expected = by(frame, "account").agg(**wanted).reset_index()
    assert_equal_frames(chunked(frame).groupby("account").agg(**wanted), expected, **ROOMY)


@pytest.mark.parametrize("seed", range(1 + TRIALS // 100))
@pytest.mark.parametrize("keys", ["account", ["symbol", "time"]])
def test_groups_beyond_the_budget_keep_their_bits(keys, seed, monkeypatch):
    frame, opened, open_ = trades(3000, seed, accounts=1500), [], Scratch.open
    monkeypatch.setattr(Scratch, "open", lambda *args: opened.append(open_(*args)))
    wanted = named("price", ["mean", "last"]) | named("size", ["sum"])
    table = chunked(frame).groupby(keys).agg(**wanted)
    table.compute(**ROOMY)
    assert not opened
    check_both_ways(table, by(frame, keys).agg(**wanted).reset_index())
    assert opened


@pytest.mark.parametrize("keys", ["account", ["symbol", "time"]])
def test_keys_in_order_are_not_sorted_again(keys, monkeypatch):
    frame = trades(3000, accounts=1500).sort_values(keys, kind="stable")
    wanted, sorts = named("price", ["mean", "last"]) | named("size", ["sum"]), []
    monkeypatch.setattr(aggregating, "sorted_by", lambda *a: sorts.append(a) or sorted_by(*a))
    for rows, falls in (frame, False), (pd.concat([frame, frame[:1]]), True):
        table = chunked(rows).groupby(keys).agg(**wanted)
        check_both_ways(table, by(rows, keys).agg(**wanted).reset_index())
        assert bool(sorts) == falls


def test_agg_reads_each_column_once_and_only_those_it_needs(tmp_path):
    sources = {
        n: Counted.of(FRAME[n].to_numpy(), tmp_path / n, 64) for n in ("level", "price", "size")
    }
    table = ooc.Table({name: source.array for name, source in sources.items()})
    wanted = named("price", [*ONE_PASS, "var", "argmin", "median", "nunique"])
    result = table.groupby("level").agg(**wanted, unused=("size", "sum"))[["level", *wanted]]
    result.compute(**ROOMY)
    assert [sorted(source.decoded) for source in sources.values()] == [[*range(7)]] * 2 + [[]]
    assert "group" in str(ooc.explain(result))


@pytest.mark.parametrize("shape", [(90,), (90, 2)])
def test_new_statistics_follow_numpy(shape):
    x, keys = values(shape, nan=0.04).round(), np.arange(90) % 7
    parts, groups = (
        [x[keys == key] for key in range(7)],
        ooc.groupby(ooc.asarray(x, chunklen=8), keys),
    )

    def distinct(part):
        return np.apply_along_axis(lambda column: len(np.unique(column)), 0, part)

    def place(function):
        return [key + 7 * function(part, axis=0) for key, part in enumerate(parts)]

    pairs = [
        (groups.first(), [part[0] for part in parts]),
        (groups.last(), [part[-1] for part in parts]),
        (groups.last(skipna=True), [pd.DataFrame(p).ffill().to_numpy()[-1] for p in parts]),
        (groups.median(), [np.median(part, 0) for part in parts]),
        (groups.quantile([0, 0.3], method="higher", skipna=True),
         np.stack([np.nanquantile(part, [0, 0.3], 0, method="higher") for part in parts], 1)),
        (groups.nunique(), list(map(distinct, parts))),
        (groups.argmin(), place(np.argmin)),
        (groups.argmax(skipna=True), place(np.nanargmax)),
    ]  # fmt: skip
    for result, (lazy, wanted) in zip(ooc.evaluate([lazy for lazy, _ in pairs], **ROOMY), pairs):
        assert_same(result, np.reshape(wanted, result.shape))
        assert result.dtype == lazy.dtype and result.shape[-len(shape) :] == (7, *shape[1:])


@pytest.mark.parametrize("dtype", ["f2", ">u8", "S3", "U40", "c16", "g"])
def test_keys_of_any_dtype(dtype):
    keys = values(200, dtype, nan=0.1)
    keys = keys.round() if keys.dtype.kind in "fc" else keys  # which gives both zeros
    groups = ooc.groupby(keys, ooc.asarray(keys, chunklen=30))
    found, codes, sizes = ooc.evaluate(groups.keys, groups.codes, groups.size(), **ROOMY)
    for actual, wanted in zip((found, codes, sizes), np.unique(keys, False, True, True)):
        assert_same(actual, wanted, rtol=0)


def test_several_keys_are_a_table_and_keep_their_zone():
    frame = FRAME.assign(time=FRAME["time"].dt.tz_localize("America/New_York"))
    table = ooc.Table(frame)
    groups = ooc.groupby(table["price"], [table["symbol"], FRAME["venue"].to_numpy()])
    assert groups.keys.names == ["key_0", "key_1"]
    assert_same(groups.codes.compute(), by(FRAME, ["symbol", "venue"]).ngroup().to_numpy())
    result = table.groupby("time").agg(n=("price", "size"))
    last = table.groupby("venue")["time"].last()
    assert result["time"].attrs == last.attrs == {"timezone": "America/New_York"}


def test_groups_of_filters_and_of_nothing():
    for least in 1, 99:
        table = TABLE[TABLE["price"] > least].groupby("level")
        groups = by(FRAME[FRAME["price"] > least], "level")
        wanted = named("price", ["size", "median"])
        lazy = pickle.loads(pickle.dumps(table.agg(**wanted)))
        assert_equal_frames(lazy, groups.agg(**wanted).reset_index())
        assert_same(table["price"].cumsum().compute(), groups["price"].cumsum().to_numpy())
    ragged = ooc.groupby(TABLE["price"][TABLE["size"] > 3], TABLE["level"])
    for result in ragged.sum(), ragged.count(), ragged.shift():
        with pytest.raises(ValueError, match="400 keys"):
            result.compute()


@pytest.mark.parametrize(
    ("request_", "problem"),
    [
        ({"a": ("price", "meen")}, "did you mean 'mean'"),
        ({"a": ("prise", "sum")}, "did you mean 'price'"),
        ({"a": "sum"}, "column, statistic"),
        ({"a": ("price", "quantile")}, "one q"),
        ({"a": ("price", "sum", 2)}, "takes no number"),
        ({"a": ("symbol", "sum")}, "no group sum"),
        ({"venue": ("price", "sum")}, "is a key"),
    ],
)
def test_bad_statistics_are_refused_at_once(request_, problem):
    with pytest.raises((TypeError, ValueError, KeyError), match=problem):
        TABLE.groupby("venue").agg(**request_)


def within(groups, times):
    minute = np.timedelta64(60, "s")
    return {
        "shift": groups.shift(),
        "ahead": groups.shift(-2, fill_value=0),
        "diff": groups.diff(),
        "cumsum": groups.cumsum(skipna=True),
        "cummax": groups.cummax(skipna=True),
        "ewm": groups.ewm_mean(alpha=0.3),
        **{s: getattr(groups.rolling(3, 2), s)() for s in ("sum", "mean", "min", "max")},
        "std": groups.rolling(5, 1).std(ddof=1),
        "timed": groups.rolling(minute, on=times).mean(),
    }


def within_by_pandas(frame, keys):
    groups = by(frame, keys)["price"]

    def rows(result):
        return result.droplevel([*range(result.index.nlevels - 1)]).sort_index()

    timed = by(frame, keys).rolling("60s", on="time")["price"].mean().to_numpy()
    order = np.argsort(groups.ngroup().to_numpy(), stable=True)
    return pd.DataFrame(
        {
            "shift": groups.shift(),
            "ahead": groups.shift(-2, fill_value=0),
            "diff": groups.diff(),
            "cumsum": groups.cumsum(),
            "cummax": groups.cummax(),
            "ewm": rows(groups.ewm(alpha=0.3, adjust=False, ignore_na=True).mean()),
            **{s: rows(getattr(groups.rolling(3, 2), s)()) for s in ("sum", "mean", "min", "max")},
            "std": rows(groups.rolling(5, 1).std()),
            "timed": pd.Series(timed, order).sort_index(),
        }
    )


def test_within_groups_equals_pandas():
    table = ooc.Table(within(TABLE.groupby(["symbol", "venue"])["price"], TABLE["time"]))
    assert_equal_frames(table, within_by_pandas(FRAME, ["symbol", "venue"]), **ROOMY)


@pytest.mark.parametrize("name", ["shift", "cumsum", "std"])
def test_within_more_groups_than_fit_keeps_the_bits(name):
    frame = trades(4000, accounts=2000)
    table = chunked(frame)
    result = within(table.groupby("account")["price"], table["time"])[name]
    check_both_ways(ooc.Table({name: result}), within_by_pandas(frame, "account")[[name]])
    assert np.nansum(result).compute(**CRAMPED) == np.nansum(result).compute(**ROOMY)


def test_within_groups_of_other_dtypes_and_shapes():
    groups, ours = by(FRAME, "venue"), TABLE.groupby("venue")
    names = ["symbol", "day", "size"]
    assert_equal_frames(ooc.Table({n: ours[n].shift(2) for n in names}), groups[names].shift(2))
    pairs = ooc.groupby(ooc.stack([TABLE["price"], TABLE["level"]], axis=1), TABLE["venue"])
    expected = groups[["price", "level"]].cumsum(skipna=False).to_numpy()
    assert_same(pairs.cumsum().compute(**ROOMY), expected)
    assert (
        ours["size"].cumsum().dtype == np.int64 and ours["size"].shift(fill_value=0).dtype == "i4"
    )
    with pytest.raises(ValueError, match="cannot hold exactly"):
        ooc.groupby([2**53 + 1, 1], [0, 0]).shift().compute()
    with pytest.raises(TypeError, match="at hand"):
        ours["price"].shift(fill_value=TABLE["price"].max())


@pytest.mark.parametrize("window", [np.timedelta64(2500, "ms"), pd.Timedelta("1min")])
def test_windows_by_time(window):
    ours = ooc.rolling(TABLE["price"], window, on=TABLE["time"])
    theirs = FRAME.set_index(FRAME["time"].astype("M8[ns]"))["price"].rolling(pd.Timedelta(window))
    expected = pd.DataFrame({"sum": theirs.sum(), "min": theirs.min(), "var": theirs.var(ddof=0)})
    check_both_ways(ooc.Table({name: getattr(ours, name)() for name in expected}), expected)


def test_bad_windows_are_refused():
    minute, price = np.timedelta64(1, "m"), TABLE["price"]
    for times in TABLE["time"][::-1], ooc.full(400, np.datetime64("NaT", "s")):
        with pytest.raises(ValueError, match="rising order"):
            ooc.rolling(price, minute, on=times).sum().compute()
    with pytest.raises(TypeError, match="on="):
        ooc.rolling(price, minute)
    with pytest.raises(TypeError, match="must be a timedelta"):
        ooc.rolling(price, 5, on=TABLE["time"])
    with pytest.raises(ooc.MemoryBudgetError, match="a window has more than"):
        ooc.rolling(ooc.ones(9000), 9000, on=ooc.arange(9000)).sum().compute(**CRAMPED)


def test_time_buckets():
    times = values(50, "M8[s]", nan=0.1)
    buckets = ooc.time_bucket(times, np.timedelta64(7, "s")).compute()
    assert_same(buckets, pd.Series(times).dt.floor("7s").to_numpy())
    start = np.datetime64("2024-03-01T09:30")
    found = ooc.time_bucket(start + np.array([-1, 0, 59, 60]), np.timedelta64(1, "h"), start.item())
    assert (found.compute() - start).astype("m8[m]").astype(int).tolist() == [-60, 0, 0, 60]
    assert ooc.time_bucket([-1, 4, 5], 5).compute().tolist() == [-5, 0, 5]
