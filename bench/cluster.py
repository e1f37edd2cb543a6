"""ooc on a cluster of two single-threaded workers, against dask.array there and two local threads.

Each engine reads and writes its own format, with LZ4 at level 5 and byte shuffle. The figure is the
median of interleaved runs after a warm-up, and dask gets the best of a few chunk sizes.

    python bench/cluster.py [--rows 65536] [--repeats 5] [--folder PATH]
"""

import argparse
import functools
import statistics
import tempfile
import time

import dask.array as da
import numpy as np
import zarr
from cases import EXPRESSIONS
from distributed import Client, LocalCluster
from fields import field
from zarr.codecs import BloscCodec

import ooc

NAMES = ("arith", "reduce", "zscore")
DASK_CHUNKLENS = (2048, 8192)  # 16 and 64 MiB
CODEC = BloscCodec(cname="lz4", clevel=5, shuffle="shuffle")


def workload(name):
    case = EXPRESSIONS[name]
    return [source.values.name for source in case.inputs], case.job


def create_zarr(path, shape, chunklen):
    chunks = (min(chunklen, shape[0]), *shape[1:])
    return zarr.create_array(path, shape=shape, chunks=chunks, dtype="f8", compressors=CODEC)


def run_ooc(folder, name, out, **options):
    operands, expression = workload(name)
    lazy = expression(ooc, *(ooc.open(f"{folder}/{x}.bcolz") for x in operands))
    path = f"{out}/z.bcolz" if EXPRESSIONS[name].saved else None
    return ooc.evaluate(lazy, storage=[path], progress=False, **options)


def run_dask(folder, name, out, chunklen):
    operands, expression = workload(name)
    lazy = expression(da, *(da.from_zarr(f"{folder}/{x}{chunklen}.zarr") for x in operands))
    if not EXPRESSIONS[name].saved:
        return lazy.compute()
    stored = create_zarr(f"{out}/z.zarr", lazy.shape, chunklen)
    da.store(lazy, stored, lock=False)
    return stored


def measure(engines, folder, name, expected, repeats):
    times = {label: [] for label in engines}
    for repeat in range(repeats + 1):
        for label, engine in engines.items():
            with tempfile.TemporaryDirectory(dir=folder) as out:
                start = time.perf_counter()
                result = engine(folder, name, out)
                times[label].append(time.perf_counter() - start)
                if not repeat:
                    np.testing.assert_allclose(np.asarray(result), expected, rtol=1e-9, atol=1e-9)
    return {label: statistics.median(runs[1:]) for label, runs in times.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rows", type=int, default=65536, help="of 1,024 float64 each")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--folder", help="for the data; by default the system's temporary one")
    args = parser.parse_args()
    settings = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": None}
    with (
        tempfile.TemporaryDirectory(dir=args.folder) as folder,
        LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster,
        Client(cluster) as client,
    ):
        data = {name: field((args.rows, 1024), seed, "f8") for seed, name in enumerate("abc")}
        for name, values in data.items():
            ooc.asarray(values).save(f"{folder}/{name}.bcolz", progress=False)
            for chunklen in DASK_CHUNKLENS:
                create_zarr(f"{folder}/{name}{chunklen}.zarr", values.shape, chunklen)[:] = values
        engines = {
            "threads": functools.partial(run_ooc, threads=2),
            "cluster": functools.partial(run_ooc, executor=client),
        } | {n: functools.partial(run_dask, chunklen=n) for n in DASK_CHUNKLENS}
        print("| seconds | threads | cluster | dask | dask / cluster | cluster / threads |")
        print("|---|---|---|---|---|---|")
        for name in NAMES:
            operands, expression = workload(name)
            expected = expression(np, *(data[x] for x in operands))
            times = measure(engines, folder, name, expected, args.repeats)
            local, ours = times["threads"], times["cluster"]
            theirs = min(times[n] for n in DASK_CHUNKLENS)
            figures = (local, ours, theirs, theirs / ours, ours / local)
            print(f"| {name} |", *(f"{figure:.2f} |" for figure in figures), flush=True)


if __name__ == "__main__":
    main()
