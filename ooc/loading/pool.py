"""Workers that take tasks in the order given. Each is a thread, which may front for a process."""

from __future__ import annotations

import contextlib
import os
import queue
import subprocess
import threading
import time
from collections.abc import Sequence
from concurrent.futures import CancelledError, Future
from typing import Any, NamedTuple

import numpy as np

from ooc.loading.assembly import Assembler, Recipe, carved_bytes
from ooc.loading.fields import Columns, Fields
from ooc.runtime.worker import StoppedError

_GRACE_SECONDS = 1.0  # for processes to finish a sample and exit, before they are killed


class _Task(NamedTuple):
    future: Future
    round: int
    call: tuple[Any, ...]
    out: Columns | None = None
    after: Sequence[Future] = ()  # given earlier, and so already taken: waiting cannot deadlock


class Pool:
    """With no workers, a task runs as it is submitted."""

    def __init__(self) -> None:
        self.round = 0  # tasks of earlier rounds are not wanted
        self._queue: queue.SimpleQueue[_Task | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._busy: list[threading.Lock] = []
        self._remotes: list[Any] = []
        self._memory: Any = bytearray(1)
        self._shared: Any = None
        self._inline: Assembler | None = None
        self.pid = os.getpid()

    def start(self, recipe: Recipe, workers: int, processes: bool) -> None:
        """Returns when every worker has run `init`. The caller closes it, also if this fails."""
        size = carved_bytes(recipe.ring, recipe.ring_rows)
        if processes and workers:
            from ooc.loading.processes import Parcel, Remote, SharedMemory

            self._shared = SharedMemory()
            (ring,) = self._shared.allocate(size)
            self._memory, parcel = ring.map(), Parcel(recipe, self._shared)
            for _ in range(workers):
                self._remotes.append(Remote(parcel, ring))
        else:
            self._memory = np.zeros(size, np.uint8)
        if not workers:
            self._inline = Assembler(recipe, self._memory)
            self._inline.start(0)
        firsts = [_Task(Future(), self.round, ("start", number)) for number in range(workers)]
        for number, first in enumerate(firsts):
            worker = self._remotes[number] if self._remotes else Assembler(recipe, self._memory)
            self._busy.append(threading.Lock())
            thread = threading.Thread(
                None, self._work, "ooc-loader", (worker, self._busy[-1], first), daemon=True
            )
            thread.start()
            self._threads.append(thread)
        for first in firsts:
            first.future.result()

    def expect(self, fields: Fields, rows: int) -> None:
        """Make room for the batches that processes write."""
        if self._remotes:
            regions = self._shared.allocate(*[carved_bytes(fields, rows)] * len(self._remotes))
            for remote, region in zip(self._remotes, regions):
                remote.write_to(region)

    def submit(
        self, *call: Any, out: Columns | None = None, after: Sequence[Future] = ()
    ) -> Future:
        task = _Task(Future(), self.round, call, out, after)
        if self._inline:
            self._run(task, self._inline, Exception)
        else:
            self._queue.put(task)
        return task.future

    def _run(self, task: _Task, worker: Any, caught: type[BaseException]) -> None:
        try:
            for earlier in task.after:
                earlier.result()
            if task.round != self.round:
                raise StoppedError
            task.future.set_result(worker.call(*task.call, out=task.out))
        except (StoppedError, CancelledError):
            task.future.cancel()  # a traceback would keep the buffers alive
        except caught as error:
            task.future.set_exception(error)

    def _work(self, worker: Any, busy: threading.Lock, task: _Task | None) -> None:
        while task:
            with busy:
                self._run(task, worker, BaseException)
            del task  # or its batch could not be reused while this thread is idle
            task = self._queue.get()
        if self._remotes:
            worker.close()

    def stop(self) -> None:
        """Give up all tasks so far. Those that are running end after their current sample."""
        self.round += 1
        self._memory[0] = 1

    def restart(self) -> int:
        """Stop, wait until nothing touches the ring, and begin a new round."""
        self.stop()
        for busy in self._busy:
            with busy:
                pass
        self._memory[0] = 0
        return self.round

    def close(self) -> None:
        self.stop()
        for _ in self._threads:
            self._queue.put(None)
        deadline = time.monotonic() + _GRACE_SECONDS
        for remote in self._remotes:
            with contextlib.suppress(subprocess.TimeoutExpired):
                remote.process.wait(max(0, deadline - time.monotonic()))
            remote.process.kill()
            remote.process.wait()
        if threading.current_thread() not in self._threads:  # as when it collects garbage
            for thread in self._threads:
                thread.join()
        if self._shared:
            self._shared.file.close()
        self._memory, self._inline, self._remotes = bytearray(1), None, []
