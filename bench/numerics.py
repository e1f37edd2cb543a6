"""Least squares, the SVD, top_k, a step of k-means and a power spectrum, each beside its peers.

A ratio is a peer's time over ooc's. dask tries the stored chunks and groups of them.
"""

import functools
import statistics
from typing import Any, NamedTuple

import numpy as np
from fields import field, temperature
from processes import (
    THREADS,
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

COLUMNS, CENTRES, CUTOFF = 64, 100, 1e-14
SPREAD = np.logspace(0, -10, COLUMNS)
TILE = (240, 45, 45)


def new_store(path, shape, chunks, dtype="f8", lz4=True):
    import zarr

    codec = zarr.codecs.BloscCodec(cname="lz4", shuffle="shuffle") if lz4 else "auto"
    return zarr.create_array(path, shape=shape, chunks=chunks, dtype=dtype, compressors=codec)


def truth():
    return np.random.default_rng(1).normal(size=COLUMNS)


def tall_rows(count, seed):
    """Of a matrix with condition 1e10."""
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(COLUMNS, COLUMNS))).Q
    return np.random.default_rng([2, seed]).normal(size=(count, COLUMNS)) @ (SPREAD[:, None] * turn)


def write_tall(path, rows):
    a, b = new_store(f"{path}/a", (rows, COLUMNS), (4096, COLUMNS)), np.empty(rows)
    for start in range(0, rows, 1 << 18):
        part = tall_rows(min(1 << 18, rows - start), start)
        a[start : start + len(part)], b[start : start + len(part)] = part, part @ truth()
    new_store(f"{path}/b", (rows,), (1 << 17,))[:] = b


def write_series(path, rows):
    new_store(path, (rows,), (1 << 17,))[:] = field((rows,), 0)


def write_points(path, rows):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(rows, COLUMNS))
    points += rng.normal(size=(CENTRES, COLUMNS))[rng.integers(CENTRES, size=rows)]
    new_store(path, points.shape, (2048, COLUMNS))[:] = points


def write_tiles(path, days):
    new_store(path, (days, 180, 360), TILE, "f4", lz4=False)[:] = temperature((days, 180, 360))


@functools.cache
def loaded(path):
    import zarr

    return zarr.open_array(path)[:]


def by_threads(*lazy):
    """BLAS's own threads would compete with dask's."""
    import dask
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "blas"):
        return dask.compute(*lazy, num_workers=THREADS)


def lstsq_ooc(path, out):
    import ooc

    return ooc.linalg.lstsq(ooc.open(f"{path}/a"), ooc.open(f"{path}/b"), CUTOFF)[0].compute()


def lstsq_dask(rows, path, out):
    import dask.array as da

    a, b = da.from_zarr(f"{path}/a", chunks=(rows, -1)), da.from_zarr(f"{path}/b").rechunk(rows)
    return by_threads(da.linalg.lstsq(a, b)[0])[0]


def svd_ooc(path, out, with_u=False):
    import ooc

    u, s, vh = ooc.linalg.svd(ooc.open(f"{path}/a"), full_matrices=False)
    if not with_u:
        return ooc.evaluate(s, vh)[0]
    return ooc.evaluate(s, vh, u, storage=[None, None, out], durable=False)[0]


def svd_dask(rows, path, out, with_u=False):
    import dask.array as da

    u, s, vh = da.linalg.svd(da.from_zarr(f"{path}/a", chunks=(rows, -1)))
    saving = with_u and u.store(new_store(out, u.shape, u.chunksize), lock=False, compute=False)
    return by_threads(s, vh, saving)[0]


def check_solution(x, path):
    np.testing.assert_allclose(x, truth(), atol=1e-3)


def check_values(s, path):
    np.testing.assert_allclose(s / s[0], SPREAD, rtol=0.05)


def top_k_ooc(path, out):
    import ooc

    return ooc.evaluate(*ooc.top_k(ooc.open(path), 100))[0]


def max_ooc(path, out):
    import ooc

    return ooc.open(path).max(keepdims=True).compute()  # the store has no statistics


def top_k_dask(path, out):
    import dask.array as da

    return da.from_zarr(path, chunks=1 << 21).topk(100).compute(num_workers=THREADS)


def check_largest(values, path):
    assert np.array_equal(
        values, np.sort(np.partition(loaded(path), -100)[-100:])[::-1][: len(values)]
    )


def kmeans_ooc(path, out, in_memory):
    import ooc

    x = ooc.asarray(loaded(path)) if in_memory else ooc.open(path)
    centres = x[:CENTRES].compute()
    nearest = ((centres**2).sum(1) / 2 - x @ centres.T).argmin(1)
    return ooc.groupby(x, nearest).mean().compute()


def kmeans_sklearn(path, out, steps):
    from sklearn.cluster import KMeans

    x = loaded(path)
    model = KMeans(CENTRES, init=x[:CENTRES], n_init=1, max_iter=steps, tol=0).fit(x)
    assert model.n_iter_ == steps
    return model.cluster_centers_ if steps == 1 else None


def check_centres(centres, path):
    x = loaded(path)
    parts = np.array_split(x, 100)
    nearest = np.hstack(
        [((x[:CENTRES] ** 2).sum(1) - 2 * p @ x[:CENTRES].T).argmin(1) for p in parts]
    )
    np.testing.assert_allclose(centres[7], x[nearest == 7].mean(0), atol=1e-9)


