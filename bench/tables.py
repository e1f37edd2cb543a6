"""Group-bys and joins beside Polars and DuckDB, and their memory on ten times the budget.

    python bench/tables.py                       all, on 20 million trades
    python bench/tables.py 'by-*' --scale 0.25 --dir inputs
    python bench/tables.py 'memory-*'

The peers read Parquet as pyarrow writes it. ooc reads that file, and its own copy in bcolz. Polars
tries its in-memory and its streaming engine, and keeps the faster. Each engine has its own process.
The figure is the median of the runs after the first, in which the engines take turns. Every result
is in memory, and its sums are checked against NumPy's. ooc sorts its groups, and keeps the order of
a join's rows; the peers need do neither.
"""

import contextlib
import functools
import statistics
import time
from typing import NamedTuple

import numpy as np
from processes import (
    THREADS,
    Failure,
    Worker,
    cached,
    chosen,
    command_line,
    folders,
    header,
    megabytes,
    remove,
    row,
    weighed,
)

ROWS, SYMBOLS, VENUES, ACCOUNTS = 20_000_000, 3000, 12, 1_000_000
OPEN, MINUTES = np.datetime64("2024-03-01T14:30", "ns"), 390
OUT_OF_THE_RACE = 2  # a peer this many times slower than the best one is not timed again
IMPORTING = 0.3  # seconds, which a first run is allowed on top of that


@functools.cache
def symbols():
    rng, letters = np.random.default_rng(0), list("ABCDEFGHIJKLMNOPQRSTUVWXYZ")
    words = {"".join(rng.choice(letters, rng.integers(3, 6))): None for _ in range(2 * SYMBOLS)}
    return np.array(list(words)[:SYMBOLS])


@functools.cache
def columns(name, rows):
    """A symbol is its number here. They have a Zipf distribution."""
    rng = np.random.default_rng(list(name.encode()))
    if name == "listings":
        sectors, shares = rng.integers(0, 11, SYMBOLS), rng.lognormal(18, 1, SYMBOLS)
        return {"symbol": np.arange(SYMBOLS), "sector": sectors, "shares": shares}
    weights = 1 / np.arange(1, SYMBOLS + 1)
    both = {
        "time": OPEN
        + np.sort(rng.choice(MINUTES * 60 * 10**9, rows, replace=False, shuffle=False)),
        "symbol": rng.choice(SYMBOLS, rows, p=weights / weights.sum()),
    }
    if name == "quotes":
        return both | {"bid": rng.lognormal(4, 1, rows), "ask": rng.lognormal(4, 1, rows)}
    return both | {
        "venue": rng.integers(0, VENUES, rows, np.int32),
        "account": rng.integers(0, ACCOUNTS, rows),
        "price": rng.lognormal(4, 1, rows),
        "size": rng.integers(1, 1000, rows),
    }


def write_parquet(path, name, rows):
    import pyarrow as pa
    import pyarrow.parquet as pq

    values = columns(name, rows)
    pq.write_table(pa.table(values | {"symbol": pa.array(symbols()).take(values["symbol"])}), path)


def write_bcolz(path, parquet):
    import ooc

    ooc.open(parquet).save(path, progress=False)


class GroupBy(NamedTuple):
    keys: list
    tables = ("trades",)

    def ooc(self, trades):
        return trades.groupby(self.keys).agg(volume=("size", "sum"), price=("price", "mean"))

    def polars(self, pl, trades):
        return trades.group_by(self.keys).agg(pl.col("price").mean(), volume=pl.col("size").sum())

    def duckdb(self):
        wanted = "sum(size)::bigint as volume, avg(price) as price"
        return f"select {', '.join(self.keys)}, {wanted} from trades group by all"

    def sums(self, trades):
        key = functools.reduce(lambda a, b: a * VENUES + b, [trades[name] for name in self.keys])
        counts, totals = np.bincount(key), np.bincount(key, trades["price"])
        means = totals[counts > 0] / counts[counts > 0]
        return {"rows": len(means), "volume": trades["size"].sum(), "price": means.sum()}


