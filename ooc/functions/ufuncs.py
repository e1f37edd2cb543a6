"""The ufuncs of other libraries: SciPy's, numba's, and any that are written in C."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from typing import Any

import numpy as np

from ooc.algorithms.once import once
from ooc.functions.deferring import defers
from ooc.functions.elementwise import apply_ufunc, as_loop_type, loop_types, ufunc_operand
from ooc.functions.signatures import Cores, looping, parse_signature, records
from ooc.graph.node import Node, make
from ooc.graph.rowwise import CoreBlock
from ooc.kernels.foreign import is_known, op_name, plain

_one_at_a_time = threading.Lock()


def _turn() -> Any:
    """numba's own pool of threads ends the process if two callers meet in it."""
    with contextlib.suppress(KeyError, ValueError):  # numba, or its pool, is not in use
        if sys.modules["numba"].threading_layer() == "workqueue":
            return _one_at_a_time
    return contextlib.nullcontext()


class _UfuncCall:
    """One call on blocks. It equals no other, nor its like in a run that was interrupted."""

    def __init__(self, ufunc: Any, dtype: Any, packed: np.dtype | None) -> None:
        self.ufunc, self.dtype, self.packed = ufunc, dtype, packed
        self.__name__, self._mark = ufunc.__name__, None if is_known(ufunc) else os.urandom(16)

    def __call__(self, *blocks: np.ndarray) -> np.ndarray:
        with _turn():
            results = plain(self.ufunc)(*blocks, dtype=self.dtype)
        if self.packed is None:
            return results
        out = np.empty(results[0].shape[: results[0].ndim - self.packed[0].ndim], self.packed)
        for name, result in zip(self.packed.names or (), results):
            out[name] = result
        return out


@defers
def apply_foreign(ufunc: Any, *inputs: Any, dtype: Any = None) -> Any:
    """Its own loop runs inside kernels if it can. Otherwise it is called on blocks."""
    operands = list(map(ufunc_operand, inputs))
    if len(operands) != ufunc.nin:
        raise TypeError(f"{ufunc.__name__} takes {ufunc.nin} arrays, and has no out argument")
    for x in operands:
        if type(x) is Node and x.dtype.kind in "SUV":
            raise TypeError(f"ooc has no lazy {ufunc.__name__} for dtype {x.dtype}")
    if not (isinstance(ufunc, np.ufunc) or ufunc.signature):  # numba compiles a loop when called
        ufunc(*(np.empty(0, x.dtype) if type(x) is Node else x for x in operands))
    if is_known(ufunc) and not ufunc.signature and dtype is None:
        return apply_ufunc(op_name(ufunc), *operands)
    cores = Cores([[]] * ufunc.nin, [[]] * ufunc.nout)
    types = loop_types(plain(ufunc), operands, dtype)
    nodes = [as_loop_type(x, to) for x, to in zip(operands, types)]
    loop = looping(
        ufunc.__name__, parse_signature(ufunc.signature) if ufunc.signature else cores, nodes
    )
    packed = records(types[ufunc.nin :], loop.results) if ufunc.nout > 1 else None
    core, result = (loop.results[0], types[-1]) if packed is None else ((), packed)
    op = CoreBlock((*loop.ndims, len(core)), _UfuncCall(ufunc, dtype, packed))
    node = make(op, tuple(loop.inputs), loop.shape + core, result)
    results = loop.unpacked(node if is_known(ufunc) else once(node))
    return results[0] if packed is None else tuple(results)
