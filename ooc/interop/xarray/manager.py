"""The chunk manager, which is xarray's public hook for evaluating and storing lazy arrays."""

from __future__ import annotations

import functools
import importlib.metadata
import re
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import xarray as xr
from xarray.namedarray.parallelcompat import ChunkManagerEntrypoint

import ooc
from ooc.api.array import Array
from ooc.errors import require
from ooc.interop.xarray.groups import reduce_rows
from ooc.interop.xarray.layouts import noted, side
from ooc.interop.xarray.patches import apply
from ooc.interop.xarray.storing import store
from ooc.interop.xarray.variables import elementwise, expression, indexed
from ooc.options import resolve


class _AsStored(tuple[Any, ...]):
    """The chunks of a file along an axis, where the user has asked for no others."""


class ChunkManager(ChunkManagerEntrypoint):
    """To xarray an Array is one chunk, since ooc chooses its own steps."""

    def __init__(self) -> None:
        self.array_cls = Array

    @property
    def array_api(self) -> Any:
        """xarray takes only `full` from here, and passes it chunks."""
        return SimpleNamespace(full=lambda shape, value, dtype, **_: ooc.full(shape, value, dtype))

    def chunks(self, data: Array) -> Any:
        return data.chunks

    def normalize_chunks(
        self, chunks: Any, shape: Any = None, previous_chunks: Any = None, **ignored: Any
    ) -> Any:
        """Only the first along each axis. xarray hands them on to `from_array` or `rechunk`."""
        pairs = zip(map(side, chunks, shape), map(side, previous_chunks or shape, shape))
        return tuple(
            (size,) if size not in (None, own) else _AsStored([own]) for size, own in pairs
        )

    def get_auto_chunk_size(self) -> int:
        return resolve({}).chunk_bytes

    def rechunk(self, data: Array, chunks: Any, **ignored: Any) -> Array:
        if isinstance(chunks, dict):
            chunks = {axis: size for axis, size in chunks.items() if type(size) is not _AsStored}
        return noted(data, chunks)

    def unify_chunks(self, *args: Any, **ignored: Any) -> tuple[dict[Any, Any], list[Array]]:
        arrays, dims = args[::2], args[1::2]
        return {d: c for a, ds in zip(arrays, dims) for d, c in zip(ds, a.chunks)}, list(arrays)

    def from_array(self, data: Any, chunks: Any, **ignored: Any) -> Any:
        apply()  # xarray takes the result without a look at it
        is_lazy = isinstance(data, xr.core.indexing.ImplicitToExplicitIndexingAdapter)
        if data.dtype.kind in "OT":  # strings and cftime's dates stay with xarray
            return data.array if is_lazy else data
        sizes = chunks if isinstance(chunks, tuple | list) else [chunks] * data.ndim
        if not is_lazy:
            array = ooc.asarray(data)
        elif (array := expression(data)) is None:
            array = indexed(
                data, [side(size, n) or max(1, n) for size, n in zip(sizes, data.shape)]
            )
        # xarray gives the whole length for the axes that the user has left out, perhaps all.
        return array if tuple(sizes) == data.shape else self.rechunk(array, dict(enumerate(sizes)))

    def compute(self, *data: Any, **options: Any) -> tuple[Any, ...]:
        values = iter(ooc.evaluate([x for x in data if isinstance(x, Array)], **options))
        return tuple(np.asarray(next(values)) if isinstance(x, Array) else x for x in data)

    def persist(self, *data: Any, **options: Any) -> tuple[Any, ...]:
        values = self.compute(*data, **options)
        return tuple(ooc.asarray(v) if isinstance(x, Array) else x for x, v in zip(data, values))

    def reduction(self, arr: Array, func: Any, *, axis: int, **ignored: Any) -> Array:
        """xarray asks this only for the first or last value that is not NaN."""
        return reduce_rows(func.keywords["op"].__name__, ooc.moveaxis(arr, axis, 0), {})

    def shuffle(self, x: Array, indexer: list[list[int]], axis: int, chunks: Any) -> Array:
        return ooc.take(x, np.concatenate(indexer).astype(np.int64), axis=axis)

    def map_blocks(
        self, func: Callable[..., Any], array: Array, *args: Any, dtype: Any = None,
        chunks: Any = None, drop_axis: Any = None, new_axis: Any = None, **options: Any,
    ) -> Array:  # fmt: skip
        """xarray's coders treat each element on its own, or turn text into characters and back."""
        bound = (lambda block: func(block, *args, **options)) if args or options else func
        if chunks is None:
            return elementwise(bound, array, dtype)
        shape = tuple(int(np.sum(sizes)) for sizes in chunks)
        rows = array.reshape(-1, *array.shape[array.ndim - len(drop_axis or ()) :])
        row_shape = shape[len(shape) - len(new_axis or ()) :]
        return ooc.map_chunks(bound, rows, dtype=dtype, row_shape=row_shape).reshape(shape)

    def apply_gufunc(
        self, func: Callable[..., Any], signature: str, *args: Any,
        output_dtypes: Any = None, output_sizes: Any = None, vectorize: Any = None, **ignored: Any,
    ) -> Any:  # fmt: skip
        """Blocks are cut along the first loop dimension, and hold the core dimensions whole."""
        inputs, outputs = (
            [re.findall(r"\w+", core) for core in re.findall(r"\(.*?\)", side)]
            for side in signature.split("->")
        )
        arrays, sizes = [ooc.asarray(x) for x in args], dict(output_sizes or {})
        if (ufunc := _plain_ufunc(func)) and not any(inputs + outputs):
            return _by_element(ufunc, arrays, output_dtypes)
        for x, core in zip(arrays, inputs):
            sizes.update(zip(core, x.shape[x.ndim - len(core) :]))
        loops = np.broadcast_shapes(*(x.shape[: x.ndim - len(c)] for x, c in zip(arrays, inputs)))
        rows = loops or (1,)
        # An operand without the first loop dimension is given whole, as xarray's functions expect.
        added = [len(rows) + len(core) - x.ndim for x, core in zip(arrays, inputs)]
        arrays = [
            ooc.broadcast_to(x, (rows[0], *x.shape[not lacks :])) for x, lacks in zip(arrays, added)
        ]
        if vectorize:
            func = np.vectorize(func, signature=signature, otypes=output_dtypes)

        def output(at: int) -> Array:
            def call(*values: np.ndarray) -> Any:
                result = func(*(x[0] if lacks else x for x, lacks in zip(values, added)))
                result = np.asarray(result[at] if len(outputs) > 1 else result)
                return result if loops else result[None]

            core = tuple(sizes[name] for name in outputs[at])
            dtype = output_dtypes[at] if output_dtypes else None
            if dtype is None:
                dtype = call(*(np.ones((1, *x.shape[1:]), x.dtype) for x in arrays)).dtype
            result = ooc.map_chunks(call, *arrays, dtype=dtype, row_shape=rows[1:] + core)
            return result if loops else result[0]

        return tuple(map(output, range(len(outputs)))) if len(outputs) > 1 else output(0)

    def store(
        self, sources: Sequence[Array], targets: Any, *, regions: Any, compute: bool = True,
        lock: Any = None, flush: bool = True, **options: Any,
    ) -> Any:  # fmt: skip
        """Other options are those of `ooc.evaluate`, from `chunkmanager_store_kwargs`."""
        write = functools.partial(store, sources, targets, regions, **options)
        return write() if compute else require("dask", "dask").delayed(write)()