class Bars:
    tables = ("trades",)

    def ooc(self, trades):
        trades["minute"] = trades["time"].astype("M8[m]")
        ends = {"open": "first", "high": "max", "low": "min", "close": "last"}
        wanted = {name: ("price", statistic) for name, statistic in ends.items()}
        return trades.groupby(["symbol", "minute"]).agg(**wanted, volume=("size", "sum"))

    def polars(self, pl, trades):
        price = pl.col("price")
        ends = {
            "open": price.first(),
            "high": price.max(),
            "low": price.min(),
            "close": price.last(),
        }
        minute = pl.col("time").dt.truncate("1m")
        return trades.group_by("symbol", minute).agg(**ends, volume=pl.col("size").sum())

    def duckdb(self):
        return """select symbol, date_trunc('minute', time), arg_min(price, time) as open,
            max(price) as high, min(price) as low, arg_max(price, time) as close,
            sum(size)::bigint as volume from trades group by all"""

    def sums(self, trades):
        key = (trades["time"] - OPEN) // np.timedelta64(1, "m") * SYMBOLS + trades["symbol"]
        last, high = np.full(key.max() + 1, -1), np.zeros(key.max() + 1)
        np.maximum.at(last, key, np.arange(len(key)))
        np.maximum.at(high, key, trades["price"])
        closes = trades["price"][last[last >= 0]]
        return {"rows": len(closes), "close": closes.sum(), "high": high.sum()}


class Join:
    tables = ("trades", "listings")
    wanted = ("time", "price", "size", "sector", "shares")

    def ooc(self, trades, listings):
        return trades.join(listings, "symbol")[list(self.wanted)]

    def polars(self, pl, trades, listings):
        return trades.join(listings, "symbol").select(self.wanted)

    def duckdb(self):
        return f"select {', '.join(self.wanted)} from trades join listings using (symbol)"

    def sums(self, trades, listings):
        found = {name: listings[name][trades["symbol"]].sum() for name in ("sector", "shares")}
        return found | {"rows": len(trades["time"])}


class JoinAsOf:
    tables = ("trades", "quotes")
    wanted = ("time", "price", "size", "bid", "ask")

    def ooc(self, trades, quotes):
        return trades.join_asof(quotes, "time", "symbol")[list(self.wanted)]

    def polars(self, pl, trades, quotes):
        joined = trades.join_asof(quotes, on="time", by="symbol", check_sortedness=False)
        return joined.select(self.wanted)

    def duckdb(self):
        return """select t.time, price, size, bid, ask from trades t asof left join quotes q
            on t.symbol = q.symbol and t.time >= q.time"""

    def sums(self, trades, quotes):
        def by_symbol(table):
            order = np.argsort(table["symbol"].astype("i2"), stable=True)
            return order, ((table["time"] - OPEN).view("i8") + (table["symbol"] << 48))[order]

        (_, ours), (order, theirs) = by_symbol(trades), by_symbol(quotes)
        at = np.searchsorted(theirs, ours, "right") - 1
        found = order[at[(at >= 0) & (theirs[at] >> 48 == ours >> 48)]]
        return {"rows": len(ours), "bid": quotes["bid"][found].sum()}


GROUP_BYS = {
    "by-venue": GroupBy(["venue"]),
    "by-symbol": GroupBy(["symbol"]),
    "by-account": GroupBy(["account"]),
    "by-symbol-venue": GroupBy(["symbol", "venue"]),
    "by-symbol-minute": Bars(),
}
CASES = GROUP_BYS | {"join-small": Join(), "join-asof": JoinAsOf()}


def run_ooc(case, paths):
    import ooc

    table = case.ooc(*map(ooc.open, paths))
    found = ooc.evaluate([table[name] for name in table], threads=THREADS, progress=False)
    return dict(zip(table, found))


def run_polars(engine, case, paths):
    import polars as pl

    return case.polars(pl, *map(pl.scan_parquet, paths)).collect(engine=engine)


def run_duckdb(case, paths):
    import duckdb

    with duckdb.connect(config={"threads": THREADS, "preserve_insertion_order": False}) as database:
        database.execute("set enable_progress_bar = false")
        for name, path in zip(case.tables, paths):
            database.read_parquet(path).create_view(name)
        return database.sql(case.duckdb()).to_arrow_table()


OURS = {"ooc, bcolz": run_ooc, "ooc, Parquet": run_ooc}
PEERS = {
    "Polars, streaming": functools.partial(run_polars, "streaming"),
    "Polars, in memory": functools.partial(run_polars, "in-memory"),
    "DuckDB": run_duckdb,
}


def timed(run, case, paths, sums):
    start = time.perf_counter()
    result = run(case, paths)
    seconds = time.perf_counter() - start
    for name, expected in sums.items():
        column = result[next(key for key in sums if key != "rows") if name == "rows" else name]
        found = len(column) if name == "rows" else np.nansum(np.asarray(column))
        assert np.isclose(found, expected, 1e-9), f"WRONG {name}: {found}, not {expected}"
    return seconds


