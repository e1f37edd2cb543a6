"""What `chunk` asks for, and the chunks that a variable is saved in.

ooc chooses its own steps, so `chunk` only leaves a note in the expression. A save finds it there.
"""

from __future__ import annotations

import contextvars
import inspect
import math
import operator
from collections.abc import Mapping
from typing import Any

import xarray as xr

from ooc.api.array import Array
from ooc.graph.kinds import Deferred, deferred
from ooc.graph.node import Limits, Node
from ooc.interop.xarray.wrappers import holds_arrays
from ooc.jobs.session import Session
from ooc.options import resolve
from ooc.storage.chunks.grid import new_chunks

Asked = tuple[int | None, ...]  # a chunk's length along each axis, or None for ooc to choose

_LARGEST_CHOSEN = 16  # in `chunk_bytes`; beyond it, the sides that ooc chooses are shortened
_is_default = contextvars.ContextVar("whether ooc is the default chunk manager", default=False)


def by_ooc(original: Any, labelled: Any, /, *args: Any, **options: Any) -> Any:
    """For methods that chunk their other operands, with the default chunk manager."""
    token = _is_default.set(holds_arrays(labelled))
    try:
        return original(labelled, *args, **options)
    finally:
        _is_default.reset(token)


def chunk(original: Any, labelled: Any, /, *args: Any, **options: Any) -> Any:
    """xarray would turn to its default chunk manager, and wrap an Array inside dask."""
    if not (holds_arrays(labelled) or _is_default.get()):
        return original(labelled, *args, **options)
    call = inspect.signature(original).bind(labelled, *args, **options)
    manager = call.arguments["chunked_array_type"] = (
        call.arguments.get("chunked_array_type") or "ooc"
    )
    is_dask = manager == "dask" or type(manager).__name__ == "DaskManager"
    if is_dask and isinstance(labelled, xr.Variable) and holds_arrays(labelled):
        call.arguments["self"] = labelled.copy(data=labelled.data.to_dask())
    return original(*call.args, **call.kwargs)


def side(size: Any, length: int) -> int | None:
    """Of one axis, from any of dask's ways to give it. Uneven chunks take their longest."""
    if size is None or isinstance(size, str) or size == ():
        return None
    size = operator.index(max(size) if isinstance(size, tuple | list) else size)
    if size < -1 or (length and not size):
        raise ValueError(f"a chunk's length must be positive, or -1 for the whole axis, not {size}")
    return max(1, length if size == -1 else min(size, length))


def noted(array: Array, chunks: Any) -> Array:
    """`chunks` is one size for all axes, a size for each, or sizes by the axis's number."""
    if isinstance(chunks, Mapping):
        chunks = [chunks.get(axis) for axis in range(array.ndim)]
    elif not isinstance(chunks, tuple | list):
        chunks = [chunks] * array.ndim
    asked = tuple(side(size, length) for size, length in zip(chunks, array.shape, strict=True))
    if not any(asked):
        return array
    note = deferred(_without_note, [], [array._node], array.shape, array.dtype, asked)
    return Array(note)._meaning_as(array._meaning)


def _without_note(node: Node, limits: Limits, values: Any, asked: Asked) -> Node:
    return node.args[0]


def _asked(root: Node, axis: int) -> int | None:
    """The nearest note for this axis, below operations that do not mix it."""
    todo, seen = [(root, axis)], set()
    for node, axis in todo:
        if isinstance(node.op, Deferred) and node.op.function is _without_note:
            if size := node.op.parameters[0][axis]:
                return int(size)
            below = [(node.args[0], axis)]
        else:
            links = node.op.along(node, axis) if node.shape[axis] > 1 else None
            below = [(arg, link.axis) for arg, link in zip(node.args, links or ()) if link]
        todo += [place for place in below if place not in seen]
        seen.update(below)
    return None


def asked_of(array: Array) -> Asked:
    return tuple(_asked(array._node, axis) for axis in range(array.ndim))


def completed(variable: xr.Variable, asked: Asked) -> tuple[int, ...]:
    """The other sides are those of the variable's file, or else those that `save` would choose."""
    array, settings = variable.data, resolve({})
    with Session(settings, dry=True) as session:
        (node,) = session.resolve([array._node])
        chosen = new_chunks(node.shape, array.itemsize, settings.write, session.grid(node))
    stored = variable.encoding.get("preferred_chunks", {})
    sides = [
        side(size or stored.get(dim, default), length) or 1
        for size, dim, default, length in zip(asked, variable.dims, chosen, array.shape)
    ]
    free = [axis for axis, size in enumerate(asked) if size is None]
    while math.prod(sides) * array.itemsize > _LARGEST_CHOSEN * settings.chunk_bytes:
        longest = max(free, key=sides.__getitem__, default=None)
        if longest is None or sides[longest] == 1:
            break
        sides[longest] = -(-sides[longest] // 2)
    return tuple(sides)