def _plain_ufunc(func: Any) -> np.ufunc | None:
    """Only a ufunc is known not to look along the other axes, so that work can be cut on any."""
    if isinstance(func, functools.partial) and not (func.args or func.keywords):
        func = func.func
    return func if isinstance(func, np.ufunc) and not func.signature else None


def _by_element(ufunc: np.ufunc, arrays: list[Array], dtypes: Any) -> Any:
    results = ufunc(*arrays) if ufunc.nout > 1 else [ufunc(*arrays)]
    pairs = zip(results, dtypes or [None] * ufunc.nout)
    results = [result if dtype is None else result.astype(dtype) for result, dtype in pairs]
    return tuple(results) if ufunc.nout > 1 else results[0]


class _Nothing(Array):
    """Has no instances."""


class Abstainer(ChunkManager):
    """A second chunk manager, which manages nothing.

    xarray makes a sole manager the default. With two, ooc is never that, and xarray turns to its
    option `chunk_manager` as it does with none. Another library's sole manager stays the default.
    """

    def __init__(self) -> None:
        self.array_cls = _Nothing
        points = importlib.metadata.entry_points(group="xarray.chunkmanagers")
        others = {p.name for p in points if p.module != __package__ and _is_available(p)}
        if len(others) == 1 and xr.get_options()["chunk_manager"] == "dask" not in others:
            xr.set_options(chunk_manager=others.pop())


def _is_available(point: importlib.metadata.EntryPoint) -> bool:
    try:
        return bool(point.load().available)
    except ModuleNotFoundError:  # xarray warns of it
        return False
