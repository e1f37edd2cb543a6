"""Users' own code: compiled kernels, and Python functions of blocks of rows."""

from __future__ import annotations

import functools
import inspect
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ooc.algorithms.once import once
from ooc.algorithms.overlap import call_on_blocks, overlapped
from ooc.api.array import Array
from ooc.api.opening import as_node
from ooc.errors import KernelError
from ooc.functions.deferring import defers
from ooc.functions.joining import pad
from ooc.functions.manipulation import as_shape
from ooc.graph.node import Node, make
from ooc.graph.rowwise import RowKernel, ScalarKernel, block, broadcast_shapes, cast, native
from ooc.kernels.casts import is_fusible
from ooc.kernels.jit import ArgumentType, compile_function, warn_of_wrapping
from ooc.kernels.purity import is_pure
from ooc.kernels.snapshot import Snapshot

__all__ = ["kernel", "map_chunks", "map_overlap"]

_CORE = r"\((?:\w+(?:,\w+)*)?\)"
Cores = list[list[str]]  # the names of the trailing axes of each input, then of the result


def for_numba(node: Node) -> Node:
    if not is_fusible(node.dtype):
        raise TypeError(f"a kernel cannot take dtype {node.dtype}")
    return cast(node, np.dtype(np.float32)) if node.dtype.char == "e" else native(node)


def _compiled(code: Snapshot, *arguments: ArgumentType) -> np.dtype | None:
    jitted = compile_function(code, arguments)
    warn_of_wrapping(code, jitted)
    return jitted.result


def returned_type(
    code: Snapshot, dtypes: Sequence[np.dtype], ndims: Sequence[int] = ()
) -> np.dtype:
    """Compiles the function, so that its mistakes show when the expression is built."""
    result = _compiled(code, *map(ArgumentType, dtypes, ndims or [0] * len(dtypes)))
    if result is None:
        raise KernelError(f"{code.location()} returns nothing")
    return result


class Kernel:
    """A function made by `@ooc.kernel`. Calling it on arrays gives a lazy Array."""

    def __init__(self, function: Callable[..., Any], signature: str | None, dtype: Any) -> None:
        functools.update_wrapper(self, function)
        self.py_func = getattr(function, "py_func", function)
        if not inspect.isfunction(self.py_func):
            raise TypeError(
                f"a kernel is made from a Python function: call {function!r} inside one"
            )
        self.dtype = None if dtype is None else np.dtype(dtype)
        parameters = list(inspect.signature(self.py_func).parameters.values())
        self._cores: Cores = [[] for _ in range(len(parameters) + 1)]
        if signature is not None:
            text = signature.replace(" ", "")
            if not re.fullmatch(rf"{_CORE}(,{_CORE})*->{_CORE}", text):
                raise ValueError(f'{signature!r} is not a signature such as "(n),(n)->()"')
            self._cores = [re.findall(r"\w+", core) for core in re.findall(_CORE, text)]
        if len(parameters) != len(self._cores) - (not self._cores[-1]):
            raise TypeError(
                f"{signature} does not match the arguments of {function.__name__}: "
                "an array result is written into a last argument, and a scalar is returned"
            )
        self._signature = inspect.Signature(parameters[: len(self._cores) - 1])

    def __call__(self, *args: Any, **kwargs: Any) -> Array:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return _call_kernel(
            Snapshot(self.py_func), self._cores, self.dtype, *bound.arguments.values()
        )


@defers
def _call_kernel(code: Snapshot, cores: Cores, dtype: Any, *inputs: Any) -> Array:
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
        return _call_kernel(code, cores, dtype, Array(nodes[0])[None], *inputs[1:])[0]
    if ndims[-1] and dtype is None:
        dtype = np.result_type(
            *(x if type(x) in (int, float) else n.dtype for x, n in zip(inputs, nodes))
        )
        if dtype.kind in "biu":
            raise TypeError(
                f"give {code.name} a dtype=: with integer inputs its result could be cut short"
            )
    nodes = [for_numba(node) for node in nodes]
    dtypes = [node.dtype for node in nodes]
    if ndims[-1]:
        result = np.dtype(np.float32) if dtype.char == "e" else dtype.newbyteorder("=")
        out = ArgumentType(result, ndims[-1], writable=True)
        if _compiled(code, *map(ArgumentType, dtypes, ndims), out):
            raise KernelError(f"{code.location()} must write its result into its last argument")
    else:
        result = returned_type(code, dtypes, ndims[:-1])
    op = RowKernel(code, ndims) if any(ndims) else ScalarKernel(code)
    node = make(op, tuple(nodes), loops + tuple(lengths[name] for name in cores[-1]), result)
    node = node if code.pure else once(node)
    return Array(node if dtype is None else cast(node, dtype))


def kernel(signature: Any = None, /, *, dtype: Any = None) -> Any:
    """Compile a function with numba, to fuse with the expression around it.

    Without a signature it maps scalars to a scalar. One such as "(n),(n)->()" hands it trailing
    axes whole; an array result is written into a last argument. See docs/kernels.md.
    """
    if callable(signature):
        return Kernel(signature, None, dtype)
    return lambda function: Kernel(function, signature, dtype)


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


def _result(function: Callable[..., Any], node: Node) -> Array:
    return Array(once(node) if isinstance(function, _Unrepeatable) else node)


def map_chunks(
    function: Callable[..., Any], /, *arrays: Any, dtype: Any = None, row_shape: Any = None
) -> Array:
    """Apply a NumPy function to blocks of rows, in several threads. It keeps the row count."""
    return _map_chunks(_one_call(function), arrays, dtype, row_shape)


@defers
def _map_chunks(function: Callable[..., Any], arrays: Any, dtype: Any, row_shape: Any) -> Array:
    nodes, shape, dtype = _mapped_like(arrays, dtype, row_shape)
    parameters = function, shape[1:], dtype
    node = block(call_on_blocks, nodes, shape, dtype, *parameters, copies=len(nodes) + 1)
    return _result(function, node)


def map_overlap(
    function: Callable[..., Any], /, *arrays: Any, depth: int, boundary: str = "reflect",
    dtype: Any = None, row_shape: Any = None, **options: Any,
) -> Array:  # fmt: skip
    """As `map_chunks`, with `depth` more rows on both sides of each block, trimmed afterwards.

    The array's own ends are extended by `numpy.pad` with mode `boundary` and `options`.
    """
    return _map_overlap(_one_call(function), arrays, dtype, row_shape, depth, boundary, options)


@defers
def _map_overlap(
    function: Callable[..., Any], arrays: Any, dtype: Any, row_shape: Any, depth: int,
    boundary: str, options: dict[str, Any],
) -> Array:  # fmt: skip
    nodes, shape, dtype = _mapped_like(arrays, dtype, row_shape)
    like = block(call_on_blocks, nodes, shape, dtype, function, shape[1:], dtype)
    depth = operator.index(depth) if shape[0] else 0
    padded = [
        pad(Array(n), [(depth, depth)] + [(0, 0)] * (n.ndim - 1), boundary, **options)
        for n in nodes
    ]
    return _result(function, overlapped(like, [x._node for x in padded], function, depth))
