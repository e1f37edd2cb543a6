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
    groups,
    indexing,
    joining,
    linalg,
    manipulation,
    padding,
    quantiles,
    reductions,
    scans,
    searching,
    user,
    within,
)
from ooc.functions.strings import STRINGS
from ooc.meaning import wrapping
from ooc.meaning.carrying import RULES


def _public(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    call = functools.partial(RULES[name], function) if name in RULES else function

    @functools.wraps(function)
    def public(*args: Any, **options: Any) -> Any:
        return face(call(*args, **options))

    public.__module__, public.__qualname__ = "ooc", name  # where pickle finds it
    returns = getattr(function, "__annotations__", {}).get("return", "")
    if (shown := returns.replace("Node", "Array").replace("Described", "Array")) != returns:
        signature = inspect.signature(function).replace(return_annotation=shown)
        public.__signature__ = signature  # type: ignore[attr-defined]
    return public


_MODULES = (
    creation, derived, dtypes, elementwise, groups, indexing, joining, linalg, manipulation,
    padding, quantiles, reductions, scans, searching, user, within, wrapping,
)  # fmt: skip
_PLAIN = elementwise.UFUNCS | {name: getattr(m, name) for m in _MODULES for name in m.__all__}
_MADE = {function: _public(name, function) for name, function in _PLAIN.items()}
FUNCTIONS = {name: _MADE[function] for name, function in _PLAIN.items()}  # aliases stay one
STRING_FUNCTIONS = {
    name: _MADE.get(f) or _public(f"strings.{name}", f) for name, f in STRINGS.items()
}
