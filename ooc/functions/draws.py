"""What `ooc.random` builds its distributions from: checked parameters, samplers and choices.

A parameter is a NumPy value if it is small and at hand, and is then checked at once. Any other is a
`Term`, and is checked as it streams. Formulas may do only exactly rounded arithmetic on the first
kind, so that both give the same bits.
"""

from __future__ import annotations

import math
import operator
from typing import Any, NamedTuple

import numpy as np

from ooc.algorithms.building import INDEX
from ooc.algorithms.draws import Sample, element_positions
from ooc.functions.deferring import defers
from ooc.functions.elementwise import Term, astype
from ooc.functions.indexing import index
from ooc.functions.manipulation import as_shape, reshape
from ooc.functions.operands import as_node
from ooc.functions.reductions import count_nonzero
from ooc.functions.scans import cumsum
from ooc.functions.searching import searchsorted
from ooc.functions.selection import top_k
from ooc.graph.kinds import known_value, scalar
from ooc.graph.node import Node, Shape, make
from ooc.graph.rowwise import Pointwise, broadcast_shapes

_SMALL = 1 << 16  # elements
_LEAST_SIDE = 16  # a Feistel network on a smaller square favours some permutations


def _operand(node: Node) -> Any:
    value = known_value(node)
    return Term(node) if value is None or value.size > _SMALL else value


def _as_type(x: Any, dtype: Any) -> Any:
    return Term(astype(x, dtype)) if isinstance(x, Term) else np.asarray(x).astype(dtype)


def real(name: str, given: Any) -> Any:
    if (node := as_node(given)).dtype.kind not in "biuf":
        raise TypeError(f"{name} must be real numbers, not {node.dtype}")
    return _as_type(_operand(node), np.float64)


def _unless(values: np.ndarray, wrong: np.ndarray, problem: str) -> np.ndarray:
    if wrong.any():
        raise ValueError(problem)
    return np.broadcast_arrays(values, wrong)[0]


@defers
def _guarded(value: Node, wrong: Node, problem: str) -> Node:
    shape = broadcast_shapes(value.shape, wrong.shape)
    return make(Pointwise(_unless, (problem,)), (value, wrong), shape, value.dtype)


def checked(value: Any, wrong: Any, problem: str) -> Any:
    """The value, which raises ValueError if any element of `wrong` is true."""
    if isinstance(wrong, Term):
        return Term(_guarded(as_node(value), wrong.node, problem))
    if np.any(wrong):
        raise ValueError(problem)
    return value


def non_negative(name: str, given: Any) -> Any:
    value = real(name, given)
    return checked(value, value < 0, f"{name} must not be negative")


def positive(name: str, given: Any) -> Any:
    value = real(name, given)
    return checked(value, value <= 0, f"{name} must be positive")


def within(name: str, given: Any, most: float, open_below: bool = False) -> Any:
    """From 0 to `most`, and not NaN, since the result has no value to stand for that."""
    value = real(name, given)
    inside = (value > 0 if open_below else value >= 0) & (value <= most)
    return checked(value, ~inside, f"{name} must be in {'(' if open_below else '['}0, {most:g}]")


def _whole(name: str, given: Any) -> Any:
    if isinstance(given, int | np.integer) or (isinstance(given, float) and given.is_integer()):
        return int(given)
    if (node := as_node(given)).dtype.kind not in "biu":
        raise TypeError(f"{name} must be integers, not {node.dtype}")
    return _operand(astype(node, np.uint8) if node.dtype.kind == "b" else node)


def _wrapped(x: Any) -> Any:
    return np.array(x % 2**64, np.uint64) if isinstance(x, int) else _as_type(x, np.uint64)


def integer_range(low: Any, high: Any, dtype: np.dtype, endpoint: bool) -> tuple[Any, Any]:
    """The first integer and the number of them, both modulo 2**64."""
    if dtype.kind not in "biu":
        raise TypeError(f"integers needs an integer or boolean dtype, not {dtype}")
    least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    low, high = _whole("low", low), _whole("high", high)
    first = _wrapped(low)
    first = checked(first, low < least, f"low is out of bounds for {dtype}")
    first = checked(first, high > most + (not endpoint), f"high is out of bounds for {dtype}")
    empty = low > high if endpoint else low >= high
    first = checked(first, empty, "low > high" if endpoint else "low >= high")
    return first, np.add(np.subtract(_wrapped(high), first), np.uint64(bool(endpoint)))


