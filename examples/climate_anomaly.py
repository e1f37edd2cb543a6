"""The standardised anomaly of a climate model's air temperatures, from bcolz to bcolz.

    python examples/climate_anomaly.py FOLDER

The data is 240 years over North America from the Met Office's HadCM3, scenario A1B, as shipped
in the `iris-sample-data` package.
"""

import sys
from pathlib import Path

import iris_sample_data

import ooc

folder = Path(sys.argv[1])
model = ooc.open(Path(iris_sample_data.path, "A1B_north_america.nc"), "air_temperature")
kelvin = model.save(folder / "temperature.bcolz", attrs=model.attrs)

anomaly = (kelvin - kelvin.mean(axis=0)) / kelvin.std(axis=0)
print(ooc.explain(anomaly))
stored = anomaly.save(folder / "anomaly.bcolz")

first, last = ooc.evaluate(stored[:30].mean(), stored[-30:].mean())
print(f"The first 30 years lie at {first:+.2f} standard deviations, and the last at {last:+.2f}.")
