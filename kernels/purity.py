"""Whether a user's function surely gives the same values each time, judged without calling it."""

from __future__ import annotations

import dis
import functools
import inspect
import re
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

# Libraries whose functions depend on their arguments alone, except those that `_UNSTEADY` names.
_STEADY = {
    "abc", "bisect", "bottleneck", "builtins", "cmath", "collections", "copy", "dataclasses",
    "datetime", "enum", "flox", "functools", "itertools", "math", "numba", "numbagg", "numexpr",
    "numpy", "ooc", "operator", "_operator", "pandas", "re", "scipy", "skimage", "sklearn",
    "statistics", "string", "typing", "warnings", "xarray",
}  # fmt: skip
_UNSTEADY = re.compile(
    r"(?:^|[._])(?:rand|rng|rvs|shuffle|permut|bootstrap|monte|qmc|kmeans|fit(?:$|_))"
    r"|^(?:sample|now|utcnow|today|open|input|next|id|eval|exec|getattr|setattr|globals|vars)$"
    r"|^(?:__import__|load|loadtxt|fromfile|read\w*)$|gaussian_kde",
    re.IGNORECASE,
)
_CHANGING = {"append", "extend", "insert", "add", "update", "setdefault", "remove", "clear", "pop"}
_CHANGING |= {"popleft", "popitem", "rotate", "reverse", "sort", "fill", "put"}
_CONSTANTS = (str, bytes, int, float, complex, type(None), slice, range, np.dtype, np.generic)


def is_pure(function: Any) -> bool:
    """False if it can reach random numbers, a clock, a file, changing state or unknown code."""
    seen: dict[int, Any] = {}
    pending = [function]
    while pending:
        if id(value := pending.pop()) not in seen:
            seen[id(value)] = value
            if (reached := _reached(value)) is None:
                return False
            pending += reached
    return True


def _is_library(module: str) -> bool:
    package = module.partition(".")[0]
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return package in _STEADY or package in sys.stdlib_module_names or "-packages" in file


def _is_steady(module: str, name: str = "") -> bool:
    known = module.partition(".")[0] in _STEADY
    return known and not _UNSTEADY.search(module) and not _UNSTEADY.search(name)


def _reached(value: Any) -> list[Any] | None:
    """What else decides how a value behaves, or None if it may change by itself."""
    if isinstance(value, (*_CONSTANTS, np.ndarray, np.ufunc)):
        return []
    if isinstance(value, tuple | list | set | frozenset | dict):
        return list(value.values() if isinstance(value, dict) else value)
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, ModuleType):
        return [] if _is_steady(value.__name__) else None
    if isinstance(value, Iterator):
        return None
    for name in ("py_func", "__func__", "pyfunc"):  # kernels, static methods and np.vectorize
        if inspect.getattr_static(value, name, None) and not isinstance(value, type):
            return [getattr(value, name)]
    named = value if isinstance(value, type | FunctionType) else type(value)
    module = named.__module__ or ""
    if callable(value) and module == "builtins":  # compiled, and belonging to some other module
        module = getattr(value, "__module__", None) or module
    if _is_library(module):
        if not _is_steady(module, str(getattr(value, "__name__", named.__name__))):
            return None
        held = [getattr(value, name, None) for name in ("__self__", "__wrapped__")]
        if isinstance(value, FunctionType):
            return [*_cells(value).values(), *held]
        return [] if isinstance(value, type) else [*held, *getattr(value, "__dict__", {}).values()]
    if isinstance(value, FunctionType):
        return _reached_by_code(value)
    if isinstance(value, type):
        unused = re.compile(r"__(?!call__|get)|_abc_")
        return [*value.__bases__, *(v for key, v in vars(value).items() if not unused.match(key))]
    return [type(value), *vars(value).values()] if hasattr(value, "__dict__") else None


def _cells(function: FunctionType) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        try:
            found[name] = cell.cell_contents
        except ValueError:  # not assigned yet, so it could be anything
            found[name] = iter(())
    return found


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)


def _reached_by_code(function: FunctionType) -> list[Any] | None:
    code, cells, steps = function.__code__, _cells(function), list(_instructions(function.__code__))
    defaults, keywords = function.__defaults__ or (), function.__kwdefaults__ or {}
    lasting = dict(zip(code.co_varnames[: code.co_argcount][::-1], defaults[::-1])) | keywords
    lasting |= cells | {"self": None}
    scope = function.__builtins__ | function.__globals__
    attributes = {
        s.argval for s in steps if s.opname in ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM")
    }
    reached, shared = list(lasting.values()), set()
    for step in steps:
        kind, name = step.opname, step.argval
        start = step.positions and (step.positions.lineno, step.positions.col_offset)
        if kind in ("STORE_GLOBAL", "STORE_ATTR") or (kind == "STORE_DEREF" and name in cells):
            return None
        if kind == "IMPORT_NAME" and not _is_steady(name):
            return None
        # An expression begins where the object that it changes is named.
        changes = kind in ("STORE_SUBSCR", "STORE_SLICE", "DELETE_SUBSCR") or (
            kind in ("LOAD_ATTR", "LOAD_METHOD") and name in _CHANGING
        )
        if changes and start in shared:
            return None
        if kind == "LOAD_GLOBAL":
            reached.append(value := scope.get(name, iter(())))
        elif kind.startswith(("LOAD_DEREF", "LOAD_FAST")) and name in lasting:
            value = lasting[name]
        else:
            continue
        if not isinstance(value, ModuleType):
            shared.add(start)
    if any(map(_UNSTEADY.search, attributes)):
        return None
    return list(_inside_modules(reached, attributes, set()))


def _inside_modules(values: list[Any], names: set[str], seen: set[str]) -> Iterator[Any]:
    """The values, with each of the user's own modules replaced by what is used of it."""
    for value in values:
        if not isinstance(value, ModuleType) or _is_library(value.__name__):
            yield value
        elif value.__name__ not in seen:
            seen.add(value.__name__)
            used = [getattr(value, name) for name in names if hasattr(value, name)]
            yield from _inside_modules(used, names, seen)
