import hashlib
import itertools
import math
import os
import pickle
import re

import numpy as np
import pytest
from oracle import SPILLING, TINY, assert_same, tiled
from scipy import stats

import ooc
from ooc.kernels import cache, kernel, linking, native
from ooc.kernels.sampling import philox
from ooc.random import default_rng

THOROUGH = "OOC_TRIALS" in os.environ
SAMPLES = 10_000_000 if THOROUGH else 100_000
LEAST_P = 1e-4
# A method, its arguments, and the distribution that it should have.
CASES = [
    ("random", (), stats.uniform()),
    ("uniform", (-2, 5), stats.uniform(-2, 7)),
    ("standard_normal", (), stats.norm()),
    ("normal", (3, 0.5), stats.norm(3, 0.5)),
    ("lognormal", (1, 0.5), stats.lognorm(0.5, scale=math.e)),
    ("standard_exponential", (), stats.expon()),
    ("exponential", (4,), stats.expon(scale=4)),
    *(("standard_gamma", (a,), stats.gamma(a)) for a in (0.05, 1, 7.5, 1e12)),
    ("gamma", (0.7, 3), stats.gamma(0.7, scale=3)),
    ("chisquare", (5,), stats.chi2(5)),
    *(("beta", ab, stats.beta(*ab)) for ab in [(0.02, 0.4), (30, 2)]),
    ("f", (3, 8), stats.f(3, 8)),
    ("standard_t", (2.5,), stats.t(2.5)),
    ("standard_cauchy", (), stats.cauchy()),
    ("laplace", (1, 2), stats.laplace(1, 2)),
    ("logistic", (1, 2), stats.logistic(1, 2)),
    ("gumbel", (1, 2), stats.gumbel_r(1, 2)),
    ("rayleigh", (2,), stats.rayleigh(scale=2)),
    ("weibull", (1.5,), stats.weibull_min(1.5)),
    ("pareto", (3,), stats.lomax(3)),
    ("triangular", (1, 2, 5), stats.triang(0.25, 1, 4)),
    ("integers", (-3, 14), stats.randint(-3, 14)),
    *(("poisson", (m,), stats.poisson(m)) for m in (0.3, 9.9, 10, 23.4, 1e9)),
    *(
        ("binomial", np_, stats.binom(*np_))
        for np_ in [(1, 0.3), (30, 0.9), (20, 0.5), (400, 0.77), (10**12, 3e-12), (10**9, 0.1)]
    ),
    ("negative_binomial", (4.5, 0.3), stats.nbinom(4.5, 0.3)),
    ("geometric", (0.2,), stats.geom(0.2)),
]


def fits(values, distribution):
    """The p-value of a chi-squared test, in bins that reach far into both tails."""
    tail = np.array([10, 100]) / len(values)
    edges = np.unique(distribution.ppf([*tail, *np.linspace(0.01, 0.99, 99), *(1 - tail)]))
    edges = edges[distribution.cdf(edges) < 1]
    found = np.bincount(edges.searchsorted(values), minlength=len(edges) + 1)
    expected = np.diff([0, *distribution.cdf(edges), 1]) * len(values)
    return stats.chisquare(found, expected).pvalue


@pytest.mark.parametrize(("name", "arguments", "distribution"), CASES)
def test_distributions(name, arguments, distribution):
    seed = int.from_bytes(f"{name}{arguments}".encode())
    values = getattr(default_rng(seed), name)(*arguments, size=SAMPLES).compute()
    assert values.dtype == getattr(np.random.default_rng(0), name)(*arguments, size=1).dtype
    assert fits(values, distribution) > LEAST_P


@pytest.mark.parametrize(
    "vector",
    [  # Random123's known answers for philox4x32-10: the counter, the key and the result
        "0 0 0 0  0 0  6627e8d5 e169c58d bc57ac4c 9b00dbd8",
        "ffffffff " * 6 + "408f276d 41c83b0e a20bc7c6 6d5451fd",
        "243f6a88 85a308d3 13198a2e 03707344 a4093822 299f31d0 d16cfe09 94fdcceb 5001e420 24126ea1",
    ],
)
def test_philox_gives_its_published_answers(vector):
    words = [int(word, 16) for word in vector.split()]
    assert philox(words[:4], words[4:6]) == words[6:]


