"""Calls of users' kernels. Each compiles at once, so that its mistakes show where it is called."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ooc.algorithms.once import once
from ooc.errors import KernelError
from ooc.functions.deferring import defers
from ooc.functions.operands import as_node
from ooc.functions.signatures import Cores, Looping, looping, records
from ooc.graph.node import Node, make
from ooc.graph.rowwise import KernelResult, RowKernel, ScalarKernel, cast, native
from ooc.kernels.casts import is_fusible
from ooc.kernels.jit import ArgumentType, compile_function, warn_of_wrapping
from ooc.kernels.memory import field_types
from ooc.kernels.snapshot import Snapshot


def _numba_type(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.float32) if dtype.char == "e" else dtype.newbyteorder("=")


def for_numba(node: Node) -> Node:
    if not is_fusible(node.dtype):
        raise TypeError(f"a kernel cannot take dtype {node.dtype}")
    return cast(node, np.dtype(np.float32)) if node.dtype.char == "e" else native(node)


def _compiled(code: Snapshot, *arguments: ArgumentType) -> np.dtype | None:
    jitted = compile_function(code, arguments)
    warn_of_wrapping(code, jitted)
    return jitted.result


def returned_type(code: Snapshot, dtypes: Sequence[np.dtype]) -> np.dtype:
    """Of a function of scalars. A record stands for a tuple."""
    if (result := _compiled(code, *map(ArgumentType, dtypes))) is None:
        raise KernelError(f"{code.location()} returns nothing")
    return result


def _for_each(code: Snapshot, dtype: Any, count: int) -> list[Any]:
    if not isinstance(dtype, tuple):
        return [dtype] * count
    if len(dtype) != count:
        raise ValueError(f"{code.name} has {count} results, but {len(dtype)} dtypes")
    return list(dtype)


def _common_type(code: Snapshot, inputs: Sequence[Any]) -> np.dtype:
    dtype = np.result_type(*(x if type(x) in (int, float) else as_node(x).dtype for x in inputs))
    if dtype.kind in "biu":
        raise TypeError(
            f"give {code.name} a dtype=: with integer inputs its result could be cut short"
        )
    return dtype


def _of_scalars(code: Snapshot, loop: Looping) -> Node | list[Node]:
    result = returned_type(code, [x.dtype for x in loop.inputs])
    if loop.results and len(loop.results) != len(field_types(result)):
        raise KernelError(f"{code.location()} must return {len(loop.results)} numbers")
    node = make(ScalarKernel(code), tuple(loop.inputs), loop.shape, result)
    node = node if code.pure else once(node)
    return [
        make(KernelResult(n), (node,), loop.shape, result[n]) for n in result.names or ()
    ] or node


def _of_rows(code: Snapshot, loop: Looping, wanted: Sequence[Any]) -> list[Node]:
    """Arrays are written into the last arguments, and scalars are returned."""
    arguments = list(map(ArgumentType, [x.dtype for x in loop.inputs], loop.ndims))
    outs = [
        ArgumentType(_numba_type(dtype), len(shape), writable=True)
        for dtype, shape in zip(wanted, loop.results)
        if shape
    ]
    result, count = _compiled(code, *arguments, *outs), loop.results.count(())
    returned = [] if result is None else field_types(result)
    if returned and not count:
        raise KernelError(f"{code.location()} must write its result into its last argument")
    if len(returned) != count:
        raise KernelError(f"{code.location()} returns {len(returned) or 'nothing'}, not {count}")
    dtypes = [outs.pop(0).dtype if shape else returned.pop(0) for shape in loop.results]
    core, dtype = (loop.results[0], dtypes[0])
    if len(dtypes) > 1:
        core, dtype = (), records(dtypes, loop.results)
    op = RowKernel((*loop.ndims, len(core)), code)
    node = make(op, tuple(loop.inputs), loop.shape + core, dtype)
    return loop.unpacked(node if code.pure else once(node))


@defers
def call_kernel(code: Snapshot, cores: Cores, dtype: Any, *inputs: Any) -> Any:
    """A node, or a tuple of them. Without outputs in `cores`, it has as many as it returns."""
    loop = looping(code.name, cores, [for_numba(as_node(x)) for x in inputs])
    if any(loop.ndims) or any(loop.results):
        wanted = [
            _common_type(code, inputs) if given is None and shape else given
            for given, shape in zip(_for_each(code, dtype, len(loop.results)), loop.results)
        ]
        results = _of_rows(code, loop, wanted)
        is_tuple = len(results) > 1
    else:
        found = _of_scalars(code, loop)
        results, is_tuple = (found, True) if isinstance(found, list) else ([found], False)
        wanted = _for_each(code, dtype, len(results))
    results = [x if to is None else cast(x, to) for x, to in zip(results, wanted)]
    return tuple(results) if is_tuple else results[0]
