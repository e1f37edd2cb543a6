"""Row-wise operations: those that fuse into kernels, and blocks that NumPy computes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ooc.graph.kinds import Axes, RowWise, Scalar, Separable, known_value, scalar
from ooc.graph.node import Link, Links, Node, Shape, make
from ooc.kernels import casts, foreign, ops
from ooc.kernels.snapshot import Snapshot


def spans_rows(arg: Node, shape: Shape) -> bool:
    """Whether an operand's axis 0 is that of the result which it broadcasts to."""
    return (
        len(arg.shape) == len(shape) and arg.shape[:1] == shape[:1] and type(arg.op) is not Scalar
    )


def _broadcast_link(node: Node, axis: int, arg: Node, missing: int) -> Link | None:
    varies = axis >= missing and arg.shape[axis - missing] == node.shape[axis]
    return Link(axis - missing) if varies else None


class Elementwise(RowWise):
    """Each element needs the same element of its broadcast operands, so indexing moves below it."""

    def streamed(self, node: Node) -> tuple[bool, ...]:
        return tuple([spans_rows(arg, node.shape) for arg in node.args])

    def along(self, node: Node, axis: int) -> Links:
        return tuple([_broadcast_link(node, axis, a, node.ndim - a.ndim) for a in node.args])


class Apply(Elementwise):
    """An op of the op table, on operands that have the dtypes of NumPy's loop."""

    name: str
    output: int = 0

    def label(self) -> str:
        return foreign.shown(self.name)

    def instruction(self, node: Node) -> tuple[str, Any] | None:
        fuses = ops.can_apply(self.name, tuple([arg.dtype for arg in node.args]))
        return ("op", (self.name, self.output)) if fuses else None

    def compute(self, *blocks: np.ndarray) -> np.ndarray:
        result = ops.OPS[self.name].numpy(*blocks)
        return result[self.output] if isinstance(result, tuple) else result


class Cast(Elementwise):
    """`astype`."""

    dtype: np.dtype

    def label(self) -> str:
        return str(self.dtype)

    def instruction(self, node: Node) -> tuple[str, Any] | None:
        return ("cast", None) if casts.can_cast(node.args[0].dtype, self.dtype) else None

    def compute(self, *blocks: np.ndarray) -> np.ndarray:
        return blocks[0].astype(self.dtype)


class Pointwise(Elementwise):
    """`function(*blocks, *parameters)`, run by NumPy, which treats each element on its own."""

    function: Callable[..., np.ndarray]
    parameters: tuple[Any, ...]

    def label(self) -> str:
        return getattr(self.function, "__name__", "function").strip("_")

    def workspace(self, node: Node, rows: int) -> int:
        return 3 * rows * node.row_bytes

    def compute(self, *blocks: np.ndarray) -> np.ndarray:
        return self.function(*blocks, *self.parameters)


class ScalarKernel(Elementwise):
    """A user's function of scalars."""

    code: Snapshot

    def label(self) -> str:
        return self.code.name

    def instruction(self, node: Node) -> tuple[str, Any]:
        return "scalar", self.code


class OverCores(RowWise):
    """A function of trailing axes: `cores` counts them for each operand and the result."""

    cores: tuple[int, ...]

    def streamed(self, node: Node) -> tuple[bool, ...]:
        loops = node.ndim - self.cores[-1]
        pairs = zip(node.args, self.cores)
        return tuple(a.ndim - core == loops and a.rows == node.rows for a, core in pairs)

    def along(self, node: Node, axis: int) -> Links | None:
        loops, pairs = node.ndim - self.cores[-1], zip(node.args, self.cores)
        if axis >= loops:
            return None
        return tuple([_broadcast_link(node, axis, a, loops - a.ndim + core) for a, core in pairs])


class RowKernel(OverCores):
    """A user's function, compiled."""

    code: Snapshot

    def label(self) -> str:
        return self.code.name

    def instruction(self, node: Node) -> tuple[str, Any]:
        return "row", (self.code, self.cores)


