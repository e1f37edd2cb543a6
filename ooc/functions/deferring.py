"""Lets every function take arrays of unknown length, by calling it again once that is known."""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from ooc.algorithms.building import constant
from ooc.functions.handles import Handle, Lazy
from ooc.graph.kinds import deferred, known_value
from ooc.graph.node import Limits, Node, Op, Shape, make

_Function = TypeVar("_Function", bound=Callable[..., Any])
_MOST_AXES = 32  # a longer list of numbers is data, not a shape
_LONGEST = 1 << 56  # leaves trials room below the limit on lengths


class _Trial(Op):
    """An array without values, for finding out what shape and dtype a function would give."""


class _Operand(NamedTuple):
    position: int
    kind: type  # a handle stays one, since the function may ask it for its values


def _replace(value: Any, kind: Any, by: Callable[[Any], Any]) -> Any:
    if isinstance(value, kind):
        return by(value)
    if type(value) in (list, tuple):
        return type(value)(_replace(item, kind, by) for item in value)
    if type(value) is dict:
        return {key: _replace(item, kind, by) for key, item in value.items()}
    return value


def _is_unsized(values: Any) -> bool:
    for value in values:
        node = value._node if isinstance(value, Handle) else value
        if type(node) is Node:
            if node.deferred and None in node.shape:
                return True
        elif type(value) in (list, tuple) and _is_unsized(value):
            return True
    return False


class _Call:
    def __init__(self, function: Callable[..., Any], args: Any, kwargs: Any) -> None:
        self.function, self.arguments = function, (args, kwargs)

    def __call__(self, nodes: Any) -> Any:
        def argument(operand: _Operand) -> Any:
            node = nodes[operand.position]
            return node if operand.kind is Node else operand.kind(node)

        args, kwargs = _replace(self.arguments, _Operand, argument)
        return self.function(*args, **kwargs)


def _call_again(node: Node, limits: Limits, values: Any, call: Any, item: int | None) -> Node:
    try:
        result = call(node.args)
    except (ValueError, IndexError):
        if values is not None:
            raise
        # `explain` assumed lengths that do not agree, which is no reason to fail.
        shape = tuple(1 if length is None else length for length in node.shape)
        return constant(np.zeros((), node.dtype), shape, node.dtype)
    actual: Node = result if item is None else result[item]
    lengths = zip(node.shape, actual.shape)
    if actual.ndim != node.ndim or any(len({*pair} - {None}) > 1 for pair in lengths):
        raise ValueError(f"a result of shape {node.shape} turned out to have shape {actual.shape}")
    return actual


class _Bound(NamedTuple):
    function: Callable[..., Node]
    parameters: tuple[Any, ...]

    def __call__(self, nodes: Any) -> Node:
        return self.function(*self.parameters, *nodes)


def later(
    function: Callable[..., Node], nodes: Sequence[Node], shape: Shape, dtype: Any, *parameters: Any
) -> Node:
    """`function(*parameters, *nodes)`, called during evaluation, once no node is deferred."""
    return deferred(_call_again, [], nodes, shape, dtype, _Bound(function, parameters), None)


def _numbers(value: Any) -> Iterator[int]:
    """Those among the arguments that could be lengths, positions or parts of a shape."""
    if isinstance(value, int | np.integer):
        yield abs(int(value))
    elif isinstance(value, slice):
        yield from _numbers((value.start, value.stop, value.step))
    elif isinstance(value, np.ndarray):
        yield from value.shape
        if value.size and value.dtype.kind in "iu":
            yield from _numbers((value.min(), value.max()))
    elif hasattr(value, "nnz"):  # a sparse array, which may be a dict too
        yield from value.shape
    elif isinstance(value, dict):
        yield from _numbers(tuple(value.values()))
    elif isinstance(value, list | tuple):
        yield len(value)
        if all(type(item) is int for item in value) and len(value) > _MOST_AXES:
            value = (min(value), max(value))
        for item in value:
            yield from _numbers(item)


def _products(value: Any) -> Iterator[int]:
    """The size of each argument that could be a shape."""
    if isinstance(value, list | tuple | dict) and len(value) <= _MOST_AXES:
        items = list(value.values() if isinstance(value, dict) else value)
        yield math.prod(int(n) for n in items if isinstance(n, int | np.integer) and n > 0)
        for item in items:
            yield from _products(item)


