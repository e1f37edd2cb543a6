"""`ooc demo`: ordinary jobs, through the public interface alone."""

from __future__ import annotations

import importlib.util
import shlex
import tempfile
import textwrap
import time
from pathlib import Path
from typing import Any

from click import echo, get_current_context

import ooc
from ooc.options import format_size
from ooc.storage.system import peak_rss

_SENSORS = 256
_ANOMALY = "a - mean(a, axis=0)"


def _readings(rows: int) -> ooc.Array:
    """A daily and a slow cycle for each sensor, with noise down to the last bit."""
    minute, sensor = ooc.arange(float(rows))[:, None], ooc.arange(float(_SENSORS))
    daily = ooc.sin(minute * (2 * ooc.pi / 1440) + sensor / 40)
    noise = (1e4 * ooc.sin(minute * 0.7 + sensor * 1.3)) % 1
    return 280 + sensor / 10 + 8 * daily + 5 * ooc.sin(minute / 50_000) + noise


def _z_score(a: ooc.Array) -> ooc.Array:
    return (a - a.mean(axis=0)) / a.std(axis=0)


def _type(*words: str) -> None:
    """Show a command, and run it as the shell would."""
    echo(f"$ ooc {shlex.join(words)}")
    get_current_context().find_root().command.main(words, "ooc", standalone_mode=False)


def _climate(folder: Path) -> None:
    if not all(map(importlib.util.find_spec, ("h5py", "iris_sample_data"))):
        echo("With ooc's [demo] extra, this goes on to a climate model's netCDF file.")
        return
    import iris_sample_data

    echo("5. The anomaly of 240 years of air temperatures (the Met Office's HadCM3, scenario A1B)")
    operand = f"a={Path(iris_sample_data.path, 'A1B_north_america.nc')}::air_temperature"
    out = str(folder / "anomaly.nc")
    _type("explain", _ANOMALY, operand, "-o", out)
    _type("eval", _ANOMALY, operand, "-o", out)
    anomaly = ooc.open(out)
    first, last = ooc.evaluate(anomaly[:30].mean(), anomaly[-30:].mean())
    echo(f"   the first 30 years lie at {first:+.2f} K, and the last at {last:+.2f} K")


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
        echo()
        _climate(folder)
