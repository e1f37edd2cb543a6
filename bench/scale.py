"""Memory and time as the data grows, and one job that is larger than the machine's memory.

    python bench/scale.py [growth] [budget] [cold]

Each job runs in a new process. `cold` needs free disk of about half the machine's memory.
"""

import contextlib
import functools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from workloads import field

import ooc
from ooc.storage.system import usable_memory

BUDGET, REPEATS = 32_000_000, 3
JOB = """
import ctypes, shutil, sys, time, numpy as np, ooc
from ooc.storage.system import peak_rss
sys.path.insert(0, {bench!r})
from workloads import WORKLOADS

a, b, c = (ooc.open(f"{{name}}-{rows}") for name in {names!r})
results = {expression}
results = list(results) if isinstance(results, tuple) else [results]
storage = [f"out{{at}}" if x.ndim else None for at, x in enumerate(results)]
for timed in range({warm}, -1, -1):
    if {warm} and not timed:  # what was loaded by now is the baseline
        ctypes.CDLL(None).malloc_trim(0)
        open("/proc/self/clear_refs", "w").write("5")
    before, start = peak_rss(), time.perf_counter()
    ooc.evaluate(results, storage=storage, **{options})
    seconds = time.perf_counter() - start
    for path in filter(None, storage):
        shutil.rmtree(path)
print(seconds, peak_rss(), peak_rss() - before)
"""
HEADLINE = {
    name: f"WORKLOADS[{name!r}][1](ooc, {operands})"
    for name, operands in [
        ("arith", "a, b, c"),
        ("reduce", "a, b"),
        ("stats", "a"),
        ("zscore", "a"),
    ]
}
SHUFFLES = {
    "sort": "np.sort(a.ravel())",
    "median": "np.median(a)",
    "transpose": "a.reshape(-1, 8192).T",
    "group-by, 1,000 groups": "ooc.groupby(a, ooc.arange(len(a)) % 1000).mean()",
    "group-by, 4 rows a group": "ooc.groupby(a, ooc.arange(len(a)) % (len(a)//4)).mean()",
}


def store(rows, names="abc"):
    """Beyond 512 MiB the field repeats, which no codec or cache here can notice."""
    for seed, name in enumerate(names):
        piece = ooc.asarray(field((min(rows, 65536), 1024), seed))
        ooc.concat([piece] * -(-rows // len(piece)))[:rows].save(f"{name}-{rows}")
    os.sync()


def run(expression, rows, names="abc", warm=0, **options):
    """Seconds, the process's peak bytes, and how far that rose during the job."""
    bench = str(Path(__file__).resolve().parent)
    code = JOB.format(**locals())
    return list(map(float, subprocess.check_output([sys.executable, "-c", code]).split()))


def growth():
    sizes = 16384, 163840
    for rows in sizes:
        store(rows)
    print(
        "| peak of the whole process, MB | 128 MiB operands | ten times the rows |\n|---|---|---|"
    )
    for name, expression in HEADLINE.items():
        run(expression, sizes[0])  # fills the compile cache
        print(f"| {name} |", " | ".join(f"{run(expression, n)[1] / 1e6:.0f}" for n in sizes), "|")


def plain_copy(rows):
    """What a shuffle asks of the system: that many bytes into a temporary file, and back."""
    block, start = bytearray(os.urandom(1 << 20)), time.perf_counter()
    with tempfile.TemporaryFile(dir=".", buffering=0) as file:
        for _ in range(rows * 8192 // len(block)):
            file.write(block)
        file.seek(0)
        while file.readinto(block):
            pass
    return time.perf_counter() - start, 0, 0


def budget():
    sizes = [times * BUDGET // 8192 // 8 * 8 for times in (1, 10, 100)]
    for rows in sizes:
        store(rows, "a")
    jobs = {
        name: functools.partial(run, expression, names="aaa", warm=1, memory=BUDGET)
        for name, expression in SHUFFLES.items()
    }
    print("| budget of 32 MB | 32 MB, s | 320 MB, s | 3.2 GB, s | time ratios | most MB used |")
    print("|---" * 6 + "|")
    for name, job in (jobs | {"a plain write and read": plain_copy}).items():
        rounds = [[job(rows) for rows in sizes] for _ in range(REPEATS)]
        times = [statistics.median(seconds for seconds, _, _ in runs) for runs in zip(*rounds)]
        ratios = ", ".join(f"{large / small:.1f}" for small, large in pairwise(times))
        used = max(rise for runs in rounds for _, _, rise in runs)
        cells = [name, *(f"{seconds:.3g}" for seconds in times), ratios, f"{used / 1e6:.0f}"]
        print("|", " | ".join(cells), "|", flush=True)


def cold():
    rows = int(1.1 * usable_memory() / 3 / 8192)
    store(rows)
    files = [path for name in "abc" for path in Path(f"{name}-{rows}/data").iterdir()]
    files.sort(key=lambda path: int(path.stem[2:]))

    def evict():
        for path in files:
            with open(path, "rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    evict()
    start = time.perf_counter()
    stored = sum(len(path.read_bytes()) for path in files)
    plain = time.perf_counter() - start
    evict()
    seconds, peak, _ = run("(2 * a + 3 * b * c - a / b).sum(0)", rows)
    print(
        f"{3 * rows * 8192 / 1e9:.1f} GB of operands in {stored / 1e9:.1f} GB of files, cold cache"
    )
    print(f"plain read: {plain:.1f} s, {stored / plain / 1e6:.0f} MB/s of files")
    print(f"ooc: {seconds:.1f} s, {stored / seconds / 1e6:.0f} MB/s of files, ", end="")
    print(f"{3 * rows * 8192 / seconds / 1e9:.2f} GB/s of operands, peak {peak / 1e6:.0f} MB")


if __name__ == "__main__":
    for part in (growth, budget, cold):
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                part()
