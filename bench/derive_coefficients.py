"""Derive kernels/vmath/coefficients.py: python bench/derive_coefficients.py

Each polynomial is a least-squares fit on Chebyshev nodes, weighted to give the relative error of
the function it serves, which comes close to the minimax fit. Coefficients are rounded one at a
time, lowest first, and the rest fitted again to make up for it.
"""

import itertools
import textwrap
from pathlib import Path

import mpmath as mp
import numpy as np

mp.mp.prec = 250
TARGET = Path(__file__).parents[1] / "kernels/vmath/coefficients.py"
LN2, F32, F64 = mp.ln(2), np.float32, np.float64


def solve(function, head, terms, low, high, dtype):
    """Coefficients c for which head(x) + sum(c * term(x)) is nearest to function(x)."""
    count = 4 * len(terms) + 20
    nodes = [low + (high - low) * mp.cospi((i + 0.5) / count / 2) ** 2 for i in range(count)]
    basis = mp.matrix([[term(x) / function(x) for term in terms] for x in nodes])
    rest = mp.matrix([1 - head(x) / function(x) for x in nodes])
    found = []
    for i in range(len(terms)):
        free = basis[:, i:]
        found.append(dtype(mp.lu_solve(free.T * free, free.T * rest)[0]))
        rest -= basis[:, i] * float(found[-1])
    print(f"{len(terms):3} terms in {dtype.__name__}: error {float(mp.norm(rest, mp.inf)):.1e}")
    return found


def fit(function, head, powers, low, high, dtype):
    return solve(function, head, [lambda x, n=n: x**n for n in powers], low, high, dtype)


def odd(function, terms, high, dtype):
    return fit(function, lambda x: x, range(3, 3 + 2 * terms, 2), 0, high, dtype)


def even(function, terms, high, dtype):
    return fit(function, lambda x: 1, range(2, 2 + 2 * terms, 2), 0, high, dtype)


def rational(function, counts, high, dtype):
    """P and Q in (x + x^3 P) / (1 + x^2 Q). Multiplied out, this is linear in both."""
    terms = [lambda x, n=n: x ** (3 + 2 * n) for n in range(counts[0])]
    terms += [lambda x, n=n: -function(x) * x ** (2 + 2 * n) for n in range(counts[1])]
    found = solve(function, lambda x: x, terms, 0, high, dtype)
    return found[: counts[0]], found[counts[0] :]


