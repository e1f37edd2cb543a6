"""Call forms that people bring from NumPy."""

import datetime

import numpy as np
import pandas as pd
import pytest
from oracle import assert_same, check, values

import ooc

X = values((20, 3, 4))


@pytest.mark.parametrize(
    "function",
    [
        lambda a: (np.take(a, indices=[1, 2], axis=1), np.repeat(a, repeats=2), np.tile(a, reps=2)),
        lambda a: (np.sum(a=a, axis=0, out=None), a.cumsum(out=None), np.unique(a, axis=None)),
        lambda a: (np.searchsorted(np.sort(a, None), v=a), np.isin(a, test_elements=X[0])),
        lambda a: (
            np.median(a, overwrite_input=False),
            a.astype("f4", order="C"),
            np.add(a, 1, where=True),
        ),
        lambda a: (np.clip(a, 0, 1, out=a), a, np.clip(a, a_min=0.5, a_max=None)),
        lambda a: (np.nan_to_num(b := np.log(a), copy=False), b),
        lambda a: (
            np.average(a, axis=(2, 1), weights=abs(X[0].T)),
            np.add.reduce(a),
            np.maximum.reduce(a, None),
        ),
        lambda a: (np.maximum.accumulate(a), np.add.accumulate(a, axis=1)),
        lambda a: (np.linspace(a.min(), a.max(), 5), *np.histogram(a, 3, range=(a.min(), a.max()))),
    ],
)
def test_call_forms(function):
    check(function, X, settings=[{}])


def test_python_and_pandas_times():
    days = ooc.asarray(np.array(["2020-12-31", "2021-01-02"], "M8[D]"))
    for bound in (
        datetime.date(2021, 1, 1),
        datetime.datetime(2021, 1, 1, 12),
        pd.Timestamp("2021"),
    ):
        assert (days > bound).tolist() == [False, True]
    assert (days + datetime.timedelta(days=1) > np.datetime64("2021-01-02")).tolist() == [
        False,
        True,
    ]


def test_a_refilled_buffer_keeps_each_of_its_values():
    total, buffer = ooc.zeros(3), np.zeros(3)
    for value in range(3):
        buffer[:] = value
        total = total + buffer
    assert total.tolist() == [3, 3, 3] and round(total.sum() / 7, 2) == 1.29


def test_assigning_into_a_tables_column():
    table = ooc.Table({"p": np.array([-1, 2])})
    table["p"][table["p"] < 0] = 0
    assert_same(table["p"], [0, 2])


def test_scan_takes_a_ufunc():
    assert_same(ooc.scan(np.maximum, X, init=-np.inf), np.maximum.accumulate(X))
