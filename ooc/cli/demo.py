"""`ooc demo`: an ordinary job, through the public interface alone."""

from __future__ import annotations

import tempfile
import textwrap
import time
from pathlib import Path
from typing import Any

from click import echo

import ooc
from ooc.options import format_size
from ooc.storage.system import peak_rss

_SENSORS = 256


def _readings(rows: int) -> ooc.Array:
    """A daily and a slow cycle for each sensor, in steps of 1/16 as an instrument gives them."""
    minute, sensor = ooc.arange(float(rows))[:, None], ooc.arange(float(_SENSORS))
    daily = ooc.sin(minute * (2 * ooc.pi / 1440) + sensor / 40)
    return ooc.rint(16 * (280 + sensor / 10 + 8 * daily + 5 * ooc.sin(minute / 50_000))) / 16


def _z_score(a: ooc.Array) -> ooc.Array:
    return (a - a.mean(axis=0)) / a.std(axis=0)


def demonstrate(nbytes: int, options: dict[str, Any]) -> None:
    rows = max(nbytes // (8 * _SENSORS), 1440)
    parent = options.get("temp_dir")
    with tempfile.TemporaryDirectory(prefix="ooc-demo-", dir=parent) as name, ooc.config(**options):
        folder, readings = Path(name), _readings(rows)
        size = format_size(readings.nbytes)
        echo(f"1. Generating {size}: {rows:,} readings from each of {_SENSORS} sensors")
        a = readings.save(folder / "a.bcolz")
        on_disk = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
        echo(f"   stored in {format_size(on_disk)}\n")

        echo("2. The plan for z = (a - a.mean(axis=0)) / a.std(axis=0)")
        z = _z_score(a)
        plan = ooc.explain(z)
        echo(textwrap.indent(str(plan).replace(f"{name}/", ""), "   "))

        echo("\n3. Compiling its kernels, then running it from disk to disk")
        _z_score(a[:4096]).save(folder / "trial.bcolz")
        start = time.perf_counter()
        stored = z.save(folder / "z.bcolz")
        seconds = time.perf_counter() - start
        moved = plan.bytes_read + z.nbytes
        echo(f"   read {format_size(plan.bytes_read)} and wrote {size} in {seconds:.2f} s")
        echo(f"   throughput {format_size(moved / seconds)}/s, before compression\n")

        echo("4. Reading z back")
        mean, std = ooc.evaluate(stored.mean(), stored.std())
        echo(f"   mean {abs(mean):.6f}, standard deviation {std:.6f}")
        echo(f"   peak memory of the whole process {format_size(peak_rss())}, for {size} of data")
