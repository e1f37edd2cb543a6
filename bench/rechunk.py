"""Maps to time series, in Zarr with zstd at level 1, with a budget of an eighth of the array.

dask has all the memory that it wants, and tries the stored chunks and groups of them. rechunker
has ooc's budget. It needs zarr 2, so it runs in another environment, and all engines use format 2:

    python -m venv other && other/bin/pip install rechunker "zarr<3" "numcodecs<0.16" "dask<2025"
    python bench/rechunk.py --rechunker other/bin/python
"""

import math
import statistics
import subprocess

import numpy as np
from fields import temperature
from processes import (
    THREADS,
    Worker,
    cached,
    command_line,
    folders,
    header,
    megabytes,
    remove,
    row,
    weighed,
)

DAYS, MAP, COLUMN = 1920, (180, 360), (32, 32)
RECHUNKER = """
import shutil, sys, time, dask, numcodecs, rechunker, zarr
source, target, memory, threads, *column = sys.argv[1:3] + [int(n) for n in sys.argv[3:]]
array, options = zarr.open(source, "r"), {"compressor": numcodecs.Zstd(1)}
start = time.perf_counter()
plan = rechunker.rechunk(
    array, (len(array), *column), memory // threads, target, options, target + ".temp"
)
with dask.config.set(num_workers=threads):
    plan.execute()
print(time.perf_counter() - start)
shutil.rmtree(target + ".temp")
"""


def layout(**more):
    import numcodecs

    return {"zarr_format": 2, "compressors": numcodecs.Zstd(1), "dtype": "f4", **more}


def write_maps(path, days):
    import zarr

    array = zarr.create_array(path, **layout(shape=(days, *MAP), chunks=(4, *MAP)))
    years = temperature((min(days, DAYS), *MAP))
    for start in range(0, days, DAYS):
        array[start : start + DAYS] = years[: days - start]


def by_ooc(source, target, memory):
    import ooc

    options = {"codec": "plain-zstd", "level": 1, "zarr_format": 2, "durable": False}
    ooc.open(source).save(target, chunks=(-1, *COLUMN), memory=memory, **options)


def by_dask(source, target, days):
    import dask.array as da
    import zarr

    a = da.from_zarr(source, chunks=(days, *MAP)).rechunk((-1, *COLUMN))
    out = zarr.create_array(target, **layout(shape=a.shape, chunks=a.chunksize))
    a.store(out, lock=False, num_workers=THREADS)


def check(source, target):
    import zarr

    old, new = zarr.open_array(source), zarr.open_array(target)
    assert new.chunks == (old.shape[0], *COLUMN)
    assert np.array_equal(old[:, 120:140, -70:], new[:, 120:140, -70:])


def main():
    parser = command_line(__doc__)
    parser.add_argument("--rechunker", help="the Python of an environment that has it")
    parser.add_argument("--repeats", type=int, default=3, help="timed runs of each engine")
    parser.add_argument("--memory", type=float, help="the budget in MB")
    parser.add_argument("--alone", action="store_true", help="leave dask out")
    arguments = parser.parse_args()
    days = round(DAYS * arguments.scale)
    memory = int(arguments.memory * 1e6) if arguments.memory else days * math.prod(MAP) // 2
    jobs = {"ooc": (by_ooc, memory)}
    if not arguments.alone:
        jobs |= {f"dask, {n} maps at once": (by_dask, n) for n in (4, 64, 256)}
    runs = {name: [] for name in [*jobs, *["rechunker"] * bool(arguments.rechunker)]}
    with folders(arguments.dir) as (inputs, outputs), Worker() as ours, Worker() as theirs:
        source = cached(inputs / f"maps-{days}.zarr", lambda path: write_maps(path, days))
        small = cached(inputs / "maps-256.zarr", lambda path: write_maps(path, 256))
        target = f"{outputs}/series.zarr"
        for repeat, name in [(n, name) for n in range(arguments.repeats) for name in runs]:
            if name in jobs:
                worker, (job, setting) = ours if name == "ooc" else theirs, jobs[name]
                if not repeat:
                    worker.call(job, small, target, setting)  # imports and compiles
                    remove(target)
                run = worker.call(weighed, job, source, target, setting)
                runs[name].append((run.seconds, run.rise))
            else:
                words = map(str, [source, target, memory, THREADS, *COLUMN])
                printed = subprocess.check_output([arguments.rechunker, "-c", RECHUNKER, *words])
                runs[name].append((float(printed), 0))
            if not repeat:
                check(source, target)
            remove(target)
    times = {name: statistics.median(run[0] for run in runs[name]) for name in runs}
    header("engine", "seconds", f"memory, MB (budget {megabytes(memory)})", "over ooc")
    for name, seconds in times.items():
        rise = max(run[1] for run in runs[name])
        row(
            name, f"{seconds:.2f}", megabytes(rise) if rise else "", f"{seconds / times['ooc']:.1f}"
        )


if __name__ == "__main__":
    main()
