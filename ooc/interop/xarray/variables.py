"""xarray's lazily decoded variables, as expressions on ooc's own Sources.

xarray keeps an unloaded variable as layers of indexing and decoding around an engine's array.
Each layer has an equal here, and a local file's array is opened again by ooc.
"""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Callable
from typing import Any

import numpy as np
from xarray.backends import BackendArray
from xarray.core import indexing

import ooc
from ooc.api.array import Array
from ooc.api.opening import from_store
from ooc.errors import Error
from ooc.functions.elementwise import pointwise
from ooc.graph.node import Limits
from ooc.storage.formats import find_format, open_store
from ooc.storage.live import DatasetSource

_TRANSPARENT = ("ImplicitToExplicitIndexingAdapter", "CopyOnWriteArray", "MemoryCachedArray")
_CASTS = ("NativeEndiannessArray", "BoolTypeArray")


class EngineArray(BackendArray):
    """An Array as an engine's array, on which xarray can decode also what ooc cannot hold."""

    def __init__(self, values: Array) -> None:
        self.values, self.shape, self.dtype = Array(values._node), values.shape, values.dtype

    def __getitem__(self, key: Any) -> Any:
        support = indexing.IndexingSupport.OUTER_1VECTOR
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, key: tuple[Any, ...]) -> np.ndarray:
        return np.asarray(_outer(self.values, key).compute())


def _outer(array: Array, key: tuple[Any, ...]) -> Array:
    for axis, item in reversed(list(enumerate(key))):
        array = array[(slice(None),) * axis + (item,)]
    return array


def expression(layer: Any) -> Array | None:
    """None if there is a layer that ooc does not know, or cannot read."""
    kind = type(layer).__name__
    if isinstance(layer, EngineArray):
        return layer.values
    if layer.dtype.kind in "OT":
        return None
    if kind.endswith("ArrayWrapper"):
        return _reopened(layer)
    known = kind in (*_TRANSPARENT, *_CASTS, "LazilyIndexedArray", "_ElementwiseFunctionArray")
    if not known or (inner := expression(layer.array)) is None:
        return None
    if kind == "LazilyIndexedArray":
        return _outer(inner, layer.key.tuple)
    if kind == "_ElementwiseFunctionArray":
        return elementwise(layer.func, inner, layer.dtype)
    return inner.astype(layer.dtype)


def _reopened(wrapper: Any) -> Array | None:
    """A file that is open for writing may hold more than others can see."""
    try:
        if type(wrapper).__name__ == "ZarrArrayWrapper":
            array = wrapper.get_array()
            if type(array.store).__name__ != "LocalStore":
                return None
            source = open_store(os.path.join(array.store.root, array.path), format="zarr")
        else:
            store = wrapper.datastore
            path, mode = _opened_as(store)
            if mode != "r" or not os.path.isfile(path):
                return None
            member = f"{getattr(store, '_group', None) or ''}/{wrapper.variable_name}"
            is_classic = find_format(path, "netcdf3").marks(path)
            source = open_store(path, member, format="netcdf3" if is_classic else "hdf5")
    except (AttributeError, TypeError, KeyError, OSError, Error):
        return None
    values = from_store(source)
    if not isinstance(values, Array) or values.shape != wrapper.shape:
        return None
    same = np.can_cast(values.dtype, wrapper.dtype, "equiv")
    return Array(values._node).astype(wrapper.dtype) if same else None


def _opened_as(store: Any) -> tuple[str, str]:
    if hasattr(store, "_filename"):
        return store._filename, store._mode
    return store._manager._args[0], store._manager._mode  # SciPy's


def indexed(variable: Any, sizes: list[int]) -> Array:
    """Read through xarray's engine. What is stored whole can be read by the row."""
    if sizes and tuple(sizes) == variable.shape:
        sizes[0] = Limits(1 << 20, 0).rows_per_step(math.prod(sizes[1:]) * variable.dtype.itemsize)
    source = DatasetSource(variable, "xarray variable", tuple(sizes), variable.dtype, {})
    return Array(from_store(source)._node)


def _masked(x: Array, encoded_fill_values: Any, decoded_fill_value: Any, dtype: Any) -> Array:
    result = x = x.astype(dtype)
    for marker in sorted(encoded_fill_values):
        result = ooc.where(x == marker, x.dtype.type(decoded_fill_value), result)
    return result


def _unpacked(x: Array, scale_factor: Any, add_offset: Any, dtype: Any) -> Array:
    x = x.astype(dtype)
    x = x if scale_factor is None else (x * scale_factor).astype(dtype)
    return x if add_offset is None else (x + add_offset).astype(dtype)


_FUSED: dict[str, Callable[..., Array]] = {
    "xarray.coding.variables._apply_mask": _masked,
    "xarray.coding.variables._scale_offset_decoding": _unpacked,
    "numpy.asarray": lambda x, dtype: x.astype(dtype),
}


def elementwise(function: Callable[..., Any], x: Array, dtype: Any) -> Array:
    """One of xarray's coders. Those of CF's packing and missing values fuse, to the same bits."""
    x = Array(x._node)
    if isinstance(function, functools.partial) and not function.args and x.dtype.kind in "iuf":
        name = ".".join(getattr(function.func, key, "") for key in ("__module__", "__name__"))
        try:
            if name in _FUSED and (fused := _FUSED[name](x, **function.keywords)).dtype == dtype:
                return fused
        except TypeError:  # other arguments, or markers that are no numbers
            pass
    if dtype is None:
        dtype = np.asarray(function(np.ones((1,) * x.ndim, x.dtype))).dtype
    if np.dtype(dtype).hasobject:
        raise TypeError("ooc cannot compute with Python objects: load() this variable first")
    return Array(pointwise(_coded, x, dtype, function, np.dtype(dtype)))


def _coded(block: np.ndarray, function: Callable[..., Any], dtype: np.dtype) -> np.ndarray:
    return np.asarray(function(block.copy())).astype(dtype, casting="same_kind", copy=False)
