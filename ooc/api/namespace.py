"""The public functions: those of `ooc.functions`, which here carry meaning and give Arrays."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from ooc.api.faces import face
from ooc.functions import (
    creation,
    derived,
    dtypes,
    elementwise,
    fourier,
    groups,
    indexing,
    joining,
    linalg,
    manipulation,
    norms,
    padding,
    polynomials,
    quantiles,
    recurrences,
    reductions,
    scans,
    searching,
    selection,
    series,
    user,
    within,
)
from ooc.functions.matrices import LINALG
from ooc.functions.strings import STRINGS
from ooc.functions.ufuncs import apply_foreign
from ooc.meaning import wrapping
from ooc.meaning.carrying import RULES


def public(
    name: str, function: Callable[..., Any], rule: Callable[..., Any] | None, module: str = "ooc"
) -> Callable[..., Any]:
    call = functools.partial(rule, function) if rule else function

    @functools.wraps(function)
    def faced(*args: Any, **options: Any) -> Any:
        return face(call(*args, **options))

    faced.__module__, faced.__qualname__ = module, name  # where pickle finds it
    returns = getattr(function, "__annotations__", {}).get("return", "")
    if (
        shown := returns.replace("Node", "Array")
        .replace("Described", "Array")
        .replace("Columns", "Table")
    ) != returns:
        signature = inspect.signature(function).replace(return_annotation=shown)
        faced.__signature__ = signature  # type: ignore[attr-defined]
    return faced


_MODULES = (
    creation, derived, dtypes, elementwise, groups, indexing, joining, linalg, manipulation,
    norms, padding, polynomials, quantiles, recurrences, reductions, scans, searching, selection,
    series, user, within, wrapping,
)  # fmt: skip
_PLAIN = elementwise.UFUNCS | {name: getattr(m, name) for m in _MODULES for name in m.__all__}
_MADE = {function: public(name, function, RULES.get(name)) for name, function in _PLAIN.items()}
FUNCTIONS = {name: _MADE[function] for name, function in _PLAIN.items()}  # aliases stay one
call_foreign = public("ufunc", apply_foreign, RULES["ufunc"])
STRING_FUNCTIONS = {
    name: _MADE.get(f) or public(f"strings.{name}", f, None) for name, f in STRINGS.items()
}


def _extension(module: str, functions: dict[str, Any]) -> dict[str, Callable[..., Any]]:
    return {name: _MADE.get(f) or public(name, f, None, module) for name, f in functions.items()}


EXTENSIONS = {
    "fft": _extension("ooc.fft", {name: getattr(fourier, name) for name in fourier.__all__}),
    "linalg": _extension("ooc.linalg", LINALG),
}