def spectrum_ooc(path, out):
    import ooc

    return (abs(ooc.fft.rfft(ooc.open(path), axis=0)) ** 2).mean((1, 2)).compute()


def spectrum_dask(tiles, library, path, out):
    import dask.array as da
    import scipy.fft

    rfft = da.fft.rfft if library == "numpy" else da.fft.fft_wrap(scipy.fft.rfft, kind="rfft")
    a = da.from_zarr(path, chunks=(-1, TILE[1], tiles * TILE[2]))
    return (abs(rfft(a, axis=0)) ** 2).mean((1, 2)).compute(num_workers=THREADS)


@functools.cache
def spectrum_numpy(path):
    rows = loaded(path).swapaxes(0, 1)
    return np.mean([(abs(np.fft.rfft(row, axis=0)) ** 2).mean(1, dtype=float) for row in rows], 0)


def check_spectrum(power, path):
    np.testing.assert_allclose(power, spectrum_numpy(path), rtol=1e-3)


class Case(NamedTuple):
    write: Any
    rows: int
    check: Any
    jobs: dict  # ooc's first


def by_dask(job, **options):
    return {f"dask, {n:,} rows": functools.partial(job, n, **options) for n in (32768, 131072)}


P = functools.partial
CASES = {
    "lstsq": Case(write_tall, 5_000_000, check_solution, {"ooc": lstsq_ooc, **by_dask(lstsq_dask)}),
    "svd": Case(write_tall, 5_000_000, check_values, {"ooc": svd_ooc, **by_dask(svd_dask)}),
    "svd-saving-u": Case(
        write_tall, 5_000_000, check_values,
        {"ooc": P(svd_ooc, with_u=True), **by_dask(svd_dask, with_u=True)},
    ),
    "top_k": Case(
        write_series, 1 << 26, check_largest,
        {"ooc": top_k_ooc, "ooc's max": max_ooc, "dask, values alone": top_k_dask},
    ),
    "k-means": Case(
        write_points, 1_000_000, check_centres,
        {
            "ooc, in memory": P(kmeans_ooc, in_memory=True),
            "ooc, from disk": P(kmeans_ooc, in_memory=False),
            "scikit-learn, a fit of 1 step": P(kmeans_sklearn, steps=1),
            "scikit-learn, a fit of 5 steps": P(kmeans_sklearn, steps=5),
        },
    ),
    "spectrum": Case(
        write_tiles, 1920, check_spectrum,
        {"ooc": spectrum_ooc} | {
            f"dask, {library}'s FFT, {tiles} tiles": P(spectrum_dask, tiles, library)
            for library in ("numpy", "scipy") for tiles in (1, 2)
        },
    ),
}  # fmt: skip


def errors(rows):
    """Of ooc and of NumPy, at condition 1e10."""
    import ooc

    a = tall_rows(rows, 0)
    found = []
    for operand in (ooc.asarray(a), a):
        x = np.asarray(np.linalg.lstsq(operand, a @ truth(), CUTOFF)[0])
        u, s, vh = map(np.asarray, np.linalg.svd(operand, full_matrices=False))
        pairs = (x, truth()), (u * s @ vh, a), (u.T @ u, np.eye(COLUMNS))
        found.append([np.linalg.norm(ours - true) / np.linalg.norm(true) for ours, true in pairs])
    return list(zip(("lstsq's solution", "U S Vh against A", "U.T U against I"), *found))


def measure(name, path, small, out, repeats):
    case, runs = CASES[name], {engine: [] for engine in CASES[name].jobs}
    with Worker() as ours, Worker() as theirs:
        for repeat in range(repeats):
            for engine, job in case.jobs.items():
                worker = ours if engine.startswith("ooc") else theirs
                if not repeat:
                    worker.call(job, path if name == "k-means" else small, out)  # imports, compiles
                    remove(out)
                runs[engine].append(run := worker.call(weighed, job, path, out))
                remove(out)
                if not repeat and run.result is not None:
                    case.check(run.result, path)
    loaded.cache_clear()
    times = {engine: statistics.median(run.seconds for run in runs[engine]) for engine in runs}
    for engine, seconds in times.items():
        cpu = statistics.median(run.cpu_seconds for run in runs[engine])
        memory = megabytes(max(run.rise for run in runs[engine]))
        ratio = seconds / next(iter(times.values()))
        row(name, engine, f"{seconds:.3f}", f"{cpu:.2f}", memory, f"{ratio:.2f}")


def main():
    parser = command_line(__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="timed runs of each engine")
    arguments = parser.parse_args()
    names = chosen([*CASES, "errors"], arguments.names)
    with folders(arguments.dir) as (inputs, outputs):

        def stored(write, rows):
            return cached(inputs / f"{write.__name__[6:]}-{rows}", lambda path: write(path, rows))

        header("case", "engine", "seconds", "CPU seconds", "memory, MB", "ratio")
        for name in filter(CASES.get, names):
            write, rows, *_ = CASES[name]
            paths = stored(write, round(rows * arguments.scale)), stored(write, rows // 32)
            measure(name, *paths, f"{outputs}/out.zarr", arguments.repeats)
    if "errors" in names:
        header("relative error", "ooc", "NumPy")
        for what, *both in errors(round(500_000 * arguments.scale)):
            row(what, *(f"{error:.1e}" for error in both))


if __name__ == "__main__":
    main()
