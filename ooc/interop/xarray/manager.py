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
from ooc.errors import MemoryBudgetError
from ooc.functions.operands import as_node
from ooc.graph.node import make
from ooc.graph.rowwise import Pointwise
from ooc.interop.xarray.groups import reduce_rows
from ooc.interop.xarray.variables import elementwise, expression, indexed
from ooc.jobs.streaming import blocks
from ooc.options import resolve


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

    def normalize_chunks(self, chunks: Any, shape: Any = None, **ignored: Any) -> Any:
        """Only the first along each axis, which tells `from_array` how a variable is stored."""
        sizes = [size[0] if isinstance(size, tuple) else size for size in chunks]
        return tuple((n if size in (None, -1, "auto") else size,) for size, n in zip(sizes, shape))

    def get_auto_chunk_size(self) -> int:
        return resolve({}).chunk_bytes

    def rechunk(self, data: Array, chunks: Any, **ignored: Any) -> Array:
        return data

    def unify_chunks(self, *args: Any, **ignored: Any) -> tuple[dict[Any, Any], list[Array]]:
        arrays, dims = args[::2], args[1::2]
        return {d: c for a, ds in zip(arrays, dims) for d, c in zip(ds, a.chunks)}, list(arrays)

    def from_array(self, data: Any, chunks: Any, **ignored: Any) -> Any:
        if not isinstance(data, xr.core.indexing.ImplicitToExplicitIndexingAdapter):
            return ooc.asarray(data)
        if data.dtype.kind in "OT":  # strings and cftime's dates stay with xarray
            return data.array
        if (array := expression(data)) is not None:
            return array
        return indexed(data, [max(1, n) for (n,) in self.normalize_chunks(chunks, data.shape)])

    def compute(self, *data: Any, **options: Any) -> tuple[Any, ...]:
        values = iter(ooc.evaluate([x for x in data if isinstance(x, Array)], **options))
        return tuple(np.asarray(next(values)) if isinstance(x, Array) else x for x in data)

    def persist(self, *data: Any, **options: Any) -> tuple[Any, ...]:
        values = self.compute(*data, **options)
        return tuple(ooc.asarray(v) if isinstance(x, Array) else x for x, v in zip(data, values))

    def reduction(self, arr: Array, func: Any, *, axis: int, **ignored: Any) -> Array:
        """xarray asks this only for the first or last value that is not NaN."""
        return reduce_rows(func.keywords["op"].__name__, ooc.moveaxis(arr, axis, 0), {})

    def map_blocks(
        self, func: Callable[..., Any], array: Array, *args: Any, dtype: Any = None, **options: Any
    ) -> Array:
        """Only for functions of each element, as xarray's encoders and decoders are."""
        if options.keys() & {"chunks", "drop_axis", "new_axis"}:
            raise NotImplementedError("ooc cannot change the shape here: use ooc.map_chunks")
        bound = (lambda block: func(block, *args, **options)) if args or options else func
        return elementwise(bound, array, dtype)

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
        ufunc = func.func if isinstance(func, functools.partial) else func
        if isinstance(ufunc, np.ufunc) and not ufunc.signature and not any(inputs + outputs):
            return _by_element(func, args, len(outputs), output_dtypes)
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

    def store(self, sources: Sequence[Array], targets: Any, **options: Any) -> None:
        """Streams into the variables of `to_netcdf` and `to_zarr`."""
        if not options.get("compute", True):
            raise NotImplementedError("ooc writes at once: for compute=False, use to_dask()")
        for source, target, region in zip(sources, targets, options["regions"]):
            if not source.ndim:
                target[...] = source.compute()
                continue
            size = getattr(target, "chunks", (1,))[0]  # Zarr rewrites a chunk for each part of it
            if size * source._node.row_bytes > resolve({}).memory:
                raise MemoryBudgetError(
                    f"chunks of {size} rows do not fit the memory budget: "
                    'give shorter ones, as in encoding={"name": {"chunks": ...}}'
                )
            rows, *columns = region or (slice(None),)
            start, nbytes = rows.start or 0, max(1 << 20, size * source._node.row_bytes)
            for (block,) in blocks([source._node], chunk_bytes=nbytes):
                target[slice(start, start + len(block)), *columns] = block
                start += len(block)


def _by_element(ufunc: Any, args: Any, count: int, dtypes: Any) -> Any:
    """Only a ufunc is known not to look along the other axes, so that work can be cut on any."""
    nodes = tuple(as_node(x) for x in args)
    shape = np.broadcast_shapes(*(node.shape for node in nodes))
    samples = ufunc(*(np.empty(0, node.dtype) for node in nodes))
    results = []
    for at, sample in enumerate(samples if count > 1 else [samples]):
        op = Pointwise(_output, (ufunc, at))
        result = Array(make(op, nodes, shape, sample.dtype))
        results.append(result.astype(dtypes[at]) if dtypes and dtypes[at] is not None else result)
    return tuple(results) if count > 1 else results[0]


def _output(*arguments: Any) -> np.ndarray:
    *values, ufunc, at = arguments
    result = ufunc(*values)
    return np.asarray(result[at] if isinstance(result, tuple) else result)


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