def _candidates(call: _Call, nodes: list[Node]) -> tuple[list[int], list[int]]:
    """Lengths that suit every argument if any long one does, and those near an argument's own."""
    known = [[n for n in node.shape if n is not None] for node in nodes]
    held = [value for node in nodes if (value := known_value(node)) is not None]
    sizes = {*_products(call.arguments), *map(math.prod, known)}
    numbers = {n for n in (*_numbers([call.arguments, known, held]), *sizes) if 0 < n < _LONGEST}
    unit = 1
    for number in [*sorted(sizes & numbers, reverse=True), *sorted(numbers)]:
        if (larger := math.lcm(unit, number)) < _LONGEST:
            unit = larger
    long = unit * (2 * max(numbers) // unit + 3)
    rows = {size // row for size in sizes for row in map(math.prod, known) if row}
    near = {n + step for n in sorted(numbers)[-_MOST_AXES:] for step in (0, 1, -1)}
    return [long, 2 * long + unit], sorted({0, 1, 2, *rows, *near}, reverse=True)


def _trials(call: _Call, nodes: list[Node]) -> tuple[list[Any], set[int]]:
    """What the call gives for several lengths, so that lengths of its result which vary show.

    The lengths come from the arguments, so an error here is one that every length would give.
    Where the arguments allow only a few, those come second.
    """
    errors: list[Exception] = []
    unknown = sum(node.shape.count(None) for node in nodes)

    def trial(lengths: Iterable[int]) -> Any:
        given = iter(lengths)
        shapes = [tuple(next(given) if n is None else n for n in node.shape) for node in nodes]
        try:
            return call(
                [
                    n if s == n.shape else make(_Trial(), (), s, n.dtype)
                    for n, s in zip(nodes, shapes)
                ]
            )
        except (ValueError, IndexError) as error:
            errors.append(error)
            return None

    long, near = _candidates(call, nodes)
    found = {n: result for n in long if (result := trial([n] * unknown)) is not None}
    demanded = not found
    results = list(found.values())
    if unknown > 1:  # they need not be equal
        for lengths in (long, long[::-1]):
            results.append(trial(itertools.islice(itertools.cycle(lengths), unknown)))
    for length in near:
        if (result := trial([length] * unknown)) is not None:
            found[length] = result
            results.append(result)
    results = [result for result in results if result is not None]
    if not results:
        raise type(errors[0])(re.sub(rf"\b{long[0]}\b", "None", str(errors[0]))) from None
    return results, set(found) if demanded else set()


def _axes(result: Any) -> int | None:
    return result.ndim if isinstance(result, Node) else None


def _defer(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    nodes: list[Node] = []

    def operand(array: Node | Handle) -> _Operand:
        nodes.append(array._node if isinstance(array, Handle) else array)
        return _Operand(len(nodes) - 1, type(array))

    call = _Call(function, *_replace((args, kwargs), Lazy, operand))
    trials, demanded = _trials(call, nodes)
    trials = [trial for trial in trials if _axes(trial) == _axes(trials[0])]  # as after `squeeze`

    def result(item: int | None, *arrays: Node) -> Node:
        shapes = zip(*(array.shape for array in arrays))
        shape = tuple(n[0] if len(set(n)) == 1 and n[0] not in demanded else None for n in shapes)
        return deferred(_call_again, [], nodes, shape, arrays[0].dtype, call, item)

    if isinstance(trials[0], Node):
        return result(None, *trials)
    if len({*map(len, trials)}) > 1:
        raise ValueError("the number of results depends on a length that is not known yet")
    items = [result(item, *arrays) for item, arrays in enumerate(zip(*trials))]
    return getattr(trials[0], "_make", type(trials[0]))(items)


def defers(function: _Function) -> _Function:
    """Decorates a function of nodes, which may then assume that every length is known."""

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if _is_unsized(args) or (kwargs and _is_unsized(kwargs.values())):
            return _defer(wrapper, args, kwargs)
        return function(*args, **kwargs)

    return cast(_Function, wrapper)
