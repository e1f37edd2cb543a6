"""`evaluate`, the one entry point, and `explain`, which shows what it would do."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

import numpy as np

import ooc
from ooc.errors import MemoryBudgetError
from ooc.graph.kinds import Input
from ooc.graph.node import Node
from ooc.jobs.session import Session
from ooc.meaning.saving import prepared
from ooc.options import format_size, resolve
from ooc.planning.passes import Request
from ooc.runtime.readers import Slot
from ooc.storage import system
from ooc.storage.formats import create_output
from ooc.storage.protocols import Output, Source
from ooc.storage.staging import StagedOutput

if TYPE_CHECKING:
    from ooc.planning.report import Plan

Columns = dict[Any, Node]  # of a Table, or {None: node} for an Array


def _operands(arrays: tuple[Any, ...], storage: Any) -> tuple[list[Any], list[Any]]:
    """The Arrays and Tables, and a path or None for each."""
    items = arrays[0] if len(arrays) == 1 and isinstance(arrays[0], list) else arrays
    paths = list(storage) if isinstance(storage, list | tuple) else [storage]
    paths = [None] * len(items) if storage is None else paths
    if len(paths) != len(items):
        raise ValueError(f"storage must give one path or None for each of the {len(items)} results")
    named = [os.path.realpath(path) for path in paths if path is not None]
    if len(set(named)) < len(named):
        raise ValueError("two results cannot be stored at one path")
    return [item if isinstance(item, ooc.Table) else ooc.asarray(item) for item in items], paths


def _columns(value: Any) -> Columns:
    if isinstance(value, ooc.Table):
        return {name: value[name]._node for name in value.names}
    return {None: value._node}


def _stored_columns(columns: Columns) -> dict[Any, Source]:
    data = {name: node.op.data for name, node in columns.items() if isinstance(node.op, Input)}
    return {name: source for name, source in data.items() if isinstance(source, Source)}


def _resolved(session: Session, results: list[Columns]) -> list[Columns]:
    nodes = iter(session.resolve([node for columns in results for node in columns.values()]))
    results = [{name: next(nodes) for name in columns} for columns in results]
    for columns in results:
        if not session.dry and len({node.rows for node in columns.values()}) > 1:
            lengths = ", ".join(f"{name} {node.rows}" for name, node in columns.items())
            raise ValueError(f"the columns turned out to differ in length: {lengths}")
    return results


def evaluate(*arrays: Any, storage: Any = None, **options: Any) -> Any:
    """Compute Arrays and Tables together, sharing passes over their inputs.

    `storage` gives a path, or None, for each. A stored result comes back as an Array or Table on
    the new store, and any other as NumPy's. The options are listed in docs/api.md.
    """
    settings = resolve(options)
    operands, paths = _operands(arrays, storage)
    saves = [prepared(value, path, settings.write) for value, path in zip(operands, paths)]
    results = [_columns(value) for value, _ in saves]
    for name in set(settings.write.column_attrs or ()).difference(*results):
        raise ValueError(f"column_attrs names {name!r}, which is not a column")
    with Session(settings) as session:
        outputs: list[Output | None] = []
        for (operand, write), path in zip(saves, paths):
            output = None
            if path is not None:
                output = create_output(path, write)
                session.callback(output.close)
            outputs.append(output)
            if isinstance(output, StagedOutput):
                output.originals = _stored_columns(_columns(operand))
        if stores := [output for output in outputs if output]:
            session.temp_dir = settings.temp_dir or str(stores[0].work_dir)
            session.output_folders = [
                str(s.work_dir) for s in stores if isinstance(s, StagedOutput)
            ]
            if settings.write.resume:
                from ooc.jobs.resuming import identity_of, pick_up

                pick_up(session, stores, identity_of(results, paths, settings))
        results = _resolved(session, results)
        _check_fits_in_memory([columns for columns, to in zip(results, outputs) if not to])
        targets: list[dict[Any, Any]] = [
            {
                name: to.add(name, n.shape, n.dtype, session.grid(n)) if to else Slot(n)
                for name, n in columns.items()
            }
            for columns, to in zip(results, outputs)
        ]
        session.run([Request(c[name], t[name]) for c, t in zip(results, targets) for name in c])
        values = [
            ooc.api.opening.from_store(output.publish())
            if output
            else _value(slots, bool(session.checkpoints))
            for output, slots in zip(outputs, targets)
        ]
    if len(arrays) != 1:
        return tuple(values)
    return values if isinstance(arrays[0], list) else values[0]


def _check_fits_in_memory(results: list[Columns]) -> None:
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


def explain(*arrays: Any, storage: Any = None, **options: Any) -> Plan:
    """The plan for `evaluate` with the same arguments. Nothing is computed or written.

    A result without a path is planned as if it were saved to Zarr.
    """
    from ooc.planning.report import Plan
    from ooc.storage.zarr.sink import assumed_sink

    settings = resolve(options)
    operands, paths = _operands(arrays, storage)
    saves = [prepared(value, path, settings.write) for value, path in zip(operands, paths)]
    results = [_columns(value) for value, _ in saves]
    deferred = any(node.deferred for columns in results for node in columns.values())
    with Session(settings, dry=True) as session:
        requests = []
        for columns, path, (_, write) in zip(_resolved(session, results), paths, saves):
            output = None if path is None else create_output(path, write, dry=True)
            if output:
                session.callback(output.close)
            for name, n in columns.items():
                if output:
                    sink = output.add(name, n.shape, n.dtype, session.grid(n))
                else:
                    sink = assumed_sink(n.shape, n.dtype.itemsize, write, session.grid(n))
                requests.append(Request(n, sink if n.shape else Slot(n)))
        session.run(requests)
    return Plan(session.stages, settings.memory, deferred)