class CoreBlock(OverCores):
    """A function of blocks, which loops over their leading axes itself."""

    function: Callable[..., np.ndarray]

    def label(self) -> str:
        return self.function.__name__

    def workspace(self, node: Node, rows: int) -> int:
        return 2 * rows * node.row_bytes

    def compute(self, *blocks: np.ndarray) -> np.ndarray:
        return self.function(*blocks)


class Block(Separable, RowWise):
    """`function(*blocks, *parameters)`, which holds `copies` temporaries like its widest block."""

    function: Callable[..., np.ndarray]
    parameters: tuple[Any, ...]
    streams: tuple[bool, ...]
    copies: int
    kept: tuple[Axes, ...] = ()

    def label(self) -> str:
        return getattr(self.function, "__name__", "function").strip("_")

    def streamed(self, node: Node) -> tuple[bool, ...]:
        return self.streams

    def workspace(self, node: Node, rows: int) -> int:
        widths = [arg.row_bytes for arg, streamed in zip(node.args, self.streams) if streamed]
        return self.copies * rows * max([node.row_bytes, *widths])

    def compute(self, *blocks: np.ndarray) -> np.ndarray:
        return self.function(*blocks, *self.parameters)


class BlasBlock(Block):
    """A Block that calls BLAS."""

    uses_blas = True


class Field(Elementwise):
    """One field, without axes of its own, of a structured array."""

    name: str

    def compute(self, *blocks: np.ndarray) -> np.ndarray:
        return blocks[0][self.name]


class KernelResult(Field):
    """One of the numbers that a scalar kernel returns. It stays in registers."""

    def label(self) -> str:
        return f"[{self.name[1:]}]"

    def instruction(self, node: Node) -> tuple[str, Any]:
        return "field", int(self.name[1:])


def block(
    function: Callable[..., np.ndarray],
    args: Sequence[Node],
    shape: Shape,
    dtype: Any,
    *parameters: Any,
    whole: Sequence[Node] = (),
    copies: int = 1,
    kept: Axes = (),
) -> Node:
    """A NumPy step on the rows of `args`, which share `kept`, and on all of each of `whole`."""
    streams = (True,) * len(args) + (False,) * len(whole)
    op = Block(function, parameters, streams, copies, (kept,) * len(args))
    return make(op, (*args, *whole), shape, np.dtype(dtype))


def cast(node: Node, dtype: np.dtype) -> Node:
    if node.dtype == dtype:
        return node
    if isinstance(node.op, Scalar):
        with np.errstate(all="ignore"):
            return scalar(np.asarray(known_value(node)).astype(dtype))
    return make(Cast(dtype), (node,), node.shape, dtype)


def native(node: Node) -> Node:
    return node if node.dtype.isnative else cast(node, node.dtype.newbyteorder("="))


def field(node: Node, name: str) -> Node:
    dtype = node.dtype[name]
    if dtype.shape:
        shape, kept = node.shape + dtype.shape, (*range(node.ndim), *[None] * dtype.ndim)
        return block(np.ndarray.__getitem__, [node], shape, dtype.base, name, copies=0, kept=kept)
    return make(Field(name), (node,), node.shape, dtype)


@functools.lru_cache(maxsize=256)
def broadcast_shapes(*shapes: Shape) -> Shape:
    """As NumPy's, which cannot describe shapes of more than 2**63 elements."""
    ndim = max(map(len, shapes), default=0)
    axes = [set(lengths) - {1} for lengths in zip(*((1,) * (ndim - len(s)) + s for s in shapes))]
    if any(len(lengths) > 1 for lengths in axes):
        listed = " ".join(map(str, shapes))
        raise ValueError(f"operands could not be broadcast together with shapes {listed}")
    return tuple(lengths.pop() if lengths else 1 for lengths in axes)
