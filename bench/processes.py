"""What every benchmark shares: a process for each job, its time and memory, and Markdown tables.

Memory is read from Linux's /proc.
"""

import argparse
import contextlib
import ctypes
import fnmatch
import gc
import multiprocessing
import os
import shutil
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

THREADS = len(os.sched_getaffinity(0))
# Or every new process would compile the libraries' modules again, as no installed one does.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


class Failure(Exception):
    """A job raised, died or ran out of time. The message begins with which."""


class Worker:
    """A new interpreter that calls the functions it is sent, until its block ends."""

    def __init__(self):
        self._pipe, theirs = multiprocessing.Pipe()
        self._process = multiprocessing.get_context("spawn").Process(target=_serve, args=[theirs])
        self._process.start()
        theirs.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._pipe.close()
        self._process.join(1)
        self._process.kill()
        self._process.join()

    def call(self, function, *arguments, limit=None):
        try:
            self._pipe.send_bytes(cloudpickle.dumps((function, arguments)))
            if not self._pipe.poll(limit):
                raise Failure(f"not done in {limit:g} s")
            value = self._pipe.recv()
        except (EOFError, ConnectionError):
            raise Failure("the process died") from None
        if isinstance(value, Failure):
            raise value
        return value


def _serve(pipe):
    warnings.simplefilter("ignore")
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            function, arguments = pipe.recv()
            try:
                value = function(*arguments)
            except Exception as error:
                value = Failure(f"{type(error).__name__}: {' '.join(str(error).split())[:200]}")
            pipe.send(value)
            del value


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak: int  # the most bytes that the process had resident
    rise: int  # how far that is above where it stood before
    result: Any


def _peak():
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024


def trim():
    """Hand freed memory back to the system."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)


def timed(job, *arguments):
    Path("/proc/self/clear_refs").write_text("5")
    before, cpu, start = _peak(), time.process_time(), time.perf_counter()
    result = job(*arguments)
    seconds, cpu, peak = time.perf_counter() - start, time.process_time() - cpu, _peak()
    return Run(seconds, cpu, peak, peak - before, result)


def weighed(job, *arguments):
    """Trimming first makes `rise` true, and the job a little slower."""
    trim()
    return timed(job, *arguments)


def remove(path):
    if os.path.isdir(path):
        shutil.rmtree(path)
    elif os.path.exists(path):
        os.remove(path)


def files(path):
    path = Path(path)
    return [path] if path.is_file() else [file for file in path.rglob("*") if file.is_file()]


def cached(path, write):
    """`path`, which `write(path)` makes unless an earlier run did."""
    path = Path(path)
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=path.parent) as unfinished:
            write(f"{unfinished}/{path.name}")
            os.rename(f"{unfinished}/{path.name}", path)
    return str(path)


def command_line(description):
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", help="cases, or patterns such as 'tiles*'; else all")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the size of the inputs")
    parser.add_argument("--dir", help="a folder that keeps the inputs between runs")
    return parser


def chosen(names, patterns):
    for pattern in patterns:
        if not fnmatch.filter(names, pattern):
            raise SystemExit(f"no case matches {pattern!r}: there are {', '.join(names)}")
    return [n for n in names if not patterns or any(fnmatch.fnmatch(n, p) for p in patterns)]


@contextlib.contextmanager
def folders(kept):
    """One for inputs, and in it one for outputs. Both go afterwards, unless the first is `kept`."""
    if kept:
        os.makedirs(kept, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="run-", dir=kept) as outputs:
        yield Path(kept or outputs).resolve(), Path(outputs).resolve()


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells):
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def megabytes(nbytes):
    return f"{nbytes / 1e6:.0f}"
