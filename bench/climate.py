"""Climate analyses through xarray: on ooc, and on dask with flox and numbagg.

    python bench/climate.py                  every job, on one file of each kind
    python bench/climate.py 'anomaly-*' --dir inputs
    python bench/climate.py --scale 10 --alone --memory 200     memory, at ten times the size

Both engines run the same xarray code, from opening the file to a result in memory or in Zarr. dask
tries the stored chunks and groups of them, and is timed in the fastest. The figure is the median of
the runs that follow, in which the engines take turns. Results are checked against NumPy.
"""

import os
import statistics

import numpy as np
from cases import Values
from engines import Dask, grouped
from fields import temperature
from layouts import DIMS, MEMBER, labelled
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
    timed,
    weighed,
)
from suite import Inputs, check

YEARS = Values("years", (3652, 96, 192), temperature)  # daily, at two degrees; 269 MB
FILES = {
    "nc": {"zlib": True, "chunksizes": (1, 96, 192)},  # as CMIP's models write
    "zarr": {"chunks": (365, 48, 48)},  # zstd
}


def anomaly(tas):
    months = tas.groupby("time.month")
    return months - months.mean()


def percentile(tas):
    """For each day of the year. dask needs whole series for it."""
    return tas.chunk({"time": -1}).groupby("time.dayofyear").quantile(0.9)


def area_mean(tas):
    return tas.weighted(np.cos(np.deg2rad(tas.lat))).mean(["lat", "lon"])


def trend(tas):
    """Per day. Skipping NaN would make dask fit each series on its own."""
    fit = tas.polyfit("time", 1, skipna=False)
    return fit.polyfit_coefficients.sel(degree=1) * 86_400e9


JOBS = {"anomaly": anomaly, "percentile": percentile, "area-mean": area_mean, "trend": trend}
SAVED = {"anomaly"}


def with_coordinates(values):
    return labelled(values).assign_coords(lat=np.linspace(-89, 89, values.shape[1]))


def by_numpy(job, values):
    tas = with_coordinates(values)
    if job == "anomaly":
        months = tas.time.dt.month.values - 1
        means = np.stack([values[months == month].mean(0, "f8") for month in range(12)])
        return values - means.astype("f4")[months]
    if job == "percentile":
        days = tas.time.dt.dayofyear.values
        return np.stack([np.quantile(values[days == day], 0.9, 0) for day in np.unique(days)])
    if job == "area-mean":
        return np.average(values.mean(2, "f8"), 1, np.cos(np.deg2rad(tas.lat.values)))
    days = np.arange(len(values)) - (len(values) - 1) / 2
    return np.einsum("t,t...->...", days / (days @ days), values)


def write(path, kind, values):
    tas, encoding = with_coordinates(values), {MEMBER: FILES[kind]}
    (tas.to_netcdf if kind == "nc" else tas.to_zarr)(path, encoding=encoding)


def finish(lazy, out):
    """A saved result gets xarray's default codec, which is zstd."""
    if out:
        lazy.drop_encoding().to_zarr(out)
        return None
    return lazy.transpose(..., *DIMS[1:], missing_dims="ignore").values


def on_ooc(job, path, out, memory):
    import xarray as xr

    import ooc

    with ooc.config(memory=memory, progress=False):
        return finish(
            JOBS[job](xr.open_dataset(path, chunks={}, chunked_array_type="ooc").tas), out
        )


def on_dask(job, path, out, variant):
    import dask
    import flox  # noqa: F401 (xarray would go on without them)
    import numbagg  # noqa: F401
    import xarray as xr

    tas = xr.open_dataset(path).tas
    stored = tuple(tas.encoding["preferred_chunks"].values())
    lazy = JOBS[job](tas.chunk(dict(zip(DIMS, grouped(tas, stored, variant)))))
    if out:  # Zarr needs even chunks
        lazy = lazy.chunk(dict(zip(DIMS, grouped(tas, stored, variant))))
    with dask.config.set(num_workers=THREADS):
        return finish(lazy, out)


def measure(job, path, out, expected, options):
    """For each engine: its first run, its timed runs and its variant. Then ooc's memory."""

    def run(worker, function, variant, how=timed, checked=False):
        done = worker.call(how, function, job, path, out, variant)
        if checked:
            import zarr

            result = zarr.open_array(f"{out}/{MEMBER}") if out else done.result
            check(result, expected, (1e-4, 1e-7 if job == "trend" else 5e-3))
        remove(out or "")
        return done

    budget = int(options.memory * 1e6)
    with Worker() as ours, Worker() as theirs:
        first, variant = run(ours, on_ooc, budget, checked=True), None
        if not options.alone:
            run(theirs, on_dask, Dask.variants[1], checked=True)
            variant = min(Dask.variants, key=lambda each: run(theirs, on_dask, each).seconds)
        own, peer = [], []
        for _ in range(options.repeats):
            own.append(run(ours, on_ooc, budget))
            peer += [run(theirs, on_dask, variant)] if variant else []
        weight = run(ours, on_ooc, budget, weighed)
    used = max(0, weight.rise - (0 if out else weight.result.nbytes))
    return first, own, peer, variant, f"{megabytes(used)} / {megabytes(budget)}"


def main():
    parser = command_line(__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--memory", type=float, default=2**30 / 1e6, help="ooc's budget, in MB")
    parser.add_argument("--alone", action="store_true", help="leave dask out")
    options = parser.parse_args()
    names = chosen([f"{job}-{kind}" for job in JOBS for kind in FILES], options.names)
    ratios = []
    with folders(options.dir) as (folder, outputs):
        os.environ["OOC_CACHE_DIR"] = f"{outputs}/compiled"
        values = Inputs(folder, options.scale).values(YEARS)
        header(
            "", "ooc, s", "dask, s", "dask / ooc", "dask's chunks", "ooc's first run, s",
            "ooc used / budget, MB", "peak of ooc, MB", "of dask, MB",
        )  # fmt: skip
        for job, kind in (name.rsplit("-", 1) for name in names):
            stem = folder / f"climate-{len(values)}.{kind}"
            path = cached(stem, lambda path, kind=kind: write(path, kind, values))
            out = f"{outputs}/result.zarr" if job in SAVED else None
            first, *runs, variant, used = measure(job, path, out, by_numpy(job, values), options)
            own, peer = (statistics.median([r.seconds for r in rs] or [np.nan]) for rs in runs)
            peaks = (megabytes(max([r.peak for r in rs], default=np.nan)) for rs in runs)
            ratios.append(peer / own)
            times = (f"{figure:.2f}" for figure in (own, peer, ratios[-1]))
            row(f"{job}-{kind}", *times, variant, f"{first.seconds:.1f}", used, *peaks)
    if not options.alone:
        mean = statistics.geometric_mean(ratios)
        print(
            f"\n{THREADS} threads. dask / ooc: geometric mean {mean:.2f}, least {min(ratios):.2f}."
        )


if __name__ == "__main__":
    main()
