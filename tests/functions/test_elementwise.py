import itertools
import warnings

import numpy as np
import pytest
from oracle import NUMBERS, assert_same, check, values

import ooc

UFUNCS = sorted(
    {f for f in vars(np).values() if isinstance(f, np.ufunc) and not f.signature},
    key=lambda f: f.__name__,
)
SPECIAL = [0.0, -0.0, 1, -1, 0.5, 2.5, -3.5, 7, 64, 1e-5, 1e4, np.inf, -np.inf, np.nan, 3, -8, 5]


def awkward(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        numbers = [0, 1, 2, 3, 7, 8, 31, 64, 100, -1, -2, -7, info.min, info.max, 5, 6, 9]
        return np.array([n if n >= info.min else -n for n in numbers], dtype)
    if dtype.kind in "mM":
        return values(17, dtype, nan=0.2)
    if dtype.kind == "c":
        return values(17, dtype)
    return np.array(SPECIAL).astype(dtype)


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda f: f.__name__)
def test_every_ufunc_has_numpys_values_dtypes_and_refusals(ufunc):
    lazy, expected = [], []
    for dtype in ["?", "i1", "u2", "i8", "f2", "f4", "f8", "c16", "m8[s]", "M8[D]"]:
        x = awkward(dtype)
        operands = [x] if ufunc.nin == 1 else [x[:, None], x]
        if ufunc is np.power and x.dtype.kind == "i":
            operands[1] = x.clip(0)
        try:
            with warnings.catch_warnings(action="ignore"):
                wanted = ufunc(*operands)
        except TypeError:
            with pytest.raises(TypeError):
                ufunc(*map(ooc.asarray, operands))
            continue
        result = ufunc(*map(ooc.asarray, operands))
        lazy += result if ufunc.nout > 1 else [result]
        expected += wanted if ufunc.nout > 1 else [wanted]
    for actual, wanted in zip(ooc.evaluate(lazy), expected, strict=True):
        assert_same(actual, wanted, note=str(wanted.dtype))


@pytest.mark.parametrize("old", [*NUMBERS, ">i4", ">f8", ">c8"])
def test_astype(old):
    x = values(37, old)
    x = np.abs(x).astype(old) if x.dtype.kind in "fc" else x
    targets = [*NUMBERS, ">u2", ">f4", ">f2", "U40"]
    with warnings.catch_warnings(action="ignore"):
        check(lambda a: [a.astype(new) for new in targets], x, rtol=0, settings=[{}])


def test_float16_converts_exactly_both_ways():
    every = np.arange(1 << 16, dtype="u2").view("f2")
    check(lambda a: a.astype("f4"), every, rtol=0, settings=[{}])
    finite = np.sort(every[np.isfinite(every)].astype("f8"))
    ties = (finite[1:] + finite[:-1]) / 2
    near = np.concatenate(
        [ties, np.nextafter(ties, 0), np.nextafter(ties, 1e9), [65520, 1e300, np.nan]]
    )
    check(lambda a: [a.astype("f2"), a.astype("f4").astype("f2")], near, rtol=0, settings=[{}])


@pytest.mark.parametrize("dtype", NUMBERS)
def test_python_scalars_are_weak_and_numpy_scalars_are_not(dtype):
    scalars = [True, 3, 2.5, 1j, np.int16(3), np.float32(2)]
    check(lambda a: [s * a for s in scalars], values(20, dtype), settings=[{}])


def test_mixed_dtypes_promote():
    arrays = [
        values(9, dtype, seed)
        for seed, dtype in enumerate(["?", "i1", "u1", "u8", "i8", "f2", "c8"])
    ]
    pairs = list(itertools.combinations(range(len(arrays)), 2))
    check(
        lambda *a: [f(a[i], a[j]) for i, j in pairs for f in (np.add, np.less)],
        *arrays,
        settings=[{}],
    )


