"""Notices when xarray is first given an Array. It imports neither xarray nor the patches before."""

from __future__ import annotations

import sys
from typing import Any

from ooc.api.array import Array


class _Probed:
    """xarray looks for this method on whatever it wraps. NumPy looks on the class instead."""

    def __init__(self, method: Any) -> None:
        self.method = method

    def __get__(self, array: Array | None, owner: type) -> Any:
        if array is not None and sys.modules.get("xarray"):
            from ooc.interop.xarray.patches import apply

            apply()
        return self.method.__get__(array, owner)


def patch_xarray_on_meeting() -> None:
    Array.__array_function__ = _Probed(Array.__array_function__)  # type: ignore[assignment]
