"""`numpy.strings`. These are `ooc.strings`, and not names of `ooc` itself."""

from __future__ import annotations

import dataclasses
import inspect
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ooc.algorithms.text import mapped_text
from ooc.functions.deferring import defers
from ooc.functions.elementwise import UFUNCS
from ooc.functions.handles import Lazy
from ooc.functions.operands import as_node
from ooc.graph.kinds import known_value
from ooc.graph.node import Node, make
from ooc.graph.rowwise import Pointwise, broadcast_shapes, native

_NAMES = (
    "capitalize", "center", "count", "endswith", "find", "isalnum", "isalpha", "isdecimal",
    "isdigit", "islower", "isnumeric", "isspace", "istitle", "isupper", "ljust", "lower", "lstrip",
    "replace", "rfind", "rjust", "rstrip", "slice", "startswith", "str_len", "strip", "swapcase",
    "title", "upper", "zfill",
)  # fmt: skip
_UFUNCS = ("add", "equal", "greater", "greater_equal", "less", "less_equal", "not_equal")
_PADDING = ("center", "ljust", "rjust", "zfill")


@dataclasses.dataclass(frozen=True)
class _StringCall:
    """NumPy's function. Blocks stand in for the arguments that are `...`."""

    name: str
    arguments: tuple[Any, ...]

    def __call__(self, text: np.ndarray, *blocks: np.ndarray) -> np.ndarray:
        given = iter(blocks)
        values = [next(given) if value is ... else value for value in self.arguments]
        return getattr(np.strings, self.name)(text, *values)


def _widest(name: str, width: int, arguments: dict[str, Any]) -> int:
    """NumPy measures these results, where a lazy array must know its dtype beforehand."""
    needed = ["width"] if name in _PADDING else ["old", "new"] if name == "replace" else []
    if any(arguments[key] is ... for key in needed):
        raise TypeError(f"{name} takes one value, not an array, for {' and '.join(needed)}")
    if name in _PADDING:
        return max(width, operator.index(arguments["width"]))
    if name != "replace":
        return width
    old, new = len(arguments["old"]), len(arguments["new"])
    return width + max(0, new - old) * (width // old if old else width + 1)


@defers
def _apply(name: str, text: Any, /, **arguments: Any) -> Node:
    x = native(as_node(text))
    if x.dtype.kind not in "SU":
        raise TypeError(f"{name} needs text, not {x.dtype}")
    plain, arrays = {}, []
    for key, value in arguments.items():
        if isinstance(value, (*Lazy, list, tuple, np.ndarray)):
            known = known_value(node := as_node(value))
            value = ... if node.ndim or known is None else known.item()
            arrays += [node] * (value is ...)
        plain[key] = value
    call, width = _StringCall(name, tuple(plain.values())), x.dtype.itemsize // x.dtype.alignment
    width = _widest(name, width, plain)
    dtype = call(np.zeros(1, x.dtype), *(np.ones(1, a.dtype) for a in arrays)).dtype
    dtype = np.dtype(f"{dtype.kind}{width}") if dtype.kind in "SU" else dtype
    if not arrays:
        return mapped_text(call, x, dtype)
    shape = broadcast_shapes(x.shape, *(array.shape for array in arrays))
    return make(Pointwise(call, ()), (x, *arrays), shape, dtype)


def _lazy(name: str) -> Callable[..., Node]:
    theirs = getattr(np.strings, name)
    signature = inspect.signature((lambda a, /: a) if isinstance(theirs, np.ufunc) else theirs)

    def function(*args: Any, **options: Any) -> Node:
        bound = signature.bind(*args, **options)
        bound.apply_defaults()
        (_, text), *others = bound.arguments.items()
        return _apply(name, text, **dict(others))

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`numpy.strings.{name}`, lazily."
    return function


STRINGS = {name: _lazy(name) for name in _NAMES if hasattr(np.strings, name)}
STRINGS |= {name: UFUNCS[name] for name in _UFUNCS}
