"""Text in Arrow's form, in which one long value does not widen the others as it does in NumPy's."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ooc.storage.protocols import TextFunction
from ooc.storage.tables.columns import as_text, pa, pc, to_arrow, to_unicode

PIECE_BYTES = 256 << 10
_SHORT = 31  # characters; shorter values are not told apart by their length
_GROWTH = 3  # the most characters that a change of case makes of one


def split(array: Any) -> tuple[Any, np.ndarray | None]:
    """Words, of which none is null, and the number of each row's. None if those run 0, 1, 2..."""
    if not pa.types.is_dictionary(array.type):
        return as_text(array, "U"), None
    words, numbers = as_text(array.dictionary, "U"), array.indices
    if len(words) > len(array):
        return words.take(numbers).fill_null(""), None
    if array.null_count:
        numbers = numbers.cast("int32").fill_null(len(words))
        words = pa.concat_arrays([words, pa.array([""], words.type)])
    return words, numbers.to_numpy()


def clipped(words: Any, width: int) -> Any:
    if (pc.max(pc.binary_length(words)).as_py() or 0) <= width:
        return words
    return pc.utf8_slice_codeunits(words, 0, width)


def _by_length(words: Any, width: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Positions and NumPy's strings, for some words of about one length at a time."""
    powers = np.frexp(np.maximum(pc.utf8_length(words).to_numpy(), _SHORT))[1]
    for power in np.flatnonzero(np.bincount(powers)).tolist():
        room, found = min(width, _GROWTH << power), np.flatnonzero(powers == power)
        step = max(PIECE_BYTES // (4 * room), 1)
        for first in range(0, len(found), step):
            at = found[first : first + step]
            yield at, to_unicode(words.take(at), room)


def applied(words: Any, functions: Sequence[TextFunction]) -> Any:
    """Text stays Arrow's. Anything else, which only the last function may give, is NumPy's."""
    for function, width, dtype in functions if len(words) else ():
        places, results = [], []
        for at, values in _by_length(words, width):
            result = function(values)
            if result.itemsize > dtype.itemsize:
                result = result.astype(dtype)
            places.append(at)
            results.append(to_arrow(result) if dtype.kind == "U" else result)
        order = np.empty(len(words), np.intp)
        order[np.concatenate(places)] = np.arange(len(words))
        if dtype.kind != "U":
            return np.concatenate(results, dtype=dtype)[order]
        words = pa.concat_arrays([as_text(result, "U") for result in results]).take(order)
    if functions and functions[-1].dtype.kind != "U":
        return np.empty(0, functions[-1].dtype)
    return words


def _as_numpy_compares(words: Any) -> Any:
    """To NumPy, NULs at the end are padding."""
    words = to_arrow(words) if isinstance(words, np.ndarray) else words
    return pc.ascii_rtrim(as_text(words, "U"), "\0")


class Words:
    """Distinct values in NumPy's order, from the empty one on. A value's code is its place."""

    def __init__(self, array: Any) -> None:
        self.array, self.nbytes = array, array.nbytes

    @classmethod
    def among(cls, pieces: Iterable[Any], most_bytes: float) -> Words | None:
        """Of Arrow's or NumPy's arrays. None if they would take more room than that."""
        found, waiting = [pa.array([""], pa.large_string())], 0

        def fits() -> bool:
            found[:] = [pc.unique(pa.chunked_array(found))]
            return found[0].nbytes <= most_bytes

        for piece in pieces:
            found.append(_as_numpy_compares(piece))
            waiting += found[-1].nbytes
            if waiting > max(found[0].nbytes, 4 * PIECE_BYTES):
                waiting = 0
                if not fits():
                    return None
        return cls(found[0].sort()) if fits() else None

    def __len__(self) -> int:
        return len(self.array)

    def codes(self, values: Any) -> np.ndarray:
        """Each call goes over all the words, so it should bring about as many values."""
        found = pc.index_in(_as_numpy_compares(values), self.array)
        codes: np.ndarray = found.to_numpy()  # which refuses the null of an unknown value
        return codes

    def mapped(self, function: TextFunction) -> Any:
        # A word that is longer than the dtype came from another column, and does not occur.
        return applied(clipped(self.array, function.width), [function])

    def to_arrow(self, codes: np.ndarray) -> Any:
        return pa.DictionaryArray.from_arrays(codes, self.array)

    def to_numpy(self, codes: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """`dtype` must hold the words that these codes stand for, though not all others."""
        width, flat = dtype.itemsize // 4, codes.reshape(-1)
        if len(self) > len(flat):
            return to_unicode(self.array.take(flat), width).reshape(codes.shape)
        return to_unicode(clipped(self.array, width), width).take(codes)
