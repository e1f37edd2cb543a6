"""Vector maths. Run as a script, this prints the errors in docs/maths.md from a larger sample."""

import ctypes
import re
from fractions import Fraction

import llvmlite.binding as llvm
import mpmath
import numpy as np
import pytest

import ooc
from ooc.kernels import native
from ooc.kernels.values import INDEX, Function, Value, element_type, vector_type
from ooc.kernels.vmath import FUNCTIONS

EXACT = {
    "exp2": lambda x: mpmath.power(2, x),
    "log2": lambda x: mpmath.log(x, 2),
    "arctan": mpmath.atan,
    "arctan2": mpmath.atan2,
}
DTYPES = np.float32, np.float64
each_dtype = pytest.mark.parametrize("dtype", DTYPES)
each_function = pytest.mark.parametrize("name", FUNCTIONS)


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def evaluate(name, *operands):
    return getattr(np, name)(*map(ooc.asarray, operands)).compute()


def arguments(name, dtype, count, seed=0):
    """Any bit pattern, and the ranges where reductions cancel, overflow or change method."""
    rng, info = np.random.default_rng(seed), np.finfo(dtype)

    def uniform(low, high):
        return rng.uniform(low, high, count)

    def mixture():
        patterns = np.frombuffer(rng.bytes(count * info.bits // 8), dtype)
        plain = uniform(-1, 1), uniform(0, 2), uniform(-8, 8), uniform(-1.2, 1.2) * info.maxexp
        near_one, subnormal = 1 + uniform(-1, 1) * 2 ** uniform(-30, 0), uniform(-2, 2) * info.tiny
        quarter_turns = np.rint(2 ** uniform(0, 42)) * np.pi / 2
        ranges = patterns, *plain, 2 ** uniform(-30, 42), near_one, subnormal, quarter_turns
        return np.concatenate(ranges).astype(dtype)

    x = mixture()
    if name == "arctan2":
        return np.r_[x, x], np.r_[mixture(), x * rng.uniform(-9, 9, x.size)].astype(dtype)
    if name == "power":
        in_range = rng.uniform(-1.2, 1.01, x.size) * info.maxexp / np.log2(abs(x))
        return np.r_[x, abs(x), x], np.r_[mixture(), in_range, rng.integers(-9, 9, x.size)].astype(
            dtype
        )
    return (x,)


def special_arguments(name, dtype):
    info = np.finfo(dtype)
    sizes = [0, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal, 0.5, 1, 2, 3, 1e30]
    sizes = np.array([*sizes, 2.0 ** (info.nmant + 1) - 1, 2.0 ** (info.nmant + 1)], dtype)
    return [grid.ravel() for grid in np.meshgrid(*[np.r_[sizes, -sizes]] * getattr(np, name).nin)]


def assert_identical(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)
    assert (np.signbit(actual) == np.signbit(expected))[~np.isnan(expected)].all()


def worst_error(name, operands, checked=60):
    """In ULP. Long doubles find the worst arguments, and mpmath judges those and some others."""
    result = evaluate(name, *operands)
    wide = getattr(np, name)(*(x.astype(np.longdouble) for x in operands))
    rounded, info = wide.astype(result.dtype), np.finfo(result.dtype)
    finite = np.isfinite(rounded)
    assert_identical(result[~finite], rounded[~finite])
    assert np.isfinite(result[finite]).all()
    ulp = np.spacing(np.minimum(abs(rounded), np.nextafter(info.max, 0, dtype=result.dtype)))
    ranked = np.argsort(np.where(finite, abs(result - wide) / ulp, -1))[(~finite).sum() :]
    exact, errors = EXACT.get(name) or getattr(mpmath, name), []
    with mpmath.workprec(120):
        for at in (*ranked[-checked:], *ranked[:: len(ranked) // checked]):
            numbers = [mpmath.mpf(float(x[at])) for x in operands]
            if all(numbers) and all(map(mpmath.isfinite, numbers)):  # mpmath has no -0.0
                errors.append(float(abs(exact(*numbers) - float(result[at])) / float(ulp[at])))
    return max(errors)


@each_function
@each_dtype
def test_error_is_at_most_four_ulp(name, dtype):
    assert worst_error(name, arguments(name, dtype, 3000)) <= 4


@each_function
@each_dtype
def test_special_values_are_numpys(name, dtype):
    operands = special_arguments(name, dtype)
    result, expected = evaluate(name, *operands), getattr(np, name)(*operands)
    special = np.any([(x == 0) | ~np.isfinite(x) for x in (*operands, expected)], axis=0)
    assert_identical(result[special], expected[special])
    np.testing.assert_array_max_ulp(result[~special], expected[~special], 4)


@each_dtype
def test_representable_powers_are_exact(dtype):
    cases = []
    for base in [*range(-40, 300), *np.arange(0.125, 9, 0.25).tolist(), 4095, 94906265]:
        for exponent in range(-12, 54) if base else ():
            exact = Fraction(base) ** exponent
            if (
                1e-30 < abs(exact) < 1e30
                and float(dtype(exact)) == exact
                and float(dtype(base)) == base
            ):
                cases.append((base, exponent, exact))
    cases += [(root * root, 0.5, root) for root in range(4096)]
    bases, exponents, expected = np.array(cases, dtype).T.copy()
    assert_identical(evaluate("power", bases, exponents), expected)


@each_dtype
def test_round_numbers_give_round_answers(dtype):
    info = np.finfo(dtype)
    twos = np.arange(info.minexp - info.nmant, info.maxexp)
    assert_identical(evaluate("exp2", twos.astype(dtype)), np.ldexp(dtype(1), twos))
    assert_identical(evaluate("log2", np.ldexp(dtype(1), twos)), twos.astype(dtype))
    tens = np.arange(11 if dtype == np.float32 else 23, dtype=dtype)
    assert_identical(evaluate("log10", np.array([10 ** int(n) for n in tens], dtype)), tens)
    assert evaluate("arctan", np.ones(1, dtype)) == dtype(np.pi / 4)


@pytest.mark.parametrize("name", ["sin", "cos", "tanh"])
@each_dtype
def test_never_exceeds_one(name, dtype):
    assert np.nanmax(abs(evaluate(name, *arguments(name, dtype, 3000)))) == 1


@each_function
@each_dtype
def test_neighbours_and_position_do_not_matter(name, dtype):
    operands = arguments(name, dtype, 50)
    result = evaluate(name, *operands)
    for some in np.split(np.random.default_rng(0).permutation(len(result)), [7, 22, 60]):
        assert_identical(evaluate(name, *(x[some] for x in operands)), result[some])


def module_text(name, dtype, lanes):
    """A bare loop over one function, to reach lane counts and CPUs that the engine would not."""
    function, dtype = Function(), np.dtype(dtype)
    count, element = Value(function, "%count", INDEX, 1), element_type(dtype)
    with function.loop(count.like(0), count, lanes) as index:
        out, *inputs = (function.let(f"getelementptr {element}, ptr %{p}, {index}") for p in "oxy")
        loads = (f"load {vector_type(element, lanes)}, ptr {p}, align 1" for p in inputs)
        operands = [Value(function, function.let(load), dtype, lanes) for load in loads]
        result = FUNCTIONS[name](*operands[: getattr(np, name).nin])
        function.do(f"store {result}, ptr {out}, align 1")
    function.do("ret void")
    header = "void @kernel(ptr %o, ptr %x, ptr %y, i64 %count)"
    return "\n".join([function.text(header), *function.globals.values()])


@each_function
@each_dtype
def test_same_bits_for_every_lane_count_and_instruction_set(name, dtype, monkeypatch):
    pairs = zip(special_arguments(name, dtype), arguments(name, dtype, 1000))
    operands = [np.resize(both := np.r_[pair], len(both) // 16 * 16) for pair in pairs]
    expected, (cpu, features) = evaluate(name, *operands), native.cpu()
    prototype = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, ctypes.c_int64)
    variants = {features: (2, 4, 8)}
    if "+avx2" in features:
        variants[features.replace("+avx512", "-avx512")] = 1, 2, 8, 16
        variants[re.sub(r"\+avx(?=\w)", "-avx", features)] = (16,)
    for fewer, lane_counts in variants.items():
        monkeypatch.setattr(native, "cpu", lambda fewer=fewer: (cpu, fewer))
        for lanes in lane_counts:
            code, _ = native.compile_object([module_text(name, dtype, lanes)])
            result = np.empty_like(expected)
            pointers = (x.ctypes.data for x in (result, operands[0], operands[-1]))
            native.load_object(code, {}, prototype)(*pointers, len(result))
            assert_identical(result, expected)


@each_function
@each_dtype
def test_compiles_to_neon(name, dtype, monkeypatch):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    monkeypatch.setattr(native, "cpu", lambda: ("generic", "+neon"))
    machine = llvm.Target.from_triple("aarch64-linux-gnu").create_target_machine(features="+neon")
    assert "fmla\tv" in machine.emit_assembly(llvm.parse_assembly(module_text(name, dtype, 16)))


if __name__ == "__main__":
    np.seterr(all="ignore")
    for name in FUNCTIONS:
        errors = (worst_error(name, arguments(name, dtype, 500_000)) for dtype in DTYPES)
        print(f"| `{name}` |", *(f"{error:.2f} |" for error in errors))
