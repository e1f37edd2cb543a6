"""NumPy's functions, called on Arrays: each stays lazy, or fails without loading anything."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ooc.api.faces import face
from ooc.api.namespace import EXTENSIONS, FUNCTIONS, STRING_FUNCTIONS, call_foreign
from ooc.functions.deferring import defers
from ooc.functions.operands import to_node
from ooc.functions.scans import running
from ooc.graph.node import Node

_REDUCTIONS = {
    "add": "sum",
    "multiply": "prod",
    "maximum": "max",
    "minimum": "min",
    "logical_and": "all",
    "logical_or": "any",
}
_RUNNING = ("add", "multiply", "maximum", "minimum", "fmax", "fmin", "logical_and", "logical_or")
_DEFAULTS = {"where": True, "dtype": None, "subok": True}
_BY_MODULE = {
    "numpy": FUNCTIONS,
    "numpy.lib.stride_tricks": FUNCTIONS,
    **{f"numpy.{name}": functions for name, functions in EXTENSIONS.items()},
}
_FROM_METADATA: dict[Any, Any] = {
    np.shape: lambda a: a.shape,
    np.ndim: lambda a: a.ndim,
    np.size: lambda a, axis=None: _size(a, axis),
    np.iscomplexobj: lambda x: x.dtype.kind == "c",
    np.isrealobj: lambda x: x.dtype.kind != "c",
    np.copy: lambda a: a.copy(),
}


def _size(x: Any, axis: Any) -> Any:
    """Lazy, if it depends on the data."""
    shape = x.shape if axis is None else [x.shape[at] for at in np.ravel(axis)]
    return face(_measured(x, axis)) if None in shape else math.prod(shape)


@defers
def _measured(x: Any, axis: Any) -> Node:
    return to_node(_size(x, axis))


def _lacking(name: str) -> TypeError:
    return TypeError(
        f"ooc has no lazy {name}. Write it with ooc.map_chunks if each row stands alone, with "
        "map_overlap if it needs its neighbours, or with scan; or load the array with compute()"
    )


def _of_strings(name: str) -> Callable[..., Any] | None:
    """Many of `numpy.strings` only call a ufunc, with a name such as `_strip_chars`."""
    return STRING_FUNCTIONS.get(name) or STRING_FUNCTIONS.get(name.strip("_").partition("_")[0])


def call_ufunc(
    ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], options: dict[str, Any]
) -> Any:
    if any(hasattr(operand, "dims") for operand in inputs):
        return NotImplemented
    name = ufunc.__name__
    if is_foreign := getattr(np, name, None) is not ufunc:
        is_text = any(getattr(x, "dtype", np.dtype(int)).kind in "SU" for x in inputs)
        if is_text and (ours := _of_strings(name)) and method == "__call__" and not options:
            return ours(*inputs)
    (out, *more) = options.pop("out", (None,))
    options = {key: value for key, value in options.items() if value is not _DEFAULTS.get(key, ...)}
    if more:
        raise TypeError(f"{name} has no lazy `out`")
    function: Callable[..., Any]
    if is_foreign and method == "__call__":
        function = functools.partial(call_foreign, ufunc)
    elif is_foreign:
        raise TypeError(f"ooc has no lazy {name}.{method}. ooc.fold reduces, ooc.scan accumulates")
    elif method == "accumulate" and name in _RUNNING:
        function = functools.partial(running, ufunc, axis=0, dtype=None)
    elif method == "reduce" and name in _REDUCTIONS:
        function = functools.partial(FUNCTIONS[_REDUCTIONS[name]], axis=0)
    elif method == "__call__" and name in FUNCTIONS:
        function = FUNCTIONS[name]
    else:
        raise _lacking(f"{name}.{method}".removesuffix(".__call__"))
    return _into(out, face(function(*inputs, **options)))


def _into(out: Any, result: Any) -> Any:
    if out is not None and not hasattr(out, "_rebind"):
        raise TypeError(
            "a lazy result cannot be written into a NumPy array: use x = x + a, not x += a"
        )
    return result if out is None else out._rebind(result)


def call_function(function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    if function in _FROM_METADATA:
        return _FROM_METADATA[function](*args, **options)
    name = function.__name__
    if function is getattr(np.strings, name, None) and name in STRING_FUNCTIONS:
        return STRING_FUNCTIONS[name](*args, **options)
    if (ours := _BY_MODULE.get(function.__module__, {}).get(name)) is None:
        raise _lacking(f"{function.__module__}.{name}")
    options = dict(options)
    out = options.pop("out", None)
    options.pop("overwrite_input", None)
    if name.endswith("_like"):
        options.pop("order", None)  # dask passes it, and a lazy array has no layout
    if options and name != "einsum":  # ours have the Array API's names, and fewer arguments
        known = inspect.signature(ours).parameters.keys() - {"initial", "where"}
        for theirs in list(_parameters(function))[len(args) :]:
            if theirs.name in options and theirs.default is theirs.empty:
                args += (options.pop(theirs.name),)
            elif theirs.name not in known and options.get(theirs.name, ...) is theirs.default:
                del options[theirs.name]
    return _into(out, ours(*args, **options))


def _parameters(function: Any) -> Iterable[inspect.Parameter]:
    try:
        return inspect.signature(function).parameters.values()
    except ValueError:  # before NumPy 2.4, for those written in C
        return ()
