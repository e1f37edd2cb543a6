"""A Python function frozen together with the constants and helpers it refers to."""

from __future__ import annotations

import hashlib
import os
import sys
from collections.abc import Callable, Iterator
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from ooc.kernels.purity import is_pure

_LIBRARIES = {"numpy", "numba", "scipy", *sys.stdlib_module_names}  # numba knows these by identity


class Snapshot:
    """Later changes to a global or a helper do not reach it, and give a new `digest`.

    Unless it is `pure` it equals no other, so that two calls of it stay two computations.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = rebuild(function, lambda copy: copy)
        self.name, self.pure = self.function.__name__, is_pure(function)
        self.digest = hashlib.sha256(describe(self.function).encode()).hexdigest()

    def __repr__(self) -> str:
        return self.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        same = isinstance(other, Snapshot) and self.digest == other.digest
        return same and (self.pure or self is other)

    def location(self, line: int | None = None) -> str:
        code = self.function.__code__
        return f"kernel {self.name} ({code.co_filename}, line {line or code.co_firstlineno})"


def _names(code: CodeType) -> list[str]:
    inner = [const for const in code.co_consts if isinstance(const, CodeType)]
    return [*code.co_names, *(name for nested in inner for name in _names(nested))]


def _is_users(value: Any) -> bool:
    name = (
        value.__name__
        if isinstance(value, ModuleType)
        else getattr(value, "__module__", "builtins")
    )
    return (name or "").partition(".")[0] not in _LIBRARIES


def rebuild(root: Callable[..., Any], wrap: Callable[[FunctionType], Any]) -> Any:
    """Copy a function and all that it can reach, passing each function through `wrap`."""
    functions: dict[FunctionType, Any] = {}

    def copy(value: Any, names: list[str], within: tuple[ModuleType, ...] = ()) -> Any:
        if isinstance(value, np.ndarray):
            return value.copy()
        if isinstance(value, ModuleType):
            if not _is_users(value) or value in within:
                return value
            module = ModuleType(value.__name__)
            for name in vars(value).keys() & names:
                setattr(module, name, copy(getattr(value, name), names, (*within, value)))
            return module
        value = getattr(value, "py_func", value)  # ooc's kernels and numba's
        if not (isinstance(value, FunctionType) and _is_users(value)):
            return value
        if value not in functions:
            code, names = value.__code__, _names(value.__code__)
            cells = tuple(CellType() for _ in value.__closure__ or ())
            scope = {"__name__": value.__module__}
            function = FunctionType(code, scope, value.__name__, value.__defaults__, cells)
            functions[value] = wrap(function)
            for name in sorted(value.__globals__.keys() & names):
                scope[name] = copy(value.__globals__[name], names)
            for new, old in zip(cells, value.__closure__ or ()):
                new.cell_contents = copy(old.cell_contents, names)
        return functions[value]

    return copy(root, [])


def describe(value: Any, seen: list[Any] | None = None) -> str:
    """Text that differs whenever the value could behave differently.

    It follows functions into their code and globals. What it cannot look into gives its address.
    """
    seen = [] if seen is None else seen
    parts: Any
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        return _describe_array(np.asarray(value))
    if isinstance(
        value, str | bytes | int | float | complex | np.dtype | np.ufunc | Snapshot | None
    ):
        return repr(value)
    if isinstance(value, tuple | list):
        parts = [*getattr(value, "_fields", ()), *value]
    elif isinstance(value, slice | range):
        parts = [value.start, value.stop, value.step]
    elif isinstance(value, set | frozenset):
        parts = sorted(describe(item, seen) for item in value)
    elif isinstance(value, CodeType):
        parts = [value.co_code, value.co_consts, value.co_names, value.co_varnames]
        parts += [value.co_argcount, value.co_freevars, value.co_exceptiontable]
    elif any(value is earlier for earlier in seen):
        return f"#{[id(earlier) for earlier in seen].index(id(value))}"
    elif hasattr(value, "__name__") and (library := _library(value)):
        return f"{library} {value.__name__}"
    else:
        seen.append(value)
        parts = _contents(value)
    return f"{type(value).__name__}({','.join(describe(part, seen) for part in parts)})"


def _library(value: Any) -> str | None:
    """The package and version that stand for a value which is not worth looking into."""
    if isinstance(value, MethodType):
        return None
    is_module = isinstance(value, ModuleType)
    name = value.__name__ if is_module else getattr(value, "__module__", None) or "builtins"
    package = sys.modules.get(name.partition(".")[0])
    file = getattr(value if is_module else package, "__file__", None) or ""
    is_ours = name.partition(".")[0] == "ooc"
    installed = isinstance(value, ModuleType | type) and (is_ours or "-packages" in file)
    if is_ours and isinstance(value, FunctionType):  # a Snapshot's copies have no file
        installed = "__file__" in value.__globals__ and not value.__closure__
    if installed or not _is_users(value):
        return f"{name} {getattr(package, '__version__', '')}"
    return None


def _contents(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, FunctionType):
        names = sorted(value.__globals__.keys() & set(_names(value.__code__)))
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        scope = [(name, value.__globals__[name]) for name in names]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, cells, scope]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, ModuleType | type):
        public = (item for item in vars(value).items() if item[0][:2] != "__" or callable(item[1]))
        return [value.__name__, *sorted(public, key=lambda item: item[0])]
    try:
        reduced = value.__reduce_ex__(2)  # the state that a copy would get
    except Exception:  # each type refuses in its own way
        return [id(value), os.getpid()]
    if isinstance(reduced, str):
        return [reduced]
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _describe_array(array: np.ndarray) -> str:
    digest = hashlib.sha256()
    distinct = array[tuple(slice(None if stride else 1) for stride in array.strides)]
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    for piece in np.nditer(distinct, flags, order="C", buffersize=1 << 16):
        digest.update(np.asarray(piece).tobytes())
    return f"{array.dtype}{array.shape}{distinct.shape}{digest.hexdigest()}"
