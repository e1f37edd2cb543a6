"""The sum of a billion random draws, on all cores.

NumPy has a generator for each thread, and draws blocks that stay in the cache. It tries its default
bit generator and its fastest. dask tries chunks of 2, 16 and 128 MiB. The fastest of each counts.
The engines give other values, so each sum is checked against the distribution's mean.
"""

import math
import statistics
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from processes import THREADS, Worker, chosen, command_line, header, megabytes, row, timed

BLOCK = 1 << 15
CASES = {  # a method of the generators, its arguments, and the mean and variance of a draw
    "normal": ("standard_normal", (), 0, 1),
    "uniform": ("random", (), 1 / 2, 1 / 12),
    "integers": ("integers", (0, 1000), 999 / 2, 1000**2 / 12),
    "gamma": ("standard_gamma", (2.5,), 2.5, 2.5),
    "poisson": ("poisson", (40,), 40, 40),
}


def by_ooc(method, arguments, size, _):
    import ooc

    return getattr(ooc.random.default_rng(0), method)(*arguments, size=size).sum().compute()


def by_numpy(method, arguments, size, bits):
    def part(rng, count):
        draw = getattr(rng, method)
        return sum(draw(*arguments, min(BLOCK, left)).sum() for left in range(count, 0, -BLOCK))

    generators = np.random.Generator(getattr(np.random, bits)(0)).spawn(THREADS)
    counts = [len(range(at, size, THREADS)) for at in range(THREADS)]
    with ThreadPoolExecutor(THREADS) as pool:
        return sum(pool.map(part, generators, counts))


def by_dask(method, arguments, size, mebibytes):
    import dask.array as da

    draw = getattr(da.random.default_rng(0), method)
    return draw(*arguments, size=size, chunks=mebibytes << 17).sum().compute(num_workers=THREADS)


ENGINES = {
    "ooc": (by_ooc, [None]),
    "NumPy": (by_numpy, ["PCG64", "SFC64"]),
    "dask": (by_dask, [2, 16, 128]),
}


def measure(workers, case, size, repeats):
    """For each engine: its first and smallest run, and the median run of its best setting."""
    method, arguments, mean, variance = CASES[case]
    first, runs = {}, {}
    for name, (job, settings) in ENGINES.items():
        first[name] = workers[name].call(timed, job, method, arguments, 1000, settings[0])
        runs[name] = {setting: [] for setting in settings}
    for _ in range(repeats):
        for name, (job, settings) in ENGINES.items():
            for setting in settings:
                run = workers[name].call(timed, job, method, arguments, size, setting)
                assert abs(run.result - size * mean) < 6 * math.sqrt(size * variance), name
                runs[name][setting].append(run)
    return first, {name: min(map(statistics.median_low, runs[name].values())) for name in runs}


def main():
    parser = command_line(__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="timed runs of each setting")
    options = parser.parse_args()
    header("draws", "engine", "seconds", "over ooc", "first run, s", "peak memory, MB")
    with Worker() as ours, Worker() as numpys, Worker() as dasks:
        workers = dict(zip(ENGINES, (ours, numpys, dasks)))
        for case in chosen(list(CASES), options.names):
            first, best = measure(workers, case, round(1e9 * options.scale), options.repeats)
            for name, run in best.items():
                ratio, start = run.seconds / best["ooc"].seconds, first[name].seconds
                times = f"{run.seconds:.2f}", f"{ratio:.1f}", f"{start:.2f}"
                row(case, name, *times, megabytes(run.peak))


if __name__ == "__main__":
    main()
