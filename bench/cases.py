"""The benchmark's inputs and jobs. A job is written once, for any engine's namespace `xp`."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from fields import field, photons, temperature
from layouts import Layout, labelled


class Values(NamedTuple):
    name: str
    shape: tuple
    make: Callable  # of the shape


class Input(NamedTuple):
    values: Values
    layout: Layout


class Case(NamedTuple):
    inputs: tuple[Input, ...]
    job: Callable
    peers: str
    saved: Layout | None = None  # of the result, unless it is returned
    # Where NumPy's reference or an engine has a better way to write the job: by "numpy" or its name
    own_way: dict = {}  # noqa: RUF012
    tolerance: tuple = (1e-4, 5e-3)  # relative and absolute; peers add float32 in float32
    budget: float | None = None  # for ooc, as a share of the first input
    rows_needed: Callable | None = None  # of the first input, where the floor may skip the rest
    has_floor: bool = True


# ---- Own files

DAILY = Values("temperature", (480, 360, 720), temperature)  # half a degree; 498 MB
VOLUME = Values("photons", (640, 640, 640), photons)  # 524 MB
FILES = {
    "maps": Input(DAILY, Layout("zarr", "zstd", (4, 360, 720))),
    "tiles": Input(DAILY, Layout("zarr", "zstd", (120, 90, 90))),
    "series": Input(DAILY, Layout("zarr", "zstd", (1 << 30, 36, 36))),  # all times
    "shards": Input(DAILY, Layout("zarr", "zstd", (30, 30, 30), (120, 180, 180))),
    "volume": Input(VOLUME, Layout("zarr2", "blosc-zstd", (64, 64, 64))),
    "netcdf": Input(DAILY, Layout("netcdf", "deflate", (1, 360, 720))),
    "packed": Input(DAILY, Layout("packed", "deflate")),
    "carray": Input(DAILY, Layout("bcolz", "blosc-lz4")),
}


def on(file, job, peers="dask blosc2", saved=False, **own_way):
    """A saved result has the layout of its input."""
    return Case((FILES[file],), job, peers, FILES[file].layout if saved else None, own_way)


def mean(file, axis, peers="dask blosc2"):
    return on(
        file,
        lambda xp, a: a.mean(axis=axis),
        peers,
        numpy=lambda xp, a: a.mean(axis=axis, dtype="f8"),
        xarray=lambda xp, a: a.mean(axis=axis, skipna=False),
    )


def exact_anomaly(xp, a):
    return a - a.mean(axis=0, dtype="f8").astype("f4")


def anomaly(file):
    return on(file, lambda xp, a: a - a.mean(axis=0), saved=True, numpy=exact_anomaly)


def fahrenheit(xp, a):
    return (a - 273.15) * 1.8 + 32


def monthly(xp, a):
    return a.resample(time="MS").mean()


def monthly_by_numpy(xp, a):
    months = labelled(a).time.values.astype("M8[M]")
    return np.stack([a[months == month].mean(axis=0, dtype="f8") for month in np.unique(months)])


def bcolz_eval(text):
    """bcolz computes as it saves, so the engine is handed the text and its operands."""
    return lambda xp, *arrays: (text, dict(zip("abc", arrays)))


OWN_FILES = {
    "maps-mean": mean("maps", 0),
    "maps-anomaly": anomaly("maps"),
    "tiles-mean": mean("tiles", 0),
    "tiles-anomaly": anomaly("tiles"),
    "tiles-map": on("tiles", fahrenheit, saved=True),
    "series-mean": mean("series", 0),
    "series-area-mean": mean("series", (1, 2)),
    "series-quantile": on(
        "series",
        lambda xp, a: xp.quantile(a, 0.9, axis=0),
        "dask xarray",
        xarray=lambda xp, a: a.quantile(0.9, "time"),  # by numbagg
    ),
    "shards-max": on("shards", lambda xp, a: a.max(axis=0)),
    "volume-max": on("volume", lambda xp, a: a.max(axis=1)),
    "netcdf-mean": mean("netcdf", 0, "dask xarray blosc2"),
    "packed-monthly": on("packed", monthly, "xarray", numpy=monthly_by_numpy),
    "carray-map": on(
        "carray",
        fahrenheit,
        "dask blosc2 bcolz",
        saved=True,
        bcolz=lambda xp, a: (  # numexpr would make plain constants, and the result, float64
            "(a - zero) * factor + offset",
            {"a": a} | dict(zip(["zero", "factor", "offset"], np.float32([273.15, 1.8, 32]))),
        ),
    ),
    "carray-sum": on(
        "carray", lambda xp, a: a.sum(), "dask blosc2 bcolz", numpy=lambda xp, a: a.sum(dtype="f8")
    ),
}


# ---- Beside them: writing netCDF, and reading one point's series


def point(file, peers="dask blosc2 zarr tensorstore"):
    return on(file, lambda xp, a: a[:, 200, 300], peers)._replace(has_floor=False)


FURTHER = {
    "netcdf-write": Case((FILES["maps"],), lambda xp, a: a, "xarray", FILES["netcdf"].layout),
    "point-carray": point("carray", "dask blosc2 bcolz"),
    **{f"point-{file}": point(file) for file in ("maps", "tiles", "series", "shards")},
}


# ---- Expressions

GROUPS, WINDOW, THRESHOLD = 365, 30, 14.1
OWN_FORMAT = Layout("ooc", "blosc-lz4")  # each engine puts its own in place of ooc's
OPERANDS = {
    **{
        name + suffix: ((65536, 1024), partial(field, seed=seed, dtype=dtype))
        for seed, name in enumerate("abc")
        for suffix, dtype in [("", "f8"), ("32", "f4")]
    },
    "v": ((65536 * 1024 // 3, 3), partial(field, seed=3)),
}


def expression(operands, job, peers="dask blosc2", saved=True, **own_way):
    inputs = tuple(Input(Values(name, *OPERANDS[name]), OWN_FORMAT) for name in operands.split())
    peers += " bcolz" * ("bcolz" in own_way)
    tolerance = (1e-5, 1e-5) if "32" in operands else (1e-9, 1e-9)
    return Case(inputs, job, peers, OWN_FORMAT if saved else None, own_way, tolerance)


def trig(operands):
    return expression(
        operands,
        lambda xp, a, b, c: xp.sin(a) ** 2 + xp.cos(b) * xp.exp(-c),
        bcolz=bcolz_eval("sin(a)**2 + cos(b)*exp(-c)"),
    )


def softmax(xp, a):
    e = xp.exp(a - xp.max(a, axis=1, keepdims=True))
    return e / xp.sum(e, axis=1, keepdims=True)


def moving_mean(xp, a):
    import bottleneck

    return bottleneck.move_mean(a, WINDOW, axis=0)


def moving_mean_by_dask(xp, a):
    depth = {0: (WINDOW - 1, 0)}
    return a.map_overlap(partial(moving_mean, np), depth=depth, boundary="none", dtype=float)


def moving_mean_by_numpy(xp, a):
    means = np.lib.stride_tricks.sliding_window_view(a, WINDOW, axis=0).mean(axis=-1)
    return np.concatenate([np.full_like(a[: WINDOW - 1], np.nan), means])


def days(a):
    return np.arange(len(a)) % GROUPS


def by_day(xp, a):
    groups = xp.groupby(a, days(a))
    return a - groups.mean()[groups.codes]


def by_day_by_numpy(xp, a):
    return a - np.stack([a[day::GROUPS].mean(axis=0) for day in range(GROUPS)])[days(a)]


def by_day_by_xarray(xp, a):
    groups = a.assign_coords(day=("time", days(a))).groupby("day")
    return groups - groups.mean(skipna=False)  # by flox


EXPRESSIONS = {
    "arith": expression(
        "a b c",
        lambda xp, a, b, c: 2 * a + 3 * b * c - a / b,
        bcolz=bcolz_eval("2*a + 3*b*c - a/b"),
    ),
    "trig": trig("a b c"),
    "trig32": trig("a32 b32 c32"),
    "reduce": expression(
        "a b",
        lambda xp, a, b: ((a - b) ** 2).sum(),
        saved=False,
        bcolz=lambda xp, a, b: xp.eval("sum((a - b)**2)", "numexpr", user_dict={"a": a, "b": b}),
    ),
    "stats": expression(
        "a",
        lambda xp, a: (a.mean(axis=0), a.std(axis=0), a.min(axis=0), a.max(axis=0)),
        saved=False,
    ),
    "zscore": expression("a", lambda xp, a: (a - a.mean(axis=0)) / a.std(axis=0)),
    "softmax": expression("a", softmax),
    "narrow": expression("v", lambda xp, v: v / xp.sqrt(xp.sum(v * v, axis=1, keepdims=True))),
    "filter": expression(
        "a b",
        lambda xp, a, b: a[b[:, 0] > THRESHOLD],
        "dask",
        # The mask first, or the chunks' sizes would cost another pass over a.
        dask=lambda xp, a, b: a[(b[:, 0] > THRESHOLD).compute()],
    )._replace(rows_needed=lambda a, b: b[:, 0] > THRESHOLD),
    "rolling": expression(
        "a",
        lambda xp, a: xp.rolling(a, WINDOW).mean(),
        "dask",
        dask=moving_mean_by_dask,
        numpy=moving_mean_by_numpy,
    ),
    "anomaly": expression("a", by_day, "xarray", xarray=by_day_by_xarray, numpy=by_day_by_numpy),
    "transpose": expression("a", lambda xp, a: a.T, "dask")._replace(budget=0.25),
}

SUITES = {"own-files": OWN_FILES, "further": FURTHER, "expressions": EXPRESSIONS}
CASES = OWN_FILES | FURTHER | EXPRESSIONS
