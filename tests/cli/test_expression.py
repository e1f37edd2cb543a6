# ruff: noqa: SIM905
import contextlib
import inspect
import random

import numpy as np
import pytest
from click import UsageError

import ooc
from ooc.cli import expression
from ooc.cli.expression import build

A = np.random.default_rng(1).normal(size=(20, 4))
K = np.arange(20) % 3
OPERANDS = {
    "a": ooc.asarray(A, chunklen=3),
    "k": ooc.asarray(K),
    "t": ooc.Table({"price": A[:, 0], "two words": K}),
}
DAYS = np.array(["2020-01-02", "2020-01-03"], "M8[D]")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("sqrt(a**2 + 1) - np.cos(-a) * numpy.pi", np.sqrt(A**2 + 1) - np.cos(-A) * np.pi),
        ("(a - mean(a, axis=0)) / a.std(0, ddof=1)", (A - A.mean(0)) / A.std(0, ddof=1)),
        ("a[::-2, None, ..., [0, 2]].T", A[::-2, None, ..., [0, 2]].T),
        ("a[: len(a) // 2, a.shape[1] - 1]", A[:10, 3]),
        ("a[~((k > 0) & (k != 2))]", A[K != 1]),
        ("a.astype(float32) * (1 / 3)", A.astype("f4") * (1 / 3)),
        ("k.astype('u1') + 2**7 << 1", K.astype("u1") + 2**7 << 1),
        ("np.int8(k) * int16(3)", K.astype("i1") * np.int16(3)),
        ("float(k) + [1.5] + 1j", K + 1.5 + 1j),
        ("a.T @ a", A.T @ A),
        ("np.linalg.svdvals(a) + abs(fft.fft(a[0]))", np.linalg.svdvals(A) + abs(np.fft.fft(A[0]))),
        ("t.price * t['two words']", A[:, 0] * K),
        ("t[t.price > 0].price", A[A[:, 0] > 0, 0]),
        ("rolling(k, 2).sum()[1:]", (K[1:] + K[:-1]).astype(float)),
        ("groupby(a, k).mean()[groupby(a, k).codes][0]", A[K == 0].mean(0)),
        ("unique_counts(k).counts + histogram(k, 3)[0]", 2 * np.bincount(K)),
        ("concat([k, array([iinfo(int8).max])])", np.append(K, 127)),
        ("datetime64('2020-01-02') + timedelta64(1, 'D') * arange(2)", DAYS),
        ("\n  (a +\n 1)  ", A + 1),
    ],
)
def test_gives_numpys_answer(text, expected):
    result = build(text, OPERANDS).compute()
    assert result.dtype == expected.dtype
    if expected.dtype.kind == "M":
        np.testing.assert_array_equal(result, expected)
    else:
        np.testing.assert_allclose(result, expected, atol=1e-12)


def test_an_operand_hides_a_constant_but_not_a_call():
    operands = {"e": ooc.asarray(K), "max": ooc.asarray(K + 1)}
    assert build("max(max * e) + np.e", operands).compute() == 6 + np.e


