"""`numpy.fft` for Arrays, lazily. See docs/linear-algebra.md."""

from ooc.api.namespace import EXTENSIONS as _EXTENSIONS

globals().update(_EXTENSIONS["fft"])
__all__ = sorted(_EXTENSIONS["fft"])
