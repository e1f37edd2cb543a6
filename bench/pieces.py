"""Expressions of many small pieces: whether they run in their budget, and how their time grows.

Each case runs twice in its own process, and is checked against NumPy. The figures are those of the
second run, from building the expression to its result. `--scale` multiplies the number of pieces.
"""

from pathlib import Path

import numpy as np
from fields import field
from processes import (
    Failure,
    Worker,
    cached,
    chosen,
    command_line,
    folders,
    header,
    megabytes,
    row,
    weighed,
)

import ooc

BUDGET = 100_000_000


def days(xp, a, n):
    return xp.stack([a[day * 7 % len(a)] for day in range(n)])


def day_files(xp, parts, n):
    return xp.stack([parts[day % len(parts)] for day in range(n)])


def mosaic(xp, parts, n):
    tiles = [parts[tile % len(parts)] for tile in range(max(n, 20) // 20 * 20)]
    return xp.concat([xp.concat(tiles[at : at + 20], axis=1) for at in range(0, len(tiles), 20)])


def percentiles(xp, a, n):
    """For each day of the year, over the five days around it in every year."""
    day = np.arange(len(a)) % 365
    windows = (np.flatnonzero((day - centre + 2) % 365 < 5) for centre in range(n))
    return xp.stack([xp.percentile(a[window], 90, axis=0) for window in windows])


def slices(xp, a, n):
    return xp.concat([a[at * 37 % (len(a) - 5) :][:5] for at in range(n)])


def stencil(xp, a, n):
    x = a.copy()
    for _ in range(n):
        x[1:-1] = (x[2:] + x[:-2]) / 2
    return x[::64] + x.sum(0)  # needs every value, and is small to return


def columns(xp, a, n):
    table = {f"c{at}": a * (at + 2) for at in range(n)}
    return np.rec.fromarrays(table.values(), names=list(table)) if xp is np else ooc.Table(table)


def outputs(xp, a, n):
    return [(a * (at + 2)).sum() for at in range(n)]


def assignments(xp, a, n):
    x = a.copy()
    for at in range(n):
        x[at * 37 % len(a)] = at
    return x


def filters(xp, a, n):
    for at in range(n):
        a = a[a > 10 + at / n]
    return a


# The expression, its number of pieces, its input's shape, and the budget (None is the default).
# An input in a list has a file for each index of its first axis.
FITTING = {
    "days": (days, 400, (400, 64, 64), BUDGET),
    "day-files": (day_files, 400, [400, 64, 64], BUDGET),
    "mosaic": (mosaic, 400, [400, 64, 64], BUDGET),
    "percentiles": (percentiles, 365, (3650, 32, 32), BUDGET),
    "slices": (slices, 10_000, (100_000, 16), BUDGET),
    "stencil-10": (stencil, 10, (8000, 1000), None),
    "stencil-300": (stencil, 300, (8000, 1000), BUDGET),
}
GROWING = {
    "columns": (columns, 100, (2000,), None),
    "outputs": (outputs, 100, (20_000,), None),
    "assignments": (assignments, 100, (10_000, 16), None),
    "filters": (filters, 10, (100_000,), None),
}


def store(shape, folder):
    def write(path):
        values = field(shape, 0)
        if isinstance(shape, tuple):
            return ooc.asarray(values).save(path)
        Path(path).mkdir()
        for at, part in enumerate(values):
            ooc.asarray(part).save(f"{path}/{at}")

    kind = "array" if isinstance(shape, tuple) else "files"
    return cached(folder / f"pieces-{kind}-{'x'.join(map(str, shape))}", write)


def evaluate(expression, n, shape, budget, path):
    many = isinstance(shape, list)
    a = [ooc.open(f"{path}/{at}") for at in range(shape[0])] if many else ooc.open(path)
    lazy = expression(ooc, a, n)
    with ooc.config(progress=False, **({"memory": budget} if budget else {})):
        return ooc.evaluate(lazy) if isinstance(lazy, list) else lazy.compute()


def measure(expression, n, shape, budget, folder, limit):
    """The first run and the second."""
    job = evaluate, expression, n, shape, budget, store(shape, folder)
    with Worker() as worker:
        first, second = (worker.call(weighed, *job, limit=limit) for _ in range(2))
    got, expected = np.asarray(second.result), np.asarray(expression(np, field(shape, 0), n))
    if got.shape != expected.shape or not np.allclose(got.view("f8"), expected.view("f8"), 1e-9):
        raise Failure("WRONG RESULT")
    return first, second


def fitting(name, scale, folder, limit):
    expression, n, shape, budget = FITTING[name]
    n = max(1, round(n * scale))
    start = name, n, megabytes(budget) if budget else "default"
    try:
        first, run = measure(expression, n, shape, budget, folder, limit)
    except Failure as failure:
        return row(*start, "", "", "", "", failure)
    used = max(0, run.rise - run.result.nbytes)
    times = (f"{seconds:.2f}" for seconds in (first.seconds, run.seconds, run.cpu_seconds))
    row(*start, megabytes(used), *times, "OVER BUDGET" if budget and used > budget else "ok")


def growing(name, scale, folder, limit):
    expression, n, shape, budget = GROWING[name]
    n, times = max(1, round(n * scale)), []
    try:
        for count in (n, 10 * n):
            runs = measure(expression, count, shape, budget, folder, limit)
            times.append([run.cpu_seconds for run in runs])
    except Failure as failure:
        return row(name, n, f"{times[0][1]:.3f}" if times else "", "", "", "", failure)
    (first_small, small), (first_large, large) = times
    ratios = f"{large / small:.1f}", f"{first_large / first_small:.1f}"
    row(name, n, f"{small:.3f}", f"{large:.3f}", *ratios, "ok" if large < 13 * small else "SLOW")


def main():
    parser = command_line(__doc__)
    parser.add_argument("--limit", type=float, default=60, help="seconds for each run")
    options = parser.parse_args()
    names = chosen([*FITTING, *GROWING], options.names)
    parts = [
        (fitting, FITTING, ["pieces", "budget, MB", "used, MB", "first run, s", "s", "CPU s"]),
        (growing, GROWING, ["n", "CPU s for n", "for 10 n", "ratio", "of first runs"]),
    ]
    with folders(options.dir) as (inputs, _):
        for report, cases, titles in parts:
            if picked := [name for name in names if name in cases]:
                header("case", *titles, "outcome")
            for name in picked:
                report(name, options.scale, inputs, options.limit)


if __name__ == "__main__":
    main()
