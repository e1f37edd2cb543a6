"""Passes on dask.distributed. Workers read and write shared storage, and send back only states.

A task is some consecutive runs. States merge here, in row order, exactly as they do for threads.
"""

from __future__ import annotations

import asyncio
import collections
import contextlib
import copy
import os
import pickle
import sys
import threading
import time
import uuid
import weakref
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import cloudpickle

from ooc.errors import Error, require
from ooc.graph.kinds import State
from ooc.runtime.accumulators import Written
from ooc.runtime.passes import Merge, Pass
from ooc.storage.protocols import Sink, Source
from ooc.storage.system import recycling_memory

_TASK_STEPS = 256  # hides a task's round trip, and is little to lose with a worker
_QUEUED = 2  # tasks for each of a worker's threads, so that the next is there when one ends
_SMALL_PARCEL = 256 << 10  # bytes; sent with every task, which then waits for no other
_PATIENCE = 10  # seconds for tasks to end after a failure; later ones cannot reach a store


class Folder(NamedTuple):
    """One that the workers must see."""

    path: str
    advice: str = ""

    def check(self) -> None:
        if not os.path.isdir(self.path):
            raise Error(f"{self.path} is not there{self.advice}")


def check_shared(client: Any, stores: Iterable[Source | Sink | Folder]) -> None:
    """Raise unless every worker sees them all."""
    if not isinstance(client, require("distributed", "dask").Client):
        raise TypeError(f"executor must be a dask.distributed.Client, not {client!r}")
    unique = {id(store): store for store in stores}.values()
    if not all(store.shared for store in unique if isinstance(store, Sink)):
        raise Error("a cluster cannot write this format: save to .bcolz or .zarr")
    pickled = cloudpickle.dumps(
        [store for store in unique if type(store).check is not Source.check]
    )
    # A worker that dies meanwhile is no error; one that joins later checks for itself.
    for problem in client.run(_find_problem, pickled, on_error="ignore").values():
        if problem:
            raise Error(problem)


async def _find_problem(pickled: bytes) -> str | None:
    def check() -> None:
        with _seen_from_here():
            for store in cloudpickle.loads(pickled):
                store.check()

    try:
        await asyncio.to_thread(check)
    except Error as error:
        return str(error)
    return None


@contextlib.contextmanager
def _seen_from_here() -> Iterator[None]:
    try:
        yield
    except (OSError, Error) as error:
        problem = f"a worker on {os.uname().nodename} cannot see this job's storage"
        raise Error(f"{problem}, which must be shared: {error}") from None