def test_comparing_with_integers_beyond_the_dtype():
    check(lambda a: (a < 300, a == -1, -5 >= a, a != 2**70), values(5, "u1"))  # noqa: SIM300


@pytest.mark.parametrize(
    "shapes",
    [
        [(9, 1), (5,)],
        [(1, 4), (7, 4)],
        [(6, 1, 20), (3, 1)],
        [(), (8,)],
        [(0, 3), (3,)],
        [(4, 0), (1,)],
        [(), ()],
    ],
)
def test_broadcasting(shapes):
    check(
        lambda a, b: (a + 1) * (b - 2), *(values(shape, seed=at) for at, shape in enumerate(shapes))
    )


@pytest.mark.parametrize("dtype", ["i2", "u1", "f2", "f4", "f8", "c16"])
def test_where_clip_round(dtype):
    x = values((11, 5), dtype, nan=0.1) * 7
    check(
        lambda a: (
            np.where(a > 1, a, 2),
            np.where(a, 1.5, a[0]),
            a.clip(1, 9),
            np.clip(a, None, a[1]),
        ),
        x,
    )
    check(lambda a: [a.round(decimals) for decimals in (0, 1, -1)], x)
    check(lambda a: (np.nan_to_num(a), np.isclose(a, a[0]), a.real, a.imag), x)


def test_times_strings_and_long_doubles():
    days, seconds = values(9, "M8[D]", nan=0.2), values(9, "m8[s]", nan=0.2)
    check(
        lambda d, s: (d + s, d - d[0], s / s[1], s * 2, d > np.datetime64("1970-01-05")),
        days,
        seconds,
    )
    check(lambda d: (d.astype("M8[M]"), d.astype("i8"), d.astype(">M8[D]") - 1), days)
    text = values((9, 2), "U3")
    check(lambda t: (t == "ab", t < t[0], np.where(t == "", "none", t), t[::-2, 1]), text)
    check(lambda x: x * 2 + 1, values(9, "g"), rtol=0)


def test_mistakes_show_when_the_expression_is_built():
    a = ooc.zeros((10**12, 3))
    with pytest.raises(ValueError, match="broadcast"):
        a + ooc.zeros(4)
    with pytest.raises(TypeError):
        a & a
    with pytest.raises(TypeError, match="objects"):
        a + object()
    with pytest.raises(TypeError, match="Text is not a time"):
        np.less(a.astype("M8[D]"), "2024-03-01")
    with pytest.raises(TypeError, match=r"no lazy numpy\.linalg\.tensorinv"):
        np.linalg.tensorinv(a)
    with pytest.raises(ValueError, match="ambiguous"):
        bool(a)
    with pytest.raises(TypeError, match="NumPy array"):
        np.add(a, 1, out=np.zeros(3))


@pytest.mark.parametrize(
    "make",
    [
        lambda xp: xp.zeros((5, 2), "i2"),
        lambda xp: xp.full((4, 3), [1.5, 2, 3]),
        lambda xp: xp.full(3, "abc"),
        lambda xp: xp.arange(30),
        lambda xp: xp.arange(40, -3, -7, dtype="i1"),
        lambda xp: xp.arange(0.1, 9, 0.3),
        lambda xp: xp.arange(1, 9, 0.1, dtype="f4"),
        lambda xp: xp.arange(3, 3),
        lambda xp: xp.arange(
            np.datetime64("2020-01-01"), np.datetime64("2020-01-03"), np.timedelta64(5, "h")
        ),
        lambda xp: xp.arange("2020-01", "2021-03", dtype="M8[M]"),
        lambda xp: xp.linspace(-1, 7.3, 41),
        lambda xp: xp.linspace(0, [1, 2], 9, endpoint=False, dtype="f4"),
        lambda xp: xp.eye(7, 5, k=-1),
        lambda xp: xp.triu(xp.ones((2, 6, 5)), 1),
    ],
)
def test_creation(make):
    assert_same(make(ooc).compute(chunk_bytes=64), make(np), rtol=0)
