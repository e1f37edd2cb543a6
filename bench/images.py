"""Filters and labels beside dask-image, and a huge image within a small budget.

    python bench/images.py                       every case
    python bench/images.py 'gaussian*' --scale 0.5 --dir inputs

Each engine has its own process, and runs once before it is timed. dask tries several groupings of
the stored chunks, and keeps its best. Results are checked against SciPy.
"""

import functools
import math
import statistics

import numpy as np
from fields import photons
from layouts import Layout, create_zarr, opened, write
from processes import (
    THREADS,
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
from scipy import ndimage

RUNS, LIMIT = 3, 30  # and the seconds after which a run is given up
CUBES = Layout("zarr2", "blosc-zstd", (64, 64, 64))
SAVED = {  # ooc's default and zarr-python's, as each of the two spells them
    "LZ4": ({"codec": "lz4"}, Layout("zarr", "blosc-lz4", CUBES.chunks)),
    "zstd": ({"codec": "plain-zstd", "level": 0}, Layout("zarr", "zstd", CUBES.chunks)),
}
TILES = Layout("zarr", "zstd", (512, 512))
SCENE, SCENE_TILES = (4, 40000, 40000), Layout("zarr", "zstd", (1, 512, 512))
THRESHOLD, SPACING = 400, 24


def race(name, ours, theirs, variants, check):
    """Each job is a function and its arguments. Theirs takes a variant as one more."""
    with Worker() as first, Worker() as second:
        check(first.call(weighed, *ours).result)
        try:
            check(second.call(weighed, *theirs, variants[0], limit=LIMIT).result)
            tried = {v: second.call(weighed, *theirs, v, limit=LIMIT).seconds for v in variants}
            best = min(tried, key=tried.get)
        except Failure as failure:
            best, problem = None, failure
            second.__exit__()
        runs = [
            (first.call(weighed, *ours), best and second.call(weighed, *theirs, best))
            for _ in range(RUNS)
        ]
    figures = [
        (statistics.median(run.seconds for run in own), megabytes(max(run.peak for run in own)))
        for own in zip(*runs)
        if own[0]
    ]
    (seconds, peak), *peer = figures
    cells = (
        [f"{peer[0][0]:.2f} in {best}", f"{peer[0][0] / seconds:.1f}"] if peer else [problem, ""]
    )
    row(name, f"{seconds:.3f}", *cells, peak, peer[0][1] if peer else "")


def smooth_by_ooc(source, target, codec):
    import ooc

    remove(target)
    smooth = ooc.ndimage.gaussian_filter(ooc.open(source), 2)
    smooth.save(target, **SAVED[codec][0], checksum=False, durable=False, progress=False)
    return target


def smooth_by_dask(source, target, codec, chunks):
    import dask.array as da
    from dask_image.ndfilters import gaussian_filter

    remove(target)
    smooth = gaussian_filter(da.from_zarr(source, chunks=chunks), 2)
    da.store(smooth, create_zarr(target, SAVED[codec][1], smooth.shape, smooth.dtype), lock=False)
    return target


def gaussian(inputs, outputs, scale, codec):
    shape = (64 * max(1, round(4 * scale)), 1024, 1024)
    source = cached(
        inputs / f"photons-{shape[0]}.zarr", lambda to: write(to, CUBES, photons(shape))
    )
    expected, target = ndimage.gaussian_filter(opened(source)[:], 2), f"{outputs}/smooth.zarr"

    def check(path):
        saved = opened(path)
        assert saved.chunks == CUBES.chunks and (saved[:] == expected).all()

    variants = [(128, 256, 256), (256, 512, 512), CUBES.chunks]
    jobs = (smooth_by_ooc, source, target, codec), (smooth_by_dask, source, target, codec)
    race(f"Gaussian of {shape}, to {codec}", *jobs, variants, check)


def nuclei(count):
    """Poisson counts, with about so many bright discs. They lie near the points of a lattice."""
    rng, side = np.random.default_rng(0), math.ceil(math.sqrt(count))
    y, x = rng.uniform(8, 16, (2, side, 1, side, 1)).astype("f4")
    within = np.arange(SPACING, dtype="f4")
    distance = (within[:, None, None] - y) ** 2 + (within - x) ** 2
    light = 100 + 900 * (distance < rng.uniform(3, 7, y.shape) ** 2)
    return rng.poisson(light).astype("u2").reshape(side * SPACING, -1)


def objects_by_ooc(source, measures):
    import ooc

    a = ooc.open(source)
    labels, _ = ooc.ndimage.label(a > THRESHOLD)
    if not measures:
        return labels.max().compute(progress=False)
    return np.sort(ooc.ndimage.measure(labels, a).compute(progress=False)["mean"])


def objects_by_dask(source, measures, chunks):
    """It is spared the centroids, the bounding boxes and the extremes."""
    import dask
    import dask.array as da
    from dask_image import ndmeasure

    a = da.from_zarr(source, chunks=chunks)
    labels, count = ndmeasure.label(a > THRESHOLD)
    if not measures:
        return labels.max().compute()
    labels, count = dask.persist(labels, count)
    return np.sort(ndmeasure.mean(a, labels, np.arange(1, count.compute() + 1)).compute())


def objects(inputs, count, measures):
    source = cached(inputs / f"nuclei-{count}.zarr", lambda to: write(to, TILES, nuclei(count)))
    image = opened(source)[:]
    labels, found = ndimage.label(image > THRESHOLD)
    expected = np.sort(ndimage.mean(image, labels, np.arange(found) + 1)) if measures else found
    name = f"label{' and measure' * measures} {found:,} objects"
    jobs = (objects_by_ooc, source, measures), (objects_by_dask, source, measures)
    variants = [(4096, 4096), (2048, 2048)]
    race(name, *jobs, variants, lambda result: np.testing.assert_allclose(result, expected))


def ndvi(bands):
    red, infrared = bands[2].astype("f4"), bands[3].astype("f4")
    return (infrared - red) / (infrared + red + 1)


def ndvi_by_ooc(source, target):
    import ooc

    remove(target)
    mean = ooc.ndimage.uniform_filter(ndvi(ooc.open(source)), 5)
    plan = ooc.explain(mean, storage=target, memory="200MB")
    mean.save(target, memory="200MB", codec="lz4", durable=False, progress=False)
    return plan.temp_bytes, plan.bytes_read


def write_scene(path, shape, rows):
    """Chunks after the first `rows` are absent, and read as zeros."""
    scene, rng = create_zarr(path, SCENE_TILES, shape, "u2"), np.random.default_rng(0)
    strip = rng.poisson(photons((2, 512, shape[2]))[::-1] + 300).astype("u2")
    for start in range(0, rows, 512):
        scene[2:, start : start + 512] = np.roll(strip, start, 2)[:, : shape[1] - start]


def scene(inputs, outputs, scale):
    """It has its whole size at any scale, which sets the share of its chunks that are stored."""
    rows = min(SCENE[1], 512 * math.ceil(scale * SCENE[1] / 512))
    source = cached(inputs / f"scene-{rows}.zarr", lambda to: write_scene(to, SCENE, rows))
    target = f"{outputs}/ndvi.zarr"
    with Worker() as worker:
        small = cached(inputs / "scene-small.zarr", lambda to: write_scene(to, (4, 512, 512), 512))
        worker.call(ndvi_by_ooc, small, target)
        run = worker.call(weighed, ndvi_by_ooc, source, target)
    expected = ndimage.uniform_filter(ndvi(opened(source)[:, :1030]), 5)[:1024]
    np.testing.assert_allclose(opened(target)[:1024], expected, atol=1e-6)
    temporary, read = run.result
    header("NDVI and a 5 x 5 mean in 200 MB", "seconds", "used, MB", "temporary bytes", "decodes")
    decodes = f"{read / (4 * SCENE[1] * SCENE[2]):.2f}"
    row(
        f"{SCENE}, {rows:,} rows stored",
        f"{run.seconds:.1f}",
        megabytes(run.rise),
        temporary,
        decodes,
    )


CASES = {
    "gaussian-lz4": functools.partial(gaussian, codec="LZ4"),
    "gaussian-zstd": functools.partial(gaussian, codec="zstd"),
    "label": lambda inputs, _, scale: objects(inputs, round(100_000 * scale), False),
    "measure-few": lambda inputs, _, scale: objects(inputs, 100, True),
    "measure": lambda inputs, _, scale: objects(inputs, round(100_000 * scale), True),
    "ndvi": scene,
}


def main():
    options = command_line(__doc__).parse_args()
    print(f"{THREADS} threads, a warm page cache.")
    header("", "ooc, s", "dask-image, s", "dask-image / ooc", "peak of ooc, MB", "of dask, MB")
    with folders(options.dir) as (inputs, outputs):
        for name in chosen(CASES, options.names):
            CASES[name](inputs, outputs, options.scale)


if __name__ == "__main__":
    main()
