"""The layers below give nodes, values and columns. The user gets Arrays and Tables."""

from __future__ import annotations

import functools
from typing import Any


@functools.singledispatch
def face(result: Any) -> Any:
    """Array and Table each register what they are the face of, since each can give the other."""
    return result


@face.register(list)
@face.register(tuple)
def _faces(results: Any) -> Any:
    return getattr(results, "_make", type(results))(map(face, results))
