"""Each engine at its best, through its public interface.

`run` opens the inputs, does the job, and returns the result or saves it at `task.out`. An engine
with several `variants` is timed in the fastest. Imports are inside the methods, since each engine
has its own process and its first run includes them.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from layouts import (
    DEFLATE_LEVEL,
    DIMS,
    MEMBER,
    ZSTD_LEVEL,
    Layout,
    blosc2_options,
    create_zarr,
    labelled,
    opened,
)
from processes import THREADS


class Task(NamedTuple):
    job: Callable
    paths: list[str]
    layout: Layout  # of the inputs
    out: str | None
    saved: Layout | None
    budget: int  # ooc's


class Engine:
    variants = ("",)

    def reads(self, layout):
        """The layout in which this engine is given an input."""
        return layout

    def writes(self, layout):
        return self.reads(layout)


class Ooc(Engine):
    def _lazy(self, task):
        import ooc

        if task.layout.format == "packed":
            import xarray as xr

            data = xr.open_dataset(task.paths[0], engine="ooc", group="/")
            return task.job(xr, data[MEMBER])
        member = MEMBER if task.layout.format == "netcdf" else None
        return task.job(ooc, *(ooc.open(path, member) for path in task.paths))

    def _options(self, task):
        """The peers' codec, with no checksum since they write none. ooc chooses its chunks."""
        options = {"memory": task.budget, "progress": False}
        if task.saved and task.saved.codec == "zstd":
            options |= {"codec": "plain-zstd", "level": ZSTD_LEVEL, "checksum": False}
        if task.saved and task.saved.codec == "deflate":
            options |= {
                "codec": "zlib",
                "level": DEFLATE_LEVEL,
                "member": MEMBER,
                "checksum": False,
            }
        return options

    def run(self, task, variant):
        import ooc

        lazy = self._lazy(task)
        options = self._options(task)
        if task.out:
            lazy.save(task.out, **options)
            return None
        if isinstance(lazy, tuple):
            return ooc.evaluate(*lazy, **options)
        return np.asarray(lazy.compute(**options))

    def temp_bytes(self, task):
        import ooc

        lazy = self._lazy(task)
        lazy = lazy.data if task.layout.format == "packed" else lazy
        options = self._options(task) | ({"storage": [task.out]} if task.out else {})
        return ooc.explain(*(lazy if isinstance(lazy, tuple) else [lazy]), **options).temp_bytes


def grouped(array, stored, variant):
    """The stored chunks, or whole numbers of them in about the variant's size."""
    from dask.array.core import normalize_chunks

    if variant == "stored":
        return stored
    auto = normalize_chunks("auto", array.shape, int(variant.split()[0]) << 20, array.dtype, stored)
    return tuple(max(1, round(sizes[0] / size)) * size for sizes, size in zip(auto, stored))


class Carray:
    """One for each read, since threads cannot share a carray's cache."""

    def __init__(self, path):
        array = opened(path)
        self.path, self.shape, self.dtype = path, array.shape, array.dtype.base
        self.ndim, self.chunks = len(self.shape), (array.chunklen, *array.shape[1:])

    def __getitem__(self, key):
        return opened(self.path)[key[0]][(..., *key[1:])]


class Dask(Engine):
    variants = ("stored", "16 MiB", "64 MiB", "128 MiB")

    def reads(self, layout):
        return layout._replace(format="zarr") if layout.format == "ooc" else layout

    def writes(self, layout):
        """It has no way to write bcolz, so it gets Zarr with the same codec."""
        return layout._replace(format="zarr") if layout.format in ("ooc", "bcolz") else layout

    def _open(self, path, variant):
        import dask.array as da

        if path.endswith(".nc"):
            import h5py

            array = h5py.File(path)[MEMBER]
        else:
            array = Carray(path) if path.endswith(".bcolz") else opened(path)
        stored = getattr(array, "shards", None) or array.chunks
        meta = np.empty((0,) * array.ndim, array.dtype)
        return da.from_array(array, grouped(array, stored, variant), name=False, meta=meta)

    def _finish(self, task, lazy):
        import dask
        import dask.array as da

        if not task.out:
            return dask.compute(lazy, num_workers=THREADS)[0]
        target = create_zarr(task.out, task.saved, lazy.shape, lazy.dtype, is_result=True)
        if any(n % size for sizes, size in zip(lazy.chunks, target.chunks) for n in sizes[:-1]):
            lazy = lazy.rechunk(target.chunks)  # no two tasks may write one chunk
        da.store(lazy, target, lock=False, num_workers=THREADS)
        return None

    def run(self, task, variant):
        import dask.array as da

        return self._finish(task, task.job(da, *(self._open(p, variant) for p in task.paths)))


class Xarray(Dask):
    """On dask, with flox and numbagg. It runs where they or its reader make it more than dask."""

    def _labelled(self, path, variant):
        import xarray as xr

        if not path.endswith(".nc"):
            array = self._open(path, variant)
            return labelled(array) if array.ndim == 3 else xr.DataArray(array, dims=DIMS[:2])
        data = xr.open_dataset(path)[MEMBER]
        return data.chunk(dict(zip(DIMS, grouped(data, data.encoding["chunksizes"], variant))))

    def run(self, task, variant):
        import flox  # noqa: F401 (xarray would go on without them)
        import numbagg  # noqa: F401
        import xarray as xr

        lazy = task.job(xr, *(self._labelled(path, variant) for path in task.paths))
        if not task.out or not task.out.endswith(".nc"):
            return self._finish(task, lazy.data)
        encoding = {"zlib": True, "complevel": DEFLATE_LEVEL, "chunksizes": task.saved.chunks}
        return lazy.to_netcdf(task.out, engine="netcdf4", encoding={MEMBER: encoding})


class Blosc2(Engine):
    def reads(self, layout):
        return layout._replace(format="blosc2")

    def run(self, task, variant):
        import blosc2

        blosc2.set_nthreads(THREADS)
        lazy = task.job(blosc2, *map(opened, task.paths))
        if not task.out:
            return lazy
        lazy.compute(urlpath=task.out, **blosc2_options(task.saved, lazy.shape, is_result=True))
        return None


class Bcolz(Engine):
    def reads(self, layout):
        return layout._replace(format="bcolz")

    def run(self, task, variant):
        import bcolz

        bcolz.set_nthreads(THREADS)
        result = task.job(bcolz, *map(opened, task.paths))
        if not task.out:
            return result
        text, operands = result
        return bcolz.eval(text, "numexpr", user_dict=operands, rootdir=task.out).flush()


class Zarr(Engine):
    def run(self, task, variant):
        return task.job(np, *map(opened, task.paths))


class Tensorstore(Engine):
    def run(self, task, variant):
        import tensorstore as ts

        specs = ({"driver": "zarr3", "kvstore": f"file://{path}"} for path in task.paths)
        arrays = [ts.open(spec).result() for spec in specs]
        return task.job(ts, *arrays).read().result()


ENGINES = {
    "ooc": Ooc(),
    "dask": Dask(),
    "xarray": Xarray(),
    "blosc2": Blosc2(),
    "bcolz": Bcolz(),
    "zarr": Zarr(),
    "tensorstore": Tensorstore(),
}
