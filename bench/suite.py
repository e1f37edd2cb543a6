"""ooc beside its peers and the floor, on the same values and threads.

    python bench/suite.py                      own-files and further, then `ooc eval` on each file
    python bench/suite.py expressions          a suite: own-files, further, expressions or commands
    python bench/suite.py 'tiles-*' --scale 0.1 --dir inputs
    python bench/suite.py --cold tiles-mean    ten times the size, from the device

Each engine has its own process for each case. Its first run includes imports and compiling. A peer
with variants then tries each and keeps the fastest. The figure is the median of the runs that
follow, in which the engines take turns. Results are checked against NumPy, and nobody flushes.
"""

import contextlib
import functools
import json
import math
import os
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import report
from cases import CASES, FILES, SUITES, exact_anomaly
from engines import ENGINES, Task
from layouts import MEMBER, SUFFIXES, codec_of, opened, write
from processes import (
    THREADS,
    Failure,
    Worker,
    cached,
    chosen,
    command_line,
    files,
    folders,
    header,
    remove,
    row,
    timed,
    trim,
    weighed,
)

OUT_OF_THE_RACE = 2  # a peer this many times slower than the best one is timed only once
COMMANDS = {f"command-{name}": source for name, source in FILES.items()}


class Inputs:
    """Values and their files, made when first asked for."""

    def __init__(self, folder, scale):
        self.folder, self.scale = folder, scale

    def _stem(self, values):
        shape = (max(1, round(values.shape[0] * self.scale)), *values.shape[1:])
        return shape, self.folder / f"{values.name}-{shape[0]}"

    def values(self, values):
        shape, stem = self._stem(values)
        path = cached(f"{stem}.npy", lambda path: np.save(path, values.make(shape)))
        return np.asarray(np.load(path, mmap_mode="r"))

    def path(self, values, layout):
        grids = ("x".join(map(str, grid)) for grid in (layout.chunks, layout.shards) if grid)
        name = "-".join([str(self._stem(values)[1]), layout.format, layout.codec, *grids])
        return cached(
            name + SUFFIXES[layout.format], lambda path: write(path, layout, self.values(values))
        )


