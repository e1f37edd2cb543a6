"""Signatures such as "(n),(n)->()", as kernels and generalised ufuncs have.

Several results are computed as one node of records, so that they come from the same call.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ooc.algorithms.views import arranged
from ooc.graph.node import Node, Shape
from ooc.graph.rowwise import broadcast_shapes, field

_CORE = r"\((?:\w+(?:,\w+)*)?\)"


class Cores(NamedTuple):
    """The names of the trailing axes of each array."""

    inputs: list[list[str]]
    outputs: list[list[str]]


def parse_signature(signature: str) -> Cores:
    text, side = signature.replace(" ", ""), rf"{_CORE}(,{_CORE})*"
    if not re.fullmatch(f"{side}->{side}", text):
        raise ValueError(f'{signature!r} is not a signature such as "(n),(n)->()"')
    sides = (re.findall(_CORE, side) for side in text.split("->"))
    return Cores(*([re.findall(r"\w+", core) for core in side] for side in sides))


class Looping(NamedTuple):
    """How a function of trailing axes goes over some inputs."""

    inputs: list[Node]
    ndims: tuple[int, ...]  # of the inputs' cores
    shape: Shape  # of the loops
    results: list[Shape]  # the cores of the outputs
    as_one_row: bool  # whether there were no loops, so that one of length 1 was added

    def unpacked(self, node: Node) -> list[Node]:
        """The results, from a node that has them as fields if they are several."""
        results = [field(node, name) for name in node.dtype.names or ()] or [node]
        return [arranged(x, range(1, x.ndim)) for x in results] if self.as_one_row else results


def looping(name: str, cores: Cores, nodes: Sequence[Node]) -> Looping:
    names = {axis for core in (*cores.inputs, *cores.outputs) for axis in core}
    lengths: dict[str, int] = {axis: int(axis) for axis in names if axis.isdigit()}
    for node, core in zip(nodes, cores.inputs):
        named = zip(core, node.shape[node.ndim - len(core) :])
        if node.ndim < len(core) or any(lengths.setdefault(axis, n) != n for axis, n in named):
            shapes = ", ".join(str(node.shape) for node in nodes)
            raise ValueError(f"shapes {shapes} do not match the signature of {name}")
    if unknown := names - set(lengths):
        raise ValueError(f"no input of {name} gives the length of axis {unknown.pop()}")
    inputs, ndims = list(nodes), tuple(map(len, cores.inputs))
    shape = broadcast_shapes(*(x.shape[: x.ndim - ndim] for x, ndim in zip(nodes, ndims)))
    if as_one_row := bool(names) and not shape:
        inputs[0], shape = arranged(inputs[0], [None, *range(inputs[0].ndim)]), (1,)
    results = [tuple(lengths[axis] for axis in core) for core in cores.outputs]
    return Looping(inputs, ndims, shape, results, as_one_row)


def records(dtypes: Sequence[np.dtype], shapes: Sequence[Shape]) -> np.dtype:
    return np.dtype([("", dtype, shape) for dtype, shape in zip(dtypes, shapes)], align=True)
