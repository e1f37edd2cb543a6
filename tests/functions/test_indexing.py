import numpy as np
import pytest
from oracle import SPILLING, TINY, Counted, assert_same, check, values

import ooc

S = np.s_
X = values((13, 5, 4))
MASK = X[:, 0, 0] > 0
KEYS = [
    S[3], S[-1, 2], S[2, 1, 0], S[2:11], S[::-1], S[10:1:-4, 1:], S[:, 2], S[..., ::-2], S[None],
    S[:, None, 1:3], S[5:5], S[100:], S[...], S[()], S[4:5, None, ..., 0],
    S[[3, 1, 1, -2]], S[[]], S[np.array([[0, 5], [7, 2]])], S[:, [4, 0]], S[[1, 2], [3, 0]],
    S[[1, 2], :, [3, 0]], S[2, :, [1, 3]], S[:, 1, [1, 3]], S[1:9, [[0], [2]], [1, 3]],
    S[None, [1, 2], None], S[MASK], S[X > 1], S[:, X[0] > 0], S[MASK, 2], S[MASK, :, 1], S[True],
    S[np.array(4)], S[X[:, :, 0] > 9e9], S[:, [1], ..., [2]],
]  # fmt: skip


@pytest.mark.parametrize("key", KEYS, ids=range(len(KEYS)))
def test_keys_on_inputs_and_expressions(key):
    check(lambda a: (a[key], (a * a[0] - a.max(2, keepdims=True))[key], a.cumsum(0)[key]), X)


@pytest.mark.parametrize("key", KEYS, ids=range(len(KEYS)))
def test_assignment_rebinds(key):
    def assign(a, value):
        a[key] = value
        return a

    check(lambda a: assign(a, 7), X)
    check(assign, X, values(X[key].shape, seed=1))


def test_assignments_in_a_loop_stay_cheap():
    def fill(y):
        for row in range(40):
            y[row] = y[row - 1] + 1
        for _ in range(12):
            y[1:-1] = (y[2:] + y[:-2]) / 2
        return y

    check(fill, values((100, 2)), settings=[{}])


def test_the_start_of_a_scan_needs_only_the_start():
    assert ooc.arange(10**15).cumsum()[4:0:-2].tolist() == [10, 3]


def test_assignment_leaves_the_input_alone(tmp_path):
    stored = ooc.asarray(X).save(tmp_path / "x")
    before = stored + 0
    stored[stored > 0] = 0
    stored += 1
    assert_same(stored.compute(), np.where(X > 0, 0, X) + 1)
    assert_same(before.compute(), X)
    assert_same(ooc.open(tmp_path / "x").compute(), X)
    integers = ooc.arange(3)
    with pytest.raises(TypeError):
        integers += 0.5


@pytest.mark.parametrize(
    "key", [13, S[0, 0, 0, 0], S[..., ...], [13], 1.5, MASK[1:], S[[0, 1], [0, 1, 2]], "x"]
)
def test_bad_keys(key):
    with pytest.raises(IndexError):
        ooc.asarray(X)[key]


def test_lazy_positions_are_checked_as_they_stream():
    with pytest.raises(IndexError, match="out of bounds"):
        ooc.asarray(X)[ooc.arange(20)].compute()


def test_only_needed_chunks_are_read(tmp_path):
    data = values((1000, 4))
    for pick, chunks in [
        (lambda a: (np.sin(a) * 2)[205:230], {20, 21, 22}),
        (lambda a: (a + a.max(1, keepdims=True)).sum(1)[::400], {0, 40, 80}),
        (lambda a: a[-1, 2], {99}),
        (lambda a: a[[990, 3, 995]], {0, 99}),
        (lambda a: np.concatenate([a, a + 1])[1500], {50}),
    ]:
        source = Counted.of(data, tmp_path / str(chunks), 10)
        assert_same(pick(source.array).compute(), pick(data))
        assert sorted(source.decoded) == sorted(chunks)


