"""Passes on dask.distributed. Workers read and write shared storage, and send back only states."""

from __future__ import annotations

import collections
import os
import uuid
from typing import Any

import cloudpickle

from ooc.errors import Error
from ooc.graph.kinds import State
from ooc.runtime.accumulators import Written
from ooc.runtime.passes import Merge, Pass
from ooc.runtime.readers import Stored

_TASK_STEPS = 64  # enough work to hide a task's round trip


class Cluster:
    """Runs one pass. Create it before the pass's results have memory, which is not to be sent."""

    def __init__(self, client: Any, work: Pass) -> None:
        for accumulator in work.accumulators:
            if isinstance(accumulator, Written) and not accumulator.sink.shared:
                raise Error("a cluster cannot write this format: save to .bcolz or .zarr")
        self._client, self._work, self._key = client, work, f"ooc-{uuid.uuid4().hex}"
        # A task's result, unlike scattered data, is made again if its worker dies.
        pickled = cloudpickle.dumps(work)
        self._pass = client.submit(bytes, pickled, key=self._key)
        client.wait_for_workers(1)
        workers = client.nthreads()
        self._slots = max(1, sum(workers.values()))
        checks = [
            client.submit(_check, self._pass, workers=[w], allow_other_workers=True, pure=False)
            for w in workers
        ]
        client.gather(checks)

    def execute(self, runs: range, carries: list[State], merge: Merge, threads: int) -> list[State]:
        """As `Pass.execute`. Few tasks exist at a time, whatever the size of the array."""
        from distributed import wait

        work = self._work
        size = max(1, min(_TASK_STEPS * work.step // work.run_rows, len(runs) // (4 * self._slots)))
        window = 1 if carries else 2 * self._slots  # a carry passes from each task to the next
        pending: collections.deque[Any] = collections.deque()
        try:
            for at in range(0, len(runs), size):
                task = (self._pass, runs[at : at + size], carries)
                pending.append(self._client.submit(_execute, *task, key=f"{self._key}-{runs[at]}"))
                while len(pending) >= (window if at + size < len(runs) else 1):
                    results, carries = pending[0].result()
                    pending.popleft()
                    for states in results:
                        merge([[array.copy() for array in state] for state in states])
        finally:
            wait(pending)  # nothing may still be writing when the staged files are removed
        return [[array.copy() for array in carry] for carry in carries]


def _check(pickled: bytes) -> None:
    try:
        work = cloudpickle.loads(pickled)
        for reader, _ in (pair for top in work.program.readers for pair in top.walk()):
            if isinstance(reader, Stored):
                reader.source.check()
        for accumulator in work.accumulators:
            if isinstance(accumulator, Written):
                accumulator.sink.check()
    except (OSError, Error) as error:
        where = f"a worker on {os.uname().nodename}"
        raise Error(
            f"{where} cannot see this job's storage, which must be shared: {error}"
        ) from None


def _execute(pickled: bytes, runs: range, carries: list[State]) -> tuple[Any, ...]:
    work, results = cloudpickle.loads(pickled), list[list[State]]()
    carries = [[array.copy() for array in carry] for carry in carries]  # a task may be run again
    return results, work.execute(runs, carries, results.append, threads=1)
