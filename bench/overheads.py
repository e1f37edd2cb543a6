"""What the engine costs beside the codec: layouts, threads, the GIL, start-up and planning.

Each line is a ratio of two things measured in turn in this run, beside its target.
"""

import compileall
import contextlib
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc

import numpy as np
from cases import EXPRESSIONS
from fields import field
from processes import THREADS

import ooc

ROWS, BIN = 32768, os.path.dirname(sys.executable)
ARITH = EXPRESSIONS["arith"].job


def seconds(*jobs, repeats=7):
    """The median time of each job, run in turn after a warm-up. A job may give its own time."""
    times = [[] for _ in jobs]
    for _ in range(1 + repeats):
        for job, taken in zip(jobs, times):
            start = time.perf_counter()
            result = job()
            taken.append(result if type(result) is float else time.perf_counter() - start)
            del result
            shutil.rmtree("out", ignore_errors=True)
    return [statistics.median(taken[1:]) for taken in times]


def report(what, ratio, target):
    print(f"| {what} | {ratio:.3g} | {target} |", flush=True)


def stored(name, shape, chunklens=(None,) * 3):
    values = (field((ROWS, 1024), seed).reshape(shape) for seed in range(3))
    pairs = enumerate(zip(values, chunklens))
    arrays = [ooc.asarray(x).save(f"{name}{at}", chunklen=n) for at, (x, n) in pairs]
    os.sync()
    return arrays


def arith(arrays, **options):
    return lambda: ARITH(ooc, *arrays).save("out", **options)


def layouts():
    aligned = stored("aligned", (ROWS, 1024))
    for name, shape, chunklens in [
        ("mismatched chunks", (ROWS, 1024), (100, 150, 333)),
        ("1-D arrays", (-1,), (None,) * 3),
        ("rows of 4 MB", (-1, 1 << 19), (None,) * 3),
    ]:
        theirs, base = seconds(arith(stored(name, shape, chunklens)), arith(aligned))
        report(f"arith with {name} / aligned", theirs / base, "at most 1.3")
    one, two = seconds(arith(aligned, threads=1), arith(aligned, threads=2))
    report("arith on one thread / on two", one / two, "at least 1.8")


def checksums():
    def job(checksum):
        options = {"format": "zarr", "checksum": checksum}
        values = (ooc.asarray(field((ROWS, 1024), seed)) for seed in range(3))
        arrays = [x.save(f"{checksum}{at}.zarr", **options) for at, x in enumerate(values)]
        os.sync()
        return arith(arrays, **options)

    checked, bare = seconds(job(True), job(False), repeats=21)
    report("arith on Zarr with checksums / without", checked / bare, "at most 1.07")


def gil():
    """The share of py-spy's samples of a pass in which the thread holds the GIL."""
    stored("gil", (ROWS, 1024))
    code = (
        "import ooc, shutil\n"
        "a, b, c = (ooc.open(f'gil{at}') for at in range(3))\n"
        "for _ in range(12): (2*a + 3*b*c - a/b).save('out', threads=1); shutil.rmtree('out')"
    )

    def samples(*flags):
        command = [
            f"{BIN}/py-spy",
            "record",
            "-f",
            "raw",
            "-r",
            "500",
            "--nonblocking",
            "-o",
            "samples",
        ]
        subprocess.run([*command, *flags, "--", sys.executable, "-c", code], capture_output=True)
        with open("samples") as lines:
            return sum(int(line.split()[-1]) for line in lines if "_work (" in line)

    report(
        "time holding the GIL in arith / thread time",
        samples("--gil") / samples("--idle"),
        "at most 0.05",
    )


def in_memory():
    import numexpr

    numexpr.set_num_threads(THREADS)
    values = {name: field((ROWS, 1024), seed) for seed, name in enumerate("abc")}
    for name, text in [("arith", "2*a + 3*b*c - a/b"), ("trig", "sin(a)**2 + cos(b)*exp(-c)")]:
        lazy = EXPRESSIONS[name].job(ooc, *map(ooc.asarray, values.values()))
        ours, theirs = seconds(lazy.compute, lambda text=text: numexpr.evaluate(text, values))
        report(f"{name} in memory / numexpr", ours / theirs, "at most 1")