def race(case, workers, path_of, sums, repeats):
    """The seconds of each engine, and the names of those that were timed to the end."""

    def once(name, sums):
        paths = [path_of(table, "bcolz" if "bcolz" in name else "parquet") for table in case.tables]
        return workers[name].call(timed, (OURS | PEERS)[name], case, paths, sums)

    first = {name: once(name, sums) for name in workers}
    limit = OUT_OF_THE_RACE * min(first[name] for name in PEERS) + IMPORTING
    racing = [name for name in workers if name in OURS or first[name] < limit]
    rounds = [[once(name, {}) for name in racing] for _ in range(repeats)]
    return first | dict(zip(racing, map(statistics.median, zip(*rounds)))), racing


def speeds(names, workers, path_of, sums_of, repeats):
    header("seconds", *OURS, *PEERS, "best peer / ooc, bcolz", "best peer / ooc, Parquet")
    ratios = {}
    for name in names:
        seconds, racing = race(CASES[name], workers, path_of, sums_of(name), repeats)
        ratios[name] = [min(seconds[peer] for peer in PEERS) / seconds[ours] for ours in OURS]
        cells = [
            f"{s:#.3g}" if engine in racing else f"({s:#.3g})" for engine, s in seconds.items()
        ]
        row(name, *cells, *(f"{ratio:.2f}" for ratio in ratios[name]))
    if GROUP_BYS.keys() <= ratios.keys():
        means = [statistics.geometric_mean(ratios[name][at] for name in GROUP_BYS) for at in (0, 1)]
        print("\nGroup-bys, geometric mean: {:.2f} from bcolz, {:.2f} from Parquet.".format(*means))


def _many_groups(trades):
    return trades.groupby(["account", "venue"]).agg(volume=("size", "sum"), price=("price", "mean"))


def _join_large(trades):
    earlier = trades[["time", "price"]][::-1]
    return trades[["time", "size"]].join(earlier, "time", "left")


# Each with the columns that it reads, of which the budget is a tenth.
BEYOND = {
    "memory-groupby": (_many_groups, "account venue size price"),
    "memory-sort": (
        lambda t: t[["symbol", "time", "price"]].sort(["symbol", "time"]),
        "symbol time price",
    ),
    "memory-join": (_join_large, "time size time price"),
    "memory-join-asof": (
        lambda t: t[["time", "symbol"]].join_asof(t[["time", "symbol", "price"]], "time", "symbol"),
        "time symbol price",
    ),
}


def weigh(name, path, out):
    """Compiled code belongs to the baseline, so a small part of the rows goes first."""
    import ooc

    (job, read), trades = BEYOND[name], ooc.open(path)
    budget = sum(trades[column].nbytes for column in read.split()) // 10
    options = {"threads": THREADS, "progress": False, "overwrite": True}
    few = ooc.Table(trades[:20_000].compute())
    job(few).save(out, memory=1_000_000, chunk_bytes=4096, chunklen=100, **options)
    run = weighed(lambda: len(job(trades).save(out, memory=budget, **options)))
    remove(out)
    return budget, run


def memories(names, path, out):
    header("case", "budget, MB", "rise, MB", "seconds", "rows of the result")
    for name in names:
        try:
            with Worker() as worker:
                budget, run = worker.call(weigh, name, path, out)
        except Failure as failure:
            row(name, "", failure, "", "")
            continue
        verdict = megabytes(run.rise) + " OVER" * (run.rise > budget)
        row(name, megabytes(budget), verdict, f"{run.seconds:#.3g}", f"{run.result:,}")


def main():
    parser = command_line(__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    names, rows = chosen([*CASES, *BEYOND], options.names), round(ROWS * options.scale)
    with folders(options.dir) as (inputs, outputs):

        def path_of(table, suffix):
            write = functools.partial(write_parquet, name=table, rows=rows)
            if suffix == "bcolz":
                write = functools.partial(write_bcolz, parquet=path_of(table, "parquet"))
            return cached(inputs / f"{table}-{rows}.{suffix}", write)

        def sums_of(name):
            def write(path):
                case = CASES[name]
                np.savez(path, **case.sums(*(columns(table, rows) for table in case.tables)))

            return dict(np.load(cached(inputs / f"{name}-{rows}.npz", write)))

        print(f"{rows:,} trades, and as many quotes; {THREADS} threads.")
        if racing := [name for name in names if name in CASES]:
            with contextlib.ExitStack() as stack:
                workers = {name: stack.enter_context(Worker()) for name in OURS | PEERS}
                speeds(racing, workers, path_of, sums_of, options.repeats)
        if weighing := [name for name in names if name in BEYOND]:
            memories(weighing, path_of("trades", "bcolz"), f"{outputs}/result.bcolz")


if __name__ == "__main__":
    main()
