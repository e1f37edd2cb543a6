"""Each engine at its best: its own format, LZ4 level 5 with byte shuffle, and no flushing.

An engine stores operands, runs a workload to `out` or into memory, and loads what it stored.
Imports are inside the methods, since each engine runs in a process of its own.
"""

import os
import threading

import numpy as np
from workloads import IN_MEMORY, WINDOW, WORKLOADS, days

THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


class Ooc:
    suffix, workloads = ".bcolz", tuple(WORKLOADS)

    def store(self, values, path):
        import ooc

        ooc.asarray(values).save(path)

    def load(self, path):
        import ooc

        return ooc.open(path).compute()

    def run(self, name, paths, out):
        import ooc

        arrays, options = [ooc.open(path) for path in paths], {}
        if name == "rolling":
            result = ooc.rolling(arrays[0], WINDOW).mean()
        elif name == "anomaly":
            groups = ooc.groupby(arrays[0], days(len(arrays[0])))
            result = arrays[0] - groups.mean()[groups.codes]
        else:
            result = WORKLOADS[name][1](ooc, *arrays)
        if name == "transpose":
            options["memory"] = arrays[0].nbytes // 4
        if name in IN_MEMORY:
            return ooc.evaluate(*result) if isinstance(result, tuple) else result.compute()
        result.save(out, **options)


class Floor(Ooc):
    """The same reads, decodes, encodes and writes on the same threads, with no arithmetic.

    It writes the real result, read from an uncompressed copy in memory a chunk at a time.
    """

    workloads = ("arith", "reduce")
    result = None

    def run(self, name, paths, out):
        import ooc
        from ooc.storage.formats import create_output, open_store
        from ooc.storage.protocols import WriteOptions

        sources = [open_store(path) for path in paths]
        first, output = sources[0], None
        if name not in IN_MEMORY:
            if self.result is None:
                self.result = WORKLOADS[name][1](ooc, *map(ooc.open, paths)).compute()
            output = create_output(out, WriteOptions())
            sink = output.add(None, first.shape, first.dtype)
        starts = iter(range(0, first.shape[0], first.chunklen))

        def work():
            buffers = [np.empty((first.chunklen, *first.shape[1:])) for _ in sources]
            for start in starts:
                stop = min(start + first.chunklen, first.shape[0])
                for source, buffer in zip(sources, buffers):
                    source.read(start, stop, buffer[: stop - start])
                if output:
                    sink.write(start, self.result[start:stop])

        threads = [threading.Thread(target=work) for _ in range(THREADS)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        if output:
            output.publish()
            output.close()


class OocZarr(Ooc):
    """On the very stores that dask reads."""

    suffix, workloads = "-16.zarr", ("arith", "reduce", "zscore")

    def store(self, values, path):
        Dask(16).store(values, path)


class Dask:
    workloads = tuple(WORKLOADS)

    def __init__(self, mebibytes):
        self.chunk_bytes, self.suffix = mebibytes << 20, f"-{mebibytes}.zarr"

    def _create(self, path, like, chunks=None):
        import zarr

        rows = max(1, self.chunk_bytes // (like.dtype.itemsize * like.shape[1]))
        codec = zarr.codecs.BloscCodec(cname="lz4", clevel=5, shuffle="shuffle")
        chunks = chunks or (rows, like.shape[1])
        return zarr.create_array(
            path, shape=like.shape, chunks=chunks, dtype=like.dtype, compressors=codec
        )

    def store(self, values, path):
        self._create(path, values)[:] = values

    def load(self, path):
        import zarr

        return zarr.open_array(path)[:]

    def run(self, name, paths, out):
        import dask
        import dask.array as da

        arrays = [da.from_zarr(path) for path in paths]
        if name == "rolling":
            result = arrays[0].map_overlap(
                lambda rows: WORKLOADS[name][1](np, rows),
                depth={0: (WINDOW - 1, 0)},
                boundary="none",
                dtype=float,
            )
        elif name == "anomaly":
            import xarray as xr  # which uses flox

            data = xr.DataArray(
                arrays[0], dims=("time", "x"), coords={"day": ("time", days(len(arrays[0])))}
            )
            result = (data.groupby("day") - data.groupby("day").mean(skipna=False)).data
        elif (
            name == "filter"
        ):  # the mask first, or the chunks' sizes would cost another pass over a
            result = arrays[0][(arrays[1][:, 0] > 14.1).compute()]
        else:
            result = WORKLOADS[name][1](da, *arrays)
        if name in IN_MEMORY:
            return dask.compute(result, num_workers=THREADS)[0]
        target = self._create(out, result)
        da.store(result.rechunk(target.chunks), target, lock=False, num_workers=THREADS)


class Blosc2:
    suffix = ".b2nd"
    workloads = ("arith", "trig", "trig32", "reduce", "stats", "zscore", "softmax", "narrow")

    def _settings(self):
        import blosc2

        return blosc2.CParams(codec=blosc2.Codec.LZ4, clevel=5, nthreads=THREADS)

    def store(self, values, path):
        import blosc2

        blosc2.asarray(values, urlpath=path, cparams=self._settings())

    def load(self, path):
        import blosc2

        return blosc2.open(path, mode="r")[:]

    def run(self, name, paths, out):
        import blosc2

        result = WORKLOADS[name][1](blosc2, *(blosc2.open(path, mode="r") for path in paths))
        if name in IN_MEMORY:
            return result
        result.compute(urlpath=out, cparams=self._settings())


class Bcolz:
    suffix = "-native.bcolz"
    EXPRESSIONS = (
        ("arith", "2*a + 3*b*c - a/b"),
        ("trig", "sin(a)**2 + cos(b)*exp(-c)"),
        ("trig32", "sin(a)**2 + cos(b)*exp(-c)"),
        ("reduce", "sum((a - b)**2)"),
    )
    workloads = tuple(dict(EXPRESSIONS))

    def store(self, values, path):
        import bcolz

        bcolz.carray(values, rootdir=path, cparams=bcolz.cparams(5, 1, "lz4")).flush()

    def load(self, path):
        import bcolz

        return bcolz.open(path, mode="r")[:]

    def run(self, name, paths, out):
        import bcolz

        arrays = dict(zip("abc", (bcolz.open(path, mode="r") for path in paths)))
        to = {} if name in IN_MEMORY else {"rootdir": out, "cparams": bcolz.cparams(5, 1, "lz4")}
        result = bcolz.eval(dict(self.EXPRESSIONS)[name], vm="numexpr", user_dict=arrays, **to)
        return result.flush() if to else result


ENGINES = {
    "ooc": Ooc(),
    "floor": Floor(),
    "ooc on Zarr": OocZarr(),
    "dask 16 MiB": Dask(16),
    "dask 64 MiB": Dask(64),
    "blosc2": Blosc2(),
    "bcolz": Bcolz(),
}
PEERS = ("dask 16 MiB", "dask 64 MiB", "blosc2", "bcolz")