def small_jobs():
    import dask.array as da

    values = [field((1000,), seed) for seed in range(3)]
    ours, theirs = seconds(
        lambda: [ARITH(ooc, *map(ooc.asarray, values)).compute() for _ in range(50)],
        lambda: [ARITH(da, *map(da.from_array, values)).compute() for _ in range(50)],
    )
    report("arith on 1,000 elements / dask.array", ours / theirs, "at most 0.1")
    ooc.asarray(values[0]).save("small")
    for package in (ooc, ooc.kernels, ooc.storage):  # as pip does for NumPy
        compileall.compile_dir(package.__path__[0], quiet=1)
    ours, theirs = seconds(
        lambda: subprocess.run(
            [f"{BIN}/ooc", "eval", "2*a + 1", "a=small", "-o", "out"],
            check=True,
            capture_output=True,
        ),
        lambda: subprocess.run([sys.executable, "-c", "import numpy"], check=True),
        repeats=21,
    )
    report("a small `ooc eval` / importing NumPy", ours / theirs, "at most 3")


FIRST_RUN = """
import time, numba, numpy as np, ooc
a = np.ones(1000)

@numba.njit(nogil=True)
def by_hand(x, y, z, out):
    for i in range(len(out)):
        a, b, c = x[i], y[i], z[i]
        out[i] = {expression}

start = time.perf_counter()
if {by_hand}:
    by_hand(a, a, a, a.copy())
else:
    a, b, c = (ooc.asarray(a.copy()) for _ in range(3))
    ({expression}).compute()
print(time.perf_counter() - start)
"""


def first_compile():
    def run(expression, by_hand):
        code = FIRST_RUN.format(expression=expression, by_hand=by_hand)
        with tempfile.TemporaryDirectory() as cache:
            environment = os.environ | {"OOC_CACHE_DIR": cache}
            return float(subprocess.check_output([sys.executable, "-c", code], env=environment))

    for name, text in [
        ("arith", "2*a + 3*b*c - a/b"),
        ("trig", "np.sin(a)**2 + np.cos(b)*np.exp(-c)"),
    ]:
        ours, theirs = seconds(lambda t=text: run(t, False), lambda t=text: run(t, True), repeats=3)
        report(f"first compile of {name} / the same loop in numba", ours / theirs, "at most 1.5")


def range_query():
    """Both give the rows of one column where a sorted one lies in a range."""
    rows = 1 << 27
    times = (ooc.arange(rows) * 0.25 + np.sin(ooc.arange(rows)) / 8).save("times")
    low, high = rows * 0.125, rows * 0.1275

    def query(column):
        return lambda: times[(column >= low) & (column < high)].compute()

    skipping, scanning = seconds(query(times), query(times + 0))  # a sum has no statistics
    report("a full scan / a 1% range query on a sorted column", scanning / skipping, "at least 20")


def planning():
    def plan(nbytes):
        a = ooc.arange(nbytes // 8).reshape(-1, 1024) * 0.5
        return ooc.explain((a - a.mean(0)) / a.std(0))

    def peak(nbytes):
        tracemalloc.start()
        plan(nbytes)
        allocated = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return allocated

    large, small = seconds(lambda: plan(1 << 50), lambda: plan(1 << 30), repeats=51)
    report("planning 1 PB / 1 GB, time", large / small, "at most 2")
    report("planning 1 PB / 1 GB, memory", peak(1 << 50) / peak(1 << 30), "at most 2")


PARTS = [layouts, checksums, gil, in_memory, small_jobs, first_compile, range_query, planning]

if __name__ == "__main__":
    print("| ratio | measured | target |\n|---|---|---|")
    for part in PARTS:
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                part()
