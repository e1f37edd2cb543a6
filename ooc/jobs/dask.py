"""A node as a dask array."""

from __future__ import annotations

import threading
import uuid
from typing import Any

import numpy as np

from ooc.errors import require
from ooc.graph.node import Limits, Node
from ooc.jobs.session import Session
from ooc.options import Options, resolve, warn_of_writing
from ooc.planning.passes import Request, Values
from ooc.runtime.readers import Reader, Slot, spans
from ooc.runtime.worker import Crew, Worker
from ooc.storage.system import recycling_memory

_BLOCK_BYTES = 32 << 20  # dask is slow with much smaller blocks


def to_dask(node: Node, options: dict[str, Any]) -> Any:
    """One task runs the passes that all rows depend on, and each of the others reads one block."""
    if options.get("executor") is not None:
        raise TypeError("to_dask takes no executor: dask's scheduler runs its tasks")
    warn_of_writing({**options, "chunklen": None})
    da = require("dask.array", "dask")
    settings = resolve({"progress": False, **options, "executor": None})
    blocks = _Blocks(node, settings, {})
    if None in node.shape:  # dask can do little with unknown lengths
        (blocks.node,) = blocks.resolve([blocks.node])
    node, name = blocks.node, f"ooc-{uuid.uuid4().hex}"
    size = settings.write.chunklen
    size = Limits(_BLOCK_BYTES, 0).step(node) if size is None else size
    if size < 1:
        raise ValueError(f"chunklen must be at least 1, not {size}")
    bounds = list(spans(0, node.rows, size)) or [(0, 0)]
    graph: dict[Any, Any] = {f"prepare-{name}": (_Blocks.prepared, blocks)}
    for at, rows in enumerate(bounds):
        place = (at, *[0] * node.ndim)[: node.ndim]
        graph[name, *place] = (_Blocks.read, f"prepare-{name}", *rows)
    chunks = (tuple(stop - start for start, stop in bounds), *((n,) for n in node.shape[1:]))
    return da.Array(graph, name, chunks[: node.ndim], meta=np.empty((0,) * node.ndim, node.dtype))


class _Blocks(Session):
    """A copy takes along the values in memory, such as means, and stages others for itself.

    So no process depends on another's temporary files, which go when their owner is collected.
    """

    def __init__(self, node: Node, options: Options, held: Values) -> None:
        super().__init__(options)
        self.node, self._planner.held = node, held
        self._lock = threading.Lock()
        self._ready: Reader | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        held = {
            node: value for node, value in self._planner.held.items() if isinstance(value, Slot)
        }
        return _Blocks, (self.node, self.options, held)

    def prepared(self) -> _Blocks:
        """A copy, since the graph that holds this one should not keep what it computes."""
        copy = _Blocks(*self.__reduce__()[1])
        copy._reader()
        return copy

    def _reader(self) -> Reader:
        with self._lock:
            if self._ready is None:
                (self.node,) = self.resolve([self.node])
                (self._ready,) = self.run([Request(self.node, None)]).readers
            return self._ready

    def read(self, start: int, stop: int) -> np.ndarray:
        reader = self._reader()
        step = Limits(self.options.chunk_bytes, 0).step(self.node)
        worker = Worker(Crew(), reader.memory(step))
        out = np.empty((stop - start, *reader.shape[1:]), reader.dtype)
        with np.errstate(all="ignore"), recycling_memory():
            for first, end in spans(start, stop, step):
                worker.next_step()
                out[first - start : end - start] = reader.read(first, end, worker)
        return out if self.node.ndim else out.reshape(())
