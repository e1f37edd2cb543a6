"""ooc beside dask, python-blosc2, bcolz and the floor, disk to disk, with a warm page cache.

Each engine has its own process for each workload. The first run, with an empty compile cache, is
the warm-up; the figure is the median of interleaved runs. Every result is checked against NumPy.
"""

import argparse
import multiprocessing
import os
import shutil
import statistics
import tempfile
import time
import warnings

import numpy as np
from engines import ENGINES, PEERS
from workloads import IN_MEMORY, WORKLOADS, field, operands

HEADLINE = ("arith", "trig", "trig32", "reduce", "stats", "zscore", "softmax", "narrow")


def remove(path):
    if os.path.isdir(path):
        shutil.rmtree(path)
    elif os.path.exists(path):
        os.remove(path)


def serve(pipe, engine, name, paths, out):
    warnings.simplefilter("ignore")
    while pipe.recv():
        remove(out)
        start = time.perf_counter()
        result = ENGINES[engine].run(name, paths, out)
        pipe.send((time.perf_counter() - start, result))
    from ooc.storage.system import peak_rss

    pipe.send(peak_rss())


def measure(name, engines, folder, rows, repeats):
    """For each engine: median seconds, seconds of the first run, and peak bytes."""
    names, expression = WORKLOADS[name][0].split(), WORKLOADS[name][1]
    values = [field(*operands(rows)[operand]) for operand in names]
    pipes, outs = {}, {}
    for engine in engines:
        suffix = ENGINES[engine].suffix
        paths = [f"{folder}/{operand}-{rows}{suffix}" for operand in names]
        for path, value in zip(paths, values):
            if not os.path.exists(path):
                ENGINES[engine].store(value, path)
        outs[engine] = f"{folder}/out-{len(outs)}{suffix}"
        pipes[engine], theirs = multiprocessing.Pipe()
        arguments = theirs, engine, name, paths, outs[engine]
        multiprocessing.get_context("spawn").Process(
            target=serve, args=arguments, daemon=True
        ).start()
        theirs.close()
    expected, times = np.asarray(expression(np, *values)), {engine: [] for engine in engines}
    del values
    os.sync()
    for repeat in range(1 + repeats):
        for engine, pipe in pipes.items():
            pipe.send(True)
            seconds, result = pipe.recv()
            times[engine].append(seconds)
            if repeat == 0 and engine != "floor":
                result = result if name in IN_MEMORY else ENGINES[engine].load(outs[engine])
                tolerance = 1e-5 if name == "trig32" else 1e-9
                assert np.allclose(result, expected, tolerance, tolerance, equal_nan=True), engine
            remove(outs[engine])  # before the system starts flushing it during another's turn
    for pipe in pipes.values():
        pipe.send(False)
    return {e: (statistics.median(t[1:]), t[0], pipes[e].recv()) for e, t in times.items()}


def best_peer(figures):
    return min((engine for engine in figures if engine in PEERS), key=lambda e: figures[e][0])


def report(results):
    columns = [
        engine for engine in ENGINES if any(engine in figures for figures in results.values())
    ]
    print(
        "| seconds |",
        " | ".join(columns),
        "| best peer / ooc |\n" + "|---" * (len(columns) + 2) + "|",
    )
    ratios = {}
    for name, figures in results.items():
        if set(figures) & set(PEERS):
            ratios[name] = figures[best_peer(figures)][0] / figures["ooc"][0]
        cells = [f"{figures[engine][0]:.2f}" if engine in figures else "" for engine in columns]
        print(f"| {name} |", " | ".join(cells), f"| {ratios.get(name, np.nan):.2f} |")
    if set(HEADLINE) <= set(ratios):
        mean = statistics.geometric_mean(ratios[name] for name in HEADLINE)
        print(f"\nGeometric mean of the first eight: {mean:.2f}")
    print(
        "\n| | ooc's first run, s | ooc's peak, MB | best peer | its first run, s | its peak, MB |"
    )
    print("|---" * 6 + "|")
    for name in ratios:
        peer = best_peer(results[name])
        ours, theirs = (
            f"{results[name][e][1]:.1f} | {results[name][e][2] / 1e6:.0f}" for e in ("ooc", peer)
        )
        print(f"| {name} | {ours} | {peer} | {theirs} |")


def chart(results, path):
    from matplotlib.figure import Figure

    figure = Figure((7, 4.5), layout="constrained")
    axes, places = figure.subplots(), np.arange(len(results))
    theirs = [figures[best_peer(figures)][0] for figures in results.values()]
    ours = [figures["ooc"][0] for figures in results.values()]
    bars = axes.barh(places - 0.2, ours, 0.4, label="ooc")
    axes.bar_label(bars, [f"{t / o:.1f}x" for t, o in zip(theirs, ours)], padding=3)
    axes.barh(places + 0.2, theirs, 0.4, label="best peer", color="0.7")
    axes.set(
        yticks=places, yticklabels=list(results), xlabel="seconds", ylim=(len(places) - 0.4, -0.6)
    )
    axes.legend()
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    parser.add_argument("--rows", type=int, default=65536)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--data", help="a folder that keeps the operands between runs")
    parser.add_argument("--chart", help="an image file to draw the result in")
    arguments, results = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as temporary:
        for name in arguments.workloads:
            os.environ["OOC_CACHE_DIR"] = f"{temporary}/cache-{name}"
            engines = [engine for engine in arguments.engines if name in ENGINES[engine].workloads]
            folder = arguments.data or temporary
            results[name] = measure(name, engines, folder, arguments.rows, arguments.repeats)
    report(results)
    if arguments.chart:
        chart(results, arguments.chart)


if __name__ == "__main__":
    main()
