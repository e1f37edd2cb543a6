import math
from fractions import Fraction

import numpy as np
import pytest
from oracle import check, values

import ooc

PLAIN = [np.sum, np.min, np.max, np.mean, np.var, np.std, np.any, np.all, np.count_nonzero]
SKIPPING = [np.nansum, np.nanmin, np.nanmax, np.nanmean, np.nanvar, np.nanstd]
POSITIONS = [np.argmin, np.argmax, np.nanargmin, np.nanargmax]


@pytest.mark.parametrize("axis", [None, 0, 1, -1, (0, 2), (1, 2), (0, 1), ()])
@pytest.mark.parametrize("shape", [(21, 4, 19), (37, 18, 2)])
def test_any_axes(shape, axis):
    x = values(shape, nan=0.003)
    check(lambda a: [f(a, axis=axis) for f in PLAIN + SKIPPING], x)
    check(lambda a: [f(a / 3, axis=axis, keepdims=True) for f in (np.prod, np.nanprod)], x)
    if not isinstance(axis, tuple):
        check(lambda a: [f(a.round(), axis=axis) for f in POSITIONS], x)


@pytest.mark.parametrize("dtype", ["?", "i1", "u8", "f2", "f4", ">f4", "c8"])
@pytest.mark.parametrize("axis", [0, 1])
def test_dtypes(dtype, axis):
    x = values((19, 17), dtype, nan=0.02)
    rtol = 0.03 if dtype == "f2" else None
    check(
        lambda a: [f(a, axis=axis) for f in PLAIN + SKIPPING + POSITIONS],
        x,
        rtol=rtol,
        settings=[{"chunk_bytes": 300}],
    )


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_times(axis):
    extremes = [np.min, np.max, np.nanmin, np.nanmax, np.argmin, np.argmax]
    check(lambda a: [f(a, axis=axis) for f in extremes], values((19, 17), "M8[s]", nan=0.02))
    check(lambda a: (a.sum(axis), a.mean(axis)), values((19, 17), "m8[h]", nan=0.02))
    with pytest.raises(TypeError):
        ooc.zeros(3, "M8[s]").sum()


def test_dtype_and_ddof():
    check(
        lambda a: (a.sum(dtype="i1"), a.prod(0, dtype="u2"), a.mean(1, dtype="f4")),
        values((30, 5), "i4"),
    )
    check(
        lambda a: (a.var(0, ddof=1), a.std(ddof=2), np.nanvar(a, 1, ddof=4)),
        values((30, 5), nan=0.1),
    )
    check(lambda a, w: (np.average(a, 0, w), np.ptp(a, axis=1)), values((30, 5)), abs(values(30)))


def test_empty_and_degenerate():
    check(
        lambda a: [f(a, axis=0) for f in (np.sum, np.prod, np.mean, np.var, np.all)],
        np.zeros((0, 3)),
    )
    check(lambda a: (a.sum(), a.max(), a.argmax(), a.var()), np.array(2.5))
    check(lambda a: [f(a, axis=0) for f in SKIPPING], np.full((5, 2), np.nan))
    check(lambda a: (a.sum(), a.mean(), a.var(), a.argmin()), np.array([np.inf, 1, np.inf] * 9))
    check(lambda a: a.var(), np.array([1e200, -1e200]))
    with pytest.raises(ValueError, match="All-NaN"):
        np.nanargmax(ooc.full(4, np.nan)).compute()
    with pytest.raises(np.exceptions.AxisError):
        ooc.zeros(3).sum(1)


def test_reducing_a_transposition_needs_no_shuffle():
    check(
        lambda a: (a.T.sum(1), a.T.max(0, keepdims=True), a.T.argmax(), a[None].mean((0, 2))),
        values((9, 4)),
    )
    assert ooc.explain((ooc.arange(10**9).reshape(-1, 4) * 2).T.sum(1)).temp_bytes == 0


@pytest.mark.parametrize("first", [1e12, 0.0])
def test_sums_and_variances_are_correctly_rounded_or_nearly(first):
    x = 1e12 + values(20_000)
    x[0] = first  # the variance is taken about the first element, even if that is an outlier
    exact = [Fraction(value) for value in x]
    mean = sum(exact) / len(x)
    total, variance = ooc.evaluate(ooc.sum(x), ooc.var(x), chunk_bytes=4096)
    assert total == math.fsum(x)
    assert variance == pytest.approx(float(sum((v - mean) ** 2 for v in exact) / len(x)), rel=1e-15)
