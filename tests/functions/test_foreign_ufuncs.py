import pickle

import cloudpickle
import numba
import numpy as np
import pytest
from oracle import TINY, assert_same, check, values
from scipy import special

import ooc

X = abs(values((23, 19)))


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (special.erf, "f4"),
        (special.gammaln, "i2"),
        (special.wofz, "c16"),
        (special.fresnel, ">f8"),
        (special.lambertw, "f8"),
        (lambda x: special.jv(2, x), "f8"),
        (lambda x: special.betainc(x, x[0], 0.5), "f8"),
        (lambda x: special.expit(x[x > 1]), "f8"),
        (lambda x: special.logit(x / 99), np.longdouble),
        (lambda x: special.erf(x, dtype="f4"), "f8"),
        (lambda x: special.sici(x, dtype="f4"), "f8"),
    ],
)
def test_scipys_give_their_own_values(function, dtype):
    check(function, X.astype(dtype), rtol=0)


def test_they_fuse_and_pickle():
    total = (special.erf(ooc.asarray(X) + 1) * 2).sum()
    assert ooc.explain(total).passes[0].kernels == ["add erf multiply sum"]
    assert_same(pickle.loads(pickle.dumps(total)).compute(), (special.erf(X + 1) * 2).sum())
    with pytest.raises(TypeError, match=r"ooc\.fold"):
        special.agm.reduce(ooc.asarray(X))
    with pytest.raises(TypeError):
        special.erf(ooc.asarray(["a"]))


def test_numbas_compile_on_demand_and_stay_apart():
    def scaling(factor):
        return numba.vectorize(lambda x: x * factor)

    double, triple, x = scaling(2), scaling(3), ooc.arange(40)
    whole = double(x) + triple(x)
    assert ooc.explain(whole).passes[0].kernels[0].endswith("<lambda> <lambda> add")
    assert_same(whole.compute(), np.arange(40) * 5)
    assert_same(double(x / 4).compute(), np.arange(40) / 2)  # which adds a loop
    assert_same(pickle.loads(cloudpickle.dumps(whole)).compute(**TINY), whole.compute())


def test_one_that_raises_or_draws():
    @numba.vectorize(["f8(f8)"])
    def picky(x):
        if x > 30:
            raise KeyError("too large")
        return x

    with pytest.raises(KeyError, match="too large"):
        picky(ooc.arange(99.0)).compute(threads=2, **TINY)
    noisy = numba.vectorize(["f8(f8)"])(lambda x: np.random.normal())
    first, second = noisy(ooc.zeros(50)), noisy(ooc.zeros(50))
    assert first[first > 0].min() > 0 and (first != second).all()


def test_generalised_ufuncs():
    @numba.guvectorize(["f8[:], f8, f8[:], i8[:]"], "(n),()->(n),()")
    def capped(row, limit, out, count):
        count[0] = 0
        for i in range(len(row)):
            out[i] = min(row[i], limit)
            count[0] += row[i] > limit

    check(capped, X, X[:, 0], rtol=0)
    check(lambda x: capped(x[3], 2), X, rtol=0)
    check(lambda x: capped(x[0], x[:, :2])[0][::2, 1], X, rtol=0)
    check(np.linalg._umath_linalg.det, values((9, 3, 3)), rtol=0)
