"""Users' own code: compiled kernels, and Python functions of blocks of rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ooc.algorithms.calling import call_on_blocks
from ooc.algorithms.once import once
from ooc.algorithms.scans import Scan
from ooc.errors import KernelError
from ooc.functions.deferring import defers
from ooc.functions.elementwise import astype
from ooc.functions.indexing import index
from ooc.functions.manipulation import as_shape, broadcast_to
from ooc.functions.operands import as_node
from ooc.functions.overlap import over_tiles
from ooc.graph.node import Node, make
from ooc.graph.rowwise import RowKernel, ScalarKernel, block, broadcast_shapes, cast, native
from ooc.kernels.casts import is_fusible
from ooc.kernels.jit import ArgumentType, compile_function, warn_of_wrapping
from ooc.kernels.purity import is_pure
from ooc.kernels.snapshot import Snapshot

__all__ = ["map_chunks", "map_overlap", "scan"]

Cores = list[list[str]]  # the names of the trailing axes of each input, then of the result


def _for_numba(node: Node) -> Node:
    if not is_fusible(node.dtype):
        raise TypeError(f"a kernel cannot take dtype {node.dtype}")
    return cast(node, np.dtype(np.float32)) if node.dtype.char == "e" else native(node)


def _compiled(code: Snapshot, *arguments: ArgumentType) -> np.dtype | None:
    jitted = compile_function(code, arguments)
    warn_of_wrapping(code, jitted)
    return jitted.result


def _returned_type(
    code: Snapshot, dtypes: Sequence[np.dtype], ndims: Sequence[int] = ()
) -> np.dtype:
    """Compiles the function, so that its mistakes show when the expression is built."""
    result = _compiled(code, *map(ArgumentType, dtypes, ndims or [0] * len(dtypes)))
    if result is None:
        raise KernelError(f"{code.location()} returns nothing")
    return result


@defers
def call_kernel(code: Snapshot, cores: Cores, dtype: Any, *inputs: Any) -> Node:
    nodes = [as_node(x) for x in inputs]
    lengths: dict[str, int] = {name: int(name) for core in cores for name in core if name.isdigit()}
    for node, core in zip(nodes, cores):
        named = zip(core, node.shape[node.ndim - len(core) :])
        if node.ndim < len(core) or any(lengths.setdefault(name, n) != n for name, n in named):
            shapes = ", ".join(str(node.shape) for node in nodes)
            raise ValueError(f"shapes {shapes} do not match the signature of {code.name}")
    if unknown := set(cores[-1]) - set(lengths):
        raise ValueError(f"no input of {code.name} gives the length of axis {unknown.pop()}")
    loops = broadcast_shapes(*(n.shape[: n.ndim - len(core)] for n, core in zip(nodes, cores)))
    ndims = tuple(map(len, cores))
    if not loops and any(ndims):  # the whole of each input is then one row
        return index(call_kernel(code, cores, dtype, index(nodes[0], None), *inputs[1:]), 0)
    if ndims[-1] and dtype is None:
        dtype = np.result_type(
            *(x if type(x) in (int, float) else n.dtype for x, n in zip(inputs, nodes))
        )
        if dtype.kind in "biu":
            raise TypeError(
                f"give {code.name} a dtype=: with integer inputs its result could be cut short"
            )
    nodes = [_for_numba(node) for node in nodes]
    dtypes = [node.dtype for node in nodes]
    if ndims[-1]:
        result = np.dtype(np.float32) if dtype.char == "e" else dtype.newbyteorder("=")
        out = ArgumentType(result, ndims[-1], writable=True)
        if _compiled(code, *map(ArgumentType, dtypes, ndims), out):
            raise KernelError(f"{code.location()} must write its result into its last argument")
    else:
        result = _returned_type(code, dtypes, ndims[:-1])
    op = RowKernel(code, ndims) if any(ndims) else ScalarKernel(code)
    node = make(op, tuple(nodes), loops + tuple(lengths[name] for name in cores[-1]), result)
    node = node if code.pure else once(node)
    return node if dtype is None else cast(node, dtype)


def _as_python(step: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """numba calls `max` or `np.maximum`, but does not compile them on their own."""
    return (
        step if hasattr(step, "__code__") or hasattr(step, "py_func") else lambda a, b: step(a, b)
    )


@defers
def scan(step: Callable[[Any, Any], Any], x: Any, /, init: Any = 0.0) -> Node:
    """Every state of `state = step(state, x)` along axis 0. `init` is a scalar or a row.

    `step` is a scalar kernel or a plain function. The state's dtype is the one that it returns.
    """
    code, node, first = (
        Snapshot(_as_python(step)),
        _for_numba(as_node(x)),
        _for_numba(as_node(init)),
    )
    if not node.ndim:
        raise ValueError("scan needs an array with at least one axis")
    dtype = getattr(step, "dtype", None)
    if dtype is None:
        dtype = first.dtype
        if type(init) in (int, float, complex) and node.dtype.kind in "biufc":
            dtype = np.result_type(node.dtype, init)
        dtype = np.result_type(dtype, _returned_type(code, [dtype, node.dtype]))
    if dtype == np.float16:
        raise KernelError(f"{code.location()} cannot carry a float16")
    _returned_type(code, [dtype, node.dtype])
    start = broadcast_to(astype(first, dtype), node.shape[1:])
    states = make(Scan(code), (node, start), node.shape, dtype)
    return states if code.pure else once(states)


def _mapped_like(
    arrays: Sequence[Any], dtype: Any, row_shape: Any
) -> tuple[list[Node], Any, np.dtype]:
    nodes = [as_node(x) for x in arrays]
    if not nodes or len({node.shape[:1] for node in nodes}) > 1 or not nodes[0].ndim:
        raise ValueError("give one or more arrays, all with the same number of rows")
    row_shape = nodes[0].shape[1:] if row_shape is None else as_shape(row_shape)
    return nodes, (nodes[0].rows, *row_shape), nodes[0].dtype if dtype is None else np.dtype(dtype)


class _Unrepeatable:
    """One call of a function that may not give the same values again. It equals no other."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.__name__ = function, getattr(function, "__name__", "the function")

    def __call__(self, *blocks: np.ndarray) -> Any:
        return self.function(*blocks)


