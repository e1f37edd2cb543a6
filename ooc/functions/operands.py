"""Whatever a function is given as an array, as a node."""

from __future__ import annotations

import datetime
from collections.abc import Sequence
from typing import Any

import numpy as np

from ooc.algorithms.joining import concatenated
from ooc.algorithms.views import arranged
from ooc.functions.deferring import defers
from ooc.functions.handles import Columns, Handle, Lazy
from ooc.graph.kinds import leaf, scalar
from ooc.graph.node import Node
from ooc.graph.rowwise import cast
from ooc.kernels.snapshot import describe
from ooc.storage import foreign
from ooc.storage.live import is_instance
from ooc.storage.protocols import Source, TableSource

_NOT_AN_ARRAY = 'a Table is not an array: take a column, as in t["name"]'


def as_node(obj: Any) -> Node:
    """An operand. A small NumPy one is copied, since loops often refill the same buffer."""
    if type(obj) is Node:
        return obj
    if isinstance(obj, Handle):
        return obj._operand()
    return to_node(obj, copy=(type(obj) is np.ndarray and obj.nbytes <= 1 << 20) or None)


def is_sparse(obj: Any) -> bool:
    kinds = [("scipy.sparse", "sparray"), ("scipy.sparse", "spmatrix"), ("sparse", "SparseArray")]
    return any(is_instance(obj, *kind) for kind in kinds)


def computed(value: Any) -> Any:
    """An argument that is needed at once, such as the end of a range."""
    return np.asarray(value)[()] if isinstance(value, Handle) else value


def to_node(
    obj: Any, dtype: Any = None, chunklen: int | None = None, copy: bool | None = None
) -> Node:
    """The values of `ooc.asarray`."""
    if is_instance(obj, "xarray", "DataArray"):
        obj = unloaded(obj.variable, copy)
    if isinstance(obj, Lazy):
        node = obj._node if isinstance(obj, Handle) else obj
    elif isinstance(obj, list | tuple) and any(isinstance(item, Lazy) for item in obj):
        node = _stacked(obj)
    elif type(obj) is np.ndarray or (store := foreign.wrap(obj)) is None:
        return _from_numpy(obj, dtype, chunklen, copy)
    elif isinstance(store, TableSource):
        raise TypeError(_NOT_AN_ARRAY)
    else:
        node = leaf(store)
    if dtype is None or node.dtype == dtype:
        return node
    if copy is False:
        raise ValueError("a change of dtype needs a copy")
    return converted(node, dtype)


@defers
def converted(x: Node, dtype: Any, casting: Any = "unsafe") -> Node:
    dtype = np.empty(0, x.dtype).astype(dtype, casting=casting).dtype  # fills in a width or unit
    if dtype.hasobject:
        raise TypeError("ooc cannot compute with Python objects")
    if dtype.kind in "mM" and x.dtype.kind in "SU" and np.datetime_data(dtype)[0] == "generic":
        raise TypeError("give the unit of time, as in datetime64[s]")
    return cast(x, dtype)


@defers
def _stacked(items: Sequence[Any]) -> Node:
    nodes = [as_node(item) for item in items]
    if len({node.shape for node in nodes}) > 1:
        raise ValueError("all input arrays must have the same shape")
    dtype = np.result_type(*(node.dtype for node in nodes))
    return concatenated([cast(arranged(n, [None, *range(n.ndim)]), dtype) for n in nodes], 0)


def unloaded(variable: Any, copy: bool | None) -> Any:
    """The data of an xarray Variable. What xarray has not loaded stays unloaded."""
    if variable._in_memory or variable.chunks or variable.dtype.kind in "OT" or copy:
        return variable.data
    chunks = variable.encoding.get("preferred_chunks", {})
    return variable.chunk(chunks, chunked_array_type="ooc").data


def _from_numpy(obj: Any, dtype: Any, chunklen: int | None, copy: bool | None) -> Node:
    if isinstance(obj, Columns) or is_instance(obj, "pandas", "DataFrame"):
        raise TypeError(_NOT_AN_ARRAY)
    if is_sparse(obj):
        raise TypeError(
            "a sparse array can only be one factor of matmul, dot or tensordot: "
            "for anything else, make it dense"
        )
    if is_instance(obj, "numpy.ma", "MaskedArray"):
        raise TypeError("ooc has no masked arrays: fill it first, as in x.filled(np.nan)")
    if is_instance(obj, "pandas", "Series") and (
        not isinstance(obj.dtype, np.dtype) or obj.dtype.hasobject
    ):
        from ooc.storage.tables.streams import series_source  # pyarrow is optional

        if isinstance(obj := series_source(obj, "the Series"), Source):
            if dtype is None and chunklen is None:
                return leaf(obj)
            text, obj = obj, np.empty(obj.shape, obj.dtype)
            text.read(0, len(obj), obj)
    if isinstance(obj, datetime.date | datetime.timedelta) and not getattr(obj, "tzinfo", None):
        kind = np.datetime64 if isinstance(obj, datetime.date) else np.timedelta64
        obj = obj.asm8 if hasattr(obj, "asm8") else kind(obj)  # pandas has nanoseconds
    if is_instance(obj, "netCDF4", "Variable") and np.ma.is_masked(obj := obj[...]):
        obj = obj.astype(obj.dtype if obj.dtype.kind == "f" else float).filled(np.nan)
        if np.dtype(dtype).kind not in "fc":
            raise ValueError(f"the netCDF4 variable has missing values, which {dtype} cannot mark")
    array = np.asarray(obj, dtype, copy=copy)
    if array.dtype.hasobject:
        raise TypeError(
            f"ooc cannot compute with Python objects, as this {type(obj).__name__} holds"
        )
    if not array.ndim:
        return scalar(array)
    if chunklen is not None and chunklen < 1:
        raise ValueError(f"chunklen must be at least 1, not {chunklen}")
    return leaf(array if chunklen is None else _ChunkedMemory(array, chunklen))


class _ChunkedMemory(Source):
    """A NumPy array that is read as if it were stored in chunks."""

    name = "memory"

    def __init__(self, array: np.ndarray, chunklen: int) -> None:
        self.array, self.chunklen, self.attrs = array, chunklen, {}
        self.shape, self.dtype = array.shape, array.dtype

    def read(self, start: int, stop: int, out: np.ndarray) -> None:
        out[...] = self.array[start:stop]

    def fingerprint(self) -> str:
        return describe(self.array)
