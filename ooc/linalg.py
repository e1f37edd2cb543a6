"""`numpy.linalg` for Arrays, lazily, and `randomized_svd`. See docs/linear-algebra.md."""

from numpy.linalg import LinAlgError

from ooc.api.namespace import EXTENSIONS as _EXTENSIONS

globals().update(_EXTENSIONS["linalg"])
__all__ = ["LinAlgError"]
__all__ += sorted(_EXTENSIONS["linalg"])
