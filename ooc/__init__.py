"""An out-of-core array engine: NumPy expressions, fused and streamed over compressed arrays.

The public names are those in `__all__`. The submodules, except `ooc.augment`, are private.
"""

# ruff: noqa: F403, F405
import importlib as _importlib
from types import SimpleNamespace as _Namespace
from typing import Any as _Any

from numpy import __array_namespace_info__ as __array_namespace_info__

from ooc import functions as _functions
from ooc.api.array import Array
from ooc.api.carrying import carried as _carried
from ooc.api.opening import asarray, open, verify
from ooc.api.table import Table
from ooc.api.writing import writer
from ooc.errors import CorruptError, Error, FormatError, KernelError, MemoryBudgetError
from ooc.functions.creation import *
from ooc.functions.derived import *
from ooc.functions.dtypes import *
from ooc.functions.elementwise import *
from ooc.functions.elementwise import UFUNCS as _UFUNCS
from ooc.functions.groups import *
from ooc.functions.indexing import *
from ooc.functions.joining import *
from ooc.functions.linalg import *
from ooc.functions.manipulation import *
from ooc.functions.quantiles import *
from ooc.functions.reductions import *
from ooc.functions.scans import *
from ooc.functions.searching import *
from ooc.functions.user import *
from ooc.interop.meeting import patch_xarray_on_meeting as _patch_xarray_on_meeting
from ooc.jobs.evaluation import evaluate, explain
from ooc.options import config

__version__ = "0.1.0"
__array_api_version__ = "2024.12"
# Where NumPy has it, and so where xarray looks in an array's namespace.
lib = _Namespace(stride_tricks=_Namespace(sliding_window_view=sliding_window_view))

_ON_FIRST_USE = {"Loader": "ooc.loading.loader", "from_function": "ooc.loading.samples"}
globals().update(_UFUNCS)
globals().update(_carried(globals()))
__all__ = [
    "Array", "CorruptError", "Error", "FormatError", "KernelError", "MemoryBudgetError", "Table",
    "asarray", "augment", "config", "evaluate", "explain", "open", "verify", "writer",
]  # fmt: skip
__all__ += [*_ON_FIRST_USE, *_UFUNCS]
__all__ += [name for module in vars(_functions).values() for name in getattr(module, "__all__", ())]
_patch_xarray_on_meeting()


def __getattr__(name: str) -> _Any:
    if name == "augment":
        return _importlib.import_module("ooc.augment")
    if name in _ON_FIRST_USE:
        return getattr(_importlib.import_module(_ON_FIRST_USE[name]), name)
    raise AttributeError(f"module 'ooc' has no attribute {name!r}")