def test_a_sum_of_a_thousand_terms():
    text = " + ".join(f"k * {n}" for n in range(1000))
    assert build(text, OPERANDS).shape == K.shape
    np.testing.assert_array_equal(build("+".join(["k"] * 1000), OPERANDS), 1000 * K)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("a +", "syntax"),
        ("(a", "never closed"),
        ("sqr(a)", "did you mean 'sqrt'"),
        ("a + other", "unknown name 'other'"),
        ("a.maen()", "did you mean 'mean'"),
        ("a.mean", "call it"),
        ("a(1)", "an operand"),
        ("a > 0 and a < 1", r"\(x\) & \(y\)"),
        ("k > 0 & k < 2", "each comparison in brackets"),
        ("a if k else 0", "where"),
        ("open('a.bcolz')", "cannot be used"),
        ("ooc.evaluate(a)", "cannot be used"),
        ("map_chunks(sin, a)", "cannot be used"),
        ("np.load('a.npy')", "unknown name"),
        ("__import__('os')", "unknown name"),
        ("a.save('b.bcolz')", "no 'save'"),
        ("a.compute()", "no 'compute'"),
        ("a.__class__", "no '__class__'"),
        ("a._node", "no '_node'"),
        ("a.dtype.type", "no 'type'"),
        ("float32(1).tofile('b')", "no 'tofile'"),
        ("'{0}'.format(a)", "no 'format'"),
        ("sin.__globals__", "call it"),
        ("[int][0]('1')", "not a function"),
        ("lambda: a", "not allowed"),
        ("[x for x in a]", "not allowed"),
        ("f'{a}'", "not allowed"),
        ("sum(*a)", "not allowed"),
        ("sum(a, **{})", "not allowed"),
        ("(b := a)", "not allowed"),
        ("9**9**9", "1,024 bits"),
        ("1 << 10**30", "1,024 bits"),
        ("2**1000 * 2**1000", "1,024 bits"),
        ("9.0**9**9", "too large"),
        ("'x' * 10**12", "numbers or arrays"),
        ("[0] * 10**12", "numbers or arrays"),
        pytest.param("a" + " " * 100_000 + "+ 1", "100,000 characters", id="long"),
        pytest.param("1+" * 2_000 + "1", "2,000 operations", id="deep"),
        pytest.param("1+" * 49_000 + "1", "2,000 operations", id="deeper"),
        pytest.param("-" * 90_000 + "1", "2,000 operations", id="signs"),
        pytest.param("(" * 201 + "a" + ")" * 201, "too many nested", id="brackets"),
    ],
)
def test_refusals_name_the_cause(text, message):
    with pytest.raises(UsageError, match=message):
        build(text, OPERANDS)


def test_the_stated_limits_can_be_reached():
    assert build("1+" * 1_999 + "1", {}) == 2_000
    assert build("abs(" * 100 + "k" + ")" * 100, OPERANDS).shape == K.shape
    assert build("2**1023 >> 1022", {}) == 2


def test_only_array_functions_are_reachable():
    """A new public name from elsewhere has to be judged, and listed here or in _NOT_LAZY."""
    homes = ("ooc.functions.", "ooc.graph.", "numpy", "builtins")
    others = {
        name
        for name, value in expression.NAMES.items()
        if callable(value) and not inspect.unwrap(value).__module__.startswith(homes)
    }
    assert others == {"Table", "array", "asarray", "groupby", "rolling"}


def _random_expression(rng, depth):
    atoms = "a k t t.price 0 1 -1 3 9**9 2.5 1j None ... 'f4' 'price' True pi int8 () []".split()
    if not depth or rng.random() < 0.15:
        return rng.choice(atoms)
    x, y = _random_expression(rng, depth - 1), _random_expression(rng, depth - 1)
    op = rng.choice("+ - * / // % ** @ & | ^ << >> < == and is in".split())
    name = rng.choice("sum mean where clip astype rolling sort sin T shape save __dict__".split())
    forms = [f"({x} {op} {y})", f"-{x}", f"{name}({x}, {y})", f"{name}({x})", f"({x}).{name}"]
    forms += [f"({x}).{name}(axis={y})", f"{x}[{y}]", f"{x}[{y}:]", f"[{x}, {y}]", f"{{{x}: {y}}}"]
    return rng.choice(forms)


@pytest.mark.filterwarnings("ignore")
def test_fuzzed_text_builds_or_fails_in_an_ordinary_way(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, built = random.Random(0), 0
    expected = UsageError, TypeError, ValueError, LookupError, ArithmeticError, ooc.Error
    for _ in range(5000):
        text = _random_expression(rng, rng.randrange(1, 4))
        if rng.random() < 0.3:
            at = rng.randrange(len(text))
            text = text[:at] + rng.choice("()[]'\\\n\0\udcff,.:=*_é#") + text[at + 1 :]
        with contextlib.suppress(*expected):
            value = build(text, OPERANDS)
            assert not callable(value) or isinstance(value, type), text
            built += 1
    assert 500 < built < 4500
    assert not list(tmp_path.iterdir())