def check(result, expected, tolerance):
    """`result` is read a slab at a time, since it may be a store."""
    if tuple(result.shape) != expected.shape:
        raise Failure(f"WRONG SHAPE {result.shape}")
    step = max(1, len(expected) // 4) if expected.ndim else 1
    slabs = [np.s_[at : at + step] for at in range(0, len(expected), step)] if expected.ndim else []
    for slab in slabs or [()]:
        got, wanted = np.asarray(result[slab]).ravel(), expected[slab].ravel()
        for at in range(0, len(got), 1 << 16):  # within the cache
            part = np.s_[at : at + (1 << 16)]
            if not np.allclose(got[part], wanted[part], *tolerance, equal_nan=True):
                raise Failure("WRONG RESULT")


def evict(paths):
    for file in (file for path in paths for file in files(path)):
        with open(file, "rb") as handle:
            os.posix_fadvise(handle.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def run_floor(task, needed, samples, count):
    import floor

    floor.run(task, needed, samples, count)
    return floor.libraries_used()


def floor_arguments(case, values, expected):
    needed = case.rows_needed and case.rows_needed(*values)
    if not case.saved or not expected.size:
        return needed, [], 0
    chunks = case.saved.chunks_of(expected.shape, expected.dtype, 1 << 20)
    corners = list(np.ndindex(*(n // size for n, size in zip(expected.shape, chunks))))
    samples = [
        expected[tuple(slice(at * n, at * n + n) for at, n in zip(corner, chunks))].copy()
        for corner in corners[:: -(-len(corners) // 8)]
    ]
    return needed, samples, round(expected.size / math.prod(chunks))


class Runner:
    """One engine, or the floor, on one case. `figures` is what is reported, and saved as JSON."""

    def __init__(self, name, case, inputs, outputs, options, worker):
        self.name, self.case, self.options, self.worker = name, case, options, worker
        self.engine = engine = ENGINES["ooc" if name == "floor" else name]
        layout, saved = engine.reads(case.inputs[0].layout), None
        if case.saved:
            saved = engine.writes(case.saved)
        share = case.budget and int(case.budget * inputs.values(case.inputs[0].values).nbytes)
        self.task = Task(
            job=case.own_way.get(name, case.job),
            paths=[inputs.path(source.values, layout) for source in case.inputs],
            layout=layout,
            out=saved and f"{outputs}/{name}{SUFFIXES[saved.format]}",
            saved=saved,
            budget=max(share, 32 << 20) if share else int(options.memory * 1e6),
        )
        self.function, self.arguments = engine.run, [engine.variants[0]]
        self.figures = {"times": [], "peak": 0}

    @contextlib.contextmanager
    def noting_failure(self):
        try:
            yield
        except Failure as failure:
            self.figures["failure"] = str(failure)

    def run(self, expected=None, how=timed):
        if self.options.cold:
            evict(self.task.paths)
        try:
            job = self.function, self.task, *self.arguments
            run = self.worker.call(how, *job, limit=self.options.limit)
            if expected is not None and self.name != "floor":
                self._check(run.result, expected)
        finally:
            remove(self.task.out or "")  # before the system flushes it during another's turn
        return run

    def _check(self, result, expected):
        out = self.task.out
        check(opened(out) if out else np.asarray(result), expected, self.case.tolerance)
        if out and codec_of(out) != self.task.saved.codec:
            raise Failure(f"WRONG CODEC {codec_of(out)}")
        if out:
            self.figures["written"] = sum(file.stat().st_size for file in files(out))

    def warm_up(self):
        first = self.run()
        self.figures["first"] = first.seconds
        if self.name == "floor":
            self.figures["variant"] = first.result
        elif len(self.engine.variants) > 1:
            trials = self.figures["trials"] = {}
            for variant in self.engine.variants:
                self.arguments = [variant]
                trials[variant] = self.run().seconds
            self.figures["variant"] = min(trials, key=trials.get)
            self.arguments = [self.figures["variant"]]
            self.worker.call(trim)  # the other variants' memory is no part of its peak

    def time(self, expected):
        """Every returned result is checked, and the first saved one of those that are timed."""
        run = self.run(None if self.task.out and self.figures["times"] else expected)
        self.figures["times"].append(run.seconds)
        self.figures["seconds"] = statistics.median(self.figures["times"])
        self.figures["cpu_seconds"] = run.cpu_seconds
        self.figures["peak"] = max(self.figures["peak"], run.peak)

    def weigh(self):
        run = self.run(how=weighed)
        returned = 0 if self.task.out else np.asarray(run.result).nbytes
        self.figures["used"], self.figures["budget"] = max(0, run.rise - returned), self.task.budget
        self.figures["temp_bytes"] = self.worker.call(self.engine.temp_bytes, self.task)


def measure(name, inputs, outputs, options):
    """The figures of each engine."""
    case = CASES[name]
    values = [inputs.values(source.values) for source in case.inputs]
    expected = np.asarray(case.own_way.get("numpy", case.job)(np, *values))
    names = ["ooc", *["floor"] * case.has_floor, *([] if options.against else case.peers.split())]
    os.environ["OOC_CACHE_DIR"] = f"{outputs}/compiled-{name}"
    with contextlib.ExitStack() as stack:
        runners = [
            Runner(engine, case, inputs, outputs, options, stack.enter_context(Worker()))
            for engine in names
        ]
        if case.has_floor:
            runners[1].function = run_floor
            runners[1].arguments = floor_arguments(case, values, expected)
        for runner in runners:
            runner.worker.call(os.sync)  # so the inputs are clean, and every process has started
        for runner in runners:
            with runner.noting_failure():
                runner.warm_up()
        for repeat in range(options.repeats * (1 if case.has_floor else 5)):  # those are brief
            racing = [runner for runner in runners if "failure" not in runner.figures]
            peers = [runner for runner in racing if runner.name in case.peers.split()]
            if repeat and peers:
                slowest = OUT_OF_THE_RACE * min(peer.figures["seconds"] for peer in peers)
                racing = [r for r in racing if r not in peers or r.figures["seconds"] < slowest]
            for runner in racing:
                with runner.noting_failure():
                    runner.time(expected)
        if "failure" not in runners[0].figures:
            with runners[0].noting_failure():
                runners[0].weigh()
    return {runner.name: runner.figures for runner in runners}


def command(name, inputs, outputs):
    """`ooc eval` of the anomaly, as a user types it: seconds, temporary space and the outcome."""
    source = COMMANDS[name]
    path = inputs.path(*source)
    out = f"{outputs}/command{'.bcolz' if path.endswith('.bcolz') else '.zarr'}"
    operand = f"a={path}::{MEMBER}" if path.endswith(".nc") else f"a={path}"
    words = ["a - mean(a, axis=0)", operand, "-o", out]
    words += ["--decode"] * (source.layout.format == "packed")
    ooc = functools.partial(subprocess.run, capture_output=True, text=True, check=True)
    try:
        plan = ooc([sys.executable, "-m", "ooc", "explain", *words]).stdout
        space, start = re.search(r"temporary space ([^;]+);", plan)[1], time.perf_counter()
        ooc([sys.executable, "-m", "ooc", "eval", *words])
        seconds = time.perf_counter() - start
        check(opened(out), exact_anomaly(np, inputs.values(source.values)), (1e-4, 5e-3))
    except (subprocess.CalledProcessError, Failure) as error:
        return "", "", getattr(error, "stderr", str(error)).strip()
    finally:
        remove(out)
    return f"{seconds:.2f}", space, "ok" if float(space.split()[0]) == 0 else "STAGES"


def parse():
    parser = command_line(__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--memory", type=float, default=2**30 / 1e6, help="ooc's budget, in MB")
    parser.add_argument("--limit", type=float, default=600, help="seconds for each run")
    parser.add_argument("--cold", action="store_true", help="ten times the size, and no page cache")
    parser.add_argument("--json", help="a file to save the figures in")
    parser.add_argument("--against", metavar="JSON", help="for tuning: take the peers from there")
    parser.add_argument("--show", metavar="JSON", help="run nothing, and report those figures")
    parser.add_argument("--chart", help="an image file to draw the figures in")
    options = parser.parse_args()
    options.scale *= 10 if options.cold else 1
    default = ["tiles-mean"] if options.cold else ["own-files", "further", "commands"]
    groups = SUITES | {"commands": COMMANDS}
    patterns = [name for word in options.names or default for name in groups.get(word, [word])]
    options.names = chosen([*CASES, *COMMANDS], patterns)
    return options


def run_cases(inputs, outputs, options):
    settings = {"scale": options.scale, "cold": options.cold, "threads": THREADS}
    results = {"settings": settings, "one_run": not options.against, "cases": {}}
    saved = json.loads(Path(options.against).read_text()) if options.against else results
    if saved["settings"] != settings:
        raise SystemExit(f"{options.against} has {saved['settings']}, and this run {settings}")
    for name in (name for name in options.names if name in CASES):
        start, figures = time.perf_counter(), measure(name, inputs, outputs, options)
        results["cases"][name] = saved["cases"].get(name, {}) | figures
        print(f"{name} took {time.perf_counter() - start:.0f} s", file=sys.stderr)
        if options.json:
            Path(options.json).write_text(json.dumps(results, indent=1))
    return results


def main():
    options = parse()
    with folders(options.dir) as (folder, outputs):
        inputs = Inputs(folder, options.scale)
        if options.show:
            results, options.names = json.loads(Path(options.show).read_text()), []
        else:
            results = run_cases(inputs, outputs, options)
        report.tables(results)
        if options.chart:
            report.chart(results, options.chart)
        if commands := [name for name in options.names if name in COMMANDS]:
            header('`ooc eval "a - mean(a, axis=0)"`', "s", "temporary space", "outcome")
        for name in commands:
            row(name.removeprefix("command-"), *command(name, inputs, outputs))


if __name__ == "__main__":
    main()
