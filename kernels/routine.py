"""Hand-written loops over whole blocks, compiled by numba and cached like any other kernel."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ooc.kernels import jit
from ooc.kernels.kernel import raise_from_python
from ooc.kernels.linking import Entry, link
from ooc.kernels.snapshot import Snapshot


class Routine:
    """Decorates a function of arrays and scalars that returns nothing. Calls release the GIL."""

    def __init__(self, function: Callable[..., None]) -> None:
        self.py_func = function
        self._entries: dict[tuple[jit.ArgumentType, ...], Entry] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Routine, (self.code.function,)

    @functools.cached_property
    def code(self) -> Snapshot:
        return Snapshot(self.py_func)

    def __call__(self, *args: Any) -> None:
        arrays = tuple(map(np.asarray, args))
        types = tuple(jit.ArgumentType(a.dtype, a.ndim, a.flags.c_contiguous) for a in arrays)
        if types not in self._entries:
            key = f"routine {jit.numba_version()} {self.code} {types}"
            self._entries[types] = link(key, functools.partial(self._write_modules, types))
        if self._entries[types](arrays, b"", 0, 0):
            raise_from_python(self.code, [args])

    def _write_modules(self, types: tuple[jit.ArgumentType, ...]) -> list[str]:
        from ooc.kernels import memory
        from ooc.kernels.calls import ArrayValue, Module

        module, args = Module(), list[Any]()
        for index, (dtype, ndim, contiguous, _) in enumerate(types):
            array = memory.ArrayArgument(module.function, index)
            if ndim:
                numbers = [*map(array.length, range(ndim)), *map(array.stride, range(ndim))]
                args.append(ArrayValue(array.data, dtype, numbers, contiguous, writable=True))
            else:
                args.append(memory.load(module.function, array.data, dtype))
        module.call(self.code, args, status=1)
        return module.finish()
