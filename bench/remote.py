"""Zarr over HTTP, with 50 ms added to each request: ooc against dask at its best.

The job opens a float32 field that zarr-python wrote with zstd, and takes its mean over time. The
server and each engine have a process of their own. dask gets the fastest of several numbers of
threads, sizes of tasks, and limits on zarr's requests. Figures are medians of interleaved runs.

    python bench/remote.py [--days 480] [--repeats 5] [--only maps] [--folder PATH]
"""

import argparse
import asyncio
import multiprocessing
import os
import resource
import socket
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from fields import temperature

LATENCY, MAP = 0.05, (361, 720)
LAYOUTS = {
    "maps": {"chunks": (4, *MAP)},
    "tiles": {"chunks": (30, 91, 90)},
    "series": {"chunks": (-1, 19, 24)},
    "shards": {"chunks": (10, 91, 90), "shards": (60, 182, 360)},
}
# Threads for each core, the size of a task (None for one chunk), and zarr's requests for each task.
DASK = [(16, None, 10), (32, None, 10), (4, "16MiB", 64), (8, "16MiB", 64), (2, "128MiB", 128)]


def serve(listener, folder):
    from aiohttp import web

    @web.middleware
    async def late(request, handler):
        await asyncio.sleep(LATENCY)
        return await handler(request)

    app = web.Application(middlewares=[late])
    app.router.add_static("/", folder)
    web.run_app(app, sock=listener, print=None, access_log=None)


def write(folder, name, days):
    import zarr

    values = temperature((days, *MAP))
    layout = {key: [days if n < 0 else n for n in sides] for key, sides in LAYOUTS[name].items()}
    zarr.create_array(f"{folder}/{name}.zarr", data=values, **layout)
    return values.mean(0, np.float64)


def run_ooc(url):
    import ooc

    start = time.perf_counter()
    return ooc.open(url).mean(0).compute(progress=False), time.perf_counter() - start


def run_dask(url, threads, size, requests):
    import dask.array as da
    import zarr

    start = time.perf_counter()
    with zarr.config.set({"async.concurrency": requests}):
        stored = zarr.open_array(url, mode="r")
        chunks = da.core.normalize_chunks(
            "auto" if size else stored.chunks, stored.shape, size, stored.dtype, stored.chunks
        )
        mean = da.from_array(stored, chunks, name=False).mean(0)
        return mean.compute(num_workers=threads * os.cpu_count()), time.perf_counter() - start


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


def compare(url, expected, repeats, context):
    def timed(process, *call):
        result, seconds = process.submit(*call).result()
        np.testing.assert_allclose(result, expected, rtol=1e-5)
        return seconds

    with ProcessPoolExecutor(1, context) as trials:
        timed(trials, run_dask, url, *DASK[0])
        best = min(DASK, key=lambda settings: timed(trials, run_dask, url, *settings))
    with ProcessPoolExecutor(1, context) as ours, ProcessPoolExecutor(1, context) as theirs:
        engines = [(ours, run_ooc, url), (theirs, run_dask, url, *best)]
        times = list(zip(*([timed(*engine) for engine in engines] for _ in range(repeats + 1))))
        peaks = [process.submit(peak_megabytes).result() for process in (ours, theirs)]
    medians = [statistics.median(runs[1:]) for runs in times]
    seconds = [*medians, medians[1] / medians[0], *(runs[0] for runs in times)]
    return [*(f"{figure:.2f}" for figure in seconds), *(f"{peak:.0f}" for peak in peaks), str(best)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--days", type=int, default=480, help="of 1 MB each")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--only", nargs="*", choices=LAYOUTS, default=LAYOUTS)
    parser.add_argument("--folder", help="for the data; by default the system's temporary one")
    args, context = parser.parse_args(), multiprocessing.get_context("spawn")
    os.environ["no_proxy"] = "127.0.0.1"
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    print("| layout | ooc, s | dask, s | dask / ooc | first: ooc | dask | MB: ooc | dask | best |")
    print("|---" * 9 + "|")
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        context.Process(target=serve, args=(listener, folder), daemon=True).start()
        for name in args.only:
            with ProcessPoolExecutor(1, context) as writer:
                expected = writer.submit(write, folder, name, args.days).result()
            url = f"http://127.0.0.1:{listener.getsockname()[1]}/{name}.zarr"
            print("|", " | ".join([name, *compare(url, expected, args.repeats, context)]), "|")


if __name__ == "__main__":
    main()
