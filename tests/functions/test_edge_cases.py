"""Faults that comparable engines, or a naive compiled loop, are known to have."""

import functools
import operator

import numpy as np
import pytest
from numpy import nan
from oracle import assert_same, check

import ooc

A = np.array
CASES = {
    "weak integer": (lambda a: a + 1, A([1], "i4")),
    "weak float": (lambda a: a * 0.1, A([1], "f4")),
    "each step wraps": (lambda a, b: (a + b) // 2, A([200], "u1"), A([100], "u1")),
    "mixed signedness": (operator.gt, A([2**53 + 1], "u8"), A([2**53], "i8")),
    "booleans add": (operator.add, A([True]), A([True])),
    "NaN is true": (lambda a: a.astype(bool), A([nan, 0])),
    "division traps": (operator.floordiv, A([5, -(2**63)]), A([0, -1])),
    "remainder": (operator.mod, A([-7, 7]), A([2, -2])),
    "float floor division": (lambda a: a // 0.1, A([1.0])),
    "integer power": (operator.pow, A([2, 3]), A([64, 39])),
    "long shift": (lambda a: a << 64, A([1])),
    "isnan": (np.isnan, A([nan])),
    "max of NaN": (np.max, A([1, nan, 2])),
    "a chunk of only NaN": (np.nanargmax, A([nan, nan, 1, 5])),
    "ties": (np.argmax, A([[0, 0, 1, 0], [1, 0, 0, 0]])),
    "variance far from zero": (np.var, 1e9 + np.arange(4)),
    "length 1 on axis 0": (operator.sub, np.arange(6).reshape(3, 2), A([[1, 1]])),
    "indexing a reduction": (lambda a: a.reshape(2, 3).sum(0)[1], np.arange(6)),
    "slice out of range": (lambda a: a[-7:-7:-2], np.arange(4)),
    "empty": (lambda a: a.sum(1), np.zeros((0, 3))),
    "chunks emptied by a filter": (lambda a: a[a > 1].std(), np.arange(4)),
    "NaT": (np.min, A(["2020-01-02", "NaT"], "M8[s]")),
    "days minus seconds": (operator.sub, A(["2020-01-02"], "M8[D]"), A(["2020-01-01"], "M8[s]")),
    "big-endian": (np.sum, A([1, 2], ">f4")),
    "float16": (lambda a: a * 2, A([1], "f2")),
    "median": (np.median, A([1, 2, 3, 4, 50, 60])),
    "signed zeros stay apart": (lambda a: (1 / (a * 0.0), 1 / (a * -0.0)), A([1.0])),
    "1, 1.0 and True stay apart": (lambda a: (a + 1, a + 1.0, a + True), A([True])),
    "70 operands": (lambda *a: functools.reduce(operator.add, a), *np.arange(210).reshape(70, 3)),
    "1,000 terms": (lambda a: sum(a * k for k in range(1000))[1:], np.arange(3)),
}


@pytest.mark.parametrize("name", CASES)
def test_matches_numpy(name):
    check(*CASES[name], rtol=0, settings=[{}, {"chunk_bytes": 8}, {"chunk_bytes": 16}])


def test_numpys_exceptions():
    with pytest.raises(OverflowError):
        ooc.asarray(A([1], "u1")) + 300
    with pytest.raises(ValueError, match="negative"):
        (ooc.asarray([2]) ** A([-1])).compute()
    with pytest.raises(ValueError, match="negative"):
        ooc.asarray([2]) ** -1
    with pytest.raises(ValueError, match="zero-size"):
        ooc.zeros((0, 3)).max(0)


def test_float32_sums_lose_nothing():
    assert ooc.ones(2**25, "f4").mean().compute() == 1.0
    assert_same(
        ooc.asarray(A([[2**24] * 2] + [[1, 1]] * 4, "f4")).sum(0).compute(), A([16777220] * 2, "f4")
    )


def test_windows_do_not_drift_and_may_exceed_a_chunk():
    assert ooc.rolling(A([1e16, 1, 0, 0]), 2).sum().compute()[-2:].tolist() == [1, 0]
    means = ooc.rolling(ooc.asarray(np.arange(6.0), chunklen=1), 5).mean()
    assert means.compute(chunk_bytes=8)[-2:].tolist() == [2, 3]


def test_the_output_is_an_input(tmp_path):
    x = ooc.asarray([1, 2, 3, 4]).save(tmp_path / "x", chunklen=1)
    assert (x + 1)[::-1].save(tmp_path / "x", overwrite=True, chunk_bytes=8).compute().tolist() == [
        5,
        4,
        3,
        2,
    ]


@pytest.mark.parametrize("chunklen", [1, 2, 7, 64, 1000])
def test_mismatched_chunks_lose_nothing(tmp_path, chunklen):
    x = ooc.arange(301).save(tmp_path / "x", chunklen=1)
    options = {"chunk_bytes": 40, "threads": 3}
    saved, total = ooc.evaluate(
        x * 2, x.sum(), storage=[tmp_path / "y", None], chunklen=chunklen, **options
    )
    saved = x[:95].save(tmp_path / "y", append=True, **options)
    assert_same(saved.compute(), np.r_[np.arange(301) * 2, np.arange(95)])
    assert total == 301 * 150
