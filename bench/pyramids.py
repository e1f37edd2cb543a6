"""A stack of TIFF planes to an OME-Zarr pyramid of four levels, in Blosc with LZ4.

"files" has a file for each plane, as tifffile writes it by default. "deflate" is one compressed
file. ome-zarr gets the planes from tifffile through dask, and tries each way of downsampling.
It pins packages that the other benchmarks need, so give it an environment of its own:

    python -m venv other && other/bin/pip install ".[images]" ome-zarr
    other/bin/python bench/pyramids.py
"""

import glob
import statistics

import numpy as np
from fields import photons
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

PLANES, SIDE, LEVELS, CHUNKS = 60, 2048, 4, (1, 512, 512)
METHODS = ("resize", "local_mean", "nearest")


def write(folder, case, planes):
    import os

    import tifffile

    os.mkdir(folder)
    values = np.resize(photons((min(planes, 6), SIDE, SIDE)), (planes, SIDE, SIDE))
    if case == "deflate":
        tifffile.imwrite(f"{folder}/z.tif", values, compression="zlib", photometric="minisblack")
    for at, plane in enumerate(values if case == "files" else ()):
        tifffile.imwrite(f"{folder}/z{at:04}.tif", plane)


def pages(folder, planes):
    files = sorted(glob.glob(f"{folder}/*.tif"))
    return [(files[0], at) if len(files) == 1 else (files[at], 0) for at in range(planes)]


def by_ooc(folder, planes, target, _):
    import ooc

    stack = ooc.open(f"{folder}/*.tif", stack=not glob.glob(f"{folder}/z.tif"))
    stack.save(target, dims=("z", "y", "x"), levels=LEVELS, chunks=CHUNKS)


def by_ome_zarr(folder, planes, target, method):
    import dask
    import dask.array as da
    import tifffile
    from ome_zarr.writer import write_image
    from zarr.codecs import BloscCodec

    read = dask.delayed(lambda file, page: tifffile.imread(file, key=page, maxworkers=1))
    stack = da.stack(
        [da.from_delayed(read(*at), (SIDE, SIDE), "u2") for at in pages(folder, planes)]
    )
    layout = {
        "chunks": CHUNKS,
        "compressors": [BloscCodec(cname="lz4", clevel=5, shuffle="shuffle")],
    }
    factors = [2**level for level in range(1, LEVELS)]
    with dask.config.set(num_workers=THREADS):
        write_image(stack, target, factors, method=method, axes="zyx", storage_options=layout)


def check(folder, planes, target, method):
    import tifffile
    import zarr

    image, (file, page) = zarr.open_group(target), pages(folder, planes)[-1]
    levels = [image[each["path"]] for each in image.attrs["ome"]["multiscales"][0]["datasets"]]
    plane = tifffile.imread(file, key=page)
    assert [level.shape for level in levels] == [
        (planes, SIDE >> n, SIDE >> n) for n in range(LEVELS)
    ]
    assert np.array_equal(levels[0][-1], plane)
    means = plane.reshape(SIDE // 2, 2, -1, 2).mean((1, 3))
    assert np.abs(levels[1][-1] - means).mean() < (20 if method else 0.5)  # the methods differ


def main():
    parser = command_line(__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="timed runs of each engine")
    arguments = parser.parse_args()
    planes = max(round(PLANES * arguments.scale), 2)
    jobs = {"ooc": (by_ooc, None)} | {f"ome-zarr, {m}": (by_ome_zarr, m) for m in METHODS}
    header("input", "engine", "seconds", "memory, MB", "over ooc")
    with folders(arguments.dir) as (inputs, outputs), Worker() as ours, Worker() as theirs:
        for case in chosen(["files", "deflate"], arguments.names):
            source, small = (
                cached(inputs / f"stack-{case}-{n}", lambda path, c=case, n=n: write(path, c, n))
                for n in (planes, 2)
            )
            target, runs = f"{outputs}/stack.ome.zarr", {name: [] for name in jobs}
            for repeat, name in [(n, name) for n in range(arguments.repeats) for name in jobs]:
                worker, (job, method) = ours if name == "ooc" else theirs, jobs[name]
                if not repeat:
                    worker.call(job, small, 2, target, method)  # imports and compiles
                    remove(target)
                runs[name].append(worker.call(weighed, job, source, planes, target, method))
                if not repeat:
                    check(source, planes, target, method)
                remove(target)
            times = {name: statistics.median(run.seconds for run in runs[name]) for name in runs}
            for name, seconds in times.items():
                rise = megabytes(max(run.rise for run in runs[name]))
                row(case, name, f"{seconds:.2f}", rise, f"{seconds / times['ooc']:.1f}")


if __name__ == "__main__":
    main()
