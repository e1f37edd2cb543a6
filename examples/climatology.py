"""A climatology for each 30 years, departures from it, and quantiles of every grid cell.

    python examples/climatology.py FOLDER

The data is that of climate_anomaly.py. The budget is small on purpose: the answers are the same.
"""

import sys
from pathlib import Path

import iris_sample_data
import numpy as np

import ooc

folder = Path(sys.argv[1])
kelvin = ooc.open(Path(iris_sample_data.path, "A1B_north_america.nc"), "air_temperature")

periods = ooc.groupby(kelvin, (ooc.arange(len(kelvin)) // 30) * 30 + 1860)
normals = periods.mean()
departures = kelvin - normals[periods.codes]
quantiles = np.quantile(kelvin, [0.05, 0.5, 0.95], axis=0)

*_, starts, warmth = ooc.evaluate(
    normals,
    departures,
    quantiles,
    periods.keys,
    normals.mean(axis=(1, 2)),
    storage=[folder / "normals", folder / "departures", folder / "quantiles", None, None],
    memory="8MB",
    chunk_bytes="64KiB",
)
for start, mean in zip(starts, warmth):
    print(f"{start}-{start + 29}  {mean - 273.15:5.2f} C")