def slope_centres():
    """Half octaves from 1/16 to 16 are cells; the first reaches 0 and the last infinity."""
    edges = [2.0 ** (i // 2 - 4) * (1 + i % 2 / 2) for i in range(1, 16)]
    middles = [mp.tan((mp.atan(a) + mp.atan(b)) / 2) for a, b in itertools.pairwise(edges)]
    cells = [0, *(mp.nint(middle * 256) / 256 for middle in middles), 2.0**70]
    return by_low_bits(lambda j: cells[int(j) + 8], -8, 7)


def series(function, head, first, terms, radius, dtype):
    return fit(function, head, range(first, first + terms), -radius, radius, dtype)


def parts(number, count, dtype):
    """Floats whose sum is `number`, each the nearest to what the earlier ones leave."""
    first = dtype(number)
    return [first, *parts(number - float(first), count - 1, dtype)] if count > 1 else [first]


def both(derive, single, double):
    return {4: derive(single, F32), 8: derive(double, F64)}


def by_low_bits(entry, first, last):
    """A table of 16 for the integers from first to last, indexed by their low four bits."""
    return [F64(entry(mp.mpf(min(first + (i - first) % 16, last)))) for i in range(16)]


def coarse(number):
    """Short enough that adding an exponent times coarse(ln 2) is exact."""
    return mp.nint(number * 2**42) / 2**42


def constants():
    quarter = {F32: mp.pi / 4 + 0.006, F64: mp.pi / 4 + 1e-4}  # large quotients round less well
    yield "LN2", "ln 2 as a sum", both(lambda n, t: parts(LN2, n, t), 2, 2)
    below = mp.floor(mp.log10(2) * 2**24) / 2**24  # opposite signs would make inf - inf
    log10_2 = {4: [F32(below), F32(mp.log10(2) - below)], 8: [F64(mp.log10(2))]}
    yield "LOG10_2", "log10(2) as a sum", log10_2
    yield "HALF_PI", "pi/2 as a sum", both(lambda n, t: parts(mp.pi / 2, n, t), 3, 3)
    expm1 = both(lambda n, t: series(mp.expm1, lambda x: x, 2, n, LN2 / 2, t), 5, 10)
    yield "EXPM1", "expm1(r) = r + r^2 P(r), |r| <= ln(2)/2", expm1
    exp2 = {
        4: series(lambda x: 2**x, lambda x: 1, 1, 6, 1 / 2, F32),
        8: series(lambda x: 2**x, lambda x: 1, 1, 6, 1 / 32, F64),
    }
    yield "EXP2", "2^r = 1 + r P(r), |r| <= 1/2 (float32), |r| <= 1/32", exp2
    log1p = {
        4: fit(mp.log1p, lambda x: x, range(2, 10), -0.25, 0.5, F32),
        8: series(mp.log1p, lambda x: x, 2, 8, 1 / 31, F64),
    }
    yield "LOG1P", "log1p(r) = r + r^2 P(r), r in [-1/4, 1/2] (float32), |r| <= 1/31", log1p
    yield "RECIPROCALS", "20/j for j from 15 to 30", by_low_bits(lambda j: 20 / j, 15, 30)
    logs = {
        name: by_low_bits(lambda j, base=base: -mp.log(float(20 / j), base), 15, 30)
        for name, base in {"e": mp.e, "2": 2, "10": 10}.items()
    }
    yield "LOGS", "-log(RECIPROCALS), by base", logs
    sin = both(lambda n, t: odd(mp.sin, n, quarter[t], t), 3, 6)
    yield "SIN", "sin(r) = r + r^3 P(r^2), |r| <= pi/4", sin
    cos = both(lambda n, t: even(mp.cos, n, quarter[t], t), 3, 6)
    yield "COS", "cos(r) = 1 + r^2 P(r^2), |r| <= pi/4", cos
    tan = both(lambda n, t: rational(mp.tan, n, quarter[t], t), (1, 2), (3, 3))
    tanh = both(lambda n, t: rational(mp.tanh, n, LN2 / 2, t), (1, 1), (2, 3))
    for name, pairs, end in ("tan", tan, "pi/4"), ("tanh", tanh, "ln(2)/2"):
        above, below = ({size: pair[i] for size, pair in pairs.items()} for i in (0, 1))
        yield f"{name.upper()}_ABOVE", f"{name}(r) = (r + r^3 P(r^2)) / ...", above
        yield f"{name.upper()}_BELOW", f"... (1 + r^2 P(r^2)), |r| <= {end}", below
    arctan = {4: odd(mp.atan, 8, 1, F32), 8: odd(mp.atan, 6, 0.135, F64)}
    yield "ARCTAN", "arctan(r) = r + r^3 P(r^2), |r| <= 1 (float32), |r| <= 0.135", arctan
    yield "SLOPES", "the centre of each half octave", slope_centres()
    yield "ANGLES", "arctan(SLOPES)", [F64(mp.atan(float(slope))) for slope in slope_centres()]
    short = series(lambda x: mp.log1p(x) / LN2, lambda x: 0, 1, 5, 1 / 31, F64)
    yield "SHORT_LOG2", "log2(1 + r) = r P(r), |r| <= 1/31, to 31 bits", short
    atanh = odd(lambda x: 2 * mp.atanh(x / 2), 4, 1 / 25, F64)
    yield "ATANH", "2 atanh(s/2) = s + s^3 P(s^2), |s| <= 1/25", atanh
    yield "COARSE_LN2", "ln 2 as 42 bits and the rest", [F64(coarse(LN2)), F64(LN2 - coarse(LN2))]
    high = by_low_bits(lambda j: coarse(mp.ln(j / 16)), 12, 24)
    yield "COARSE_LOGS", "log(j/16) for j from 12 to 24, to 42 binary places", high
    low = by_low_bits(lambda j: mp.ln(j / 16) - coarse(mp.ln(j / 16)), 12, 24)
    yield "LOG_TAILS", "what COARSE_LOGS leave out", low
    yield "POWERS", "2^(j/16)", by_low_bits(lambda j: 2 ** (j / 16), 0, 15)
    tails = by_low_bits(lambda j: 2 ** (j / 16) / float(2 ** (j / 16)) - 1, 0, 15)
    yield "POWER_TAILS", "the relative error of POWERS", tails
    short = series(mp.expm1, lambda x: x, 2, 5, LN2 / 31.9, F64)
    yield "SHORT_EXPM1", "expm1(r) = r + r^2 P(r), |r| <= ln(2)/32", short


def literal(value, indent=""):
    inner = indent + "    "
    if isinstance(value, dict):
        rows = [f"{inner}{key!r}: {literal(row, inner)},\n" for key, row in value.items()]
        return "{\n" + "".join(rows).replace("'", '"') + "}"
    text = ", ".join(map(str, value))
    if len(text) < 80:
        return f"[{text}]"
    return (
        f"[\n{textwrap.fill(text, 99, initial_indent=inner, subsequent_indent=inner)},\n{indent}]"
    )


if __name__ == "__main__":
    TARGET.write_text(
        '"""Written by bench/derive_coefficients.py. Lowest power first; 4 and 8 are item sizes."""'
        "\n\n# fmt: off\n"
        + "".join(f"# {note}\n{name} = {literal(value)}\n" for name, note, value in constants())
    )
