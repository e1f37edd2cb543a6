"""`evaluate`, the one entry point, and `explain`, which shows what it would do."""

from __future__ import annotations

import os
from typing import Any

from ooc.api.faces import face
from ooc.display.report import Plan
from ooc.graph.node import postorder
from ooc.jobs import evaluation
from ooc.jobs.evaluation import Result
from ooc.meaning.described import by_column, stored
from ooc.meaning.saving import prepared
from ooc.meaning.widening import widened
from ooc.meaning.wrapping import asarray
from ooc.options import resolve, warn_of_writing
from ooc.storage.protocols import WriteOptions


def _results(arrays: tuple[Any, ...], storage: Any, write: WriteOptions) -> list[Result]:
    items = arrays[0] if len(arrays) == 1 and isinstance(arrays[0], list) else arrays
    paths = list(storage) if isinstance(storage, list | tuple) else [storage]
    paths = [None] * len(items) if storage is None else paths
    if len(paths) != len(items):
        raise ValueError(f"storage must give one path or None for each of the {len(items)} results")
    named = [os.path.realpath(path) for path in paths if path is not None]
    if len(set(named)) < len(named):
        raise ValueError("two results cannot be stored at one path")
    results = []
    for item, path in zip(items, paths):
        value, own = prepared(asarray(item), path, write)
        columns = {name: column._node for name, column in by_column(value).items()}
        results.append(widened(value, path, own) or Result(columns, path, own))
    return results


def evaluate(*arrays: Any, storage: Any = None, **options: Any) -> Any:
    """Compute Arrays and Tables together, sharing passes over their inputs.

    `storage` gives a path, or None, for each. A stored result comes back as an Array or Table on
    the new store, and any other as NumPy's. The options are listed in docs/api.md.
    """
    settings = resolve(options)
    results = _results(arrays, storage, settings.write)
    for name in set(settings.write.column_attrs or ()).difference(*(r.columns for r in results)):
        raise ValueError(f"column_attrs names {name!r}, which is not a column")
    if all(result.path is None for result in results):
        warn_of_writing(options)
    values = [
        value if result.path is None else face(stored(value))
        for result, value in zip(results, evaluation.evaluate(results, settings))
    ]
    if len(arrays) != 1:
        return tuple(values)
    return values if isinstance(arrays[0], list) else values[0]


def explain(*arrays: Any, storage: Any = None, **options: Any) -> Plan:
    """The plan for `evaluate` with the same arguments. Nothing is computed or written.

    A result without a path is planned as if it were saved to Zarr.
    """
    settings = resolve(options)
    results = _results(arrays, storage, settings.write)
    nodes = postorder([node for result in results for node in result.columns.values()])
    assumed = any(n.op.defers and (None in n.shape or getattr(n.op, "needs", 1)) for n in nodes)
    return Plan(evaluation.passes(results, settings), settings.memory, assumed)