def _one_call(function: Callable[..., Any]) -> Callable[..., Any]:
    return function if is_pure(function) else _Unrepeatable(function)


def _result(function: Callable[..., Any], node: Node) -> Node:
    return once(node) if isinstance(function, _Unrepeatable) else node


def map_chunks(
    function: Callable[..., Any], /, *arrays: Any, dtype: Any = None, row_shape: Any = None
) -> Node:
    """Apply a NumPy function to blocks of rows, in several threads. It keeps the row count."""
    return _map_chunks(_one_call(function), arrays, dtype, row_shape)


@defers
def _map_chunks(function: Callable[..., Any], arrays: Any, dtype: Any, row_shape: Any) -> Node:
    nodes, shape, dtype = _mapped_like(arrays, dtype, row_shape)
    parameters = function, shape[1:], dtype
    node = block(call_on_blocks, nodes, shape, dtype, *parameters, copies=len(nodes) + 1)
    return _result(function, node)


def map_overlap(
    function: Callable[..., Any], /, *arrays: Any, depth: Any, boundary: str = "reflect",
    dtype: Any = None, row_shape: Any = None, **options: Any,
) -> Node:  # fmt: skip
    """As `map_chunks`, with `depth` more rows on both sides of each block, trimmed afterwards.

    `depth` may also be a number for each axis, or a dict by axis. The function is then given tiles,
    which are whole along the axes that the dict does not name. The array's own ends are extended
    by `numpy.pad` with mode `boundary` and `options`.
    """
    return _map_overlap(_one_call(function), arrays, dtype, row_shape, depth, boundary, options)


@defers
def _map_overlap(
    function: Callable[..., Any], arrays: Any, dtype: Any, row_shape: Any, depth: Any,
    boundary: str, options: dict[str, Any],
) -> Node:  # fmt: skip
    nodes, shape, dtype = _mapped_like(arrays, dtype, row_shape)
    return _result(function, over_tiles(function, nodes, shape, dtype, depth, boundary, options))
