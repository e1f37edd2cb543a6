import subprocess
import sys
from pathlib import Path

import bcolz
import h5py
import iris_sample_data
import numpy as np
import pandas as pd
import pytest
from oracle import assert_same

import ooc

ROOT = Path(__file__).parent.parent


def run_example(name, folder):
    command = [sys.executable, ROOT / "examples" / name, folder]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.fixture
def kelvin():
    with h5py.File(Path(iris_sample_data.path, "A1B_north_america.nc")) as file:
        return file["air_temperature"][:].astype("f8")


def test_climate_anomaly_equals_numpy_and_opens_in_real_bcolz(tmp_path, kelvin):
    assert "pass 2" in run_example("climate_anomaly.py", tmp_path)
    stored = bcolz.open(str(tmp_path / "anomaly.bcolz"), mode="r")[:]
    assert_same(stored, ((kelvin - kelvin.mean(0)) / kelvin.std(0)).astype("f4"), rtol=1e-4)


def test_climatology(tmp_path, kelvin):
    assert "2070-2099" in run_example("climatology.py", tmp_path)
    normals = kelvin.reshape(8, 30, 37, 49).mean(1)
    expected = {
        "normals": normals,
        "departures": kelvin - normals.repeat(30, 0),
        "quantiles": np.quantile(kelvin, [0.05, 0.5, 0.95], axis=0),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(ooc.open(tmp_path / name).compute(), values, atol=1e-4)


def test_digits_equal_scikit_learn(tmp_path):
    from sklearn import cluster, datasets, decomposition, linear_model

    assert "k-means" in run_example("digits.py", tmp_path)
    x, labels = datasets.load_digits(return_X_y=True)
    scores, weights, centres = (
        ooc.open(tmp_path / f"{name}.zarr").compute() for name in ("scores", "weights", "centres")
    )
    assert_same(abs(scores), abs(decomposition.PCA(30, svd_solver="full").fit_transform(x)), 1e-8)
    fit = linear_model.LinearRegression().fit(scores[:1400], np.eye(10)[labels[:1400]])
    assert_same(weights, np.vstack([fit.coef_.T, fit.intercept_]))
    assert_same(centres, cluster.KMeans(10, init=scores[:10], tol=0).fit(scores).cluster_centers_)


def test_flight_delays_equal_pandas(tmp_path):
    assert "The worst week" in run_example("flight_delays.py", tmp_path)
    flights = pd.read_csv(tmp_path / "flights.csv", parse_dates=["time_hour"])
    carriers = ooc.open(tmp_path / "carriers").compute()
    expected = flights.groupby("carrier").agg(
        delay=("arr_delay", "mean"), median=("arr_delay", "median"), planes=("tailnum", "nunique")
    )
    expected = expected.sort_values("delay")
    assert carriers["carrier"].tolist() == expected.index.tolist()
    assert carriers["name"][0] == "Alaska Airlines Inc."
    for name, column in expected.items():
        assert_same(carriers[name], column)
    delays = flights.set_index("time_hour")["arr_delay"].sort_index(kind="stable")
    weekly = delays.rolling("7D").mean().resample("D").last()
    clear, foggy = ooc.open(tmp_path / "fog")["delay"].compute()
    assert clear < delays.mean() < foggy
    assert_same(ooc.open(tmp_path / "days")["delay"], weekly)
