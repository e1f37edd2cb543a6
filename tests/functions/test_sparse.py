"""Products with the sparse arrays of SciPy and of the package `sparse`."""

import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
import sparse
import xarray as xr
import zarr

import ooc

RNG = np.random.default_rng(0)
DENSE = RNG.integers(1, 9, (23, 40)) * (RNG.random((23, 40)) < 0.2) * 1.0
DENSE[[0, 7, 22]], DENSE[5] = 0, 1  # rows without weights, and one with all
WEIGHTS = scipy.sparse.csr_array(DENSE)


def whole_numbers(*shape):
    return np.random.default_rng(1).integers(-9, 9, shape) * 1.0


def check(lazy, expected):
    assert isinstance(lazy, ooc.Array) and lazy.shape == expected.shape
    for chunk_bytes in 256, 1 << 20:
        np.testing.assert_array_equal(lazy.compute(chunk_bytes=chunk_bytes), expected, strict=True)


@pytest.mark.parametrize(
    "kind", ["csr_array", "csc_matrix", "coo_array", "coo_matrix", "lil_array", "dok_array"]
)
def test_either_side(kind):
    weights, values = getattr(scipy.sparse, kind)(DENSE), whole_numbers(50, 40)
    x, tall = ooc.asarray(values, chunklen=7), ooc.asarray(values.T.copy(), chunklen=7)
    for lazy in x @ weights.T, weights.dot(x.T).T, tall.T @ weights.T, np.dot(x, weights.T):
        check(lazy, values @ DENSE.T)
    for lazy in weights @ tall, np.matmul(weights, tall), ooc.dot(weights, x.T):
        check(lazy, DENSE @ values.T)


def test_vectors_stacks_and_nothing():
    values = whole_numbers(5, 40, 3)
    x, vector = ooc.asarray(values, chunklen=2), scipy.sparse.coo_array(DENSE[3])
    check(WEIGHTS @ x, DENSE @ values)
    check(vector @ x, DENSE[3] @ values)
    check(WEIGHTS @ x[0, :, 0], DENSE @ values[0, :, 0])
    check(x[0, :, 0] @ vector, np.array(values[0, :, 0] @ DENSE[3]))
    check(x.mT @ WEIGHTS.T, values.mT @ DENSE.T)
    check(x[:0].mT @ WEIGHTS.T, np.zeros((0, 3, 23)))
    check(scipy.sparse.csr_array((4, 40)) @ x[0], np.zeros((4, 3)))


@pytest.mark.parametrize("axes", [((1, 2), (2, 3)), ((2, 1), (3, 2)), ((0, 2), (0, 3)), (0, 0), 0])
def test_any_axes(axes):
    values, dense = whole_numbers(6, 4, 5, 2), DENSE.ravel()[:360].reshape(6, 3, 4, 5)
    x, weights = ooc.asarray(values, chunklen=4), sparse.COO.from_numpy(dense)
    check(np.tensordot(x, weights, axes), np.tensordot(values, dense, axes))
    axes = axes and axes[::-1]
    check(ooc.tensordot(weights, x, axes), np.tensordot(dense, values, axes))


@pytest.mark.parametrize("types", ["f4 f4", ">f4 f8", "i2 i4", "f2 i1", "? ?", "c8 f4"])
def test_types_are_numpys(types):
    ours, theirs = types.split()
    values, dense = whole_numbers(40, 40).astype(ours), DENSE.astype(theirs)
    x, weights = ooc.asarray(values, chunklen=9), scipy.sparse.csr_array(dense)
    check(weights @ x, dense @ values)
    check(x @ weights.T, values @ dense.T)


def test_nan_spreads_only_through_weights():
    values = whole_numbers(40, 40)
    values[3, 4] = np.nan
    check(WEIGHTS @ ooc.asarray(values), WEIGHTS @ values)
    check(ooc.asarray(values) @ WEIGHTS.T, values @ WEIGHTS.T)


def test_selections_unknown_lengths_and_pickles():
    values, weights = whole_numbers(40, 40), WEIGHTS.copy()
    x = ooc.asarray(values, chunklen=9)
    left, right, some = weights @ x, x @ weights.T, x[x[:, 0] > 0] @ WEIGHTS.T
    weights.data[:] = 0  # they have their own copies
    check(pickle.loads(pickle.dumps(left))[3:9, ::7], (DENSE @ values)[3:9, ::7])
    check(pickle.loads(pickle.dumps(right))[3:9, ::7], (values @ DENSE.T)[3:9, ::7])
    np.testing.assert_array_equal(some.compute(), values[values[:, 0] > 0] @ DENSE.T)
    chosen = values[:, 0] > 0
    lazy = WEIGHTS[:, chosen] @ x[x[:, 0] > 0]
    np.testing.assert_array_equal(lazy.compute(), DENSE[:, chosen] @ values[chosen])


def test_as_xesmf_regrids_a_data_array(tmp_path):
    values = whole_numbers(6, 2, 5, 8).astype("f4")
    zarr.create_array(tmp_path, data=values, chunks=(4, 1, 3, 4))
    weights = sparse.COO.from_numpy(DENSE[:12]).reshape((3, 4, 5, 8))

    def regrid(maps):
        return np.tensordot(maps, weights, ((2, 3), (2, 3))).astype(maps.dtype)

    given = xr.DataArray(ooc.open(tmp_path), dims=("time", "level", "y", "x"))
    cores = {"input_core_dims": [["y", "x"]], "output_core_dims": [["lat", "lon"]]}
    result = xr.apply_ufunc(regrid, given, dask="allowed", **cores).data
    check(result, (values.reshape(12, 40) @ DENSE[:12].T).reshape(6, 2, 3, 4).astype("f4"))


@pytest.mark.parametrize(
    ("shape", "axis"), [((300, 4000), 1), ((3, 100, 4000), 2), ((4000, 300), 0), ((300_000, 4), 0)]
)
def test_it_stays_in_the_budget_with_the_same_bits(tmp_path, shape, axis):
    values = np.random.default_rng(2).random(shape)
    np.save(tmp_path / "x.npy", values)
    weights = scipy.sparse.random_array((3000, shape[axis]), density=4 / shape[axis], rng=0)
    lazy = ooc.tensordot(ooc.open(tmp_path / "x.npy"), weights, (axis, 1))
    lazy = lazy if axis else lazy.T
    roomy = lazy.compute(chunk_bytes=1 << 16, threads=1)
    expected = weights @ np.moveaxis(values, axis, 0).reshape(shape[axis], -1)
    np.testing.assert_allclose(roomy, expected.T.reshape(roomy.shape) if axis else expected)
    tracemalloc.start()
    try:
        stored = lazy.save(tmp_path / "y.npy", memory="3MB", chunk_bytes=1 << 16, threads=2)
        assert tracemalloc.get_traced_memory()[1] < 3e6
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(stored.compute(), roomy)


def test_refusals():
    x = ooc.ones((2, 40, 40))
    with pytest.raises(ValueError, match="not aligned"):
        x @ WEIGHTS
    with pytest.raises(TypeError, match="one factor"):
        x[0, :23] + WEIGHTS
    with pytest.raises(ValueError, match="fill_value"):
        x @ sparse.full((40, 2), 1.0)
    with pytest.raises(NotImplementedError, match="stack"):
        x @ sparse.zeros((2, 40, 2))


def test_scipys_own_product_still_loads():
    product = scipy.sparse.csr_matrix(DENSE) * ooc.ones((40, 2))
    np.testing.assert_array_equal(product, DENSE @ np.ones((40, 2)), strict=True)
