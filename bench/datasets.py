"""Many netCDF files: opening them by pattern, and converting them to one Zarr store.

The peer is xarray's open_mfdataset, with the options that skip its comparisons of coordinates.
ooc makes those comparisons when it converts. Both write plain zstd, in the same chunks.
"""

import glob
import os
import statistics

import numpy as np
from processes import (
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

MEMORY = 200_000_000
VARIABLES = {"tas": ("air_temperature", "K"), "ps": ("surface_air_pressure", "hPa")}
QUICKEST = {
    "combine": "nested", "concat_dim": "time", "data_vars": "minimal", "coords": "minimal",
    "compat": "override", "join": "override",
}  # fmt: skip


def field(day, name, shape):
    smooth = 280 + 20 * np.cos(np.linspace(-1.5, 1.5, shape[1]))[:, None] + np.sin(day / 58)
    noise = np.random.default_rng([day, len(name)]).standard_normal(shape, np.float32)
    return smooth.astype(np.float32) + noise


def write_days(folder, days, shape):
    """As a model writes them: deflated, with coordinates, bounds and the usual attributes."""
    import netCDF4

    os.mkdir(folder)
    for day in range(days):
        with netCDF4.Dataset(f"{folder}/day_{day:05}.nc", "w") as file:
            file.setncatts({"Conventions": "CF-1.8", "title": "A model run", "history": f"{day}"})
            for name, length in zip(("time", "lat", "lon", "bnds"), (None, *shape[1:], 2)):
                file.createDimension(name, length)
            hours = 24 * (day + np.arange(shape[0] + 1) / shape[0])
            axes = {
                "time": (hours[:-1], "time", "hours since 2000-01-01"),
                "lat": (np.linspace(-90, 90, shape[1]), "latitude", "degrees_north"),
                "lon": (np.arange(shape[2]) * 360 / shape[2], "longitude", "degrees_east"),
            }
            for name, (values, meaning, units) in axes.items():
                variable = file.createVariable(name, "f8", name)
                variable.setncatts({"standard_name": meaning, "units": units})
                variable[:] = values
            file["time"].setncatts({"calendar": "standard", "bounds": "time_bnds"})
            bounds = file.createVariable("time_bnds", "f8", ("time", "bnds"))
            bounds[:] = np.stack([hours[:-1], hours[1:]], 1)
            for name, (meaning, units) in VARIABLES.items():
                variable = file.createVariable(name, "f4", tuple(axes), "zlib", fill_value=np.nan)
                variable.setncatts({"standard_name": meaning, "long_name": name, "units": units})
                variable[:] = field(day, name, shape)


def open_by_ooc(pattern, _):
    import ooc

    return ooc.open(pattern, "tas").shape


def open_by_xarray(pattern, _):
    import xarray as xr

    with xr.open_mfdataset(sorted(glob.glob(pattern)), **QUICKEST) as dataset:
        return dataset.tas.shape


def convert_by_ooc(pattern, target):
    import ooc

    ooc.convert(pattern, target, chunks={"time": 32}, codec="plain-zstd", level=0, memory=MEMORY)


def convert_by_xarray(pattern, target):
    import xarray as xr

    with xr.open_mfdataset(sorted(glob.glob(pattern)), chunks=-1, **QUICKEST) as dataset:
        dataset.chunk(time=32).to_zarr(target)


def check(target, days, shape):
    import xarray as xr

    with xr.open_zarr(target, chunks=None) as dataset:
        assert len(dataset.time) == days * shape[0] and dataset.indexes["time"].is_unique
        for name in VARIABLES:
            for day in range(0, days, 1 + days // 40):
                stored = dataset[name][day * shape[0] : (day + 1) * shape[0]].values
                assert np.array_equal(stored, field(day, name, shape))


# The number of files, the shape of a variable in each, and the jobs.
CASES = {
    "open": (5000, (1, 18, 36), open_by_ooc, open_by_xarray),
    "convert": (365, (4, 144, 288), convert_by_ooc, convert_by_xarray),
    "hourly": (365, (24, 144, 288), convert_by_ooc, convert_by_xarray),
}


def main():
    parser = command_line(__doc__)
    parser.add_argument("--repeats", type=int, default=1, help="timed runs of each engine")
    parser.add_argument("--alone", action="store_true", help="leave xarray out")
    arguments = parser.parse_args()
    header("case", "files", "engine", "seconds", "peak, MB", "rise, MB", "speed-up of ooc")
    with folders(arguments.dir) as (inputs, outputs):
        for name in chosen(CASES, arguments.names):
            days, shape, *jobs = CASES[name]
            days, target = round(days * arguments.scale), f"{outputs}/all.zarr"
            folder = cached(inputs / f"{name}-{days}", lambda at: write_days(at, days, shape))  # noqa: B023
            runs = {job: [] for job in jobs[: 2 - arguments.alone]}
            for job in [*runs] * arguments.repeats:
                with Worker() as worker:
                    worker.call(job, f"{folder}/day_0000?.nc", target)  # imports and compiles
                    remove(target)
                    runs[job].append(worker.call(weighed, job, f"{folder}/*.nc", target))
                if runs[job][-1].result is None:
                    check(target, days, shape)
                else:
                    assert runs[job][-1].result == (days * shape[0], *shape[1:])
                remove(target)
            times = {job: statistics.median(run.seconds for run in runs[job]) for job in runs}
            for job, seconds in times.items():
                peak, rise = (max(getattr(r, key) for r in runs[job]) for key in ("peak", "rise"))
                ratio = "" if job is jobs[0] else f"{seconds / times[jobs[0]]:.1f}x"
                engine = job.__name__.rpartition("_")[2]
                row(name, days, engine, f"{seconds:.2f}", megabytes(peak), megabytes(rise), ratio)


if __name__ == "__main__":
    main()
