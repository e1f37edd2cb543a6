"""A Python function frozen together with the constants and helpers it refers to."""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Callable
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

_LIBRARIES = {"numpy", "numba", "scipy", *sys.stdlib_module_names}  # numba knows these by identity


class Snapshot:
    """Later changes to a global or a helper do not reach it, and give a new `digest`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = rebuild(function, lambda copy: copy)
        self.name = self.function.__name__
        self.digest = hashlib.sha256(_describe(self.function, []).encode()).hexdigest()

    def __repr__(self) -> str:
        return self.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Snapshot) and self.digest == other.digest

    def location(self, line: int | None = None) -> str:
        code = self.function.__code__
        return f"kernel {self.name} ({code.co_filename}, line {line or code.co_firstlineno})"


def _names(code: CodeType) -> list[str]:
    inner = [const for const in code.co_consts if isinstance(const, CodeType)]
    return [*code.co_names, *(name for nested in inner for name in _names(nested))]


def _is_users(value: Any) -> bool:
    name = value.__name__ if isinstance(value, ModuleType) else value.__module__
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


def _describe(value: Any, seen: list[Any]) -> str:
    """Text that differs whenever compiled code could. An unknown object gives its address."""
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{value.shape}{hashlib.sha256(value.tobytes()).hexdigest()}"
    parts: Any
    if isinstance(value, tuple | list):
        parts = [getattr(value, "_fields", ""), *value]
    elif isinstance(value, CodeType):
        parts = [value.co_code, value.co_consts, value.co_names, value.co_varnames]
        parts += [value.co_argcount, value.co_freevars, value.co_exceptiontable]
    elif isinstance(value, FunctionType | ModuleType):
        if not _is_users(value) or value in seen:
            where = seen.index(value) if value in seen else getattr(value, "__module__", "")
            return f"{where}.{value.__name__}"
        seen.append(value)
        scope = vars(value) if isinstance(value, ModuleType) else value.__globals__
        parts = [[name, scope[name]] for name in sorted(scope) if not name.startswith("__")]
        if isinstance(value, FunctionType):
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            parts += [value.__code__, value.__defaults__, cells]
    elif isinstance(value, type) and hasattr(value, "__members__"):  # an Enum
        return repr(value.__members__)
    elif isinstance(value, np.generic):
        return f"{value.dtype}{value.tobytes()!r}"
    else:
        return repr(value)
    return f"({','.join(_describe(part, seen) for part in parts)})"