@pytest.mark.parametrize("span", [2**64, 2**64 - 1, 3 << 61, 1000])
def test_kernels_follow_the_documented_recipe(span):
    rng, start = default_rng(7), 2**40 - 10
    rng.random()
    found = rng.integers(span, size=2**41, dtype="u8")[start : start + 35].compute()
    key, salt = np.random.SeedSequence(7, spawn_key=[1]).generate_state(2, "u8").tolist()
    for position, value in enumerate(found.tolist(), start):
        a, b, c, d = philox([position, position >> 32, 0, salt], [key, key >> 32])
        assert value == (b << 96 | a << 64 | d << 32 | c) * span >> 128


def digest_of_draws():
    rng = default_rng(2024)
    draws = [getattr(rng, name)(*arguments, size=1003) for name, arguments, _ in CASES]
    p = np.arange(10) / 45
    draws += [rng.permutation(1003), rng.choice(10, 1003, p=p), rng.choice(10, 6, False, p)]
    draws += [rng.choice(99, 1003), rng.random(1003, "f4"), rng.spawn(2)[1].random(1003)]
    content = b"".join(draw.compute().astype("<f8").tobytes() for draw in draws)
    return hashlib.sha256(content).hexdigest()[:16]


def test_the_values_of_a_seed_never_change():
    """A failure here is a broken promise. Mend the code, not the numbers."""
    rng = default_rng(7)
    assert rng.random(2).tolist() == [0.9815955553208398, 0.08182519408497291]
    assert rng.normal(size=2).tolist() == [0.09612466523113447, 0.6978136662932622]
    assert rng.permutation(8).tolist() == [6, 7, 0, 1, 5, 4, 2, 3]
    assert digest_of_draws() == "d452e1b90c4b7024"


