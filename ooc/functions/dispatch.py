"""NumPy's functions, called on Arrays: each stays lazy, or fails without loading anything."""

from __future__ import annotations

from typing import Any

import numpy as np

import ooc
from ooc.array import Array

_METHODS = {
    ("add", "reduce"): "sum",
    ("multiply", "reduce"): "prod",
    ("maximum", "reduce"): "max",
    ("minimum", "reduce"): "min",
    ("logical_and", "reduce"): "all",
    ("logical_or", "reduce"): "any",
    ("add", "accumulate"): "cumsum",
    ("multiply", "accumulate"): "cumprod",
}
_FROM_METADATA: dict[Any, Any] = {
    np.shape: lambda a: a.shape,
    np.ndim: lambda a: a.ndim,
    np.size: lambda a, axis=None: a.size if axis is None else a.shape[axis],
    np.iscomplexobj: lambda x: x.dtype.kind == "c",
    np.isrealobj: lambda x: x.dtype.kind != "c",
    np.copy: lambda a: a.copy(),
}


def _lacking(name: str) -> TypeError:
    return TypeError(
        f"ooc has no lazy {name}. Use ooc.map_chunks to apply it to blocks of rows, "
        "or compute() to load the array"
    )


def call_ufunc(
    ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], options: dict[str, Any]
) -> Any:
    if any(hasattr(operand, "dims") for operand in inputs):
        return NotImplemented
    name = ufunc.__name__
    if getattr(np, name, None) is not ufunc:
        raise _lacking(name)
    (out, *more) = options.pop("out", (None,))
    if more or not isinstance(out, Array | None):
        raise TypeError(
            "a lazy result cannot be written into a NumPy array: use x = x + a, not x += a"
        )
    if (name, method) in _METHODS:
        name, options = (
            _METHODS[name, method],
            {"axis": 0} | {k: v for k, v in options.items() if v is not None or k == "axis"},
        )
    elif method != "__call__" or name not in ooc.__all__:
        raise _lacking(f"{name}.{method}".removesuffix(".__call__"))
    result = getattr(ooc, name)(*inputs, **options)
    return result if out is None else out._rebind(result)


def call_function(function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    if function in _FROM_METADATA:
        return _FROM_METADATA[function](*args, **options)
    if function.__module__ != "numpy" or function.__name__ not in ooc.__all__:
        raise _lacking(f"{function.__module__}.{function.__name__}")
    given = {name: value for name, value in options.items() if name != "out" or value is not None}
    if function.__name__.endswith("_like"):
        given.pop("order", None)  # dask passes it, and a lazy array has no layout
    return getattr(ooc, function.__name__)(*args, **given)
