"""Elementary functions of float32 and float64 Values, as straight-line vector code.

A result depends on neither the lane count nor the other lanes. docs/maths.md has the methods and
the measured errors.
"""

from collections.abc import Callable

from ooc.kernels.values import Value
from ooc.kernels.vmath.exponential import exp, exp2, expm1, tanh
from ooc.kernels.vmath.logarithm import log, log1p, log2, log10
from ooc.kernels.vmath.powers import power
from ooc.kernels.vmath.trigonometry import arctan, arctan2, cos, sin, tan

FUNCTIONS: dict[str, Callable[..., Value]] = {
    "exp": exp,
    "expm1": expm1,
    "exp2": exp2,
    "log": log,
    "log1p": log1p,
    "log2": log2,
    "log10": log10,
    "sin": sin,
    "cos": cos,
    "tan": tan,
    "tanh": tanh,
    "arctan": arctan,
    "arctan2": arctan2,
    "power": power,
}