@pytest.mark.parametrize(
    "function",
    [
        lambda a: (a.reshape(-1), a.reshape(5, -1), a.reshape(13, 20), a.reshape(1, 26, 10)),
        lambda a: (a.T, a.swapaxes(1, 2), np.moveaxis(a, 0, -1), np.permute_dims(a, (1, 0, 2)) + 1),
        lambda a: (
            np.flip(a),
            np.flip(a, 1),
            np.roll(a, 3, 0),
            np.roll(a, (-2, 9), (0, 2)),
            np.roll(a, 7),
        ),
        lambda a: (
            np.concatenate([a, a[:2] * 2]),
            np.concatenate([a, a], -1),
            np.concatenate([a, a], None),
        ),
        lambda a: (
            np.stack([a, -a]),
            np.stack([a, -a], 2),
            np.vstack([a[0], a[1]]),
            np.hstack([a, a]),
        ),
        lambda a: (
            np.repeat(a, 3, 0),
            np.repeat(a, 2),
            np.repeat(a, [1, 0, 2, 3], 2),
            a.repeat(np.arange(13) % 3, 0),
        ),
        lambda a: np.repeat(a, (a[:, 0, 0] > 0) * 2, 0),
        lambda a: (np.tile(a, 2), np.tile(a, (3, 1, 2)), np.tile(a[:, 0, 0], (2, 2))),
        lambda a: (
            np.diff(a, axis=0),
            np.diff(a, 2),
            np.diff(a, 3, 0, prepend=0),
            np.diff(a > 0, axis=1),
        ),
        lambda a: (np.broadcast_to(a[:1], (7, 5, 4)), np.broadcast_to(a[:, :1], (2, 13, 3, 4)) * 2),
        lambda a: (np.expand_dims(a, (0, 2)), a[:1, :, :1].squeeze(), *np.unstack(a, axis=2)),
        lambda a: (
            a.take([40, -3], 0, mode="wrap"),
            a.take([[1, 99]]),
            np.compress([1, 0, 1], a, 1),
        ),
        lambda a: [np.take_along_axis(a, a.argsort(axis), axis) for axis in (0, 1)],
        lambda a: np.meshgrid(a[:, 0, 0], a[0, 0]),
    ],
)
def test_rows_from_elsewhere(function):
    check(function, X)


@pytest.mark.parametrize(
    "mode",
    [
        "constant",
        "edge",
        "reflect",
        "symmetric",
        "wrap",
        "mean",
        "median",
        "maximum",
        "linear_ramp",
    ],
)
def test_pad(mode):
    check(lambda a: (np.pad(a, ((2, 17), (1, 0)), mode), np.pad(a[:, 0], 3, mode)), values((6, 3)))


@pytest.mark.parametrize("shape", [(700, 31), (19, 9, 70), (31, 700)])
def test_transposing_through_temporary_space(shape):
    data = values(shape)
    assert (
        ooc.explain(ooc.asarray(data, chunklen=4).T, storage="out", **SPILLING).temp_bytes
        >= data.nbytes
    )
    check(lambda a: np.moveaxis(a * 2, -1, 0), data, settings=[SPILLING], rtol=0)


@pytest.mark.parametrize("shape", [(9000,), (3000, 2), (60, 300)])
def test_scattered_rows_of_an_array_beyond_the_budget(shape):
    positions = np.random.default_rng(0).integers(-shape[0], shape[0], shape[0])
    check(lambda a, at: a[at], values(shape), positions, settings=[SPILLING], rtol=0)


def test_thousands_of_stores_need_few_open_files(tmp_path):
    import resource

    for number in range(1200):
        np.save(tmp_path / f"part{number}.npy", np.full(2, number))
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (200, limits[1]))
    try:
        joined = ooc.open(tmp_path / "part*.npy").compute(**TINY)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert_same(joined, np.arange(1200).repeat(2))


def test_repeated_stencils_do_not_blow_up():
    def diffuse(u):
        for _ in range(12):
            u = (np.roll(u, 1, 0) + u + np.roll(u, -1, 0)) / 3
            u = u[2:] - u[1:-1] + u[:-2]
        return u

    check(diffuse, values((60, 2)), settings=[{"chunk_bytes": 256}])
