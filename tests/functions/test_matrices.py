import pickle

import numpy as np
import pytest
from numpy import linalg as la
from oracle import TINY, Counted, assert_same, check, tiled, values

import ooc
from ooc.algorithms import tall


@pytest.fixture
def short_bands(monkeypatch):
    """Then a few hundred rows make a tree of several levels."""
    monkeypatch.setattr(tall, "_MOST_ROWS", 1)


def assert_near(actual, expected, tolerance=1e-13):
    assert np.shape(actual) == np.shape(expected)
    assert abs(actual - expected).max(initial=0) <= tolerance * abs(expected).max(initial=0)


def adjoint(x):
    return x.conj().mT


@pytest.mark.parametrize(
    "shape, dtype", [((4, 4), "f8"), ((9, 3, 3), "f4"), ((5, 2, 3, 3), "c16"), ((7, 2, 2), ">i2")]
)
def test_square_matrices(shape, dtype):
    x = values(shape, dtype)
    positive = x @ adjoint(x) + np.eye(shape[-1], dtype=x.dtype)
    check(
        lambda a, p: [
            la.inv(a),
            la.det(a),
            *la.slogdet(a),
            la.cholesky(p),
            la.cholesky(p, upper=True),
            *la.eigh(a, "U"),
            la.eigvalsh(p),
            la.solve(p, a[..., :2]),
            la.solve(a, a[(0,) * (a.ndim - 1)]),
            la.solve(p[(0,) * (a.ndim - 2)], a),
            la.svd(p, hermitian=True).S,
            la.cond(p),
            la.cond(p, 1),
            *(la.matrix_power(p, n) for n in (0, 1, 3, -2)),
            la.trace(a, offset=1),
            la.diagonal(a),
        ],
        x,
        positive,
        rtol=1e-3 if dtype == "f4" else None,
        settings=[TINY],
    )
    w, v, only = ooc.evaluate(*la.eig(a := ooc.asarray(x)), la.eigvals(a))
    assert w.dtype.kind == v.dtype.kind == only.dtype.kind == "c"
    assert_near(x @ v, v * w[..., None, :], 1e-6)
    assert_near(only, la.eigvals(x), 1e-6)


@pytest.mark.parametrize("shape", [(6, 3), (2, 5), (8, 2, 5), (3, 0), (0, 3, 2)])
def test_small_matrices_of_any_shape_are_numpys(shape):
    check(
        lambda a: [
            *la.qr(a),
            *la.qr(a, "complete"),
            la.qr(a, "r"),
            *la.svd(a),
            *la.svd(a, False),
            la.svdvals(a),
            la.pinv(a),
            la.pinv(a, 0.5),
            la.pinv(a, rtol=None),
        ],
        values(shape),
    )


