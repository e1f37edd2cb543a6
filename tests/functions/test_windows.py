import numpy as np
import pandas as pd
import pytest
from oracle import SPILLING, assert_same, check, values
from scipy import ndimage

import ooc

X = values((70, 3), nan=0.1)


@pytest.mark.parametrize("statistic", ["sum", "mean", "min", "max", "var", "std"])
@pytest.mark.parametrize(
    ("window", "min_count", "center"),
    [(1, None, False), (4, None, True), (9, 2, False), (33, 0, True), (200, 5, True)],
)
def test_rolling_equals_pandas(statistic, window, min_count, center):
    def reference(x):
        windows = pd.DataFrame(x).rolling(window, min_count, center)
        return getattr(windows, statistic)(
            **{"ddof": 0} if statistic in ("var", "std") else {}
        ).to_numpy()

    def rolled(a, axis=0):
        return getattr(ooc.rolling(a, window, axis, min_count, center), statistic)()

    check(rolled, X, reference=reference, rtol=1e-7)
    check(
        lambda a: rolled(a, 1), X.T, reference=lambda x: reference(x.T).T, rtol=1e-7, settings=[{}]
    )


def test_rolling_bits_do_not_depend_on_chunks_and_nothing_drifts():
    x = 1e9 + values((500, 130))
    x[3] = np.inf
    lazy = ooc.rolling(x, 7).var(ddof=1)
    assert_same(lazy.compute(), lazy.compute(chunk_bytes=2000), rtol=0)
    assert_same(lazy[-1].compute(), x[-7:].var(0, ddof=1), rtol=1e-6)
    assert ooc.rolling(x.astype("f4"), 2).sum().dtype == "f4"
    with pytest.raises(ValueError, match="min_count"):
        ooc.rolling(x, 3, min_count=4)


@pytest.mark.parametrize("statistic", ["mean", "max", "std"])
@pytest.mark.parametrize(
    ("shape", "window", "center"),
    [
        ((9000,), 4000, False),
        ((500, 19), 333, True),
        ((500, 19), 250, False),
        ((90, 6, 9), 700, True),
    ],
)
def test_a_window_beyond_the_budget_gives_the_same_bits(statistic, shape, window, center):
    x = values(shape, nan=0.1)
    x[::7] = 0
    lazy = getattr(ooc.rolling(x, window, min_count=3, center=center), statistic)()
    assert ooc.explain(lazy, **SPILLING).temp_bytes > 0 == ooc.explain(lazy).temp_bytes
    assert lazy.compute(**SPILLING).tobytes() == lazy.compute().tobytes()


@pytest.mark.parametrize("dtype", ["?", "i1", "f2", "f4", "c16", "m8[s]"])
@pytest.mark.parametrize("shape", [(40, 3), (9, 130)])
def test_running_totals_have_numpys_bits(dtype, shape):
    check(
        lambda a: [f(a, axis) for f in (np.cumsum, np.nancumsum) for axis in (0, 1, None)],
        values(shape, dtype, nan=0.01),
        rtol=0,
    )


def test_products_and_initial_values():
    check(
        lambda a: (
            a.cumprod(0),
            np.nancumprod(a, 1),
            np.cumulative_sum(a, axis=0, include_initial=True),
        ),
        X,
    )
    check(lambda a: np.cumulative_prod(a[:, 0], dtype="f4", include_initial=True)[::-1], X)


def test_ewm_mean_equals_pandas():
    def reference(x):
        return pd.DataFrame(x).ewm(alpha=0.2, adjust=False, ignore_na=True).mean().to_numpy()

    check(lambda a: ooc.ewm_mean(a, alpha=0.2), X, reference=reference)


def test_scan():
    @ooc.kernel
    def bucket(level, rain):
        return min(max(level + rain, 0.0), 10.0)

    def reference(x):
        levels = [np.arange(3.0)]
        for row in x:
            levels.append(np.clip(levels[-1] + row, 0, 10))
        return np.array(levels[1:])

    check(
        lambda a: ooc.scan(bucket, a, init=np.arange(3.0)),
        values((70, 3), "i2"),
        reference=reference,
    )
    assert ooc.scan(lambda total, x: total + x / 2, ooc.arange(3), init=0).compute().tolist() == [
        0,
        0.5,
        1.5,
    ]
    with pytest.raises(ooc.KernelError, match="does not compile"):
        ooc.scan(lambda state, x: state.nothing, X)


def test_map_chunks():
    def spectrum(rows, gain):
        rows *= gain
        return np.fft.rfft(rows)

    x, gain = values((20, 8)), values((20, 1))
    check(
        lambda a, b: ooc.map_chunks(spectrum, a, b, dtype=complex, row_shape=(5,))[::-1],
        x,
        gain,
        reference=lambda a, b: spectrum(a, b)[::-1],
    )
    with pytest.raises(ValueError, match="row_shape"):
        ooc.map_chunks(lambda rows: rows[1:], x).compute()
    with pytest.raises(TypeError, match="set dtype"):
        ooc.map_chunks(np.sqrt, np.arange(4)).compute()


@pytest.mark.parametrize(
    ("boundary", "scipys"),
    [
        ("reflect", "mirror"),
        ("symmetric", "reflect"),
        ("edge", "nearest"),
        ("wrap", "wrap"),
        ("constant", "constant"),
    ],
)
def test_map_overlap(boundary, scipys):
    def smooth(rows, mode="constant"):
        return ndimage.uniform_filter1d(rows, 9, axis=0, mode=mode)

    check(
        lambda a: ooc.map_overlap(smooth, a, depth=4, boundary=boundary),
        values((50, 3)),
        reference=lambda x: smooth(x, scipys),
    )
