"""`@ooc.kernel`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from ooc.api.faces import face
from ooc.functions.compiled import call_kernel
from ooc.functions.signatures import Cores, parse_signature
from ooc.kernels.snapshot import Snapshot


def _dtype(given: Any) -> np.dtype | None:
    return None if given is None else np.dtype(given)


class UserKernel:
    """A function made by `@ooc.kernel`. Calling it on arrays gives lazy Arrays."""

    def __init__(self, function: Callable[..., Any], signature: str | None, dtype: Any) -> None:
        functools.update_wrapper(self, function)
        self.py_func = getattr(function, "py_func", function)
        if not inspect.isfunction(self.py_func):
            raise TypeError(
                f"a kernel is made from a Python function: call {function!r} inside one"
            )
        self.dtype = tuple(map(_dtype, dtype)) if isinstance(dtype, tuple) else _dtype(dtype)
        parameters = list(inspect.signature(self.py_func).parameters.values())
        scalars = Cores([[] for _ in parameters], [])
        self._cores = scalars if signature is None else parse_signature(signature)
        if len(parameters) != len(self._cores.inputs) + sum(map(bool, self._cores.outputs)):
            raise TypeError(
                f"{signature} does not match the arguments of {function.__name__}: "
                "an array result is written into a last argument, and a scalar is returned"
            )
        self._signature = inspect.Signature(parameters[: len(self._cores.inputs)])

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        inputs = bound.arguments.values()
        return face(call_kernel(Snapshot(self.py_func), self._cores, self.dtype, *inputs))


def kernel(signature: Any = None, /, *, dtype: Any = None) -> Any:
    """Compile a function with numba, to fuse with the expression around it.

    Without a signature it maps scalars to a scalar, or to a tuple of them. One such as
    "(n),(n)->()" hands it trailing axes whole; array results are written into its last arguments.
    `dtype` is that of the results, or a tuple with one for each. See docs/kernels.md.
    """
    if callable(signature):
        return UserKernel(signature, None, dtype)
    return lambda function: UserKernel(function, signature, dtype)
