"""Text that is never as wide as its dtype: as codes, or by functions that its source applies.

Both go down through the operations that only move text, to its origins, and build those operations
again on what the origins give.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ooc.algorithms.joining import Concatenation, concatenated
from ooc.algorithms.rows import Reshaping, reshaped
from ooc.algorithms.taking import is_shuffled_take, is_take, taken
from ooc.algorithms.views import View, view
from ooc.graph.kinds import Input, Scalar, all_but, deferred, known_value, leaf, scalar
from ooc.graph.node import Limits, Node, make, postorder
from ooc.graph.rowwise import Apply, Cast, Elementwise, Pointwise, block
from ooc.storage.protocols import TextFunction, TextSource

# The most that a dictionary may take. A large one pays only where the dtype is mostly padding.
_SMALL_DICTIONARY, _LARGE_DICTIONARY = 2 << 20, 64 << 20
_DICTIONARY_SHARE = 16  # of the budget, where that is known
_FEW_ROWS = 16  # one in so many is fetched sooner than a dictionary is made


class Coded(NamedTuple):
    """Codes are int32, and in the order of the text. Code 0 is empty text. Some may not occur."""

    codes: tuple[Node, ...]
    words: Any  # `Words` of storage/tables/words.py, which needs pyarrow


class Spelled(Elementwise):
    """The text that codes stand for."""

    words: Any
    dtype: np.dtype

    def label(self) -> str:
        return "text of codes"

    def workspace(self, node: Node, rows: int) -> int:
        return 4 * rows * node.row_bytes

    def compute(self, *blocks: np.ndarray) -> np.ndarray:
        return self.words.to_numpy(blocks[0], self.dtype)


def spelled(codes: Node, words: Any, dtype: np.dtype) -> Node:
    return make(Spelled(words, dtype), (codes,), codes.shape, dtype)


def _moved(node: Node) -> tuple[Node, ...]:
    """The text of which the node has only some, in other places."""
    op = node.op
    if isinstance(op, Cast):
        (x,) = node.args
        return (x,) if x.dtype.kind == "U" and x.dtype.itemsize <= node.dtype.itemsize else ()
    if isinstance(op, Apply) and op.name == "where":
        return node.args[1:]
    if isinstance(op, View | Reshaping | Concatenation):
        return node.args
    return node.args[:1] if is_take(node) else ()


def _moved_alike(node: Node, args: list[Node]) -> Node:
    op = node.op
    if isinstance(op, View):
        return view(args[0], op.sources, op.steps, op.starts, node.shape)
    if isinstance(op, Reshaping):
        return reshaped(args[0], node.shape)
    if isinstance(op, Concatenation):
        return concatenated(args, op.axis)
    if isinstance(op, Apply):
        return make(op, (node.args[0], *args), node.shape, args[0].dtype)
    if isinstance(op, Cast):
        return args[0]
    return taken(args[0], node.args[1], in_order=not is_shuffled_take(node))


def _source(node: Node) -> TextSource | None:
    op = node.op
    return op.data if type(op) is Input and isinstance(op.data, TextSource) else None


def _is_compact(node: Node) -> bool:
    return isinstance(node.op, Spelled) or _source(node) is not None


def _origins(roots: Sequence[Node]) -> list[Node]:
    """None of them, unless some are compact and the others are small and at hand."""
    if any(root.dtype.kind != "U" or None in root.shape for root in roots):
        return []
    found = [node for node in postorder(roots, _moved) if not _moved(node)]
    plain = [node for node in found if not _is_compact(node)]
    at_hand = all(known_value(node) is not None for node in plain)
    is_small = at_hand and sum(node.nbytes for node in plain) <= _LARGE_DICTIONARY
    return found if is_small and len(plain) < len(found) else []


def _rebuilt(roots: Sequence[Node], new: dict[Node, Node]) -> tuple[Node, ...]:
    """`new` has what each origin becomes."""
    for node in postorder(roots, _moved):
        if node not in new:
            new[node] = _moved_alike(node, [new[arg] for arg in _moved(node)])
    return tuple(new[root] for root in roots)


def _look_up(codes: np.ndarray, table: np.ndarray) -> np.ndarray:
    return table.take(codes)


def _looked_up(table: np.ndarray, codes: Node) -> Node:
    kept = all_but(codes.ndim)
    return block(_look_up, [codes], codes.shape, table.dtype, whole=[leaf(table)], kept=kept)


def _constant(origin: Node, values: np.ndarray) -> Node:
    values = values.reshape(origin.shape)
    return scalar(values) if isinstance(origin.op, Scalar) else leaf(values)


def _words_among(pieces: Any, most_bytes: float) -> Any:
    from ooc.storage.tables.words import Words  # pyarrow is optional

    return Words.among(pieces, most_bytes)


def _vocabulary(origin: Node) -> Any:
    if source := _source(origin):
        return source.vocabulary()
    op = origin.op
    return [op.words.array if isinstance(op, Spelled) else np.ravel(known_value(origin))]  # type: ignore[arg-type]


def _codes(origin: Node, words: Any) -> Node:
    if source := _source(origin):
        return leaf(source.codes(words))
    if not isinstance(op := origin.op, Spelled):
        return _constant(origin, words.codes(*_vocabulary(origin)))
    if op.words is words and origin.args[0].dtype == np.int32:
        return origin.args[0]
    return _looked_up(words.codes(op.words.array), origin.args[0])


class _Attempt(NamedTuple):
    origins: list[weakref.ref[Node]]
    most_bytes: float
    found: Coded | None


_attempts: weakref.WeakKeyDictionary[Node, _Attempt] = weakref.WeakKeyDictionary()


def _coded_origins(origins: list[Node], most_bytes: float) -> Coded | None:
    """The latest answer is remembered, so that equal expressions stay one node."""
    first, refs = next(filter(_is_compact, origins)), list(map(weakref.ref, origins))
    last = _attempts.get(first)
    if not (last and last.origins == refs and (last.found or last.most_bytes >= most_bytes)):
        shared = {getattr(origin.op, "words", None) for origin in origins}
        words = shared.pop() if len(shared) == 1 else None
        if words is None:
            pieces = (piece for origin in origins for piece in _vocabulary(origin))
            words = _words_among(pieces, most_bytes)
        found = words and Coded(tuple(_codes(origin, words) for origin in origins), words)
        last = _attempts[first] = _Attempt(refs, most_bytes, found)
    return last.found


def is_padded(x: Node) -> bool:
    """Whether the node is text that is kept in far less room than its dtype takes."""
    return _are_padded(_origins([x]))


def _are_padded(origins: list[Node]) -> bool:
    sources = filter(None, map(_source, origins))
    return any(isinstance(o.op, Spelled) for o in origins) or any(s.is_padded for s in sources)


def coded(*texts: Node, most_bytes: int = _LARGE_DICTIONARY) -> Coded | None:
    """Codes for each, with one dictionary. None if one is no such text, or too many words differ.

    It reads the dictionaries of the sources, and their text where they have none.
    """
    if not (origins := _origins(texts)) or not all(text.ndim for text in texts):
        return None
    most_bytes = most_bytes if _are_padded(origins) else min(most_bytes, _SMALL_DICTIONARY)
    found = _coded_origins(origins, most_bytes)
    return found and Coded(_rebuilt(texts, dict(zip(origins, found.codes))), found.words)


def as_codes(x: Node, memory: int) -> Coded | None:
    """For text that leaves the engine, if padding it would cost more than its dictionary does."""
    return coded(x, most_bytes=memory // _DICTIONARY_SHARE) if is_padded(x) else None


def taken_as_codes(node: Node, limits: Limits) -> Node:
    """An equal node, which shuffles codes if this one would shuffle text."""
    if node.dtype.kind != "U" or not is_take(node):
        return node
    is_worth_it = is_shuffled_take(node) and _FEW_ROWS * node.size >= node.args[0].size
    is_worth_it = is_worth_it or not any(map(_source, _origins([node])))  # as nothing is read
    found = coded(node, most_bytes=limits.band_bytes) if is_worth_it else None
    return spelled(found.codes[0], found.words, node.dtype) if found else node


def _mapped_origin(origin: Node, function: TextFunction) -> Node:
    if source := _source(origin):
        return leaf(source.mapped(function))
    if not isinstance(op := origin.op, Spelled):
        values = np.ravel(known_value(origin)).astype(f"U{function.width}")  # type: ignore[arg-type]
        return _constant(origin, function.function(values).astype(function.dtype))
    results, (codes,) = op.words.mapped(function), origin.args
    if function.dtype.kind != "U":
        return _looked_up(results, codes)
    words = _words_among([results], np.inf)
    return spelled(_looked_up(words.codes(results), codes), words, function.dtype)


def _map_later(node: Node, limits: Limits, values: Any, function: Any) -> Node:
    return mapped_text(function, node.args[0], node.dtype)


def mapped_text(function: Callable[[np.ndarray], np.ndarray], x: Node, dtype: np.dtype) -> Node:
    """`function(x)`, which treats each string on its own and fails for none."""
    if x.deferred and x.dtype.kind == "U":
        return deferred(_map_later, [], [x], x.shape, dtype, function)
    if not (x.size and x.ndim and (origins := _origins([x]))):
        return make(Pointwise(function, ()), (x,), x.shape, dtype)
    whole = TextFunction(function, x.dtype.itemsize // 4, dtype)
    return _rebuilt([x], {origin: _mapped_origin(origin, whole) for origin in origins})[0]


def may_be_compact(x: Node) -> bool:
    return x.dtype.kind == "U" and (x.deferred or bool(_origins([x])))
