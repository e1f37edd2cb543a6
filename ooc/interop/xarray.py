"""Arrays inside xarray: the chunk manager that evaluates them, and the engine that opens tables.

xarray imports this module for everyone who has ooc installed, so importing it changes nothing.
"""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendEntrypoint
from xarray.namedarray.parallelcompat import ChunkManagerEntrypoint

import ooc
from ooc.array import Array
from ooc.attributes import dimensions
from ooc.errors import MemoryBudgetError
from ooc.graph.node import Limits
from ooc.interop.flox import reduce_rows
from ooc.options import resolve
from ooc.storage.live import DatasetSource
from ooc.streaming import blocks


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

    def rechunk(self, data: Array, chunks: Any, **ignored: Any) -> Array:
        return data

    def unify_chunks(self, *args: Any, **ignored: Any) -> tuple[dict[Any, Any], list[Array]]:
        arrays, dims = args[::2], args[1::2]
        return {d: c for a, ds in zip(arrays, dims) for d, c in zip(ds, a.chunks)}, list(arrays)

    def from_array(self, data: Any, chunks: Any, **ignored: Any) -> Array:
        if not isinstance(data, xr.core.indexing.ImplicitToExplicitIndexingAdapter):
            return ooc.asarray(data)
        # Another engine's variable. One that is stored whole can be read by the row.
        sizes = [max(1, size) for (size,) in self.normalize_chunks(chunks, data.shape)]
        if sizes and tuple(sizes) == data.shape:
            sizes[0] = Limits(1 << 20, 0).rows_per_step(math.prod(sizes[1:]) * data.dtype.itemsize)
        source = DatasetSource(data, "xarray variable", tuple(sizes), data.dtype, {})
        return ooc.opening.from_store(source)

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
        return self.apply_gufunc(
            lambda block: func(block, *args, **options), "()->()", array, output_dtypes=[dtype]
        )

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


class Backend(BackendEntrypoint):
    description = "Open bcolz tables, and whatever else ooc reads, as lazy ooc arrays"
    open_dataset_parameters = (
        *("filename_or_obj", "drop_variables", "member"),
        *("mask_and_scale", "decode_times", "decode_timedelta"),
    )

    def guess_can_open(self, filename_or_obj: Any) -> bool:
        is_path = isinstance(filename_or_obj, str | os.PathLike)
        return is_path and os.path.exists(os.path.join(filename_or_obj, "__rootdirs__"))

    def open_dataset(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: Any = None,
        member: Any = None,
        mask_and_scale: Any = True,
        decode_times: Any = True,
        decode_timedelta: Any = None,
        **options: Any,
    ) -> xr.Dataset:
        table = ooc.open(filename_or_obj, member, **options)
        if isinstance(table, Array):
            name = member or Path(filename_or_obj).stem
            variables = {name: xr.Variable(dimensions(table) or _numbered(name, table), table)}
        else:
            variables = {n: xr.Variable(_numbered(n, table[n]), table[n]) for n in table.names}
        for variable in variables.values():
            variable.attrs = variable.data.attrs
        dataset = xr.decode_cf(
            xr.Dataset(variables, attrs=table.attrs),
            concat_characters=False, decode_coords=False, drop_variables=drop_variables,
            mask_and_scale=mask_and_scale, decode_times=decode_times,
            decode_timedelta=decode_timedelta,
        )  # fmt: skip
        for variable in dataset.data_vars.variables.values():
            variable.__class__ = _Opening
        return dataset


def _numbered(name: str, array: Array) -> list[str]:
    return [f"{name}_dim{axis}" if axis else "row" for axis in range(array.ndim)]


class _Opening(xr.Variable):
    """Declines the cache that `open_dataset` puts around data, and is then a plain Variable.

    Behind that cache xarray takes an Array for loaded values, and `load` would not evaluate it.
    """

    __slots__ = ()

    def _keep_data(self, cached: Any) -> None:
        self.__class__ = xr.Variable

    data = property(xr.Variable.data.fget, _keep_data)
