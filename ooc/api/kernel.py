"""`@ooc.kernel`."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from ooc.api.array import Array
from ooc.functions.user import Cores, call_kernel
from ooc.kernels.snapshot import Snapshot

_CORE = r"\((?:\w+(?:,\w+)*)?\)"


class UserKernel:
    """A function made by `@ooc.kernel`. Calling it on arrays gives a lazy Array."""

    def __init__(self, function: Callable[..., Any], signature: str | None, dtype: Any) -> None:
        functools.update_wrapper(self, function)
        self.py_func = getattr(function, "py_func", function)
        if not inspect.isfunction(self.py_func):
            raise TypeError(
                f"a kernel is made from a Python function: call {function!r} inside one"
            )
        self.dtype = None if dtype is None else np.dtype(dtype)
        parameters = list(inspect.signature(self.py_func).parameters.values())
        self._cores: Cores = [[] for _ in range(len(parameters) + 1)]
        if signature is not None:
            text = signature.replace(" ", "")
            if not re.fullmatch(rf"{_CORE}(,{_CORE})*->{_CORE}", text):
                raise ValueError(f'{signature!r} is not a signature such as "(n),(n)->()"')
            self._cores = [re.findall(r"\w+", core) for core in re.findall(_CORE, text)]
        if len(parameters) != len(self._cores) - (not self._cores[-1]):
            raise TypeError(
                f"{signature} does not match the arguments of {function.__name__}: "
                "an array result is written into a last argument, and a scalar is returned"
            )
        self._signature = inspect.Signature(parameters[: len(self._cores) - 1])

    def __call__(self, *args: Any, **kwargs: Any) -> Array:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        inputs = bound.arguments.values()
        return Array(call_kernel(Snapshot(self.py_func), self._cores, self.dtype, *inputs))


def kernel(signature: Any = None, /, *, dtype: Any = None) -> Any:
    """Compile a function with numba, to fuse with the expression around it.

    Without a signature it maps scalars to a scalar. One such as "(n),(n)->()" hands it trailing
    axes whole; an array result is written into a last argument. See docs/kernels.md.
    """
    if callable(signature):
        return UserKernel(signature, None, dtype)
    return lambda function: UserKernel(function, signature, dtype)
