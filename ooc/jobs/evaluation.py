"""Evaluates nodes together, into memory or into stores."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from ooc.algorithms.text import as_codes
from ooc.errors import MemoryBudgetError
from ooc.graph.kinds import leaf, source_in
from ooc.graph.node import Node
from ooc.jobs.resuming import identity_of, pick_up
from ooc.jobs.session import Session
from ooc.options import Options, format_size, resolve
from ooc.planning.passes import Request
from ooc.runtime.planned import PlannedPass
from ooc.runtime.readers import Slot
from ooc.storage import system
from ooc.storage.formats import create_output
from ooc.storage.protocols import Output, Sink, WriteOptions
from ooc.storage.staging import StagedOutput

Nodes = dict[Any, Node]  # a table's columns by name, or an array under None


class Premise(Protocol):
    def check(self) -> None:
        """Raise if it no longer holds."""


class Result(NamedTuple):
    columns: Nodes
    path: Any  # None for memory
    write: WriteOptions
    extends: Sequence[Premise] = ()  # what was found at `path`, and must be there still


def _resolved(session: Session, wanted: list[Result]) -> list[Nodes]:
    nodes = iter(session.resolve([node for result in wanted for node in result.columns.values()]))
    results = [{name: next(nodes) for name in result.columns} for result in wanted]
    for columns, result in zip(results, wanted):
        is_table = result.write.groups is None
        if is_table and not session.dry and len({node.rows for node in columns.values()}) > 1:
            lengths = ", ".join(f"{name} {node.rows}" for name, node in columns.items())
            raise ValueError(f"the columns turned out to differ in length: {lengths}")
    return results


def evaluate(wanted: list[Result], settings: Options, described: int = 0) -> list[Any]:
    """For each result its new store, or its values as NumPy's.

    A caller that opened the inputs as part of the job says how many bytes are `described` so.
    """
    results = [result.columns for result in wanted]
    with Session(settings, described=described) as session:
        outputs: list[Output | None] = []
        for columns, path, write, extends in wanted:
            output = None
            if path is not None:
                output = create_output(path, write)
                session.callback(output.close)
            for source in extends:  # now that the lock keeps other writers out
                source.check()
            outputs.append(output)
            if isinstance(output, StagedOutput):
                output.originals = {k: s for k, n in columns.items() if (s := source_in(n))}
        if stores := [output for output in outputs if output]:
            session.temp_dir = settings.temp_dir or str(stores[0].work_dir)
            session.output_folders = [
                str(s.work_dir) for s in stores if isinstance(s, StagedOutput)
            ]
            if settings.write.resume:
                pick_up(session, stores, identity_of(results, [r.path for r in wanted], settings))
        results = _resolved(session, wanted)
        _check_fits_in_memory([columns for columns, to in zip(results, outputs) if not to])
        targets: list[dict[Any, Any]] = [
            {
                name: to.add(name, n.shape, n.dtype, session.grid(n)) if to else Slot(n)
                for name, n in columns.items()
            }
            for columns, to in zip(results, outputs)
        ]
        pairs = [(c[name], t[name]) for c, t in zip(results, targets) for name in c]
        requests = [request for pair in pairs for request in _requests(*pair, settings.memory)]
        for output in stores:
            output.expect(settings.memory)
        session.run(requests)
        _run_copies(session, stores)
        return [
            output.publish() if output else _value(slots, bool(session.checkpoints))
            for output, slots in zip(outputs, targets)
        ]


def _requests(node: Node, target: Sink | Slot, memory: int) -> list[Request]:
    """None, if the output copies the column by itself."""
    if isinstance(target, Sink) and not target.needs_rows:
        return []
    if isinstance(target, Sink) and target.takes_codes and (found := as_codes(node, memory)):
        target.expect_codes(found.words)
        return [Request(found.codes[0], target)]
    return [Request(node, target)]


def _run_copies(session: Session, outputs: list[Output]) -> None:
    for output in outputs:
        for source, sink in output.copies():
            session.run([Request(leaf(source), sink)])


def value_of(node: Node) -> Any:
    """A small value that is needed in order to build an expression."""
    return evaluate([Result({None: node}, None, WriteOptions())], resolve({}))[0]


def _check_fits_in_memory(results: list[Nodes]) -> None:
    nbytes = sum([n.nbytes * (1 + (name is not None)) for c in results for name, n in c.items()])
    if nbytes > 1 << 20 and nbytes > system.usable_memory():
        raise _TooLargeError(
            f"the result needs {format_size(nbytes)} and this process may use "
            f"{format_size(system.usable_memory())}: stream it to disk with save(path) instead"
        )


class _TooLargeError(MemoryBudgetError, MemoryError):
    """What NumPy would raise, too."""


def _value(slots: dict[Any, Slot], mapped: bool) -> Any:
    if None in slots:
        value = slots[None].value()
        return (value.copy() if mapped else value)[()] if mapped or not value.ndim else value
    fields = [(name, slot.dtype, slot.shape[1:]) for name, slot in slots.items()]
    records = np.empty(next(iter(slots.values())).shape[0] if slots else 0, fields)
    for name, slot in slots.items():
        records[name] = slot.array
    return records


def passes(wanted: list[Result], settings: Options) -> list[PlannedPass]:
    """What `evaluate` would run. A result without a path is planned as if it were saved to Zarr."""
    from ooc.storage.zarr.sink import assumed_sink  # other jobs start sooner without it

    with Session(settings, dry=True) as session:
        outputs: list[Output] = []
        requests, results = [], _resolved(session, wanted)
        for columns, (_, path, write, _) in zip(results, wanted):
            output = None if path is None else create_output(path, write, dry=True)
            if output:
                session.callback(output.close)
                outputs.append(output)
            for name, n in columns.items():
                if output:
                    sink = output.add(name, n.shape, n.dtype, session.grid(n))
                else:
                    sink = assumed_sink(n.shape, n.dtype.itemsize, write, session.grid(n))
                requests += _requests(n, sink if n.shape else Slot(n), settings.memory)
        session.run(requests)
        _run_copies(session, outputs)
    return session.passes