class Cluster:
    """Runs one pass. Create it before the pass's results have memory, which is not to be sent."""

    def __init__(self, client: Any, work: Pass, memory: int) -> None:
        self._client, self._work, self._memory = client, work, memory
        self._key = f"ooc-{uuid.uuid4().hex}"
        self._parcel = _parcel(self._key, cloudpickle.dumps(work))
        self._kept: dict[str | None, Any] = {}
        self._upload = None  # a task's result, unlike scattered data, is made again if it is lost
        if sys.getsizeof(self._parcel) > _SMALL_PARCEL:
            self._upload = client.submit(copy.copy, self._parcel, key=f"pass-{self._key}")
        self._count_workers()

    def close(self) -> None:
        for future in filter(None, (self._upload, *self._kept.values())):
            future.release()

    def _submit(self, worker: str | None, *call: Any, key: str) -> Any:
        """Left to itself, the scheduler piles all tasks on the worker that has the parcel."""
        anywhere = worker is not None  # if that one has died
        return self._client.submit(*call, key=key, workers=worker, allow_other_workers=anywhere)

    def _kept_on(self, worker: str | None) -> Any:
        """The parcel as a result of its own. dask drops a mere replica when no task needs it."""
        if worker not in self._kept:
            key, parcel = f"copy-{self._key}-{len(self._kept)}", self._upload or self._parcel
            self._kept[worker] = self._submit(worker, copy.copy, parcel, key=key)
        return self._kept[worker]

    def _count_workers(self) -> None:
        self._workers: dict[str, int] = self._client.nthreads()
        self._counted = time.monotonic()
        self.threads = max(1, sum(self._workers.values()))

    def execute(self, runs: range, carries: list[State], merge: Merge, threads: int) -> list[State]:
        """As `Pass.execute`. Few tasks exist at a time, whatever the size of the array."""
        from distributed import as_completed, wait

        unmerged: collections.deque[Any] = collections.deque()
        running: dict[Any, str | None] = {}  # the worker that each was meant for
        arrived: dict[Any, bytes] = {}
        finished = as_completed(loop=self._client.loop, with_results=True, raise_errors=False)
        total = len(runs)
        try:
            while runs or unmerged:
                if time.monotonic() - self._counted > 1:  # workers come and go
                    self._count_workers()
                room = _QUEUED * self.threads
                window = 1 if carries else 2 * room  # a carry passes from each task to the next
                while runs and len(running) < room and len(unmerged) < window:
                    size, worker = self._task_size(total), self._idlest(running)
                    # The only task of an ordered pass may as well take all its worker's threads.
                    threads = self._workers.get(worker or "", 1) if carries else 1
                    parcel = self._kept_on(worker) if self._upload else self._parcel
                    call = (_execute, parcel, runs[:size], carries, threads)
                    task = self._submit(worker, *call, key=f"{self._key}-{runs.start}")
                    runs, running[task] = runs[size:], worker
                    unmerged.append(task)
                    finished.add(task)
                for worker in running.values() if runs else ():  # for the tasks to come
                    self._kept_on(worker)
                if unmerged[0] in running:
                    task, result = next(finished)
                    # `result()` raises the task's error, or waits for it to be done again.
                    arrived[task] = result if isinstance(result, bytes) else task.result()
                    del running[task]
                else:
                    results, carries = pickle.loads(arrived.pop(unmerged[0]))
                    unmerged.popleft().release()
                    for states in results:
                        merge(states)
        except BaseException:
            with contextlib.suppress(Exception):
                wait(list(running), _PATIENCE)
            raise
        finally:
            for task in unmerged:  # a traceback would otherwise keep them on the cluster
                task.release()
        return carries

    def _idlest(self, running: dict[Any, str | None]) -> str | None:
        busy = collections.Counter(running.values())
        return min(self._workers, key=lambda w: busy[w] / self._workers[w], default=None)

    def _task_size(self, total: int) -> int:
        """In runs. Each thread gets equally many tasks, and as few as will do: each costs 20 ms."""
        work, waiting = self._work, 2 * _QUEUED * self.threads
        sent_back = sum([each.returned_bytes(work.run_rows) for each in work.accumulators])
        affordable = self._memory // (waiting * max(1, sent_back))
        most = max(1, min(affordable, _TASK_STEPS * work.step // (work.run_rows * work.weight)))
        size = -(-total // (self.threads * -(-total // (self.threads * most))))
        return size + -size % min(work.runs_per_claim, work.band_runs)


class _Parcel:
    """A pickled pass. dask keeps one on each worker for as long as the pass runs."""

    def __init__(self, key: str, pickled: bytes) -> None:
        self._key, self._pickled, self._lock = key, pickled, threading.Lock()
        self._work: Pass | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _parcel, (self._key, self._pickled)

    def __sizeof__(self) -> int:
        return len(self._pickled)

    def open(self) -> Pass:
        with self._lock, _seen_from_here():
            work = self._work or cloudpickle.loads(self._pickled)
            for store in work.stores():
                # Sinks are checked for every task, so that one whose job is over stops here.
                if self._work is None or isinstance(store, Sink):
                    store.check()
            self._work = work
        return work


_parcels: weakref.WeakValueDictionary[str, _Parcel] = weakref.WeakValueDictionary()


def _parcel(key: str, pickled: bytes) -> _Parcel:
    """One for each process, however often it arrives."""
    return _parcels.setdefault(key, _Parcel(key, pickled))


def _execute(parcel: _Parcel, runs: range, carries: list[State], threads: int) -> bytes:
    """The states of each run and the carries after the last. dask would send each array apart."""
    work = parcel.open()
    results: list[list[State]] = []

    def collect(states: list[State]) -> None:
        for at, accumulator in enumerate(work.accumulators):
            if results and isinstance(accumulator, Written):  # completes chunks without a journey
                states[at], results[-1][at] = accumulator.merge(results[-1][at], states[at]), []
        results.append(states)

    with recycling_memory():
        # The task may run again, so its arguments must stay as they are.
        carries = work.execute(runs, copy.deepcopy(carries), collect, threads)
    return pickle.dumps((results, carries))
