"""Measured peak memory against the budget: for each codec and kind of operation, and as data grows.

Each case has its own process and saves its result. Memory is the rise of the resident peak in a
second run, above where the process stood after the first. Inputs are 128 MB, at full precision.
A refusal that names the budget counts as staying within it.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from fields import field
from processes import (
    Failure,
    Worker,
    cached,
    chosen,
    command_line,
    folders,
    header,
    megabytes,
    remove,
    row,
    weighed,
)

import ooc

ROWS, MAP = 1024, (128, 128)
WHOLE_MAPS, TILES = (16, *MAP), (256, 32, 32)  # 2 MiB each


def to_bcolz(path, values, codec):
    import bcolz

    bcolz.carray(values, rootdir=path, cparams=bcolz.cparams(1, 1, codec)).flush()


def to_zarr(path, values, codec, chunks=WHOLE_MAPS, **layout):
    import zarr

    codecs = {
        "none": None,
        "zstd": zarr.codecs.ZstdCodec(),
        "gzip": zarr.codecs.GzipCodec(level=1),
        "blosc": zarr.codecs.BloscCodec(cname="zstd", clevel=1),
    }
    compressors = "auto" if codec == "default" else codecs[codec]
    zarr.create_array(path, data=values, chunks=chunks, compressors=compressors, **layout)


def to_hdf5(path, values, codec):
    import h5py
    import hdf5plugin

    filters = {
        "none": {},
        "deflate": {"compression": 1, "shuffle": True, "fletcher32": True},
        "lzf": {"compression": "lzf"},
        "blosc": hdf5plugin.Blosc(),
        "zstd": hdf5plugin.Zstd(),
        "lz4": hdf5plugin.LZ4(),
    }
    with h5py.File(path, "w") as file:
        file.create_dataset("a", data=values, chunks=WHOLE_MAPS, **filters[codec])


def to_sparse_zarr(path, values, shape):
    """Only a corner is stored, so that a vast shape costs no disk."""
    import zarr

    array = zarr.create_array(path, shape=shape, chunks=(1, 1000, 1000), dtype="f4", fill_value=1)
    array[0, :1000, :1000] = np.resize(values, (1000, 1000))


def each(write, suffix, *codecs):
    return {f"{codec}{suffix}": functools.partial(write, codec=codec) for codec in codecs}


# By the name of the file: what writes it.
CODECS = {
    **each(to_bcolz, ".bcolz", "blosclz", "lz4", "lz4hc", "zlib", "zstd"),
    **each(to_zarr, ".zarr", "none", "zstd", "gzip", "blosc"),
    "version2.zarr": functools.partial(to_zarr, codec="default", zarr_format=2),
    "tiles.zarr": functools.partial(to_zarr, codec="zstd", chunks=TILES),
    "shards.zarr": functools.partial(to_zarr, codec="zstd", chunks=(16, 32, 32), shards=WHOLE_MAPS),
    **each(to_hdf5, ".h5", "none", "deflate", "lzf", "blosc", "zstd", "lz4"),
    "none.npy": np.save,
}
INPUTS = CODECS | {
    "own.bcolz": lambda path, values: ooc.asarray(values).save(path),
    "1x40000x40000.zarr": functools.partial(to_sparse_zarr, shape=(1, 40000, 40000)),
    "4x20000x20000.zarr": functools.partial(to_sparse_zarr, shape=(4, 20000, 20000)),
}
# By the name of the file: the options that ooc saves it with.
OUTPUTS = {
    **{
        f"{codec}{suffix}": {"codec": codec, "level": 1}
        for suffix in (".bcolz", ".zarr")
        for codec in ("blosclz", "lz4", "lz4hc", "zlib", "zstd")
    },
    "zstd9.bcolz": {"codec": "zstd", "level": 9},
    "none.h5": {},
    "zlib.h5": {"codec": "zlib", "level": 1},
    "lzf.h5": {"codec": "lzf"},
    "none.npy": {},
}


class Case(NamedTuple):
    expression: Callable
    budget: int = 32  # MB
    source: str = "own.bcolz"
    target: str = "lz4.bcolz"
    grows: bool = False  # whether it also runs on ten times the rows


def anomaly(a):
    return a - a.mean(0)


def scattered(a):
    return a[np.random.default_rng(0).permutation(len(a))]


def by_remainder(a, groups):
    return ooc.groupby(a, ooc.arange(len(a)) % groups).mean()


def flat(a):
    return a.reshape(len(a), -1)


CASES = {
    **{f"read-{name}": Case(lambda a: a.mean(0), source=name) for name in CODECS},
    **{f"write-{name}": Case(lambda a: a + 1, target=name) for name in OUTPUTS},
    "map": Case(lambda a: 2 * a + np.sin(a), grows=True),
    "sum": Case(lambda a: a.sum(), grows=True),
    "zscore": Case(lambda a: anomaly(a) / a.std(0), grows=True),
    "anomaly-tiles": Case(anomaly, source="tiles.zarr", grows=True),
    "argmax": Case(lambda a: a.argmax(0)),
    "cumsum": Case(lambda a: a.cumsum(0)),
    "rolling": Case(lambda a: ooc.rolling(a, 30).mean()),
    "stencil": Case(lambda a: a[2:] - 2 * a[1:-1] + a[:-2]),
    "overlap": Case(lambda a: ooc.map_overlap(np.negative, a, depth=2)),
    "gaussian-tiles": Case(
        lambda a: ooc.ndimage.gaussian_filter(a, 1), 128, "tiles.zarr", grows=True
    ),
    "label": Case(lambda a: ooc.ndimage.label(a > 12)[0], 96),
    "zoom": Case(lambda a: ooc.ndimage.zoom(a, 0.7, order=1), 128),
    "concat": Case(lambda a: ooc.concat([a, a[::-1]], axis=1)),
    "filter": Case(lambda a: a[a > 12]),
    "take": Case(scattered),
    "transpose": Case(lambda a: flat(a).T, grows=True),
    "sort": Case(lambda a: np.sort(a.ravel()), grows=True),
    "argsort-axis0": Case(lambda a: np.argsort(a, axis=0)),
    "median": Case(np.median, grows=True),
    "median-axis0": Case(lambda a: np.median(a, axis=0), 48, grows=True),
    "median-axis0-tiles": Case(lambda a: np.median(a, axis=0), 48, "tiles.zarr"),
    "unique": Case(lambda a: np.unique(a.astype("f4"))),
    "groups-few": Case(lambda a: by_remainder(a, 12), grows=True),
    "groups-many": Case(lambda a: by_remainder(a, max(1, len(a) // 4)), grows=True),
    "matmul": Case(lambda a: a.reshape(-1, 512).T @ a.reshape(-1, 512)),
    "histogram": Case(lambda a: np.histogram(a, 100)[0]),
    "histogram-10M": Case(lambda a: np.histogram(a, 10_000_000, (0, 20))[0]),
    "pad-wide": Case(lambda a: np.pad(a.ravel(), 20_000_000, "reflect")),
    "pad-wide-edge": Case(lambda a: np.pad(a[:, 0, 0], 20_000_000, "edge")),
    "pad-columns": Case(lambda a: np.pad(flat(a)[:8], ((0, 0), (500_000, 500_000)), "reflect")),
    "pad-constant": Case(lambda a: np.pad(a[:8], ((0, 0), (1000, 1000), (1000, 1000)))),
    "sum-1x40000x40000": Case(lambda a: a.sum(), source="1x40000x40000.zarr"),
    "sum-4x20000x20000": Case(lambda a: a.sum(), source="4x20000x20000.zarr"),
}


def save(case, source, target, threads):
    if source.endswith(".h5"):
        import hdf5plugin  # noqa: F401
    result = case.expression(ooc.open(source))
    options = {"memory": case.budget * 10**6, "threads": threads, "progress": False}
    if result.ndim:
        result.save(target, **options, **OUTPUTS[case.target])
    else:
        result.compute(**options)


def measure(case, rows, inputs, outputs, options):
    def write(path):
        INPUTS[case.source](path, field((rows, *MAP), 0))

    source, target = cached(inputs / f"memory-{rows}-{case.source}", write), outputs / case.target
    with Worker() as worker:
        for _ in range(2):
            remove(target)
            job = save, case, source, target, options.threads
            run = worker.call(weighed, *job, limit=options.limit)
    remove(target)
    return run


def main():
    parser = command_line(__doc__)
    parser.add_argument("--no-growth", action="store_true", help="skip ten times the rows")
    parser.add_argument("--threads", type=int, default=4)
    parser.add_argument("--limit", type=float, default=120, help="seconds for each run")
    options = parser.parse_args()
    names, rows = chosen(list(CASES), options.names), max(64, round(ROWS * options.scale))
    header("case", "budget, MB", "used, MB", "s", "MB at 10 times the rows", "s", "outcome")
    with folders(options.dir) as (inputs, outputs):
        for name in names:
            case, runs, outcome = CASES[name], [], "ok"
            try:
                for times in (1, 10) if case.grows and not options.no_growth else (1,):
                    runs.append(measure(case, times * rows, inputs, outputs, options))
            except Failure as failure:
                outcome = str(failure).replace("MemoryBudgetError", "refused")
            if any(run.rise > case.budget * 10**6 for run in runs):
                outcome = "OVER BUDGET"
            cells = [cell for run in runs for cell in (megabytes(run.rise), f"{run.seconds:.2f}")]
            row(name, case.budget, *cells, *[""] * (4 - len(cells)), outcome)


if __name__ == "__main__":
    main()
