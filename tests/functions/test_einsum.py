"""xarray's `dot` and `weighted` are calls of einsum."""

import numpy as np
import pytest

import ooc


@pytest.mark.parametrize("dtype", ["f8", "i2", "?"])
@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("ij,jk", [(5, 3), (3, 4)]),
        ("ji", [(5, 3)]),
        ("i, i ->", [(5,), (5,)]),
        ("j,ij,k->kji", [(3,), (5, 3), (2,)]),
        ("...a,...a->...", [(5, 1, 3), (4, 3)]),
        ("a...,a", [(5, 2, 3), (5,)]),
        (",i", [(), (4,)]),
    ],
)
def test_einsum(subscripts, shapes, dtype):
    rng = np.random.default_rng(0)
    values = [rng.integers(0, 3, shape).astype(dtype) for shape in shapes]
    result = np.einsum(subscripts, *(ooc.asarray(x, chunklen=2) for x in values))
    expected = np.einsum(subscripts, *values)
    np.testing.assert_array_equal(result.compute(chunk_bytes=32), expected, strict=True)


def test_einsum_refusals():
    with pytest.raises(NotImplementedError, match="diagonal"):
        ooc.einsum("ii", np.ones((2, 2)))
    with pytest.raises(ValueError, match="subscript"):
        ooc.einsum("ijk", np.ones((2, 2)))
