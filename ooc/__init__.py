"""An out-of-core array engine: NumPy expressions, fused and streamed over compressed arrays.

The public names are `random` and those in `__all__`. Other submodules are private.
"""

import importlib as _importlib
from types import SimpleNamespace as _Namespace
from typing import Any as _Any

import numpy as _numpy

from ooc import fft, linalg
from ooc.api.array import Array
from ooc.api.evaluation import evaluate, explain
from ooc.api.grouping import groupby, rolling
from ooc.api.kernel import kernel
from ooc.api.namespace import FUNCTIONS as _FUNCTIONS
from ooc.api.namespace import STRING_FUNCTIONS as _STRING_FUNCTIONS
from ooc.api.opening import open, verify
from ooc.api.table import Table
from ooc.api.writing import writer
from ooc.errors import CorruptError, Error, FormatError, KernelError, MemoryBudgetError
from ooc.functions.dtypes import FROM_NUMPY as _FROM_NUMPY
from ooc.functions.dtypes import NamespaceInfo as _NamespaceInfo
from ooc.interop.meeting import patch_xarray_on_meeting as _patch_xarray_on_meeting
from ooc.options import config
from ooc.version import __version__ as __version__

__array_api_version__ = "2025.12"
__array_namespace_info__ = _NamespaceInfo
# Where NumPy has it, and so where xarray looks in an array's namespace.
lib = _Namespace(stride_tricks=_Namespace(sliding_window_view=_FUNCTIONS["sliding_window_view"]))
strings = _Namespace(**_STRING_FUNCTIONS)

_ON_FIRST_USE = {
    "convert": "ooc.api.converting",
    "Loader": "ooc.loading.loader",
    "from_function": "ooc.loading.samples",
}
globals().update(_FUNCTIONS, **{name: getattr(_numpy, name) for name in _FROM_NUMPY})
__all__ = [
    "Array", "CorruptError", "Error", "FormatError", "KernelError", "MemoryBudgetError", "Table",
    "augment", "config", "evaluate", "explain", "groupby", "kernel", "ndimage", "open", "rolling",
    "strings", "verify", "writer",
]  # fmt: skip
__all__ += ["fft", "linalg", *_FUNCTIONS, *_FROM_NUMPY, *_ON_FIRST_USE]
_patch_xarray_on_meeting()


def __getattr__(name: str) -> _Any:
    if name in ("augment", "ndimage", "random"):  # `import *` must not hide Python's own `random`
        return _importlib.import_module(f"ooc.{name}")
    if name in _ON_FIRST_USE:
        return getattr(_importlib.import_module(_ON_FIRST_USE[name]), name)
    raise AttributeError(f"module 'ooc' has no attribute {name!r}")
