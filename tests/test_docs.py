"""Runs each page's Python and shell examples in order, in a folder of the files that they name.

Python examples start with `np`, `ooc`, and `a` for a.bcolz. Shell examples hold `ooc` commands.
One that needs more, such as a cluster, follows the line `<!-- not run: the reason -->`.
"""

import re
import shlex
import shutil
from pathlib import Path

import iris_sample_data
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import ooc
from ooc.cli import main

ROOT = Path(__file__).parent.parent
EXAMPLE = re.compile(r"^(<!-- not run: [^\n]+ -->\n)?```(python|sh)\n(.*?)^```", re.S | re.M)


def examples(page):
    """The language, first line and text of each."""
    text = page.read_text()
    found = (match for match in EXAMPLE.finditer(text) if not match[1])
    return [(match[2], text.count("\n", 0, match.start(3)), match[3]) for match in found]


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if examples(page)]


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("samples"), np.random.default_rng(0)
    shutil.copy(Path(iris_sample_data.path, "A1B_north_america.nc"), folder / "climate.nc")

    days = pd.date_range("2001-01-01", periods=730)
    grid = {"time": days, "lat": np.linspace(-55, 55, 12), "lon": np.arange(24) * 15.0}
    tas = xr.DataArray(rng.normal(280, 5, (730, 12, 24)), grid, name="tas", attrs={"units": "K"})
    tas.encoding = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 280.0, "_FillValue": -32768}
    for name, part in {"tas": tas, "tas_1": tas[:365], "tas_2": tas[365:]}.items():
        part.to_netcdf(folder / f"{name}.nc", unlimited_dims="time")
    ooc.asarray(tas.values).save(folder / "a.bcolz")

    ooc.asarray(rng.integers(0, 256, (40, 64, 64, 3), np.uint8)).save(folder / "images.bcolz")
    ooc.asarray(rng.integers(0, 10, 40)).save(folder / "labels.bcolz")

    sales = pd.DataFrame({"city": ["Oslo", "Rome"] * 10, "price": np.arange(20) * 1.5})
    sales["quantity"] = np.arange(20) % 3
    sales.to_csv(folder / "sales.csv", index=False)
    (folder / "trips/year=2024").mkdir(parents=True)
    sales.to_parquet(folder / "trips/year=2024/part-0.parquet")
    (folder / "logs/year=2024").mkdir(parents=True)
    sales.to_csv(folder / "logs/year=2024/part-0.csv", index=False)
    return folder


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, samples, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(samples, tmp_path / "work"))
    names = {"__name__": "__main__", "np": np, "ooc": ooc, "a": ooc.open("a.bcolz")}
    for language, line, text in examples(page):
        if language == "python":
            exec(compile("\n" * line + text, page, "exec"), names)
            continue
        for command in text.replace("\\\n", "").splitlines():
            program, *arguments = shlex.split(command, comments=True)
            assert program == "ooc" and main(arguments) == 0, command
    plt.close("all")
