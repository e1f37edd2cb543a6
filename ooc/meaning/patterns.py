"""The stores that a pattern matches, and their arrays as one."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Mapping

import numpy as np

import ooc
from ooc.api.array import Array
from ooc.meaning.agreeing import conformed, differences, merged
from ooc.meaning.decoding import decoded, pointwise
from ooc.storage.formats import cast_exactly
from ooc.storage.tables.partitions import natural
from ooc.values.attributes import PACKING

_SAID = {*PACKING, "units", "calendar"}


def matches(path: str) -> list[str]:
    if "://" in path or not re.search(r"[*?[]", path) or os.path.exists(path):
        return [path]
    return sorted(sorted(set(glob.glob(path, recursive=True))), key=natural) or [path]


def joined(parts: Mapping[str, Array], decode: bool, stack: bool, strict: bool) -> Array:
    """Along axis 0, or a new one. With `strict`, any difference of meaning is refused."""
    if not stack:  # a CSV with no rows has no types to speak of
        parts = {name: a for name, a in parts.items() if a.shape[:1] != (0,)} or parts
    _check_kinds(parts)
    arrays = [decoded(part) if decode else part for part in parts.values()]
    meaning = merged([array._meaning for array in arrays])
    first, *others = (a._meaning_as(a._meaning._replace(origin=n)) for n, a in zip(parts, arrays))
    if not others and not stack:
        return first if strict else arrays[0]
    arrays = [Array(first._node)]
    for other in others:
        found = list(differences(first, other))
        if strict and found:
            raise ValueError(found[0].message)
        # The stores are unharmed, and a program may go on to treat each one's values on its own.
        found = [
            d._replace(kind="doubtful") if d.kind == "wrong" and d.key in _SAID else d
            for d in found
        ]
        arrays.append(conformed(first, other, found))
        disputed = {d.key for d in found if d.kind == "doubtful"}
        meaning = meaning.without(*disputed, *(_SAID if disputed & _SAID else ()))
    dtype = np.result_type(*(a.dtype for a in arrays))
    for at, a in enumerate(arrays):
        if a.dtype != dtype and a.dtype.kind in "iuMm" and a.itemsize == 8:
            arrays[at] = pointwise(cast_exactly, a, dtype, dtype)
    result: Array = ooc.stack(arrays) if stack else ooc.concat(arrays)
    return result._meaning_as(meaning.of_part((None,) * stack + meaning.dims))


def _check_kinds(parts: Mapping[str, Array]) -> None:
    """NumPy would turn the numbers of one part into text, to go with another's."""
    kinds = {re.sub("[biufc]", "n", a.dtype.kind): (name, a.dtype) for name, a in parts.items()}
    if len(kinds) > 1:
        held = " and ".join(f"{name} holds {dtype}" for name, dtype in kinds.values())
        raise ValueError(f"{held}, so they cannot be joined. For CSV files, give dtypes")