@pytest.mark.skipif("+avx2" not in native.cpu()[1], reason="needs an x86 with AVX2")
@pytest.mark.parametrize("without", ["avx|fma|f16c", "avx512"][: 1 + THOROUGH])
def test_the_values_are_the_same_on_older_processors(without, monkeypatch):
    def draws():
        rng = default_rng(0)
        beta, counts = rng.beta(0.4, 3, 5000), rng.binomial(np.arange(5000) // 50, 0.3)
        return digest_of_draws() if THOROUGH else (beta.tolist(), counts.tolist())

    expected, (cpu, features) = draws(), native.cpu()
    monkeypatch.setattr(native, "cpu", lambda: (cpu, re.sub(rf"\+(?={without})", "-", features)))
    monkeypatch.setattr(cache, "read", lambda key: None)
    monkeypatch.setattr(cache, "write", lambda key, content: None)
    monkeypatch.setattr(linking, "_loaded", {})
    kernel.fuse.cache_clear()
    try:
        assert draws() == expected
    finally:
        kernel.fuse.cache_clear()


@pytest.mark.parametrize("name", ["standard_gamma", "poisson"][: 1 + THOROUGH])
def test_a_value_depends_on_its_position_alone(name, tmp_path):
    rates = np.linspace(0.1, 30, 37)
    flat = getattr(default_rng(1), name)(np.tile(rates, 23 * 5)).compute()
    expected = flat.reshape(23, 5, 37)
    x = getattr(default_rng(1), name)(rates, size=expected.shape)
    for options in (TINY, SPILLING, {"threads": 1}):
        assert_same(x.compute(**options), expected, rtol=0)
    for key in (np.s_[::-2, 3, 5:30:7], np.s_[[20, 1, 1]], np.s_[7, 2, 9], np.s_[:, :, 4]):
        assert_same(x[key].compute(), expected[key], rtol=0)
    assert_same(x.T.compute(**TINY), expected.T, rtol=0)
    assert_same(x[x > 3].compute(**TINY), expected[expected > 3], rtol=0)
    assert_same(pickle.loads(pickle.dumps(x)).compute(), expected, rtol=0)
    series = tiled(np.broadcast_to(rates, x.shape), tmp_path / "rates.zarr", (23, 2, 8))
    in_panels = getattr(default_rng(1), name)(series)
    assert ooc.explain(in_panels, chunk_bytes=400).passes[0].panels > 1
    assert_same(in_panels.compute(chunk_bytes=400), expected, rtol=0)


def test_draws_fuse_and_read_nothing():
    x = default_rng(0).normal(size=(10**6, 10**9))
    plan = ooc.explain((x[:, :100] ** 2).sum())
    assert (len(plan.passes), len(plan.passes[0].kernels), plan.bytes_read) == (1, 1, 0)
    assert x[-2:, -3:].compute()[1, 2] == x[-1, -1].compute()
    assert abs(x[5, : 3 * 10**6][None].mean(axis=1).compute(memory="8MB")) < 0.005


def test_draws_children_and_neighbours_are_independent():
    rng = default_rng(3)
    others = [rng, rng, *rng.spawn(2), *rng.spawn(1), default_rng(4)]
    columns = [other.standard_normal(20_001).compute() for other in others]
    correlations = np.corrcoef([columns[0][1:], *(column[:-1] for column in columns)])
    assert abs(correlations - np.eye(7)).max() < 4.5 / math.sqrt(20_000)
    assert default_rng().random().item() != default_rng().random().item()
    assert pickle.loads(pickle.dumps(rng)).random().item() == default_rng(rng).random().item()


def test_shapes_dtypes_and_extremes():
    rng = default_rng(5)
    assert rng.normal().shape == () and rng.normal(size=(0, 3)).compute().shape == (0, 3)
    assert rng.normal([[0], [1]], [1, 2, 3]).shape == (2, 3)
    assert rng.standard_normal(3, "f4").dtype == rng.standard_gamma(1, 3, "f4").dtype == "f4"
    assert set(rng.integers(-128, 127, 5000, "i1", True).tolist()) == set(range(-128, 128))
    assert set(rng.integers(2, size=40, dtype=bool).tolist()) == {False, True}
    assert rng.integers([5, -(2**63)], [6, 1 - 2**63]).tolist() == [5, -(2**63)]
    assert rng.binomial([0, 7, 7], [0.5, 0, 1]).tolist() == [0, 0, 7]
    assert rng.poisson(0).item() == rng.gamma(0).item() == 0 and rng.geometric(1).item() == 1
    assert np.isnan(rng.gamma([np.nan] * 17).compute()).all()
    assert abs(rng.poisson(4e18, 10_000).compute().std() / 2e9 - 1) < 0.03
    assert not np.isnan(rng.beta(1e-5, 1e-5, 1000).compute()).any()
    cov = [[4, 2, 4], [2, 3, 2], [4, 2, 4]]
    points = rng.multivariate_normal([1, 2, 3], cov, 50_000).compute()
    np.testing.assert_allclose([points.mean(0), *np.cov(points.T)], [[1, 2, 3], *cov], atol=0.1)


def test_parameters_may_be_lazy_and_of_unknown_length():
    def draws(x):
        rng = default_rng(6)
        picks = [rng.permutation(x), rng.choice(x, 9), rng.choice(x, 9, False, x / x.sum())]
        return ooc.evaluate([rng.normal(x, x), rng.integers(x, 99), rng.geometric(1 / x), *picks])

    x = ooc.arange(50)
    for lazy, known in zip(draws(x[x % 3 == 1]), draws(np.arange(1, 50, 3))):
        assert_same(lazy, known, rtol=0)
    wrong = default_rng(0).normal(0, x - 1)
    with pytest.raises(ValueError, match="scale"):
        wrong.compute()
    with pytest.raises(ValueError, match="zeros_like"):
        default_rng(0).random(x[x > 3].shape)


def test_permutations_are_uniform():
    rng = default_rng(8)
    orders = [tuple(rng.permutation(4).tolist()) for _ in range(240)]
    counts = [orders.count(order) for order in itertools.permutations(range(4))]
    assert stats.chisquare(counts).pvalue > LEAST_P
    for length in (0, 1, 256, 257, 70_001):
        order = rng.permutation(length).compute()
        assert_same(np.sort(order), np.arange(length))
    for pairs in ((order[1:], order[:-1]), (order, np.arange(length))):
        assert stats.chisquare(np.histogram2d(*pairs, 30)[0], axis=None).pvalue > LEAST_P
    few = rng.choice(10**15, 1000, replace=False).compute()
    assert len(set(few)) == 1000 and stats.kstest(few / 1e15, "uniform").pvalue > LEAST_P
    table = np.arange(60).reshape(3, 20)
    mixed = rng.permutation(ooc.asarray(table, chunklen=2), axis=-1).compute()
    assert_same(mixed, table[:, mixed[0]])


def test_choice_follows_its_probabilities():
    rng, p = default_rng(9), np.array([0, 0.5, 0.3, 0, 0.2, 0])
    for given in (p, ooc.asarray(p, chunklen=2)):
        picks = rng.choice(list("abcdef"), (100, 200), p=given).compute()
        names, counts = np.unique(picks, return_counts=True)
        assert "".join(names) == "bce"
        assert stats.chisquare(counts, p[p > 0] * picks.size).pvalue > LEAST_P
    pairs = [tuple(rng.choice(6, 2, replace=False, p=p).tolist()) for _ in range(120)]
    possible = list(itertools.permutations([1, 2, 4], 2))
    expected = [120 * p[a] * p[b] / (1 - p[a]) for a, b in possible]
    assert stats.chisquare(list(map(pairs.count, possible)), expected).pvalue > LEAST_P
    assert rng.choice(np.eye(3)).shape == (3,) and rng.choice(0, 0).compute().size == 0
    assert rng.choice(6, p=p).item() in (1, 2, 4) and rng.choice(1, replace=False).item() == 0


@pytest.mark.parametrize(
    "call",
    [
        lambda rng: rng.normal(0, -1),
        lambda rng: rng.normal([1, 2], size=3),
        lambda rng: rng.normal(np.ones((2, 3)), size=3),
        lambda rng: rng.normal(size=-1),
        lambda rng: rng.normal(1j),
        lambda rng: rng.random(3, "i4"),
        lambda rng: rng.uniform(2, 1),
        lambda rng: rng.integers(0),
        lambda rng: rng.integers(257, dtype="u1"),
        lambda rng: rng.integers([-1, 0], 5, dtype="u8"),
        lambda rng: rng.integers(5, dtype=float),
        lambda rng: rng.poisson(np.nan),
        lambda rng: rng.binomial(5, 1.5),
        lambda rng: rng.beta(0, 1),
        lambda rng: rng.geometric(0),
        lambda rng: rng.negative_binomial(1, 1e-30),
        lambda rng: rng.triangular(0, 2, 1),
        lambda rng: rng.choice(3, 4, replace=False),
        lambda rng: rng.choice([]),
        lambda rng: rng.choice(3, p=[0.5, 0.5]),
        lambda rng: rng.choice(2, p=[0.5, 0.6]),
        lambda rng: rng.choice(3, 2, replace=False, p=[1, 0, 0]),
        lambda rng: rng.multivariate_normal([0, 0], [[1, 2], [2, 1]], None),
    ],
)
@pytest.mark.filterwarnings("error")
def test_what_numpy_refuses(call):
    with pytest.raises((ValueError, TypeError, RuntimeWarning)) as theirs:
        call(np.random.default_rng(0))
    with pytest.raises(TypeError if theirs.type is TypeError else ValueError):
        call(default_rng(0))


def test_noise_leaves_a_loader_the_order_of_its_chunks():
    x = ooc.asarray(np.zeros((64, 3), "u1"), chunklen=8)
    noisy = x + default_rng(0).normal(size=x.shape)
    plain, mixed = (list(ooc.Loader(field, 16, window=16)) for field in (x, noisy))
    for ours, theirs in zip(mixed, plain, strict=True):
        assert_same(ours["x"], noisy.compute()[theirs.index], rtol=0)
