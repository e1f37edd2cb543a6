"""`ooc demo` on the real climate sample, and without it."""

import sys
from pathlib import Path

import iris_sample_data
import netCDF4

from ooc.cli import main


def test_demo_gives_the_anomaly_of_the_climate_sample(tmp_path, capsys):
    with netCDF4.Dataset(Path(iris_sample_data.path, "A1B_north_america.nc")) as file:
        kelvin = file["air_temperature"][:].astype(float)
    first, last = kelvin[:30].mean() - kelvin.mean(), kelvin[-30:].mean() - kelvin.mean()
    assert main(["demo", "--size", "1MB", "--temp-dir", str(tmp_path)]) == 0
    out = capsys.readouterr().out.partition("$ ooc explain")[2]
    assert "temporary space 0 B" in out and "$ ooc eval 'a - mean(a, axis=0)' a=" in out
    assert f"lie at {first:+.2f} K, and the last at {last:+.2f} K" in out
    assert not list(tmp_path.iterdir())


def test_demo_names_the_extra_that_it_lacks(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "iris_sample_data", None)
    assert main(["demo", "--size", "1MB", "--temp-dir", str(tmp_path)]) == 0
    assert "[demo] extra" in capsys.readouterr().out
