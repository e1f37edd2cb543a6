"""Hands an Array's meaning on through the public functions that leave it true.

The functions themselves know nothing of it. Those that only move values are given Arrays without
one, and their results get it back. Any other warns, in `as_array`, of values that are packed.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

import ooc
from ooc.api.array import Array
from ooc.api.table import Table
from ooc.meaning.agreeing import differences, merged
from ooc.values.attributes import NONE
from ooc.warning import warn

_Function = Callable[..., Any]
_SELECTING = (
    "array_split", "broadcast_to", "diagonal", "expand_dims", "flip", "fliplr", "flipud", "ravel",
    "repeat", "reshape", "roll", "sliding_window_view", "sort", "split", "squeeze", "take",
    "take_along_axis", "tile", "unstack",
)  # fmt: skip
_PERMUTING = ("matrix_transpose", "moveaxis", "permute_dims", "swapaxes", "transpose")
_STACKING = ("column_stack", "hstack", "stack", "vstack")
_ELEMENTWISE = ("around", "clip", "nan_to_num", "round", "where")
_SHAPE_ONLY = ("empty_like", "full_like", "ones_like", "zeros_like")


def _means(x: Any) -> bool:
    return type(x) is Array and x._meaning is not NONE


def _bare(x: Any) -> Any:
    return Array(x._node) if _means(x) else x


def _moving(
    function: _Function, *args: Any, _at: int = 0, _permutes: bool = False, **options: Any
) -> Any:
    if len(args) <= _at or not _means(x := args[_at]):
        return function(*args, **options)
    before, after = args[:_at], args[_at + 1 :]
    result, meaning = function(*before, _bare(x), *after, **options), x._meaning
    if not isinstance(result, Array):
        return type(result)(part._meaning_as(meaning.of_part()) for part in result)
    if _permutes and meaning.dims:  # the lengths of a stand-in show where its axes go
        order = function(ooc.zeros(range(2, x.ndim + 2)), *after, **options).shape
        return result._meaning_as(meaning._replace(dims=tuple(meaning.dims[n - 2] for n in order)))
    return result._meaning_as(meaning if result._node is x._node else meaning.of_part())


def _joining(
    function: _Function, arrays: Any, /, *args: Any, _extends: bool = False, **options: Any
) -> Any:
    if not isinstance(arrays, list | tuple):
        return function(arrays, *args, **options)
    if _extends and arrays and all(isinstance(part, Table) for part in arrays):
        if any(set(part) != set(arrays[0]) for part in arrays):
            raise ValueError("the tables must all have the same columns")
        columns = {
            name: ooc.concat([t[name] for t in arrays], *args, **options) for name in arrays[0]
        }
        return Table(columns, arrays[0].attrs)
    result = function(list(map(_bare, arrays)), *args, **options)
    return _joined(result, list(filter(_means, arrays)), _extends)


def _appending(function: _Function, *args: Any, **options: Any) -> Any:
    result = function(*map(_bare, args), **options)
    return _joined(result, list(filter(_means, args[:2])), True)


def _joined(result: Array, parts: list[Array], extends: bool) -> Array:
    """Parts that disagree are joined as asked, as features are, but the result claims nothing."""
    if not parts:
        return result
    first = next((part for part in parts if part._meaning.origin), parts[0])
    found = [difference for part in parts for difference in differences(first, part)]
    if found or (first._meaning.packing and result.dtype.kind != first.dtype.kind):
        if found and extends and result.shape[1:] == first.shape[1:]:
            warn(found[0].message)
        else:
            for part in parts:
                part._meaning.warn_if_packed()
        return result
    meaning = merged([part._meaning for part in (first, *parts)])
    return result._meaning_as(meaning.of_part(meaning.dims * (result.ndim == first.ndim)))


def _elementwise(function: _Function, *args: Any, **options: Any) -> Any:
    """The values mean something new, but their axes are the same."""
    result, described = function(*args, **options), list(filter(_means, args))
    if not described or type(result) is not Array or result._meaning is not NONE:
        return result
    dims = {x._meaning.dims for x in described if x.shape == result.shape} - {()}
    return result._meaning_as(NONE.of_part(dims.pop())) if len(dims) == 1 else result


def _converting(function: _Function, x: Any, /, *args: Any, **options: Any) -> Any:
    if _means(x) and function(_bare(x), *args, **options)._node is x._node:
        return x.copy()
    return _elementwise(function, x, *args, **options)


def _shape_only(function: _Function, x: Any, /, *args: Any, **options: Any) -> Any:
    return function(_bare(x), *args, **options)


def _wrapped(name: str, function: _Function, rule: _Function) -> _Function:
    @functools.wraps(function)
    def public(*args: Any, **options: Any) -> Any:
        return rule(function, *args, **options)

    public.__module__, public.__qualname__ = "ooc", name  # where pickle finds it
    return public


def carried(namespace: Mapping[str, Any]) -> dict[str, _Function]:
    """What is to replace these public functions."""
    ufuncs = [name for name in namespace if isinstance(vars(np).get(name), np.ufunc)]
    rules: dict[str, _Function] = {
        **dict.fromkeys([name for name in ufuncs if not vars(np)[name].signature], _elementwise),
        **dict.fromkeys(_ELEMENTWISE, _elementwise),
        **dict.fromkeys(("astype", "real"), _converting),
        **dict.fromkeys(_SHAPE_ONLY, _shape_only),
        **dict.fromkeys(_SELECTING, _moving),
        **dict.fromkeys(_PERMUTING, functools.partial(_moving, _permutes=True)),
        **dict.fromkeys(_STACKING, _joining),
        **dict.fromkeys(("concat", "concatenate"), functools.partial(_joining, _extends=True)),
        "compress": functools.partial(_moving, _at=1),
        "append": _appending,
    }
    # Aliases, such as `abs` and `absolute`, stay one function.
    made = {namespace[name]: _wrapped(name, namespace[name], rule) for name, rule in rules.items()}
    return {name: made[namespace[name]] for name in rules}