def draw_shape(size: Any) -> Shape | None:
    if size is None:
        return None
    if isinstance(size, tuple | list) and any(length is None for length in size):
        raise ValueError(
            "size has a length that depends on the data: give a parameter of that shape instead, "
            "as in rng.normal(ooc.zeros_like(x))"
        )
    if math.prod(shape := as_shape(size)) >= 2**63:
        raise ValueError(f"size {shape} has more than 2**63 - 1 elements")
    return shape


@defers
def positions_for(size: Shape | None, parameters: list[Node]) -> Node:
    shape = broadcast_shapes(size or (), *(parameter.shape for parameter in parameters))
    if size is not None and shape != size:
        raise ValueError(f"size {size} does not hold parameters that broadcast to {shape}")
    return element_positions(shape)


@defers
def _sampled(name: str, key: bytes, dtype: Any, positions: Node, parameters: list[Node]) -> Node:
    words = [scalar(np.array(word, np.uint64)) for word in np.frombuffer(key, "<u8")]
    return make(Sample(name), (positions, *words, *parameters), positions.shape, np.dtype(dtype))


class Draw(NamedTuple):
    """One call of a Generator. It has 16 bytes of key for each of two independent parts."""

    key: bytes
    positions: Node

    def sample(self, name: str, *parameters: Any, part: int = 0, dtype: Any = float) -> Term:
        key, nodes = self.key[16 * part :][:16], list(map(as_node, parameters))
        return Term(_sampled(name, key, dtype, self.positions, nodes))

    def exponential(self) -> Any:
        return -np.log(self.sample("fraction"))


@defers
def chosen(
    key: bytes, population: Node | int, axis: int, size: Shape, replace: bool, p: Node | None
) -> Node:
    """Positions along an axis of the population."""
    length, count = _length(population, axis), math.prod(size)
    if count and not length:
        raise ValueError("a cannot be empty unless no samples are taken")
    if count > length and not replace:
        raise ValueError(f"cannot take {count} samples from {length} without replacement")
    if p is not None and p.shape != (length,):
        raise ValueError(f"p must have shape {(length,)}, not {p.shape}")
    draw = Draw(key, element_positions(size))
    if not count:
        return draw.positions
    if p is not None:
        return _weighted(draw, p, replace)
    if replace:
        return astype(draw.sample("integer", np.uint64(length), dtype=np.uint64), INDEX)
    side = max(_LEAST_SIDE, math.isqrt(length - 1) + 1)
    side += side % 2  # on an odd square, every permutation would be even
    return draw.sample("shuffled", np.uint64(length), np.uint64(side), dtype=INDEX).node


@defers
def permutation(key: bytes, population: Node | int, axis: int) -> Node:
    return chosen(key, population, axis, (_length(population, axis),), False, None)


def _length(population: Node | int, axis: int) -> int:
    if isinstance(population, Node):
        return population.shape[axis]
    if not 0 <= operator.index(population) < 2**63:
        raise ValueError(f"cannot draw from range({population})")
    return population


def _weighted(draw: Draw, p: Node, replace: bool) -> Node:
    weights, count = within("p", p, 1), draw.positions.size
    lazy = isinstance(weights, Term)
    ends: Any = cumsum(weights) if lazy else np.cumsum(weights)
    total = Term(index(ends, -1)) if lazy else ends[-1]
    tolerance = math.sqrt(np.finfo(p.dtype if p.dtype.kind == "f" else float).eps)
    total = checked(total, abs(total - 1) > tolerance, "probabilities do not sum to 1")
    if replace:
        return searchsorted(ends, draw.sample("uniform") * total, side="right")
    possible = Term(count_nonzero(weights)) if lazy else np.count_nonzero(weights)
    total = checked(total, possible < count, "fewer non-zero entries in p than size")
    # The order in which clocks ring, at these rates, is that of drawing one after the other.
    times = draw._replace(positions=element_positions(p.shape)).exponential() * total / abs(weights)
    return reshape(top_k(times, count, mode="smallest").indices, draw.positions.shape)
