import numpy as np
import pytest
from oracle import Counted, assert_same, check, values
from threadpoolctl import threadpool_info

import ooc


@pytest.mark.parametrize(
    "dtypes", [("f8", "f8"), ("f4", "f4"), ("i2", "u1"), ("c16", "f4"), ("?", "?")]
)
@pytest.mark.parametrize(
    "shapes",
    [
        [(30, 5), (5, 4)],
        [(30, 5), (5,)],
        [(30,), (30, 4)],
        [(30,), (30,)],
        [(3, 40), (40, 9)],
        [(7, 3, 4), (4, 2)],
        [(7, 1, 3, 4), (2, 4, 5)],
        [(4,), (6, 4, 2)],
        [(5, 0), (0, 2)],
    ],
)
def test_matmul(shapes, dtypes):
    check(np.matmul, *map(values, shapes, dtypes))


def test_other_products():
    x, y = values((12, 4, 3)), values((12, 3, 5), "c16")
    check(
        lambda a, b: (
            np.tensordot(a, b, ([0, 2], [0, 1])),
            np.tensordot(a, b[0], 1),
            np.tensordot(a[:, 0], b[0], 0),
        ),
        x,
        y,
    )
    check(
        lambda a, b: (
            np.vecdot(b, b),
            np.vecdot(a[:, 0], b[:, :, 0], axis=0),
            np.dot(a, b),
            np.outer(a[0], b[0]),
        ),
        x,
        y,
    )
    check(
        lambda a: (
            np.cov(a.T),
            np.cov(a, rowvar=False, ddof=0),
            np.cov(a[:, 0], a[:, 1]),
            np.cov(a[:, 0]),
            np.corrcoef(a.T),
        ),
        values((40, 3), "f4"),
    )
    with pytest.raises(ValueError, match="not aligned"):
        ooc.ones((3, 4)) @ ooc.ones((3, 4))


def test_a_gram_matrix_is_one_pass_without_a_transposition(tmp_path):
    x = values((4000, 6), "f4")
    source = Counted.of(x, tmp_path / "x", 100)
    lazy = source.array.T @ source.array.astype("f8")
    plan = ooc.explain(lazy, memory="400kB", chunk_bytes=4096)
    assert (len(plan.passes), plan.temp_bytes) == (1, 0)
    assert_same(lazy.compute(chunk_bytes=4096), x.T @ x.astype("f8"))
    assert len(source.decoded) == 40


def test_blas_has_one_thread_during_a_product_and_its_own_afterwards():
    def blas_threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    before, during = blas_threads(), set()
    product = ooc.asarray(values((9, 3))) @ np.eye(3)
    spy = ooc.map_chunks(lambda rows: during.update(blas_threads()) or rows, product)
    during.clear()
    spy.compute()
    assert during <= {1} and blas_threads() == before