def test_norms_ranks_and_cross_products():
    x, shares = values((7, 4, 3)), np.linspace(0, 0.9, 7)
    check(
        lambda a: [
            *(la.matrix_norm(a, ord=o) for o in ("fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)),
            la.norm(a, 1, (2, 0), True),
            la.norm(a[0], 2),
            la.vector_norm(a, axis=(0, 2), ord=3),
            la.matrix_rank(a),
            la.matrix_rank(a, 4.0),
            la.matrix_rank(a, rtol=shares),
            la.pinv(a, shares),
            la.cross(a, a[0, ::-1]),
            np.cross(a[:3], a[3, 0], axisa=0, axisc=1),
            la.outer(a[0, 0], a[1, :, 0]),
        ],
        x,
        settings=[TINY],
    )


def troublesome(kind, rows, columns):
    x = values((rows, columns), kind if kind in ("f4", "c16", "i2") else "f8")
    if kind == "deficient":
        x[:, 0], x[:, -1], x[:200] = 0, x[:, 1], 0
    if kind == "ill":
        x = la.qr(x).Q * np.logspace(0, -10, columns) @ la.qr(x[:columns]).Q
    return x * {"huge": 1e200, "tiny": 1e-200}.get(kind, 1)


@pytest.mark.parametrize(
    "kind, rows, columns",
    [
        *(
            (kind, 1090, 5)
            for kind in ("f8", "f4", "c16", "i2", "deficient", "ill", "huge", "tiny")
        ),
        ("deficient", 1100, 70),
        ("f8", 129, 1),
    ],
)
def test_a_tall_matrix_is_factorised_stably(kind, rows, columns, short_bands):
    x = troublesome(kind, rows, columns)
    a, tolerance = ooc.asarray(x, chunklen=50), 1e-6 if kind == "f4" else 1e-14
    lazy = [*la.qr(a), *la.svd(a, full_matrices=False)]
    q, r, u, s, vh = results = ooc.evaluate(lazy, threads=3)
    assert [v.dtype for v in results] == [v.dtype for v in (*la.qr(x), *la.svd(x, False))]
    for basis in (q, u, vh):
        assert_near(adjoint(basis) @ basis, np.eye(columns), tolerance)
    assert_near(q @ np.triu(r), x, tolerance)
    assert_near(u * s @ vh, x, tolerance)
    assert_near(s, la.svdvals(x), tolerance)
    for each, value in zip(pickle.loads(pickle.dumps(lazy)), results):  # so the factors agree
        assert_same(each.compute(chunk_bytes=999, threads=1), value, rtol=0)


def test_complete_factors_and_wide_matrices(short_bands):
    x = values((150, 3))
    a = ooc.asarray(x)
    q, r, u, s, vh, inverse, rank = ooc.evaluate(
        *la.qr(a, "complete"), *la.svd(a.T), la.pinv(a.T), la.matrix_rank(a)
    )
    for basis in (q, vh):
        assert_near(basis.T @ basis, np.eye(150))
    assert_near(q @ r, x)
    assert_near(u * s @ vh[:3], x.T)
    assert_near(inverse, la.pinv(x.T))
    assert rank == 3
    check(lambda b: la.solve(b[:3], b.T), x)
    assert ooc.explain(la.svd(ooc.ones((10**6, 3))).U[:, :2]).peak_memory < 10**8


@pytest.mark.parametrize(
    "shape, sides, kind",
    [
        ((700, 4), (), "f8"),
        ((700, 4), (3,), "f4"),
        ((700, 4), (2,), "c16"),
        ((4, 4), (), "f8"),
        ((700, 4), (2,), "deficient"),
        ((3, 200), (2,), "f8"),
        ((90, 3), (300,), "c16"),
    ],
)
def test_lstsq(shape, sides, kind, short_bands):
    x = troublesome(kind, *shape)
    check(la.lstsq, x, values((shape[0], *sides), x.dtype, 1), settings=[TINY])


def test_lstsq_at_a_high_condition_and_beside_a_nan(short_bands):
    x, truth = troublesome("ill", 3000, 8), values((8, 2))
    y = x @ truth
    theirs = la.lstsq(x, y, 1e-14)[0]
    y[77, 0] = np.nan
    ours, residuals = ooc.evaluate(*la.lstsq(ooc.asarray(x), y, 1e-14)[:2])
    assert np.isnan(ours[:, 0]).all() and np.isnan(residuals[0]) and residuals[1] < 1e-25
    assert la.norm(ours[:, 1] - truth[:, 1]) < 10 * la.norm(theirs - truth)


def test_a_regression_reads_its_input_once_within_the_budget(tmp_path):
    x = values((60_000, 17))
    source = Counted.of(x, tmp_path / "x", 1000)
    lazy = la.lstsq(source.array[:, 1:], source.array[:, 0])
    for ours, theirs in zip(ooc.evaluate(*lazy, memory="6MB"), la.lstsq(x[:, 1:], x[:, 0])):
        assert_same(ours, theirs)
    assert len(source.decoded) <= 61


def test_stacks_in_tiles_and_unknown_lengths(tmp_path, short_bands):
    x = values((12, 10, 2, 2))
    stack = tiled(x, tmp_path / "x.zarr", (12, 2, 2, 2))
    assert_same(la.inv(stack).compute(chunk_bytes=100), la.inv(x))
    check(
        lambda a: [la.svdvals(b := a[a[:, 0] > 0]), *la.lstsq(b[:, 1:], b[:, 0]), la.pinv(b)],
        values((400, 3)),
    )


@pytest.mark.parametrize("dtype", ["f4", "c16"])
def test_randomized_svd(dtype, short_bands):
    left, right = (la.qr(values((n, 40), dtype, n)).Q for n in (300, 200))
    spectrum = 0.7 ** np.arange(40)
    x = (left * spectrum @ adjoint(right)).astype(dtype)
    u, s, vh = ooc.evaluate(*ooc.linalg.randomized_svd(ooc.asarray(x, chunklen=64), 4, n_iter=2))
    assert u.dtype == vh.dtype == x.dtype
    assert_near(s, spectrum[:4], 1e-5)
    assert_near(u * s @ vh, left[:, :4] * spectrum[:4] @ adjoint(right[:, :4]), 1e-4)


def test_mistakes():
    a = ooc.ones((4, 3))
    for call in (la.inv, la.det, la.eigh, lambda a: la.svd(a[0]), lambda a: la.lstsq(a, a[0])):
        with pytest.raises(ooc.linalg.LinAlgError):
            call(a)
    with pytest.raises(TypeError, match="float16"):
        la.qr(a.astype("f2"))
    with pytest.raises(ValueError, match="not a rank"):
        ooc.linalg.randomized_svd(a, 4)
    with pytest.raises(la.LinAlgError, match="Singular"):
        la.inv(a[:3]).compute()
    with pytest.raises(ooc.MemoryBudgetError, match="inv needs 80 GB of one matrix"):
        la.inv(ooc.eye(100_000))[0].compute()
