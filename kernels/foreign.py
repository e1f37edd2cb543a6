"""Other libraries' ufuncs, which join the op table when they are first used."""

from __future__ import annotations

import hashlib
import threading
from typing import Any

import numpy as np

from ooc.kernels import numpy_loops
from ooc.kernels.ops import OPS, OpRow
from ooc.kernels.purity import is_pure
from ooc.kernels.snapshot import describe

_names: dict[tuple[int, int], ForeignName] = {}
_naming = threading.Lock()


class ForeignName(str):
    """A key of this process's op table. Pickled, it takes its ufunc along."""

    ufunc: Any

    def __reduce__(self) -> tuple[Any, ...]:
        return op_name, (self.ufunc,)


def plain(ufunc: Any) -> Any:
    """numba's `vectorize` gives an object that holds NumPy's."""
    return getattr(ufunc, "ufunc", ufunc)


def is_known(ufunc: Any) -> bool:
    """Whether its loops surely repeat their values, and may be called by many threads at once."""
    if isinstance(ufunc, np.ufunc):
        return not numpy_loops.is_generated(ufunc)
    return not ufunc.signature and hasattr(ufunc, "__wrapped__") and is_pure(ufunc.__wrapped__)


def op_name(ufunc: Any) -> str:
    """Cached code and checkpoints outlive the process, so the name tells of loops and source."""
    with _naming:
        if (key := (id(ufunc), ufunc.ntypes)) not in _names:
            facts = describe([ufunc.__name__, ufunc.types, getattr(ufunc, "__wrapped__", None)])
            stem = "ufunc_" + hashlib.sha256(facts.encode()).hexdigest()[:16]
            name = ForeignName(f"{stem}_{sum(n.startswith(stem) for n in _names.values())}")
            name.ufunc, _names[key], OPS[name] = ufunc, name, OpRow(plain(ufunc))
        return _names[key]


def shown(name: str) -> str:
    """What users call an op."""
    return name.ufunc.__name__ if isinstance(name, ForeignName) else name
