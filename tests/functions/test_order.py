import errno
import os

import numpy as np
import pytest
from oracle import SPILLING, TINY, assert_same, check, values

import ooc
from ooc.algorithms.quantiles import METHODS


@pytest.mark.parametrize("dtype", ["f8", "i1", "f2", "c8", "U3", "M8[s]", ">i4"])
def test_external_sort_is_stable(dtype):
    x = values(7001, dtype, nan=0.03)
    x = x.round() if x.dtype.kind == "f" else x
    check(lambda a: np.argsort(a, stable=True), x, settings=[{}, SPILLING])
    lazy = np.sort(ooc.asarray(x, chunklen=50))
    with_signs_of_zeros = np.sort(x, stable=True).tobytes()
    assert lazy.compute(**SPILLING).tobytes() == with_signs_of_zeros


@pytest.mark.parametrize(
    "data", [np.arange(9000), np.arange(9000)[::-1], np.zeros(9000), np.arange(9000) % 700]
)
def test_sorting_ordered_and_constant_data(data):
    check(np.sort, data, settings=[SPILLING], rtol=0)


@pytest.mark.parametrize("rows", [16 * 1024, 16 * 1024 + 1, 33_003, 262_144 + 9])
def test_sorting_far_beyond_the_budget_merges_in_levels(rows):
    x, options = values(rows, nan=0.01).round(2), {"memory": 80_000, "chunk_bytes": 2048}
    lazy = np.sort(ooc.asarray(x))
    assert lazy.compute(**options).tobytes() == np.sort(x, stable=True).tobytes()
    assert ooc.explain(lazy, **options).temp_bytes < 3 * x.nbytes


def test_any_number_of_rows_fits_a_small_budget():
    x = np.sin(ooc.arange(10**15))
    for lazy in (np.argsort(x), np.median(x), x[: 10**10].reshape(10**5, -1).T):
        assert ooc.explain(lazy, memory="32MB").peak_memory <= 32e6


@pytest.mark.parametrize("dtype", ["f4", ">f8", "g", "i4", "i8", "u8", "m8[ns]"])
def test_keys_that_span_their_dtype_are_ordered_by_every_bit(dtype):
    rng, kind = np.random.default_rng(0), np.dtype(dtype).kind
    if kind == "f":
        ends = np.array([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1], dtype)
        ends = np.append(ends, 1 + np.arange(3) * np.finfo(dtype).eps).astype(dtype)
    else:
        info = np.iinfo("i8" if kind == "m" else dtype)
        ends = np.array([info.min, info.min + 1, 0, 1, 2, info.max - 1, info.max], info.dtype)
    x = rng.choice(ends, 500).astype(dtype)
    assert_same(np.argsort(ooc.asarray(x)).compute(), np.argsort(x, stable=True))


def test_float16_is_ordered_on_every_cpu():
    x = values((300, 3000), "f2").round()
    wide = x.astype("f4")
    assert_same(np.sort(ooc.asarray(x)).compute(), np.sort(wide).astype("f2"), rtol=0)
    q = np.linspace(0, 1, 200)
    picked = np.quantile(ooc.asarray(x), q, axis=1, method="lower").compute()
    assert_same(picked, np.quantile(wide, q, axis=1, method="lower").astype("f2"), rtol=0)


@pytest.mark.parametrize(
    ("shape", "order"),
    [((601, 499), (1, 0)), ((403, 3, 250), (2, 1, 0)), ((400, 300, 2), (1, 2, 0))],
)
def test_transposing_far_beyond_the_budget_cuts_the_tiles_again(shape, order):
    x = np.arange(np.prod(shape), dtype="i4").reshape(shape)
    lazy, options = (
        np.transpose(ooc.asarray(x, chunklen=1) + 1, order),
        {"memory": 100_000, "chunk_bytes": 512},
    )
    assert len(ooc.explain(lazy, **options).passes) == 3
    assert_same(lazy.compute(**options), x.transpose(order) + 1)


@pytest.mark.parametrize("shape", [(30, 5, 4), (2500, 2), (2500, 6)])
def test_sorting_along_any_axis(shape):
    x, options = values(shape, nan=0.02).round(), SPILLING | {"memory": 280_000}
    for axis in (0, -1):
        check(lambda a: np.sort(a, axis), x, settings=[options], rtol=0)  # noqa: B023
        check(lambda a: np.argsort(a, axis, stable=True), x, settings=[options])  # noqa: B023


def test_descending_is_stable_too():
    x = values(50, "i1")
    check(
        lambda a: ooc.argsort(a, descending=True),
        x,
        reference=lambda x: np.argsort(-x, stable=True),
    )


@pytest.mark.parametrize("axis", [None, 0, 1, (0, 2), (1, 2)])
@pytest.mark.parametrize("dtype", ["f8", "f4", "i2"])
def test_quantiles(axis, dtype):
    x = values((21, 6, 3), dtype, nan=0.01)
    x[:, 0, 0] = x[0, 0, 0] if dtype == "i2" else np.nan
    check(
        lambda a: (
            np.median(a, axis),
            np.nanmedian(a, axis, keepdims=True),
            np.percentile(a, 30, axis),
        ),
        x,
    )
    check(
        lambda a: (
            np.quantile(a, [0, 0.31, 1], axis),
            np.percentile(a, np.array([[5.0, 95]]), axis, keepdims=True),
        ),
        values(x.shape, dtype),
    )


@pytest.mark.parametrize("method", METHODS)
def test_quantile_methods(method):
    q = np.linspace(0, 1, 17)
    check(lambda a: np.quantile(a, q, 0, method=method), values((12, 2)), settings=[TINY])


@pytest.mark.parametrize("shape", [(20_000,), (4000, 3), (60, 400)])
def test_quantiles_beyond_the_budget(shape):
    check(
        lambda a: np.nanquantile(a, [0.1, 0.5], axis=0), values(shape, nan=0.1), settings=[SPILLING]
    )
    check(np.median, values(shape), settings=[SPILLING], rtol=0)


def test_temporary_space_is_planned_checked_and_cleaned_up(tmp_path):
    huge = np.sort(np.sin(ooc.arange(10**12)))
    assert ooc.explain(huge, memory="8GB").temp_bytes >= 8e12
    with pytest.raises(OSError, match="temporary space") as caught:
        huge.save(tmp_path / "out", memory="8GB")
    assert caught.value.errno == errno.ENOSPC

    def fail(rows):
        raise RuntimeError

    with pytest.raises(RuntimeError):
        ooc.map_chunks(fail, np.sort(ooc.arange(20_000))).compute(temp_dir=tmp_path, **SPILLING)
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize(
    ("data", "q", "method"),
    [
        ([2**63 - 1, 1, 2**63 - 2], 1, "linear"),
        (np.array([2**64 - 1, 2**64 - 3], "u8"), [0, 1], "linear"),
        ([2**62 + 1, 2**62 + 3, 5], 0.5, "nearest"),
        (["11", "222", "33"], 0.5, "higher"),
        ([b"11", b"222", b"33"], [0.1, 0.9], "lower"),
    ],
)
def test_a_quantile_that_picks_a_value_keeps_it_whole(data, q, method):
    result = np.quantile(ooc.asarray(data), q, method=method).compute()
    assert result.tolist() == np.quantile(data, q, method=method).tolist()
