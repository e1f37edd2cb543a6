"""Lets every function take arrays of unknown length, by calling it again once that is known."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from ooc.algorithms.building import constant
from ooc.array import Array
from ooc.graph.kinds import deferred
from ooc.graph.node import Limits, Node, Op, make

_Function = TypeVar("_Function", bound=Callable[..., Any])
_TRIAL_LENGTHS = (720720 << 11, 720720 << 12)  # large, and divisible by whatever users reshape by


class _Trial(Op):
    """An array without values, for finding out what shape and dtype a function would give."""


class _Operand(NamedTuple):
    position: int


def _replace(value: Any, kind: type, by: Callable[[Any], Any]) -> Any:
    if isinstance(value, kind):
        return by(value)
    if type(value) in (list, tuple):
        return type(value)(_replace(item, kind, by) for item in value)
    if type(value) is dict:
        return {key: _replace(item, kind, by) for key, item in value.items()}
    return value


def _is_unsized(values: Any) -> bool:
    for value in values:
        if type(value) is Array:
            if value._node.deferred and None in value._node.shape:
                return True
        elif type(value) in (list, tuple) and _is_unsized(value):
            return True
    return False


class _Call:
    def __init__(self, function: Callable[..., Any], args: Any, kwargs: Any) -> None:
        self.function, self.arguments = function, (args, kwargs)

    def __call__(self, nodes: Any) -> Any:
        args, kwargs = _replace(self.arguments, _Operand, lambda at: Array(nodes[at.position]))
        return self.function(*args, **kwargs)


def _call_again(node: Node, limits: Limits, values: Any, call: _Call, item: int | None) -> Node:
    try:
        result = call(node.args)
    except (ValueError, IndexError):
        if values is not None:
            raise
        # `explain` assumed lengths that do not agree, which is no reason to fail.
        shape = tuple(1 if length is None else length for length in node.shape)
        return constant(np.zeros((), node.dtype), shape, node.dtype)
    actual: Node = (result if item is None else result[item])._node
    lengths = zip(node.shape, actual.shape)
    if actual.ndim != node.ndim or any(len({*pair} - {None}) > 1 for pair in lengths):
        raise ValueError(f"a result of shape {node.shape} turned out to have shape {actual.shape}")
    return actual


def _trials(call: _Call, nodes: list[Node]) -> tuple[list[Any], int | None]:
    """What the call gives for several lengths, so that lengths of its result which vary show.

    Where another operand allows only one length, that comes second.
    """

    def trial(length: int) -> Any:
        shapes = [tuple(length if n is None else n for n in node.shape) for node in nodes]
        return call(
            [n if s == n.shape else make(_Trial(), (), s, n.dtype) for n, s in zip(nodes, shapes)]
        )

    def first_that_works(lengths: Iterable[int]) -> tuple[list[Any], int | None]:
        for length in lengths:
            with contextlib.suppress(ValueError, IndexError):
                return [trial(length)], length
        return [], None

    try:  # a short one too, since x[:5] need not have five rows
        return [*map(trial, _TRIAL_LENGTHS), *first_that_works([0, 2])[0]], None
    except (ValueError, IndexError) as error:
        others: list[Any] = list(nodes)
        _replace(call.arguments, np.ndarray, others.append)
        lengths = {1, *(n for other in others for n in other.shape if n is not None)}
        if (found := first_that_works(sorted(lengths, reverse=True)))[0]:
            return found
        raise type(error)(str(error).replace(str(_TRIAL_LENGTHS[0]), "None")) from None


def _defer(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    nodes: list[Node] = []

    def operand(array: Array) -> _Operand:
        nodes.append(array._node)
        return _Operand(len(nodes) - 1)

    call = _Call(function, *_replace((args, kwargs), Array, operand))
    trials, demanded = _trials(call, nodes)

    def result(item: int | None, *arrays: Array) -> Array:
        shapes = zip(*(array.shape for array in arrays))
        shape = tuple(n[0] if len(set(n)) == 1 and n[0] != demanded else None for n in shapes)
        return Array(deferred(_call_again, [], nodes, shape, arrays[0].dtype, call, item))

    if isinstance(trials[0], Array):
        return result(None, *trials)
    if len({*map(len, trials)}) > 1:
        raise ValueError("the number of results depends on a length that is not known yet")
    items = [result(item, *arrays) for item, arrays in enumerate(zip(*trials))]
    return getattr(trials[0], "_make", type(trials[0]))(items)


def defers(function: _Function) -> _Function:
    """Decorates a function of Arrays, which may then assume that every length is known."""

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if _is_unsized(args) or (kwargs and _is_unsized(kwargs.values())):
            return _defer(wrapper, args, kwargs)
        return function(*args, **kwargs)

    return cast(_Function, wrapper)
